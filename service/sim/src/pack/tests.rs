use berth_engine::ids::Timestamp;
use berth_engine::isolation::Kind;
use berth_engine::size::{Mib, Vcpus};

use super::*;
use crate::trace::{Lifecycle, Vm};
use crate::workload::{Model, Recipe, Workload};

const SMALL: HostShape = HostShape::new(8, 32);
const USUAL: HostShape = HostShape::new(32, 128);

/// Rows of vCPUs, GiB, start and end.
fn trace(rows: &[(u32, u32, i64, Option<i64>)]) -> Lifecycle {
    let vm = |(at, &(vcpus, gib, start, end)): (usize, &(u32, u32, i64, Option<i64>))| Vm {
        name: at.to_string().parse().unwrap(),
        project: format!("p{at}").parse().ok(),
        vcpus: Vcpus(vcpus),
        ram_mib: Mib(gib * 1024),
        cpu_level: None,
        start: Timestamp(start),
        end: end.map(Timestamp),
        batch: None,
        cpu_template: None,
    };
    Lifecycle::new(rows.iter().enumerate().map(vm).collect())
}

#[test]
fn a_template_is_packed_by_the_level_of_each_vcpu() {
    let rows: String = (0..12).map(|vm| format!("{vm},4,1024,0,,\"1,6\"\n")).collect();
    let csv = format!("vm,vcpus,ram_mib,start_s,end_s,cpu_template\n{rows}");
    let source = crate::input::Source::new("trace", std::io::Cursor::new(csv)).unwrap();
    let (trace, cloud) =
        (Lifecycle::from_source(source).unwrap(), Cloud::plain(HostShape::new(9, 32)));
    // Six of them take 6 cores at 1:1 and 3 at 6:1.
    assert_eq!(Demand::new(&trace, cloud.layout()).lower_bound(cloud.layout()), 2);
    assert_eq!(simulate(&cloud, &trace, "default", None).hosts, 2);
}

fn generated(model: &str, vms: u32, seed: u64) -> Lifecycle {
    let recipe = Recipe { levels: "1=50,3=50".parse().ok(), ..Recipe::new(vms, 5.0, seed) };
    Workload::generate(&Model::built_in(model).unwrap(), &recipe).unwrap().lifecycle
}

fn simulate(cloud: &Cloud, trace: &Lifecycle, strategy: &str, hosts: Option<usize>) -> Outcome {
    let demand = Demand::new(trace, cloud.layout());
    cloud.simulate(&demand, strategy.parse().unwrap(), hosts, &()).unwrap()
}

fn cloud(shapes: &[&str], racking: &str, rules: &[(&str, Kind, &str)]) -> Result<Cloud, Invalid> {
    let shapes: Vec<HostShape> = shapes.iter().map(|shape| shape.parse().unwrap()).collect();
    let rule = |&(project, kind, level): &(&str, Kind, &str)| {
        (project.parse().unwrap(), vec![Rule::new(kind, level.parse().unwrap(), [])])
    };
    let layout = Layout::new(&shapes, racking.parse().unwrap_or_default());
    Cloud::new(layout, Policy::default(), rules.iter().map(rule).collect(), 1)
}

#[test]
fn figures_are_means_over_time() {
    // One host all along, and a second for a quarter of the time.
    let trace = trace(&[(6, 8, 0, Some(100)), (4, 16, 50, Some(75)), (9, 1, 0, None)]);
    let cloud = Cloud::plain(SMALL);
    let outcome = simulate(&cloud, &trace, "default", None);
    assert_eq!((outcome.hosts, outcome.placed, outcome.refused), (2, 2, 0));
    assert_eq!(outcome.mean_non_empty_hosts, 1.25);
    assert_eq!((outcome.stranded_cpu, outcome.stranded_ram), (0.3, 0.7));
    assert_eq!(Demand::new(&trace, cloud.layout()).skipped(), 1);
    assert_eq!(outcome.replay.placements, [Some(0), None, Some(1)]);
}

#[test]
fn a_vm_is_gone_in_the_second_that_it_ends() {
    let trace = trace(&[(8, 1, 0, Some(5)), (8, 1, 5, Some(5)), (8, 1, 5, None)]);
    let outcome = simulate(&Cloud::plain(SMALL), &trace, "default", None);
    assert_eq!((outcome.hosts, outcome.placed), (1, 3));
}

#[test]
fn nothing_to_place_needs_no_host() {
    for strategy in Strategy::all(true) {
        let (trace, strategy) = (trace(&[(9, 1, 0, None)]), strategy.to_string());
        let outcome = simulate(&Cloud::plain(SMALL), &trace, &strategy, None);
        assert_eq!((outcome.hosts, outcome.stranded_cpu), (0, 0.0), "{strategy}");
    }
}

#[test]
fn the_bound_counts_levels_and_mixed_fleets() {
    let mut trace = trace(&[(4, 1, 0, None); 12]);
    let bound = |trace: &Lifecycle, shapes: &[&str]| {
        let cloud = cloud(shapes, "", &[]).unwrap();
        Demand::new(trace, cloud.layout()).lower_bound(cloud.layout())
    };
    assert_eq!(bound(&trace, &["8x32"]), 6);
    assert_eq!(bound(&trace, &["8x1"]), 12);
    // 8 + 24 + 8 + 8 cores.
    assert_eq!(bound(&trace, &["8x32:2", "24x32"]), 4);
    assign_levels(&mut trace, &"3=1".parse().unwrap(), 1).unwrap();
    assert_eq!(bound(&trace, &["8x32"]), 2);
}

#[test]
fn the_hosts_needed_refuse_nothing_and_one_fewer_does() {
    let trace = generated("ovhcloud", 250, 1);
    let racked = cloud(&["32x128:2", "16x128"], "rack=3", &[("project-2", Kind::Alone, "rack")]);
    for cloud in [Cloud::plain(USUAL), racked.unwrap()] {
        for strategy in ["default", "best-fit", "first-fit", "progress", "nova", "nova-pack", "FFS"]
        {
            let needed = simulate(&cloud, &trace, strategy, None);
            let on = |hosts| simulate(&cloud, &trace, strategy, Some(hosts));
            assert_eq!(on(needed.hosts).replay.placements, needed.replay.placements, "{strategy}");
            assert_eq!(needed.refused, 0, "{strategy}");
            assert!(on(needed.hosts - 1).refused > 0, "{strategy}");
        }
    }
}

/// Recounts every host at every arrival, with none of the engine's code.
#[test]
fn no_strategy_overfills_a_host() {
    let trace = generated("ovhcloud", 120, 2);
    for strategy in Strategy::all(true) {
        let outcome = simulate(&Cloud::plain(USUAL), &trace, &strategy.to_string(), None);
        let placed: Vec<(&Vm, u32)> =
            trace.vms.iter().zip(outcome.replay.placements.iter().map(|it| it.unwrap())).collect();
        for (newcomer, host) in &placed {
            let now = newcomer.start;
            let here = placed.iter().filter(|(_, at)| at == host).map(|(vm, _)| *vm);
            let here = here.filter(|vm| vm.start <= now && vm.end.is_none_or(|end| end > now));
            let (whole, thirds): (Vec<&Vm>, Vec<&Vm>) =
                here.clone().partition(|vm| vm.cpu_level == "1".parse().ok());
            let vcpus = |vms: &[&Vm]| vms.iter().map(|vm| vm.vcpus.0).sum::<u32>();
            let largest = thirds.iter().map(|vm| vm.vcpus.0).max().unwrap_or(0);
            assert!(vcpus(&whole) + vcpus(&thirds).div_ceil(3).max(largest) <= 32, "{strategy}");
            assert!(here.map(|vm| vm.ram_mib.0).sum::<u32>() <= 128 * 1024, "{strategy}");
            assert!(!strategy.per_level || whole.is_empty() || thirds.is_empty(), "{strategy}");
            assert!((*host as usize) < outcome.hosts);
        }
    }
}

#[test]
fn the_future_changes_no_placement() {
    let whole = generated("azure", 300, 3);
    let midway = Timestamp(200_000);
    let mut early = whole.clone();
    early.vms.retain(|vm| vm.start <= midway);
    early.vms.iter_mut().for_each(|vm| vm.end = vm.end.filter(|end| *end <= midway));
    let hosts =
        |trace| simulate(&Cloud::plain(USUAL), trace, "default", Some(40)).replay.placements;
    assert!(early.vms.len() < whole.vms.len());
    assert_eq!(hosts(&whole)[..early.vms.len()], hosts(&early));
}

#[test]
fn a_rule_costs_its_whole_domain() {
    let trace = trace(&[(1, 1, 0, None); 3]);
    let needed = |level| {
        let cloud = cloud(&["8x32"], "row=2,rack=4", &[("p0", Kind::Alone, level)]).unwrap();
        simulate(&cloud, &trace, "default", None).hosts
    };
    assert_eq!(["core", "host", "rack", "row"].map(needed), [2, 2, 5, 9]);
    let error = cloud(&["8x32"], "", &[("p0", Kind::Alone, "rack")]).unwrap_err();
    assert_eq!(error.field, "p0.rules[0].level");
}

#[test]
fn clusters_share_out_a_fixed_fleet() {
    let trace = generated("azure", 200, 1);
    for hosts in [1, 7, 40] {
        let outcome = simulate(&Cloud::plain(USUAL), &trace, "first-fit:per-level", Some(hosts));
        assert_eq!((outcome.hosts, outcome.refused == 0), (hosts, hosts == 40));
    }
}

#[test]
fn the_default_needs_no_more_hosts_than_any_baseline() {
    let traces = ["azure", "ovhcloud", "ovhcloud-week"].map(|model| generated(model, 1000, 1));
    let total = |strategy| -> usize {
        traces.iter().map(|trace| simulate(&Cloud::plain(USUAL), trace, strategy, None).hosts).sum()
    };
    let default = total("default");
    for baseline in ["best-fit", "first-fit", "nova-pack", "first-fit:per-level"] {
        assert!(default <= total(baseline), "{baseline}");
    }
}

#[test]
fn bad_shapes_and_hierarchies_are_refused() {
    assert_eq!("32X0.5:3".parse::<HostShape>().unwrap().to_string(), "32x0.5:3");
    for bad in ["32", "0x8", "8x0", "8xNaN", "8x-1", "8x8:0", "8x8x8", "x", "8x1e30"] {
        assert!(bad.parse::<HostShape>().is_err(), "{bad}");
    }
    for bad in ["rack", "rack=0", "rack=2,rack=2", "host=2", "numa=2", "=2"] {
        assert!(bad.parse::<Racking>().is_err(), "{bad}");
    }
}

#[test]
fn sharing_pays_where_levels_complement_each_other() {
    let rows = slackvm::run(200, 1, &slackvm::Published::default(), &()).unwrap();
    assert_eq!(rows.len(), 30);
    for row in &rows {
        assert!(row.lower_bound <= row.default, "{row:?}");
        assert!(!row.mix.contains(&100) || row.first_fit == row.first_fit_per_level, "{row:?}");
    }
    let best =
        rows.iter().find(|row| (row.provider, row.mix) == ("ovhcloud", [50, 0, 50])).unwrap();
    assert!(best.default < best.first_fit_per_level, "{best:?}");
}

#[test]
fn every_heuristic_is_offered_the_same_vms() {
    let scenario = heuristics::Scenario { users_a_day: 3, days: 1, seed: 1, affinity: true };
    let rows = scenario.run(&()).unwrap();
    assert_eq!(rows.len(), 7);
    assert!(rows.iter().all(|row| row.placed > 0));
    assert!(rows.iter().all(|row| row.placed + row.refused == rows[0].placed + rows[0].refused));
}

#[test]
fn a_daily_plan_empties_a_host_that_departures_left_half_used() {
    const DAY: i64 = 86_400;
    let (short, long) = ((4, 16, 0, Some(10)), (4, 16, 0, Some(4 * DAY)));
    let (cloud, trace) = (Cloud::plain(SMALL), trace(&[short, long, short, long]));
    let demand = Demand::new(&trace, cloud.layout());

    let study = daily::Study::run(&cloud, &demand, Ranking::Policy.shared(), None, &[5], &());

    let [still, moved] = &study.unwrap().results[..] else { panic!() };
    assert_eq!((still.moves, still.mean_hosts_in_use), (0, 2.0));
    assert_eq!((moved.moves, moved.mean_hosts_in_use), (1, 1.25));
    assert!((moved.mean_excess_removed.unwrap() - 0.75).abs() < 0.001);
}

#[test]
fn a_fleet_is_sized_with_its_reserve() {
    let trace = trace(&[(8, 32, 0, None); 3]);
    for (reserve, hosts) in [(r#"{"hosts": 2}"#, 5), (r#"{"one": "rack"}"#, 7)] {
        let policy = serde_json::from_str(&format!(r#"{{"reserves": [{reserve}]}}"#)).unwrap();
        let layout = Layout::new(&[SMALL], "rack=4".parse().unwrap());
        let cloud = Cloud::new(layout, policy, BTreeMap::new(), 0).unwrap();

        assert_eq!(simulate(&cloud, &trace, "default", None).hosts, hosts, "{reserve}");
    }
}
