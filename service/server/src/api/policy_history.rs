//! Who changed the policy, when, and how.

use std::collections::BTreeSet;

use axum::Json;
use berth_engine::policy::Policy;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::error::{ApiError, Result};
use super::extract::{Id, Query};
use super::{State, policy};
use crate::app::App;
use crate::store::policies::{self, PolicyVersion};

#[derive(Serialize, ToSchema)]
pub struct Difference {
    /// Such as `weights.best_fit`.
    pub key: String,
    pub from: Value,
    pub to: Value,
}

pub fn differences(from: &Policy, to: &Policy) -> Vec<Difference> {
    fn compare(key: &str, from: &Value, to: &Value, found: &mut Vec<Difference>) {
        if let (Value::Object(old), Value::Object(new)) = (from, to) {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                compare(&key, &from[name], &to[name], found);
            }
        } else if from != to {
            found.push(Difference { key: key.to_owned(), from: from.clone(), to: to.clone() });
        }
    }
    let [from, to] = [from, to].map(|policy| serde_json::to_value(policy).unwrap_or_default());
    let mut found = Vec::new();
    compare("", &from, &to, &mut found);
    found
}

#[derive(Serialize, ToSchema)]
pub struct Revision {
    /// 0 is the built-in default.
    pub version: u32,
    pub author: Option<String>,
    pub created_at: Option<DateTime<Utc>>,
    pub changes: Vec<Difference>,
}

impl Revision {
    fn new(this: &PolicyVersion, before: &PolicyVersion) -> Self {
        let (author, created_at) = this.authored.clone().unzip();
        Self {
            version: this.version,
            author,
            created_at,
            changes: differences(&before.policy, &this.policy),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct Revisions {
    /// Newest first, each with its changes from the one before.
    pub versions: Vec<Revision>,
    pub next: Option<u32>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichVersions {
    /// The `next` of the page before.
    pub marker: Option<u32>,
    /// 50 by default.
    #[param(minimum = 1, maximum = 200)]
    pub limit: Option<u32>,
}

/// Lists the policy's versions.
#[utoipa::path(get, path = "/v1/policy/versions", params(WhichVersions), responses((status = OK, body = Revisions)))]
pub async fn list(app: State, Query(which): Query<WhichVersions>) -> Result<Json<Revisions>> {
    let limit = super::paging::short_limit(which.limit)?;
    let newest = which.marker.map_or(u32::MAX, |marker| marker.saturating_sub(1));
    let found = policies::read(app.store.pool(), newest, limit + 1).await?;
    let revision = |(at, this)| Revision::new(this, found.get(at + 1).unwrap_or(this));
    let versions: Vec<Revision> =
        found.iter().enumerate().take(limit as usize).map(revision).collect();
    let next = versions.last().map(|last| last.version).filter(|version| *version > 0);
    Ok(Json(Revisions { versions, next }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Against {
    /// The version to show the changes from. By default the one before.
    from: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub struct FullRevision {
    #[serde(flatten)]
    revision: Revision,
    policy: Policy,
    /// Keys that name a host, an aggregate or a zone that no host has today.
    unmatched: Vec<String>,
}

/// Shows one version.
#[utoipa::path(
    get, path = "/v1/policy/versions/{id}", params(("id" = u32, Path), Against),
    responses((status = OK, body = FullRevision)),
)]
pub async fn show(
    app: State,
    Id(number): Id<u32>,
    Query(against): Query<Against>,
) -> Result<Json<FullRevision>> {
    let this = version(&app, number).await?;
    let before = version(&app, against.from.unwrap_or(number.saturating_sub(1))).await?;
    let unmatched = app.store.read_latest(|fleet| policy::unmatched(fleet, &this.policy)).await?;
    Ok(Json(FullRevision {
        revision: Revision::new(&this, &before),
        policy: this.policy,
        unmatched,
    }))
}

pub async fn version(app: &App, number: u32) -> Result<PolicyVersion> {
    let found = policies::read(app.store.pool(), number, 1).await?.pop();
    let found = found.filter(|found| found.version == number);
    found.ok_or_else(|| ApiError::not_found(format_args!("the policy has no version {number}")))
}
