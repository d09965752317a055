//! `berth shadow`.

use anyhow::Result;

use super::Session;
use crate::client::path;
use crate::view::{View, keyed, rows};

const TOTALS: [&str; 7] = [
    "boots",
    "same_host",
    "berth_would_refuse",
    "objections",
    "hosts_in_use",
    "with_berth.hosts_in_use",
    "with_berth.refused",
];

#[derive(clap::Args)]
pub struct Args {
    /// How many of the latest decisions to look at, up to 2,000 [default: 500]
    #[arg(long, value_name = "N")]
    decisions: Option<u32>,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let filter = ("decisions", args.decisions.map(|count| count.to_string()));
    let report = session.get(&path(&["shadow"], &[filter])?).await?;
    let keys = ["instance", "project", "nova", "berth", "objection"];
    let mut boots = rows(&session.names().await.put_in(&report["disagreements"]), &keys);
    let refusals = boots.iter_mut().map(|row| &mut row[3]).filter(|host| host.is_null());
    refusals.for_each(|host| *host = "REFUSED".into());
    View::of(&report)
        .table(&keys, boots)
        .fields(keyed(&report, &TOTALS))
        .caveat(session.status().await?)
        .print(session.format)
}
