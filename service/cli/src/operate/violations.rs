//! `berth violations`.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_server::doctor::some_of;

use super::Session;
use super::isolation::owner_cell;
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, items, pick, text};

#[derive(clap::Args)]
pub struct Args {
    /// Only those with this project on either side
    #[arg(long)]
    project: Option<String>,
    /// Only at this level
    #[arg(long)]
    level: Option<String>,
}

pub async fn run(session: &Session, Args { project, level }: Args) -> Result<()> {
    let filters = [session.project_filter(project).await?, ("level", level)];
    let list = session.get(&path(&["violations"], &filters)?).await?;
    let violations = session.project_names().await.put_in(&list["violations"]);
    let keys = ["kind", "level", "domain", "project", "others", "instances"];
    let row = |each| [vec![owner_cell(&pick(each, &["owner"])[0])], pick(each, &keys)].concat();
    let mut unlabelled: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for host in items(&list["unlabelled_hosts"]) {
        unlabelled.entry(text(&host["level"])).or_default().push(text(&host["name"]));
    }
    let unlabelled = unlabelled.iter().map(|(level, hosts)| {
        format!("A rule needs each host's {level}, and there is none for {}.", some_of(hosts))
    });
    View::of(&list)
        .table(&[&["owner"], &keys[..]].concat(), items(&violations).iter().map(row))
        .notes(unlabelled)
        .caveat(session.status().await?)
        .print(session.format)?;
    let count = items(&violations).len();
    Exit::Problem.unless(count == 0, format!("violations: {count}"))
}
