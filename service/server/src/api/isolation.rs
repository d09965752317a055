//! The isolation rules of projects, Keystone domains and groups.

use std::collections::BTreeSet;

use axum::{Extension, Json};
use berth_engine::Invalid;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{DomainId, Name, ProjectId};
use berth_engine::isolation::{Owner, Rule};
use berth_engine::open_pool;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::{ApiError, Result};
use super::extract::{Body, Id, Listing};
use super::paging::Paging;
use super::versions::{IfMatch, Versioned, digest, versioned};
use super::violations::BrokenRule;
use super::{State, groups, known, self_service};
use crate::access::{Caller, Role};
use crate::app::App;
use crate::schedulers;

const MOST_RULES: usize = 100;

/// A reply can be edited and sent back: the fields that only a reply has are ignored.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    rules: Vec<Rule>,
    /// After a PUT, where running VMs already break them. Berth does not move those VMs.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "ignored")]
    #[schema(read_only)]
    violations: Option<Vec<BrokenRule>>,
    /// Why they may not hold, such as shadow mode.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "ignored")]
    #[schema(read_only)]
    not_enforced: Option<String>,
    /// Berth applies them, and a scheduler that has yet to learn them could break them in an outage.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "ignored")]
    #[schema(read_only)]
    pending: Option<bool>,
}

fn ignored<'de, D: serde::Deserializer<'de>, T>(field: D) -> Result<Option<T>, D::Error> {
    serde::de::IgnoredAny::deserialize(field).map(|_| None)
}

async fn caveat(app: &App) -> Result<Option<String>> {
    Ok(app.caveat(schedulers::enforcement(&app.schedulers.active().await?)).map(Into::into))
}

/// `rules` are those that the caller can see.
fn pending(app: &App, owner: &Owner, rules: &[Rule]) -> Option<bool> {
    let is_pending = || app.store.read(open_pool::pending).contains_key(owner);
    (!rules.is_empty() && is_pending()).then_some(true)
}

#[derive(Serialize, ToSchema)]
pub struct OwnedRules {
    owner: Owner,
    rules: Vec<Rule>,
    /// The owner and those listed that Keystone no longer has. Their VMs are still covered.
    deleted_projects: BTreeSet<ProjectId>,
    /// A scheduler of the open pool has yet to learn them.
    pending: bool,
}

#[derive(Serialize, ToSchema)]
pub struct AllRules {
    owners: Vec<OwnedRules>,
    next: Option<String>,
    /// Why they may not hold, such as shadow mode.
    not_enforced: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichRules {
    /// Only owners that are this project, or list it.
    project: Option<ProjectId>,
}

/// Lists every rule, by owner.
#[utoipa::path(get, path = "/v1/isolation", params(WhichRules, Paging), responses((status = OK, body = AllRules)))]
pub async fn list(
    app: State,
    Listing(which, paging): Listing<WhichRules>,
) -> Result<Json<AllRules>> {
    let not_enforced = caveat(&app).await?;
    let names_it = |(owner, rule): &(&Owner, &Rule)| {
        let names =
            |id: &ProjectId| **owner == Owner::Project(id.clone()) || rule.projects.contains(id);
        which.project.as_ref().is_none_or(names)
    };
    let page = app.store.read_latest(|fleet| {
        let owners: BTreeSet<&Owner> =
            fleet.rules().filter(names_it).map(|(owner, _)| owner).collect();
        let (owners, next) = paging.cut(owners, ToString::to_string)?;
        let pending = open_pool::pending(fleet);
        let describe = |owner: &Owner| {
            let rules: Vec<Rule> = fleet.rules_of(owner).cloned().collect();
            let (mut deleted_projects, _) = named_by(owner, &rules);
            deleted_projects.retain(|id| fleet.project(id).is_some_and(|project| project.deleted));
            OwnedRules {
                owner: owner.clone(),
                rules,
                deleted_projects,
                pending: pending.contains_key(owner),
            }
        };
        Ok(Json(AllRules {
            owners: owners.into_iter().map(describe).collect(),
            next,
            not_enforced,
        }))
    });
    page.await?
}

macro_rules! owner_routes {
    ($($get:ident, $put:ident: $path:literal, $id:ty => $owner:path;)*) => {$(
        /// Shows this owner's own rules.
        #[utoipa::path(get, path = $path, params(("id" = $id, Path)), responses((status = OK, body = Rules)))]
        pub async fn $get(app: State, caller: Extension<Caller>, Id(id): Id<$id>) -> Result<Versioned<Rules>> {
            show(&app, &caller.role, &$owner(id)).await.map(tagged)
        }

        /// Replaces this owner's rules, from the next decision on. An empty list removes them.
        #[utoipa::path(
            put, path = $path, params(("id" = $id, Path), IfMatch),
            request_body = Rules, responses((status = OK, body = Rules)),
        )]
        pub async fn $put(
            app: State,
            caller: Extension<Caller>,
            Id(id): Id<$id>,
            read: IfMatch,
            Body(body): Body<Rules>,
        ) -> Result<Versioned<Rules>> {
            replace(&app, &caller.role, $owner(id), body.rules, read).await.map(tagged)
        }
    )*};
}

owner_routes! {
    of_project, set_for_project: "/v1/projects/{id}/isolation", ProjectId => Owner::Project;
    of_domain, set_for_domain: "/v1/domains/{id}/isolation", DomainId => Owner::Domain;
    of_group, set_for_group: "/v1/groups/{id}/isolation", Name => Owner::Group;
}

/// Of the rules that the caller can see, so that a project learns nothing of the operator's.
fn tagged(shown: Rules) -> Versioned<Rules> {
    versioned(digest(&shown.rules), shown)
}

async fn show(app: &App, role: &Role, owner: &Owner) -> Result<Rules> {
    let rules = app.store.read_latest(|fleet| self_service::visible(fleet, role, owner)).await??;
    Ok(Rules {
        pending: pending(app, owner, &rules),
        rules,
        violations: None,
        not_enforced: caveat(app).await?,
    })
}

async fn replace(
    app: &App,
    role: &Role,
    owner: Owner,
    rules: Vec<Rule>,
    read: IfMatch,
) -> Result<Rules> {
    let Rules { rules: old, not_enforced, .. } = show(app, role, &owner).await?;
    let (as_role, whose, sent) = (role.clone(), owner.clone(), rules.clone());
    let merged = move |fleet: &Fleet| {
        read.check("these rules", digest(&self_service::visible(fleet, &as_role, &whose)?))?;
        let all = self_service::merged(fleet, &as_role, &whose, &sent)?;
        validate(fleet, &whose, &all)?;
        Ok::<_, ApiError>(Change::Rules(whose.clone(), Some(all).filter(|all| !all.is_empty())))
    };
    // Before Keystone is asked, and again under the lock.
    app.store.read(&merged)?;
    ask_keystone(app, &owner, &rules, &old).await?;
    let (as_role, whose) = (role.clone(), owner.clone());
    let write = app.store.write(move |txn| {
        txn.apply([merged(txn.fleet())?]);
        self_service::visible(txn.fleet(), &as_role, &whose)
    });
    let rules = write.await??;
    let pending = pending(app, &owner, &rules);
    // A project that could see these could find out who shares its hosts.
    let audit = if role.sees_all() { Some(app.audit(Some(owner)).await) } else { None };
    let violations = audit.map(|found| found.violations.iter().map(Into::into).collect());
    Ok(Rules { rules, violations, not_enforced, pending })
}

pub(super) fn validate(fleet: &Fleet, owner: &Owner, rules: &[Rule]) -> Result<()> {
    Invalid::unless(
        rules.len() <= MOST_RULES,
        "rules",
        format_args!("must be at most {MOST_RULES}"),
    )?;
    if let Owner::Group(name) = owner {
        groups::members(fleet, name)?;
    }
    for (n, rule) in rules.iter().enumerate() {
        rule.validate(&fleet.policy().hierarchy, &format!("rules[{n}]"))?;
        if let Some(name) = rule.groups.iter().find(|name| !fleet.groups().contains_key(name)) {
            return Err(ApiError::invalid(
                format!("rules[{n}].groups"),
                format!("no group `{name}`"),
            ));
        }
    }
    Ok(())
}

pub(super) async fn ask_keystone(
    app: &App,
    owner: &Owner,
    rules: &[Rule],
    old: &[Rule],
) -> Result<()> {
    let (old_projects, old_domains) = named_by(owner, old);
    let (mut own_project, mut domains) = (BTreeSet::new(), Vec::new());
    match owner {
        _ if rules.is_empty() => {}
        Owner::Project(id) => own_project = [id.clone()].into(),
        Owner::Domain(id) => domains.push(("id".to_owned(), id.clone())),
        Owner::Group(_) => {}
    }
    let mut projects = vec![("id".to_owned(), &own_project)];
    for (n, rule) in rules.iter().enumerate() {
        projects.push((format!("rules[{n}].projects"), &rule.projects));
        domains.extend(rule.domains.iter().map(|id| (format!("rules[{n}].domains"), id.clone())));
    }
    known::projects(app, &projects, &old_projects).await?;
    known::domains(app, &domains, &old_domains).await
}

/// The ids that these rules name, their owner's included.
fn named_by(owner: &Owner, rules: &[Rule]) -> (BTreeSet<ProjectId>, BTreeSet<DomainId>) {
    let mut projects: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.projects).cloned().collect();
    let mut domains: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.domains).cloned().collect();
    match owner.clone() {
        _ if rules.is_empty() => {}
        Owner::Project(id) => projects.extend([id]),
        Owner::Domain(id) => domains.extend([id]),
        Owner::Group(_) => {}
    }
    (projects, domains)
}
