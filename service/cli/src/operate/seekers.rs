//! `berth seekers`.

use anyhow::Result;

use super::Session;
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, items, keyed, rows};

#[derive(clap::Args)]
pub struct Args {
    /// Every project that has lately deleted a VM, whatever the evidence
    #[arg(long)]
    all: bool,
    /// Only this project, whatever the evidence
    #[arg(long)]
    project: Option<String>,
}

const COLUMNS: [&str; 9] = [
    "project",
    "seeking",
    "evidence",
    "ordinary.launches",
    "ordinary.discarded",
    "ordinary.vms",
    "better.launches",
    "better.discarded",
    "better.vms",
];

pub async fn run(session: &Session, Args { all, project }: Args) -> Result<()> {
    let filters = [session.project_filter(project).await?, ("all", Some(all.to_string()))];
    let found = session.get(&path(&["seekers"], &filters)?).await?;
    let projects = session.project_names().await.put_in(&found["projects"]);
    let blind = match (found["label"].is_null(), found["better_share"].as_f64()) {
        (true, _) => Some("Nothing is watched: set the policy's seeking.label."),
        (_, Some(0.0 | 1.0)) => {
            Some("All hosts are of one class: check seeking.label and seeking.better.")
        }
        _ => None,
    };
    View::of(&found)
        .fields(keyed(&found, &["label", "better_hosts", "better_share", "defence", "watched"]))
        .table(&COLUMNS, rows(&projects, &COLUMNS))
        .notes(blind)
        .print(session.format)?;
    let count = items(&projects).iter().filter(|project| project["seeking"] == true).count();
    Exit::Problem.unless(count == 0, format!("projects that are seeking: {count}"))
}
