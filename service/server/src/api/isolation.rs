//! The isolation rules of projects, Keystone domains and groups.

use std::collections::BTreeSet;

use axum::Json;
use berth_engine::Invalid;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{DomainId, Name, ProjectId};
use berth_engine::isolation::{Owner, Rule};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::error::{ApiError, Result};
use super::extract::{Body, Id};
use super::violations::BrokenRule;
use super::{State, groups, known};
use crate::app::App;

const MOST_RULES: usize = 100;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    rules: Vec<Rule>,
}

#[derive(Serialize, ToSchema)]
pub struct RulesInForce {
    rules: Vec<Rule>,
    /// Where running VMs already break them. Berth does not move those VMs.
    violations: Vec<BrokenRule>,
}

#[derive(Serialize, ToSchema)]
pub struct OwnedRules {
    owner: Owner,
    rules: Vec<Rule>,
    /// The owner and those listed that Keystone no longer has. Their VMs are still covered.
    deleted_projects: BTreeSet<ProjectId>,
}

#[derive(Serialize, ToSchema)]
pub struct AllRules {
    owners: Vec<OwnedRules>,
}

/// Lists every rule, by owner.
#[utoipa::path(get, path = "/v1/isolation", responses((status = OK, body = AllRules)))]
pub async fn list(app: State) -> Result<Json<AllRules>> {
    let owners = app.store.read_latest(|fleet| {
        let owners: BTreeSet<&Owner> = fleet.rules().map(|(owner, _)| owner).collect();
        let describe = |owner: &Owner| {
            let rules: Vec<Rule> = fleet.rules_of(owner).cloned().collect();
            let (mut deleted_projects, _) = named_by(owner, &rules);
            deleted_projects.retain(|id| fleet.project(id).is_some_and(|project| project.deleted));
            OwnedRules { owner: owner.clone(), rules, deleted_projects }
        };
        owners.into_iter().map(describe).collect()
    });
    Ok(Json(AllRules { owners: owners.await? }))
}

macro_rules! owner_routes {
    ($($get:ident, $put:ident: $path:literal, $id:ty => $owner:path;)*) => {$(
        /// Shows this owner's own rules.
        #[utoipa::path(get, path = $path, params(("id" = $id, Path)), responses((status = OK, body = Rules)))]
        pub async fn $get(app: State, Id(id): Id<$id>) -> Result<Json<Rules>> {
            Ok(Json(Rules { rules: stored(&app, &$owner(id)).await? }))
        }

        /// Replaces this owner's rules, from the next decision on. An empty list removes them.
        #[utoipa::path(
            put, path = $path, params(("id" = $id, Path)),
            request_body = Rules, responses((status = OK, body = RulesInForce)),
        )]
        pub async fn $put(app: State, Id(id): Id<$id>, Body(body): Body<Rules>) -> Result<Json<RulesInForce>> {
            replace(&app, $owner(id), body.rules).await.map(Json)
        }
    )*};
}

owner_routes! {
    of_project, set_for_project: "/v1/projects/{id}/isolation", ProjectId => Owner::Project;
    of_domain, set_for_domain: "/v1/domains/{id}/isolation", DomainId => Owner::Domain;
    of_group, set_for_group: "/v1/groups/{id}/isolation", Name => Owner::Group;
}

async fn stored(app: &App, owner: &Owner) -> Result<Vec<Rule>> {
    Ok(app.store.read_latest(|fleet| fleet.rules_of(owner).cloned().collect()).await?)
}

async fn replace(app: &App, owner: Owner, rules: Vec<Rule>) -> Result<RulesInForce> {
    let old = stored(app, &owner).await?;
    // Before Keystone is asked, and again under the lock.
    app.store.read(|fleet| validate(fleet, &owner, &rules))?;
    ask_keystone(app, &owner, &rules, &old).await?;
    let (whose, new) = (owner.clone(), rules.clone());
    let write = app.store.write(move |txn| {
        validate(txn.fleet(), &whose, &new)?;
        txn.apply([Change::Rules(whose, Some(new).filter(|new| !new.is_empty()))]);
        Ok::<_, ApiError>(())
    });
    write.await??;
    let violations = app.audit(Some(owner)).await.violations.iter().map(Into::into).collect();
    Ok(RulesInForce { rules, violations })
}

fn validate(fleet: &Fleet, owner: &Owner, rules: &[Rule]) -> Result<()> {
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

async fn ask_keystone(app: &App, owner: &Owner, rules: &[Rule], old: &[Rule]) -> Result<()> {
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
