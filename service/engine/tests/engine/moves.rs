//! Drains and rebalances, case by case.

use berth_engine::decide::{GroupPolicy, GroupTerms};
use berth_engine::fleet::Change;
use berth_engine::ids::{CellId, ServerGroupId, Timestamp};
use berth_engine::isolation::Kind;
use berth_engine::moves::{self, Constraints, Goal, Needs, Proposal, Purpose};
use berth_engine::oversell::{Forecast, Outlook, Resource};

use crate::cloud::*;

fn plain() -> Constraints {
    Constraints::at(NOW)
}

fn routes(plan: &Proposal) -> Vec<(usize, usize)> {
    plan.moves.iter().map(|step| (number(step.from), number(step.to))).collect()
}

fn why(plan: &Proposal) -> Vec<&'static str> {
    plan.blocked.iter().map(|it| it.obstacle.reason()).collect()
}

impl Cloud {
    fn drain(&mut self, constraints: &Constraints) -> Proposal {
        moves::drain(&mut self.fleet, constraints, &[host_id(0)])
    }

    fn rebalance(&mut self, goal: Goal, budget: usize) -> Proposal {
        moves::rebalance(&mut self.fleet, &plain(), &[goal], budget)
    }
}

#[test]
fn a_drain_finds_the_packing_that_largest_first_misses() {
    let mut cloud = Cloud::flat(3);
    _ = [1, 2].map(|host| cloud.run("shop", size(1, 9), host));
    cloud.edit_host(0, |host| host.ram_mib.0 = 32 * 1024);
    _ = [3, 3, 2, 2, 2, 2].map(|gib| cloud.run("shop", size(1, gib), 0));

    assert_eq!(cloud.drain(&plain()).moves.len(), 6);
}

#[test]
fn a_blocked_vm_is_told_what_ruled_out_each_host() {
    let mut cloud = Cloud::of(&["a/r", "a/r", "a/r", "b/s"]);
    cloud.rule("bank", Kind::Alone, "host", &[]);
    cloud.run("shop", size(1, 8), 0);
    cloud.run("bank", size(1, 1), 1);
    cloud.run("shop", size(1, 12), 2);

    let message = cloud.drain(&plain()).blocked[0].obstacle.to_string();

    let parts =
        ["`alone` rule of project bank", "1 host has too little free RAM", "1 host is out of"];
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
    assert_eq!(routes(&cloud.drain(&Constraints { may_cross_fences: true, ..plain() })), [(0, 3)]);
}

#[test]
fn a_vm_goes_only_where_nova_would_take_it() {
    let mut cloud = Cloud::flat(8);
    let vm = cloud.run("shop", size(1, 1), 0).instance;
    let mut constraints = plain();
    for n in (0..8).filter(|n| *n != 6) {
        cloud.edit_host(n, |host| _ = host.traits.insert(id("CUSTOM_GOLD")));
    }
    for n in (0..8).filter(|n| *n != 5) {
        cloud.edit_host(n, |host| host.hypervisor_version = 2);
    }
    constraints.vms.insert(vm, Needs { traits: [id("CUSTOM_GOLD")].into(), ..Needs::default() });
    cloud.edit_host(1, |host| host.is_down = true);
    cloud.edit_host(2, |host| host.aggregates = [id("gpu")].into());
    constraints.fences.insert(id("gpu"));
    constraints.cells.extend([0, 3].map(|n| (host_id(n), CellId::numbered(n as u64))));
    constraints.failed.insert((host_id(0), host_id(4)));

    assert_eq!(routes(&cloud.drain(&constraints)), [(0, 7)]);
    cloud.run("shop", size(1, 16), 7);
    assert_eq!(why(&cloud.drain(&constraints)), ["no_host"]);
}

#[test]
fn vms_that_must_stay_are_named_and_the_rest_move() {
    let mut cloud = Cloud::flat(2);
    let [kept, busy, _] = ["shop"; 3].map(|project| cloud.run(project, size(1, 1), 0));
    cloud.run("pets", size(1, 1), 0);
    cloud.edit_policy(|policy| {
        policy.plans.keep_instances.insert(kept.instance);
        policy.plans.keep_projects.insert(id("pets"));
    });
    cloud.answer(&busy, &move_call(1));

    let plan = cloud.drain(&plain());

    assert_eq!((routes(&plan), why(&plan)), (vec![(0, 1)], vec!["kept", "busy", "kept"]));
}

#[test]
fn a_repair_moves_whichever_side_is_smaller_or_can_move() {
    let mut cloud = Cloud::flat(3);
    _ = ["bank", "bank", "bank", "shop", "mall"].map(|project| cloud.run(project, size(1, 1), 0));
    cloud.rule("bank", Kind::Alone, "host", &[]);

    assert_eq!(routes(&cloud.rebalance(Goal::Repair, 10)), [(0, 1); 2]);
    assert_eq!(why(&cloud.rebalance(Goal::Repair, 1)), ["budget"]);
    cloud.edit_policy(|policy| policy.plans.keep_projects = [id("shop")].into());
    let plan = cloud.rebalance(Goal::Repair, 10);
    assert_eq!(routes(&plan), [(0, 1); 3]);

    let gain = moves::gain(&mut cloud.fleet, &plain(), &plan.moves, &[]);
    assert_eq!((gain.before.violations, gain.after.violations, gain.after.hosts_in_use), (1, 0, 2));
}

#[test]
fn only_measured_overload_is_relieved_and_by_the_least_that_is_enough() {
    let mut cloud = Cloud::flat(2);
    let [_, enough, _, _] =
        [(1, 1), (3, 2), (4, 4), (8, 4)].map(|(cpus, gib)| cloud.run("shop", size(cpus, gib), 0));
    assert_eq!(cloud.rebalance(Goal::Relieve, 10).moves, []);

    let measured = |peak| {
        let cpu = Forecast { peak, covers_until: Timestamp(NOW.0 + 1), ..Forecast::default() };
        Change::Outlook(host_id(0), Some(Outlook { cpu, ..Outlook::default() }))
    };
    cloud.apply(measured(9.6));
    let plan = cloud.rebalance(Goal::Relieve, 10);
    assert_eq!(plan.moves.iter().map(|step| step.instance).collect::<Vec<_>>(), [enough.instance]);
    let gain = moves::gain(&mut cloud.fleet.clone(), &plain(), &plan.moves, &[]);
    assert_eq!((gain.before.overloaded_hosts, gain.after.overloaded_hosts), (1, 0));

    cloud.apply(measured(4.0));
    assert_eq!(cloud.rebalance(Goal::Relieve, 10).moves, []);
    let distressed = [(host_id(0), Resource::Cpu)].into_iter().collect();
    let plan =
        moves::rebalance(&mut cloud.fleet, &Constraints { distressed, ..plain() }, &Goal::ALL, 10);
    assert_eq!(plan.moves.iter().map(|step| step.purpose).collect::<Vec<_>>(), [Purpose::Relieve]);
}

#[test]
fn the_hosts_that_take_fewest_moves_are_emptied_first() {
    let mut cloud = Cloud::flat(4);
    _ = [0, 0, 0, 1, 2, 2].map(|host| cloud.run("shop", size(1, 2), host));

    assert_eq!(routes(&cloud.rebalance(Goal::Consolidate, 2)).len(), 1);
    let plan = cloud.rebalance(Goal::Consolidate, 3);
    assert_eq!(routes(&plan), [(1, 0), (2, 0), (2, 0)]);
}

#[test]
fn emptying_a_host_brings_no_soft_anti_affinity_group_together() {
    let mut cloud = Cloud::flat(2);
    let members = [0, 1].map(|host| cloud.run("shop", size(1, 1), host).instance);
    let terms = GroupTerms {
        policy: GroupPolicy::SoftAntiAffinity,
        max_per_host: 1,
        members: members.into(),
    };
    let needs = Needs { group: Some((ServerGroupId::numbered(1), terms)), ..Needs::default() };
    let constraints =
        Constraints { vms: members.map(|vm| (vm, needs.clone())).into_iter().collect(), ..plain() };

    assert_eq!(moves::rebalance(&mut cloud.fleet, &constraints, &Goal::ALL, 10).moves, []);
    assert_eq!(routes(&cloud.drain(&constraints)), [(0, 1)]);
}

#[test]
fn a_step_is_checked_against_the_fleet_as_it_is_now() {
    let mut cloud = Cloud::flat(2);
    cloud.run("shop", size(1, 1), 0);
    let step = cloud.drain(&plain()).moves[0];
    assert_eq!(moves::check(&cloud.fleet, &plain(), &step), Ok(()));

    cloud.rule("bank", Kind::Alone, "host", &[]);
    let boot = cloud.request("bank", size(1, 1));
    cloud.answer(&boot, &call(&boot));
    assert!(moves::check(&cloud.fleet, &plain(), &step).unwrap_err().may_pass());
    cloud.settle(&boot, 1);
    assert!(!moves::check(&cloud.fleet, &plain(), &step).unwrap_err().may_pass());
}

#[test]
fn a_move_to_empty_a_host_is_dropped_once_it_would_overload_another() {
    let mut cloud = Cloud::flat(2);
    _ = [0, 0, 1].map(|host| cloud.run("shop", size(1, 1), host));
    let step = cloud.rebalance(Goal::Consolidate, 5).moves[0];
    assert_eq!(moves::check(&cloud.fleet, &plain(), &step), Ok(()));

    cloud.run("shop", size(6, 1), 0);

    assert_eq!(moves::check(&cloud.fleet, &plain(), &step), Err(moves::Obstacle::NoGain));
}
