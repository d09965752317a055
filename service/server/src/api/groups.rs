//! Named groups of projects, which can own rules and be listed in them.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::http::StatusCode;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{Name, ProjectId};
use berth_engine::isolation::Owner;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{Body, Id, Query};
use super::paging::Paging;
use super::versions::{IfMatch, Versioned, digest, versioned};
use super::{State, known};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Group {
    projects: BTreeSet<ProjectId>,
}

#[derive(Serialize, ToSchema)]
pub struct Groups {
    groups: BTreeMap<Name, BTreeSet<ProjectId>>,
    next: Option<String>,
}

pub fn members<'a>(fleet: &'a Fleet, name: &Name) -> Result<&'a BTreeSet<ProjectId>> {
    fleet.groups().get(name).ok_or_else(|| ApiError::not_found(format_args!("no group `{name}`")))
}

/// Lists the groups.
#[utoipa::path(get, path = "/v1/groups", params(Paging), responses((status = OK, body = Groups)))]
pub async fn list(app: State, Query(paging): Query<Paging>) -> Result<Json<Groups>> {
    let groups = app.store.read_latest(|fleet| fleet.groups().clone()).await?;
    let (groups, next) = paging.cut(groups, |(name, _)| name.to_string())?;
    Ok(Json(Groups { groups: groups.into_iter().collect(), next }))
}

/// Shows a group.
#[utoipa::path(get, path = "/v1/groups/{id}", params(("id" = Name, Path)), responses((status = OK, body = Group)))]
pub async fn show(app: State, Id(name): Id<Name>) -> Result<Versioned<Group>> {
    let projects = app.store.read_latest(|fleet| members(fleet, &name).cloned()).await??;
    Ok(versioned(digest(&projects), Group { projects }))
}

/// Creates a group, or replaces its members.
#[utoipa::path(
    put, path = "/v1/groups/{id}", params(("id" = Name, Path), IfMatch),
    request_body = Group, responses((status = OK, body = Group)),
)]
pub async fn replace(
    app: State,
    Id(name): Id<Name>,
    read: IfMatch,
    Body(group): Body<Group>,
) -> Result<Versioned<Group>> {
    let old = app.store.read_latest(|fleet| fleet.groups().get(&name).cloned()).await?;
    known::projects(&app, &[("projects".into(), &group.projects)], &old.unwrap_or_default())
        .await?;
    let projects = group.projects.clone();
    let write = app.store.write(move |txn| {
        read.check("this group", digest(&txn.fleet().groups().get(&name)))?;
        txn.apply([Change::Group(name, Some(projects))]);
        Ok(versioned(digest(&group.projects), group))
    });
    write.await?
}

/// Deletes a group that no rule needs.
#[utoipa::path(
    delete, path = "/v1/groups/{id}", params(("id" = Name, Path)),
    responses((status = NO_CONTENT, description = "The group is deleted")),
)]
pub async fn delete(app: State, Id(name): Id<Name>) -> Result<StatusCode> {
    let write = app.store.write(move |txn| {
        members(txn.fleet(), &name)?;
        let itself = Owner::Group(name.clone());
        let user = (txn.fleet().rules())
            .find(|(owner, rule)| **owner == itself || rule.groups.contains(&name))
            .map(|(owner, _)| owner.clone());
        if let Some(owner) = user {
            return Err(ApiError::conflict(format_args!("a rule of {owner} needs this group")));
        }
        txn.apply([Change::Group(name, None)]);
        Ok(StatusCode::NO_CONTENT)
    });
    write.await?
}
