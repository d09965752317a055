//! The interference maths, and the two terms that use it. All counters here are synthetic.

use std::array::from_fn;
use std::sync::Arc;

use berth_engine::decide::{Request, place};
use berth_engine::fleet::Change;
use berth_engine::ids::{InstanceId, Timestamp};
use berth_engine::interference::slowdown::{Errors, Neighbour, Progress, SlowdownModel};
use berth_engine::interference::*;
use berth_engine::oversell::{HostSample, Signal, Signals};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::cloud::*;

fn near(a: f64, b: f64, within: f64) -> bool {
    (a - b).abs() <= within
}

/// Counters whose eight logarithms are the paper's means, plus `shift`.
fn reading(busy_cores: f64, shift: [f64; 8]) -> Reading {
    let (means, mut events) = (IndexModel::default().means, [1e12; 9]);
    for v in 0..8usize {
        events[v + 1] = events[v.saturating_sub(3)] * (means[v] + shift[v]).exp();
    }
    Reading { busy_cores, faults_per_s: Some(1000.0), events: events.map(Some) }
}

fn series(cpu: &[f64]) -> Series {
    let samples = cpu.iter().map(|&cpu| Indices { cpu, ..Indices::default() }).collect();
    Series { cores: 4, period_s: 5.0, samples }
}

fn model(neighbour: [f64; 4]) -> SlowdownModel {
    SlowdownModel::new(1.0, neighbour)
}

#[test]
fn the_published_weights_give_the_published_loadings_a_score_of_about_one() {
    let model = IndexModel::default();
    let usual = model.indices(&reading(2.0, [0.0; 8]), 8.0).values();
    assert!(usual.iter().zip([0.25, 0.5, 0.5, 0.5]).all(|(a, b)| near(*a, b, 1e-9)), "{usual:?}");
    let loadings = [2.202, 0.179, 2.342, 2.011, 1.315, -0.259, 1.241, 1.483];
    for score in model.scores(&reading(2.0, loadings)) {
        assert!(near(score.unwrap(), 1.0, 0.06), "{score:?}");
    }
    let mut no_llc = reading(2.0, [0.0; 8]);
    no_llc.events[7] = None;
    assert!(matches!(model.scores(&no_llc), [Some(_), None]));
}

#[test]
fn a_learnt_rank_is_the_share_of_values_at_or_below() {
    let faults = |n: i32| f64::from(n - 300).max(0.0).powi(2);
    let learnt = Distribution::of((0..1000).map(faults).collect()).unwrap();
    for n in (300..1000).step_by(7) {
        assert!(near(learnt.rank(faults(n)), f64::from(n) / 1000.0, 0.021), "{n}");
    }
    assert_eq!((learnt.rank(-1.0), learnt.rank(1e9)), (0.0, 1.0));
    assert_eq!(Distribution::of(vec![3.0; 9]), None);
}

#[test]
fn the_factor_fit_recovers_loadings_and_refuses_what_has_none() {
    let mut random = Pcg64Mcg::seed_from_u64(1);
    let mut normal = || (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0;
    let loadings = [2.2, 0.4, 2.3, 2.0, 1.3, -0.3, 1.2, 1.5];
    let row = |_| {
        let factors = [normal(), normal()];
        from_fn(|v| v as f64 + loadings[v] * factors[v / 4] + 0.5 * normal())
    };
    let mut rows: Vec<[f64; 8]> = (0..5000).map(row).collect();
    let fit = cfa::fit(&rows).unwrap();
    for (v, loading) in loadings.into_iter().enumerate() {
        assert!(near(fit.loadings[v], loading, 0.08), "{fit:?}");
        assert!(near(fit.residual_variances[v], 0.25, 0.04), "{fit:?}");
    }
    assert!(fit.rmsea < 0.03);
    assert_eq!(cfa::fit(&rows[..9]), Err(cfa::NoFit::TooFew(9)));
    rows.iter_mut().for_each(|row| row[5] = 2.0 * row[4]);
    assert_eq!(cfa::fit(&rows), Err(cfa::NoFit::Degenerate));
}

#[test]
fn nnls_meets_the_conditions_of_an_optimum_even_with_repeated_columns() {
    for seed in 0..500 {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let row = |_| {
            let mut x: [f64; 9] = from_fn(|_| random.random());
            (x[0], x[7], x[8]) = (1.0, if seed % 2 == 0 { x[1] } else { x[7] }, 0.0);
            (x, x[1] - x[2] + x[3] + random.random::<f64>())
        };
        let rows: Vec<_> = (0..1 + seed % 40).map(row).collect();
        let beta = nnls(&rows);
        let left = |(x, y): &([f64; 9], f64)| y - (0..9).map(|k| x[k] * beta[k]).sum::<f64>();
        for (k, beta) in beta.into_iter().enumerate() {
            let slope: f64 = rows.iter().map(|row| row.0[k] * left(row)).sum();
            assert!(beta >= 0.0 && slope < 1e-6 && (beta == 0.0 || slope > -1e-6), "seed {seed}");
        }
    }
}

#[test]
fn the_best_start_is_the_neighbours_quiet_phase() {
    let (own, other) = (series(&[0.5; 2]), series(&[1.0, 1.0, 0.0, 0.0, 1.0]));
    let (model, once) =
        (model([1.0, 0., 0., 0.]), Neighbour { series: &other, head_start_s: 0.0, repeats: false });
    assert!(near(model.run_time_s(&own, once), 20.0, 1e-6));
    let (delay, time) = model.best_delay(&own, once, 100.0);
    assert!(delay == 10.0 && near(time, 10.0, 1e-6), "{delay} {time}");
    assert_eq!(model.best_delay(&own, once, 5.0).0, 5.0);
    let late = Neighbour { head_start_s: 25.0, ..once };
    assert!(near(model.run_time_s(&own, late), 10.0, 1e-6));
    assert!(near(model.run_time_s(&own, Neighbour { repeats: true, ..late }), 20.0, 1e-6));
}

#[test]
fn measured_slowdowns_and_their_errors_add_up_to_the_run_time() {
    let alone = Progress(vec![(5.0, 100.0), (10.0, 400.0)]);
    let beside = Progress(vec![(5.0, 100.0), (20.0, 400.0)]);
    assert_eq!(beside.slowdowns(&alone, 2), Some(vec![1.0, 3.0]));
    let errors = Errors::of(&[(1.0, 1.5), (3.0, 1.5)]);
    assert_eq!(errors, Errors { mean_error: 0.5, mean_squared_error: 1.25, accuracy: 0.5 });
    assert_eq!(errors.run_time_error_s(10.0), 20.0 - 15.0);
}

fn waiting(waits: &[f64]) -> Option<Expiring<Contention>> {
    let mut smoothed = Smoothed::default();
    for (ago, wait) in (0..waits.len() as i64).rev().zip(waits) {
        let signals = Signals { cpu_wait: Some(*wait), ..Signals::default() };
        smoothed.observe(&HostSample {
            at: Timestamp(NOW.0 - 60 * ago),
            signals,
            ..Default::default()
        });
    }
    smoothed.worth_recording(0.1)
}

#[test]
fn lasting_contention_turns_vms_away_by_default_until_it_expires() {
    assert_eq!(waiting(&[0.0, 0.0, 0.4]), None, "a spike");
    let mut cloud = Cloud::flat(3);
    cloud.run("p", size(1, 2), 0);
    cloud.run("p", size(1, 2), 0);
    cloud.run("p", size(1, 2), 1);
    let request = cloud.request("p", size(1, 2));
    assert_eq!(cloud.best(&request), 0);

    let contention = waiting(&[0.3; 9]);
    assert_eq!(contention.unwrap().value.signal, Signal::CpuWait);
    cloud
        .apply(Change::Climate(host_id(0), Some(Arc::new(Climate { contention, pressure: None }))));
    assert_eq!((cloud.best(&request), place(&cloud.fleet, &request)), (1, Some(host_id(1))));
    let said = notes(&cloud.fleet, &request, Some(host_id(0)), &[]).concat();
    assert!(said.contains("run-queue wait") && said.contains("25%"), "{said}");
    assert_eq!(cloud.best(&Request { now: Timestamp(NOW.0 + 900), ..request }), 0);
}

#[test]
fn prediction_counts_what_a_vm_suffers_and_what_it_causes() {
    let mut cloud = Cloud::flat(2);
    cloud.edit_policy(|policy| {
        policy.interference.predict = true;
        policy.interference.slowdown = Some(model([0.0; 4]));
    });
    let mut profile = |name: &str, misses, sensitivity, attached_to| {
        let mut series = series(&[1.0]);
        series.samples[0].misses = Some(misses);
        let slowdown = Some(model([0.0, 0.0, 0.0, sensitivity]));
        let profile = Profile { series, slowdown, attached_to };
        cloud.apply(Change::Profile(id(name), Some(Arc::new(profile))));
    };
    let none = Attachments::default;
    profile("touchy", 0.0, 1.0, Attachments { projects: [id("db")].into(), ..none() });
    profile("noisy", 1.0, 0.0, Attachments { images: [id("batch")].into(), ..none() });
    // Host 0 has a noisy VM, and host 1 a touchy one.
    let mut measure = |host, project, misses: f64| {
        let vm: InstanceId = cloud.run(project, size(4, 4), host).instance;
        let guests = [(vm, reading(4.0, [0.0, 0.0, 0.0, 0.0, misses, 0.0, 0.0, 0.0]))];
        let pressure =
            Pressure::of(&cloud.fleet, cloud.fleet.host(host_id(host)).unwrap(), &guests);
        let pressure = pressure.map(|pressure| Expiring::measured(pressure, NOW));
        let climate = Climate { contention: None, pressure };
        cloud.apply(Change::Climate(host_id(host), Some(Arc::new(climate))));
    };
    measure(0, "other", 3.0);
    measure(1, "db", -3.0);

    let touchy = cloud.request("db", size(1, 1));
    let noisy = Request { image: Some(id("batch")), ..touchy.clone() };
    let term = |cloud: &Cloud, request: &Request, host| {
        let only = Request { candidates: Some(vec![host_id(host)]), ..request.clone() };
        let terms = cloud.ask(&only).shortlist.remove(0).terms;
        terms.iter().find(|term| term.name == "interference").unwrap().value
    };
    for (request, avoided) in [(&touchy, 0), (&noisy, 1)] {
        assert!(near(term(&cloud, request, avoided), -0.4, 1e-9));
        assert_eq!((term(&cloud, request, 1 - avoided), cloud.best(request)), (0.0, 1 - avoided));
    }
    cloud.apply(Change::Climate(host_id(0), None));
    assert!(notes(&cloud.fleet, &touchy, Some(host_id(0)), &[])[0].contains("has no counters"));
    cloud.edit_policy(|policy| policy.interference.predict = false);
    assert_eq!(term(&cloud, &noisy, 1), 0.0);
}

#[test]
fn one_resident_counts_as_the_neighbour_that_the_model_was_fitted_to() {
    let seen = |misses: f64| slowdown::Observation {
        own: [0.0; 4],
        neighbour: [0.125, 0.0, 0.0, misses],
        slowdown: 1.0 + misses,
    };
    let model = SlowdownModel::fit(&[seen(0.1), seen(0.9)]);
    for (share, slowdown) in [(0.125, 1.9), (0.0625, 1.45)] {
        let mut pressure = Pressure::default();
        pressure.add(share, &Indices { misses: Some(0.9), ..Indices::default() }, &model);
        assert!(near(model.slowdown(&[0.0; 4], &pressure.as_neighbour(&model)), slowdown, 1e-6));
    }
}
