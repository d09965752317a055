//! HeteroScore, against the paper's algorithms written out host by host.

use std::sync::Arc;

use berth_engine::exposure::{Encoding, ExposurePolicy, LabelTable, Measure};
use berth_engine::host::Host;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::cloud::*;

const DIGITS: [&str; 8] = ["", "1", "2", "3", "4", "5", "6", "7"];

/// Each host's values, where 0 is a missing one.
type Hosts = Vec<Vec<usize>>;

fn table(hosts: &Hosts, shown: &[usize]) -> LabelTable {
    let mut table = LabelTable::new(hosts.len());
    for label in shown {
        let values = hosts.iter().map(|host| Some(DIGITS[host[*label]]).filter(|v| !v.is_empty()));
        table.add(id(&format!("l{label:02}")), values).unwrap();
    }
    table
}

fn random_hosts(hosts: usize, labels: usize, missing: f64, random: &mut Pcg64Mcg) -> Hosts {
    let values: Vec<usize> = (0..labels).map(|_| random.random_range(2..=5)).collect();
    let mut cell =
        |most: &usize| random.random_range(1..=*most) * usize::from(!random.random_bool(missing));
    (0..hosts).map(|_| values.iter().map(&mut cell).collect()).collect()
}

fn mean(points: Vec<Vec<f64>>) -> Vec<f64> {
    let along = |k: usize| points.iter().map(|point| point[k]).sum::<f64>() / points.len() as f64;
    (0..points[0].len()).map(along).collect()
}

fn by_the_paper(hosts: &Hosts, shown: &[usize], measure: Measure) -> f64 {
    let has = |k: usize, value: usize| hosts.iter().any(|host| host[k] == value);
    let shown: Vec<usize> = shown.iter().copied().filter(|k| (1..8).any(|v| has(*k, v))).collect();
    let trivial = |k: usize, value: usize| match measure.encoding {
        Encoding::Ordinal => vec![(1..=value).filter(|v| has(k, *v)).count() as f64],
        Encoding::OneHot => (1..8).map(|v| f64::from(v == value)).collect(),
    };
    let above = |a: &Vec<usize>, b: &Vec<usize>| {
        shown.iter().any(|k| a[*k] != b[*k]) && shown.iter().all(|k| a[*k] == b[*k] || a[*k] == 0)
    };
    let leaves: Vec<_> = hosts.iter().filter(|a| !hosts.iter().any(|b| above(a, b))).collect();
    let as_leaf = |host: &Vec<usize>, k: usize| match host[k] {
        0 => mean(hosts.iter().filter(|h| h[k] > 0).map(|h| trivial(k, h[k])).collect()),
        value => trivial(k, value),
    };
    let point = |host: &Vec<usize>| -> Vec<f64> {
        let own: Vec<_> = leaves.iter().filter(|leaf| above(host, leaf)).collect();
        let along = |k: &usize| match host[*k] == 0 && !own.is_empty() {
            true => mean(own.iter().map(|leaf| as_leaf(leaf, *k)).collect()),
            false => as_leaf(host, *k),
        };
        shown.iter().flat_map(along).collect()
    };
    let points: Vec<Vec<f64>> = hosts.iter().map(point).collect();
    let apart = |a: &Vec<f64>, b: &Vec<f64>| {
        a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>()
            > measure.threshold.powi(2) + 1e-9
    };
    let pairs = points.iter().map(|a| points.iter().filter(|b| apart(a, b)).count()).sum::<usize>();
    pairs as f64 / points.len().pow(2) as f64
}

#[test]
fn the_score_is_that_of_comparing_every_pair() {
    for seed in 0..200 {
        let random = &mut Pcg64Mcg::seed_from_u64(seed);
        let shown: Vec<usize> = (0..random.random_range(1..=5)).collect();
        let missing = [0.0, 0.2, 0.6][seed as usize % 3];
        let hosts = random_hosts(random.random_range(1..40), shown.len(), missing, random);
        let encoding = [Encoding::Ordinal, Encoding::OneHot][seed as usize % 2];
        let threshold = [0.0, 0.5, 1.0, 1.0, 1.5, 2.0, 3.0][seed as usize % 7];
        let measure = Measure { threshold, encoding, ..Measure::default() };
        let (found, expected) = (
            table(&hosts, &shown).heteroscore(measure).unwrap(),
            by_the_paper(&hosts, &shown, measure),
        );
        assert!((found - expected).abs() < 1e-12, "seed {seed}: {found} against {expected}");
    }
}

#[test]
fn no_cheaper_set_of_labels_gets_under_the_target() {
    for seed in 0..30 {
        let random = &mut Pcg64Mcg::seed_from_u64(seed);
        let hosts = random_hosts(25, 5, [0.0, 0.2][seed as usize % 2], random);
        let costs: Vec<f64> = (0..5).map(|_| f64::from(random.random_range(1..5))).collect();
        let named = costs.iter().enumerate().map(|(k, cost)| (id(&format!("l{k:02}")), *cost));
        let policy = ExposurePolicy { costs: named.collect(), ..ExposurePolicy::default() };
        let measure = Measure { target: 0.7, ..Measure::default() };
        let cost_if_enough = |hidden: usize| {
            let shown: Vec<usize> = (0..5).filter(|k| hidden >> k & 1 == 0).collect();
            let cost = (0..5).filter(|k| !shown.contains(k)).map(|k| costs[k]).sum::<f64>();
            (by_the_paper(&hosts, &shown, measure) < 0.7).then_some(cost)
        };
        let least = (0..32).filter_map(cost_if_enough).fold(f64::MAX, f64::min);
        let found = table(&hosts, &[0, 1, 2, 3, 4]).exposure(measure, &policy).unwrap();
        assert!(found.hide.cheapest && found.hide.heteroscore < 0.7, "seed {seed}");
        assert_eq!(found.hide.cost, least, "seed {seed}");
        assert!((found.labels.iter().map(|label| label.share).sum::<f64>() - 1.0).abs() < 1e-6);
    }
}

#[test]
fn many_labels_get_advice_that_is_enough_and_says_that_it_may_not_be_the_cheapest() {
    let hosts = random_hosts(300, 20, 0.0, &mut Pcg64Mcg::seed_from_u64(1));
    let all: Vec<usize> = (0..20).collect();
    let found =
        table(&hosts, &all).exposure(Measure::default(), &ExposurePolicy::default()).unwrap();
    let is_shown = |k: &usize| !found.hide.labels.contains(&id(&format!("l{k:02}")));
    let shown: Vec<usize> = all.into_iter().filter(is_shown).collect();
    let left = by_the_paper(&hosts, &shown, Measure::default());
    assert!(shown.len() > 1 && left < 0.9 && !found.hide.cheapest, "{found:?}");
}

#[test]
fn a_cloud_is_measured_by_what_tenants_can_select() {
    let host = |n: usize| {
        let mut host = host(n, &format!("z/r{n}"));
        host.traits.insert(id("HW_CPU_X86_SSE"));
        host.traits.extend((n < 2).then(|| id("CUSTOM_SSD")));
        host.traits.extend((n == 4).then(|| id("COMPUTE_STATUS_DISABLED")));
        host.metadata.insert(id("berth:rack"), [id(&format!("r{n}"))].into());
        Arc::new(host)
    };
    let table = LabelTable::of(&(0..5).map(host).collect::<Vec<Arc<Host>>>()).unwrap();
    assert_eq!(table.labels().map(|label| label.as_str()).collect::<Vec<_>>(), ["CUSTOM_SSD"]);
    assert_eq!(table.heteroscore(Measure { threshold: 0.0, ..Measure::default() }), Ok(0.5));
}
