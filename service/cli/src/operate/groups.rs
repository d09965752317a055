//! `berth groups`.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use crate::client::path;
use crate::view::{View, items};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the groups and their projects
    List,
    /// Show one group
    Show { group: String },
    /// Make a group, or replace its projects
    Set {
        group: String,
        /// Names or ids
        #[arg(required = true)]
        projects: Vec<String>,
    },
    /// Delete a group that no rule needs
    Delete { group: String },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let at = |group: &str| path(&["groups", group], &[]);
    let (answer, group): (Value, _) = match command {
        Command::List => (session.get("/v1/groups").await?, None),
        Command::Show { group } => (session.get(&at(&group)?).await?, Some(group)),
        Command::Set { group, projects } => {
            let mut ids = Vec::new();
            for project in &projects {
                ids.push(session.project(project).await?);
            }
            let body = json!({ "projects": ids });
            (session.client.call(Method::PUT, &at(&group)?, Some(&body)).await?, Some(group))
        }
        Command::Delete { group } => {
            return session.client.call(Method::DELETE, &at(&group)?, None::<&()>).await;
        }
    };
    let groups = group.map_or(answer["groups"].clone(), |name| json!({name: answer["projects"]}));
    let (groups, mut rows) = (session.project_names().await.put_in(&groups), Vec::new());
    for (name, projects) in groups.as_object().into_iter().flatten() {
        rows.push(vec![json!(name), json!(items(projects).len()), projects.clone()]);
    }
    View::of(&answer).table(&["group", "size", "projects"], rows).print(session.format)
}
