//! `berth holds`.

use anyhow::Result;
use reqwest::Method;
use uuid::Uuid;

use super::Session;
use crate::client::path;
use crate::view::{View, rows};

const COLUMNS: [&str; 8] =
    ["decision", "age_s", "overdue", "operation", "project", "hosts", "instances", "request"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open holds, oldest first
    List {
        /// Only this project's
        #[arg(long)]
        project: Option<String>,
        /// Only those on this host
        #[arg(long)]
        host: Option<String>,
        /// Only those that are overdue
        #[arg(long)]
        overdue: bool,
    },
    /// Release a hold. Unless Nova has given up, its VMs can still land and break a rule
    Release {
        /// The decision that `list` shows
        decision: Uuid,
    },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::List { project, host, overdue } => {
            let filters = [
                session.project_filter(project).await?,
                session.host_filter(host).await?,
                ("overdue", overdue.then(|| "true".into())),
            ];
            let list = session.get(&path(&["holds"], &filters)?).await?;
            let holds = session.names().await.put_in(&list["holds"]);
            View::of(&list).table(&COLUMNS, rows(&holds, &COLUMNS)).print(session.format)
        }
        Command::Release { decision } => {
            let at = format!("/v1/decisions/{decision}/hold");
            session.client.call(Method::DELETE, &at, None::<&()>).await
        }
    }
}
