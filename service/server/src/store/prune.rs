//! Keeps the tables that grow with time within their retention.

use berth_engine::ids::Timestamp;
use sqlx::PgPool;

use super::decisions::first_id_at;
use crate::clock;

/// Small deletions keep locks and write-ahead log bursts short.
const ROWS_AT_ONCE: u64 = 5000;

pub async fn run(pool: &PgPool, retention_days: u16) -> sqlx::Result<()> {
    let oldest = Timestamp(clock::now().0 - i64::from(retention_days) * 86_400);
    // A replica that falls further behind than the log reaches loads the tables instead.
    delete(pool, "log", "written_at < now() - interval '2 minutes'").await?;
    // The decisions of an open hold stay, since an operator releases it through them.
    let unheld = "NOT EXISTS (SELECT FROM holds WHERE key = hold::text)";
    delete(pool, "decisions", &format!("id < '{}' AND {unheld}", first_id_at(oldest))).await?;
    delete(pool, "hold_ends", &format!("ended_at < to_timestamp({})", oldest.0)).await
}

/// `condition` is SQL, and must hold no user's text.
pub async fn delete(pool: &PgPool, table: &str, condition: &str) -> sqlx::Result<()> {
    let statement = format!(
        "DELETE FROM {table}
         WHERE ctid = ANY(ARRAY(SELECT ctid FROM {table} WHERE {condition} LIMIT {ROWS_AT_ONCE}))"
    );
    let delete = || sqlx::query(&statement).persistent(false).execute(pool);
    while delete().await?.rows_affected() == ROWS_AT_ONCE {}
    Ok(())
}
