//! Servers: lists find what may have changed, and what a list cannot settle is asked by id.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use berth_engine::evidence::{self, ReadStart, Sighting};
use berth_engine::ids::{InstanceId, Timestamp};
use chrono::{DateTime, SecondsFormat, Utc};
use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};

use super::sightings::Started;
use super::{CALLS_AT_ONCE, Follower};
use crate::cloud::nova;

impl Follower {
    pub(super) async fn read_changed_servers(&self, since: DateTime<Utc>) -> Result<()> {
        let since = since.to_rfc3339_opts(SecondsFormat::Secs, true);
        self.read_list(&[("changes-since", &since)], &mut HashSet::default()).await?;
        self.inspect_unsettled().await
    }

    pub(super) async fn read_all_servers(&self) -> Result<()> {
        let (started, mut listed) = (self.start_reading(), HashSet::default());
        self.read_list(&[], &mut listed).await?;
        // These keep their host, can be restored with no scheduling, and are not in the plain list.
        self.read_list(&[("deleted", "true"), ("status", "SOFT_DELETED")], &mut listed).await?;
        self.ensure_cells_up().await?;
        let mut missing: Vec<InstanceId> =
            self.store.read(|fleet| fleet.instances().map(|vm| vm.uuid).collect());
        missing.retain(|id| !listed.contains(id));
        self.store.read(|fleet| {
            missing.retain(|id| !fleet.instance_changed_since(*id, started.read.version))
        });
        self.unsettled.lock().extend(missing);
        self.inspect_unsettled().await
    }

    async fn read_list(
        &self,
        filter: &[(&str, &str)],
        listed: &mut HashSet<InstanceId>,
    ) -> Result<()> {
        let mut marker: Option<String> = None;
        loop {
            let started = self.start_reading();
            let page = self.cloud.servers::<nova::Server>(filter, marker.as_deref()).await?;
            let (mut plain, mut doubtful) = (Vec::new(), Vec::new());
            for server in &page.items {
                listed.insert(server.id);
                let sighting = self.sighting(Some(server), None)?;
                let moves =
                    |seen| self.store.read(|fleet| evidence::has_moved(fleet, server.id, seen));
                match &sighting {
                    Sighting::Seen(seen) if server.may_be_moving() || moves(seen) => {
                        doubtful.push(server.id);
                    }
                    _ => plain.push((server.id, sighting)),
                }
            }
            self.unsettled.lock().extend(doubtful);
            let updated =
                |server: &nova::Server| Some((server.id, Timestamp(server.updated?.timestamp())));
            self.record(plain, started, page.items.iter().filter_map(updated).collect()).await?;
            marker = page.next;
            if marker.is_none() {
                return Ok(());
            }
        }
    }

    /// A server leaves the set only once an answer about it is stored.
    async fn inspect_unsettled(&self) -> Result<()> {
        let ids: Vec<InstanceId> = self.unsettled.lock().iter().copied().collect();
        let inspect = |id| async move {
            let started = self.start_reading();
            let sighting = self.inspect(id).await?;
            if sighting == Sighting::Deleted {
                // A soft-deleted server in a cell that is down answers 404 too.
                self.ensure_cells_up().await?;
            }
            let moving = match &sighting {
                Sighting::Seen(server) => server.migration.is_some_and(|latest| latest.running),
                Sighting::Deleted => false,
                Sighting::Unknown => true,
            };
            if self.record(vec![(id, sighting)], started, HashMap::default()).await?.is_empty()
                && !moving
            {
                self.unsettled.lock().remove(&id);
            }
            anyhow::Ok(())
        };
        let outcomes: Vec<_> =
            stream::iter(ids).map(inspect).buffer_unordered(CALLS_AT_ONCE).collect().await;
        // One server that Nova cannot show must not stop Berth from following the others.
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            tracing::warn!("will ask about a server again: {error:#}");
        }
        Ok(())
    }

    /// Stores what is new. Sightings that a newer record has overtaken are returned, and their
    /// servers are asked about again. A server has been where it is since Nova last changed it, so
    /// its host's samples from then on include it.
    pub(super) async fn record(
        &self,
        mut sightings: Vec<(InstanceId, Sighting)>,
        Started { stamp, read }: Started,
        unchanged_since: HashMap<InstanceId, Timestamp>,
    ) -> Result<BTreeSet<InstanceId>> {
        self.store.read(|fleet| {
            sightings.retain(|(id, seen)| evidence::record(fleet, *id, seen, read) != Ok(None));
        });
        if sightings.is_empty() {
            return Ok(BTreeSet::new());
        }
        let write = self.store.write(move |txn| {
            ensure!(txn.descends_from(stamp), "the fleet was reloaded in the middle of a read");
            let (mut changes, mut outdated) = (Vec::new(), BTreeSet::new());
            for (id, sighting) in &sightings {
                let time = unchanged_since.get(id).map_or(read.time, |since| read.time.min(*since));
                match evidence::record(txn.fleet(), *id, sighting, ReadStart { time, ..read }) {
                    Ok(change) => changes.extend(change),
                    // The hold's own reads will have the last word.
                    Err(_) if txn.fleet().holds_of_instance(*id).next().is_some() => {}
                    Err(_) => drop(outdated.insert(*id)),
                }
            }
            txn.apply(changes);
            Ok(outdated)
        });
        let outdated = write.await??;
        self.unsettled.lock().extend(&outdated);
        Ok(outdated)
    }
}
