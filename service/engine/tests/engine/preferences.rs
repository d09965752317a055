//! What Nova's weighers did besides spreading. Each must outvote packing, in every search.

use std::collections::BTreeMap;

use berth_engine::decide::{GroupPolicy, HostFacts, Request};
use berth_engine::ids::{CellId, Timestamp};
use berth_engine::score::Weights;

use crate::cloud::*;
use crate::random::SEARCHES;

/// Two hosts that a fresh request could tell apart only by how full they are. `arrange` gives it a
/// reason to avoid the one that it would have taken.
fn avoids(arrange: impl Fn(&mut Cloud, Request, usize) -> Request) {
    for search in SEARCHES {
        let mut cloud = Cloud::flat(2);
        cloud.edit_policy(|policy| policy.search = search);
        cloud.run("other", size(3, 6), 0);
        cloud.run("other", size(1, 2), 1);
        let request = cloud.request("p", size(1, 2));
        let favourite = cloud.best(&request);
        let request = arrange(&mut cloud, request, favourite);
        assert_eq!(shortlist(&cloud.ask(&request))[0], 1 - favourite, "{search:?}");
    }
}

fn told(request: Request, host: usize, facts: HostFacts) -> Request {
    Request { facts: Some(BTreeMap::from([(host_id(host), facts)])), ..request }
}

fn with_member(cloud: &mut Cloud, request: Request, policy: GroupPolicy, on: usize) -> Request {
    let member = in_group(cloud.request("p", size(1, 2)), policy);
    cloud.settle(&member, on);
    in_group(request, policy)
}

#[test]
fn soft_anti_affinity() {
    avoids(|cloud, request, host| with_member(cloud, request, GroupPolicy::SoftAntiAffinity, host));
}

#[test]
fn soft_affinity() {
    avoids(|cloud, request, host| with_member(cloud, request, GroupPolicy::SoftAffinity, 1 - host));
}

#[test]
fn builds_that_would_queue() {
    avoids(|_, request, host| told(request, host, HostFacts { builds: 90, ..Default::default() }));
}

#[test]
fn a_failed_build() {
    let facts = HostFacts { failed_builds: 1, ..Default::default() };
    avoids(|_, request, host| told(request, host, facts));
}

#[test]
fn pci_hosts_are_kept_for_pci_guests() {
    let facts = HostFacts { pci_devices: 2, ..Default::default() };
    avoids(|_, request, host| told(request, host, facts));
}

#[test]
fn a_move_keeps_to_its_own_cell() {
    let [own, other] = [1, 2].map(|n| Some(CellId::numbered(n)));
    avoids(|_, request, host| {
        let request = Request { cell: own, source_cell: own, ..request };
        told(request, host, HostFacts { cell: other, ..Default::default() })
    });
}

#[test]
fn a_host_past_its_forecast_ranks_last() {
    avoids(|cloud, request, host| {
        cloud.run("other", size(8, 1), host);
        request
    });
}

#[test]
fn past_the_forecast_the_least_loaded_comes_first() {
    let mut cloud = Cloud::flat(3);
    for (host, vcpus) in [20, 10, 15].into_iter().enumerate() {
        cloud.run("other", size(vcpus, 1), host);
    }
    let request = cloud.request("p", size(1, 1));
    assert_eq!(shortlist(&cloud.ask(&request)), [1, 2, 0]);
}

#[test]
fn a_failure_fades_and_another_revives_it() {
    let mut cloud = Cloud::flat(2);
    cloud.run("other", size(4, 8), 0);
    let mut best_after = |seconds, failed_builds| {
        let request = Request { now: Timestamp(NOW.0 + seconds), ..cloud.request("p", size(1, 2)) };
        let decision =
            cloud.ask(&told(request, 0, HostFacts { failed_builds, ..Default::default() }));
        cloud.fleet.apply(decision.lessons.clone());
        shortlist(&decision)[0]
    };
    let history = [(0, 1), (60, 1), (86_400, 1), (86_460, 2), (86_470, 0)];
    assert_eq!(history.map(|(seconds, failed)| best_after(seconds, failed)), [1, 1, 0, 1, 0]);
}

#[test]
fn of_two_equal_hosts_the_newer_hypervisor_wins() {
    let mut cloud = Cloud::flat(2);
    cloud.edit_host(1, |host| host.hypervisor_version = 9_000_000);
    let request = cloud.request("p", size(1, 2));
    assert_eq!(cloud.best(&request), 1);
}

#[test]
fn an_application_is_the_hint_else_the_server_group_else_the_project() {
    let mut cloud = Cloud::of(&["z/r1", "z/r2", "z/r3", "z/r4"]);
    cloud.edit_policy(|policy| {
        policy.weights = Weights::packing_only(&[("application", 1.0), ("server_group", 0.0)]);
    });
    let kinds = [(false, None), (true, None), (true, Some("web"))];
    for pass in ["settle", "ask"] {
        for (host, (grouped, hint)) in (1..).zip(kinds) {
            let plain = cloud.request("p", size(1, 2));
            let mut vm = if grouped { in_group(plain, GroupPolicy::SoftAffinity) } else { plain };
            vm.belonging.application = hint.map(id);
            match pass {
                "settle" => cloud.settle(&vm, host),
                _ => assert_eq!(cloud.best(&vm), host),
            }
        }
    }
}
