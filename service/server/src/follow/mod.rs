//! Keeps the fleet in step with a cloud.
//!
//! Any replica may read at any time, since the engine drops a read that is older than the record
//! that it would replace. A server is removed only when Nova says so of that very server.

mod holds;
mod hosts;
mod projects;
mod servers;
mod sightings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_engine::ids::{HostId, InstanceId};
use chrono::{DateTime, TimeDelta, Utc};
use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::sleep;

pub use self::holds::HoldWatch;
use self::hosts::HostCache;
use self::sightings::NodeNames;
use crate::cloud::Cloud;
use crate::cloud::nova::Service;
use crate::store::Store;

/// Nova stamps a change in whole seconds, on any controller's clock, before it commits it.
const OVERLAP: TimeDelta = TimeDelta::seconds(15);
/// How many calls one reader has in flight.
const CALLS_AT_ONCE: usize = 4;
/// What is stored counts as current for this many sync intervals.
const CURRENT_FOR: u32 = 6;

struct FullRead {
    started: Instant,
    /// Its servers were matched against these.
    hosts: HashSet<HostId>,
}

pub struct Follower {
    pub cloud: Cloud,
    store: Store,
    hosts: tokio::sync::Mutex<HostCache>,
    nodes: Mutex<NodeNames>,
    /// Held through a read of changes, with the time at which the last one started.
    reading_changes: tokio::sync::Mutex<Instant>,
    last_full_read: Mutex<Option<FullRead>>,
    /// Servers to ask about by id at each read, until they come to rest.
    unsettled: Mutex<std::collections::BTreeSet<InstanceId>>,
    has_looked: AtomicBool,
    /// The cursor as it stood when this replica's last read failed.
    failed_at: Mutex<Option<Option<DateTime<Utc>>>>,
}

impl Follower {
    pub fn new(cloud: Cloud, store: Store) -> Self {
        Self {
            cloud,
            store,
            hosts: Default::default(),
            nodes: Default::default(),
            reading_changes: Instant::now().into(),
            last_full_read: None.into(),
            unsettled: Default::default(),
            has_looked: false.into(),
            failed_at: None.into(),
        }
    }

    /// Whether any replica has ever read the whole cloud, with every cell up.
    pub fn is_synced(&self) -> bool {
        self.has_looked.load(Ordering::Relaxed) && self.store.cloud_cursor().is_some()
    }

    /// Whether this replica's last read failed, and no replica has got further since.
    pub fn is_failing(&self) -> bool {
        *self.failed_at.lock() == Some(self.store.cloud_cursor())
    }

    /// Puts off deciding until this replica has tried to learn what it missed. Its first read asks
    /// about every host, so it need not wait that out while what is stored is current.
    pub async fn first_look(self: Arc<Self>, sync_interval: Duration) {
        let is_current = |cursor: DateTime<Utc>| {
            (Utc::now() - cursor).to_std().unwrap_or_default() < CURRENT_FOR * sync_interval
        };
        let known_already = async {
            sleep(sync_interval).await;
            while !self.store.cloud_cursor().is_some_and(is_current) {
                sleep(sync_interval).await;
            }
        };
        tokio::select! {
            () = self.refresh() => {}
            () = known_already => {}
        }
        self.has_looked.store(true, Ordering::Relaxed);
    }

    /// Waits for a read of changes that starts after this call. The read goes on if the caller
    /// gives up, and a failure leaves the fleet as it was.
    pub async fn refresh(self: &Arc<Self>) {
        let follower = self.clone();
        if let Ok(Err(error)) = tokio::spawn(async move { follower.read_changes().await }).await {
            tracing::warn!("cannot read changes: {error:#}");
        }
    }

    /// Callers that arrive during one read share the next.
    pub async fn read_changes(&self) -> Result<()> {
        let asked = Instant::now();
        let mut started = self.reading_changes.lock().await;
        let Some(cursor) = self.store.cloud_cursor().filter(|_| *started <= asked) else {
            return Ok(());
        };
        *started = Instant::now();
        self.noting_errors(async {
            let (services, now) = self.cloud.services().await?;
            // Servers matter more, and can be read while Placement is down.
            let hosts = self.read_hosts(&services, false).await;
            self.read_changed_servers(cursor - OVERLAP).await?;
            hosts?;
            self.finish(&services, now).await?;
            self.resolve_projects(None).await
        })
        .await
    }

    fn host_ids(&self) -> HashSet<HostId> {
        self.store.read(|fleet| fleet.host_ids())
    }

    /// A new host makes one due at once. It can come with servers that have not changed, as when
    /// a cell is adopted or a compute node gets a new uuid.
    pub async fn read_everything_if_due(&self, interval: Duration) -> Result<()> {
        let hosts = self.host_ids();
        let is_enough =
            |last: &FullRead| last.started.elapsed() < interval && hosts.is_subset(&last.hosts);
        if self.last_full_read.lock().as_ref().is_some_and(is_enough) {
            return Ok(());
        }
        let started = Instant::now();
        self.noting_errors(async {
            let (services, now) = self.cloud.services().await?;
            self.read_hosts(&services, true).await?;
            ensure_cells_up(&services)?;
            let hosts = self.host_ids();
            self.read_all_servers().await?;
            self.read_projects().await?;
            if self.store.cloud_cursor().is_none() {
                self.finish(&services, now).await?;
            }
            *self.last_full_read.lock() = Some(FullRead { started, hosts });
            Ok(())
        })
        .await
    }

    /// Moves the cursor, unless a cell may have been left out of the lists.
    async fn finish(&self, before: &[Service], started: DateTime<Utc>) -> Result<()> {
        ensure_cells_up(before)?;
        self.ensure_cells_up().await?;
        Ok(self.store.write(move |txn| txn.advance_cloud_cursor(started)).await?)
    }

    async fn ensure_cells_up(&self) -> Result<()> {
        ensure_cells_up(&self.cloud.services().await?.0)
    }

    async fn noting_errors(&self, read: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = read.await;
        *self.failed_at.lock() = outcome.is_err().then(|| self.store.cloud_cursor());
        outcome
    }
}

fn ensure_cells_up(services: &[Service]) -> Result<()> {
    let down = services.iter().filter(|service| service.cell_is_down()).count();
    ensure!(down == 0, "a cell is down, so the servers of {down} hosts cannot be read");
    Ok(())
}
