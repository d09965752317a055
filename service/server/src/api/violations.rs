//! What the audit finds.

use axum::Json;
use berth_engine::audit::{UnlabelledHost, Violation};
use berth_engine::ids::{HostId, InstanceId, Name, ProjectId};
use berth_engine::isolation::{Kind, Owner};
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::Result;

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
}

impl From<&Violation> for BrokenRule {
    fn from(violation: &Violation) -> Self {
        let Violation { owner, kind, level, domain, project, others, instances } =
            violation.clone();
        Self { owner, kind, level, domain, project, others, instances }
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
    unlabelled_hosts: Vec<Unlabelled>,
}

/// Lists the rules that running VMs break.
#[utoipa::path(get, path = "/v1/violations", responses((status = OK, body = Violations)))]
pub async fn list(app: State) -> Result<Json<Violations>> {
    app.store.read_latest(|_| ()).await?;
    let findings = app.findings().await;
    let unlabelled = findings.unlabelled_hosts.iter().cloned();
    let unlabelled =
        unlabelled.map(|UnlabelledHost { uuid, name, level }| Unlabelled { uuid, name, level });
    Ok(Json(Violations {
        violations: findings.violations.iter().map(Into::into).collect(),
        unlabelled_hosts: unlabelled.collect(),
    }))
}
