//! `berth dedicated`, and what `berth isolation --preview` prints.

use anyhow::{Context, Result};
use berth_engine::isolation::Owner;
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::isolation::{owner_cell, party};
use crate::client::path;
use crate::exit::Exit;
use crate::view::{Format, View, items, keyed, pick, rows, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the hosts that each owner's rules close to others
    List,
    /// State one customer's host-hours, violations, exempt VMs and gaps, naming no other tenant
    Export {
        /// A project's name or id, `domain:NAME` or `group:NAME`
        customer: String,
        /// A day in UTC, such as 2027-01-01, or an RFC 3339 time
        #[arg(long, value_parser = time)]
        from: DateTime<Utc>,
        /// The end, which is left out of the period [default: now]
        #[arg(long, value_parser = time)]
        to: Option<DateTime<Utc>>,
        /// Give hosts' own names, in place of host-1, host-2 and so on
        #[arg(long)]
        host_names: bool,
    },
}

fn time(text: &str) -> Result<DateTime<Utc>> {
    let day = text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    day.or_else(|_| text.parse()).context("give a day like 2027-01-31, or 2027-01-31T08:00:00Z")
}

const LOCK_HEADER: [&str; 7] =
    ["kind", "level", "locked_hosts", "max_hosts", "hosts_in_use", "idle_cores", "idle_ram_mib"];

fn lock_rows(first: Value, locks: &Value) -> impl Iterator<Item = Vec<Value>> {
    items(locks).iter().map(move |lock| {
        let mut cells = pick(lock, &LOCK_HEADER);
        cells[2] = json!(items(&lock["hosts"]).len());
        [vec![first.clone()], cells].concat()
    })
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let Command::Export { customer, from, to, host_names } = command else {
        let answer = session.get("/v1/dedicated").await?;
        let named = session.project_names().await.put_in(&answer["customers"]);
        let all =
            items(&named).iter().flat_map(|it| lock_rows(owner_cell(&it["owner"]), &it["locks"]));
        let header = [&["owner"], &LOCK_HEADER[..]].concat();
        return View::of(&answer).table(&header, all).print(session.format);
    };
    let (kind, id) = match party(session, &customer).await? {
        Owner::Project(id) => ("project", id.to_string()),
        Owner::Domain(id) => ("domain", id.to_string()),
        Owner::Group(name) => ("group", name.to_string()),
    };
    let filters = [
        (kind, Some(id)),
        ("from", Some(from.to_rfc3339())),
        ("to", to.map(|to| to.to_rfc3339())),
        ("host_names", Some(host_names.to_string())),
    ];
    let statement = session.get(&path(&["dedicated", "statement"], &filters)?).await?;
    let totals =
        keyed(&statement, &["customer", "from", "to", "host_hours", "dedicated_host_hours"]);
    let unknown = items(&statement["hosts"]).is_empty() && items(&statement["rules"]).is_empty();
    View::of(&statement)
        .fields(totals)
        .table(
            &["record", "host", "detail", "from", "to", "hours"],
            lines(&statement, session.format),
        )
        .notes(unknown.then_some("Berth has no VM and no rule of this customer in that period."))
        .print(session.format)
}

/// One table, so that a spreadsheet gets the violations and the gaps along with the hours.
fn lines(statement: &Value, format: Format) -> Vec<Vec<Value>> {
    let line = |record: Value, of: &Value, detail: String| {
        [vec![record, of["host"].clone(), json!(detail)], pick(of, &["from", "to", "hours"])]
            .concat()
    };
    let rule = |of: &Value| format!("{} at {} level", text(&of["kind"]), text(&of["level"]));
    let mut lines = Vec::new();
    for host in items(&statement["hosts"]) {
        for (record, hours) in [("host_hours", "hours"), ("dedicated_hours", "dedicated_hours")] {
            let (from, to) = (&statement["from"], &statement["to"]);
            let total = json!({"host": host["host"], "from": from, "to": to, "hours": host[hours]});
            lines.push(line(json!(record), &total, String::new()));
        }
    }
    let each = |list: &str| items(&statement[list]).iter();
    lines.extend(each("rules").map(|it| line(json!("rule"), it, rule(it))));
    lines.extend(each("sharing").map(|it| line(it["what"].clone(), it, rule(it))));
    lines.extend(each("gaps").map(|it| line(it["what"].clone(), it, text(&it["why"]))));
    if format == Format::Csv {
        lines.extend(each("vms").map(|it| line(json!("vm"), it, text(&it["instance"]))));
    }
    lines
}

pub async fn preview(session: &Session, owner: &Owner, rules: &Value) -> Result<()> {
    let body = json!({"owner": owner, "rules": rules});
    let answer: Value =
        session.client.call(Method::POST, "/v1/isolation/preview", Some(&body)).await?;
    let named = session.names().await.put_in(&answer);
    let counts = ["violations", "violations_after", "hosts_in_use", "hosts_in_use_after"];
    let locks = lock_rows(json!("now"), &answer["locks"]);
    let locks = locks.chain(lock_rows(json!("after"), &answer["locks_after"]));
    let is_over = |lock: &Value| {
        lock["max_hosts"].as_u64().is_some_and(|most| items(&lock["hosts"]).len() as u64 > most)
    };
    let notes = [
        (items(&answer["locks_after"]).iter().any(is_over)).then_some(
            "The owner would be over its cap. It would keep those hosts, and get no more.",
        ),
        (answer["other_violations"] != 0)
            .then_some("The moves also repair other rules that are broken."),
        Some("Nothing was changed."),
    ];
    View::of(&answer)
        .fields(keyed(&answer, &counts))
        .table(&[&["when"], &LOCK_HEADER[..]].concat(), locks)
        .table(&["move", "from", "to"], rows(&named["moves"], &["instance", "from", "to"]))
        .table(
            &["blocked", "host", "why"],
            rows(&named["blocked"], &["instance", "host", "message"]),
        )
        .notes(notes.into_iter().flatten())
        .print(session.format)?;
    Exit::Problem
        .unless(answer["violations_after"] == 0, "moves alone would not make these rules hold")
}
