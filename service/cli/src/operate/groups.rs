//! `berth groups`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use berth_engine::ids::ProjectId;
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, items};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups and their projects
    List,
    /// Show one group
    Show { group: String },
    /// Make a group, or replace its projects
    Set(Members),
    /// Add projects to a group
    Add(Members),
    /// Take projects out of a group
    Remove(Members),
    /// Delete a group that no rule needs
    Delete { group: String },
}

#[derive(clap::Args)]
pub struct Members {
    group: String,
    /// Names or ids
    #[arg(required = true)]
    projects: Vec<String>,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let at = |group: &str| path(&["groups", group], &[]);
    let (answer, group): (Value, _) = match &command {
        Command::List => (session.get("/v1/groups").await?, None),
        Command::Show { group } => (session.get(&at(group)?).await?, Some(group)),
        Command::Set(Members { group, projects }) => {
            let body = json!({ "projects": ids(session, projects).await? });
            (session.client.call(Method::PUT, &at(group)?, Some(&body)).await?, Some(group))
        }
        Command::Add(Members { group, projects })
        | Command::Remove(Members { group, projects }) => {
            let named = ids(session, projects).await?;
            let edited = |mut document: Value| {
                let old: BTreeSet<ProjectId> = serde_json::from_value(document["projects"].take())?;
                if matches!(command, Command::Add(_)) {
                    return Ok(json!({ "projects": &old | &named }));
                }
                match named.difference(&old).next() {
                    Some(id) => {
                        Err(Exit::NotFound.with(format!("{id} is not in the group")).into())
                    }
                    None => Ok(json!({ "projects": &old - &named })),
                }
            };
            (session.client.edit(&at(group)?, edited).await?, Some(group))
        }
        Command::Delete { group } => {
            return session.client.call(Method::DELETE, &at(group)?, None::<&()>).await;
        }
    };
    let groups = group.map_or(answer["groups"].clone(), |name| json!({name: answer["projects"]}));
    let (groups, mut rows) = (session.project_names().await.put_in(&groups), Vec::new());
    for (name, projects) in groups.as_object().into_iter().flatten() {
        rows.push(vec![json!(name), json!(items(projects).len()), projects.clone()]);
    }
    View::of(&answer).table(&["group", "size", "projects"], rows).print(session.format)
}

async fn ids(session: &Session, names: &[String]) -> Result<BTreeSet<ProjectId>> {
    let mut ids = BTreeSet::new();
    for name in names {
        let id = session.project(name).await?.parse::<ProjectId>();
        ids.insert(id.context(Exit::Invalid.with(format!("`{name}` is not a name")))?);
    }
    Ok(ids)
}
