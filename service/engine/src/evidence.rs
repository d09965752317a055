//! Turns what Nova says of a server into residency, and decides when a hold may end.
//!
//! Reads are slow and overlap, so each carries the fleet's version from when it started, and is
//! dropped if the record that it would replace is newer.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::fleet::{Change, Fleet};
use crate::hold::{Hold, Operation};
use crate::ids::{DecisionId, HostId, InstanceId, ProjectId, Timestamp, Version};
use crate::instance::{Instance, Place};
use crate::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its host may yet change, through a reschedule.
    Building,
    /// A task is running, and it may be a move.
    Busy,
    /// Resized or migrated, and not yet confirmed.
    Revertible,
    Settled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub project: ProjectId,
    pub host: Option<HostId>,
    pub size: Arc<Size>,
    pub phase: Phase,
    /// Its latest migration, unless that has ended for good.
    pub migration: Option<Migration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    pub source: Option<HostId>,
    pub destination: Option<HostId>,
    /// Otherwise it has arrived and awaits confirmation.
    pub running: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sighting {
    Seen(Server),
    /// Nova said so of this very server. Absence from a list is no such evidence.
    Deleted,
    /// Its cell is down.
    Unknown,
}

impl Sighting {
    /// Whether it names every host that the server can reach without being scheduled again.
    pub fn is_at_rest(&self) -> bool {
        match self {
            Self::Seen(server) => match (server.phase, server.migration) {
                (Phase::Building | Phase::Busy, _) => false,
                (_, Some(migration)) => !migration.running,
                // Only the migration says where a revert leads, and a cell that is down hides it.
                (phase, None) => phase == Phase::Settled,
            },
            Self::Deleted => true,
            Self::Unknown => false,
        }
    }
}

/// When a read started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadStart {
    pub version: Version,
    pub time: Timestamp,
}

/// The record changed while Nova was being read. Read it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outdated;

/// Whether a list entry, which shows no migrations, is too little to go on: the server has left
/// a host where Berth counts it, or may be between two hosts.
pub fn has_moved(fleet: &Fleet, id: InstanceId, server: &Server) -> bool {
    let mut places = fleet.instance(id).into_iter().flat_map(|instance| &instance.places);
    match server.phase {
        Phase::Building => false,
        Phase::Busy | Phase::Revertible => true,
        Phase::Settled => {
            places.any(|at| Some(at.host) != server.host || !at.size.same_flavor(&server.size))
        }
    }
}

/// The change that a sighting calls for, if any.
pub fn record(
    fleet: &Fleet,
    id: InstanceId,
    sighting: &Sighting,
    read: ReadStart,
) -> Result<Option<Change>, Outdated> {
    if fleet.instance_changed_since(id, read.version) {
        return Err(Outdated);
    }
    let instance = residency(fleet, id, sighting, None, read.time);
    Ok((instance.as_ref() != fleet.instance(id)).then_some(Change::Instance(id, instance)))
}

/// Records where a hold's instances are and ends it, in one step. `None` while any of them may
/// still move, or has been scheduled again since the read started.
pub fn end_hold(
    fleet: &Fleet,
    id: DecisionId,
    sightings: &[(InstanceId, Sighting)],
    read: ReadStart,
) -> Option<Vec<Change>> {
    let hold = fleet.hold(id)?;
    let mut changes = Vec::new();
    for held in &hold.instances {
        let (_, sighting) = sightings.iter().find(|(seen, _)| *seen == held.uuid)?;
        // A later move counts too: the read may show where it led and not where it began.
        let holds = || fleet.holds_of_instance(held.uuid);
        let outdated = fleet.instance_changed_since(held.uuid, read.version)
            || holds().any(|hold| fleet.hold_changed_since(hold.id, read.version));
        if outdated || !sighting.is_at_rest() {
            return None;
        }
        // Written even if unchanged, so that no read from before this one can follow it.
        let instance = residency(fleet, held.uuid, sighting, Some(id), read.time);
        changes.push(Change::Instance(held.uuid, instance));
        if hold.operation == Operation::Move {
            // On its new host, it must not pass for a sibling that is still to arrive there.
            for boot in holds().filter(|other| other.id != id && other.instances.len() > 1) {
                let mut boot = Hold::clone(boot);
                boot.instances.retain(|sibling| sibling.uuid != held.uuid);
                changes.push(boot.into());
            }
        }
    }
    changes.push(Change::Hold(id, None));
    Some(changes)
}

fn residency(
    fleet: &Fleet,
    id: InstanceId,
    sighting: &Sighting,
    ending: Option<DecisionId>,
    now: Timestamp,
) -> Option<Instance> {
    let old = fleet.instance(id);
    let server = match sighting {
        Sighting::Seen(server) => server,
        Sighting::Deleted => return None,
        Sighting::Unknown => return old.cloned(),
    };
    let old_places = old.map_or(&[][..], |old| &old.places);
    let holds: Vec<&Arc<Hold>> = fleet.holds_of_instance(id).collect();
    let still_held = || holds.iter().filter(|hold| Some(hold.id) != ending);

    let held_on =
        |host| holds.iter().filter(move |hold| hold.slot(host).is_some()).map(|hold| &hold.size);

    let mut places: SmallVec<[Place; 1]> = SmallVec::new();
    let mut count = |host, size: &Arc<Size>| {
        let is_it = |place: &&Place| place.host == host && place.size.same_flavor(size);
        if !places.iter().any(|place| is_it(&place)) {
            let since = old_places.iter().find(is_it).map_or(now, |old| old.since);
            places.push(Place { host, size: size.clone(), since });
        }
    };
    if let Some(host) = server.host {
        let here = old_places.iter().filter(|place| place.host == host);
        let known = held_on(host).chain(here.chain(old_places).map(|place| &place.size));
        count(host, whole_size(&server.size, known));
    }

    let under_way = !sighting.is_at_rest() || still_held().next().is_some();
    let source = server.migration.and_then(|migration| migration.source);
    let may_return = |old: &&Place| match server.phase {
        Phase::Building => false,
        Phase::Revertible if !under_way => source.is_none_or(|source| source == old.host),
        _ => under_way || server.migration.is_some(),
    };
    old_places.iter().filter(may_return).for_each(|old| count(old.host, &old.size));
    if let Some(source) = source.filter(|_| ending.is_some()) {
        // A VM that was resized before Berth saw it settle has its old size only in a hold.
        let earlier = held_on(source).filter(|size| !size.same_flavor(&server.size));
        earlier.for_each(|size| count(source, size));
    }
    let ends = server.migration.iter().flat_map(|move_| [move_.source, move_.destination]);
    for host in ends.flatten() {
        let held = ending.is_none() && held_on(host).next().is_some();
        if !held && !places.iter().any(|place| place.host == host) {
            places.push(Place { host, size: server.size.clone(), since: now });
        }
    }

    let known = holds.iter().map(|hold| &hold.belonging).chain(old.map(|old| &old.belonging));
    let belonging = known.into_iter().find(|known| known.project == server.project).cloned();
    let belonging = belonging.unwrap_or_else(|| server.project.clone().into());
    (!places.is_empty()).then_some(Instance { uuid: id, belonging, places })
}

/// The scheduler saw the whole request, image included, and a flavor shows only part of it. Two
/// flavors that differ only in disk or custom resources are told apart by those.
fn whole_size<'a>(
    flavor: &'a Arc<Size>,
    known: impl Iterator<Item = &'a Arc<Size>>,
) -> &'a Arc<Size> {
    let alike = known.filter(|size| size.same_flavor(flavor));
    alike.min_by_key(|size| size.resources != flavor.resources).unwrap_or(flavor)
}
