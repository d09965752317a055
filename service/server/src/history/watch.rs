//! The leader's record of when it was watching, and of whether rules were being enforced.
//!
//! It writes only that it was there. Any time with no such word was not watched, whatever the cause.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use berth_engine::ids::Timestamp;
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
/// A stay is dated a little before its commit lets it be seen.
const SLOWEST_COMMIT_S: i64 = 5;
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

    /// A shim that is off makes no call, and shows only as VMs that arrive with no decision. The
    /// doubt lasts until there is a decision again.
    async fn was_bypassed(&self, since: DateTime<Utc>) -> Result<bool> {
        if self.app.follower.is_none() {
            return Ok(false);
        }
        let pool = self.app.store.pool();
        let latest = sqlx::query_scalar("SELECT id FROM decisions ORDER BY id DESC LIMIT 1");
        let latest: Option<Uuid> = latest.fetch_optional(pool).await?;
        let decided_s = latest.and_then(|id| id.get_timestamp()).map(|at| at.to_unix().0 as i64);
        let since_s = (since.timestamp() - SLOWEST_COMMIT_S).min(decided_s.unwrap_or(i64::MAX));
        let open: Vec<Uuid> = self.app.store.read(|fleet| {
            fleet.hosts().iter().filter(|it| it.is_open()).map(|it| it.host.uuid.0).collect()
        });
        let query = "SELECT EXISTS (SELECT FROM stays WHERE since > $1 AND host <> ALL($3) AND NOT
                         EXISTS (SELECT FROM decisions WHERE instance = stays.instance AND id >= $2))";
        let query = sqlx::query_scalar(query).bind(crate::clock::date(Timestamp(since_s)));
        let query = query.bind(first_id_at(Timestamp(since_s - SLOWEST_BUILD_S))).bind(open);
        Ok(query.fetch_one(pool).await?)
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
