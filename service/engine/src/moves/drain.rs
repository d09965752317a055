//! Finds a place for every VM on some hosts.
//!
//! The hardest VM goes first, each to the host that a decision would give it. If some are left,
//! they go to the front and the pass is repeated (squeaky wheel optimisation). If that fails too,
//! the lawful hosts of a small drain are searched in depth.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::sandbox::{Sandbox, Wanted, carry_out, check};
use super::{Constraints, Move, Proposal, Purpose};
use crate::fleet::{Change, Fleet};
use crate::host::{DISABLED, Host};
use crate::ids::{HostId, InstanceId, Name};

const MOST_PASSES: usize = 6;
const MOST_VMS_TO_SEARCH: usize = 64;
/// In hosts looked at, with a floor under the cost of each step.
const SEARCH_WORK: usize = 1_000_000;

/// Plans to empty `hosts`. VMs on those that are down are evacuated, and the rest migrate live.
pub fn drain(fleet: &mut Fleet, constraints: &Constraints, hosts: &[HostId]) -> Proposal {
    with_hosts(fleet, hosts, disable, |fleet, hosts| {
        let mut proposal = empty(Sandbox::new(fleet, constraints), hosts);
        let order = interleaved(&proposal.moves);
        if is_lawful(fleet, constraints, &order) {
            proposal.moves = order;
        }
        proposal
    })
}

/// Where the VMs would go if `hosts` died now.
pub fn lose(fleet: &mut Fleet, constraints: &Constraints, hosts: &[HostId]) -> Proposal {
    let kill = |host: &mut Host| host.is_down = true;
    with_hosts(fleet, hosts, kill, |fleet, hosts| {
        let mut sandbox = Sandbox::new(fleet, constraints);
        sandbox.is_rehearsal = true;
        empty(sandbox, hosts)
    })
}

pub(super) fn disable(host: &mut Host) {
    host.traits.extend(DISABLED.parse::<Name>());
}

/// Runs `work` with the known ones of `hosts` edited.
pub(super) fn with_hosts<T>(
    fleet: &mut Fleet,
    hosts: &[HostId],
    edit: impl Fn(&mut Host),
    work: impl FnOnce(&mut Fleet, &[HostId]) -> T,
) -> T {
    let hosts: BTreeSet<&HostId> = hosts.iter().collect();
    let known = hosts.into_iter().filter_map(|id| Some(fleet.host(*id)?.host.clone()));
    let known: Vec<Arc<Host>> = known.collect();
    fleet.apply(known.iter().map(|host| {
        let mut host = Host::clone(host);
        edit(&mut host);
        host.into()
    }));
    let outcome = work(fleet, &known.iter().map(|host| host.uuid).collect::<Vec<_>>());
    fleet.apply(known.into_iter().map(|host| Change::Host(host.uuid, Some(host))));
    outcome
}

fn empty(mut sandbox: Sandbox, hosts: &[HostId]) -> Proposal {
    let with_purpose = |vm: InstanceId| {
        let source =
            sandbox.fleet.instance(vm).and_then(|vm| sandbox.fleet.host(vm.places[0].host));
        let is_down = source.is_some_and(|source| source.host.is_down);
        (vm, if is_down { Purpose::Evacuate } else { Purpose::Drain })
    };
    let all: Vec<_> = sandbox.residents(hosts).into_iter().map(with_purpose).collect();
    let (mut order, mut best, mut hopeless) = (all.clone(), Vec::new(), Vec::new());
    for _ in 0..MOST_PASSES {
        let (placed, left): (Vec<_>, Vec<_>) = order
            .iter()
            .copied()
            .partition(|(vm, purpose)| sandbox.try_move(*vm, Wanted::Any, *purpose));
        if sandbox.steps() > best.len() {
            best = sandbox.moves();
        }
        sandbox.undo_to(0);
        // One that has no host even when it goes first must not make the others search in vain.
        let (left, more): (Vec<_>, Vec<_>) = left.into_iter().partition(|(vm, purpose)| {
            sandbox.stay(*vm, *purpose).is_none() && sandbox.best(*vm, Wanted::Any).is_some()
        });
        hopeless.extend(more);
        if left.is_empty() || sandbox.is_tired() {
            break;
        }
        order = [left, placed].concat();
    }
    let hopeful: Vec<_> = all.iter().copied().filter(|vm| !hopeless.contains(vm)).collect();
    let mut steps = SEARCH_WORK / sandbox.fleet.hosts().len().max(20);
    let is_worth_it = best.len() < hopeful.len() && hopeful.len() <= MOST_VMS_TO_SEARCH;
    if !(is_worth_it && search(&mut sandbox, &hopeful, &mut steps)) {
        best.iter().for_each(|step| sandbox.shift(step.instance, step.to, step.purpose));
    }
    // The others' leaving may have opened a rack to them.
    hopeless.iter().for_each(|(vm, purpose)| _ = sandbox.try_move(*vm, Wanted::Any, *purpose));

    let left = all.into_iter().filter(|(vm, _)| !sandbox.has_moved(*vm));
    let blocked = left.map(|(vm, purpose)| sandbox.blocked(vm, purpose)).collect();
    sandbox.finish(blocked)
}

/// Places all of `vms`, or none.
fn search(sandbox: &mut Sandbox, vms: &[(InstanceId, Purpose)], steps: &mut usize) -> bool {
    let Some((&(vm, purpose), rest)) = vms.split_first() else { return true };
    let before = sandbox.steps();
    for host in sandbox.lawful(vm) {
        let Some(left) = steps.checked_sub(1) else { break };
        *steps = left;
        sandbox.shift(vm, host, purpose);
        if search(sandbox, rest, steps) {
            return true;
        }
        sandbox.undo_to(before);
    }
    false
}

/// Takes the destinations in turn, so that moves that run together arrive on different hosts.
fn interleaved(moves: &[Move]) -> Vec<Move> {
    let mut arrivals: HashMap<HostId, usize> = HashMap::default();
    let mut order = moves.to_vec();
    order.sort_by_cached_key(|step| {
        let turn = arrivals.entry(step.to).or_default();
        *turn += 1;
        *turn
    });
    order
}

fn is_lawful(fleet: &mut Fleet, constraints: &Constraints, moves: &[Move]) -> bool {
    let before: Vec<Change> = moves
        .iter()
        .filter_map(|step| Some(fleet.instance(step.instance)?.clone().into()))
        .collect();
    let is_lawful = moves.iter().all(|step| {
        let passes = check(fleet, constraints, step).is_ok();
        carry_out(fleet, &[*step], constraints.now);
        passes
    });
    fleet.apply(before);
    is_lawful
}
