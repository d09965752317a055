//! `berth policy`.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Session, read_document};
use crate::client::path;
use crate::exit::Exit;
use crate::view::{View, items, keyed, pick, rows, text};

const CHANGE: [&str; 3] = ["key", "from", "to"];
const DEEPEST_KEY: usize = 16;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the policy in force, or an earlier version
    Show { version: Option<u32> },
    /// Change one value
    Set {
        /// Such as `ratios.mode`. Write a dot inside a name as `\.`
        key: String,
        /// JSON, or else text. `null` restores the default
        #[arg(allow_negative_numbers = true)]
        value: String,
        #[command(flatten)]
        care: Care,
    },
    /// Replace the policy. Keys that the file leaves out take their defaults
    Apply {
        /// JSON or YAML, as `show` prints it. `-` is standard input
        file: PathBuf,
        #[command(flatten)]
        care: Care,
    },
    /// Turn on the settings of a named policy, and keep all others
    Use {
        name: Named,
        #[command(flatten)]
        care: Care,
    },
    /// List the versions, newest first
    History {
        /// How many, up to 200
        #[arg(long, default_value_t = 50)]
        limit: u32,
        /// Only those before this version
        #[arg(long, value_name = "VERSION")]
        before: Option<u32>,
    },
    /// Show how two versions differ
    Diff {
        /// [default: the one before the version in force]
        from: Option<u32>,
        /// [default: the version in force]
        to: Option<u32>,
    },
    /// Put an earlier version in force again, as a new version
    Rollback {
        /// [default: the one before the version in force]
        version: Option<u32>,
        #[command(flatten)]
        care: Care,
    },
}

#[derive(Clone, clap::ValueEnum)]
pub enum Named {
    /// The defences against co-location
    Hardened,
}

#[derive(clap::Args)]
pub struct Care {
    /// Change nothing, and replay the latest boots under it. Exits with 7 if it would refuse one
    /// that the policy in force does not
    #[arg(long)]
    dry_run: bool,
    /// Fail unless the policy is still at this version
    #[arg(long, value_name = "VERSION")]
    if_match: Option<u32>,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let (policy, now) = session.client.versioned::<u32>(Method::GET, "/v1/policy", None).await?;
    let (method, body, care) = match command {
        Command::Show { version: None } => return show(session, &policy, now),
        Command::Show { version: Some(n) } => return show(session, &earlier(session, n).await?, n),
        Command::History { limit, before } => return history(session, limit, before).await,
        Command::Diff { from, to } => {
            let from = from.unwrap_or(now.saturating_sub(1));
            return diff(session, from, to.unwrap_or(now), None).await;
        }
        Command::Set { key, value, care } => (Method::PATCH, patch(&key, &value)?, care),
        Command::Apply { file, care } => (Method::PUT, read_document(&file)?, care),
        Command::Use { name: Named::Hardened, care } => {
            (Method::PUT, session.get("/v1/policy/hardened").await?, care)
        }
        Command::Rollback { version, care } => {
            let version = version.unwrap_or(now.saturating_sub(1));
            (Method::PUT, earlier(session, version).await?, care)
        }
    };
    let (body, expected) = (with_ids(session, body).await?, care.if_match.unwrap_or(now));
    if care.dry_run {
        let changed = format!("the policy has changed: it is now at version {now}");
        Exit::Conflict.unless(expected == now, changed)?;
        let key = if method == Method::PATCH { "patch" } else { "policy" };
        return dry_run(session, json!({ key: body })).await;
    }
    let (_, new) = session.client.versioned(method, "/v1/policy", Some((&body, expected))).await?;
    let note = match new == expected {
        true => format!("Nothing differs. Version {new} stays in force."),
        false => format!("Version {new} is in force. To undo: berth policy rollback {expected}"),
    };
    diff(session, expected, new, Some(note)).await
}

async fn earlier(session: &Session, version: u32) -> Result<Value> {
    Ok(session.get(&format!("/v1/policy/versions/{version}")).await?["policy"].take())
}

async fn with_ids(session: &Session, mut policy: Value) -> Result<Value> {
    let exempt = policy.get_mut("exempt_projects").and_then(Value::as_array_mut);
    for each in exempt.into_iter().flatten() {
        if let Value::String(name) = each {
            *name = session.project(name).await?;
        }
    }
    Ok(policy)
}

fn patch(key: &str, value: &str) -> Result<Value> {
    // No argument can hold a NUL, so one can stand for the dots inside names.
    let parts: Vec<_> = key.replace("\\.", "\0").split('.').map(|p| p.replace('\0', ".")).collect();
    let is_key = parts.len() <= DEEPEST_KEY && parts.iter().all(|part| !part.is_empty());
    Exit::Invalid
        .unless(is_key, format!("`{key}` is not a key; `berth policy show` lists them"))?;
    let value = match serde_json::from_str(value) {
        Err(error) if value.trim_start().starts_with(['[', '{']) => {
            return Err(Exit::Invalid.with(format!("the value is not valid JSON: {error}")).into());
        }
        read => read.unwrap_or_else(|_| json!(value)),
    };
    Ok(parts.into_iter().rev().fold(value, |value, part| json!({ part: value })))
}

/// Each value as `policy set` takes it, and so never rounded.
fn exact(value: &Value) -> Value {
    if value.is_string() { value.clone() } else { value.to_string().into() }
}

fn change(change: &Value) -> Vec<Value> {
    pick(change, &CHANGE).iter().map(exact).collect()
}

fn show(session: &Session, policy: &Value, version: u32) -> Result<()> {
    fn flatten(key: &str, value: &Value, rows: &mut Vec<Vec<Value>>) {
        let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else {
            return rows.push(vec![key.trim_start_matches('.').into(), exact(value)]);
        };
        for (name, value) in fields {
            flatten(&format!("{key}.{}", name.replace('.', "\\.")), value, rows);
        }
    }
    let mut rows = Vec::new();
    flatten("", policy, &mut rows);
    let view = View::of(policy).table(&["key", "value"], rows);
    view.notes([format!("This is version {version}.")]).print(session.format)
}

async fn history(session: &Session, limit: u32, before: Option<u32>) -> Result<()> {
    let filters = [("limit", Some(limit.to_string())), ("marker", before.map(|n| n.to_string()))];
    let list = session.get(&path(&["policy", "versions"], &filters)?).await?;
    let keys = ["version", "created_at", "author"];
    let rows = items(&list["versions"]).iter().map(|version| {
        let changes = items(&version["changes"]).iter();
        let changes = changes.map(|each| format!("{}={}", text(&each["key"]), each["to"]));
        [pick(version, &keys), vec![changes.collect()]].concat()
    });
    View::of(&list)
        .table(&[&keys[..], &["changes"]].concat(), rows)
        .notes(list["next"].as_u64().map(|next| format!("For older ones, add --before {next}.")))
        .print(session.format)
}

async fn diff(session: &Session, from: u32, to: u32, note: Option<String>) -> Result<()> {
    let found = session.get(&format!("/v1/policy/versions/{to}?from={from}")).await?;
    let changes = items(&found["changes"]).iter().map(change);
    View::of(&found)
        .table(&CHANGE, changes)
        .notes(note)
        .notes(unmatched(&found))
        .print(session.format)
}

fn unmatched(answer: &Value) -> impl Iterator<Item = String> {
    let keys = items(&answer["unmatched"]).iter();
    keys.map(|key| format!("`{}` matches no host, and so does nothing.", text(key)))
}

async fn dry_run(session: &Session, proposal: Value) -> Result<()> {
    let run: Value =
        session.client.call(Method::POST, "/v1/policy/dry-run", Some(&proposal)).await?;
    let totals = [
        "boots",
        "current.hosts_in_use",
        "proposed.hosts_in_use",
        "current.refused",
        "proposed.refused",
        "newly_refused",
    ];
    let keys = ["instance", "project", "current", "proposed"];
    let mut boots = rows(&session.names().await.put_in(&run["changed"]), &keys);
    let refusals = boots.iter_mut().flatten().filter(|host| host.is_null());
    refusals.for_each(|host| *host = "REFUSED".into());
    let is_ratio = |change: &Value| text(&change["key"]).starts_with("ratios.");
    let untried = items(&run["changes"]).iter().any(is_ratio).then_some(
        "Ratios and forecasts stay as they are today: try those with `berth simulate overcommit`.",
    );
    View::of(&run)
        .table(&keys, boots)
        .table(&CHANGE, items(&run["changes"]).iter().map(change))
        .fields(keyed(&run, &totals))
        .notes(unmatched(&run))
        .notes(untried)
        .notes(["This was a dry run: nothing has changed."])
        .print(session.format)?;
    let refused = &run["newly_refused"];
    Exit::Problem.unless(*refused == 0, format!("boots that only this policy refuses: {refused}"))
}
