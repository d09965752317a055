//! Spends a budget of moves: on broken rules first, then on overload, then on emptying hosts.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sandbox::{Sandbox, Wanted};
use super::strain::Strain;
use super::{Constraints, Proposal, Purpose};
use crate::capacity::Load;
use crate::fleet::{Fleet, HostState};
use crate::ids::{HostId, InstanceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RebalanceGoal)]
pub enum Goal {
    Repair,
    Relieve,
    Consolidate,
}

impl Goal {
    pub const ALL: [Self; 3] = [Self::Repair, Self::Relieve, Self::Consolidate];
}

/// Plans at most `budget` live migrations.
pub fn rebalance(
    fleet: &mut Fleet,
    constraints: &Constraints,
    goals: &[Goal],
    budget: usize,
) -> Proposal {
    let mut sandbox = Sandbox::new(fleet, constraints);
    let overloaded = overloaded(&sandbox);
    let mut blocked = Vec::new();
    if goals.contains(&Goal::Repair) {
        blocked = super::repair::run(&mut sandbox, budget);
    }
    // What they shed is a guess until their samples show it.
    sandbox.barred.extend(overloaded.iter().map(|(host, _)| *host));
    if goals.contains(&Goal::Relieve) {
        overloaded.iter().for_each(|(host, strain)| relieve(&mut sandbox, *host, strain, budget));
    }
    if goals.contains(&Goal::Consolidate) {
        consolidate(&mut sandbox, budget);
    }
    blocked.retain(|it| !sandbox.has_moved(it.instance));
    sandbox.finish(blocked)
}

/// The moves that would repair every broken rule, and the VMs that stand in the way of the rest.
pub fn repair(fleet: &mut Fleet, constraints: &Constraints, budget: usize) -> Proposal {
    rebalance(fleet, constraints, &[Goal::Repair], budget)
}

/// The worst first.
fn overloaded(sandbox: &Sandbox) -> Vec<(HostId, Strain)> {
    let strained = sandbox.fleet.hosts().iter().filter_map(|host| {
        let strain = Strain::of(host, sandbox.constraints);
        let excess = strain.excess(host.settled());
        (excess > 0.0 && !host.host.is_down).then_some((excess, host.uuid, strain))
    });
    let mut strained: Vec<_> = strained.collect();
    strained.sort_by(|a, b| b.0.total_cmp(&a.0));
    strained.into_iter().map(|(_, host, strain)| (host, strain)).collect()
}

/// Takes the VM that helps most, and of those that are enough, the one with least memory to copy.
fn relieve(sandbox: &mut Sandbox, id: HostId, strain: &Strain, budget: usize) {
    while sandbox.steps() < budget && !sandbox.is_tired() {
        let host = sandbox.host(id);
        let excess = strain.excess(host.settled());
        let without = |vm: InstanceId| {
            let others = host.residents().iter().filter(|other| other.instance != vm);
            let others = others.map(|other| (&*other.size, other.since));
            strain.excess(&Load::of(others, &host.capacity.outlook))
        };
        let options =
            host.residents().iter().map(|vm| (without(vm.instance), vm.size.ram_mib, vm.instance));
        let mut options: Vec<_> = options.filter(|(left, ..)| *left < excess).collect();
        options.sort_by(|a, b| a.0.total_cmp(&b.0).then((a.1, a.2).cmp(&(b.1, b.2))));
        if !options.iter().any(|(.., vm)| sandbox.try_move(*vm, Wanted::Calm, Purpose::Relieve)) {
            return;
        }
    }
}

/// Empties hosts whole or not at all, from those that take the fewest moves.
fn consolidate(sandbox: &mut Sandbox, budget: usize) {
    let policy = sandbox.fleet.policy().clone();
    let is_to_spread = |state: &HostState| {
        policy.overrides.iter().any(|each| {
            each.spread
                && each.zone.as_ref().is_none_or(|zone| state.host.is_in_zone(zone))
                && each.aggregate.as_ref().is_none_or(|name| state.host.aggregates.contains(name))
                && each.flavor.is_none()
        })
    };
    let in_use = sandbox.fleet.hosts().iter().enumerate().filter(|(_, state)| {
        !state.residents.is_empty() && state.holds.is_empty() && state.host.is_in_service()
    });
    let mut sources: Vec<_> = (in_use.filter(|(_, state)| !is_to_spread(state)))
        .map(|(at, state)| {
            let fill = (state.standing.fill.mean() * 1e6) as u64;
            (state.residents.len(), fill, Reverse(at), state.uuid)
        })
        .collect();
    sources.sort_unstable();
    for (n, &(count, _, _, host)) in sources.iter().enumerate() {
        let before = sandbox.steps();
        if before + count > budget || sandbox.is_tired() {
            return;
        }
        let vms = sandbox.residents(&[host]);
        let is_free = |vm: &InstanceId| sandbox.stay(*vm, Purpose::Consolidate).is_none();
        if !vms.iter().all(is_free) {
            continue;
        }
        // A host that takes a VM can no longer be emptied, so the next in line are spared.
        let mut left = Some(budget - before);
        let next = sources[n..].iter().take((sources.len() - n).div_ceil(2)).take_while(|source| {
            left = left.and_then(|left| left.checked_sub(source.0));
            left.is_some()
        });
        sandbox.shunned = next.map(|source| source.3).collect();
        if !vms.iter().all(|vm| sandbox.try_move(*vm, Wanted::CalmAndInUse, Purpose::Consolidate)) {
            sandbox.undo_to(before);
        }
    }
}
