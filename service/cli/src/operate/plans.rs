//! `berth drain`, `berth rebalance` and `berth plans`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Session;
use crate::client::path;
use crate::exit::Exit;
use crate::output;
use crate::view::{Format, View, items, keyed, rows, text};

const POLL: Duration = Duration::from_millis(500);
const TALLY: [&str; 5] =
    ["violations", "overloaded_hosts", "hosts_in_use", "spare_hosts", "reserves_lost"];

#[derive(clap::Args)]
pub struct Running {
    /// How many moves may be under way together [default: 3]
    #[arg(long, value_name = "N")]
    at_once: Option<u32>,
    /// Wait until the plan has ended. Exits with 7 unless it is done
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Proposing {
    /// Let a VM that fits nowhere else leave its zone and its aggregates
    #[arg(long)]
    anywhere: bool,
    /// Approve the plan without looking at it first, and wait until it has ended
    #[arg(long)]
    apply: bool,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// Hosts, or racks and other domains. `rack:r7` says which is meant
    #[arg(value_name = "HOST_OR_RACK", required = true)]
    targets: Vec<String>,
    #[command(flatten)]
    proposing: Proposing,
}

#[derive(clap::Args)]
pub struct RebalanceArgs {
    /// The most moves [default: 20]
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// Only these goals [default: all, in this order]
    #[arg(long, value_delimiter = ',', value_parser = ["repair", "relieve", "consolidate"])]
    goal: Option<Vec<String>>,
    #[command(flatten)]
    proposing: Proposing,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the latest plans
    List,
    /// Show a plan's moves, and how far it has got
    Show { plan: Uuid },
    /// Approve a plan, or try a failed one again
    Apply {
        plan: Uuid,
        #[command(flatten)]
        running: Running,
    },
    /// Start no more of a plan's moves
    Cancel { plan: Uuid },
}

pub async fn drain(session: &Session, args: DrainArgs) -> Result<()> {
    let hosts = hosts_of(session, &args.targets).await?;
    propose(session, json!({"drain": hosts}), args.proposing).await
}

pub async fn rebalance(session: &Session, args: RebalanceArgs) -> Result<()> {
    let body = json!({"rebalance": {"budget": args.budget, "goals": args.goal}});
    propose(session, body, args.proposing).await
}

async fn propose(session: &Session, mut body: Value, how: Proposing) -> Result<()> {
    body["anywhere"] = json!(how.anywhere.then_some(true));
    let plan: Value = session.client.call(Method::POST, "/v1/plans", Some(&body)).await?;
    if how.apply {
        warning(&plan).into_iter().for_each(output::note);
        apply(session, &text(&plan["id"]), Running { at_once: None, wait: true }).await?;
    } else {
        show(session, &plan).await?;
    }
    let blocked = items(&plan["blocked"]).len();
    Exit::Problem.unless(blocked == 0, format!("{blocked} of the VMs cannot be moved"))
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::List => {
            let keys = ["id", "kind", "state", "moves_done", "moves_planned", "vms_blocked"];
            let list = session.get("/v1/plans").await?;
            let found =
                rows(&list["plans"], &[&keys[..], &["proposed.at", "approved.by"]].concat());
            let header = [&keys[..], &["proposed", "approved_by"]].concat();
            View::of(&list).table(&header, found).print(session.format)
        }
        Command::Show { plan } => {
            show(session, &session.get(&format!("/v1/plans/{plan}")).await?).await
        }
        Command::Apply { plan, running } => apply(session, &plan.to_string(), running).await,
        Command::Cancel { plan } => {
            let at = format!("/v1/plans/{plan}/cancel");
            show(session, &session.client.call(Method::POST, &at, None::<&()>).await?).await
        }
    }
}

async fn apply(session: &Session, id: &str, running: Running) -> Result<()> {
    let (at, body) = (path(&["plans", id, "apply"], &[])?, json!({"at_once": running.at_once}));
    let mut plan: Value = session.client.call(Method::POST, &at, Some(&body)).await?;
    if !running.wait {
        return show(session, &plan).await;
    }
    output::note(format_args!("Plan {id} is running. It goes on if you interrupt this command."));
    let bar = output::progress(items(&plan["moves"]).len() as u64);
    while plan["state"] == "running" {
        tokio::time::sleep(POLL).await;
        plan = session.get(&path(&["plans", id], &[])?).await?;
        bar.set_position(plan["moves_done"].as_u64().unwrap_or(0));
    }
    drop(bar);
    show(session, &plan).await?;
    Exit::Problem
        .unless(plan["state"] == "done", format!("the plan is {}", text(&plan["state"])))?;
    // Those that were blocked, and any that came between the plan and its approval.
    let mut left = 0;
    for host in items(&plan["drain"]) {
        let host = session.get(&path(&["hosts", &text(host)], &[])?).await?;
        left += host["instances"].as_u64().unwrap_or(0);
    }
    Exit::Problem.unless(left == 0, format!("{left} of the VMs are still on the drained hosts"))
}

async fn show(session: &Session, plan: &Value) -> Result<()> {
    let named = session.names().await.put_in(plan);
    let columns = ["instance", "from", "to", "purpose", "state", "note"];
    let mut view = View::of(plan).fields(keyed(&named, &["id", "kind", "state", "drain", "error"]));
    view =
        with_outcome(view.table(&columns, rows(&named["moves"], &columns)), &named, session.format);
    let has_work = !items(&plan["moves"]).is_empty() || plan["kind"] == "drain";
    let note = match plan["state"].as_str() {
        Some("proposed") if !has_work => Some("No move would help.".into()),
        Some("proposed") if session.status().await?["follows_cloud"] == true => {
            Some(format!("Nothing has moved. To approve: berth plans apply {}", text(&plan["id"])))
        }
        Some("done") if plan["kind"] == "drain" => Some(
            "The hosts stay disabled until `openstack compute service set --enable HOST nova-compute`."
                .into(),
        ),
        _ => None,
    };
    view.notes(warning(plan)).notes(note).print(session.format)
}

fn warning(plan: &Value) -> Option<&'static str> {
    let evacuates = items(&plan["moves"]).iter().any(|step| step["purpose"] == "evacuate");
    (evacuates && plan["state"] == "proposed")
        .then_some("An evacuation rebuilds its VM, and what was on local disks is lost.")
}

/// Adds the VMs that are blocked, and the gain.
pub fn with_outcome<'a>(view: View<'a>, named: &Value, format: Format) -> View<'a> {
    if format != Format::Table {
        return view;
    }
    let gain = &named["gain"];
    let tally =
        TALLY.map(|key| vec![key.into(), gain["before"][key].clone(), gain["after"][key].clone()]);
    let blocked = rows(&named["blocked"], &["instance", "host", "message"]);
    view.table(&["blocked", "on", "why"], blocked).table(&["fleet", "before", "after"], tally)
}

/// The uuids of the hosts that these names stand for.
pub async fn hosts_of(session: &Session, targets: &[String]) -> Result<BTreeSet<String>> {
    let all = session.get("/v1/hosts").await?;
    let mut hosts = BTreeSet::new();
    for target in targets.iter().map(|target| target.trim()) {
        // Each level at which the target names something, with a host that is in it.
        let mut found: Vec<(&str, String)> = Vec::new();
        for host in items(&all["hosts"]) {
            let domains = host["domains"].as_object().into_iter().flatten();
            let names =
                domains.flat_map(|(level, names)| items(names).iter().map(move |n| (&**level, n)));
            for (level, name) in names.chain([("host", &host["name"])]) {
                if *name == target || format!("{level}:{}", text(name)) == target {
                    found.push((level, text(&host["uuid"])));
                }
            }
        }
        let levels: BTreeSet<_> =
            found.iter().map(|(level, _)| format!("{level}:{target}")).collect();
        let choices = levels.iter().cloned().collect::<Vec<_>>().join(", ");
        Exit::Invalid
            .unless(levels.len() < 2, format!("`{target}` could mean any of: {choices}"))?;
        if found.is_empty() {
            hosts.insert(session.host(target).await?);
        }
        hosts.extend(found.into_iter().map(|(_, uuid)| uuid));
    }
    Ok(hosts)
}
