//! The projects that discard VMs until they land on better hardware.

use axum::Json;
use berth_engine::ids::{Name, ProjectId};
use berth_engine::seeking::{self, Defence, Record};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::State;
use super::error::Result;
use super::extract::Listing;
use super::paging::Paging;
use crate::clock;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichSeekers {
    /// Every project that has lately deleted a VM, whatever the evidence.
    #[serde(default)]
    all: bool,
    project: Option<ProjectId>,
}

#[derive(Serialize, ToSchema)]
pub struct Seekers {
    /// The label that marks better hosts. Without one, nothing is watched.
    label: Option<Name>,
    defence: Defence,
    better_hosts: usize,
    /// Their share of all cores.
    better_share: f64,
    /// How many projects have lately deleted a VM, and how many of those are seeking.
    watched: usize,
    seeking: usize,
    projects: Vec<Record>,
    next: Option<String>,
}

/// Lists the projects whose VMs die young on ordinary hosts and live on on better ones.
#[utoipa::path(get, path = "/v1/seekers", params(WhichSeekers, Paging), responses((status = OK, body = Seekers)))]
pub async fn list(
    app: State,
    Listing(which, paging): Listing<WhichSeekers>,
) -> Result<Json<Seekers>> {
    let work = move |store: &crate::store::Store| {
        store.read(|fleet| {
            let (policy, classes) = (&fleet.policy().seeking, fleet.classes());
            let projects = seeking::survey(fleet, clock::now());
            Seekers {
                label: policy.label.clone(),
                defence: policy.defence,
                better_hosts: classes.better_hosts,
                better_share: classes.better_share,
                watched: projects.len(),
                seeking: projects.iter().filter(|record| record.seeking).count(),
                projects,
                next: None,
            }
        })
    };
    let found = app.store.survey(work).await?;
    let wanted = found.projects.into_iter().filter(|record| match &which.project {
        Some(project) => *project == record.project,
        None => which.all || record.seeking,
    });
    let (projects, next) = paging.cut(wanted, |record| record.project.to_string())?;
    Ok(Json(Seekers { projects, next, ..found }))
}
