//! Why a VM went where it did, from what was stored when Berth decided.

use std::collections::BTreeMap;

use axum::Json;
use berth_engine::decide::{Cause, Rejection};
use berth_engine::hold::Operation;
use berth_engine::ids::{DecisionId, HostId, InstanceId, Name, ProjectId, RequestId};
use berth_engine::isolation::{Kind, Owner};
use berth_engine::search::Search;
use berth_engine::size::{Mib, Vcpus};
use berth_engine::steering::Steered;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Id, Query};
use crate::app::App;
use crate::clock;
use crate::store::decisions::{self, Filter, ShimMode, Shortlisted, StoredDecision};

#[derive(Serialize, ToSchema)]
pub struct Reason {
    reason: &'static str,
    message: String,
    /// For a rule: whose it is, its kind and its level.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<Name>,
}

impl From<&Rejection> for Reason {
    fn from(rejection: &Rejection) -> Self {
        let (owner, kind, level) = match rejection.cause.clone() {
            Cause::Isolation { owner, kind, level } => (Some(owner), Some(kind), Some(level)),
            Cause::UnlabelledHost { level } => (None, None, Some(level)),
            _ => (None, None, None),
        };
        Self { reason: rejection.reason(), message: rejection.to_string(), owner, kind, level }
    }
}

#[derive(Serialize, ToSchema)]
pub struct RejectedHosts {
    #[serde(flatten)]
    why: Reason,
    hosts: Vec<HostId>,
}

impl From<(Rejection, Vec<HostId>)> for RejectedHosts {
    fn from((why, hosts): (Rejection, Vec<HostId>)) -> Self {
        Self { why: (&why).into(), hosts }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    /// `rank` counts from 1 over the shortlist and then the other lawful hosts.
    Shortlisted {
        rank: usize,
    },
    Outranked {
        rank: usize,
    },
    Rejected(Reason),
    /// Placement or one of Nova's filters had already left it out.
    NotOffered,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    None,
    Open,
    /// On evidence.
    Ended,
    /// By an operator.
    Released,
}

#[derive(Serialize, ToSchema)]
pub struct HoldStatus {
    state: HoldState,
    ended_at: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    released_by: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Explanation {
    id: DecisionId,
    request: RequestId,
    instance: InstanceId,
    project: ProjectId,
    operation: Operation,
    vcpus: Vcpus,
    ram_mib: Mib,
    cpu_level: Option<f64>,
    cpu_template: Option<String>,
    count: u32,
    /// How many of `count` found no room.
    unplaced: u32,
    mode: ShimMode,
    made_at: DateTime<Utc>,
    waited_ms: u64,
    policy_version: u32,
    search: Search,
    seed: u64,
    #[serde(flatten)]
    steered: Steered,
    hosts: Vec<Shortlisted>,
    /// How many lawful hosts were left off the shortlist.
    outranked: usize,
    rejected: BTreeMap<&'static str, usize>,
    rejections: Vec<RejectedHosts>,
    notes: Vec<String>,
    hold: HoldStatus,
    /// Where the VM was when the hold ended.
    landed_on: Option<HostId>,
    /// Where it is now.
    current_host: Option<HostId>,
    /// What became of the host that the query names.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<Verdict>,
}

fn verdict(decision: &StoredDecision, host: HostId) -> Verdict {
    let shortlist = &decision.record.shortlist;
    let mut lawful = shortlist.iter().map(|listed| &listed.uuid).chain(&decision.outranked);
    match lawful.position(|lawful| *lawful == host) {
        Some(at) if at < shortlist.len() => Verdict::Shortlisted { rank: at + 1 },
        Some(at) => Verdict::Outranked { rank: at + 1 },
        None => (decision.rejections.iter().find(|(_, hosts)| hosts.contains(&host)))
            .map_or(Verdict::NotOffered, |(why, _)| Verdict::Rejected(why.into())),
    }
}

fn explain(app: &App, decision: StoredDecision, host: Option<HostId>) -> Explanation {
    let host = host.map(|host| verdict(&decision, host));
    let StoredDecision { record, rejections, hold_end, .. } = decision;
    let state = match (&hold_end, record.hold) {
        _ if record.shim.mode == ShimMode::Shadow => HoldState::None,
        (Some(end), _) if end.released_by.is_some() => HoldState::Released,
        (Some(_), _) => HoldState::Ended,
        (None, Some(_)) => HoldState::Open,
        (None, None) => HoldState::None,
    };
    Explanation {
        rejected: record.rejected(),
        rejections: rejections.into_iter().map(Into::into).collect(),
        hold: HoldStatus {
            state,
            ended_at: hold_end.as_ref().map(|end| clock::date(end.at)),
            released_by: hold_end
                .as_ref()
                .and_then(|end| end.released_by.as_deref())
                .map(Into::into),
        },
        landed_on: hold_end.and_then(|end| end.landings.get(&record.instance).copied()),
        current_host: app
            .store
            .read(|fleet| Some(fleet.instance(record.instance)?.places.first()?.host)),
        id: record.id,
        request: record.request,
        instance: record.instance,
        project: record.belonging.project,
        operation: record.operation,
        vcpus: record.size.vcpus,
        ram_mib: record.size.ram_mib,
        cpu_level: record.size.cpu_level.map(f64::from),
        cpu_template: record.size.cpu_template.as_ref().map(ToString::to_string),
        count: record.count,
        unplaced: record.unplaced,
        mode: record.shim.mode,
        made_at: clock::date(record.made_at),
        waited_ms: record.waited_ms,
        policy_version: record.policy_version,
        search: record.search,
        seed: record.seed,
        steered: record.steered,
        hosts: record.shortlist,
        outranked: record.outranked,
        notes: record.notes,
        host,
    }
}

pub async fn stored(app: &App, id: DecisionId) -> Result<StoredDecision> {
    let filter = Filter { id: Some(id), ..Filter::default() };
    decisions::find(app.store.pool(), &filter, 1).await?.pop().ok_or_else(|| {
        let days = app.settings.decisions.retention_days;
        ApiError::not_found(format_args!("no decision {id} in the last {days} days"))
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AboutHost {
    /// Adds the verdict on this host.
    host: Option<HostId>,
}

/// Explains one decision.
#[utoipa::path(
    get, path = "/v1/decisions/{id}",
    params(("id" = DecisionId, Path), AboutHost),
    responses((status = OK, body = Explanation)),
)]
pub async fn show(
    app: State,
    Id(id): Id<DecisionId>,
    Query(about): Query<AboutHost>,
) -> Result<Json<Explanation>> {
    Ok(Json(explain(&app, stored(&app, id).await?, about.host)))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Which {
    instance: Option<InstanceId>,
    /// Nova's request id.
    request: Option<RequestId>,
    project: Option<ProjectId>,
    /// Only those that left an instance unplaced, or only the others.
    refused: Option<bool>,
    /// Adds the verdict on this host to each.
    host: Option<HostId>,
    /// The last id of the page before.
    marker: Option<DecisionId>,
    /// 50 by default, and at most 200.
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct Explanations {
    /// Newest first.
    decisions: Vec<Explanation>,
    /// The marker of the next page, if there may be one.
    next: Option<DecisionId>,
}

/// Explains the decisions about an instance or a Nova request, or else the latest.
#[utoipa::path(get, path = "/v1/decisions", params(Which), responses((status = OK, body = Explanations)))]
pub async fn list(app: State, Query(which): Query<Which>) -> Result<Json<Explanations>> {
    let limit = super::paging::short_limit(which.limit)?;
    let filter = Filter {
        id: None,
        instance: which.instance,
        request: which.request,
        project: which.project,
        refused: which.refused,
        before: which.marker,
    };
    let found = decisions::find(app.store.pool(), &filter, limit).await?;
    let next = found.get(limit as usize - 1).map(|last| last.record.id);
    let decisions = found.into_iter().map(|decision| explain(&app, decision, which.host)).collect();
    Ok(Json(Explanations { decisions, next }))
}
