//! `PUT /v1/inventory`: the fleet as the caller describes it, when Berth follows no cloud.

use std::sync::Arc;

use axum::Json;
use berth_engine::Invalid;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::{Hold, Operation};
use berth_engine::ids::{HostId, InstanceId};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::Body;
use super::listed::{ListedHost, ListedInstance, ListedProject};
use crate::clock;
use crate::ratios::books::Books;
use crate::ratios::tables::{BOOKS, Docs};
use crate::store::decisions::HoldEnd;
use crate::store::{Stamp, Store, Txn};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Inventory {
    hosts: Vec<ListedHost>,
    instances: Vec<ListedInstance>,
    /// Needed only for rules on Keystone domains. Those left out stay as they were.
    #[serde(default)]
    projects: Vec<ListedProject>,
}

#[derive(Serialize, ToSchema)]
pub struct Stored {
    hosts: usize,
    instances: usize,
    holds_ended: usize,
}

/// Replaces every host and instance, and ends the holds whose instances are all listed.
#[utoipa::path(put, path = "/v1/inventory", request_body = Inventory, responses((status = OK, body = Stored)))]
pub async fn replace(app: State, Body(inventory): Body<Inventory>) -> Result<Json<Stored>> {
    if app.follower.is_some() || app.store.cloud_cursor().is_some() {
        return Err(ApiError::conflict(
            "Berth follows a cloud, and takes its inventory from there",
        ));
    }
    // Berth enters a ratio in the books before it applies it, and the lock keeps it from doing so.
    let mut lock = app.store.pool().begin().await?;
    sqlx::query(&format!("LOCK TABLE {BOOKS} IN SHARE MODE")).execute(&mut *lock).await?;
    let books = Docs::read(&mut *lock, BOOKS, None).await?;
    let (hosts, instances) = (inventory.hosts.len(), inventory.instances.len());
    let inputs = Arc::new((inventory, books));
    // It is compared while decisions go on, and again if another inventory came first.
    let holds_ended = loop {
        let inputs = inputs.clone();
        let compare = move |store: &Store| (store.stamp(), inputs.0.changes(store, &inputs.1));
        let (stamp, changes) = app.store.survey(compare).await?;
        let changes = changes?;
        if let Some(ended) = app.store.write(move |txn| apply(txn, stamp, changes)).await? {
            break ended;
        }
    };
    spawn_blocking(move || drop(inputs));
    Ok(Json(Stored { hosts, instances, holds_ended }))
}

impl Inventory {
    fn changes(&self, store: &Store, books: &Docs) -> Result<Vec<Change>, Invalid> {
        let (mut hosts, mut instances) = (HashSet::default(), HashSet::default());
        instances.reserve(self.instances.len());
        let (mut changes, mut known, now) = (Vec::new(), 0, clock::now());
        let mut add_host = |fleet: &Fleet, listed: &ListedHost| {
            Invalid::unless(hosts.insert(listed.uuid), "uuid", "is listed twice")?;
            let mut host = listed.clone().into_host(&fleet.policy().hierarchy)?;
            let old = fleet.host(host.uuid).map(|old| &*old.host);
            if let Some((old, books)) = old.zip(books.get::<Books>(host.uuid)) {
                books.keep_applied(&mut host, old);
            }
            changes.extend((old != Some(&host)).then(|| host.into()));
            Ok(())
        };
        each(store, "hosts", &self.hosts, &mut add_host)?;
        let mut add_instance = |fleet: &Fleet, listed: &ListedInstance| {
            Invalid::unless(instances.insert(listed.uuid), "uuid", "is listed twice")?;
            Invalid::unless(
                hosts.contains(&listed.host),
                "host",
                "is not the uuid of a listed host",
            )?;
            let (instance, old) =
                (listed.clone().into_instance(fleet, now)?, fleet.instance(listed.uuid));
            known += usize::from(old.is_some());
            changes.extend((old != Some(&instance)).then(|| instance.into()));
            Ok(())
        };
        each(store, "instances", &self.instances, &mut add_instance)?;

        let (old_hosts, old_instances): (Vec<HostId>, Vec<InstanceId>) = store.read(|fleet| {
            let lacks_some = known < fleet.instances().len();
            let instances = fleet.instances().take(if lacks_some { usize::MAX } else { 0 });
            (fleet.host_ids(), instances.map(|vm| vm.uuid).collect())
        });
        let projects: Vec<_> =
            store.read_each(&self.projects, |fleet, listed| listed.change(fleet));
        changes.extend(projects.into_iter().flatten());
        let gone = old_hosts.into_iter().filter(|id| !hosts.contains(id));
        changes.extend(gone.flat_map(Change::host_removed));
        let gone = old_instances.into_iter().filter(|id| !instances.contains(id));
        changes.extend(gone.map(|id| Change::Instance(id, None)));
        Ok(changes)
    }
}

fn each<T>(
    store: &Store,
    field: &str,
    items: &[T],
    mut add: impl FnMut(&Fleet, &T) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    store.read_each(items.iter().enumerate(), |fleet, (n, item)| {
        add(fleet, item).map_err(|invalid| invalid.within(format_args!("{field}[{n}]")))
    })
}

/// How many holds it ended. `None` if the changes were worked out on hosts or VMs that differ.
fn apply(txn: &mut Txn, stamp: Stamp, changes: Vec<Change>) -> Option<usize> {
    let (fleet, version) = (txn.fleet(), stamp.version);
    if !txn.descends_from(stamp)
        || fleet.hosts_changed_since(version)
        || fleet.instances_changed_since(version)
    {
        return None;
    }
    txn.apply(changes);
    // A hold that is newer than the comparison has had no say in what its VM is.
    let fleet = txn.fleet();
    let known = fleet.holds().filter(|hold| !fleet.hold_changed_since(hold.id, version));
    let ended = known.filter(|hold| has_landed(fleet, hold));
    let ended: Vec<_> = ended.map(|hold| (hold.id, HoldEnd::new(fleet, hold, None))).collect();
    txn.apply(ended.iter().map(|(id, _)| Change::Hold(*id, None)));
    let count = ended.len();
    ended.into_iter().for_each(|(id, end)| txn.record_hold_end(id, end));
    Some(count)
}

/// A VM that is to move was listed all along, so it has to be listed where it was sent.
fn has_landed(fleet: &Fleet, hold: &Hold) -> bool {
    hold.instances.iter().all(|held| {
        let mut places = fleet.instance(held.uuid).into_iter().flat_map(|listed| &listed.places);
        places.any(|place| hold.operation == Operation::Boot || hold.slot(place.host).is_some())
    })
}
