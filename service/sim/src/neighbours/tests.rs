//! The studies, at sizes that take a moment.

use berth_engine::policy::Policy;
use berth_engine::search::Search;
use berth_engine::seeking::Defence;

use super::exposure::{self, Scheduler};
use super::seeking::{self, Case, Mix, Strategy};
use crate::pack::HostShape;

#[test]
fn the_hardened_policy_foils_an_attack_that_works_on_the_default() {
    let study =
        exposure::Study { shape: HostShape::new(32, 128), attacks: 200, delay_s: 0, seed: 1 };
    let schedulers = [
        Scheduler::nova(),
        Scheduler::berth("default", Policy::default()),
        Scheduler::berth("hardened", Policy::default().hardened()),
    ];
    let rows = study.by_labels(100, &schedulers, &()).unwrap();
    let ([nova, ..], [.., plain_nova, default, hardened]) = (&rows[..], &rows[..]) else {
        panic!("{rows:?}")
    };
    assert!(nova.heteroscore > 0.98 && plain_nova.heteroscore == 0.0);
    assert!(nova.rates.one_vm > 3.0 * plain_nova.rates.one_vm, "{rows:?}");
    assert!(
        default.rates.one_vm > 0.05 && default.rates.ten_vms >= default.rates.one_vm,
        "{default:?}"
    );
    assert!(hardened.rates.one_vm < default.rates.one_vm / 5.0, "{hardened:?}");
    assert_eq!((default.rates.attacks, default.rates.refused), (200, 0));
}

fn seek(
    strategy: Strategy,
    allocation: Search,
    defence: Defence,
    jobs_a_project: usize,
) -> seeking::Row {
    let mixes = vec![Mix::Minority, Mix::Majority, Mix::Dominant];
    let study = seeking::Study {
        mixes,
        slots: 900,
        jobs: 400,
        jobs_a_project,
        patience_s: 1800,
        seeds: 1..2,
    };
    study.run(&[Case { strategy, allocation, defence, load: 50 }], &|| ()).remove(0)
}

#[test]
fn seeking_pays_until_each_project_has_one_class() {
    let normal = seek(Strategy::Normal, Search::RandRand, Defence::Off, 1);
    assert_eq!((normal.mean_cost, normal.request_growth), (0.0, 1.0));
    for strategy in [Strategy::Moderate, Strategy::CollaborativeGreedy] {
        let open = seek(strategy, Search::RandRand, Defence::Off, 1);
        assert!(open.gain > 30.0 && open.mean_cost > 0.0 && open.request_growth > 1.0, "{open:?}");
    }
    // The same tenants draw the same classes, so what seeking adds can be seen without noise.
    let [honest, greedy] = [Strategy::Normal, Strategy::Greedy]
        .map(|s| seek(s, Search::RandRand, Defence::Project, 1));
    assert!((greedy.seekers_better - honest.seekers_better).abs() < 0.01, "{greedy:?} {honest:?}");
}

#[test]
fn seekers_who_come_back_are_caught_and_honest_tenants_are_not() {
    let row = seek(Strategy::Moderate, Search::RandRand, Defence::Off, 10);
    assert!(row.caught > 0.7 && row.false_alarms == 0.0, "{row:?}");
}
