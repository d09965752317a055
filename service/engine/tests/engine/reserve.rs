//! The failure reserve, evacuations and emergencies, case by case.

use berth_engine::decide::{Call, Request, place};
use berth_engine::host::DISABLED;
use berth_engine::ids::Timestamp;
use berth_engine::isolation::Kind;
use berth_engine::moves::{self, Constraints, Goal};
use berth_engine::oversell::Mode;
use berth_engine::policy::Policy;
use berth_engine::recovery::Emergency;
use berth_engine::reserve::{self, ReserveState, Shortfall};
use serde_json::{Value, json};

use crate::cloud::*;

impl Cloud {
    fn reserve(&mut self, reserve: Value) {
        self.edit_policy(|policy| policy.reserves = vec![serde_json::from_value(reserve).unwrap()]);
    }

    fn state(&self) -> (ReserveState, Option<Shortfall>) {
        let verdict = &reserve::verdicts(&self.fleet)[0];
        (verdict.state, verdict.shortfall)
    }

    /// Boots VMs of 4 GiB until one is refused, and counts them.
    fn fill(&mut self, project: &str) -> usize {
        let boot = |_: &usize| {
            let request = self.request(project, size(1, 4));
            place(&self.fleet, &request).map(|host| self.settle(&request, number(host))).is_some()
        };
        (0..).take_while(boot).count()
    }

    /// Where Berth would send a VM that Nova is moving off its host.
    fn send(&mut self, vm: &Request, nth: u64) -> Option<usize> {
        let source = self.fleet.instance(vm.instance).unwrap().places[0].host;
        let others =
            self.fleet.hosts().iter().filter(|it| it.host.uuid != source && !it.host.is_down);
        let request =
            Request { candidates: Some(others.map(|it| it.host.uuid).collect()), ..vm.clone() };
        shortlist(&self.answer(&request, &Call { spares: 0, ..move_call(nth) })).first().copied()
    }
}

#[test]
fn boots_cannot_spend_a_reserve_and_evacuations_and_drains_can() {
    let mut cloud = Cloud::flat(3);
    cloud.reserve(json!({"hosts": 1}));
    let vm = cloud.run("shop", size(1, 4), 0);

    assert_eq!(cloud.fill("shop"), 7);
    let boot = cloud.request("shop", size(1, 4));
    assert_eq!(reasons(&cloud.ask(&boot))[&2], "reserve");
    assert_eq!((cloud.state(), cloud.send(&vm, 1)), ((ReserveState::Kept, None), None));

    let (mut dead, mut drained) = (cloud.clone(), cloud);
    dead.edit_host(0, |host| host.is_down = true);
    drained.edit_host(0, |host| _ = host.traits.insert(id(DISABLED)));
    assert_eq!([dead.send(&vm, 2), drained.send(&vm, 2)], [Some(2); 2]);
    assert_eq!(dead.state(), (ReserveState::Lost, Some(Shortfall::Room)));
}

#[test]
fn a_boot_may_have_any_empty_host_while_another_keeps_the_reserve() {
    let mut cloud = Cloud::flat(3);
    cloud.reserve(json!({"hosts": 1}));
    for n in 0..3 {
        let boot =
            Request { candidates: Some(vec![host_id(n)]), ..cloud.request("shop", size(1, 1)) };
        assert_eq!(shortlist(&cloud.ask(&boot)), [n]);
    }
    let many = cloud.request("shop", size(1, 16));
    assert_eq!(cloud.answer(&many, &Call { count: 3, ..call(&many) }).unplaced, 1);
}

#[test]
fn each_zone_or_the_named_aggregate_keeps_its_own() {
    let mut cloud = Cloud::of(&["a/r", "a/r", "b/s", "b/s", "b/s"]);
    _ = [2, 3].map(|n| cloud.edit_host(n, |host| host.aggregates = [id("gpu")].into()));
    for (scope, boots) in
        [(json!({}), 12), (json!({"zone": "a"}), 16), (json!({"aggregate": "gpu"}), 16)]
    {
        let (mut cloud, mut reserve) = (cloud.clone(), scope.clone());
        reserve["hosts"] = 1.into();
        cloud.reserve(reserve);
        assert_eq!(cloud.fill("shop"), boots, "{scope}");
    }
}

#[test]
fn a_reserve_that_no_standby_could_keep_is_lost_and_stops_no_boot() {
    for reserve in
        [json!({"one": "rack"}), json!({"hosts": 2}), json!({"zone": "typo", "hosts": 1})]
    {
        let mut cloud = Cloud::flat(2);
        cloud.reserve(reserve);
        assert_eq!((cloud.state().1, cloud.fill("shop")), (Some(Shortfall::Hosts), 8));
    }
}

#[test]
fn a_spread_cloud_keeps_the_room_and_a_rebalance_gathers_it() {
    let mut cloud = Cloud::flat(4);
    _ = [0, 0, 1, 1, 2, 2, 3, 3].map(|host| cloud.run("shop", size(1, 4), host));
    cloud.reserve(json!({"hosts": 1}));

    assert_eq!((cloud.fill("shop"), cloud.state()), (4, (ReserveState::Scattered, None)));

    let plan = moves::rebalance(&mut cloud.fleet, &Constraints::at(NOW), &Goal::ALL, 10);
    moves::carry_out(&mut cloud.fleet, &plan.moves, NOW);
    assert_eq!((plan.moves.len(), cloud.state()), (2, (ReserveState::Kept, None)));
}

#[test]
fn room_is_no_reserve_for_an_alone_project_or_a_large_vm() {
    let mut cloud = Cloud::flat(4);
    _ = [1, 2, 3].map(|host| cloud.run("shop", size(1, 8), host));
    cloud.reserve(json!({"hosts": 1}));
    let mut large = cloud.clone();

    cloud.run("bank", size(1, 1), 0);
    assert_eq!(cloud.state(), (ReserveState::Scattered, None));
    cloud.rule("bank", Kind::Alone, "host", &[]);
    assert_eq!(cloud.state().1, Some(Shortfall::EmptyHosts));
    large.run("shop", size(1, 12), 0);
    assert_eq!(large.state().1, Some(Shortfall::Fragments));
}

#[test]
fn a_bad_reserve_is_refused_by_its_field() {
    for (reserve, field) in [
        (json!({}), "hosts"),
        (json!({"hosts": 0}), "hosts"),
        (json!({"hosts": 1, "one": "rack"}), "hosts"),
        (json!({"one": "row"}), "one"),
        (json!({"one": "host"}), "one"),
        (json!({"one": "zone"}), "one"),
    ] {
        let policy: Policy = serde_json::from_value(json!({"reserves": [reserve]})).unwrap();
        assert_eq!(policy.validate().unwrap_err().field, format!("reserves[0].{field}"));
    }
}

#[test]
fn evacuations_spread_and_leave_the_last_empty_host_to_the_project_that_needs_it() {
    let mut cloud = Cloud::flat(6);
    // Neither these nor those of the open pool would be of any use to it.
    (6..30).for_each(|n| cloud.apply(host(n, if n < 18 { "far/s" } else { "z/open" })));
    (18..30).for_each(|n| cloud.edit_host(n, |host| host.aggregates = [id("open")].into()));
    cloud.edit_policy(|policy| policy.open_pool = Some(id("open")));
    cloud.rule("bank", Kind::Alone, "host", &[]);
    let shop = [0; 12].map(|host| cloud.run("shop", size(1, 1), host));
    let bank = cloud.run("bank", size(1, 1), 1);
    _ = [(2, 3), (3, 1)].map(|(host, gib)| cloud.run("shop", size(1, gib), host));
    _ = [0, 1].map(|n| cloud.edit_host(n, |host| host.is_down = true));

    let sent: Vec<usize> = (0..).zip(&shop).map(|(n, vm)| cloud.send(vm, n).unwrap()).collect();

    let queues = [2, 3, 4, 5].map(|host| sent.iter().filter(|to| **to == host).count());
    assert!(queues.iter().all(|queue| *queue <= 6) && queues[3] == 0, "{queues:?}");
    assert_eq!(queues.iter().sum::<usize>(), 12);
    assert!(cloud.send(&bank, 99).is_some());
}

#[test]
fn an_emergency_lifts_the_cpu_forecast_for_displaced_vms_until_it_expires_and_nothing_else() {
    let mut cloud = Cloud::flat(3);
    cloud.rule("bank", Kind::Alone, "host", &[]);
    cloud.run("bank", size(1, 1), 1);
    cloud.run("shop", size(8, 8), 2);
    let [small, large, pooled] =
        [size(2, 2), size(2, 9), level(size(2, 2), 1)].map(|size| cloud.run("shop", size, 0));
    cloud.edit_host(0, |host| host.is_down = true);
    cloud.edit_policy(|policy| policy.ratios.mode = Mode::Apply);
    assert_eq!(cloud.send(&small, 1), None);

    let until = Timestamp(NOW.0 + 60);
    cloud.edit_policy(|policy| policy.emergency = Some(Emergency { until, reason: id("fire") }));

    assert_eq!(cloud.send(&Request { now: until, ..small.clone() }, 2), None);
    assert_eq!(
        [cloud.send(&large, 3), cloud.send(&small, 4), cloud.send(&pooled, 5)],
        [None, Some(2), Some(2)]
    );
    let boot = cloud.request("shop", size(1, 1));
    assert_eq!(reasons(&cloud.ask(&boot))[&2], "cpu");
}

#[test]
fn the_open_pool_is_no_standby() {
    let mut cloud = Cloud::flat(3);
    cloud.edit_host(2, |host| host.aggregates = [id("open")].into());
    cloud.edit_policy(|policy| policy.open_pool = Some(id("open")));
    cloud.rule("bank", Kind::Alone, "host", &[]);
    cloud.run("bank", size(1, 1), 0);
    cloud.reserve(json!({"hosts": 1}));

    assert_eq!(reserve::verdicts(&cloud.fleet)[0].standby, [host_id(1)]);
    cloud.run("shop", size(1, 1), 1);
    assert_eq!(cloud.state().0, ReserveState::Lost);
}

#[test]
fn a_repair_that_frees_no_room_for_others_leaves_a_scattered_reserve_alone() {
    let mut cloud = Cloud::flat(3);
    _ = [("bank", 0), ("shop", 0), ("shop", 1), ("shop", 2)]
        .map(|(project, host)| cloud.run(project, size(1, 8), host));
    cloud.rule("bank", Kind::Alone, "host", &[]);
    assert_eq!(moves::repair(&mut cloud.fleet, &Constraints::at(NOW), 5).moves.len(), 1);

    cloud.reserve(json!({"hosts": 1}));

    assert_eq!(moves::repair(&mut cloud.fleet, &Constraints::at(NOW), 5).moves, []);
}

#[test]
fn an_empty_host_is_no_reserve_for_a_project_whose_enemy_is_in_its_rack() {
    let mut cloud = Cloud::of(&["z/a", "z/b", "z/b"]);
    cloud.run("coke", size(1, 4), 0);
    cloud.run("pepsi", size(1, 4), 1);
    cloud.reserve(json!({"hosts": 1}));
    assert_eq!(cloud.state(), (ReserveState::Kept, None));

    cloud.rule("pepsi", Kind::Enemies, "rack", &["coke"]);
    assert_eq!(cloud.state(), (ReserveState::Lost, Some(Shortfall::Enemies)));
    assert_eq!(moves::lose(&mut cloud.fleet, &Constraints::at(NOW), &[host_id(0)]).moves, []);

    cloud.apply(host(3, "z/a"));
    assert_eq!(cloud.state().1, None);
}

#[test]
fn small_evacuations_leave_the_only_hole_that_a_larger_vm_fits() {
    let mut cloud = Cloud::flat(4);
    let small = [0; 4].map(|host| cloud.run("shop", size(1, 2), host));
    let large = cloud.run("shop", size(1, 8), 0);
    _ = [(1, 8), (2, 10), (3, 10)].map(|(host, gib)| cloud.run("shop", size(1, gib), host));
    cloud.edit_host(0, |host| host.is_down = true);

    let sent: Vec<_> = (0..).zip(&small).map(|(n, vm)| cloud.send(vm, n).unwrap()).collect();

    assert!(!sent.contains(&1), "{sent:?}");
    assert_eq!(cloud.send(&large, 9), Some(1));
}
