//! `berth ratios`: shows allocation ratios, and puts back those that Berth found.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_sim::report::Table;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, Connection};
use crate::output;

const RESOURCES: [&str; 2] = ["cpu", "ram"];
const POLL: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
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
    /// Fails, and lists them, while any host is too full for its original ratio. The service goes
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

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Result<()> {
    let client = args.connection.open()?;
    let print = |hosts: &[Value]| match args.json {
        true => output::json(&json!({ "hosts": hosts })),
        false => print_hosts(hosts),
    };
    match args.command {
        Command::List => print(&selected(&client.get("/v1/ratios").await?, &[])),
        Command::Show { host } => show(&client, host, args.json).await,
        Command::Prometheus => {
            let status = client.get("/v1/prometheus").await?;
            if args.json { output::json(&status) } else { print_prometheus(&status) }
        }
        Command::Resume { hosts } => print(&order(&client, "resume", &hosts).await?),
        Command::Restore { hosts } => {
            let mut left = order(&client, "restore", &hosts).await?;
            let all = left.len();
            left.retain(|host| {
                !host["error"].is_null() || RESOURCES.iter().any(|r| !host[r]["applied"].is_null())
            });
            if args.json || !left.is_empty() {
                print(&left)?;
            }
            let count = left.len();
            ensure!(count == 0, "{count} of {all} hosts are not restored yet; Berth keeps trying");
            if args.json { Ok(()) } else { output::line(format!("Restored {all} hosts.")) }
        }
    }
}

/// The hosts with one of these names or uuids, or all.
fn selected(ratios: &Value, names: &[String]) -> Vec<Value> {
    let named = |host: &Value, name: &String| {
        host["name"] == name.trim() || host["uuid"] == name.trim().to_lowercase()
    };
    let hosts = ratios["hosts"].as_array().into_iter().flatten();
    let wanted = |host: &&Value| names.is_empty() || names.iter().any(|name| named(host, name));
    hosts.filter(wanted).cloned().collect()
}

/// Waits until the order has been carried out, and returns the hosts that it was for.
async fn order(client: &Client, action: &str, hosts: &[String]) -> Result<Vec<Value>> {
    let body = json!({ "hosts": (!hosts.is_empty()).then_some(hosts) });
    client.call::<()>(Method::POST, &format!("/v1/ratios/{action}"), Some(&body)).await?;
    let done = async {
        loop {
            tokio::time::sleep(POLL).await;
            let ratios: Value = client.get("/v1/ratios").await?;
            if ratios["orders_pending"] == false {
                return Ok(selected(&ratios, hosts));
            }
        }
    };
    let done = tokio::time::timeout(LONGEST_WAIT, done).await;
    done.context("the order stands, but has not been carried out; see the service's log")?
}

async fn show(client: &Client, name: String, json: bool) -> Result<()> {
    let hosts = selected(&client.get("/v1/ratios").await?, std::slice::from_ref(&name));
    let host = hosts.first().with_context(|| format!("no host `{name}`"))?;
    let detail: Value = client.get(&format!("/v1/hosts/{}", cell(&host["uuid"]))).await?;
    if json {
        return output::json(&detail["ratios"]);
    }
    print_hosts(&hosts)?;
    let changes = detail["ratios"]["changes"].as_array().into_iter().flatten();
    let row = |change: &Value| {
        let inputs = &change["inputs"];
        let at = change["at"].as_i64().and_then(|at| chrono::DateTime::from_timestamp(at, 0));
        let own = ["resource", "cause", "from", "to"].map(|key| &change[key]);
        let why = [&inputs["status"], &inputs["forecast"]["peak"], &inputs["limited_by"]];
        let at = at.unwrap_or_default().to_string();
        std::iter::once(at).chain(own.into_iter().chain(why).map(cell)).collect()
    };
    let header = ["time", "resource", "cause", "from", "to", "status", "peak", "limited by"];
    output::line("")?;
    output::table(&table(&header, changes.map(row).collect()))
}

fn print_hosts(hosts: &[Value]) -> Result<()> {
    const KEYS: [&str; 5] = ["mode", "status", "original", "advised", "current"];
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for host in hosts {
        let name = cell(&host["name"]);
        for resource in RESOURCES {
            let ratio = &host[resource];
            let cells = KEYS.map(|key| cell(&ratio[key]));
            rows.push([name.clone(), resource.into()].into_iter().chain(cells).collect());
            if let Some(option) = ratio["overwritten"]["remove_option"].as_str() {
                notes.push(format!(
                    "{name}: overwritten; remove `{option}` from its nova.conf, then run \
                     `berth ratios resume`"
                ));
            }
            if ratio["too_full"] == true {
                let original = cell(&ratio["original"]);
                notes.push(format!(
                    "{name}: too full for its original {resource} ratio, {original}"
                ));
            }
        }
        notes.extend(host["error"].as_str().map(|error| format!("{name}: {error}")));
    }
    output::table(&table(&[&["host", "resource"][..], &KEYS].concat(), rows))?;
    notes.into_iter().try_for_each(output::line)
}

fn print_prometheus(status: &Value) -> Result<()> {
    let (matched, behind) = (&status["matched"], &status["backfilling"]);
    output::line(format!("{matched} hosts are matched, and {behind} still being backfilled."))?;
    let list = |key: &str| status[key].as_array().into_iter().flatten();
    let hosts = list("unmatched_hosts").map(|host| format!("no target for host {}", host["name"]));
    let targets = list("unmatched_targets").map(|target| format!("no host for target {target}"));
    hosts.chain(targets).try_for_each(output::line)?;
    ensure!(status["error"].is_null(), "the last pull failed: {}", cell(&status["error"]));
    Ok(())
}

fn table(header: &[&str], rows: Vec<Vec<String>>) -> Table {
    Table { header: header.iter().map(|name| name.to_string()).collect(), rows }
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => format!("{:.3}", number.as_f64().unwrap_or_default()),
        _ => "-".into(),
    }
}
