//! The one thread that changes a replica's fleet.
//!
//! Writes change memory first, so that each sees the last. If their commit then fails, memory may
//! be ahead of Postgres, and is loaded afresh before anything else is answered.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_engine::fleet::Fleet;
use parking_lot::RwLock;
use sqlx::postgres::PgConnectOptions;
use sqlx::{Executor, PgConnection};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::host_numbers::HostNumbers;
use super::log::{self, Head};
use super::{Pending, Stamp, Status, Txn, decisions, policies, records};

/// How often an idle replica looks for the others' writes.
const POLL: Duration = Duration::from_millis(100);
const LARGEST_BATCH: usize = 256;
/// Past this, a silent database is taken for dead. It outlasts [`log::LONGEST_LOCK`].
const PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE_PER_CHANGE: Duration = Duration::from_micros(500);
const LONGEST_LOAD: Duration = Duration::from_secs(600);

/// Called once the work is durable, and dropped if it is not.
type Acknowledge = Box<dyn FnOnce() + Send>;
type Work = Box<dyn FnOnce(&mut Txn) -> Acknowledge + Send>;

pub(super) enum Job {
    CatchUp(oneshot::Sender<()>),
    Write(Work),
    Stop,
}

pub(super) struct Writer {
    options: PgConnectOptions,
    connection: Option<PgConnection>,
    fleet: Arc<RwLock<Fleet>>,
    /// The commit that memory equals, if any.
    head: Option<Head>,
    epoch: u64,
    host_numbers: HostNumbers,
    status: watch::Sender<Status>,
}

impl Writer {
    pub async fn start(
        options: PgConnectOptions,
        connection: PgConnection,
        fleet: Arc<RwLock<Fleet>>,
        queue: mpsc::Receiver<Job>,
        status: watch::Sender<Status>,
    ) -> Result<()> {
        let (connection, host_numbers) = (Some(connection), HostNumbers::default());
        let mut writer =
            Self { options, connection, fleet, head: None, epoch: 0, host_numbers, status };
        writer.batch(Vec::new()).await?;
        // Writes compute, and must not hold up the threads that serve requests.
        let runtime = tokio::runtime::Handle::current();
        let thread = std::thread::Builder::new().name("writer".into());
        thread.spawn(move || runtime.block_on(writer.run(queue)))?;
        Ok(())
    }

    async fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while timeout(POLL, queue.recv_many(&mut jobs, LARGEST_BATCH)).await != Ok(0) {
            let (mut readers, mut writes) = (Vec::new(), Vec::new());
            for job in jobs.drain(..) {
                match job {
                    Job::CatchUp(reader) => readers.push(reader),
                    Job::Write(work) => writes.push(work),
                    Job::Stop => return,
                }
            }
            match self.batch(writes).await {
                Ok(()) => readers.into_iter().for_each(|reader| reader.send(()).unwrap_or(())),
                Err(error) => {
                    if self.status.send_if_modified(|status| std::mem::take(&mut status.up)) {
                        tracing::error!("cannot use the database: {error:#}");
                    }
                }
            }
        }
    }

    /// On an error the connection is dropped, which also rolls back.
    async fn batch(&mut self, writes: Vec<Work>) -> Result<()> {
        let locks = !writes.is_empty();
        let mut connection = self.begin(locks).await?;
        let mut acknowledgements = Vec::new();
        if let Some(head) = self.head.take_if(|_| locks) {
            let mut pending = Pending::default();
            acknowledgements = self.work(writes, &mut pending)?;
            let patience = PATIENCE + PATIENCE_PER_CHANGE * pending.changes.len() as u32;
            let commit = self.commit(&mut connection, head, &pending);
            self.head = Some(timeout(patience, commit).await.context("the commit timed out")??);
        }
        self.connection = Some(connection);
        self.publish();
        acknowledgements.into_iter().for_each(|acknowledge: Acknowledge| acknowledge());
        Ok(())
    }

    fn work(&self, writes: Vec<Work>, pending: &mut Pending) -> Result<Vec<Acknowledge>> {
        let mut txn = Txn { fleet: &mut self.fleet.write(), pending, epoch: self.epoch };
        let work = || writes.into_iter().map(|work| work(&mut txn)).collect();
        catch_unwind(AssertUnwindSafe(work)).map_err(|_| anyhow!("a write panicked"))
    }

    /// Brings memory up to date, and takes the lock if asked.
    async fn begin(&mut self, locks: bool) -> Result<PgConnection> {
        // A connection that died while idle says nothing about the database.
        if let Some(mut connection) = self.connection.take()
            && self.catch_up(&mut connection, locks).await.is_ok()
        {
            return Ok(connection);
        }
        let mut connection = log::connect(&self.options).await?;
        self.catch_up(&mut connection, locks).await?;
        Ok(connection)
    }

    async fn catch_up(&mut self, connection: &mut PgConnection, locks: bool) -> Result<()> {
        loop {
            let Some(known) = self.head else {
                let load = timeout(LONGEST_LOAD, records::load(connection));
                let (fleet, head) = load.await.context("loading timed out")??;
                let _old = std::mem::replace(&mut *self.fleet.write(), fleet);
                (self.head, self.epoch) = (Some(head), self.epoch + 1);
                self.host_numbers = HostNumbers::default();
                continue;
            };
            let read = timeout(PATIENCE, log::read_since(connection, known, locks));
            if let Some((head, changes)) = read.await.context("the database is silent")?? {
                if !changes.is_empty() {
                    self.fleet.write().apply(changes);
                }
                self.head = Some(head);
                return Ok(());
            }
            tracing::warn!("the log no longer reaches this replica's state; loading it afresh");
            self.head = None;
            if locks {
                timeout(PATIENCE, connection.execute("ROLLBACK")).await??;
            }
        }
    }

    async fn commit(
        &mut self,
        connection: &mut PgConnection,
        head: Head,
        pending: &Pending,
    ) -> Result<Head> {
        records::save(connection, &pending.changes).await?;
        policies::save_authors(connection, &pending.policy_authors).await?;
        decisions::save(connection, &pending.decisions, &mut self.host_numbers).await?;
        decisions::save_hold_ends(connection, &pending.hold_ends).await?;
        let head = log::append(connection, head, pending).await?;
        connection.execute("COMMIT").await?;
        Ok(head)
    }

    fn publish(&self) {
        let Some(Head { version, cloud_cursor, .. }) = self.head else { return };
        let now = Status { up: true, stamp: Stamp { epoch: self.epoch, version }, cloud_cursor };
        self.status.send_if_modified(|status| {
            if !status.up && status.stamp != Stamp::default() {
                tracing::info!("the database is back");
            }
            std::mem::replace(status, now) != now
        });
    }
}
