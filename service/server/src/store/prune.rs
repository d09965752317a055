//! Keeps the tables that grow with time within their retention.

use chrono::{Days, Utc};
use sqlx::PgPool;

/// Small deletions keep locks and write-ahead log bursts short.
const ROWS_AT_ONCE: u64 = 5000;

pub async fn run(pool: &PgPool, retention_days: u16) -> sqlx::Result<()> {
    let oldest = Utc::now() - Days::new(retention_days.into());
    let millis = oldest.timestamp_millis().max(0).cast_unsigned();
    let oldest_id = uuid::Builder::from_unix_timestamp_millis(millis, &[0; 10]).into_uuid();
    // A replica that falls further behind than the log reaches loads the tables instead. The
    // decisions of an open hold stay, since an operator releases it through them.
    let expired = [
        ("log", "written_at < now() - interval '2 minutes'"),
        ("decisions", "id < $1 AND NOT EXISTS (SELECT FROM holds WHERE key = hold::text)"),
        ("hold_ends", "ended_at < $2"),
    ];
    for (table, condition) in expired {
        let statement = format!(
            "DELETE FROM {table}
             WHERE ctid = ANY(ARRAY(SELECT ctid FROM {table} WHERE {condition} LIMIT {ROWS_AT_ONCE}))"
        );
        let delete = || sqlx::query(&statement).bind(oldest_id).bind(oldest).execute(pool);
        while delete().await?.rows_affected() == ROWS_AT_ONCE {}
    }
    Ok(())
}
