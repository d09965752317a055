//! `berth ratios`: shows allocation ratios, and puts back those that Berth found.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use crate::client::path;
use crate::exit::Exit;
use crate::output;
use crate::view::{View, items, keyed, pick, text};

const RESOURCES: [&str; 2] = ["cpu", "ram"];
const POLL: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each host's original, advised and current ratios
    List,
    /// Show one host's ratios and how they have changed
    Show {
        /// A name or a uuid
        host: String,
    },
    /// Show how pulling from Prometheus goes, and what it could not match
    Prometheus,
    /// Stop applying ratios, and put back those that Berth found
    ///
    /// Exits with 7, and lists them, while any host is too full for its original ratio. The service goes
    /// on lowering such a host as its VMs leave.
    Restore {
        /// Names or uuids [default: all]
        hosts: Vec<String>,
    },
    /// Write ratios again where something else had overwritten them
    Resume {
        /// Names or uuids [default: all]
        hosts: Vec<String>,
    },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let print = |hosts: &[Value]| {
        with_hosts(View::of(&json!({ "hosts": hosts })), hosts).print(session.format)
    };
    match command {
        Command::List => print(&selected(&session.get("/v1/ratios").await?, &[])),
        Command::Show { host } => show(session, &host).await,
        Command::Prometheus => prometheus(session).await,
        Command::Resume { hosts } => print(&order(session, "resume", &hosts).await?),
        Command::Restore { hosts } => {
            let mut left = order(session, "restore", &hosts).await?;
            let all = left.len();
            left.retain(|host| {
                !host["error"].is_null() || RESOURCES.iter().any(|r| !host[r]["applied"].is_null())
            });
            print(&left)?;
            let why =
                format!("{} of {all} hosts are not restored yet; Berth keeps trying", left.len());
            Exit::Problem.unless(left.is_empty(), why)?;
            output::note(format_args!("Restored {all} hosts."));
            Ok(())
        }
    }
}

/// The hosts with one of these uuids, or all.
fn selected(ratios: &Value, uuids: &[String]) -> Vec<Value> {
    let wanted = |host: &&Value| uuids.is_empty() || uuids.iter().any(|id| host["uuid"] == *id);
    items(&ratios["hosts"]).iter().filter(wanted).cloned().collect()
}

/// Waits until the order has been carried out, and returns the hosts that it was for.
async fn order(session: &Session, action: &str, names: &[String]) -> Result<Vec<Value>> {
    let (client, mut hosts) = (&session.client, Vec::new());
    for name in names {
        hosts.push(session.host(name).await?);
    }
    let body = json!({ "hosts": (!hosts.is_empty()).then_some(&hosts) });
    client.call::<()>(Method::POST, &format!("/v1/ratios/{action}"), Some(&body)).await?;
    let done = async {
        loop {
            tokio::time::sleep(POLL).await;
            let ratios: Value = client.get("/v1/ratios").await?;
            if ratios["orders_pending"] == false {
                return Ok(selected(&ratios, &hosts));
            }
        }
    };
    let done = tokio::time::timeout(LONGEST_WAIT, done).await;
    done.context("the order stands, but has not been carried out; see the service's log")?
}

async fn show(session: &Session, name: &str) -> Result<()> {
    let host = session.get(&path(&["hosts", &session.host(name).await?], &[])?).await?;
    let mut named = host["ratios"].clone();
    Exit::NotFound.unless(named.is_object(), format!("`{name}` has not been planned yet"))?;
    named["name"] = host["name"].clone();
    let keys = ["resource", "cause", "from", "to"];
    let why = ["inputs.status", "inputs.forecast.peak", "inputs.limited_by"];
    let row = |change: &Value| {
        let at = change["at"].as_i64().and_then(|at| chrono::DateTime::from_timestamp(at, 0));
        [vec![json!(at)], pick(change, &keys), pick(change, &why)].concat()
    };
    let header = [&["time"], &keys[..], &["status", "peak", "limited_by"]].concat();
    let changes = items(&host["ratios"]["changes"]).iter().map(row);
    with_hosts(View::of(&host["ratios"]), &[named]).table(&header, changes).print(session.format)
}

fn with_hosts<'a>(view: View<'a>, hosts: &[Value]) -> View<'a> {
    const KEYS: [&str; 5] = ["mode", "status", "original", "advised", "current"];
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for host in hosts {
        let name = text(&host["name"]);
        for resource in RESOURCES {
            let ratio = &host[resource];
            rows.push([vec![json!(name), json!(resource)], pick(ratio, &KEYS)].concat());
            if let Some(option) = ratio["overwritten"]["remove_option"].as_str() {
                notes.push(format!(
                    "{name}: overwritten; remove `{option}` from its nova.conf, then run \
                     `berth ratios resume`"
                ));
            }
            if ratio["too_full"] == true {
                let original = &ratio["original"];
                notes.push(format!(
                    "{name}: too full for its original {resource} ratio, {original}"
                ));
            }
        }
        notes.extend(host["error"].as_str().map(|error| format!("{name}: {error}")));
    }
    view.table(&[&["host", "resource"][..], &KEYS].concat(), rows).notes(notes)
}

async fn prometheus(session: &Session) -> Result<()> {
    let status = session.get("/v1/prometheus").await?;
    let hosts = items(&status["unmatched_hosts"]).iter().map(|host| ("host", &host["name"]));
    let targets = items(&status["unmatched_targets"]).iter().map(|target| ("target", target));
    let unmatched = hosts.chain(targets).map(|(kind, name)| vec![kind.into(), name.clone()]);
    View::of(&status)
        .fields(keyed(&status, &["matched", "backfilling"]))
        .table(&["unmatched", "name"], unmatched)
        .print(session.format)?;
    let error = &status["error"];
    Exit::Problem.unless(error.is_null(), format!("the last pull failed: {}", text(error)))
}
