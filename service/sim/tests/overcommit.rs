//! The closed loop, on small traces whose answers can be worked out.

use std::f64::consts::TAU;

use berth_engine::ids::Timestamp;
use berth_engine::size::{Cores, Mib, Vcpus};
use berth_sim::overcommit::*;
use berth_sim::trace::{Sample, Series, SizeSince, Usage};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

const DAY: i64 = 86_400;
const START: i64 = 1_700_000_100;

/// A VM with 1 GiB for each vCPU, of which it uses a quarter. `share` is of its vCPUs.
fn series(n: usize, vcpus: u32, seconds: i64, mut share: impl FnMut(i64) -> f64) -> Series {
    let sample = |at: i64| {
        let cores = share(at).clamp(0.0, 1.0) * f64::from(vcpus);
        Sample::new(Timestamp(START + at), Some(cores as f32), Some(256.0 * vcpus as f32))
    };
    let (since, ram_mib) = (Timestamp(START), Some(Mib(1024 * vcpus)));
    Series {
        name: format!("vm{n}").parse().unwrap(),
        sizes: vec![SizeSince { since, vcpus: Vcpus(vcpus), ram_mib }],
        samples: (0..seconds).step_by(300).map(sample).collect(),
    }
}

fn grid(vms: impl IntoIterator<Item = Series>) -> Grid {
    Grid::new(&Usage::new(vms.into_iter().collect())).unwrap()
}

fn steady(share: f64) -> Grid {
    grid((0..4).map(|n| series(n, 1, 6 * DAY, |_| share)))
}

/// 60 noisy VMs, which use `1 + swing` times their mean at noon.
fn office(days: i64, swing: f64) -> Vec<Series> {
    let mut random = Pcg32::seed_from_u64(1);
    let vm = |n: usize| {
        let mean = random.random_range(0.05..0.3);
        series(n, 1 << (n % 3), days * DAY, |at| {
            let day = 1.0 - swing * (TAU * at as f64 / DAY as f64).cos();
            mean * day * random.random_range(0.5..1.5)
        })
    };
    (0..60).map(vm).collect()
}

fn setup(hosts: u32) -> Setup {
    Setup { hosts, ..Setup::new(Cores(32), Mib(1 << 22)) }
}

#[test]
fn each_predictor_settles_where_its_definition_says() {
    // VMs use 0.25 of a core. The first three see that and sell all but the last core's worth.
    for (name, low, high) in [
        ("scroogevm", 3.8, 4.0),
        ("nsigma", 3.7, 4.0),
        ("rclike", 3.85, 4.0),
        ("static:2.5", 2.5, 2.5),
        ("borg", 35.0 / 32.0, 35.0 / 32.0),
        ("max", 34.0 / 32.0, 35.0 / 32.0),
        ("doa", 2.5, 3.85),
    ] {
        let cpu = run(&steady(0.25), &setup(2), name.parse().unwrap()).unwrap().cpu;
        assert!((low - 1e-9..=high + 1e-9).contains(&cpu.ratio), "{name}: {cpu:?}");
        assert!((cpu.utilisation.unwrap() - cpu.ratio / 4.0).abs() < 1e-6);
        assert_eq!(cpu.overloaded, Some(0.0), "{name}");
    }
}

#[test]
fn the_best_static_ratio_is_the_last_that_fits() {
    let best = best_static(&steady(0.25), &[setup(1)]).unwrap();
    assert_eq!(best.outcome.cpu.ratio, 4.0);
    let over = run(&steady(0.25), &setup(1), Predictor::Static(4.04)).unwrap();
    assert_eq!(over.cpu.overloaded, Some(1.0));
}

#[test]
fn the_default_keeps_the_risk_on_calm_and_on_daily_load_and_scroogevm_does_not() {
    for swing in [0.0, 0.9] {
        let (grid, mut setup) = (grid(office(14, swing)), setup(8));
        let best = best_static(&grid, std::slice::from_ref(&setup)).unwrap().outcome.cpu.ratio;
        for (per_vm, least) in [(true, 0.85), (false, 0.6)] {
            setup.per_vm_samples = per_vm;
            let cpu = run(&grid, &setup, Predictor::Berth).unwrap().cpu;
            assert!(cpu.overloaded.unwrap() <= 0.01, "{swing} {per_vm}: {cpu:?}");
            assert!(cpu.ratio >= least * best, "{swing} {per_vm}: {cpu:?} against {best}");
        }
        if swing > 0.0 {
            let published = run(&grid, &setup, "scroogevm".parse().unwrap()).unwrap();
            assert!(published.cpu_overloaded() > 0.1);
        }
    }
}

#[test]
fn a_cloud_that_is_first_seen_on_a_weekend_is_not_oversold_for_the_week() {
    let mut vms = office(7, 0.8);
    let mut random = Pcg32::seed_from_u64(2);
    for vm in &mut vms {
        let vcpus = vm.sizes[0].vcpus.0 as f32;
        for sample in &mut vm.samples[..2 * 288] {
            let cores = vcpus * random.random_range(0.01..0.05);
            *sample = Sample::new(sample.time, Some(cores), None);
        }
    }
    let whole = Setup { warm_up_days: 0.0, ..setup(8) };
    let cpu = run(&grid(vms), &whole, Predictor::Berth).unwrap().cpu;
    assert!(cpu.overloaded.unwrap() <= 0.01 && cpu.ratio > 1.5, "{cpu:?}");
}

#[test]
fn a_higher_risk_sells_more() {
    let grid = grid(office(10, 0.3));
    let ratio = |risk| run(&grid, &Setup { risk, ..setup(4) }, Predictor::Berth).unwrap().cpu.ratio;
    assert!(ratio(0.2) > ratio(0.001) * 1.02);
}

#[test]
fn ram_is_oversold_only_when_allowed() {
    let tight = Setup { ram_mib: Mib(32 * 1024), ..setup(2) };
    let ram = |max_ram_ratio| {
        run(&steady(0.05), &Setup { max_ram_ratio, ..tight.clone() }, Predictor::Berth).unwrap().ram
    };
    assert_eq!((ram(1.0).ratio, ram(1.0).utilisation), (1.0, Some(0.25)));
    assert!(ram(4.0).ratio > 1.02 && ram(4.0).overloaded == Some(0.0), "{:?}", ram(4.0));
}

#[test]
fn the_figures_can_be_recounted_from_the_placements() {
    let vms = office(8, 0.9);
    let (grid, setup, predictor) = (grid(vms.clone()), setup(2), Predictor::Static(4.0));
    let mut demand = vec![[0.0f64; 2]; 8 * 288];
    let mut sold = 0.0;
    for stay in placements(&grid, &setup, predictor).unwrap() {
        let vm = vms.iter().find(|vm| vm.name == stay.vm).unwrap();
        for step in ((stay.start.0 - START) / 300).max(3 * 288)..(stay.end.0 - START) / 300 {
            let cores = vm.samples[step as usize].cpu_cores().unwrap();
            demand[step as usize][stay.host as usize] += f64::from(cores);
            sold += f64::from(vm.sizes[0].vcpus);
        }
    }
    let overloaded = demand.as_flattened().iter().filter(|cores| **cores > 32.0).count();
    let (cpu, count) = (run(&grid, &setup, predictor).unwrap().cpu, 2.0 * 5.0 * 288.0);
    assert!(overloaded > 100);
    assert_eq!(cpu.overloaded, Some(overloaded as f64 / count));
    assert!((cpu.ratio - sold / 32.0 / count).abs() < 1e-9);
}

#[test]
fn no_predictor_sees_the_future() {
    let vms = office(4, 0.5);
    let mut changed = vms.clone();
    for sample in changed.iter_mut().flat_map(|vm| &mut vm.samples[3 * 288..]) {
        *sample = Sample::new(sample.time, Some(1.0), Some(1.0));
    }
    let grids = [grid(vms), grid(changed)];
    for predictor in Predictor::ALL {
        let [a, b] = grids.each_ref().map(|grid| {
            let stays = placements(grid, &setup(2), predictor).unwrap().into_iter();
            stays.filter(|stay| stay.start.0 <= START + 3 * DAY).collect::<Vec<_>>()
        });
        assert_eq!(a, b, "{predictor}");
    }
}

#[test]
fn long_vms_stay_five_days_short_ones_replay_and_oversized_ones_are_skipped() {
    let long = series(0, 1, 200 * DAY, |_| 0.0);
    let stays = placements(&grid([long]), &setup(2), Predictor::Static(1.0)).unwrap();
    let mean = stays.iter().map(|stay| stay.end.0 - stay.start.0).sum::<i64>() / stays.len() as i64;
    assert!((4.5..5.3).contains(&(mean as f64 / DAY as f64)), "{mean}");

    // Busy in the first of its three hours, whenever it is admitted.
    let short = series(0, 32, 3 * 3600, |at| f64::from(at < 3600));
    let grid = grid([short, series(1, 33, 6 * DAY, |_| 1.0)]);
    let outcome = run(&grid, &setup(1), Predictor::Static(1.0)).unwrap();
    assert_eq!((outcome.skipped, outcome.cpu.utilisation), (1, Some(1.0 / 3.0)));
    let tiny = Setup { cores: Cores(4), ..setup(1) };
    assert_eq!(run(&grid, &tiny, Predictor::Berth).unwrap_err().field, "host");
}

#[test]
fn scores_tell_waste_from_violations() {
    for trend in [Trend::Rising, Trend::Falling] {
        let score =
            |ratio| scores(&steady(0.25), &setup(1), Predictor::Static(ratio), trend).unwrap();
        let (wasteful, exact, rash) = (score(2.0), score(4.0), score(8.0));
        assert_eq!((exact.mispredictions, exact.violations), (0.0, 0.0));
        assert_eq!((wasteful.violations, rash.mispredictions), (0.0, 0.0));
        assert!(
            rash.violations > 1.0 && (wasteful.mispredictions / rash.violations - 2.0).abs() < 1e-9
        );
        assert_eq!(exact.reductions > 0.0, trend == Trend::Rising);
    }
}

#[test]
fn the_tests_find_changes_injected_into_a_calm_load() {
    let found = detection(&grid(office(7, 0.0)), &setup(2)).unwrap();
    assert_eq!(found.len(), 8);
    for row in found.iter().filter(|row| row.window_samples == 360 && row.test != "p-value") {
        assert!(row.f_score > 0.7, "{row:?}");
    }
}

#[test]
fn predictors_are_named_as_they_are_printed() {
    for predictor in Predictor::ALL {
        assert_eq!(predictor.to_string().parse(), Ok(predictor));
    }
    for bad in ["", "static:0", "static:nan", "borg:2", "scroogevm:x", "nsigma:-1"] {
        assert!(bad.parse::<Predictor>().is_err(), "{bad}");
    }
}
