//! Refuses ids that Keystone does not know, since a typo would silently isolate nobody.

use std::collections::BTreeSet;

use berth_engine::ids::{DomainId, ProjectId};

use super::error::{ApiError, Result};
use crate::app::App;

/// `listed` has each field with its ids. Those that the stored document has `already` pass, so that
/// deleting a project does not lock the documents that name it. With no cloud, any id passes.
pub async fn projects(
    app: &App,
    listed: &[(String, &BTreeSet<ProjectId>)],
    already: &BTreeSet<ProjectId>,
) -> Result<()> {
    let Some(follower) = &app.follower else { return Ok(()) };
    let new = listed.iter().flat_map(|(_, ids)| ids.difference(already)).cloned().collect();
    let Some(unknown) = follower.first_unknown(new).await.map_err(ApiError::cloud)? else {
        return Ok(());
    };
    let field =
        listed.iter().find(|(_, ids)| ids.contains(&unknown)).map_or("", |(field, _)| field);
    Err(ApiError::invalid(field, format_args!("Keystone knows no project with the id `{unknown}`")))
}

pub async fn domains(
    app: &App,
    listed: &[(String, DomainId)],
    already: &BTreeSet<DomainId>,
) -> Result<()> {
    let Some(follower) = &app.follower else { return Ok(()) };
    for (field, id) in listed.iter().filter(|(_, id)| !already.contains(id)) {
        if !follower.cloud.has_domain(id).await.map_err(ApiError::cloud)? {
            return Err(ApiError::invalid(
                field,
                format_args!("Keystone knows no domain with the id `{id}`"),
            ));
        }
    }
    if !listed.is_empty() {
        // The rule's first audit has to know the domain of every project that has a VM.
        follower.resolve_projects(None).await.map_err(ApiError::cloud)?;
    }
    Ok(())
}
