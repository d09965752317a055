//! The policy, as one document. Its version travels in `ETag`.

use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderName, header};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::policy::Policy;

use super::error::{ApiError, Result};
use super::extract::Body;
use super::{State, known};

type Versioned = ([(HeaderName, String); 1], Json<Arc<Policy>>);

fn versioned(fleet: &Fleet) -> Versioned {
    ([(header::ETAG, format!("\"{}\"", fleet.policy_version()))], Json(fleet.policy().clone()))
}

/// Shows the policy in force.
#[utoipa::path(get, path = "/v1/policy", responses((status = OK, body = Policy)))]
pub async fn show(app: State) -> Result<Versioned> {
    Ok(app.store.read_latest(versioned).await?)
}

/// Replaces the policy, from the next decision on. Keys that are left out take their defaults.
#[utoipa::path(put, path = "/v1/policy", request_body = Policy, responses((status = OK, body = Policy)))]
pub async fn replace(app: State, Body(policy): Body<Policy>) -> Result<Versioned> {
    policy.validate()?;
    let old = app.store.read_latest(|fleet| fleet.policy().clone()).await?;
    let exempt = [("exempt_projects".into(), &policy.exempt_projects)];
    known::projects(&app, &exempt, &old.exempt_projects).await?;
    let write = app.store.write(move |txn| {
        let fleet = txn.fleet();
        let orphan =
            fleet.rules().find(|(_, rule)| policy.hierarchy.depth_of(&rule.level).is_none());
        if let Some((owner, rule)) = orphan {
            let message = format!("a rule of {owner} needs the level `{}`", rule.level);
            return Err(ApiError::conflict(message).at("hierarchy"));
        }
        txn.apply([Change::Policy(fleet.policy_version() + 1, Arc::new(policy))]);
        Ok(versioned(txn.fleet()))
    });
    write.await?
}
