//! Berth's own tokens. Only their hashes are stored.

use std::time::Instant;

use berth_engine::ids::{HostId, Name};
use chrono::{DateTime, Utc};
use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Caller, Role};

/// Tells them from Keystone's, and lets a scanner find one that has leaked.
pub const PREFIX: &str = "berth_";

pub type Hash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Admin,
    Read,
    /// Asks for decisions.
    Scheduler,
    /// Sends the samples of one host.
    Samples,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenInfo {
    pub name: Name,
    pub scope: Scope,
    pub host: Option<HostId>,
    pub created_by: String,
    pub created_at: DateTime<Utc>,
}

impl TokenInfo {
    fn caller(&self) -> Caller {
        let role = match self.scope {
            Scope::Admin => Role::Admin,
            Scope::Read => Role::Reader,
            Scope::Scheduler => Role::Scheduler,
            Scope::Samples => self.host.map_or(Role::Nobody, Role::Samples),
        };
        Caller { name: format!("token:{}", self.name).into(), role }
    }
}

pub struct Tokens {
    pool: PgPool,
    callers: RwLock<HashMap<Hash, Caller>>,
    /// When the last reload that succeeded started.
    reloaded: tokio::sync::Mutex<Instant>,
}

impl Tokens {
    pub fn new(pool: PgPool) -> Self {
        Self { pool, callers: RwLock::default(), reloaded: Instant::now().into() }
    }

    pub fn generate() -> String {
        format!("{PREFIX}{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
    }

    pub(super) fn hash(token: &str) -> Hash {
        Sha256::digest(token).into()
    }

    pub(super) fn known(&self, hash: &Hash) -> Option<Caller> {
        self.callers.read().get(hash).cloned()
    }

    /// False if the name is taken. Adding the same token again changes nothing.
    pub async fn add(&self, token: &str, info: &TokenInfo) -> sqlx::Result<bool> {
        let insert =
            "INSERT INTO tokens (sha256, name, doc) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        let insert =
            sqlx::query(insert).bind(Self::hash(token)).bind(info.name.as_str()).bind(Json(info));
        insert.execute(&self.pool).await?;
        self.reload().await?;
        Ok(self.known(&Self::hash(token)).is_some())
    }

    /// Revokes the token of that name, unless it is `except`. False if there was none. The row
    /// stays, so that a replica that still has the token in a file cannot bring it back.
    pub async fn revoke(&self, name: &Name, except: Option<&str>) -> sqlx::Result<bool> {
        let update = "UPDATE tokens SET revoked_at = now()
                      WHERE name = $1 AND revoked_at IS NULL AND sha256 IS DISTINCT FROM $2";
        let update = sqlx::query(update).bind(name.as_str()).bind(except.map(Self::hash));
        let revoked = update.execute(&self.pool).await?.rows_affected() > 0;
        self.reload().await.map(|()| revoked)
    }

    async fn in_force(&self) -> sqlx::Result<Vec<(Hash, Json<TokenInfo>)>> {
        let query = "SELECT sha256, doc FROM tokens WHERE revoked_at IS NULL ORDER BY name";
        sqlx::query_as(query).fetch_all(&self.pool).await
    }

    pub async fn list(&self) -> sqlx::Result<Vec<TokenInfo>> {
        Ok(self.in_force().await?.into_iter().map(|(_, info)| info.0).collect())
    }

    /// Callers that arrive together share one query, so bad tokens cannot flood the database.
    pub async fn reload(&self) -> sqlx::Result<()> {
        let asked = Instant::now();
        let mut reloaded = self.reloaded.lock().await;
        if *reloaded <= asked {
            let started = Instant::now();
            let tokens = self.in_force().await?;
            *self.callers.write() =
                tokens.into_iter().map(|(hash, info)| (hash, info.caller())).collect();
            *reloaded = started;
        }
        Ok(())
    }
}
