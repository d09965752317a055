//! `PUT /v1/inventory`: the fleet as the caller describes it, when Berth follows no cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use berth_engine::Invalid;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::hold::{Hold, Operation};
use berth_engine::host::Host;
use berth_engine::ids::{DomainId, HostId, InstanceId, Name, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::isolation::{Hierarchy, Project};
use berth_engine::size::{Cores, Mib, Size};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::Body;
use super::round::{MOST_VCPUS, checked_size};
use crate::clock;
use crate::flavor::ExtraSpecs;
use crate::ratios::books::Books;
use crate::ratios::tables::{BOOKS, Docs};
use crate::store::Txn;
use crate::store::decisions::HoldEnd;

const HIGHEST_RATIO: f64 = 10_000.0;

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a name, or a list of names")]
pub enum Names {
    One(Name),
    Several(BTreeSet<Name>),
}

impl From<Names> for BTreeSet<Name> {
    fn from(names: Names) -> Self {
        match names {
            Names::One(name) => [name].into(),
            Names::Several(names) => names,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedHost {
    uuid: HostId,
    name: Name,
    vcpus: u32,
    ram_mib: u32,
    /// Its zone, its rack and so on, by level.
    #[serde(default)]
    #[schema(value_type = BTreeMap<Name, Names>)]
    domains: BTreeMap<Name, Option<Names>>,
    /// Caps all its vCPUs. Without it, only those with no level are capped, at 4.
    cpu_ratio: Option<f64>,
    /// 1 by default.
    ram_ratio: Option<f64>,
    /// How much it has of other resource classes, such as `DISK_GB`.
    #[serde(default)]
    resources: BTreeMap<Name, u32>,
    #[serde(default)]
    aggregates: BTreeSet<Name>,
    #[serde(default)]
    traits: BTreeSet<Name>,
    /// It has failed, so its VMs are to be evacuated.
    #[serde(default)]
    down: bool,
    /// Labels, as its aggregates' metadata would give them.
    #[serde(default)]
    metadata: BTreeMap<Name, Names>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedInstance {
    uuid: InstanceId,
    project: ProjectId,
    host: HostId,
    vcpus: u32,
    ram_mib: u32,
    /// With neither this nor `resources`, a VM keeps what its decision said of both.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    extra_specs: Option<ExtraSpecs>,
    resources: Option<BTreeMap<Name, u32>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedProject {
    id: ProjectId,
    name: Option<Name>,
    domain: Option<DomainId>,
}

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
    Ok(Json(app.store.write(move |txn| inventory.store(txn, &books)).await??))
}

impl Inventory {
    fn store(self, txn: &mut Txn, books: &Docs) -> Result<Stored, Invalid> {
        let (fleet, now) = (txn.fleet(), clock::now());
        let (mut hosts, mut instances) = (HashSet::default(), HashSet::default());
        let mut changes = Vec::new();
        for (n, listed) in self.hosts.into_iter().enumerate() {
            let at = |invalid: Invalid| invalid.within(format_args!("hosts[{n}]"));
            Invalid::unless(hosts.insert(listed.uuid), "uuid", "is listed twice").map_err(at)?;
            let mut host = listed.into_host(&fleet.policy().hierarchy).map_err(at)?;
            if let Some((old, books)) = fleet.host(host.uuid).zip(books.get::<Books>(host.uuid)) {
                books.keep_applied(&mut host, &old.host);
            }
            if fleet.host(host.uuid).is_none_or(|old| *old.host != host) {
                changes.push(host.into());
            }
        }
        for (n, listed) in self.instances.into_iter().enumerate() {
            let at = |invalid: Invalid| invalid.within(format_args!("instances[{n}]"));
            Invalid::unless(instances.insert(listed.uuid), "uuid", "is listed twice")
                .map_err(at)?;
            Invalid::unless(
                hosts.contains(&listed.host),
                "host",
                "is not the uuid of a listed host",
            )
            .map_err(at)?;
            let instance = listed.into_instance(fleet, now).map_err(at)?;
            if fleet.instance(instance.uuid) != Some(&instance) {
                changes.push(instance.into());
            }
        }
        for ListedProject { id, name, domain } in self.projects {
            let project = Project { name, domain, deleted: false };
            if fleet.project(&id) != Some(&project) {
                changes.push(Change::Project(id, project));
            }
        }
        let gone =
            fleet.hosts().iter().map(|state| state.host.uuid).filter(|id| !hosts.contains(id));
        changes.extend(gone.flat_map(Change::host_removed));
        let gone = fleet.instances().map(|old| old.uuid).filter(|id| !instances.contains(id));
        changes.extend(gone.map(|id| Change::Instance(id, None)));
        txn.apply(changes);

        let fleet = txn.fleet();
        let ended = fleet.holds().filter(|hold| has_landed(fleet, hold));
        let ended: Vec<_> = ended.map(|hold| (hold.id, HoldEnd::new(fleet, hold, None))).collect();
        let stored =
            Stored { hosts: hosts.len(), instances: instances.len(), holds_ended: ended.len() };
        txn.apply(ended.iter().map(|(id, _)| Change::Hold(*id, None)));
        ended.into_iter().for_each(|(id, end)| txn.record_hold_end(id, end));
        Ok(stored)
    }
}

/// A VM that is to move was listed all along, so it has to be listed where it was sent.
fn has_landed(fleet: &Fleet, hold: &Hold) -> bool {
    hold.instances.iter().all(|held| {
        let mut places = fleet.instance(held.uuid).into_iter().flat_map(|listed| &listed.places);
        places.any(|place| hold.operation == Operation::Boot || hold.slot(place.host).is_some())
    })
}

impl ListedHost {
    fn into_host(self, hierarchy: &Hierarchy) -> Result<Host, Invalid> {
        let range = format_args!("must be from 1 to {MOST_VCPUS}");
        Invalid::unless((1..=MOST_VCPUS).contains(&self.vcpus), "vcpus", range)?;
        Invalid::unless(self.ram_mib > 0, "ram_mib", "must be at least 1")?;
        for (field, ratio) in [("cpu_ratio", self.cpu_ratio), ("ram_ratio", self.ram_ratio)] {
            let sane = ratio.is_none_or(|ratio| ratio > 0.0 && ratio <= HIGHEST_RATIO);
            Invalid::unless(
                sane,
                field,
                format_args!("must be above 0 and at most {HIGHEST_RATIO}"),
            )?;
        }
        let mut domains = BTreeMap::new();
        for (level, names) in self.domains {
            let usual = ["zone", "rack"].contains(&level.as_str());
            let known = usual || hierarchy.above_host().contains(&level);
            Invalid::unless(
                known,
                format_args!("domains.{level}"),
                "is not in the policy's hierarchy",
            )?;
            domains.extend(names.map(|names| (level, names.into())));
        }
        Ok(Host {
            cpu_ratio: self.cpu_ratio,
            ram_ratio: self.ram_ratio,
            resources: self.resources.into_iter().map(|(class, n)| (class, n.into())).collect(),
            domains,
            aggregates: self.aggregates,
            traits: self.traits,
            is_down: self.down,
            metadata: self.metadata.into_iter().map(|(key, names)| (key, names.into())).collect(),
            ..Host::new(self.uuid, self.name, Cores(self.vcpus), Mib(self.ram_mib))
        })
    }
}

impl ListedInstance {
    fn into_instance(self, fleet: &Fleet, now: Timestamp) -> Result<Instance, Invalid> {
        let says_little = self.extra_specs.is_none() && self.resources.is_none();
        let (specs, resources) =
            (self.extra_specs.unwrap_or_default(), self.resources.unwrap_or_default());
        let listed = checked_size(self.vcpus, self.ram_mib, &specs, &resources)?;

        let old = fleet.instance(self.uuid).and_then(|old| Some((old, old.places.first()?)));
        let held = fleet.holds_of_instance(self.uuid).map(|hold| (&hold.belonging, &hold.size));
        let known = held.chain(old.map(|(old, place)| (&old.belonging, &place.size)));
        let known: Vec<_> = known.filter(|(known, _)| known.project == self.project).collect();
        let alike = |size: &&Arc<Size>| {
            says_little && size.same_flavor(&listed.clone().at_levels(size.levels()))
        };
        let size = known
            .iter()
            .map(|(_, size)| *size)
            .find(alike)
            .cloned()
            .unwrap_or_else(|| Arc::new(listed));
        let unmoved = old.filter(|(_, place)| place.host == self.host && place.size == size);
        let place =
            Place { host: self.host, size, since: unmoved.map_or(now, |(_, place)| place.since) };
        let belonging =
            known.first().map_or_else(|| self.project.into(), |(known, _)| (*known).clone());
        Ok(Instance::new(self.uuid, belonging, place))
    }
}
