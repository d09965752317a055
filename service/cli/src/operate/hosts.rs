//! `berth hosts`.

use anyhow::Result;

use super::Session;
use crate::client::path;
use crate::view::{View, items, keyed, rows};

const COLUMNS: [&str; 10] = [
    "name",
    "domains",
    "instances",
    "vcpus",
    "used.vcpus",
    "ram_mib",
    "used.ram_mib",
    "cpu_ratio",
    "ram_ratio",
    "uuid",
];
const DETAILS: [&str; 7] = [
    "used.cores",
    "used.pool_cores",
    "advised_cpu_ratio",
    "advised_ram_ratio",
    "resources",
    "aggregates",
    "held_by",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List hosts
    List {
        /// Only in the domain of this name, at any level
        #[arg(long, value_name = "NAME")]
        domain: Option<String>,
        /// Only in this availability zone
        #[arg(long, value_name = "NAME")]
        zone: Option<String>,
        /// Only in this rack
        #[arg(long, value_name = "NAME")]
        rack: Option<String>,
        /// Only in this aggregate
        #[arg(long, value_name = "NAME")]
        aggregate: Option<String>,
        /// Only where this project has a VM
        #[arg(long)]
        project: Option<String>,
        /// Only those with no VM
        #[arg(long)]
        empty: bool,
    },
    /// Show one host and its VMs
    Show {
        /// A name or a uuid
        host: String,
    },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::List { domain, zone, rack, aggregate, project, empty } => {
            let filters = [
                ("domain", domain),
                ("aggregate", aggregate),
                session.project_filter(project).await?,
                ("empty", empty.then(|| "true".into())),
            ];
            let mut list = session.get(&path(&["hosts"], &filters)?).await?;
            for (level, name) in [("zone", zone), ("rack", rack)] {
                if let (Some(name), Some(hosts)) = (name, list["hosts"].as_array_mut()) {
                    hosts.retain(|host| items(&host["domains"][level]).iter().any(|n| *n == name));
                }
            }
            View::of(&list).table(&COLUMNS, rows(&list["hosts"], &COLUMNS)).print(session.format)
        }
        Command::Show { host } => {
            let host = session.get(&path(&["hosts", &session.host(&host).await?], &[])?).await?;
            let residents = session.project_names().await.put_in(&host["residents"]);
            let keys = ["uuid", "project", "vcpus", "ram_mib", "cpu_level", "cpu_template"];
            View::of(&host)
                .fields(keyed(&host, &[&COLUMNS[..], &DETAILS].concat()))
                .table(&[&["instance"], &keys[1..]].concat(), rows(&residents, &keys))
                .print(session.format)
        }
    }
}
