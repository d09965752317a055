//! Plans and reserves on seeded fleets, judged from the plain records by brute force.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::decide::{GroupPolicy, GroupTerms, Request, place};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::ids::{HostId, InstanceId, Name, ServerGroupId};
use berth_engine::instance::{Belonging, Instance, Place};
use berth_engine::isolation::{Kind, Owner, Rule};
use berth_engine::moves::{self, Constraints, Goal, Move, Needs, Proposal, Purpose, Stay};
use berth_engine::policy::Policy;
use berth_engine::reserve::{self, Reserve, ReserveState};

use crate::cloud::{NOW, host, host_id, id};
use crate::law::too_close;
use crate::random::{Dice, project};
use crate::records::Records;
use crate::simulation::checker::{fits_placement, fits_pools};

const APART: GroupTerms =
    GroupTerms { policy: GroupPolicy::AntiAffinity, max_per_host: 1, members: Vec::new() };

struct World {
    dice: Dice,
    records: Records,
    fleet: Fleet,
    constraints: Constraints,
    with_levels: bool,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut dice, (records, fleet)) = (Dice::new(seed), Default::default());
        Self {
            with_levels: dice.one_in(2),
            dice,
            records,
            fleet,
            constraints: Constraints::at(NOW),
        }
    }

    fn apply(&mut self, change: impl Into<Change>) {
        let change = change.into();
        self.records.apply(change.clone());
        self.fleet.apply([change]);
    }

    /// One VM in five is in one of two anti-affinity groups.
    fn boot(&mut self) -> bool {
        let uuid = InstanceId::numbered(self.records.version.0);
        let group = self.dice.one_in(5).then(|| ServerGroupId::numbered(self.dice.below(2) as u64));
        let belonging = Belonging { group, ..self.dice.project().into() };
        let size = Arc::new(self.dice.size(self.with_levels));
        let request = Request::new(uuid, belonging.clone(), size.clone(), NOW);
        let request = Request { group: group.map(|_| APART), ..request };
        let Some(host) = place(&self.fleet, &request) else { return false };
        self.apply(Instance::new(uuid, belonging, Place { host, size, since: NOW }));
        let needs = Needs { group: group.map(|id| (id, APART)), ..Needs::default() };
        self.constraints.vms.insert(uuid, needs);
        true
    }

    /// Rules change under running VMs, VMs leave, and some may not move.
    fn lived_in(seed: u64, hosts: usize, boots: usize) -> Self {
        let mut world = Self::new(seed);
        for n in 0..hosts {
            let host = world.dice.host(n);
            world.apply(host);
        }
        for _ in 0..boots {
            world.boot();
            if world.dice.one_in(12) {
                let change = world.dice.change_of_law();
                world.apply(change);
            }
        }
        for vm in world.records.instances.keys().copied().collect::<Vec<_>>() {
            match world.dice.below(12) {
                0..4 => world.apply(Change::Instance(vm, None)),
                4 => world.constraints.vms.get_mut(&vm).unwrap().stay = Some(Stay::Locked),
                _ => {}
            }
        }
        world.constraints.may_cross_fences = !world.dice.one_in(4);
        world
    }

    fn fault(&self, records: &Records, vm: &Instance, to: HostId) -> Option<&'static str> {
        let (ours, project) = (&records.hosts[&to], &vm.belonging.project);
        let others = || records.instances.values().filter(|other| other.uuid != vm.uuid);
        let here = || others().filter(|other| other.places[0].host == to);
        let sizes: Vec<_> = here().chain([vm]).map(|vm| &*vm.places[0].size).collect();
        let clashes = |other: &Instance| {
            let (theirs, them) = (&records.hosts[&other.places[0].host], &other.belonging.project);
            too_close(&records.keeps_away(project, them), ours, theirs)
                || too_close(&records.keeps_away(them, project), ours, theirs)
        };
        let in_group = |other: &Instance| {
            other.belonging.group.is_some_and(|it| Some(it) == vm.belonging.group)
        };
        let zone = |host: HostId| &records.hosts[&host].domains[&id::<Name>("zone")];
        [
            (to == vm.places[0].host, "it goes nowhere"),
            (!fits_placement(&sizes) || !fits_pools(&sizes), "it does not fit"),
            (others().any(clashes) || records.lacks_label(project, ours), "it breaks a rule"),
            (here().any(in_group), "it joins its group"),
            (self.constraints.vms[&vm.uuid].stay.is_some(), "it must stay"),
            (
                !self.constraints.may_cross_fences && zone(to) != zone(vm.places[0].host),
                "it leaves its zone",
            ),
        ]
        .into_iter()
        .find_map(|(is_so, fault)| is_so.then_some(fault))
    }

    /// The records after these moves, each of which must be lawful in its turn.
    fn after(&self, moves: &[Move]) -> Records {
        let (mut records, mut moved) = (self.records.clone(), BTreeSet::new());
        for step in moves {
            let vm = &records.instances[&step.instance];
            assert!(moved.insert(vm.uuid) && vm.places[0].host == step.from, "{step:?}");
            assert_eq!(self.fault(&records, vm, step.to), None, "{step:?}");
            records.instances.get_mut(&step.instance).unwrap().places[0].host = step.to;
        }
        records
    }

    fn assert_untouched(&self) {
        assert!(self.records.instances.values().all(|vm| self.fleet.instance(vm.uuid) == Some(vm)));
        assert!(self.fleet.hosts().iter().all(|it| it.host == self.records.hosts[&it.host.uuid]));
    }

    /// Whether all of `vms` can leave `hosts`, in this order.
    fn can_empty(&self, records: &Records, vms: &[InstanceId], hosts: &[HostId]) -> bool {
        let Some((vm, rest)) = vms.split_first() else { return true };
        let mut lawful = records.hosts.keys().filter(|to| {
            !hosts.contains(to) && self.fault(records, &records.instances[vm], **to).is_none()
        });
        lawful.any(|to| {
            let mut next = records.clone();
            next.instances.get_mut(vm).unwrap().places[0].host = *to;
            self.can_empty(&next, rest, hosts)
        })
    }
}

fn on(records: &Records, hosts: &[HostId]) -> Vec<InstanceId> {
    records
        .instances
        .values()
        .filter(|vm| hosts.contains(&vm.places[0].host))
        .map(|vm| vm.uuid)
        .collect()
}

fn in_use(records: &Records) -> usize {
    records.instances.values().map(|vm| vm.places[0].host).collect::<BTreeSet<_>>().len()
}

fn clashing_pairs(records: &Records) -> usize {
    let clashes = |a: &Instance, b: &Instance| {
        let levels = records.keeps_away(&a.belonging.project, &b.belonging.project);
        too_close(&levels, &records.hosts[&a.places[0].host], &records.hosts[&b.places[0].host])
    };
    let all = || records.instances.values();
    all().map(|a| all().filter(|b| clashes(a, b)).count()).sum()
}

#[test]
fn a_drain_moves_or_names_every_vm_and_each_step_is_lawful() {
    let (mut moved, mut stuck) = (0, 0);
    for seed in 0..300 {
        let mut world = World::lived_in(seed, 10, 50);
        let hosts: Vec<HostId> = (0..=seed % 3).map(|_| host_id(world.dice.below(10))).collect();

        let Proposal { moves, blocked } =
            moves::drain(&mut world.fleet, &world.constraints, &hosts);

        world.assert_untouched();
        let after = world.after(&moves);
        assert!(
            moves.iter().all(|it| hosts.contains(&it.from) && !hosts.contains(&it.to)),
            "{seed}"
        );
        let named: BTreeSet<_> = blocked.iter().map(|it| it.instance).collect();
        assert_eq!(named, on(&after, &hosts).into_iter().collect(), "{seed}");
        (moved, stuck) = (moved + moves.len(), stuck + blocked.len());
    }
    assert!(moved > 300 && stuck > 50, "{moved} and {stuck}");
}

#[test]
fn a_small_drain_is_whole_whenever_any_assignment_is() {
    let (mut possible, mut impossible) = (0, 0);
    for seed in 0..400 {
        let mut world = World::new(seed);
        (0..4).for_each(|n| world.apply(host(n, "z/r")));
        (0..8 + seed % 8).for_each(|_| _ = world.boot());
        let hosts = [host_id(0)];

        let plan = moves::drain(&mut world.fleet, &world.constraints, &hosts);

        let exists = world.can_empty(&world.records, &on(&world.records, &hosts), &hosts);
        assert_eq!(plan.blocked.is_empty(), exists, "{seed}: {plan:?}");
        *(if exists { &mut possible } else { &mut impossible }) += 1;
    }
    assert!(possible > 50 && impossible > 50, "{possible} and {impossible}");
}

#[test]
fn a_rebalance_keeps_to_its_budget_and_every_move_buys_something() {
    let (mut repairs, mut emptied) = (0, 0);
    for seed in 0..300 {
        let mut world = World::lived_in(seed, 14, 45);
        let budget = world.dice.pick(&[1, 4, 100]);

        let plan = moves::rebalance(&mut world.fleet, &world.constraints, &Goal::ALL, budget);

        world.assert_untouched();
        assert!(plan.moves.len() <= budget, "{seed}");
        let (mut before, mut is_repair) = (world.records.clone(), true);
        for (n, step) in plan.moves.iter().enumerate() {
            let after = world.after(&plan.moves[..=n]);
            is_repair &= step.purpose == Purpose::Repair;
            if is_repair {
                assert!(clashing_pairs(&after) < clashing_pairs(&before), "{seed}: {step:?}");
                repairs += 1;
            } else if step.purpose == Purpose::Consolidate {
                assert!(in_use(&after) <= in_use(&before), "{seed}: {step:?}");
                assert!(on(&world.after(&plan.moves), &[step.from]).is_empty(), "{seed}: {step:?}");
                emptied += in_use(&before) - in_use(&after);
            }
            before = after;
        }
        if plan.blocked.is_empty() {
            assert_eq!(clashing_pairs(&before), 0, "{seed}");
        }
    }
    assert!(repairs > 100 && emptied > 100, "{repairs} and {emptied}");
}

/// Four racks of three hosts, filled until no boot is admitted.
fn full_with(seed: u64, reserve: &Reserve) -> World {
    let mut world = World::new(seed);
    (0..12).for_each(|n| world.apply(host(n, &format!("z/r{}", n / 3))));
    let reserves = vec![reserve.clone()];
    world.apply(Change::Policy(1, Arc::new(Policy { reserves, ..Policy::default() })));
    for n in 0..world.dice.below(4) {
        let kind = world.dice.pick(&[Kind::Alone, Kind::Friends, Kind::Enemies]);
        let level = if kind != Kind::Enemies && world.dice.one_in(3) { "rack" } else { "host" };
        let listed = (kind != Kind::Alone).then(|| project(5));
        let rules = Some(vec![Rule::new(kind, id(level), listed)]);
        world.apply(Change::Rules(Owner::Project(project(n)), rules));
    }
    (0..120).for_each(|_| _ = world.boot());
    world
}

#[test]
fn boots_leave_a_place_for_every_vm_of_any_loss_that_the_reserve_is_for() {
    let hosts = |all: &[usize]| all.iter().map(|n| host_id(*n)).collect::<Vec<_>>();
    let pairs = (0..12).flat_map(|a| (0..a).map(move |b| [a, b]));
    let cases: [(Reserve, Vec<Vec<HostId>>); 3] = [
        (Reserve { hosts: Some(1), ..Reserve::default() }, (0..12).map(|n| hosts(&[n])).collect()),
        (Reserve { hosts: Some(2), ..Reserve::default() }, pairs.map(|it| hosts(&it)).collect()),
        (
            Reserve { one: Some(id("rack")), ..Reserve::default() },
            (0..4).map(|rack| hosts(&[3 * rack, 3 * rack + 1, 3 * rack + 2])).collect(),
        ),
    ];
    for (seed, (reserve, losses)) in (0..25).flat_map(|seed| cases.iter().map(move |it| (seed, it)))
    {
        let mut world = full_with(seed, reserve);

        assert!(world.records.instances.len() > 8, "{seed} {reserve:?}");
        let verdict = &reserve::verdicts(&world.fleet)[0];
        assert_eq!(verdict.state, ReserveState::Kept, "{seed} {verdict:?}");
        for lost in losses {
            let plan = moves::lose(&mut world.fleet, &world.constraints, lost);
            assert_eq!(on(&world.after(&plan.moves), lost), [], "{seed} {reserve:?}: {plan:?}");
        }
    }
}

#[test]
fn a_rebalance_spends_no_reserve() {
    let reserve = Reserve { hosts: Some(2), ..Reserve::default() };
    for seed in 0..60 {
        let mut world = full_with(seed, &reserve);
        let rules = Some(vec![Rule::new(Kind::Alone, id("host"), [])]);
        world.apply(Change::Rules(Owner::Project(project(4)), rules));

        let plan = moves::rebalance(&mut world.fleet, &world.constraints, &Goal::ALL, 100);

        assert!(in_use(&world.after(&plan.moves)) <= 10, "{seed}: {plan:?}");
    }
}
