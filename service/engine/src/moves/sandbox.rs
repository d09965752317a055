//! A fleet on which moves are tried and taken back.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::{Blocked, Constraints, Move, Obstacle, Proposal, Purpose, Stay};
use crate::capacity::{Load, Room, Usage};
use crate::decide::{self, Call, Decision, GroupPolicy, Request};
use crate::fleet::{Change, Fleet, HostState};
use crate::ids::{CellId, DecisionId, HostId, InstanceId, Name, Timestamp};
use crate::instance::{Instance, Place};
use crate::size::Size;

/// How many hosts a plan may look at in all, before it stops searching for a better one.
const MOST_WORK: usize = 60_000_000;

/// What decides whether Nova would move a VM between two hosts. It is gathered once.
struct Reach {
    uuid: HostId,
    in_service: bool,
    /// Hosts with the same zone and fenced aggregates have the same number.
    side: usize,
    cell: Option<CellId>,
    hypervisor_version: u64,
}

/// What a destination must be, besides lawful.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Any,
    /// With room inside its forecast, and no sign of overload.
    Calm,
    /// That, and with a VM already.
    CalmAndInUse,
}

pub(super) struct Sandbox<'a> {
    pub fleet: &'a mut Fleet,
    pub constraints: &'a Constraints,
    /// Nothing will be moved, so only what Nova could not do keeps a VM in place.
    pub is_rehearsal: bool,
    /// Hosts that must take no VM.
    pub barred: HashSet<HostId>,
    /// Hosts that take a VM only if no other can.
    pub shunned: HashSet<HostId>,
    reach: Vec<Reach>,
    /// Each with the record that it replaced.
    done: Vec<(Move, Instance)>,
    moved: HashSet<InstanceId>,
    work: std::cell::Cell<usize>,
}

impl<'a> Sandbox<'a> {
    pub fn new(fleet: &'a mut Fleet, constraints: &'a Constraints) -> Self {
        let mut sides: HashMap<(Option<&Name>, Vec<&Name>), usize> = HashMap::default();
        let mut reach = Vec::new();
        for HostState { host, .. } in fleet.hosts() {
            let fences = host.aggregates.intersection(&constraints.fences).collect();
            let next = sides.len();
            reach.push(Reach {
                uuid: host.uuid,
                in_service: host.is_in_service(),
                side: *sides.entry((host.zone(), fences)).or_insert(next),
                cell: constraints.cells.get(&host.uuid).copied(),
                hypervisor_version: host.hypervisor_version,
            });
        }
        let (barred, shunned, done, moved, work) = Default::default();
        Self { fleet, constraints, is_rehearsal: false, barred, shunned, reach, done, moved, work }
    }

    pub fn steps(&self) -> usize {
        self.done.len()
    }

    pub fn moves(&self) -> Vec<Move> {
        self.done.iter().map(|(step, _)| *step).collect()
    }

    pub fn is_tired(&self) -> bool {
        self.work.get() > MOST_WORK
    }

    pub fn has_moved(&self, vm: InstanceId) -> bool {
        self.moved.contains(&vm)
    }

    pub fn host(&self, id: HostId) -> &HostState {
        &self.fleet.hosts()[self.fleet.index.positions[&id]]
    }

    fn record(&self, vm: InstanceId) -> &Instance {
        self.fleet.instance(vm).expect("it was found on one of the fleet's hosts")
    }

    pub fn source(&self, vm: InstanceId) -> HostId {
        self.record(vm).places[0].host
    }

    /// The VMs on these hosts, from the hardest to place.
    pub fn residents(&self, hosts: &[HostId]) -> Vec<InstanceId> {
        let mut vms = Vec::new();
        for host in hosts.iter().map(|id| self.host(*id)) {
            for vm in host.residents() {
                let tenant = self.fleet.tenants.get(&self.record(vm.instance).belonging.project);
                let rule = tenant.and_then(|tenant| tenant.widest_exclusive_rule());
                let fill = Usage::volume_of(&vm.size).share_of(host.capacity.physical);
                let bulk = ((fill.cpu.max(fill.ram) + fill.mean()) * 1e6) as u64;
                vms.push((rule.is_none(), rule, Reverse(bulk), vm.instance));
            }
        }
        vms.sort_unstable();
        let mut seen = HashSet::default();
        vms.into_iter().map(|(.., vm)| vm).filter(|vm| seen.insert(*vm)).collect()
    }

    pub fn stay(&self, vm: InstanceId, purpose: Purpose) -> Option<Stay> {
        let stay = stay(self.fleet, self.constraints, self.record(vm), purpose, self.is_rehearsal);
        stay.or_else(|| self.has_moved(vm).then_some(Stay::Busy))
    }

    /// The positions of the hosts that Nova would offer, as far as Berth can tell.
    fn candidates(&self, vm: InstanceId, wanted: Wanted, crosses: bool) -> Vec<usize> {
        self.work.set(self.work.get() + self.reach.len());
        let (size, from) = (&self.record(vm).places[0].size, self.source(vm));
        let source = &self.reach[self.fleet.index.positions[&from]];
        let is_live = !self.host(from).host.is_down;
        let constraints = self.constraints;
        let needs = constraints.vms.get(&vm).filter(|needs| needs.names_traits());
        let is_calm = |host: &HostState| {
            is_within_forecast(host, host.worst(), size)
                && !constraints.distressed.contains_key(&host.uuid)
        };
        let offered = (0..self.reach.len()).filter(|at| {
            let (to, host) = (&self.reach[*at], &self.fleet.hosts()[*at]);
            to.in_service
                && to.uuid != from
                && (crosses || to.side == source.side)
                && to.cell.zip(source.cell).is_none_or(|(a, b)| a == b)
                && (!is_live || to.hypervisor_version >= source.hypervisor_version)
                && (wanted != Wanted::CalmAndInUse || self.fleet.index.briefs[*at].has_residents)
                && (wanted == Wanted::Any || is_calm(host))
                && needs.is_none_or(|needs| needs.are_met_by(&host.host))
                && !self.barred.contains(&to.uuid)
                && !constraints.failed.contains(&(from, to.uuid))
        });
        offered.collect()
    }

    /// The best lawful host.
    pub fn best(&self, vm: InstanceId, wanted: Wanted) -> Option<HostId> {
        let request = request(self.constraints, self.record(vm));
        let (rooms, need) =
            (self.fleet.index.tree.rooms(false), Room::needed_for_ram(&request.size));
        let best = |crosses| {
            let mut candidates = self.candidates(vm, wanted, crosses);
            if wanted == Wanted::CalmAndInUse {
                // A tidier fleet is not worth a tenant's wish to keep its VMs apart.
                let apart = self.hosts_to_keep_from(vm);
                candidates.retain(|at| !apart.contains(&self.reach[*at].uuid));
                // Nor is it worth undoing a defence against co-location or seeking.
                let steering = crate::steering::Steering::new(self.fleet, &request, 1, None);
                candidates.retain(|at| !steering.strays_to(*at));
            }
            // Which hosts are on standby depends on all that are offered, full or not.
            if self.fleet.policy().reserves.is_empty() {
                candidates.retain(|at| rooms[*at].covers(need));
            }
            let (last, first): (Vec<usize>, Vec<usize>) =
                candidates.into_iter().partition(|at| self.shunned.contains(&self.reach[*at].uuid));
            let mut choices = [first, last].into_iter().filter(|hosts| !hosts.is_empty());
            choices.find_map(|hosts| decide::place_among(self.fleet, &request, hosts))
        };
        let may_cross = self.constraints.may_cross_fences && wanted != Wanted::CalmAndInUse;
        best(false).or_else(|| may_cross.then(|| best(true)).flatten())
    }

    fn hosts_to_keep_from(&self, vm: InstanceId) -> BTreeSet<HostId> {
        let group = self.constraints.vms.get(&vm).and_then(|needs| needs.group.as_ref());
        let group = group.filter(|(_, terms)| terms.policy == GroupPolicy::SoftAntiAffinity);
        let members = group
            .into_iter()
            .flat_map(|(id, terms)| terms.members.iter().chain(self.fleet.members_of_group(*id)));
        members.filter_map(|id| Some(self.fleet.instance(*id)?.places[0].host)).collect()
    }

    fn decide(&self, vm: InstanceId) -> (Decision, usize) {
        let candidates = self.candidates(vm, Wanted::Any, self.constraints.may_cross_fences);
        let offered = candidates.len();
        let uuids = candidates.into_iter().map(|at| self.reach[at].uuid).collect();
        (ask(self.fleet, request(self.constraints, self.record(vm)), uuids), offered)
    }

    /// Every lawful host, best first.
    pub fn lawful(&self, vm: InstanceId) -> Vec<HostId> {
        let (Decision { shortlist, outranked, .. }, _) = self.decide(vm);
        shortlist.iter().map(|choice| choice.host).chain(outranked).collect()
    }

    pub fn blocked(&self, vm: InstanceId, purpose: Purpose) -> Blocked {
        let host = self.source(vm);
        let obstacle = self.stay(vm, purpose).map(Obstacle::Stays).unwrap_or_else(|| {
            let (decision, offered) = self.decide(vm);
            let others = self.reach.iter().filter(|to| to.in_service && to.uuid != host).count();
            no_host(decision, others - offered)
        });
        Blocked { instance: vm, host, obstacle }
    }

    pub fn shift(&mut self, vm: InstanceId, to: HostId, purpose: Purpose) {
        let before = self.record(vm).clone();
        let step = Move { instance: vm, from: before.places[0].host, to, purpose };
        carry_out(self.fleet, &[step], self.constraints.now);
        self.moved.insert(vm);
        self.done.push((step, before));
    }

    /// Moves the VM to the best host, if it may move and there is one.
    pub fn try_move(&mut self, vm: InstanceId, wanted: Wanted, purpose: Purpose) -> bool {
        let to = self.stay(vm, purpose).is_none().then(|| self.best(vm, wanted)).flatten();
        to.map(|to| self.shift(vm, to, purpose)).is_some()
    }

    /// Takes back all but the first `steps` moves.
    pub fn undo_to(&mut self, steps: usize) {
        let undone: Vec<Instance> = self.done.drain(steps..).map(|(_, before)| before).collect();
        undone.iter().for_each(|vm| _ = self.moved.remove(&vm.uuid));
        self.fleet.apply(undone.into_iter().map(Into::into));
    }

    pub fn finish(mut self, blocked: Vec<Blocked>) -> Proposal {
        let moves = self.moves();
        self.undo_to(0);
        Proposal { moves, blocked }
    }
}

fn stay(
    fleet: &Fleet,
    constraints: &Constraints,
    vm: &Instance,
    purpose: Purpose,
    is_rehearsal: bool,
) -> Option<Stay> {
    let (keep, needs) = (&fleet.policy().plans, constraints.vms.get(&vm.uuid));
    let host = fleet.host(vm.places[0].host).map(|state| &state.host);
    let said = needs.and_then(|needs| needs.stay.clone());
    if host.is_none() {
        Some(Stay::Gone)
    } else if is_rehearsal {
        said.filter(|stay| [Stay::Affinity, Stay::UnknownGroup].contains(stay))
    } else if keep.keep_instances.contains(&vm.uuid)
        || keep.keep_projects.contains(&vm.belonging.project)
    {
        Some(Stay::Kept)
    } else if host.is_some_and(|host| host.is_down) && purpose != Purpose::Evacuate {
        Some(Stay::HostDown)
    } else if vm.places.len() > 1 || fleet.holds_of_instance(vm.uuid).next().is_some() {
        Some(Stay::Busy)
    } else {
        said.or_else(|| (constraints.only_those && needs.is_none()).then_some(Stay::Busy))
    }
}

fn is_within_forecast(host: &HostState, load: &Load, size: &Size) -> bool {
    !host.capacity.usage_with(load, size, 1).share_of(host.capacity.physical).is_over()
}

fn request(constraints: &Constraints, vm: &Instance) -> Request {
    let size = vm.places[0].size.clone();
    let mut request = Request::new(vm.uuid, vm.belonging.clone(), size, constraints.now);
    if let Some((id, terms)) = constraints.vms.get(&vm.uuid).and_then(|needs| needs.group.clone()) {
        (request.belonging.group, request.group) = (Some(id), Some(terms));
    }
    request
}

fn ask(fleet: &Fleet, request: Request, candidates: Vec<HostId>) -> Decision {
    let request = &Request { candidates: Some(candidates), ..request };
    let call = Call::new(DecisionId::numbered(0), "plan".parse().expect("it is a name"));
    decide::decide(fleet, request, &Call { spares: 0, ..call })
}

fn no_host(decision: Decision, out_of_reach: usize) -> Obstacle {
    let rejected = decision.rejected.into_iter().map(|(why, hosts)| (why, hosts.len()));
    Obstacle::NoHost { rejected: rejected.collect(), out_of_reach }
}

/// Whether the move can be made now.
pub fn check(fleet: &Fleet, constraints: &Constraints, step: &Move) -> Result<(), Obstacle> {
    let vm = fleet.instance(step.instance).filter(|vm| vm.places[0].host == step.from);
    let vm = vm.ok_or(Obstacle::Stays(Stay::Gone))?;
    if let Some(stay) = stay(fleet, constraints, vm, step.purpose, false) {
        return Err(Obstacle::Stays(stay));
    }
    let Some(to) = fleet.host(step.to).filter(|state| state.host.is_in_service()) else {
        return Err(no_host(Decision::default(), 1));
    };
    let is_calm = is_within_forecast(to, to.expected(), &vm.places[0].size);
    let still_helps = match step.purpose {
        Purpose::Relieve => is_calm,
        Purpose::Consolidate => is_calm && !to.residents.is_empty(),
        Purpose::Drain | Purpose::Evacuate | Purpose::Repair => true,
    };
    if !still_helps {
        return Err(Obstacle::NoGain);
    }
    let decision = ask(fleet, request(constraints, vm), vec![step.to]);
    if decision.shortlist.is_empty() { Err(no_host(decision, 0)) } else { Ok(()) }
}

/// Puts the VMs where the moves lead, asking nothing. Each is a newcomer there.
pub fn carry_out(fleet: &mut Fleet, moves: &[Move], now: Timestamp) {
    let moved = moves.iter().filter_map(|step| {
        let vm = fleet.instance(step.instance)?;
        let place = Place { host: step.to, size: vm.places[0].size.clone(), since: now };
        Some(Instance::new(vm.uuid, vm.belonging.clone(), place).into())
    });
    let changes: Vec<Change> = moved.collect();
    fleet.apply(changes);
}
