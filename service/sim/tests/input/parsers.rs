//! A damaged file or argument gives an error that says where, or a value that is fit to use.

use std::fmt::{Debug, Display};
use std::io::Cursor;
use std::path::Path;
use std::str::FromStr;

use berth_engine::exposure::{ExposurePolicy, Measure};
use berth_engine::ids::{Name, ProjectId};
use berth_engine::interference::IndexModel;
use berth_engine::pinning::CpuSet;
use berth_engine::policy::Policy;
use berth_engine::size::{CpuLevel, CpuTemplate, Size};
use berth_sim::input::oslo::Conf;
use berth_sim::input::{InputError, Source};
use berth_sim::interference::perf::{self, Machine};
use berth_sim::neighbours::read_labels;
use berth_sim::overcommit::Predictor;
use berth_sim::pack::slackvm::Published;
use berth_sim::pack::{
    Cloud, Demand, HostShape, Layout, Racking, Ranking, Strategy, assign_levels,
};
use berth_sim::trace::{Lifecycle, Usage};
use berth_sim::workload::{LevelMix, Model, Recipe, Workload};

use crate::{CLEAN, USAGE_HEADER, fuzz, gzipped, lifecycle, usage, written};

const MODEL: &str = r#"{"flavors": [{"vcpus": 2, "ram_mib": 512, "cpu_level": 3, "share": 0.25}],
 "profiles": [{"name": "low", "share": 1, "arrivals_per_day": 9, "departures_per_day": 8,
  "cpu": {"mean_pct": {"min": 1, "max": 30, "average": 9}, "p95_pct": {"min": 5, "max": 90},
   "periodic": 0.5}, "ram_peak_pct": {"min": 0, "max": 100}}]}"#;
const PERF: &str = "# run: a\n# cores: 4\n1.0,2000.00,msec,task-clock,2000000000,100.00\n\
    1.0,50,,page-faults\n1.0,3000,,instructions:u\n1.0,90,,cache-references\n1.0,9,,cache-misses\n\
    1.0,80,,branches\n1.0,8,,branch-misses\n1.0,70,,LLC-loads\n1.0,7,,LLC-load-misses\n\
    1.0,60,,LLC-stores\n1.0,6,,LLC-store-misses\n1.5,<not counted>,msec,task-clock\n\
    # run: a+a\n1,5;CPU0;9;;cpu_core/cycles/\n2;7;;progress\n";

fn is_printable(error: &InputError) {
    assert!(!error.cause.is_empty() && !error.cause.contains(char::is_control), "{error:?}");
}

fn read<T>(bytes: &[u8], reader: fn(Source) -> Result<T, InputError>) -> Option<T> {
    Source::new("t.csv", Cursor::new(bytes.to_vec()))
        .and_then(reader)
        .inspect_err(is_printable)
        .ok()
}

fn in_file<T>(bytes: &[u8], reader: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    reader(file.path())
}

fn comes_back<T>(samples: &[&str], check: impl Fn(T))
where
    T: FromStr<Err: Debug> + Display + Debug + PartialEq,
{
    fuzz::text(samples, |text| {
        let Ok(value) = text.parse::<T>() else { return false };
        assert_eq!(value.to_string().parse::<T>().unwrap(), value);
        check(value);
        true
    });
}

#[test]
fn fuzz_lifecycle_traces() {
    let dated = "Title\nvm;vcpus;ram_mb;start;end;cpu_level;cpu_template;batch\n\
        '=a;2;2.048;2025-01-01T00:00:00Z;2025/01/02 03:00 +01;1,5;;b\n\
        \"b\";3;8 192;2025-01-01;NULL;3:1;1,2;b\n";
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cloud = Cloud::plain(HostShape::new(32, 128));
    fuzz::bytes(&[CLEAN.into(), dated.into(), utf16, gzipped(CLEAN)], |bytes| {
        let Some(trace) = read(bytes, Lifecycle::from_source) else { return false };
        assert!(trace.vms.is_sorted_by_key(|vm| vm.start));
        assert!(
            trace.vms.iter().all(|vm| vm.vcpus.0 > 0 && vm.end.is_none_or(|end| end >= vm.start))
        );
        let demand = Demand::new(&trace, cloud.layout());
        assert_eq!(
            cloud.simulate(&demand, Ranking::Policy.shared(), None, &()).unwrap().refused,
            0
        );
        assert_eq!(lifecycle(written(&trace)), Ok(trace));
        true
    });
}

#[test]
fn fuzz_usage_traces() {
    let rows = "a,0,2,512,0.5,100\na,300,,,,\na,600,4,512,1.234,\nb,0,16,,17.5,\n";
    let plain = format!("{USAGE_HEADER}\n{rows}");
    fuzz::bytes(&[plain.replace(',', ";").replace('.', ","), plain], |bytes| {
        let Some(trace) = read(bytes, Usage::from_source) else { return false };
        assert!(trace.vms.is_sorted_by(|a, b| a.name != b.name));
        assert!(trace.vms.iter().all(|vm| vm.samples.is_sorted_by(|a, b| a.time < b.time)));
        let mut out = Vec::new();
        trace.write(&mut out).unwrap();
        assert_eq!(usage(String::from_utf8(out).unwrap()), Ok(trace));
        true
    });
}

#[test]
fn spaces_inside_quotes_make_no_second_vm() {
    let trace = usage(format!("{USAGE_HEADER}\na,0,1,1,1,\n \" a \",300,1,1,1,\n'\ta,600,1,1,1,"));
    assert_eq!(trace.unwrap().vms.iter().map(|vm| vm.samples.len()).collect::<Vec<_>>(), [3]);
}

#[test]
fn fuzz_label_tables() {
    let table = "host,gpu,ghz,qemu\na,none,2.5,8.2.1\nb,T4,\"3,10\",\nc,NULL,3,9.0.0\n";
    fuzz::bytes(&[table], |bytes| {
        let Ok(labels) = in_file(bytes, read_labels).inspect_err(is_printable) else {
            return false;
        };
        let found = labels.exposure(Measure::default(), &ExposurePolicy::default());
        assert!(found.is_ok_and(|found| (0.0..=1.0).contains(&found.heteroscore)));
        true
    });
}

#[test]
fn fuzz_published_results() {
    fuzz::bytes(&["dataset,label,cluster,host_count\nazure2017,oc1:1.0,all,83\n"], |bytes| {
        in_file(bytes, |path| Published::default().read(path)).inspect_err(is_printable).is_ok()
    });
}

const MACHINE: Machine = Machine { cores: None, mhz: Some(2000.0) };

fn has_sane_indices(run: &perf::Run, model: &IndexModel) {
    let series = run.series(model);
    let mut values = series.samples.iter().flat_map(|sample| sample.values());
    assert!(series.period_s > 0.0 && values.all(|it| (0.0..=1.0).contains(&it)), "{series:?}");
}

#[test]
fn fuzz_perf_output() {
    fuzz::text(&[PERF], |text| {
        let runs = perf::parse(text, "app", MACHINE);
        assert!(runs.as_ref().err().is_none_or(|(_, cause)| !cause.contains(char::is_control)));
        for run in runs.iter().flatten() {
            assert!(run.readings.is_sorted_by(|a, b| a.0 < b.0) && run.progress.0.is_sorted());
            has_sane_indices(run, &IndexModel::default());
        }
        runs.is_ok()
    });
}

#[test]
fn fuzz_index_models() {
    let run = perf::parse(PERF, "app", MACHINE).unwrap().remove(0);
    let readings: Vec<_> = run.readings.iter().map(|(_, reading)| *reading).collect();
    let models = [IndexModel::default(), IndexModel::learn(&readings, None)];
    fuzz::bytes(&models.map(|model| serde_json::to_vec(&model).unwrap()), |json| {
        serde_json::from_slice(json).map(|model| has_sane_indices(&run, &model)).is_ok()
    });
}

#[test]
fn fuzz_policies() {
    let policies = [Policy::default(), Policy::default().hardened()];
    let trace = lifecycle(CLEAN).unwrap();
    fuzz::bytes(&policies.map(|policy| serde_json::to_vec(&policy).unwrap()), |json| {
        let Ok(policy) = serde_json::from_slice::<Policy>(json) else { return false };
        let layout = Layout::new(&[HostShape::new(32, 128)], Racking::default());
        let Ok(cloud) = Cloud::new(layout, policy.clone(), [].into(), 1) else { return false };
        let stored = serde_json::to_vec(&policy).unwrap();
        assert_eq!(serde_json::from_slice::<Policy>(&stored).unwrap(), policy);
        let demand = Demand::new(&trace, cloud.layout());
        cloud.simulate(&demand, Ranking::Policy.shared(), Some(3), &()).is_ok()
    });
}

/// Whether the recipe is taken. If it is, what it generates must be a trace that can be read.
fn generates(model: &Model, levels: Option<LevelMix>) -> bool {
    let recipe = Recipe { levels, ..Recipe::new(5, 0.04, 1) };
    let Ok(workload) = Workload::generate(model, &recipe) else { return false };
    assert!(workload.lifecycle.vms.iter().all(|vm| vm.start <= workload.end));
    assert_eq!(lifecycle(written(&workload.lifecycle)).as_ref(), Ok(&workload.lifecycle));
    for series in workload.usage(600).into_iter().flatten() {
        let most = series.sizes[0].vcpus.0 as f32;
        assert!(series.samples.iter().all(|it| it.cpu_cores().is_some_and(|used| used <= most)));
    }
    true
}

#[test]
fn fuzz_workload_models() {
    fuzz::bytes(&[MODEL], |bytes| {
        let Ok(model) = in_file(bytes, Model::read) else { return false };
        let mut out = Vec::new();
        model.write(&mut out).unwrap();
        assert_eq!(serde_json::from_slice::<Model>(&out).unwrap(), model);
        // A busier model may rightly ask for millions of VMs.
        model.profiles.iter().all(|it| it.arrivals_per_day <= 100.0) && generates(&model, None)
    });
}

#[test]
fn figures_that_are_all_but_zero_give_a_sound_trace_or_none() {
    let model = |from, to| serde_json::from_str::<Model>(&MODEL.replace(from, to)).unwrap();
    assert!(generates(&model("day\": 8", "day\": -0.0"), None));
    assert!(!generates(&Model::built_in("azure").unwrap(), "1=5e-324".parse().ok()));
}

#[test]
fn fuzz_level_mixes() {
    let (model, trace) = (Model::built_in("azure").unwrap(), lifecycle(CLEAN).unwrap());
    fuzz::text(&["1=50,3=50", "none=80%, 1.5=20", "2=1"], |text| {
        let Ok(mix) = text.parse::<LevelMix>() else { return false };
        let mut trace = trace.clone();
        if assign_levels(&mut trace, &mix, 1).is_ok() {
            let is_sold = |level| mix.0.iter().any(|(it, share)| *it == level && *share > 0.0);
            assert!(trace.vms.iter().all(|vm| is_sold(vm.cpu_level)));
        }
        generates(&model, Some(mix))
    });
}

/// A fleet of any shape that parses has room for the VMs that fit it.
fn packs(layout: Layout) {
    let cloud = Cloud::new(layout, Policy::default(), [].into(), 1).unwrap();
    let demand = Demand::new(&lifecycle(CLEAN).unwrap(), cloud.layout());
    assert_eq!(cloud.simulate(&demand, Ranking::Policy.shared(), None, &()).unwrap().refused, 0);
}

#[test]
fn fuzz_host_shapes() {
    comes_back(&["32x128", "4×0.5:3"], |shape| packs(Layout::new(&[shape], Racking::default())));
}

#[test]
fn fuzz_hierarchies() {
    fuzz::text(&["zone=5,rack=20"], |text| {
        text.parse().map(|racking| packs(Layout::new(&[HostShape::new(32, 128)], racking))).is_ok()
    });
}

#[test]
fn fuzz_strategies_and_predictors() {
    comes_back::<Strategy>(&["best_fit:per-level", "RR-MCF"], drop);
    comes_back::<Predictor>(&["static:2.5", "nsigma:5", "scroogevm:p-value"], drop);
}

#[test]
fn fuzz_cpu_lists() {
    comes_back(&["0-3,8", "^8, 4-12,63-65,1023\n"], |set: CpuSet| {
        assert_eq!(set.iter().collect::<CpuSet>(), set);
    });
}

#[test]
fn fuzz_levels_and_templates() {
    comes_back(&["1.5"], |level: CpuLevel| assert!((1..=7).contains(&level.cores_for(7))));
    comes_back(&["1, 1.5,6"], |template: CpuTemplate| {
        let shares = Size::new(7, 1, None).at_levels(Some(template)).shares();
        assert_eq!(shares.iter().map(|(_, vcpus)| vcpus.0).sum::<u32>(), 7);
    });
}

#[test]
fn fuzz_names_and_ids() {
    comes_back(&["rack 1"], |name: Name| assert!(!name.as_str().contains(char::is_control)));
    comes_back::<ProjectId>(&["0a1b2c3d-4e5f-4071-8293-A4B5C6D7E8F9"], drop);
}

fn conf(bytes: &[u8]) -> anyhow::Result<Conf> {
    in_file(bytes, |path| Conf::read(&[path.into()]))
}

#[test]
fn fuzz_nova_conf() {
    let file =
        "[DEFAULT]\na = hunter2\n# A note\nb = $a,\\$ $$ ${compute.c},\n  2\n[Compute]\nc: '4'\n";
    fuzz::bytes(&[file], |bytes| {
        let items = conf(bytes).and_then(|conf| conf.list("DEFAULT", "b"));
        let keeps_secrets =
            |error: &anyhow::Error| assert!(!format!("{error:#}").contains("hunter2"));
        let Ok(Some(items)) = items.inspect_err(keeps_secrets) else { return false };
        assert!(items.iter().all(|item| item == item.trim() && !item.contains(',')));
        items == ["hunter2", "$ $ 4", "2"]
    });
}

#[test]
fn references_cannot_multiply_a_file() {
    let file = format!("[a]\nb = {}\n{}", "x".repeat(1 << 20), "c = $b\n".repeat(20));
    let conf = conf(file.as_bytes()).unwrap();
    assert!(conf.all("a", "c").is_err() && conf.all("a", "b").is_ok());
}
