//! The tokens that may call the API. Only their hashes are stored.

use std::time::Instant;

use foldhash::HashSet;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use sqlx::PgPool;

pub struct Tokens {
    pool: PgPool,
    hashes: RwLock<HashSet<Vec<u8>>>,
    /// When the last reload started.
    reloaded: tokio::sync::Mutex<Instant>,
}

impl Tokens {
    pub fn new(pool: PgPool) -> Self {
        Self { pool, hashes: RwLock::default(), reloaded: Instant::now().into() }
    }

    /// Replaces any earlier token of that name.
    pub async fn register(&self, name: &str, token: &str) -> sqlx::Result<()> {
        sqlx::query(
            "INSERT INTO tokens (name, sha256) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET sha256 = excluded.sha256",
        )
        .bind(name)
        .bind(Sha256::digest(token).to_vec())
        .execute(&self.pool)
        .await?;
        self.reload().await
    }

    pub async fn accepts(&self, token: &[u8]) -> sqlx::Result<bool> {
        let hash = Sha256::digest(token).to_vec();
        if !self.hashes.read().contains(&hash) {
            // Another replica may have just made it.
            self.reload().await?;
        }
        Ok(self.hashes.read().contains(&hash))
    }

    /// Callers that arrive together share one query, so bad tokens cannot flood the database.
    pub async fn reload(&self) -> sqlx::Result<()> {
        let asked = Instant::now();
        let mut reloaded = self.reloaded.lock().await;
        if *reloaded <= asked {
            *reloaded = Instant::now();
            let hashes =
                sqlx::query_scalar("SELECT sha256 FROM tokens").fetch_all(&self.pool).await?;
            *self.hashes.write() = hashes.into_iter().collect();
        }
        Ok(())
    }
}
