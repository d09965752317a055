//! What the API and the loops of one replica share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use berth_engine::audit::{Audit, Findings};
use berth_engine::fleet::Fleet;
use berth_engine::hold::Hold;
use berth_engine::isolation::Owner;

use crate::access::KeystoneTokens;
use crate::access::tokens::Tokens;
use crate::api::admission::Lanes;
use crate::clock;
use crate::cloud::Cloud;
use crate::follow::Follower;
use crate::metrics::Metrics;
use crate::plans::cells::Cells;
use crate::prometheus::Puller;
use crate::schedulers::{Enforcement, Schedulers};
use crate::settings::Settings;
use crate::store::{Stamp, Store, Unavailable};

pub struct App {
    pub settings: Settings,
    pub store: Store,
    pub tokens: Tokens,
    pub keystone_tokens: KeystoneTokens,
    pub schedulers: Schedulers,
    pub counter_turns: crate::counters::Turns,
    /// `None` when no cloud is configured.
    pub follower: Option<Arc<Follower>>,
    pub prometheus: Option<Arc<Puller>>,
    pub metrics: Metrics,
    pub lanes: Lanes,
    pub cells: Cells,
    pub leading: AtomicBool,
    pub draining: AtomicBool,
    /// Requests on this replica that holds are keeping waiting.
    pub waiting: AtomicU32,
    /// The cursor of a round-robin search. Each replica takes turns by itself.
    pub turns: AtomicU64,
    /// Keeps senders of samples from taking all the connections to Postgres.
    pub sample_intake: tokio::sync::Semaphore,
    /// Requests that holds keep waiting look for room one at a time.
    pub probing: tokio::sync::Mutex<()>,
    /// Held by the one request that has a copy of the fleet.
    pub replaying: Arc<tokio::sync::Mutex<()>>,
    last_audit: tokio::sync::Mutex<Option<(Stamp, Arc<Findings>)>>,
}

impl App {
    pub fn new(
        settings: Settings,
        store: Store,
        cloud: Option<Cloud>,
        puller: Option<Puller>,
    ) -> Self {
        Self {
            tokens: Tokens::new(store.pool().clone()),
            keystone_tokens: KeystoneTokens::new(settings.access.clone()),
            schedulers: Schedulers::new(store.pool().clone()),
            counter_turns: Default::default(),
            probing: Default::default(),
            replaying: Arc::default(),
            follower: cloud.map(|cloud| Arc::new(Follower::new(cloud, store.clone()))),
            prometheus: puller.map(Arc::new),
            settings,
            store,
            metrics: Metrics::default(),
            lanes: Lanes::default(),
            cells: Cells::default(),
            leading: AtomicBool::new(false),
            draining: AtomicBool::new(false),
            waiting: AtomicU32::new(0),
            turns: AtomicU64::new(0),
            sample_intake: tokio::sync::Semaphore::new(3),
            last_audit: Default::default(),
        }
    }

    /// Whether Berth knows enough of the cloud to decide.
    pub fn is_synced(&self) -> bool {
        match &self.follower {
            Some(follower) => follower.is_synced(),
            // Another replica may have begun to follow a cloud since this one started.
            None => self.store.cloud_cursor().is_none(),
        }
    }

    pub fn require_synced(&self) -> Result<(), Unavailable> {
        self.is_synced().then_some(()).ok_or(Unavailable::NotSynced)
    }

    pub fn is_overdue(&self, hold: &Hold) -> bool {
        let age = clock::now().seconds_since(hold.opened_at);
        age as f64 >= self.settings.decisions.hold_alert_s.0.as_secs_f64()
    }

    pub fn overdue_holds<'a>(&self, fleet: &'a Fleet) -> impl Iterator<Item = &'a Arc<Hold>> {
        fleet.holds().take_while(|hold| self.is_overdue(hold)).filter(|hold| hold.keeps_room())
    }

    /// Why rules may not hold. With no cloud, Berth's callers are the only schedulers there are.
    pub fn caveat(&self, enforcement: Enforcement) -> Option<&'static str> {
        let expects_a_shim = self.follower.is_some() || enforcement != Enforcement::Unknown;
        enforcement.caveat().filter(|_| expects_a_shim)
    }

    /// Held by the one request that may have a copy of the fleet.
    pub async fn turn_to_replay(&self) -> Result<tokio::sync::OwnedMutexGuard<()>, Unavailable> {
        let turn = self.replaying.clone().lock_owned();
        let turn = tokio::time::timeout(std::time::Duration::from_secs(5), turn).await;
        turn.map_err(|_| Unavailable::Overloaded)
    }

    /// The audit of every rule, run again only if the fleet has changed.
    pub async fn findings(&self) -> Arc<Findings> {
        let mut last = self.last_audit.lock().await;
        let stamp = self.store.stamp();
        if let Some((_, findings)) = last.as_ref().filter(|(audited, _)| *audited == stamp) {
            return findings.clone();
        }
        last.insert((stamp, Arc::new(self.audit(None).await))).1.clone()
    }

    pub async fn audit(&self, only: Option<Owner>) -> Findings {
        self.store
            .apart(move |store| store.read(|fleet| Audit::gather(fleet, only.as_ref())).run())
            .await
    }
}
