//! The calls of a host's agent. Its token says which host that is.

use axum::{Extension, Json};
use berth_engine::ids::HostId;
use berth_engine::pinning;
use berth_engine::pinning::wire::{Orders, Report};
use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::Body;
use crate::access::{Caller, Role};
use crate::agents;
use crate::app::App;

#[derive(Serialize, ToSchema)]
pub struct AgentStatus {
    /// It has not missed three reports.
    alive: bool,
    received_at: DateTime<Utc>,
    report: Report,
}

impl AgentStatus {
    pub async fn read(app: &App, host: HostId) -> Result<Option<Self>> {
        let latest = agents::report(app.store.pool(), host).await?;
        Ok(latest.map(|(report, received_at, alive)| Self { alive, received_at, report }))
    }
}

fn own_host(caller: &Caller) -> Result<HostId> {
    match caller.role {
        Role::Samples(host) => Ok(host),
        _ => Err(ApiError::not_found("this token has no host; an agent's has the scope `samples`")),
    }
}

fn no_host(id: HostId) -> ApiError {
    ApiError::not_found(format_args!("no host {id}"))
}

/// Tells an agent the level and the enclave of each VM that is on its host or may come to it.
#[utoipa::path(get, path = "/v1/agent", responses((status = OK, body = Orders)))]
pub async fn orders(app: State, caller: Extension<Caller>) -> Result<Json<Orders>> {
    let id = own_host(&caller)?;
    let orders = app.store.read_latest(|fleet| Some(pinning::orders(fleet, fleet.host(id)?)));
    orders.await?.map(Json).ok_or_else(|| no_host(id))
}

/// Takes an agent's heartbeat, and answers with its orders.
#[utoipa::path(put, path = "/v1/agent", request_body = Report, responses((status = OK, body = Orders)))]
pub async fn report(
    app: State,
    caller: Extension<Caller>,
    Body(report): Body<Report>,
) -> Result<Json<Orders>> {
    report.validate()?;
    let id = own_host(&caller)?;
    let is_news =
        app.store.read_latest(|fleet| fleet.host(id).map(|_| agents::news(fleet, id, &report)));
    let is_news = is_news.await?.ok_or_else(|| no_host(id))?.is_some();
    agents::save(app.store.pool(), id, &report).await?;
    crate::counters::observe(&app, id, &report).await.map_err(ApiError::unavailable)?;
    if is_news {
        app.store.write(move |txn| txn.apply(agents::news(txn.fleet(), id, &report))).await?;
    }
    let orders = app.store.read(|fleet| Some(pinning::orders(fleet, fleet.host(id)?)));
    orders.map(Json).ok_or_else(|| no_host(id))
}
