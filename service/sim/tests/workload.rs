//! CloudFactory: what is generated follows its model, and analysing it gives the model back.

use std::collections::BTreeMap;

use berth_engine::ids::Timestamp;
use berth_engine::size::{CpuLevel, Mib, Vcpus};
use berth_sim::DAY_S;
use berth_sim::trace::{Lifecycle, Sample, Series, SizeSince, Usage};
use berth_sim::workload::periodicity::Detector;
use berth_sim::workload::{
    BUILT_IN, Cpu, Flavor, Model, Profile, Recipe, Spread, Workload, analyze, write_script,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn built_in(name: &str) -> Model {
    Model::built_in(name).unwrap()
}

fn traces(model: &Model, recipe: &Recipe, step_s: u32) -> (Lifecycle, Usage) {
    let workload = Workload::generate(model, recipe).unwrap();
    let usage = Usage::new(workload.usage(step_s).unwrap().collect());
    (workload.lifecycle, usage)
}

fn around(centre: f64, width: f64) -> Spread {
    Spread { min: centre - width, max: centre + width, average: Some(centre) }
}

fn profile(share: f64, rates: [f64; 2], [mean, p95]: [Spread; 2], periodic: f64) -> Profile {
    Profile {
        name: "test".parse().unwrap(),
        share,
        arrivals_per_day: rates[0],
        departures_per_day: rates[1],
        cpu: Some(Cpu { mean_pct: mean, p95_pct: p95, periodic }),
        ram_peak_pct: Some(around(60.0, 10.0)),
    }
}

fn shares<K: Ord>(flavors: &[Flavor], key: impl Fn(&Flavor) -> K) -> BTreeMap<K, f64> {
    let mut shares = BTreeMap::new();
    flavors.iter().for_each(|flavor| *shares.entry(key(flavor)).or_default() += flavor.share);
    shares
}

#[track_caller]
fn assert_near(what: &str, found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{what}: {found}, expected {expected}");
}

#[track_caller]
fn assert_same_model(found: &Model, given: &Model) {
    let size = |flavor: &Flavor| (flavor.vcpus, flavor.ram_mib);
    let sizes = shares(&found.flavors, size);
    for (size, share) in shares(&given.flavors, size) {
        assert_near("flavor", sizes.get(&size).copied().unwrap_or(0.0), share, 0.025);
    }
    assert_eq!(found.profiles.len(), given.profiles.len());
    for (found, given) in found.profiles.iter().zip(&given.profiles) {
        assert_near("share", found.share, given.share, 0.04);
        let rate = |what, found, given| assert_near(what, found, given, 0.015 + 0.15 * given);
        rate("arrivals", found.arrivals_per_day, given.arrivals_per_day);
        rate("departures", found.departures_per_day, given.departures_per_day);
        let (found, given) = (found.cpu.unwrap(), given.cpu.unwrap());
        assert_near("mean", found.mean_pct.centre(), given.mean_pct.centre(), 5.0);
        assert_near("p95", found.p95_pct.centre(), given.p95_pct.centre(), 5.0);
        assert_near("periodic", found.periodic, given.periodic, 0.02 + 0.3 * given.periodic);
    }
}

#[test]
fn analysing_a_built_in_workload_gives_back_the_published_figures() {
    for name in BUILT_IN {
        let (lifecycle, usage) = traces(&built_in(name), &Recipe::new(3_000, 7.0, 1), 1_800);
        assert_same_model(&analyze(Some(&lifecycle), Some(&usage), 4).unwrap(), &built_in(name));
    }
}

#[test]
fn a_usage_trace_alone_gives_sizes_and_rates_too() {
    let (_, usage) = traces(&built_in("azure"), &Recipe::new(3_000, 7.0, 2), 1_800);
    assert_same_model(&analyze(None, Some(&usage), 4).unwrap(), &built_in("azure"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn analysing_any_workload_gives_back_its_model(
        seed: u64, share in 0.3..0.7, rate in 0.05..0.4, idle in 4.0..20.0, periodic in 0.0..1.0,
    ) {
        let profiles = vec![
            profile(share, [rate; 2], [around(idle, 2.0), around(idle + 10.0, 5.0)], periodic),
            profile(1.0 - share, [0.2; 2], [around(60.0, 15.0), around(90.0, 10.0)], 0.0),
        ];
        let model = Model { profiles, ..built_in("chameleon") };
        let (lifecycle, usage) = traces(&model, &Recipe::new(2_500, 7.0, seed), 3_600);
        let found = analyze(Some(&lifecycle), Some(&usage), 2).unwrap();
        assert_same_model(&found, &model);
        assert_near("RAM", found.profiles[0].ram_peak_pct.unwrap().centre(), 60.0, 1.0);
    }
}

#[test]
fn a_cloud_grows_at_its_models_rate_unless_kept_steady() {
    let profiles = vec![profile(1.0, [0.5, 0.3], [around(10.0, 0.0); 2], 0.0)];
    let model = Model { profiles, ..built_in("azure") };
    for (steady, arrivals, growth) in [(false, 0.5, 1f64.exp()), (true, 0.3, 1.0)] {
        let recipe = Recipe { steady, ..Recipe::new(20_000, 5.0, 1) };
        let trace = Workload::generate(&model, &recipe).unwrap().lifecycle;
        let last = trace.vms.iter().filter(|vm| vm.end.is_none()).count();
        assert_near("growth", last as f64 / 20_000.0, growth, 0.05);
        let found = &analyze(Some(&trace), None, 4).unwrap().profiles[0];
        assert_near("arrivals", found.arrivals_per_day, arrivals, 0.01);
        assert_near("departures", found.departures_per_day, 0.3, 0.01);
    }
}

#[test]
fn pairing_sizes_keeps_the_published_shares_of_each() {
    let flavors = built_in("azure").flavors;
    let vcpus = shares(&flavors, |flavor| flavor.vcpus.0);
    let ram = shares(&flavors, |flavor| flavor.ram_mib.0);
    let published = [0.51, 0.25, 0.17, 0.07, 0.04, 0.47, 0.25, 0.16, 0.06, 0.02];
    assert_eq!(vcpus.len() + ram.len(), published.len());
    for (found, share) in vcpus.values().chain(ram.values()).zip(published) {
        assert_near("share", *found, share, 1e-9);
    }
}

#[test]
fn a_seed_fixes_a_workload() {
    let made = |seed| traces(&built_in("ovhcloud"), &Recipe::new(30, 2.0, seed), 3_600);
    assert_eq!(made(7), made(7));
    assert_ne!(made(7).0, made(8).0);
    assert_eq!(made(7).0, Lifecycle::new(made(7).0.vms));
}

#[test]
fn levels_are_dealt_in_their_shares_and_large_flavors_are_not_oversold() {
    let recipe = Recipe {
        levels: "1=50,3=50".parse().ok(),
        oversold_ram_mib: Some(Mib(8192)),
        ..Recipe::new(500, 7.0, 1)
    };
    let vms = Workload::generate(&built_in("ovhcloud"), &recipe).unwrap().lifecycle.vms;
    let (dedicated, oversold): (Vec<_>, Vec<_>) =
        vms.iter().partition(|vm| vm.cpu_level == Some(CpuLevel::DEDICATED));
    assert!(dedicated.len().abs_diff(oversold.len()) <= 3);
    assert_eq!(oversold.iter().map(|vm| vm.ram_mib).max(), Some(Mib(8192)));
    assert_eq!(dedicated.iter().map(|vm| vm.ram_mib).max(), Some(Mib(61440)));
}

#[test]
fn each_series_has_the_mean_and_percentile_that_were_drawn() {
    for (mean, p95) in [(8.0, 90.0), (50.0, 60.0), (95.0, 100.0), (1.0, 2.0), (0.0, 0.0)] {
        let profiles = vec![profile(1.0, [0.0; 2], [around(mean, 0.0), around(p95, 0.0)], 0.5)];
        let (_, usage) =
            traces(&Model { profiles, ..built_in("azure") }, &Recipe::new(20, 7.0, 1), 300);
        let found = analyze(None, Some(&usage), 1).unwrap().profiles[0].cpu.unwrap();
        for (spread, drawn) in [(found.mean_pct, mean), (found.p95_pct, p95)] {
            assert_near("least", spread.min, drawn, 0.1);
            assert_near("most", spread.max, drawn, 0.1);
        }
    }
}

#[test]
fn shares_weigh_vms_by_the_time_that_they_ran() {
    let mut trace = Workload::generate(&built_in("azure"), &Recipe::new(10, 1e-4, 1)).unwrap();
    for (index, vm) in trace.lifecycle.vms.iter_mut().enumerate() {
        let (vcpus, hours) = if index == 0 { (8, 27) } else { (1, 1) };
        (vm.vcpus, vm.ram_mib, vm.end) = (Vcpus(vcpus), Mib(512), Some(Timestamp(hours * 3_600)));
    }
    let flavors = analyze(Some(&trace.lifecycle), None, 1).unwrap().flavors;
    assert_eq!(shares(&flavors, |flavor| flavor.vcpus.0), [(1, 0.25), (8, 0.75)].into());
}

#[test]
fn waves_and_scheduled_jobs_are_periodic_and_trends_are_not() {
    let repeats = |days: i64, cores: fn(i64) -> f32| {
        let sample = |time| Sample::new(Timestamp(time), Some(cores(time)), None);
        let series = Series {
            name: "vm".parse().unwrap(),
            sizes: vec![SizeSince { since: Timestamp(0), vcpus: Vcpus(4), ram_mib: None }],
            samples: (0..days * DAY_S).step_by(300).map(sample).collect(),
        };
        Detector::default().repeats(&series, DAY_S)
    };
    let office_hours = |time| f32::from((9..17).contains(&(time % DAY_S / 3_600)));
    assert_eq!(repeats(7, office_hours), Some(true));
    assert_eq!(repeats(2, office_hours), None);
    assert_eq!(repeats(7, |time| f32::from(time % (DAY_S + 600) == 0)), Some(true));
    assert_eq!(repeats(7, |time| time as f32 / 1e6), Some(false));
    assert_eq!(repeats(7, |time| f32::from(time > 200_000)), Some(false));
    assert_eq!(repeats(7, |_| 0.3), Some(false));
}

#[test]
fn a_model_survives_its_file_and_a_bad_one_is_refused_by_field() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut json = Vec::new();
    built_in("azure").write(&mut json).unwrap();
    let json = String::from_utf8(json).unwrap();
    let read = |text: String| {
        std::fs::write(&file, text).unwrap();
        Model::read(file.path()).map_err(|error| error.to_string())
    };
    assert_eq!(read(format!("\u{feff}{json}")), Ok(built_in("azure")));
    for (good, bad, field) in [
        ("\"periodic\"", "\"periodc\"", "profiles[0].cpu.periodc"),
        ("25.9", "259", "profiles[0].cpu.mean_pct"),
        ("\"vcpus\": 1", "\"vcpus\": 0", "flavors[0].vcpus"),
        ("0.15", "-1", "profiles[0].arrivals_per_day"),
    ] {
        let error = read(json.replacen(good, bad, 1)).unwrap_err();
        assert!(error.contains(field), "{error}");
    }
}

#[test]
fn an_impossible_recipe_is_refused_before_any_work() {
    let refused = |recipe| Workload::generate(&built_in("ovhcloud"), &recipe).unwrap_err().field;
    assert_eq!(refused(Recipe::new(0, 7.0, 1)), "vms");
    assert_eq!(refused(Recipe::new(u32::MAX, 7.0, 1)), "vms");
    assert_eq!(refused(Recipe::new(500, 3_000.0, 1)), "vms");
    assert_eq!(refused(Recipe::new(500, f64::NAN, 1)), "days");
    assert_eq!(refused(Recipe { levels: "1=0".parse().ok(), ..Recipe::new(5, 1.0, 1) }), "levels");
}

#[test]
fn a_name_cannot_run_in_a_script() {
    let mut trace = Workload::generate(&built_in("azure"), &Recipe::new(1, 1e-4, 1)).unwrap();
    let vm = &mut trace.lifecycle.vms[0];
    (vm.name, vm.end) = ("a'; $(reboot) `b`".parse().unwrap(), Some(vm.start));
    let mut script = Vec::new();
    write_script(&trace.lifecycle, &mut script).unwrap();
    let script = String::from_utf8(script).unwrap();
    assert!(script.ends_with("at 0\nboot 0 0 a-----reboot---b-\ndelete 0\nfinish\n"), "{script}");
}
