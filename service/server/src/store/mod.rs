//! The fleet in memory, with Postgres as the arbiter between replicas.
//!
//! Every write takes one lock, catches up on the log, runs against the fleet and commits, so
//! writes are serial across all replicas. Those that arrive together share a commit.

mod decision_record;
pub mod decisions;
mod host_numbers;
mod intake;
pub mod leadership;
mod log;
pub mod notes;
pub mod policies;
pub mod prune;
mod records;
mod statement;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{DecisionId, Version};
use berth_engine::policy::Policy;
use chrono::{DateTime, Utc};
use parking_lot::{RwLock, RwLockReadGuard};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgPool};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinError;

use self::decisions::{HoldEnd, NewDecision};
use self::intake::{Intake, Job};
use self::writer::Writer;

/// More writes than this are refused at once, so that a caller can try another replica.
const LONGEST_QUEUE: usize = 4096;
const ITEMS_BETWEEN_WRITES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the database is not answering")]
    Database,
    #[error("too many requests are queued")]
    Overloaded,
    #[error("Berth has not yet read the whole cloud")]
    NotSynced,
}

/// A point in the committed history, to compare with after a slow read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Counts this replica's reloads. A reload can turn the version back.
    epoch: u64,
    pub version: Version,
}

/// What the writer last saw committed.
#[derive(Clone, Debug, Default)]
struct Status {
    up: bool,
    stamp: Stamp,
    cloud_cursor: Option<DateTime<Utc>>,
    policy: Arc<Policy>,
}

/// What one commit will write.
#[derive(Default)]
struct Pending {
    changes: Vec<Change>,
    decisions: Vec<NewDecision>,
    hold_ends: Vec<(DecisionId, HoldEnd)>,
    policy_authors: Vec<(u32, Arc<str>)>,
    cloud_cursor: Option<DateTime<Utc>>,
}

/// The fleet as it stands across all replicas, for the length of one write.
pub struct Txn<'a> {
    fleet: &'a mut Fleet,
    pending: &'a mut Pending,
    epoch: u64,
}

impl Txn<'_> {
    pub fn fleet(&self) -> &Fleet {
        self.fleet
    }

    /// Whether `stamp` is from this history. If not, its version means nothing.
    pub fn descends_from(&self, stamp: Stamp) -> bool {
        stamp.epoch == self.epoch
    }

    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) {
        let start = self.pending.changes.len();
        self.pending.changes.extend(changes);
        let new = &self.pending.changes[start..];
        let launches = berth_engine::seeking::observe(self.fleet, new, crate::clock::now());
        self.pending.changes.extend(launches);
        self.fleet.apply(self.pending.changes[start..].iter().cloned());
    }

    /// Makes a new version, unless nothing differs.
    pub fn set_policy(&mut self, policy: Policy, author: Arc<str>) {
        if policy != **self.fleet.policy() {
            let version = self.fleet.policy_version() + 1;
            self.apply([Change::Policy(version, Arc::new(policy))]);
            self.pending.policy_authors.push((version, author));
        }
    }

    pub fn record_decision(&mut self, decision: NewDecision) {
        self.pending.decisions.push(decision);
    }

    pub fn record_hold_end(&mut self, hold: DecisionId, end: HoldEnd) {
        self.pending.hold_ends.push((hold, end));
    }

    pub fn advance_cloud_cursor(&mut self, to: DateTime<Utc>) {
        self.pending.cloud_cursor = self.pending.cloud_cursor.max(Some(to));
    }
}

pub fn options(url: &str) -> anyhow::Result<PgConnectOptions> {
    let is_postgres = ["postgres://", "postgresql://"].iter().any(|start| url.starts_with(start));
    anyhow::ensure!(is_postgres, "the database URL must start with postgres://");
    url.parse().context("the database URL is not valid")
}

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
    fleet: Arc<RwLock<Fleet>>,
    jobs: mpsc::Sender<Job>,
    status: watch::Receiver<Status>,
}

impl Store {
    /// Migrates the database and loads the fleet.
    pub async fn open(options: PgConnectOptions) -> anyhow::Result<Self> {
        let options = options.application_name("berth");
        let pool = PgPoolOptions::new().max_connections(8).acquire_timeout(Duration::from_secs(3));
        let pool = pool.connect_lazy_with(options.clone());
        // Not through the pool, which would report any failure to connect as a timeout.
        let mut connection = log::connect(&options).await?;
        sqlx::migrate!("../../migrations").run(&mut connection).await?;
        connection.close().await?;

        let fleet = Arc::new(RwLock::new(Fleet::default()));
        let (jobs, queue) = mpsc::channel(LONGEST_QUEUE);
        let (publish, status) = watch::channel(Status::default());
        Writer::start(options, fleet.clone(), Intake::new(queue), publish).await?;
        Ok(Self { pool, fleet, jobs, status })
    }

    /// For the tables that are not part of the fleet.
    pub fn pool(&self) -> &PgPool {
        &self.pool
    }

    /// Reads memory, which may lag another replica by a moment. Writes wait for `look`.
    pub fn read<T>(&self, look: impl FnOnce(&Fleet) -> T) -> T {
        look(&self.fleet.read())
    }

    /// For long lists: writes get their turn between items, which may so see different fleets.
    pub fn read_each<T, Found, All: FromIterator<Found>>(
        &self,
        items: impl IntoIterator<Item = T>,
        mut look: impl FnMut(&Fleet, T) -> Found,
    ) -> All {
        let mut fleet = self.fleet.read();
        let look = |(n, item)| {
            if n % ITEMS_BETWEEN_WRITES == 0 {
                RwLockReadGuard::bump(&mut fleet);
            }
            look(&fleet, item)
        };
        items.into_iter().enumerate().map(look).collect()
    }

    /// The policy that was last committed. It never waits for a write.
    pub fn policy(&self) -> Arc<Policy> {
        self.status.borrow().policy.clone()
    }

    /// Reads after catching up with all that any replica has acknowledged.
    pub async fn read_latest<T>(&self, look: impl FnOnce(&Fleet) -> T) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        self.submit(Job::CatchUp(reply), answer).await?;
        Ok(self.read(look))
    }

    /// The same on a thread of its own, for a look at every host.
    pub async fn survey<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        self.read_latest(|_| ()).await?;
        Ok(self.apart(work).await)
    }

    /// Runs `work` away from the threads that serve requests.
    pub async fn apart<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let store = self.clone();
        match tokio::task::spawn_blocking(move || work(&store))
            .await
            .map_err(JoinError::try_into_panic)
        {
            Ok(outcome) => outcome,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is stopping, and will drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// How many jobs wait that the writer has yet to look at.
    pub fn backlog(&self) -> usize {
        self.jobs.max_capacity() - self.jobs.capacity()
    }

    /// Returns once the write is durable. A write that is given up before its turn is not run.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Txn) -> T + Send + 'static,
    ) -> Result<T, Unavailable> {
        let (reply, answer) = oneshot::channel();
        let job = Job::Write(Box::new(move |txn| {
            let outcome = (!reply.is_closed()).then(|| work(txn));
            Box::new(move || drop(outcome.map(|outcome| reply.send(outcome))))
        }));
        self.submit(job, answer).await
    }

    async fn submit<T>(&self, job: Job, answer: oneshot::Receiver<T>) -> Result<T, Unavailable> {
        self.jobs.try_send(job).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => Unavailable::Overloaded,
            mpsc::error::TrySendError::Closed(_) => Unavailable::Database,
        })?;
        answer.await.map_err(|_| Unavailable::Database)
    }

    pub fn stamp(&self) -> Stamp {
        self.status.borrow().stamp
    }

    /// Waits until the fleet has changed since `stamp`.
    pub async fn changed_since(&self, stamp: Stamp) {
        let _ = self.status.clone().wait_for(|status| status.stamp != stamp).await;
    }

    pub fn is_up(&self) -> bool {
        self.status.borrow().up
    }

    pub fn cloud_cursor(&self) -> Option<DateTime<Utc>> {
        self.status.borrow().cloud_cursor
    }

    pub async fn close(&self) {
        let _ = self.jobs.send(Job::Stop).await;
        let closed = async { tokio::join!(self.jobs.closed(), self.pool.close()) };
        let _ = tokio::time::timeout(Duration::from_secs(5), closed).await;
    }
}
