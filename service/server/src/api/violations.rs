//! What the audit finds.

use axum::Json;
use berth_engine::Invalid;
use berth_engine::audit::{UnlabelledHost, Violation};
use berth_engine::ids::{HostId, InstanceId, Name, ProjectId};
use berth_engine::isolation::{Kind, Owner};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::Result;
use super::extract::Listing;
use super::paging::Paging;

/// One project's VMs in one host, rack or zone, beside others that a rule keeps from them.
#[derive(Serialize, ToSchema)]
pub struct BrokenRule {
    owner: Owner,
    kind: Kind,
    level: Name,
    /// The name of what is shared.
    domain: Name,
    project: ProjectId,
    others: Vec<ProjectId>,
    /// The VMs of `project` and of `others` there.
    instances: Vec<InstanceId>,
    /// Only the first 100 other projects, and the first 100 of their VMs, are listed.
    cut_short: bool,
}

impl From<&Violation> for BrokenRule {
    fn from(violation: &Violation) -> Self {
        let Violation { owner, kind, level, domain, project, others, instances, cut_short } =
            violation.clone();
        Self { owner, kind, level, domain, project, others, instances, cut_short }
    }
}

/// A host that names nothing at a level where some rule needs it to.
#[derive(Serialize, ToSchema)]
pub struct Unlabelled {
    uuid: HostId,
    name: Name,
    level: Name,
}

#[derive(Serialize, ToSchema)]
pub struct Violations {
    violations: Vec<BrokenRule>,
    next: Option<String>,
    unlabelled_hosts: Vec<Unlabelled>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichViolations {
    /// On either side, as far as `others` lists it.
    project: Option<ProjectId>,
    level: Option<Name>,
}

/// Lists the rules that running VMs break.
#[utoipa::path(get, path = "/v1/violations", params(WhichViolations, Paging), responses((status = OK, body = Violations)))]
pub async fn list(
    app: State,
    Listing(which, paging): Listing<WhichViolations>,
) -> Result<Json<Violations>> {
    // A mistyped level must not read as "nothing is broken".
    let hierarchy = app.store.read_latest(|fleet| fleet.policy().hierarchy.clone()).await?;
    let is_known = which.level.iter().all(|level| hierarchy.depth_of(level).is_some());
    Invalid::unless(is_known, "level", format!("must be one of: {}", hierarchy.choices()))?;
    let findings = app.findings().await;
    let unlabelled = findings.unlabelled_hosts.iter().cloned();
    let unlabelled =
        unlabelled.map(|UnlabelledHost { uuid, name, level }| Unlabelled { uuid, name, level });
    let wanted = findings.violations.iter().filter(|broken| {
        which.project.as_ref().is_none_or(|id| *id == broken.project || broken.others.contains(id))
            && which.level.as_ref().is_none_or(|level| *level == broken.level)
    });
    // The position tells apart two rules of one owner that are broken in the same place.
    let key =
        |(n, broken): &(usize, &Violation)| format!("{}/{}/{n:09}", broken.owner, broken.domain);
    let (violations, next) = paging.cut(wanted.enumerate(), key)?;
    Ok(Json(Violations {
        violations: violations.into_iter().map(|(_, broken)| broken.into()).collect(),
        next,
        unlabelled_hosts: unlabelled.collect(),
    }))
}
