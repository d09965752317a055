//! The seven heuristics of Caron and Rouzaud-Cornabas, section 3.2, ranking by best fit alone.

use std::collections::BTreeSet;

use berth_engine::decide::Request;
use berth_engine::isolation::Kind;
use berth_engine::score::Weights;
use berth_engine::search::Search::{self, *};

use crate::cloud::*;
use crate::random::SEARCHES;

/// The fullest zone, the fullest rack and the fullest host are in three different places.
fn cloud(search: Search) -> Cloud {
    let hosts = [
        ("z1/r1", 0),
        ("z1/r1", 1),
        ("z1/r2", 5), // the fullest rack
        ("z1/r2", 6),
        ("z1/r3", 7), // the fullest host
        ("z1/r3", 0),
        ("z2/r4", 3), // the fullest zone
        ("z2/r4", 4),
        ("z2/r5", 4),
        ("z2/r5", 5),
    ];
    let mut cloud = Cloud::of(&hosts.map(|(place, _)| place));
    for (host, (_, eighths)) in hosts.into_iter().enumerate() {
        (0..eighths).for_each(|_| _ = cloud.run("other", size(1, 2), host));
    }
    cloud.edit_policy(|policy| {
        (policy.search, policy.weights) = (search, Weights::packing_only(&[("best_fit", 1.0)]));
    });
    cloud
}

/// Every lawful host, best first.
fn order(cloud: &Cloud, request: &Request) -> Vec<usize> {
    let no_spares = berth_engine::decide::Call { spares: 0, ..call(request) };
    let decision = cloud.clone().answer(request, &no_spares);
    shortlist(&decision).into_iter().chain(decision.outranked.into_iter().map(number)).collect()
}

#[test]
fn each_search_lists_hosts_in_its_own_order() {
    let by_host = [4, 3, 2, 9, 7, 8, 6, 1, 0, 5];
    let by_zone = [9, 8, 7, 6, 3, 2, 4, 5, 1, 0];
    let cases = [
        (Ff, "rack", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]),
        (Bf, "rack", by_host),
        (Habfl, "rack", by_host),
        (Habf, "rack", by_zone),
        (Habfls, "rack", by_zone),
        // Best fit starts at the level of the project's widest rule.
        (Habfp, "zone", by_zone),
        (Habfp, "rack", [3, 2, 9, 8, 4, 5, 7, 6, 1, 0]),
        (Habfp, "host", by_host),
    ];
    for (search, level, expected) in cases {
        let mut cloud = cloud(search);
        cloud.rule("p", Kind::Enemies, level, &["absent"]);
        let request = cloud.request("p", size(1, 2));
        assert_eq!(order(&cloud, &request), expected, "{search:?} with a rule at {level}");
    }
}

#[test]
fn shuffled_first_fit_follows_its_seed() {
    let mut cloud = cloud(Ffs);
    let request = cloud.request("p", size(1, 2));
    let best = |seed| cloud.best(&Request { seed, ..request.clone() });
    assert_eq!((0..200).map(best).collect::<BTreeSet<_>>().len(), 10);
    assert!((0..20).all(|seed| best(seed) == best(seed)));
}

#[test]
fn a_walk_backs_up_rather_than_miss_the_only_lawful_host() {
    for search in SEARCHES {
        let mut cloud = cloud(search);
        cloud.rule("p", Kind::Alone, "host", &[]);
        cloud.run("other", size(1, 2), 0);
        let request = cloud.request("p", size(1, 2));
        assert_eq!(berth_engine::decide::place(&cloud.fleet, &request), Some(host_id(5)));
        assert_eq!(order(&cloud, &request), [5], "{search:?}");
    }
}

#[test]
fn a_sorted_walk_goes_first_to_the_branch_that_has_the_application() {
    let mut cloud = cloud(Habf);
    cloud.edit_policy(|policy| {
        policy.weights = Weights::packing_only(&[("best_fit", 1.0), ("application", 0.01)]);
    });
    cloud.run("p", size(1, 2), 1);
    let request = cloud.request("p", size(1, 2));
    assert_eq!(order(&cloud, &request)[..4], [1, 0, 3, 2]);
}
