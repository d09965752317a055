//! A shortlist must not fail where the full list would have served.

use std::collections::BTreeMap;

use berth_engine::decide::GroupPolicy::{Affinity, AntiAffinity};
use berth_engine::decide::{Call, HostFacts, Pause, Request};
use berth_engine::fleet::Change;
use berth_engine::ids::{CellId, HostId, InstanceId};
use berth_engine::isolation::Kind;

use crate::cloud::*;

/// Nova's N+1 rounds, each offered only what the one before left and each taking its first host.
/// Gives the VMs on each host used, in falling order, and the alternates.
fn multi_create(cloud: &mut Cloud, first: &Request, count: u32) -> Option<(Vec<u32>, usize)> {
    let (mut request, mut placed) = (first.clone(), BTreeMap::<HostId, u32>::new());
    for round in 0..=count {
        let nth = u64::from(round.min(count - 1));
        request.instance = InstanceId::numbered(500 + nth);
        let told = (round > 0).then(|| placed.clone());
        let decision =
            cloud.answer(&request, &Call { count: count - round, placed: told, ..call(first) });
        let hosts: Vec<HostId> = decision.shortlist.iter().map(|choice| choice.host).collect();
        if round == count {
            assert!(hosts.iter().all(|host| !placed.contains_key(host)));
            let mut counts: Vec<u32> = placed.into_values().collect();
            counts.sort_by(|a, b| b.cmp(a));
            return Some((counts, hosts.len()));
        }
        *placed.entry(*hosts.first()?).or_default() += 1;
        request.candidates = Some(hosts);
    }
    None
}

#[test]
fn a_multi_create_gets_through_all_its_rounds() {
    type Tweak = fn(Request) -> Request;
    let plain: Tweak = |request| request;
    let together: Tweak = |request| in_group(request, Affinity);
    let apart: Tweak = |request| in_group(request, AntiAffinity);
    let two_to_a_host: Tweak = |request| {
        let mut request = in_group(request, AntiAffinity);
        request.group.as_mut().unwrap().max_per_host = 2;
        request
    };
    let numa: Tweak = |request| Request { one_per_host: true, ..request };
    let cases: [(&str, _, Tweak, u32, Option<&[u32]>); 12] = [
        ("one host", size(1, 2), plain, 5, Some(&[5])),
        ("the whole fleet", size(2, 4), plain, 24, Some(&[4; 6])),
        ("one too many", size(2, 4), plain, 25, None),
        ("disk-bound", disk(size(1, 1), 50), plain, 12, Some(&[2; 6])),
        ("a level pool", level(size(4, 1), 1), plain, 5, Some(&[2, 2, 1])),
        ("affinity", size(2, 4), together, 4, Some(&[4])),
        ("affinity, too large", size(2, 4), together, 5, None),
        ("anti-affinity", size(1, 1), apart, 6, Some(&[1; 6])),
        ("anti-affinity, too many", size(1, 1), apart, 7, None),
        ("two to a host", size(1, 1), two_to_a_host, 12, Some(&[2; 6])),
        ("NUMA", size(1, 1), numa, 4, Some(&[1; 4])),
        ("NUMA, doubling up last", size(1, 1), numa, 7, Some(&[2, 1, 1, 1, 1, 1])),
    ];
    for (case, size, tweak, count, expected) in cases {
        let mut cloud = Cloud::flat(6);
        let request = tweak(cloud.request("p", size));
        let outcome = multi_create(&mut cloud, &request, count);
        assert_eq!(outcome.as_ref().map(|(counts, _)| &counts[..]), expected, "{case}");
    }
}

#[test]
fn a_multi_create_has_one_hold_and_alternates_for_all_its_instances() {
    let mut cloud = Cloud::flat(6);
    let request = cloud.request("p", size(1, 2));
    assert_eq!(multi_create(&mut cloud, &request, 3), Some((vec![3], 2)));
    let [hold] = cloud.fleet.holds().collect::<Vec<_>>()[..] else { panic!("not one hold") };
    assert_eq!(hold.instances.len(), 3);
    assert_eq!(hold.slots.iter().map(|slot| slot.most).collect::<Vec<_>>(), [3, 3, 3]);
}

#[test]
fn a_spare_has_the_cores_for_all_that_placement_could_ever_let_in() {
    // RAM keeps a third retry off host 1 only for as long as its resident stays.
    let mut cloud = Cloud::flat(2);
    cloud.run("p", level(size(1, 8), 1), 1);
    let request = cloud.request("p", level(size(2, 4), 1));
    let placed = Some([(host_id(0), 4)].into());
    let decision = cloud.answer(&request, &Call { count: 0, placed, ..call(&request) });
    assert_eq!(decision.shortlist, []);
}

#[test]
fn hard_affinity_passes_over_a_better_host_that_cannot_take_all() {
    let mut cloud = Cloud::flat(2);
    cloud.run("p", size(4, 8), 0);
    let request = in_group(cloud.request("p", size(2, 4)), Affinity);
    let decision = cloud.answer(&request, &Call { count: 3, ..call(&request) });
    assert_eq!((shortlist(&decision), reasons(&decision)), (vec![1], [(0, "ram")].into()));
}

/// Requests that arrive together: each pauses if asked to, and none has ended when the last comes.
fn burst(cloud: &mut Cloud, requests: &[Request]) -> Vec<Vec<usize>> {
    let mut shortlists = Vec::new();
    let mut pausing = Vec::new();
    for request in requests {
        let call = Call { pause: Pause::Possible, waiting: pausing.len() as u32, ..call(request) };
        if cloud.clone().answer(request, &call).worth_a_pause {
            pausing.push(request);
        } else {
            shortlists.push(shortlist(&cloud.answer(request, &call)));
        }
    }
    while let Some(request) = pausing.pop() {
        let call = Call { pause: Pause::Taken, waiting: pausing.len() as u32, ..call(request) };
        shortlists.push(shortlist(&cloud.answer(request, &call)));
    }
    shortlists.sort();
    shortlists
}

fn one_host_each(hosts: usize) -> Vec<Vec<usize>> {
    (0..hosts).map(|host| vec![host]).collect()
}

#[test]
fn eight_alone_projects_at_once_get_eight_hosts_or_racks() {
    let racks: Vec<String> = (0..8).map(|n| format!("z/r{n}")).collect();
    for level in ["host", "rack"] {
        let mut cloud = Cloud::of(&racks.iter().map(String::as_str).collect::<Vec<_>>());
        let requests = racks.iter().map(|project| {
            cloud.rule(project, Kind::Alone, level, &[]);
            cloud.request(project, size(1, 1))
        });
        let requests: Vec<Request> = requests.collect();
        assert_eq!(burst(&mut cloud, &requests), one_host_each(8), "{level}");
    }
}

#[test]
fn concurrent_boots_that_need_every_host_all_get_one() {
    let mut cloud = Cloud::flat(6);
    let large = [(); 6].map(|()| cloud.request("p", disk(size(1, 1), 90)));
    assert_eq!(burst(&mut cloud.clone(), &large), one_host_each(6));
    let apart = [(); 6].map(|()| in_group(cloud.request("p", size(1, 1)), AntiAffinity));
    assert_eq!(burst(&mut cloud, &apart), one_host_each(6));
}

#[test]
fn concurrent_members_of_an_affinity_group_follow_the_first() {
    let mut cloud = Cloud::flat(6);
    let members = [(); 4].map(|()| in_group(cloud.request("p", size(1, 1)), Affinity));
    assert_eq!(burst(&mut cloud, &members), [[0]; 4]);
}

#[test]
fn a_member_waits_to_see_where_one_with_spares_lands() {
    let mut cloud = Cloud::flat(3);
    let [first, second] = [(); 2].map(|()| in_group(cloud.request("p", size(1, 1)), Affinity));
    assert_eq!(burst(&mut cloud, std::slice::from_ref(&first)), [[0, 1, 2]]);
    assert!(cloud.ask(&second).blocked_by_holds);
    cloud.settle(&first, 2);
    assert_eq!(shortlist(&cloud.ask(&second)), [2]);
}

#[test]
fn a_scarce_spare_is_taken_after_a_pause_in_which_nobody_came() {
    let cases = [
        // hosts, pause, others waiting, spares given, worth a pause
        (3, Pause::Possible, 0, 0, true),
        (3, Pause::Taken, 0, 2, false),
        (3, Pause::Taken, 1, 0, false),
        (3, Pause::Possible, 1, 0, false),
        (100, Pause::Possible, 1, 2, false),
    ];
    for (hosts, pause, waiting, given, worth_a_pause) in cases {
        let mut cloud = Cloud::flat(hosts);
        let request = cloud.request("p", size(2, 4));
        let decision = cloud.answer(&request, &Call { pause, waiting, ..call(&request) });
        let outcome = (spares(&decision).len(), decision.worth_a_pause);
        assert_eq!(outcome, (given, worth_a_pause), "{hosts} hosts, {pause:?}, {waiting} waiting");
    }
}

#[test]
fn spares_block_as_few_as_they_can() {
    let mut cloud = Cloud::flat(40);
    for (project, eighths, host) in [("p", 6, 0), ("other", 5, 1), ("p", 1, 2)] {
        cloud.run(project, size(eighths, 2 * eighths), host);
    }
    let request = cloud.request("p", size(1, 2));
    for (wanted, hosts) in [(0, &[0][..]), (1, &[0, 2]), (2, &[0, 1, 2]), (3, &[0, 1, 2, 3])] {
        let call = Call { spares: wanted, ..call(&request) };
        let mut given = shortlist(&cloud.clone().answer(&request, &call));
        given.sort();
        assert_eq!(given, hosts);
    }
}

#[test]
fn spares_are_in_the_first_choices_cell_and_not_failing() {
    let mut cloud = Cloud::flat(40);
    let mut request = cloud.request("p", size(1, 2));
    let elsewhere = HostFacts { cell: Some(CellId::numbered(2)), ..Default::default() };
    let failing = HostFacts { failed_builds: 1, ..Default::default() };
    request.cell = Some(CellId::numbered(1));
    request.facts = Some([(host_id(1), elsewhere), (host_id(2), failing)].into());
    cloud.run("p", size(1, 2), 2);
    assert_eq!(shortlist(&cloud.ask(&request)), [0, 3, 4]);
}

#[test]
fn a_hold_counts_on_every_shortlisted_host_until_it_ends() {
    for (rule, size) in [(true, size(1, 1)), (false, size(1, 9))] {
        let mut cloud = Cloud::flat(3);
        if rule {
            cloud.rule("first", Kind::Alone, "host", &[]);
        }
        let [first, second] = ["first", "second"].map(|p| cloud.request(p, size.clone()));
        assert_eq!(burst(&mut cloud, std::slice::from_ref(&first)), [[0, 1, 2]]);
        let blocked = cloud.ask(&second);
        assert_eq!(reasons(&blocked), [0, 1, 2].map(|host| (host, "held")).into());
        assert!(blocked.blocked_by_holds && blocked.hold.is_none());

        cloud.settle(&first, 1);
        assert_ne!(reasons(&cloud.ask(&second))[&1], "held", "no wait would free host 1");
        cloud.apply(Change::Hold(call(&first).id, None));
        assert_eq!(reasons(&cloud.ask(&second)).into_keys().collect::<Vec<_>>(), [1]);
    }
}

#[test]
fn a_repeated_call_is_not_blocked_by_its_own_hold_and_only_widens_it() {
    let mut cloud = Cloud::flat(2);
    let mut request = cloud.request("p", size(1, 16));
    let call = Call { spares: 0, ..move_call(1) };
    assert_eq!(shortlist(&cloud.answer(&request, &call)), [0]);
    assert_eq!(shortlist(&cloud.answer(&request, &call)), [0]);
    request.candidates = Some(vec![host_id(1)]);
    assert_eq!(shortlist(&cloud.answer(&request, &call)), [1]);
    assert_eq!(cloud.fleet.holds().len(), 1);
    assert!(cloud.open_to("other").is_empty());
}

#[test]
fn a_move_does_not_wait_for_the_hold_of_the_vms_own_boot() {
    let mut cloud = Cloud::flat(2);
    let mut request = in_group(cloud.request("p", size(1, 16)), AntiAffinity);
    assert_eq!(burst(&mut cloud, std::slice::from_ref(&request)), [[0, 1]]);
    request.candidates = Some(vec![host_id(1)]);
    assert_eq!(shortlist(&cloud.answer(&request, &move_call(1))), [1]);
}

#[test]
fn a_spare_that_a_member_has_left_stays_held_for_its_siblings() {
    let mut cloud = Cloud::flat(3);
    let mut request = in_group(cloud.request("p", size(1, 1)), AntiAffinity);
    assert_eq!(multi_create(&mut cloud, &request, 2), Some((vec![1, 1], 1)));
    // Last seen on the spare, it has since gone elsewhere and now asks to move back.
    request.instance = InstanceId::numbered(500);
    cloud.settle(&request, 2);
    request.candidates = Some(vec![host_id(2)]);
    assert_eq!(reasons(&cloud.answer(&request, &move_call(1))), [(2, "held")].into());
}

#[test]
fn a_lone_member_of_an_affinity_group_is_not_kept_from_the_host_it_moved_to() {
    let mut cloud = Cloud::flat(1);
    let request = in_group(cloud.request("p", size(1, 1)), Affinity);
    cloud.answer(&request, &move_call(1));
    cloud.settle(&request, 0);
    assert_eq!(shortlist(&cloud.ask(&request)), [0]);
}

#[test]
fn a_vm_that_is_seen_while_its_hold_is_open_counts_once() {
    let mut cloud = Cloud::flat(1);
    let [first, second] = [(); 2].map(|()| cloud.request("p", size(1, 8)));
    cloud.answer(&first, &call(&first));
    cloud.settle(&first, 0);
    assert_eq!(shortlist(&cloud.ask(&second)), [0]);
}

#[test]
fn only_offered_hosts_are_judged_and_an_unknown_one_is_named() {
    let mut cloud = Cloud::flat(3);
    let mut request = cloud.request("p", size(1, 1));
    request.candidates = Some([2, 7, 2].map(host_id).into());
    let decision = cloud.ask(&request);
    assert_eq!((shortlist(&decision), reasons(&decision)), (vec![2], [(7, "unknown_host")].into()));
}
