//! Open holds, and the operator's way to release one that Nova has abandoned.

use axum::http::StatusCode;
use axum::{Extension, Json};
use berth_engine::fleet::Change;
use berth_engine::hold::{Hold, Operation};
use berth_engine::ids::{DecisionId, HostId, InstanceId, ProjectId, RequestId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::{ApiError, Result};
use super::extract::{Id, Listing};
use super::paging::Paging;
use super::{State, explanations};
use crate::access::Caller;
use crate::clock;
use crate::store::decisions::HoldEnd;

#[derive(Serialize, ToSchema)]
pub struct OpenHold {
    /// The decision that opened it.
    decision: DecisionId,
    request: RequestId,
    project: ProjectId,
    operation: Operation,
    instances: Vec<InstanceId>,
    hosts: Vec<HostId>,
    age_s: i64,
    overdue: bool,
}

#[derive(Serialize, ToSchema)]
pub struct OpenHolds {
    /// Oldest first.
    holds: Vec<OpenHold>,
    next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichHolds {
    project: Option<ProjectId>,
    host: Option<HostId>,
    overdue: Option<bool>,
}

/// Lists the open holds.
#[utoipa::path(get, path = "/v1/holds", params(WhichHolds, Paging), responses((status = OK, body = OpenHolds)))]
pub async fn list(
    app: State,
    Listing(which, paging): Listing<WhichHolds>,
) -> Result<Json<OpenHolds>> {
    let describe = |hold: &Hold| OpenHold {
        decision: hold.id,
        request: hold.request.clone(),
        project: hold.belonging.project.clone(),
        operation: hold.operation,
        instances: hold.instances.iter().map(|held| held.uuid).collect(),
        hosts: hold.slots.iter().map(|slot| slot.host).collect(),
        age_s: clock::now().seconds_since(hold.opened_at),
        overdue: app.is_overdue(hold),
    };
    let is_wanted = |hold: &&Hold| {
        hold.keeps_room()
            && which.project.as_ref().is_none_or(|id| *id == hold.belonging.project)
            && which.host.is_none_or(|id| hold.slot(id).is_some())
            && which.overdue.is_none_or(|overdue| overdue == app.is_overdue(hold))
    };
    let page = app.store.read_latest(|fleet| {
        let wanted = fleet.holds().map(|hold| &**hold).filter(is_wanted);
        let (holds, next) = paging.cut(wanted, |hold| hold.id.to_string())?;
        Ok(Json(OpenHolds { holds: holds.into_iter().map(describe).collect(), next }))
    });
    page.await?
}

/// Releases the hold that a decision opened or widened, on the record.
///
/// Until Nova has given up on the request, its VMs may still land on the hosts that were held.
#[utoipa::path(
    delete, path = "/v1/decisions/{id}/hold",
    params(("id" = DecisionId, Path)),
    responses((status = NO_CONTENT, description = "The hold is released, or had already ended")),
)]
pub async fn release(
    app: State,
    caller: Extension<Caller>,
    Id(id): Id<DecisionId>,
) -> Result<StatusCode> {
    let hold = if app.store.read(|fleet| fleet.hold(id).is_some()) {
        Some(id)
    } else {
        explanations::stored(&app, id).await?.record.hold
    };
    let id = hold.ok_or_else(|| ApiError::not_found(format_args!("decision {id} took no hold")))?;
    let by = caller.name.clone();
    let release = app.store.write(move |txn| {
        let hold = txn.fleet().hold(id)?.clone();
        txn.record_hold_end(id, HoldEnd::new(txn.fleet(), &hold, Some(by)));
        txn.apply([Change::Hold(id, None)]);
        Some(hold)
    });
    if let Some(hold) = release.await? {
        tracing::info!(request = %hold.request, "{} released the hold {id}", caller.name);
    }
    Ok(StatusCode::NO_CONTENT)
}
