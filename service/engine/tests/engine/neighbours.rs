//! Preferred labels, the defences against co-location and seeking, and the allocation strategies.

use std::collections::BTreeSet;

use berth_engine::decide::{Call, Request, place};
use berth_engine::exposure::Key;
use berth_engine::fleet::Change;
use berth_engine::ids::Timestamp;
use berth_engine::instance::{Instance, Place};
use berth_engine::moves::{self, Constraints, Goal};
use berth_engine::policy::Policy;
use berth_engine::search::Search;
use berth_engine::seeking::{self, Class, Defence};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::cloud::*;

/// The even hosts have the trait `NEW`, and the last has `gpu=a100`.
fn labelled(hosts: usize) -> Cloud {
    let mut cloud = Cloud::flat(hosts);
    (0..hosts)
        .step_by(2)
        .for_each(|n| cloud.edit_host(n, |host| _ = host.traits.insert(id("NEW"))));
    cloud.edit_host(hosts - 1, |host| _ = host.metadata.insert(id("gpu"), [id("a100")].into()));
    cloud
}

fn preferring(cloud: &mut Cloud, project: &str, label: &str, value: &str) -> Request {
    let prefer = [(id(label), value.split(',').map(id).collect())].into();
    Request { prefer, ..cloud.request(project, size(1, 1)) }
}

fn boot(cloud: &mut Cloud, project: &str) -> (Request, usize) {
    let request = cloud.request(project, size(1, 1));
    let host = cloud.best(&request);
    cloud.settle(&request, host);
    (request, host)
}

#[test]
fn a_preference_outweighs_packing_but_not_the_forecast_and_refuses_nothing() {
    let mut cloud = labelled(4);
    cloud.run("other", size(1, 1), 0);
    for (label, value, host) in
        [("gpu", "v100,a100", 3), ("NEW", "false", 1), ("gpu", "none", 0), ("no", "such", 0)]
    {
        let request = preferring(&mut cloud, "p", label, value);
        assert_eq!(cloud.best(&request), host, "{label}={value}");
    }
    cloud.run("other", size(8, 1), 3);
    let request = preferring(&mut cloud, "p", "gpu", "a100");
    assert_eq!(cloud.best(&request), 0);
}

#[test]
fn a_tenant_cannot_prefer_a_rack() {
    let mut cloud = labelled(4);
    cloud.edit_host(2, |host| _ = host.metadata.insert(id("berth:rack"), [id("r9")].into()));
    let request = preferring(&mut cloud, "p", "berth:rack", "r9");
    assert_eq!(cloud.best(&request), 0);
}

#[test]
fn a_label_is_hidden_by_its_chance_and_no_retry_draws_again() {
    let mut cloud = labelled(4);
    for (chance, expected) in [(0.0, 0..=0), (0.3, 90..=150), (1.0, 400..=400)] {
        cloud.edit_policy(|policy| _ = policy.exposure.hide.insert(id("gpu"), chance));
        let mut is_hidden = |project: usize| {
            let request = preferring(&mut cloud, &format!("p{project}"), "gpu", "a100");
            let decision =
                cloud.ask(&Request { seed: request.instance.0.as_u128() as u64, ..request });
            let hidden = decision.steered.preferences[0].hidden;
            assert_eq!(shortlist(&decision)[0], if hidden { 0 } else { 3 });
            hidden
        };
        let draws: Vec<bool> = (0..400).map(&mut is_hidden).collect();
        assert!(expected.contains(&draws.iter().filter(|hidden| **hidden).count()), "{chance}");
        assert_eq!((0..400).map(&mut is_hidden).collect::<Vec<_>>(), draws);
    }
    let required = Request {
        candidates: Some(vec![host_id(3)]),
        ..preferring(&mut cloud, "p", "gpu", "a100")
    };
    assert_eq!(shortlist(&cloud.ask(&required)), [3]);
}

#[test]
fn the_keyed_choice_keeps_to_near_best_hosts_and_follows_the_key() {
    let mut cloud = Cloud::flat(12);
    (0..6).for_each(|host| _ = cloud.run("other", size(1, 1), host));
    cloud.edit_policy(|policy| policy.weights.set("keyed_choice", 0.1));
    let mut choices = |key: u128| -> Vec<usize> {
        cloud.fleet.set_key(Key::new(key));
        let choice = |project| {
            let request = cloud.request(&format!("p{project}"), size(1, 1));
            cloud.best(&request)
        };
        (0..100).map(choice).collect()
    };
    let first = choices(1);
    assert_eq!(first.iter().copied().collect::<BTreeSet<_>>(), (0..6).collect());
    assert_eq!(choices(1), first);
    assert_ne!(choices(2), first);
    assert_eq!(format!("{:?}", Key::new(7)), "Key(secret)");
}

#[test]
fn lanes_keep_apart_from_the_hold_on_and_give_way_in_a_full_cloud() {
    let mut cloud = Cloud::flat(2);
    cloud.edit_policy(|policy| policy.exposure.lanes = 1000);
    let victim = cloud.request("victim", size(1, 1));
    assert_eq!(shortlist(&cloud.answer(&victim, &call(&victim)))[0], 0);
    assert_eq!(boot(&mut cloud, "attacker").1, 1);
    assert_eq!(boot(&mut cloud, "attacker").1, 1);
    assert_eq!(boot(&mut cloud, "victim").1, 0);
    assert_eq!(cloud.open_to("third"), [0, 1]);
}

#[test]
fn neither_a_spare_nor_a_tidier_fleet_mixes_lanes() {
    let mut cloud = Cloud::flat(30);
    cloud.run("victim", size(1, 1), 0);
    cloud.run("attacker", size(1, 1), 1);
    let outcome = |cloud: &mut Cloud| {
        let request = cloud.request("attacker", size(1, 1));
        let goals = [Goal::Consolidate];
        let plan = moves::rebalance(&mut cloud.fleet.clone(), &Constraints::at(NOW), &goals, 10);
        (shortlist(&cloud.ask(&request)).contains(&0), plan.moves.len())
    };
    assert_eq!(outcome(&mut cloud), (true, 1));
    cloud.edit_policy(|policy| policy.exposure.lanes = 1000);
    assert_eq!(outcome(&mut cloud), (false, 0));
}

#[test]
fn hardening_keeps_what_is_stricter_and_a_misspelt_label_is_named() {
    let mut policy = Policy::default();
    policy.exposure.lanes = 100;
    policy.exposure.hide = [(id("*"), 1.0), (id("gpu"), 0.0), (id("gpus"), 1.0)].into();
    policy.seeking.label = Some(id("gpu"));
    assert_eq!(policy.clone().hardened().exposure, policy.exposure);
    assert_eq!(policy.unknown_labels(&labelled(2).fleet), ["exposure.hide.gpus", "seeking.better"]);
}

#[test]
fn lapsed_records_go_when_a_new_one_comes() {
    let mut cloud = watched(Defence::Off);
    lived(&mut cloud, "gone", 1, 8 * 86_400, Some(200));
    let vm = cloud.run("new", size(1, 1), 1);
    let changes = seeking::observe(&cloud.fleet, &[Change::Instance(vm.instance, None)], NOW);
    assert_eq!((changes.len(), &changes[0]), (2, &Change::Launches(id("gone"), None)));
}

#[test]
fn a_newcomer_keeps_other_projects_off_its_host_for_a_while() {
    let mut cloud = Cloud::flat(3);
    cloud.edit_policy(|policy| policy.weights.set("newcomer", 1.0));
    lived(&mut cloud, "old", 0, 9000, None);
    lived(&mut cloud, "old", 1, 9000, None);
    assert_eq!([boot(&mut cloud, "victim").1, boot(&mut cloud, "victim").1], [0, 0]);
    let copy = cloud.request("attacker", size(1, 1));
    assert_eq!(cloud.best(&copy), 1);
    assert_eq!(cloud.best(&Request { now: Timestamp(NOW.0 + 3600), ..copy }), 0);
}

#[test]
fn the_quick_search_finds_the_shortlists_first_host_under_any_steering() {
    for seed in 0..60 {
        let random = &mut Pcg64Mcg::seed_from_u64(seed);
        let mut cloud = labelled(12);
        (0..12).for_each(|n| {
            cloud.edit_host(n, |host| {
                _ = host.domains.insert(id("zone"), [id(&format!("z{}", n / 4))].into())
            })
        });
        cloud.edit_policy(|policy| {
            policy.exposure.lanes = random.random_range(1..4);
            policy.weights.set("keyed_choice", [0.0, 0.2][random.random_range(0..2)]);
            policy.seeking.label = Some(id("NEW"));
            policy.seeking.defence =
                [Defence::Off, Defence::Share, Defence::Project][random.random_range(0..3)];
            policy.search =
                Search::ALLOCATIONS.get(seed as usize % 20).copied().unwrap_or_default();
        });
        for step in 0..60 {
            let mut request = preferring(&mut cloud, &format!("p{}", step % 7), "gpu", "a100");
            request.prefer.retain(|_, _| random.random_bool(0.5));
            (request.seed, request.size) = (step, size(random.random_range(1..4), 2).into());
            let host = cloud.best(&request);
            assert_eq!(
                place(&cloud.fleet, &request),
                Some(host_id(host)),
                "seed {seed}, step {step}"
            );
            cloud.settle(&request, host);
        }
    }
}

#[test]
fn each_allocation_strategy_picks_its_cluster_and_then_its_host() {
    let mut cloud = Cloud::of(&["a/", "a/", "b/", "b/", "c/", "c/"]);
    for (host, vcpus) in [(0, 2), (1, 1), (2, 1), (4, 3), (5, 4)] {
        cloud.run("other", level(size(vcpus, 1), 1), host);
    }
    let request = cloud.request("p", size(1, 1));
    let mut picks = |search| -> Vec<usize> {
        cloud.edit_policy(|policy| policy.search = search);
        (0..90).map(|seed| cloud.best(&Request { seed, ..request.clone() })).collect()
    };
    let set = |picks: Vec<usize>| {
        picks.into_iter().collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    assert_eq!(set(picks(Search::RandRand)), [0, 1, 2, 3, 4, 5]);
    assert_eq!(set(picks(Search::RandMcf)), [1, 3, 4]);
    assert_eq!(set(picks(Search::LffRand)), [2, 3]);
    assert_eq!(set(picks(Search::LffMcf)), [3]);
    assert!(picks(Search::RrRand).iter().enumerate().all(|(turn, host)| host / 2 == turn % 3));
    assert_eq!(picks(Search::RrMcf)[..4], [1, 3, 4, 1]);
    let three = Call { count: 3, spares: 0, ..call(&request) };
    assert_eq!(shortlist(&cloud.answer(&request, &three)), [1, 3, 4]);
}

fn watched(defence: Defence) -> Cloud {
    let mut cloud = labelled(8);
    cloud.edit_policy(|policy| {
        (policy.seeking.label, policy.seeking.defence) = (Some(id("NEW")), defence)
    });
    cloud
}

/// A VM that came `ago_s` ago, and was deleted after `life_s` if that is given.
fn lived(cloud: &mut Cloud, project: &str, host: usize, ago_s: i64, life_s: Option<i64>) {
    let (request, since) = (cloud.request(project, size(1, 1)), Timestamp(NOW.0 - ago_s));
    let place = Place { host: host_id(host), size: request.size, since };
    cloud.apply(Instance::new(request.instance, request.belonging, place));
    if let Some(life_s) = life_s {
        let mut changes = vec![Change::Instance(request.instance, None)];
        changes.extend(seeking::observe(&cloud.fleet, &changes, Timestamp(since.0 + life_s)));
        cloud.fleet.apply(changes);
    }
}

#[test]
fn only_short_lives_that_follow_the_class_mark_a_seeker() {
    let mut cloud = watched(Defence::Seekers);
    for n in 1..=8 {
        lived(&mut cloud, "seeker", 1, n * 600, Some(200));
        lived(&mut cloud, "seeker", 0, n * 600, None);
        (0..2).for_each(|host| lived(&mut cloud, "churner", host, n * 600, Some(200)));
        // One job of many VMs is one witness.
        lived(&mut cloud, "batch", 1, 600, Some(200));
        lived(&mut cloud, "batch", 2, 600, None);
    }
    let records = seeking::survey(&cloud.fleet, NOW);
    let found: Vec<_> =
        records.iter().map(|record| (record.project.as_str(), record.seeking)).collect();
    assert_eq!(found, [("seeker", true), ("batch", false), ("churner", false)]);
    // Eight of sixteen end at once, all of one class: 4 over chance, with a variance of 16/15.
    assert!((records[0].evidence - 15f64.sqrt()).abs() < 1e-9);
    assert_eq!(seeking::survey(&cloud.fleet, Timestamp(NOW.0 + 8 * 86_400)), []);

    cloud.run("other", size(1, 1), 4);
    let [seeker, churner] = ["seeker", "churner"].map(|project| cloud.request(project, size(1, 1)));
    assert_eq!(cloud.ask(&seeker).steered.hardware.unwrap().class, Class::Ordinary);
    assert_eq!((cloud.best(&seeker) % 2, cloud.best(&churner)), (1, 4));
}

#[test]
fn retrying_changes_neither_a_projects_share_nor_its_class() {
    let mut cloud = watched(Defence::Share);
    let booted: Vec<_> = (0..10).map(|_| boot(&mut cloud, "p")).collect();
    let (better, mut worse): (Vec<_>, Vec<_>) =
        booted.into_iter().partition(|(_, host)| host % 2 == 0);
    assert_eq!(better.len(), 5);
    for _ in 0..20 {
        cloud.apply(Change::Instance(worse.remove(0).0.instance, None));
        worse.push(boot(&mut cloud, "p"));
        assert_eq!(worse[4].1 % 2, 1);
    }

    let lucky = |project: &usize| {
        let mut cloud = watched(Defence::Project);
        let project = format!("p{project}");
        let class = boot(&mut cloud, &project).1 % 2;
        let again = preferring(&mut cloud, &project, "NEW", ["false", "true"][class]);
        assert_eq!(cloud.best(&again) % 2, class);
        class == 0
    };
    assert!((35..=65).contains(&(0..100).filter(lucky).count()));
}
