//! The leader's record of when it was watching, and of whether rules were being enforced.
//!
//! It writes only that it was there. Any time with no such word was not watched, whatever the cause.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_engine::ids::{HostId, Timestamp};
use berth_engine::isolation::Owner;
use berth_engine::open_pool;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::types::Json;
use uuid::Uuid;

use crate::app::App;
use crate::schedulers;
use crate::store::decisions::{OnOutage, first_id_at};

pub const TICK: Duration = Duration::from_secs(2);
/// A longer silence is a gap.
pub const LONGEST_SILENCE: TimeDelta = TimeDelta::seconds(20);
/// The cloud is not being watched once so many reads in a row have failed.
const MISSED_READS: u32 = 6;
/// A VM's decision may be this much older than its arrival.
const SLOWEST_BUILD_S: i64 = 6 * 3600;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubts {
    /// Why no rule could be relied on.
    pub not_enforced: Option<String>,
    /// Those whose rules a scheduler had yet to learn.
    pub pending: BTreeSet<Owner>,
}

struct Beat {
    span: Uuid,
    at: DateTime<Utc>,
    doubts: Doubts,
}

pub struct Watch {
    app: Arc<App>,
    last: parking_lot::Mutex<Option<Beat>>,
}

impl Watch {
    pub fn new(app: Arc<App>) -> Self {
        Self { app, last: None.into() }
    }

    pub async fn tick(&self) -> Result<()> {
        let (app, last) = (&self.app, self.last.lock().take());
        let pending = app.store.read_latest(open_pool::pending).await?.into_keys().collect();
        let pool = app.store.pool();
        let now: DateTime<Utc> = sqlx::query_scalar("SELECT now()").fetch_one(pool).await?;
        if !self.sees_the_cloud(now) {
            return Ok(());
        }
        let last = last.filter(|last| now - last.at <= LONGEST_SILENCE);
        let since = last.as_ref().map_or(now, |last| last.at);
        let doubts = Doubts { not_enforced: self.not_enforced(since).await?, pending };
        // Nobody knows when between two beats things changed, so both spans cover that time.
        let same = last.as_ref().filter(|last| last.doubts == doubts);
        let span = same.map_or_else(Uuid::new_v4, |last| last.span);
        let beat = "WITH earlier AS (UPDATE watches SET until = $4 WHERE id = $5 AND id <> $1)
                    INSERT INTO watches VALUES ($1, $2, $3, $4)
                    ON CONFLICT (id) DO UPDATE SET until = excluded.until";
        let beat = sqlx::query(beat).bind(span).bind(Json(&doubts)).bind(since).bind(now);
        beat.bind(last.map(|last| last.span)).execute(pool).await?;
        *self.last.lock() = Some(Beat { span, at: now, doubts });
        Ok(())
    }

    fn sees_the_cloud(&self, now: DateTime<Utc>) -> bool {
        let patience = self.app.settings.cloud.sync_interval_s.0 * MISSED_READS;
        let is_recent = |cursor| now <= cursor + patience + LONGEST_SILENCE;
        self.app.is_synced() && self.app.store.cloud_cursor().is_none_or(is_recent)
    }

    async fn not_enforced(&self, since: DateTime<Utc>) -> Result<Option<String>> {
        let active = self.app.schedulers.active().await?;
        let why = match self.app.caveat(schedulers::enforcement(&active)) {
            Some(caveat) => caveat,
            None if active.iter().any(|each| each.report.on_outage == OnOutage::Pass) => {
                "a scheduler was set to ignore rules whenever it could not reach Berth"
            }
            None if self.was_bypassed(since).await? => "a VM was placed without asking Berth",
            None => return Ok(None),
        };
        Ok(Some(why.into()))
    }

    /// A shim that is off makes no call, and shows only as VMs that arrive with no decision.
    async fn was_bypassed(&self, since: DateTime<Utc>) -> Result<bool> {
        if self.app.follower.is_none() {
            return Ok(false);
        }
        let query = "SELECT DISTINCT host FROM stays WHERE since > $1 AND NOT EXISTS (
                         SELECT FROM decisions WHERE instance = stays.instance AND id >= $2)";
        let oldest = first_id_at(Timestamp(since.timestamp() - SLOWEST_BUILD_S));
        let query = sqlx::query_scalar(query).bind(since).bind(oldest);
        let hosts: Vec<Uuid> = query.fetch_all(self.app.store.pool()).await?;
        Ok(self.app.store.read(|fleet| {
            hosts.into_iter().any(|id| !fleet.host(HostId(id)).is_some_and(|host| host.is_open()))
        }))
    }
}

pub type Span = (DateTime<Utc>, DateTime<Utc>, Json<Doubts>);

/// Those that touch the period, from the earliest.
pub async fn spans(
    pool: &PgPool,
    from: DateTime<Utc>,
    to: DateTime<Utc>,
) -> sqlx::Result<Vec<Span>> {
    let query =
        "SELECT since, until, doc FROM watches WHERE until > $1 AND since < $2 ORDER BY since";
    sqlx::query_as(query).bind(from).bind(to).fetch_all(pool).await
}
