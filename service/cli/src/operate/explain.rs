//! `berth explain`.

use anyhow::Result;
use serde_json::{Value, json};

use super::Session;
use super::names::{ids, is_id, only};
use crate::client::path;
use crate::exit::Exit;
use crate::view::{Format, View, items, keyed, text};

const FIELDS: [&str; 13] = [
    "id",
    "made_at",
    "request",
    "operation",
    "instance",
    "project",
    "vcpus",
    "ram_mib",
    "cpu_level",
    "policy_version",
    "hold.state",
    "landed_on",
    "current_host",
];
const HEADER: [&str; 4] = ["verdict", "hosts", "score", "why"];
const MOST_HOSTS_DRAWN: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// A server's name or id, Nova's request id, or a decision's id
    #[arg(value_name = "INSTANCE_OR_REQUEST")]
    subject: String,
    /// Also say what became of this host
    #[arg(long)]
    host: Option<String>,
    /// How many of the latest decisions to show, up to 200
    #[arg(long, default_value_t = 10)]
    limit: u32,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let found = find(session, &args).await?;
    let decisions = session.names().await.put_in(&found["decisions"]);
    let (mut view, mut all) = (View::of(&found), Vec::new());
    for decision in items(&decisions) {
        view = view.notes(items(&decision["notes"]).iter().map(text));
        let rows = verdicts(decision, session.format);
        if session.format == Format::Csv {
            all.extend(rows.into_iter().map(|row| [vec![decision["id"].clone()], row].concat()));
            continue;
        }
        let mut fields = keyed(decision, &FIELDS);
        fields.push(("outcome", outcome(decision).into()));
        fields.extend(steering(decision));
        if let Some(host) = &args.host {
            fields.push(("host", format!("{host} {}", fate(&decision["host"])).into()));
        }
        view = view.fields(fields).table(&HEADER, rows);
    }
    view = view.table(&[&["decision"], &HEADER[..]].concat(), all);
    if items(&decisions).iter().any(|decision| decision["mode"] == "shadow") {
        view = view.notes(["A shadow decision is NOT ENFORCED: Nova chose the host."]);
    }
    let more = found["next"].is_string().then_some("There may be earlier ones: raise --limit.");
    view.notes(more).print(session.format)
}

async fn find(session: &Session, Args { subject, host, limit }: &Args) -> Result<Value> {
    let (subject, host) = (subject.trim(), session.host_filter(host.clone()).await?);
    let by = async |key: &str, value: &str| {
        let filters = [(key, Some(value.into())), ("limit", Some(limit.to_string())), host.clone()];
        session.get(&path(&["decisions"], &filters)?).await
    };
    let is_empty = |found: &Value| items(&found["decisions"]).is_empty();
    let mut found = by(if is_id(subject) { "instance" } else { "request" }, subject).await?;
    if is_empty(&found) && is_id(subject) {
        match session.get(&path(&["decisions", subject], std::slice::from_ref(&host))?).await {
            Err(error) if Exit::of(&error) == Exit::NotFound => {}
            decision => found["decisions"] = json!([decision?]),
        }
    } else if is_empty(&found)
        && let Some(cloud) = session.cloud().await?
    {
        let servers = ids(cloud.servers_named(subject).await?);
        found = by("instance", &only("server or request", subject, servers)?).await?;
    }
    Exit::NotFound.unless(!is_empty(&found), format!("Berth has no decision about `{subject}`"))?;
    Ok(found)
}

fn steering(decision: &Value) -> Vec<(&'static str, Value)> {
    let preference = |each: &Value| {
        let hidden = if each["hidden"] == true { " (hidden)" } else { "" };
        ("prefers", format!("{}={}{hidden}", text(&each["label"]), text(&each["values"])).into())
    };
    let due = decision.get("hardware").map(|due| {
        ("hardware due", format!("{}: {}", text(&due["class"]), text(&due["reason"])).into())
    });
    items(&decision["preferences"]).iter().map(preference).chain(due).collect()
}

fn outcome(decision: &Value) -> String {
    let outcome = match (items(&decision["hosts"]).len(), &decision["count"]) {
        (_, count) if *count == 0 => "chose alternates".into(),
        (0, _) => "refused".into(),
        (hosts, count) => format!("shortlisted {hosts} for {count} to place"),
    };
    if decision["mode"] == "shadow" { format!("{outcome}, in shadow mode") } else { outcome }
}

fn fate(host: &Value) -> String {
    match host["verdict"].as_str().unwrap_or_default() {
        "not_offered" => "was not offered: Placement or a Nova filter had left it out".into(),
        "rejected" => format!("was rejected: it {}", text(&host["message"])),
        verdict => format!("was {verdict}, at rank {}", host["rank"]),
    }
}

fn verdicts(decision: &Value, format: Format) -> Vec<Vec<Value>> {
    let mut rows: Vec<_> = items(&decision["hosts"]).iter().map(shortlisted).collect();
    if decision["outranked"] != 0 {
        let hosts = format!("{} more", decision["outranked"]);
        rows.push(vec!["outranked".into(), hosts.into(), Value::Null, Value::Null]);
    }
    rows.extend(items(&decision["rejections"]).iter().map(|each| rejected(each, format)));
    rows
}

/// With what each term adds to the score.
fn shortlisted(host: &Value) -> Vec<Value> {
    let terms = host["terms"].as_object().into_iter().flatten().filter_map(|(name, term)| {
        let share = term["value"].as_f64()? * term["weight"].as_f64()?;
        (share != 0.0).then(|| format!("{name} {share:+.3}"))
    });
    let verdict = if host["spare"] == true { "spare" } else { "chosen" };
    vec![verdict.into(), host["uuid"].clone(), host["score"].clone(), terms.collect()]
}

fn rejected(rejection: &Value, format: Format) -> Vec<Value> {
    let mut hosts = items(&rejection["hosts"]).to_vec();
    if format == Format::Table && hosts.len() > MOST_HOSTS_DRAWN {
        let more = hosts.split_off(MOST_HOSTS_DRAWN).len();
        hosts.push(format!("and {more} more").into());
    }
    vec!["rejected".into(), hosts.into(), Value::Null, rejection["message"].clone()]
}

/// For an answer that has a `host` and `rejections`.
pub fn with_verdicts<'a>(view: View<'a>, answer: &Value, format: Format) -> View<'a> {
    let chosen = Some(&answer["host"]).filter(|host| !host.is_null()).map(shortlisted);
    let others = items(&answer["rejections"]).iter().map(|each| rejected(each, format));
    view.table(&HEADER, chosen.into_iter().chain(others))
}
