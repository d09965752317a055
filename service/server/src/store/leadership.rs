//! Picks the one replica that runs the background loops, by a lock that dies with its session.

use std::time::Duration;

use anyhow::Result;
use sqlx::{Connection, Executor, PgConnection, PgPool};
use tokio::time::{sleep, timeout};

use super::log;

/// Any number that nothing else in the database locks: "berth" in ASCII.
const LOCK: i64 = 0x62_65_72_74_68;
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A leader that is cut off steps down before Postgres gives its lock to another.
const STEP_DOWN_AFTER: Duration = Duration::from_secs(8);

pub struct Leadership(PgConnection);

impl Leadership {
    /// Waits for as long as another replica leads.
    pub async fn win(pool: &PgPool) -> Result<Self> {
        let mut connection = log::connect(&pool.connect_options()).await?;
        timeout(STEP_DOWN_AFTER, connection.execute("SET idle_session_timeout = '10s'")).await??;
        loop {
            let attempt = sqlx::query_scalar("SELECT pg_try_advisory_lock($1)").bind(LOCK);
            if timeout(STEP_DOWN_AFTER, attempt.fetch_one(&mut connection)).await?? {
                return Ok(Self(connection));
            }
            sleep(HEARTBEAT).await;
        }
    }

    pub async fn lost(mut self) {
        while matches!(timeout(STEP_DOWN_AFTER, self.0.ping()).await, Ok(Ok(()))) {
            sleep(HEARTBEAT).await;
        }
    }
}
