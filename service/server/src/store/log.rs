//! The ordered log of changes, and the lock at its head.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use berth_engine::fleet::Change;
use berth_engine::ids::Version;
use chrono::{DateTime, Utc};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Executor, FromRow, PgConnection};
use uuid::Uuid;

use super::Pending;
use super::statement::Statement;

/// Postgres ends the session of a replica that freezes while it has the lock.
pub(super) const LONGEST_LOCK: Duration = Duration::from_secs(15);
const LONGEST_CONNECT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    pub version: Version,
    token: Uuid,
    pub cloud_cursor: Option<DateTime<Utc>>,
}

pub(super) async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    let connect = async {
        let mut connection = options.clone().disable_statement_logging().connect().await?;
        // A hold that Nova has been told of must survive a crash, whatever the server's default.
        let (standby, ..): (bool, String, Option<String>) = sqlx::query_as(
            "SELECT pg_is_in_recovery(),
                    set_config('idle_in_transaction_session_timeout', $1, false),
                    CASE current_setting('synchronous_commit')
                        WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END",
        )
        .bind(LONGEST_LOCK.as_millis().to_string())
        .fetch_one(&mut connection)
        .await?;
        ensure!(!standby, "the server is a standby, and Berth needs the primary");
        Ok(connection)
    };
    tokio::time::timeout(LONGEST_CONNECT, connect).await.context("connecting timed out")?
}

pub(super) async fn head(connection: &mut PgConnection, locks: bool) -> Result<Head> {
    // As plain text, so that two statements take one round trip.
    let query = match locks {
        true => {
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT version, token, cloud_cursor FROM head FOR UPDATE"
        }
        false => "SELECT version, token, cloud_cursor FROM head",
    };
    let row = connection.fetch_all(query).await?.pop().context("the table `head` is empty")?;
    let (version, token, cloud_cursor): (i64, _, _) = FromRow::from_row(&row)?;
    Ok(Head { version: Version(version.cast_unsigned()), token, cloud_cursor })
}

/// The head and the changes that lead to it from `known`. `None` if the log has been pruned past
/// `known`, or belongs to another history.
pub(super) async fn read_since(
    connection: &mut PgConnection,
    known: Head,
    locks: bool,
) -> Result<Option<(Head, Vec<Change>)>> {
    let head = head(connection, locks).await?;
    let (mut reached, mut changes) = (known.token, Vec::new());
    if head.token != known.token {
        let entries: Vec<(Uuid, Uuid, String)> = sqlx::query_as(
            "SELECT parent, token, changes FROM log
             WHERE version > $1 AND version <= $2 ORDER BY version",
        )
        .bind(known.version.0.cast_signed())
        .bind(head.version.0.cast_signed())
        .fetch_all(connection)
        .await?;
        for (parent, token, entry) in entries {
            if parent != reached {
                return Ok(None);
            }
            changes.append(&mut serde_json::from_str(&entry)?);
            reached = token;
        }
    }
    Ok((reached == head.token).then_some((head, changes)))
}

pub(super) fn append(statement: &mut Statement, old: Head, pending: &Pending) -> Result<Head> {
    if pending.changes.is_empty() && pending.cloud_cursor.is_none() {
        return Ok(old);
    }
    let head = Head {
        version: Version(old.version.0 + pending.changes.len() as u64),
        token: if pending.changes.is_empty() { old.token } else { Uuid::new_v4() },
        cloud_cursor: pending.cloud_cursor.or(old.cloud_cursor),
    };
    let (version, token) =
        (statement.bind(head.version.0.cast_signed())?, statement.bind(head.token)?);
    let cursor = statement.bind(head.cloud_cursor)?;
    statement.add(&format!(
        "UPDATE head SET version = {version}, token = {token}, cloud_cursor = {cursor}"
    ));
    if !pending.changes.is_empty() {
        let parent = statement.bind(old.token)?;
        let changes = statement.bind(serde_json::to_string(&pending.changes)?)?;
        statement.add(&format!(
            "INSERT INTO log (version, token, parent, changes) VALUES ({version}, {token}, {parent}, {changes})"
        ));
    }
    Ok(head)
}
