//! Open holds, and the operator's way to release one that Nova has abandoned.

use axum::Json;
use axum::http::StatusCode;
use berth_engine::fleet::Change;
use berth_engine::hold::{Hold, Operation};
use berth_engine::ids::{DecisionId, HostId, InstanceId, ProjectId, RequestId};
use serde::Serialize;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::Id;
use super::{State, explanations};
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
}

/// Lists the open holds.
#[utoipa::path(get, path = "/v1/holds", responses((status = OK, body = OpenHolds)))]
pub async fn list(app: State) -> Result<Json<OpenHolds>> {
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
    let holds = app.store.read_latest(|fleet| fleet.holds().map(|hold| describe(hold)).collect());
    Ok(Json(OpenHolds { holds: holds.await? }))
}

/// Releases the hold that a decision opened or widened, on the record.
///
/// Until Nova has given up on the request, its VMs may still land on the hosts that were held.
#[utoipa::path(
    delete, path = "/v1/decisions/{id}/hold",
    params(("id" = DecisionId, Path)),
    responses((status = NO_CONTENT, description = "The hold is released, or had already ended")),
)]
pub async fn release(app: State, Id(id): Id<DecisionId>) -> Result<StatusCode> {
    let hold = if app.store.read(|fleet| fleet.hold(id).is_some()) {
        Some(id)
    } else {
        explanations::stored(&app, id).await?.record.hold
    };
    let id = hold.ok_or_else(|| ApiError::not_found(format_args!("decision {id} took no hold")))?;
    let release = app.store.write(move |txn| {
        let hold = txn.fleet().hold(id)?.clone();
        txn.record_hold_end(id, HoldEnd::new(txn.fleet(), &hold, true));
        txn.apply([Change::Hold(id, None)]);
        Some(hold)
    });
    if let Some(hold) = release.await? {
        tracing::info!(request = %hold.request, "an operator released the hold {id}");
    }
    Ok(StatusCode::NO_CONTENT)
}
