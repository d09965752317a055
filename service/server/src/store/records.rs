//! The tables that hold the fleet as it stands, one row for each record.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_engine::exposure::Key;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{DecisionId, HostId, InstanceId};
use berth_engine::isolation::Owner;
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::from_str;
use sqlx::{Executor, PgConnection, Row};

use super::log::{self, Head};
use super::statement::Statement;

const ROWS_AT_ONCE: usize = 10_000;

/// In the order that they load fastest.
const TABLES: &[&str] = &[
    "policies",
    "hosts",
    "outlooks",
    "build_failures",
    "agents",
    "climates",
    "profiles",
    "tickets",
    "projects",
    "groups",
    "launches",
    "rules",
    "instances",
    "holds",
];

/// The table, the key and the document, which is missing for a deletion.
fn to_row(change: &Change) -> Result<(&'static str, String, Option<String>)> {
    fn row<K: ToString, V: Serialize>(
        table: &'static str,
        key: &K,
        doc: Option<&V>,
    ) -> Result<(&'static str, String, Option<String>)> {
        Ok((table, key.to_string(), doc.map(serde_json::to_string).transpose()?))
    }
    match change {
        Change::Policy(version, policy) => row("policies", version, Some(policy)),
        Change::Host(id, host) => row("hosts", id, host.as_ref()),
        Change::Outlook(id, outlook) => row("outlooks", id, outlook.as_ref()),
        Change::Failures(id, failures) => row("build_failures", id, failures.as_ref()),
        Change::Agent(id, agent) => row("agents", id, agent.as_ref()),
        Change::Climate(id, climate) => row("climates", id, climate.as_ref()),
        Change::Profile(name, profile) => row("profiles", name, profile.as_ref()),
        Change::Ticket(id, ticket) => row("tickets", id, ticket.as_ref()),
        Change::Project(id, project) => row("projects", id, Some(project)),
        Change::Group(name, members) => row("groups", name, members.as_ref()),
        Change::Launches(id, launches) => row("launches", id, launches.as_ref()),
        Change::Rules(owner, rules) => row("rules", owner, rules.as_ref()),
        Change::Instance(id, instance) => row("instances", id, instance.as_ref()),
        Change::Hold(id, hold) => row("holds", id, hold.as_ref()),
    }
}

fn from_row(table: &str, key: &str, doc: &str) -> Result<Change> {
    Ok(match (table, key.split_once(' ')) {
        ("policies", _) => Change::Policy(key.parse()?, from_str(doc)?),
        ("hosts", _) => Change::Host(HostId(key.parse()?), from_str(doc)?),
        ("outlooks", _) => Change::Outlook(HostId(key.parse()?), from_str(doc)?),
        ("build_failures", _) => Change::Failures(HostId(key.parse()?), from_str(doc)?),
        ("agents", _) => Change::Agent(HostId(key.parse()?), from_str(doc)?),
        ("climates", _) => Change::Climate(HostId(key.parse()?), from_str(doc)?),
        ("profiles", _) => Change::Profile(key.parse()?, from_str(doc)?),
        ("tickets", _) => Change::Ticket(key.parse()?, from_str(doc)?),
        ("projects", _) => Change::Project(key.parse()?, from_str(doc)?),
        ("launches", _) => Change::Launches(key.parse()?, from_str(doc)?),
        ("groups", _) => Change::Group(key.parse()?, from_str(doc)?),
        ("rules", Some(("project", id))) => {
            Change::Rules(Owner::Project(id.parse()?), from_str(doc)?)
        }
        ("rules", Some(("domain", id))) => {
            Change::Rules(Owner::Domain(id.parse()?), from_str(doc)?)
        }
        ("rules", Some(("group", id))) => Change::Rules(Owner::Group(id.parse()?), from_str(doc)?),
        ("instances", _) => Change::Instance(InstanceId(key.parse()?), from_str(doc)?),
        ("holds", _) => Change::Hold(DecisionId(key.parse()?), from_str(doc)?),
        _ => bail!("no such kind of record"),
    })
}

/// The last of them are left in `statement`.
pub(super) async fn save(
    connection: &mut PgConnection,
    statement: &mut Statement,
    changes: &[Change],
) -> Result<()> {
    for changes in changes.chunks(ROWS_AT_ONCE) {
        statement.send(connection).await?;
        // The last change to a record is the one that stands.
        let mut tables: BTreeMap<&str, BTreeMap<String, Option<String>>> = BTreeMap::new();
        for change in changes {
            let (table, key, doc) = to_row(change)?;
            tables.entry(table).or_default().insert(key, doc);
        }
        for (table, rows) in tables {
            let (mut deleted, mut keys, mut docs) = (Vec::new(), Vec::new(), Vec::new());
            for (key, doc) in rows {
                if doc.is_some() { &mut keys } else { &mut deleted }.push(key);
                docs.extend(doc);
            }
            if !deleted.is_empty() {
                let deleted = statement.bind(deleted)?;
                statement.add(&format!("DELETE FROM {table} WHERE key = ANY({deleted})"));
            }
            if !keys.is_empty() {
                let (keys, docs) = (statement.bind(keys)?, statement.bind(docs)?);
                statement.add(&format!(
                    "INSERT INTO {table} (key, doc) SELECT key, doc::json FROM unnest({keys}, {docs}) AS new (key, doc)
                     ON CONFLICT (key) DO UPDATE SET doc = excluded.doc"
                ));
            }
        }
    }
    Ok(())
}

/// The fleet as of one commit.
pub(super) async fn load(connection: &mut PgConnection) -> Result<(Fleet, Head)> {
    connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let head = log::head(connection, false).await?;
    let mut fleet = Fleet::default();
    let key = sqlx::query_scalar("SELECT secret FROM placement_key").fetch_one(&mut *connection);
    let key: uuid::Uuid = key.await.context("cannot read placement_key")?;
    fleet.set_key(Key::new(key.as_u128()));
    for &table in TABLES {
        // Earlier policies are kept for the decisions that name them.
        let latest = if table == "policies" { "ORDER BY key::integer DESC LIMIT 1" } else { "" };
        let statement = format!("SELECT key, doc::text FROM {table} {latest}");
        let mut rows = sqlx::query(&statement).fetch(&mut *connection);
        let mut changes = Vec::new();
        while let Some(row) = rows.try_next().await? {
            let key = row.try_get(0)?;
            let change = from_row(table, key, row.try_get(1)?);
            changes.push(change.with_context(|| format!("cannot read `{key}` in {table}"))?);
            if changes.len() == 10 * ROWS_AT_ONCE {
                fleet.apply(changes.drain(..));
            }
        }
        fleet.apply(changes);
    }
    connection.execute("COMMIT").await?;
    fleet.resume_at(head.version);
    Ok((fleet, head))
}
