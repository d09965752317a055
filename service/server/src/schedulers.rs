//! The Nova schedulers that call, how each is set up, and so whether rules are being enforced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::ids::Name;
use chrono::{DateTime, Utc};
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::types::Json;
use utoipa::ToSchema;

use crate::store::decisions::OnOutage;

/// A report that has not changed is stored again no sooner than this.
const REFRESH: Duration = Duration::from_secs(30);
const MOST_REMEMBERED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    Enforced,
    /// For some projects, or by some schedulers.
    Partial,
    Shadow,
    /// No scheduler has called.
    Unknown,
}

impl Enforcement {
    /// Why rules may not hold.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Enforced => None,
            Self::Partial => {
                Some("only some boots go through Berth; the others can break any rule")
            }
            Self::Shadow => Some("the schedulers are in shadow mode"),
            Self::Unknown => Some("no scheduler has called Berth"),
        }
    }
}

/// What a shim says of itself and of its nova.conf.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SchedulerReport {
    /// Nova's `host`.
    pub name: Name,
    pub shim_version: Name,
    pub enforcement: Enforcement,
    pub on_outage: OnOutage,
    pub filters: Vec<Name>,
    pub weighers: Vec<Name>,
    pub max_placement_results: u32,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Scheduler {
    #[serde(flatten)]
    pub report: SchedulerReport,
    /// To within 30 seconds.
    pub last_call: DateTime<Utc>,
}

pub struct Schedulers {
    pool: PgPool,
    stored: Arc<Mutex<HashMap<Name, (SchedulerReport, Instant)>>>,
}

impl Schedulers {
    pub fn new(pool: PgPool) -> Self {
        Self { pool, stored: Arc::default() }
    }

    /// Only the call that brings news waits for Postgres. After a failure the next call tries again.
    pub async fn note(&self, report: &SchedulerReport) {
        let is_news = {
            let mut stored = self.stored.lock();
            let age =
                stored.get(&report.name).filter(|(old, _)| old == report).map(|it| it.1.elapsed());
            if age.is_some_and(|age| age < REFRESH) {
                return;
            } else if stored.len() >= MOST_REMEMBERED {
                stored.clear();
            }
            stored.insert(report.name.clone(), (report.clone(), Instant::now()));
            age.is_none()
        };
        let (pool, stored, report) = (self.pool.clone(), self.stored.clone(), report.clone());
        let storing = tokio::spawn(async move {
            let upsert = "INSERT INTO schedulers (name, doc) VALUES ($1, $2)
                          ON CONFLICT (name) DO UPDATE SET doc = excluded.doc, last_call = now()";
            let upsert = sqlx::query(upsert).bind(report.name.as_str()).bind(Json(&report));
            if upsert.execute(&pool).await.is_err() {
                stored.lock().remove(&report.name);
            }
        });
        if is_news {
            let _ = storing.await;
        }
    }

    /// Those that called within an hour of the latest call. The others are taken to be retired.
    pub async fn active(&self) -> sqlx::Result<Vec<Scheduler>> {
        let query = "SELECT doc, last_call FROM schedulers
                     WHERE last_call > (SELECT max(last_call) FROM schedulers) - interval '1 hour'
                     ORDER BY name LIMIT 1000";
        let rows: Vec<(Json<SchedulerReport>, _)> =
            sqlx::query_as(query).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(report, last_call)| Scheduler { report: report.0, last_call })
            .collect())
    }
}

pub fn enforcement(schedulers: &[Scheduler]) -> Enforcement {
    let each = schedulers.iter().map(|scheduler| scheduler.report.enforcement);
    each.reduce(|a, b| if a == b { a } else { Enforcement::Partial })
        .unwrap_or(Enforcement::Unknown)
}
