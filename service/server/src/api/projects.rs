//! Projects' names, since every other call gives only their ids.

use axum::Json;
use berth_engine::ids::{Name, ProjectId};
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::Result;
use super::extract::Query;
use super::paging::Paging;

#[derive(Serialize, ToSchema)]
pub struct NamedProject {
    id: ProjectId,
    name: Name,
}

#[derive(Serialize, ToSchema)]
pub struct NamedProjects {
    projects: Vec<NamedProject>,
    next: Option<String>,
}

/// Lists the projects whose names Berth has read from Keystone.
#[utoipa::path(get, path = "/v1/projects", params(Paging), responses((status = OK, body = NamedProjects)))]
pub async fn list(app: State, Query(paging): Query<Paging>) -> Result<Json<NamedProjects>> {
    let page = app.store.read_latest(|fleet| {
        let named = fleet.projects().filter_map(|(id, project)| {
            Some(NamedProject { id: id.clone(), name: project.name.clone()? })
        });
        paging.cut(named, |project| project.id.to_string())
    });
    let (projects, next) = page.await??;
    Ok(Json(NamedProjects { projects, next }))
}
