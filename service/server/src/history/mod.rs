//! The history of who was where. Triggers write it; see `migrations/0007_tenants.sql`.

mod load;
pub mod watch;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use sqlx::PgPool;

pub use self::load::{History, LoadError};
use crate::store::prune::delete;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    pub retention_days: std::num::NonZeroU16,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { retention_days: const { std::num::NonZeroU16::new(400).unwrap() } }
    }
}

/// The watches go first, so that a time whose stays are gone reads as not watched.
pub async fn prune(pool: &PgPool, settings: &HistorySettings) -> sqlx::Result<()> {
    let oldest: DateTime<Utc> = Utc::now() - TimeDelta::days(settings.retention_days.get().into());
    let ended = format!("until < to_timestamp({})", oldest.timestamp());
    delete(pool, "watches", &ended).await?;
    sqlx::query("UPDATE watches SET since = $1 WHERE since < $1")
        .bind(oldest)
        .execute(pool)
        .await?;
    delete(pool, "stays", &ended).await?;
    delete(pool, "versions", &ended).await
}
