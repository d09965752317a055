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
use sqlx::{Connection, Executor, PgConnection};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::host_numbers::HostNumbers;
use super::intake::{Acknowledge, Intake, Work};
use super::log::{self, Head};
use super::statement::Statement;
use super::{Pending, Stamp, Status, Txn, decisions, policies, records};

/// How often an idle replica looks for the others' writes.
const POLL: Duration = Duration::from_millis(100);
/// So many writes run between one sending of decisions to Postgres and the next.
const STRIDE: usize = 4;
/// Past this, a silent database is taken for dead. It outlasts [`log::LONGEST_LOCK`].
const PATIENCE: Duration = Duration::from_secs(20);
const PATIENCE_PER_CHANGE: Duration = Duration::from_micros(500);
/// A commit with more leaves buffers that are worth giving back.
const MANY_CHANGES: usize = 10_000;
const LONGEST_LOAD: Duration = Duration::from_secs(600);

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
    /// Returns once the fleet is loaded.
    pub async fn start(
        options: PgConnectOptions,
        fleet: Arc<RwLock<Fleet>>,
        mut intake: Intake,
        status: watch::Sender<Status>,
    ) -> Result<()> {
        let (connection, head, epoch, host_numbers) = Default::default();
        let mut writer = Self { options, connection, fleet, head, epoch, host_numbers, status };
        let (report, loaded) = oneshot::channel();
        let life = async move {
            let outcome = writer.batch(&mut intake).await;
            let is_loaded = outcome.is_ok();
            if report.send(outcome).is_ok() && is_loaded {
                writer.run(intake).await;
            }
        };
        // A runtime of its own, so that it and the threads that serve requests never wait for each other.
        let thread = std::thread::Builder::new().name("writer".into());
        thread.spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map(|runtime| runtime.block_on(life))
        })?;
        loaded.await.context("the writer did not start")?
    }

    async fn run(mut self, mut intake: Intake) {
        while intake.open(POLL).await {
            let outcome = self.batch(&mut intake).await;
            intake.close(outcome.is_ok());
            if let Err(error) = outcome
                && self.status.send_if_modified(|status| std::mem::take(&mut status.up))
            {
                tracing::error!("cannot use the database: {error:#}");
            }
        }
    }

    /// On an error the connection is dropped, which also rolls back.
    async fn batch(&mut self, intake: &mut Intake) -> Result<()> {
        let locks = intake.has_writes();
        let mut connection = self.begin(locks).await?;
        let mut acknowledgements = Vec::new();
        if let Some(head) = self.head.take_if(|_| locks) {
            let mut pending = Pending::default();
            while let writes = intake.take(STRIDE)
                && !writes.is_empty()
            {
                // Postgres stores the last few decisions while the next are made.
                let made = std::mem::take(&mut pending.decisions);
                let save = async {
                    let statement = &mut Statement::default();
                    decisions::save(&mut connection, statement, &made, &mut self.host_numbers)
                        .await?;
                    statement.send(&mut connection).await
                };
                let work = async { work(&self.fleet, self.epoch, writes, &mut pending) };
                let (saved, worked) = tokio::join!(timeout(PATIENCE, save), work);
                saved.context("the database is silent")??;
                acknowledgements.extend(worked?);
            }
            let patience = PATIENCE + PATIENCE_PER_CHANGE * pending.changes.len() as u32;
            let commit = self.commit(&mut connection, head, &pending);
            self.head = Some(timeout(patience, commit).await.context("the commit timed out")??);
            if pending.changes.len() > MANY_CHANGES {
                connection.shrink_buffers();
            }
        }
        self.connection = Some(connection);
        self.publish();
        acknowledgements.into_iter().for_each(|acknowledge| acknowledge());
        Ok(())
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
        let statement = &mut Statement::default();
        records::save(connection, statement, &pending.changes).await?;
        decisions::save(connection, statement, &pending.decisions, &mut self.host_numbers).await?;
        decisions::save_hold_ends(statement, &pending.hold_ends)?;
        let head = log::append(statement, head, pending)?;
        statement.send(connection).await?;
        policies::save_authors(connection, &pending.policy_authors).await?;
        connection.execute("COMMIT").await?;
        Ok(head)
    }

    fn publish(&self) {
        let Some(Head { version, cloud_cursor, .. }) = self.head else { return };
        let (stamp, policy) =
            (Stamp { epoch: self.epoch, version }, self.fleet.read().policy().clone());
        self.status.send_if_modified(|status| {
            if !status.up && status.stamp != Stamp::default() {
                tracing::info!("the database is back");
            }
            let old = std::mem::replace(status, Status { up: true, stamp, cloud_cursor, policy });
            (old.up, old.stamp, old.cloud_cursor) != (true, stamp, cloud_cursor)
        });
    }
}

fn work(
    fleet: &RwLock<Fleet>,
    epoch: u64,
    writes: Vec<Work>,
    pending: &mut Pending,
) -> Result<Vec<Acknowledge>> {
    let mut txn = Txn { fleet: &mut fleet.write(), pending, epoch };
    let work = || writes.into_iter().map(|work| work(&mut txn)).collect();
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| anyhow!("a write panicked"))
}
