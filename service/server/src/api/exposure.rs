//! How well tenants can tell the cloud's hosts apart, and the policy that defends against it.

use axum::Json;
use berth_engine::exposure::{Encoding, Exposure, LabelTable, Measure};
use berth_engine::policy::Policy;
use serde::Deserialize;
use utoipa::IntoParams;

use super::State;
use super::error::{ApiError, Result};
use super::extract::Query;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct How {
    /// Hosts no further apart than this are alike. 1 by default.
    threshold: Option<f64>,
    /// `ordinal` by default.
    #[param(inline)]
    encoding: Option<Encoding>,
    /// The score to get under. 0.9 by default.
    target: Option<f64>,
}

/// Gives the HeteroScore of the enabled hosts, each label's share of it, and the labels to hide.
#[utoipa::path(get, path = "/v1/exposure", params(How), responses((status = OK, body = Exposure)))]
pub async fn show(app: State, Query(how): Query<How>) -> Result<Json<Exposure>> {
    let usual = Measure::default();
    let measure = Measure {
        threshold: how.threshold.unwrap_or(usual.threshold),
        encoding: how.encoding.unwrap_or(usual.encoding),
        target: how.target.unwrap_or(usual.target),
    };
    // Decisions wait for a read of the fleet, so the work is done on a copy of the hosts.
    let (hosts, policy) = (app.store)
        .read_latest(|fleet| {
            let hosts: Vec<_> = fleet.hosts().iter().map(|state| state.host.clone()).collect();
            (hosts, fleet.policy().clone())
        })
        .await?;
    let work = move || LabelTable::of(&hosts)?.exposure(measure, &policy.exposure);
    Ok(Json(tokio::task::spawn_blocking(work).await.map_err(ApiError::unavailable)??))
}

/// Shows the policy in force with the `hardened` settings on. `PUT /v1/policy` puts it in force.
#[utoipa::path(get, path = "/v1/policy/hardened", responses((status = OK, body = Policy)))]
pub async fn hardened(app: State) -> Result<Json<Policy>> {
    Ok(Json(app.store.read_latest(|fleet| Policy::clone(fleet.policy()).hardened()).await?))
}
