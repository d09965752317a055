//! Bounds the table of samples: rolls up each hour once it is over, and drops the expired ones.

use anyhow::Result;
use berth_engine::ids::Timestamp;
use sqlx::PgPool;

use super::merge::period;
use super::{Batch, HOUR, by_host};
use crate::store::prune;

/// How long after its end an hour waits for late samples.
const GRACE_S: i64 = 900;
const HOURS_AT_ONCE: i64 = 500;

pub async fn run(pool: &PgPool, now: Timestamp, oldest: Timestamp) -> Result<()> {
    let expired = format!("rolled_up IN (true, false) AND last_at < {}", oldest.0);
    prune::delete(pool, "samples", &expired).await?;
    while roll_up(pool, period(now.0 - GRACE_S, HOUR) * HOUR).await? {}
    Ok(())
}

/// Rolls up some of what is dated `until` or earlier. Returns whether there was any.
async fn roll_up(pool: &PgPool, until: i64) -> Result<bool> {
    let mut transaction = pool.begin().await?;
    let rows = sqlx::query_as(
        "WITH due AS (
             SELECT DISTINCT host, (last_at - 1) / 3600 * 3600 AS start FROM (
                 SELECT host, last_at FROM samples WHERE rolled_up = false AND last_at <= $1
                 ORDER BY last_at LIMIT $2) AS oldest)
         DELETE FROM samples WHERE ctid = ANY(ARRAY(
             SELECT place FROM due, LATERAL (
                 SELECT ctid AS place FROM samples
                 WHERE host = due.host AND last_at > start AND last_at <= start + 3600
                 OFFSET 0) AS found))
         RETURNING host, rolled_up, data",
    );
    let rows = rows.bind(until).bind(HOURS_AT_ONCE).fetch_all(&mut *transaction).await?;
    let any = !rows.is_empty();
    let batch = tokio::task::spawn_blocking(move || {
        let mut batch = Batch::default();
        by_host(rows).into_iter().for_each(|(host, stored)| batch.add(host, stored.rolled_up()));
        batch
    });
    batch.await?.insert(&mut *transaction, true).await?;
    transaction.commit().await?;
    Ok(any)
}
