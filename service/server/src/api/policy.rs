//! The policy, as one document. Its version travels in `ETag`, and `If-Match` guards a change.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::{Extension, Json};
use berth_engine::fleet::Fleet;
use berth_engine::policy::Policy;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{self, Body};
use super::{State, known, policy_history};
use crate::access::Caller;
use crate::app::App;

type Versioned = ([(HeaderName, String); 1], Json<Arc<Policy>>);

fn etag(fleet: &Fleet) -> String {
    format!("\"{}\"", fleet.policy_version())
}

fn versioned(fleet: &Fleet) -> Versioned {
    ([(header::ETAG, etag(fleet))], Json(fleet.policy().clone()))
}

/// Shows the policy in force.
#[utoipa::path(get, path = "/v1/policy", responses((status = OK, body = Policy)))]
pub async fn show(app: State) -> Result<Versioned> {
    Ok(app.store.read_latest(versioned).await?)
}

/// Replaces the policy, from the next decision on. Keys that are left out take their defaults.
#[utoipa::path(put, path = "/v1/policy", request_body = Policy, responses((status = OK, body = Policy)))]
pub async fn replace(
    app: State,
    caller: Extension<Caller>,
    headers: HeaderMap,
    Body(policy): Body<Policy>,
) -> Result<Versioned> {
    change(&app, &caller, &headers, move |_| Ok(policy.clone())).await
}

/// Changes the keys that the body names, as a JSON merge patch. `null` restores a default.
#[utoipa::path(patch, path = "/v1/policy", request_body = Object, responses((status = OK, body = Policy)))]
pub async fn patch(
    app: State,
    caller: Extension<Caller>,
    headers: HeaderMap,
    Body(patch): Body<Value>,
) -> Result<Versioned> {
    change(&app, &caller, &headers, move |old| patched(old, &patch)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    version: u32,
}

/// Puts an earlier version in force again, as a new version.
#[utoipa::path(post, path = "/v1/policy/rollback", request_body = Rollback, responses((status = OK, body = Policy)))]
pub async fn rollback(
    app: State,
    caller: Extension<Caller>,
    headers: HeaderMap,
    Body(to): Body<Rollback>,
) -> Result<Versioned> {
    let policy = policy_history::version(&app, to.version).await?.policy;
    change(&app, &caller, &headers, move |_| Ok(policy.clone())).await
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

/// `edit` runs once to find what Keystone must be asked, and again under the lock.
async fn change(
    app: &App,
    caller: &Caller,
    headers: &HeaderMap,
    edit: impl Fn(&Policy) -> Result<Policy> + Send + Sync + 'static,
) -> Result<Versioned> {
    let old = app.store.read_latest(|fleet| fleet.policy().clone()).await?;
    let exempt = edit(&old)?.exempt_projects;
    known::projects(app, &[("exempt_projects".into(), &exempt)], &old.exempt_projects).await?;
    let expected = headers.get(header::IF_MATCH).map(|tags| tags.to_str().unwrap_or("").to_owned());
    let author = caller.name.clone();
    let write = app.store.write(move |txn| {
        let (fleet, current) = (txn.fleet(), etag(txn.fleet()));
        let bare = |tag: &str| tag.trim().trim_matches('"').to_owned();
        let matches = |tags: &String| {
            tags.split(',').any(|tag| [bare(&current), "*".into()].contains(&bare(tag)))
        };
        if !expected.as_ref().is_none_or(matches) {
            let message = format!("the policy has changed: it is now at version {current}");
            return Err(ApiError::new(StatusCode::PRECONDITION_FAILED, message).at("If-Match"));
        }
        let policy = edit(fleet.policy())?;
        check(fleet, &policy)?;
        txn.set_policy(policy, author);
        Ok(versioned(txn.fleet()))
    });
    write.await?
}
