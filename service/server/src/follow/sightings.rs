//! Turns Nova's answers about one server into the engine's evidence.

use std::sync::Arc;

use anyhow::{Context, Result};
use berth_engine::evidence::{Migration, ReadStart, Server, Sighting};
use berth_engine::ids::{HostId, InstanceId};
use foldhash::HashMap;

use super::Follower;
use crate::clock;
use crate::cloud::nova;
use crate::store::Stamp;

/// Servers and migrations name a hypervisor, and the fleet knows it by uuid.
#[derive(Default)]
pub(super) struct NodeNames {
    built_at: Option<Stamp>,
    hosts: HashMap<String, HostId>,
}

/// The moment before a read, to be checked when its result is written.
#[derive(Clone, Copy)]
pub(super) struct Started {
    pub stamp: Stamp,
    pub read: ReadStart,
}

impl Follower {
    pub(super) fn start_reading(&self) -> Started {
        let stamp = self.store.stamp();
        Started { stamp, read: ReadStart { version: stamp.version, time: clock::now() } }
    }

    fn node_names(&self) -> parking_lot::MutexGuard<'_, NodeNames> {
        let (mut nodes, stamp) = (self.nodes.lock(), self.store.stamp());
        if nodes.built_at != Some(stamp) {
            self.store.read(|fleet| {
                let current = nodes.built_at.is_some_and(|built| {
                    built.version <= stamp.version && !fleet.hosts_changed_since(built.version)
                });
                if !current {
                    let hosts = fleet.hosts().iter().map(|state| &state.host);
                    nodes.hosts = hosts.map(|host| (host.name.to_string(), host.uuid)).collect();
                }
            });
            nodes.built_at = Some(stamp);
        }
        nodes
    }

    fn host_named(&self, node: Option<&str>) -> Option<HostId> {
        self.node_names().hosts.get(node?).copied()
    }

    pub(super) fn sighting(
        &self,
        server: Option<&nova::Server>,
        migration: Option<&nova::Migration>,
    ) -> Result<Sighting> {
        let Some(server) = server.filter(|server| !server.is_deleted()) else {
            return Ok(Sighting::Deleted);
        };
        let Some(phase) = server.phase() else { return Ok(Sighting::Unknown) };
        let node =
            server.node.as_ref().context("Nova hides servers' hosts: Berth needs `admin`")?;
        let host = self.host_named(node.as_deref());
        let is_counted = || self.store.read(|fleet| fleet.instance(server.id).is_some());
        if node.is_some() && host.is_none() && is_counted() {
            // It has gone to a host that is too new to be known. Bare metal is never counted.
            return Ok(Sighting::Unknown);
        }
        Ok(Sighting::Seen(Server {
            project: server.tenant_id.clone(),
            host,
            size: Arc::new(server.size()),
            phase,
            migration: migration.filter(|latest| !latest.has_ended()).map(|latest| Migration {
                source: self.host_named(latest.source_node.as_deref()),
                destination: self.host_named(latest.dest_node.as_deref()),
                running: !latest.is_revertible(),
            }),
        }))
    }

    /// One call, which is enough for a server that is not being moved.
    pub(super) async fn glance_at(&self, id: InstanceId) -> Result<Sighting> {
        self.sighting(self.cloud.server(id).await?.as_ref(), None)
    }

    /// The migration is read first, so that one that has ended shows in the server. If there was
    /// none it is read again, since a cell that is down shows none either.
    pub(super) async fn inspect(&self, id: InstanceId) -> Result<Sighting> {
        let mut migration = self.cloud.latest_migration(id).await?;
        let server = self.cloud.server(id).await?;
        if migration.is_none() && server.is_some() {
            migration = self.cloud.latest_migration(id).await?;
            if migration.is_some() {
                return Ok(Sighting::Unknown);
            }
        }
        self.sighting(server.as_ref(), migration.as_ref())
    }
}
