//! `berth status`.

use anyhow::Result;

use super::Session;
use crate::view::{Format, View, keyed, rows};

const FIELDS: [&str; 15] = [
    "version",
    "enforcement",
    "follows_cloud",
    "synced_until",
    "policy_version",
    "hosts",
    "hosts_in_use",
    "instances",
    "rules",
    "violations",
    "unlabelled_hosts",
    "holds",
    "holds_overdue",
    "reserves_lost",
    "emergency.active",
];

pub async fn run(session: &Session) -> Result<()> {
    let status = session.status().await?;
    let mut view = View::of(status).fields(keyed(status, &FIELDS)).caveat(status);
    if session.format == Format::Table {
        let keys = ["name", "enforcement", "on_outage", "shim_version", "last_call"];
        let header = [&["scheduler"], &keys[1..]].concat();
        view = view.table(&header, rows(&status["schedulers"], &keys));
    }
    view.print(session.format)
}
