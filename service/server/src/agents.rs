//! The host agents' heartbeats, and which agents are alive.
//!
//! Only what admission needs goes into the fleet, and only when it changes. Times are the
//! database's, so that replicas' and hosts' clocks do not matter.

use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::HostId;
use berth_engine::pinning::Agent;
use berth_engine::pinning::wire::Report;
use chrono::{DateTime, Utc};
use sqlx::PgPool;
use sqlx::types::Json;

use crate::store::Store;

/// An agent is silent once it has missed this many reports.
const MISSED_REPORTS: u32 = 3;

/// The latest report, when it came, and whether that is recent enough.
pub async fn report(
    pool: &PgPool,
    host: HostId,
) -> sqlx::Result<Option<(Report, DateTime<Utc>, bool)>> {
    let query = "SELECT doc, received_at, alive_until > now() FROM agent_reports WHERE key = $1";
    let row: Option<(Json<Report>, _, _)> =
        sqlx::query_as(query).bind(host.to_string()).fetch_optional(pool).await?;
    Ok(row.map(|(Json(report), received_at, alive)| (report, received_at, alive)))
}

pub async fn save(pool: &PgPool, host: HostId, report: &Report) -> sqlx::Result<()> {
    let upsert =
        "INSERT INTO agent_reports VALUES ($1, $2::json, now(), now() + $3 * interval '1s')
                  ON CONFLICT (key) DO UPDATE SET doc = excluded.doc,
                      received_at = excluded.received_at, alive_until = excluded.alive_until";
    let doc = serde_json::to_string(report).map_err(|error| sqlx::Error::Encode(error.into()))?;
    let lease_s = f64::from(report.interval_s * MISSED_REPORTS);
    sqlx::query(upsert).bind(host.to_string()).bind(doc).bind(lease_s).execute(pool).await?;
    Ok(())
}

/// What the report changes in the fleet, if anything.
pub fn news(fleet: &Fleet, id: HostId, report: &Report) -> Option<Change> {
    let host = fleet.host(id)?;
    let agent = Agent::of(report, fleet, host);
    (agent.as_ref() != host.agent.as_deref()).then(|| Change::Agent(id, agent.map(Into::into)))
}

/// Takes silent agents out of the fleet. One that reports meanwhile is back with its next report.
pub async fn drop_silent(store: &Store) -> anyhow::Result<()> {
    let query = "SELECT key FROM agents LEFT JOIN agent_reports USING (key)
                 WHERE alive_until IS NULL OR alive_until <= now()";
    let mut changes = Vec::new();
    for key in sqlx::query_scalar::<_, String>(query).fetch_all(store.pool()).await? {
        tracing::warn!(host = key, "an agent is silent, so rules below its host take all of it");
        changes.push(Change::Agent(HostId(key.parse()?), None));
    }
    if !changes.is_empty() {
        store.write(|txn| txn.apply(changes)).await?;
    }
    Ok(())
}
