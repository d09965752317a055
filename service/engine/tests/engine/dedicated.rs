//! The cap on locked hosts.

use berth_engine::decide::{Call, GroupPolicy, place, room};
use berth_engine::dedicated::locked;
use berth_engine::fleet::Change;
use berth_engine::isolation::{Kind, Owner, Rule};

use crate::cloud::*;

fn capped(owner: &Owner, level: &str, most: u32) -> Cloud {
    let mut cloud = Cloud::of(&["z/a", "z/a", "z/b", "z/b", "z/b", "z/c"]);
    let rule = Rule { max_hosts: Some(most), ..Rule::new(Kind::Alone, id(level), []) };
    cloud.apply(Change::Group(id("banks"), Some([id("bank"), id("broker")].into())));
    cloud.apply(Change::Rules(owner.clone(), Some(vec![rule])));
    cloud
}

#[test]
fn one_request_with_its_spares_stays_within_the_cap() {
    let mut cloud = capped(&Owner::Project(id("bank")), "host", 2);
    let request = cloud.request("bank", size(1, 8));
    assert_eq!(room(&cloud.fleet, &request).all, 4);
    let decision = cloud.answer(&request, &Call { count: 5, ..call(&request) });
    assert_eq!(
        (shortlist(&decision).len(), decision.unplaced, decision.outranked.len()),
        (2, 1, 4)
    );

    let next = cloud.request("bank", size(1, 8));
    let decision = cloud.ask(&next);
    assert!(decision.shortlist.is_empty() && decision.blocked_by_holds, "{decision:?}");
}

#[test]
fn a_groups_projects_share_its_cap_and_a_host_out_of_service_is_not_counted() {
    let mut cloud = capped(&Owner::Group(id("banks")), "host", 2);
    cloud.run("bank", size(1, 16), 0);
    cloud.run("broker", size(1, 16), 3);
    let request = cloud.request("bank", size(1, 1));
    assert_eq!(
        (reasons(&cloud.ask(&request))[&1], place(&cloud.fleet, &request)),
        ("host_cap", None)
    );
    assert_eq!(cloud.open_to("shop"), [1, 2, 4, 5]);
    cloud.edit_host(3, |host| host.is_down = true);
    assert_eq!(cloud.open_to("bank"), [1, 2, 4, 5]);
}

#[test]
fn a_rule_at_rack_level_locks_whole_racks() {
    let owner = Owner::Project(id("bank"));
    let mut cloud = capped(&owner, "rack", 3);
    assert_eq!(cloud.open_to("bank").len(), 6);
    cloud.run("bank", size(2, 4), 0);
    assert_eq!(cloud.open_to("bank"), [0, 1, 5]);
    let [locks] = &locked(&cloud.fleet, &owner)[..] else { panic!("one rule") };
    assert_eq!((locks.hosts.len(), locks.hosts_in_use, locks.idle_ram_mib), (2, 1, 28.0 * 1024.0));

    // Forced past its cap, it keeps what it has.
    cloud.run("bank", size(2, 4), 2);
    assert_eq!(cloud.open_to("bank"), [0, 1, 2, 3, 4]);
}

#[test]
fn a_multi_create_takes_the_roomier_hosts_if_the_best_would_leave_it_short_of_its_cap() {
    let mut cloud = capped(&Owner::Project(id("bank")), "host", 1);
    cloud.edit_host(0, |host| host.ram_mib.0 = 8 * 1024);
    let request = cloud.request("bank", size(1, 8));
    assert_eq!(shortlist(&cloud.ask(&request)), [0]);

    let decision = cloud.answer(&request, &Call { count: 2, ..call(&request) });

    assert_eq!((shortlist(&decision), decision.unplaced), (vec![1], 0));
}

#[test]
fn a_multi_create_takes_the_rack_that_holds_it_all_if_the_cap_allows_only_one() {
    let mut cloud = capped(&Owner::Project(id("bank")), "rack", 3);
    cloud.apply(Change::Host(host_id(5), None));
    let request = in_group(cloud.request("bank", size(1, 1)), GroupPolicy::AntiAffinity);

    let decision = cloud.answer(&request, &Call { count: 3, ..call(&request) });

    assert_eq!((shortlist(&decision), decision.unplaced), (vec![2, 3, 4], 0));
}
