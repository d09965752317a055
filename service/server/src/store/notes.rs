//! Single documents that the leader leaves for the API and for the next leader.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{PgExecutor, PgPool};

pub async fn save(
    database: impl PgExecutor<'_>,
    name: &str,
    doc: &impl Serialize,
) -> anyhow::Result<()> {
    sqlx::query("INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET doc = $2")
        .bind(name)
        .bind(serde_json::to_string(doc)?)
        .execute(database)
        .await?;
    Ok(())
}

/// A note in another release's form counts as missing.
pub async fn read<T: DeserializeOwned>(pool: &PgPool, name: &str) -> sqlx::Result<Option<T>> {
    let query = sqlx::query_scalar("SELECT doc FROM notes WHERE name = $1").bind(name);
    let doc: Option<String> = query.fetch_optional(pool).await?;
    Ok(doc.and_then(|doc| serde_json::from_str(&doc).ok()))
}
