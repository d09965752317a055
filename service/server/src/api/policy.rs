//! The policy, as one document. Its version travels in `ETag`, and `If-Match` guards a change.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Extension;
use berth_engine::fleet::Fleet;
use berth_engine::ids::Name;
use berth_engine::policy::Policy;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{self, Body};
use super::versions::{self, IfMatch};
use super::{State, known, policy_history};
use crate::access::Caller;
use crate::app::App;

type Versioned = versions::Versioned<Arc<Policy>>;

fn versioned(fleet: &Fleet) -> Versioned {
    versions::versioned(fleet.policy_version(), fleet.policy().clone())
}

/// Shows the policy in force.
#[utoipa::path(get, path = "/v1/policy", responses((status = OK, body = Policy)))]
pub async fn show(app: State) -> Result<Versioned> {
    Ok(app.store.read_latest(versioned).await?)
}

/// Replaces the policy, from the next decision on. Keys that are left out take their defaults.
#[utoipa::path(put, path = "/v1/policy", params(IfMatch), request_body = Policy, responses((status = OK, body = Policy)))]
pub async fn replace(
    app: State,
    caller: Extension<Caller>,
    read: IfMatch,
    Body(policy): Body<Policy>,
) -> Result<Versioned> {
    change(&app, &caller, read, move |_| Ok(policy.clone())).await
}

/// Changes the keys that the body names, as a JSON merge patch. `null` restores a default.
#[utoipa::path(patch, path = "/v1/policy", params(IfMatch), request_body = Object, responses((status = OK, body = Policy)))]
pub async fn patch(
    app: State,
    caller: Extension<Caller>,
    read: IfMatch,
    Body(patch): Body<Value>,
) -> Result<Versioned> {
    change(&app, &caller, read, move |old| patched(old, &patch)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    version: u32,
}

/// Puts an earlier version in force again, as a new version.
#[utoipa::path(post, path = "/v1/policy/rollback", params(IfMatch), request_body = Rollback, responses((status = OK, body = Policy)))]
pub async fn rollback(
    app: State,
    caller: Extension<Caller>,
    read: IfMatch,
    Body(to): Body<Rollback>,
) -> Result<Versioned> {
    let policy = policy_history::version(&app, to.version).await?.policy;
    change(&app, &caller, read, move |_| Ok(policy.clone())).await
}

pub fn patched(old: &Policy, patch: &Value) -> Result<Policy> {
    let mut document = serde_json::to_value(old).map_err(ApiError::unavailable)?;
    merge(&mut document, patch);
    extract::parse(document.to_string().as_bytes())
}

/// RFC 7396.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return *target = patch.clone() };
    let mut fields = target.as_object_mut().map(std::mem::take).unwrap_or_default();
    for (key, value) in patch {
        match value {
            Value::Null => drop(fields.remove(key)),
            _ => merge(fields.entry(key).or_insert(Value::Null), value),
        }
    }
    *target = fields.into();
}

/// What the policy needs of this fleet, besides being valid in itself.
pub fn check(fleet: &Fleet, policy: &Policy) -> Result<()> {
    policy.validate()?;
    match fleet.rules().find(|(_, rule)| policy.hierarchy.depth_of(&rule.level).is_none()) {
        Some((owner, rule)) => {
            let message = format!("a rule of {owner} needs the level `{}`", rule.level);
            Err(ApiError::conflict(message).at("hierarchy"))
        }
        None => Ok(()),
    }
}

/// The keys that name a host, an aggregate or a zone that no host has. That is allowed, since
/// hosts come and go, but is most often a typo.
pub fn unmatched(fleet: &Fleet, policy: &Policy) -> Vec<String> {
    let hosts = || fleet.hosts().iter().map(|state| &state.host);
    let aggregates: HashSet<&Name> = hosts().flat_map(|host| &host.aggregates).collect();
    let names: HashSet<String> = hosts()
        .flat_map(|host| [host.uuid.to_string(), host.name.to_string(), host.service.to_string()])
        .collect();
    let mut keys = Vec::new();
    let overrides = policy.overrides.iter().map(|it| ("overrides", &it.aggregate, &it.zone));
    let reserves = policy.reserves.iter().map(|it| ("reserves", &it.aggregate, &it.zone));
    for (n, (key, aggregate, zone)) in overrides.enumerate().chain(reserves.enumerate()) {
        let aggregate = aggregate.iter().filter(|name| !aggregates.contains(name));
        keys.extend(aggregate.map(|name| format!("{key}[{n}].aggregate = {name}")));
        let zone = zone.iter().filter(|name| !hosts().any(|host| host.is_in_zone(name)));
        keys.extend(zone.map(|name| format!("{key}[{n}].zone = {name}")));
    }
    let pool = policy.open_pool.iter().filter(|name| !aggregates.contains(name));
    keys.extend(pool.map(|name| format!("open_pool = {name}")));
    let strays = policy.ratios.aggregates.keys().filter(|name| !aggregates.contains(name));
    keys.extend(strays.map(|name| format!("ratios.aggregates.{name}")));
    let strays = policy.ratios.hosts.keys().filter(|name| !names.contains(name.as_str()));
    keys.extend(strays.map(|name| format!("ratios.hosts.{name}")));
    keys.extend(policy.unknown_labels(fleet));
    keys
}

/// `edit` runs once to find what Keystone must be asked, and again under the lock.
async fn change(
    app: &App,
    caller: &Caller,
    read: IfMatch,
    edit: impl Fn(&Policy) -> Result<Policy> + Send + Sync + 'static,
) -> Result<Versioned> {
    let old = app.store.read_latest(|fleet| fleet.policy().clone()).await?;
    let exempt = edit(&old)?.exempt_projects;
    known::projects(app, &[("exempt_projects".into(), &exempt)], &old.exempt_projects).await?;
    let author = caller.name.clone();
    let write = app.store.write(move |txn| {
        let fleet = txn.fleet();
        read.check("the policy", fleet.policy_version())?;
        // Neither a saved file nor a rollback may end an emergency, or bring one back.
        let policy =
            Policy { emergency: fleet.policy().emergency.clone(), ..edit(fleet.policy())? };
        check(fleet, &policy)?;
        txn.set_policy(policy, author);
        Ok(versioned(txn.fleet()))
    });
    write.await?
}
