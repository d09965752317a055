//! The ratio loop, which runs on the leader.
//!
//! A host is planned as soon as it has new samples. All are planned at each interval, after a
//! change of policy and on an operator's order.

mod act;
pub mod books;
mod case;
mod guard;
pub mod metrics;
mod pass;
pub mod quiet;
pub mod standing;
pub mod tables;
pub mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_engine::fleet::Fleet;
use berth_engine::ids::{HostId, Timestamp};
use berth_engine::oversell::{self, Experience};
use berth_engine::size::CpuLevel;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

use self::case::Memory;
use self::pass::Pass;
use self::tables::Order;
use crate::app::App;
use crate::clock;
use crate::samples::Arrivals;
use crate::store::notes;

/// How often the loop looks for something to do.
pub const TICK: Duration = Duration::from_millis(250);
const EXPERIENCE: &str = "experience";
const PROGRESS: &str = "ratio progress";

/// The last whole pass.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub planned_at: Timestamp,
    pub policy_version: u32,
    pub guarded: bool,
}

impl Progress {
    pub async fn read(pool: &PgPool) -> sqlx::Result<Option<Self>> {
        notes::read(pool, PROGRESS).await
    }
}

/// All that the leader has in memory. Postgres has enough to rebuild it.
#[derive(Default)]
struct Learnt {
    experience: Experience,
    hosts: HashMap<HostId, Memory>,
    guarded: bool,
    recovery: berth_engine::recovery::Recovery,
    loosest_level: Option<CpuLevel>,
    /// When the last whole pass began, with the policy's version and the number of hosts then.
    last_whole: Option<(Instant, (u32, usize))>,
}

pub struct RatioLoop {
    app: Arc<App>,
    learnt: parking_lot::Mutex<Option<Learnt>>,
}

impl RatioLoop {
    pub fn new(app: Arc<App>) -> Self {
        Self { app, learnt: None.into() }
    }

    /// After a failure memory may be ahead of Postgres, so the next tick starts from Postgres.
    pub async fn tick(&self) -> Result<()> {
        if !self.app.is_synced() {
            return Ok(());
        }
        let learnt = self.learnt.lock().take();
        let mut learnt = match learnt {
            Some(learnt) => learnt,
            None => {
                let experience = notes::read(self.app.store.pool(), EXPERIENCE).await?;
                Learnt { experience: experience.unwrap_or_default(), ..Learnt::default() }
            }
        };
        self.pass(&mut learnt).await?;
        *self.learnt.lock() = Some(learnt);
        Ok(())
    }

    async fn pass(&self, learnt: &mut Learnt) -> Result<()> {
        let (app, pool, started) = (&*self.app, self.app.store.pool(), Instant::now());
        let ((order_ids, orders), arrivals) =
            (Order::waiting(pool).await?, Arrivals::read(pool).await?);
        // After the orders, so as to see the change of policy that comes with one.
        let shape = |fleet: &Fleet| (fleet.policy_version(), fleet.hosts().len());
        let shape = app.store.read_latest(shape).await?;
        let whole = !orders.is_empty()
            || learnt.last_whole.is_none_or(|(at, then)| {
                then != shape || at.elapsed() >= app.settings.ratios.interval_s.0
            });
        let mut hosts: Vec<HostId> = arrivals.earliest.keys().copied().collect();
        if whole {
            learnt.guarded = guard::is_guarded(app, clock::now()).await?;
            (learnt.loosest_level, hosts) =
                app.store.read(|fleet| (oversell::loosest_level(fleet), fleet.host_ids()));
            let listed: HashSet<&HostId> = hosts.iter().collect();
            if learnt.hosts.extract_if(|id, _| !listed.contains(id)).count() > 0
                || learnt.last_whole.is_none()
            {
                tables::keep_only(pool, &hosts).await?;
            }
        } else if hosts.is_empty() {
            return Ok(());
        }

        app.store.read(|fleet| learnt.recovery.observe(fleet, clock::now()));
        let (earliest, lost) = (&arrivals.earliest, Duration::ZERO.into());
        Pass { app, learnt, earliest, orders: &orders, lost }.run(&hosts).await?;

        if whole {
            learnt.last_whole = Some((started, shape));
            let progress = Progress {
                planned_at: clock::now(),
                policy_version: shape.0,
                guarded: learnt.guarded,
            };
            notes::save(pool, PROGRESS, &progress).await?;
            let standings = learnt.hosts.values().filter_map(|host| host.standings.as_ref());
            app.metrics.ratios.passed(progress, started.elapsed(), standings);
            Order::done(pool, &order_ids).await?;
        }
        Ok(arrivals.clear(pool).await?)
    }
}
