//! Where the ratio loop keeps its state, and where the API reads it.

use anyhow::{Context, Result};
use berth_engine::ids::HostId;
use foldhash::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgConnection, PgExecutor, PgPool};
use uuid::Uuid;

use super::books::{Books, RatioChange};

pub const BOOKS: &str = "ratio_books";
pub const HISTORIES: &str = "ratio_histories";
pub const STANDINGS: &str = "ratio_standings";
pub const PLANS: &str = "ratio_plans";
const CHANGES: &str = "ratio_changes";

/// For each host and each cause.
const CHANGES_KEPT: i64 = 50;

pub type Rows = (Vec<Uuid>, Vec<String>);

pub fn rows<T: Serialize>(docs: impl IntoIterator<Item = (HostId, T)>) -> Result<Rows> {
    docs.into_iter().map(|(id, doc)| Ok((id.0, serde_json::to_string(&doc)?))).collect()
}

pub async fn save(database: impl PgExecutor<'_>, table: &str, (hosts, docs): Rows) -> Result<()> {
    if !hosts.is_empty() {
        let statement = format!(
            "INSERT INTO {table} SELECT * FROM unnest($1, $2)
             ON CONFLICT (host) DO UPDATE SET doc = excluded.doc"
        );
        sqlx::query(&statement).bind(hosts).bind(docs).execute(database).await?;
    }
    Ok(())
}

/// The documents of these hosts, or of all.
pub struct Docs(HashMap<HostId, String>);

impl Docs {
    pub async fn read(
        database: impl PgExecutor<'_>,
        table: &str,
        hosts: Option<&[HostId]>,
    ) -> sqlx::Result<Self> {
        let only = if hosts.is_some() { "WHERE host = ANY($1)" } else { "" };
        let hosts: Vec<Uuid> = hosts.into_iter().flatten().map(|host| host.0).collect();
        let statement = format!("SELECT host, doc FROM {table} {only}");
        let rows: Vec<(Uuid, String)> =
            sqlx::query_as(&statement).bind(hosts).fetch_all(database).await?;
        Ok(Self(rows.into_iter().map(|(host, doc)| (HostId(host), doc)).collect()))
    }

    /// For what can be worked out again: a document in another release's form counts as missing.
    pub fn get<T: DeserializeOwned>(&self, host: HostId) -> Option<T> {
        serde_json::from_str(self.0.get(&host)?).ok()
    }

    pub fn books(&self, host: HostId) -> Result<Books> {
        let books = self.0.get(&host).map(|doc| serde_json::from_str(doc)).transpose();
        Ok(books.with_context(|| format!("cannot read `{host}` in {BOOKS}"))?.unwrap_or_default())
    }
}

pub async fn add_changes(
    connection: &mut PgConnection,
    changes: Vec<(HostId, &RatioChange)>,
) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let causes: Vec<String> = changes.iter().map(|(_, new)| format!("{:?}", new.cause)).collect();
    let (hosts, docs) = rows(changes)?;
    let insert = "INSERT INTO ratio_changes (host, cause, doc) SELECT * FROM unnest($1, $2, $3)";
    sqlx::query(insert).bind(&hosts).bind(&causes).bind(docs).execute(&mut *connection).await?;
    let trim = sqlx::query(
        "DELETE FROM ratio_changes WHERE ctid = ANY(ARRAY(
             SELECT place FROM unnest($1, $2) AS new (host, cause), LATERAL (
                 SELECT ctid AS place FROM ratio_changes WHERE host = new.host AND cause = new.cause
                 ORDER BY id DESC OFFSET $3) AS old))",
    );
    trim.bind(hosts).bind(causes).bind(CHANGES_KEPT).execute(connection).await?;
    Ok(())
}

/// Newest first.
pub async fn changes(pool: &PgPool, host: HostId) -> sqlx::Result<Vec<RatioChange>> {
    let query =
        sqlx::query_scalar("SELECT doc FROM ratio_changes WHERE host = $1 ORDER BY id DESC");
    let docs: Vec<String> = query.bind(host.0).fetch_all(pool).await?;
    Ok(docs.iter().filter_map(|doc| serde_json::from_str(doc).ok()).collect())
}

pub async fn keep_only(pool: &PgPool, hosts: &[HostId]) -> sqlx::Result<()> {
    let hosts: Vec<Uuid> = hosts.iter().map(|host| host.0).collect();
    for table in [BOOKS, HISTORIES, STANDINGS, PLANS, CHANGES] {
        let statement = format!(
            "DELETE FROM {table} WHERE NOT EXISTS (SELECT FROM unnest($1) AS kept WHERE kept = host)"
        );
        sqlx::query(&statement).bind(&hosts).execute(pool).await?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Put the original ratios back.
    Restore,
    /// Write again where something else had overwritten Berth's ratio.
    Resume,
}

/// Only the leader writes ratios, so any replica that is asked to leaves it an order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub action: Action,
    /// `None` for all.
    pub hosts: Option<Vec<HostId>>,
}

impl Order {
    pub async fn place(&self, pool: &PgPool) -> sqlx::Result<()> {
        let insert = sqlx::query("INSERT INTO ratio_orders (doc) VALUES ($1)").bind(Json(self));
        insert.execute(pool).await.map(drop)
    }

    pub async fn waiting(pool: &PgPool) -> sqlx::Result<(Vec<i64>, Vec<Self>)> {
        let rows: Vec<(i64, Json<Self>)> =
            sqlx::query_as("SELECT id, doc FROM ratio_orders ORDER BY id").fetch_all(pool).await?;
        Ok(rows.into_iter().map(|(id, order)| (id, order.0)).unzip())
    }

    pub async fn done(pool: &PgPool, ids: &[i64]) -> sqlx::Result<()> {
        let delete = sqlx::query("DELETE FROM ratio_orders WHERE id = ANY($1)").bind(ids);
        delete.execute(pool).await.map(drop)
    }
}
