//! Plans that drain hosts or rebalance the fleet. Nothing moves until one is applied.

use axum::body::Bytes;
use axum::{Extension, Json};
use berth_engine::Invalid;
use berth_engine::ids::HostId;
use berth_engine::moves::{Gain, Goal, Proposal};
use chrono::{TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::State;
use super::error::{ApiError, Result};
use super::extract::{self, Body, Id, Query};
use crate::access::Caller;
use crate::app::App;
use crate::plans::propose::{self, Aim};
use crate::plans::{Plan, PlanEvent, PlanKind, PlanState, PlanSummary, StepState, table};

const MOST_HOSTS: usize = 5000;
const MOST_VMS: usize = 5000;
const USUAL_BUDGET: u32 = 20;
const LARGEST_BUDGET: u32 = 1000;
const USUALLY_AT_ONCE: u32 = 3;
const MOST_AT_ONCE: u32 = 50;
/// An older plan's moves would still be checked, but no longer be worth making.
const SHELF_LIFE: TimeDelta = TimeDelta::days(1);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rebalancing {
    /// The most moves: 20 by default, and at most 1,000.
    budget: Option<u32>,
    /// By default all.
    goals: Option<Vec<Goal>>,
}

/// Give `drain` or `rebalance`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    /// The hosts to empty.
    drain: Option<Vec<HostId>>,
    rebalance: Option<Rebalancing>,
    /// A VM that fits nowhere else may leave its zone and its aggregates. Nova refuses that of one
    /// that asked for them, so by default it is true only with no cloud.
    anywhere: Option<bool>,
}

/// Checks the hosts that `field` names, and plans on the fleet as the cloud now has it.
pub async fn work_out(
    app: &App,
    aim: Aim,
    field: &str,
    anywhere: Option<bool>,
) -> Result<(Proposal, Gain)> {
    app.require_synced()?;
    if !matches!(aim, Aim::Rebalance { .. }) {
        let range = format_args!("must name from 1 to {MOST_HOSTS} hosts");
        Invalid::unless((1..=MOST_HOSTS).contains(&aim.hosts().len()), field, range)?;
    }
    if let Some(follower) = &app.follower {
        follower.refresh().await;
    }
    let check = app.store.read_latest(|fleet| {
        let mut vms = 0;
        for (n, id) in aim.hosts().iter().enumerate() {
            let unknown =
                || Invalid::new(format!("{field}[{n}]"), format!("there is no host {id}"));
            vms += fleet.host(*id).ok_or_else(unknown)?.residents().len();
        }
        let many = format!("these hosts have {vms} VMs, and one plan takes at most {MOST_VMS}");
        Invalid::unless(vms <= MOST_VMS, field, many)
    });
    check.await??;
    let anywhere = anywhere.unwrap_or(app.follower.is_none());
    propose::work_out(app, aim, anywhere).await.map_err(ApiError::cloud)
}

/// Proposes a plan, and stores it.
#[utoipa::path(post, path = "/v1/plans", request_body = PlanRequest, responses((status = OK, body = Plan)))]
pub async fn create(
    app: State,
    caller: Extension<Caller>,
    Body(request): Body<PlanRequest>,
) -> Result<Json<Plan>> {
    let (kind, aim) = match (request.drain, request.rebalance) {
        (Some(hosts), None) => (PlanKind::Drain, Aim::Drain(hosts)),
        (None, Some(Rebalancing { budget, goals })) => {
            let budget = budget.unwrap_or(USUAL_BUDGET);
            let range = format!("must be from 1 to {LARGEST_BUDGET}");
            Invalid::unless((1..=LARGEST_BUDGET).contains(&budget), "rebalance.budget", range)?;
            let goals = goals.unwrap_or(Goal::ALL.into());
            Invalid::unless(!goals.is_empty(), "rebalance.goals", "must name at least one")?;
            (PlanKind::Rebalance, Aim::Rebalance { goals, budget: budget as usize })
        }
        _ => return Err(ApiError::invalid("drain", "give either this or `rebalance`")),
    };
    let mut drain = aim.hosts().to_vec();
    drain.sort_unstable();
    drain.dedup();
    let (Proposal { moves, blocked }, gain) =
        work_out(&app, aim, "drain", request.anywhere).await?;
    let summary = PlanSummary {
        id: Uuid::now_v7(),
        kind,
        state: PlanState::Proposed,
        drain,
        disabled: false,
        proposed: PlanEvent::now(&caller.name),
        approved: None,
        cancelled: None,
        changed_at: Utc::now(),
        at_once: USUALLY_AT_ONCE,
        moves_planned: moves.len(),
        moves_done: 0,
        vms_blocked: blocked.len(),
        gain,
        error: None,
    };
    let moves = moves.into_iter().map(Into::into).collect();
    let mut plan = Plan { summary, moves, blocked: blocked.into_iter().map(Into::into).collect() };
    table::save(app.store.pool(), &mut plan).await?;
    Ok(Json(plan))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichPlans {
    /// 50 by default.
    #[param(minimum = 1, maximum = 200)]
    limit: Option<u32>,
    /// The `next` of the page before.
    marker: Option<Uuid>,
}

#[derive(Serialize, ToSchema)]
pub struct Plans {
    /// Newest first.
    plans: Vec<PlanSummary>,
    next: Option<Uuid>,
}

/// Lists plans, without their moves.
#[utoipa::path(get, path = "/v1/plans", params(WhichPlans), responses((status = OK, body = Plans)))]
pub async fn list(app: State, Query(which): Query<WhichPlans>) -> Result<Json<Plans>> {
    let limit = super::paging::short_limit(which.limit)?;
    let mut plans = table::list(app.store.pool(), which.marker, limit + 1).await?;
    let has_more = plans.len() > limit as usize;
    plans.truncate(limit as usize);
    Ok(Json(Plans { next: plans.last().filter(|_| has_more).map(|last| last.id), plans }))
}

fn missing(id: Uuid) -> ApiError {
    ApiError::not_found(format_args!("there is no plan {id}"))
}

/// Shows a plan, and how far it has got.
#[utoipa::path(get, path = "/v1/plans/{id}", params(("id" = Uuid, Path)), responses((status = OK, body = Plan)))]
pub async fn show(app: State, Id(id): Id<Uuid>) -> Result<Json<Plan>> {
    table::get(app.store.pool(), id).await?.map(Json).ok_or_else(|| missing(id))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// How many moves may be under way together: 3 by default, and at most 50.
    at_once: Option<u32>,
}

async fn change(
    app: &App,
    id: Uuid,
    edit: impl FnOnce(&mut Plan) -> Result<()>,
) -> Result<Json<Plan>> {
    match table::update(app.store.pool(), id, edit).await {
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
            Err(ApiError::conflict("another plan is running; wait for it, or cancel it"))
        }
        stored => stored?.ok_or_else(|| missing(id))?.map(Json),
    }
}

/// Approves a plan, or lets one that has failed try again from the failed move.
#[utoipa::path(
    post, path = "/v1/plans/{id}/apply",
    params(("id" = Uuid, Path)), request_body = Option<Approval>,
    responses((status = OK, body = Plan)),
)]
pub async fn apply(
    app: State,
    caller: Extension<Caller>,
    Id(id): Id<Uuid>,
    body: Bytes,
) -> Result<Json<Plan>> {
    let Approval { at_once } =
        if body.is_empty() { Approval::default() } else { extract::parse(&body)? };
    let range = format!("must be from 1 to {MOST_AT_ONCE}");
    Invalid::unless(at_once.is_none_or(|n| (1..=MOST_AT_ONCE).contains(&n)), "at_once", range)?;
    let approve = |Plan { summary, moves, .. }: &mut Plan| {
        let refusal = match summary.state {
            _ if app.follower.is_none() => "Berth follows no cloud, so it cannot move VMs itself",
            PlanState::Done => "the plan is done",
            PlanState::Cancelled => "the plan was cancelled; make a new one",
            PlanState::Running => {
                summary.at_once = at_once.unwrap_or(summary.at_once);
                return Ok(());
            }
            _ if Utc::now() - summary.changed_at > SHELF_LIFE => "the plan is over a day old",
            PlanState::Proposed | PlanState::Failed => {
                let failed = moves.iter_mut().filter(|step| step.state == StepState::Failed);
                failed.for_each(|step| *step = step.step.into());
                (summary.state, summary.error, summary.disabled) =
                    (PlanState::Running, None, false);
                summary.approved = Some(PlanEvent::now(&caller.name));
                summary.at_once = at_once.unwrap_or(summary.at_once);
                tracing::info!(plan = %id, "{} approved the plan", caller.name);
                return Ok(());
            }
        };
        Err(ApiError::conflict(refusal))
    };
    change(&app, id, approve).await
}

/// Starts no more of a plan's moves. Those under way finish, and drained hosts stay disabled.
#[utoipa::path(post, path = "/v1/plans/{id}/cancel", params(("id" = Uuid, Path)), responses((status = OK, body = Plan)))]
pub async fn cancel(app: State, caller: Extension<Caller>, Id(id): Id<Uuid>) -> Result<Json<Plan>> {
    let cancel = |Plan { summary, .. }: &mut Plan| {
        if summary.state == PlanState::Done {
            return Err(ApiError::conflict("the plan is done"));
        }
        summary.state = PlanState::Cancelled;
        summary.cancelled.get_or_insert_with(|| PlanEvent::now(&caller.name));
        Ok(())
    };
    change(&app, id, cancel).await
}
