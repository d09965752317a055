//! Turns what Nova says of a server into residency, and decides when a hold may end.
//!
//! Reads are slow and overlap, so each carries the fleet's version from when it started, and is
//! dropped if the record that it would replace is newer.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::fleet::{Change, Fleet};
use crate::hold::Hold;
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
    /// Whether the server can no longer reach a new host without being scheduled again.
    pub fn is_at_rest(&self) -> bool {
        match self {
            Self::Seen(server) => {
                matches!(server.phase, Phase::Settled | Phase::Revertible)
                    && !server.migration.is_some_and(|migration| migration.running)
            }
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
/// a host where Berth counts it.
pub fn has_moved(fleet: &Fleet, id: InstanceId, server: &Server) -> bool {
    let mut places = fleet.instance(id).into_iter().flat_map(|instance| &instance.places);
    server.phase != Phase::Building
        && places.any(|at| Some(at.host) != server.host || !at.size.same_flavor(&server.size))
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
/// still move, or if the hold has had another call since the read started.
pub fn end_hold(
    fleet: &Fleet,
    id: DecisionId,
    sightings: &[(InstanceId, Sighting)],
    read: ReadStart,
) -> Option<Vec<Change>> {
    let hold = fleet.hold(id).filter(|_| !fleet.hold_changed_since(id, read.version))?;
    let mut changes = Vec::new();
    for held in &hold.instances {
        let (_, sighting) = sightings.iter().find(|(seen, _)| *seen == held.uuid)?;
        if !sighting.is_at_rest() || fleet.instance_changed_since(held.uuid, read.version) {
            return None;
        }
        // Written even if unchanged, so that no read from before this one can follow it.
        let instance = residency(fleet, held.uuid, sighting, Some(id), read.time);
        changes.push(Change::Instance(held.uuid, instance));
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

    let mut places: SmallVec<[Place; 1]> = SmallVec::new();
    if let Some(host) = server.host {
        // The scheduler saw the whole request, image included. A flavor shows only part of it.
        let is_it = |size: &&Arc<Size>| size.same_flavor(&server.size);
        let held = holds.iter().filter(|hold| hold.slot(host).is_some()).map(|hold| &hold.size);
        let known = old_places.iter().map(|place| &place.size);
        let size = held.chain(known).find(is_it).unwrap_or(&server.size).clone();
        let before = old_places.iter().find(|old| old.host == host && is_it(&&old.size));
        places.push(Place { host, size, since: before.map_or(now, |place| place.since) });
    }
    let may_return = match server.phase {
        Phase::Building => false,
        Phase::Busy | Phase::Revertible => true,
        Phase::Settled => server.migration.is_some() || still_held().next().is_some(),
    };
    for old in old_places.iter().filter(|_| may_return) {
        if !places.iter().any(|new| new.host == old.host && new.size.same_flavor(&old.size)) {
            places.push(old.clone());
        }
    }
    let ends = server.migration.iter().flat_map(|move_| [move_.source, move_.destination]);
    for host in ends.flatten() {
        let counted = places.iter().any(|place| place.host == host)
            || still_held().any(|hold| hold.slot(host).is_some());
        if !counted {
            places.push(Place { host, size: server.size.clone(), since: now });
        }
    }

    let known = holds.iter().map(|hold| &hold.belonging).chain(old.map(|old| &old.belonging));
    let belonging = known.into_iter().find(|known| known.project == server.project).cloned();
    let belonging = belonging.unwrap_or_else(|| server.project.clone().into());
    (!places.is_empty()).then_some(Instance { uuid: id, belonging, places })
}
