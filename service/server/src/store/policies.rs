//! Every version that the policy has had, with its author.

use std::sync::Arc;

use anyhow::Result;
use berth_engine::policy::Policy;
use chrono::{DateTime, Utc};
use sqlx::types::Json;
use sqlx::{PgConnection, PgPool};

pub struct PolicyVersion {
    pub version: u32,
    /// Missing for version 0, the built-in default.
    pub authored: Option<(String, DateTime<Utc>)>,
    pub policy: Policy,
}

pub(super) async fn save_authors(
    connection: &mut PgConnection,
    authors: &[(u32, Arc<str>)],
) -> Result<()> {
    for (version, author) in authors {
        let update = sqlx::query("UPDATE policies SET author = $2 WHERE key = $1");
        update.bind(version.to_string()).bind(&**author).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Up to `count` versions, from `newest` down.
pub async fn read(pool: &PgPool, newest: u32, count: u32) -> sqlx::Result<Vec<PolicyVersion>> {
    let query = "SELECT key::integer, author, created_at, doc FROM policies
                 WHERE key::integer <= $1 ORDER BY 1 DESC LIMIT $2";
    let query = sqlx::query_as(query).bind(i64::from(newest)).bind(i64::from(count));
    let rows: Vec<(i32, String, _, Json<Policy>)> = query.fetch_all(pool).await?;
    let stored = rows.into_iter().map(|(version, author, at, Json(policy))| PolicyVersion {
        version: version.cast_unsigned(),
        authored: Some((author, at)),
        policy,
    });
    let default = PolicyVersion { version: 0, authored: None, policy: Policy::default() };
    Ok(stored.chain([default]).take(count as usize).collect())
}
