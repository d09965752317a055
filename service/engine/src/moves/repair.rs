//! Repairs broken rules with the fewest moves.
//!
//! In each host or rack where rules are broken, some projects have to leave. Those that take the
//! fewest VMs with them are a minimum-weight vertex cover of the graph of conflicts there.

use std::collections::{BTreeMap, BTreeSet};

use super::sandbox::{Sandbox, Wanted};
use super::{Blocked, Obstacle, Purpose};
use crate::audit::{Audit, MOST_OTHERS, Violation};
use crate::ids::{HostId, InstanceId, Name, ProjectId};
use crate::isolation::Depth;

/// Up to this many projects, every cover is weighed.
const MOST_TO_ENUMERATE: usize = 12;
const MOST_COVERS_TRIED: usize = 16;

/// One host, rack or zone.
#[derive(Default)]
struct Dispute {
    hosts: BTreeSet<HostId>,
    /// A project, and one that its rule keeps away.
    conflicts: BTreeSet<(ProjectId, ProjectId)>,
    /// The audit has left out some who are unwelcome.
    is_cut_short: bool,
}

pub(super) fn run(sandbox: &mut Sandbox, budget: usize) -> Vec<Blocked> {
    let mut disputes = disputes(sandbox);
    // Leaving a rack also ends the disputes on its hosts. Cheap ones first make the budget go far.
    let cost = |dispute: &Dispute| dispute.covers(sandbox).first().map_or(0, Vec::len);
    disputes.sort_by_cached_key(|(depth, dispute)| (*depth, cost(dispute)));
    // One repair can free the host that another needs.
    disputes.retain(|(_, dispute)| dispute.settle(sandbox, budget).is_err());
    let left = disputes.iter().filter_map(|(_, dispute)| dispute.settle(sandbox, budget).err());
    let mut blocked: Vec<Blocked> = left.flatten().collect();
    let mut seen = BTreeSet::new();
    blocked.retain(|it| !sandbox.has_moved(it.instance) && seen.insert(it.instance));
    blocked
}

fn disputes(sandbox: &Sandbox) -> Vec<(Depth, Dispute)> {
    let fleet = &*sandbox.fleet;
    let hierarchy = &fleet.policy().hierarchy;
    let mut found: BTreeMap<(Depth, Name), Dispute> = BTreeMap::new();
    for violation in Audit::gather(fleet, None).run().violations {
        let Violation { level, domain, project, others, instances, .. } = violation;
        let depth = hierarchy.depth_of(&level).unwrap_or(Depth(0));
        let dispute = found.entry((depth, domain.clone())).or_default();
        if let Some(level) =
            hierarchy.above_host().get(depth.0).filter(|_| dispute.hosts.is_empty())
        {
            let hosts = fleet.hosts().iter().map(|state| &state.host);
            let inside = hosts.filter(|host| host.domains_at(level).any(|name| *name == domain));
            dispute.hosts.extend(inside.map(|host| host.uuid));
        }
        let places =
            instances.iter().filter_map(|id| fleet.instance(*id)).flat_map(|vm| &vm.places);
        let is_it = |id: &HostId| fleet.host(*id).is_some_and(|state| state.host.name == domain);
        dispute.hosts.extend(places.map(|place| place.host).filter(is_it));
        dispute.is_cut_short |= others.len() == MOST_OTHERS;
        dispute.conflicts.extend(others.into_iter().map(|other| (project.clone(), other)));
    }
    found.into_iter().map(|((depth, _), dispute)| (depth, dispute)).collect()
}

impl Dispute {
    /// Sets of VMs whose leaving would end it, from the smallest.
    fn covers(&self, sandbox: &Sandbox) -> Vec<Vec<InstanceId>> {
        let residents = sandbox.residents(&self.hosts.iter().copied().collect::<Vec<_>>());
        let owned = |vm| Some((&sandbox.fleet.instance(vm)?.belonging.project, vm));
        let residents: Vec<(&ProjectId, InstanceId)> =
            residents.into_iter().filter_map(owned).collect();
        let present: BTreeSet<&ProjectId> = residents.iter().map(|(project, _)| *project).collect();
        let open =
            self.conflicts.iter().filter(|(a, b)| present.contains(a) && present.contains(b));
        let open: Vec<(&ProjectId, &ProjectId)> = open.map(|(a, b)| (a, b)).collect();
        let (owners, others): (BTreeSet<_>, BTreeSet<_>) = open.iter().copied().unzip();
        let parties: Vec<&ProjectId> = owners.union(&others).copied().collect();

        let mut covers: Vec<BTreeSet<&ProjectId>> = Vec::new();
        if self.is_cut_short {
            covers.push(owners.clone());
        } else if parties.len() > MOST_TO_ENUMERATE {
            covers.extend([owners.clone(), others]);
        } else {
            let bit =
                |project: &ProjectId| 1_u32 << parties.partition_point(|party| *party < project);
            let edges: Vec<u32> = open.iter().map(|(a, b)| bit(a) | bit(b)).collect();
            let is_cover = |set: u32| edges.iter().all(|edge| edge & set != 0);
            for set in (0..1_u32 << parties.len()).filter(|set| is_cover(*set)) {
                let members = parties.iter().copied().filter(|party| set & bit(party) != 0);
                if members.clone().all(|party| !is_cover(set & !bit(party))) {
                    covers.push(members.collect());
                }
            }
        }
        // At equal cost the others leave, since an owner may need an empty host.
        covers.sort_by_key(|cover| cover.intersection(&owners).count());
        let vms = |cover: BTreeSet<&ProjectId>| {
            residents.iter().filter(|(project, _)| cover.contains(project)).map(|it| it.1).collect()
        };
        let mut covers: Vec<Vec<InstanceId>> = covers.into_iter().map(vms).collect();
        covers.sort_by_key(Vec::len);
        covers
    }

    /// Moves one cover away whole, or names a VM that stops each.
    fn settle(&self, sandbox: &mut Sandbox, budget: usize) -> Result<(), Vec<Blocked>> {
        let (before, mut blocked) = (sandbox.steps(), Vec::new());
        for cover in self.covers(sandbox).into_iter().take(MOST_COVERS_TRIED) {
            if before + cover.len() > budget {
                let (instance, obstacle) = (cover[0], Obstacle::Budget(cover.len()));
                blocked.push(Blocked { instance, host: sandbox.source(instance), obstacle });
                break;
            }
            let stays = cover.iter().find(|vm| sandbox.stay(**vm, Purpose::Repair).is_some());
            let stuck = stays.or_else(|| {
                cover.iter().find(|vm| !sandbox.try_move(**vm, Wanted::Any, Purpose::Repair))
            });
            let Some(stuck) = stuck else { return Ok(()) };
            blocked.push(sandbox.blocked(*stuck, Purpose::Repair));
            sandbox.undo_to(before);
            if sandbox.is_tired() {
                break;
            }
        }
        Err(blocked)
    }
}
