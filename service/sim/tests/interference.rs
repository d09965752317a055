//! Reading perf output, fitting on it, and the interference study.

use berth_engine::interference::{IndexModel, Reading};

use berth_sim::interference::perf::{self, Machine, Run};
use berth_sim::interference::{corun, placement, study};

const FOUR: Machine = Machine { cores: Some(4), mhz: None };
const PLAIN: &str = "# started on Monday\n\n\
    1.0,2000.00,msec,task-clock,2000000000,100.00,2.000,CPUs utilized\n\
    1.0,50,,page-faults,2000000000,100.00,25.0,/sec\n\
    1.0,3000,,instructions,1000,50.00,,\n\
    1.0,<not supported>,,LLC-loads,0,100.00,,\n\
    1.5,<not counted>,msec,task-clock,0,100.00,,\n\
    1.5,<not counted>,,page-faults,0,100.00,,\n\
    1.5,<not counted>,,instructions,0,100.00,,\n";

fn one(text: &str) -> Run {
    perf::parse(text, "app", FOUR).unwrap().remove(0)
}

#[test]
fn perf_output_reads_the_same_in_each_of_its_forms() {
    let run = one(PLAIN);
    let [(1.0, busy), (1.5, asleep)] = run.readings[..] else { panic!("{run:?}") };
    assert_eq!((busy.busy_cores, busy.faults_per_s), (2.0, Some(50.0)));
    assert_eq!((busy.events[0], busy.events[3]), (Some(3000.0), None));
    assert_eq!(asleep, Reading { faults_per_s: Some(0.0), ..Reading::default() });
    for form in [
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace(',', ";").replace('.', ","),
        PLAIN.replace("instructions", "instructions:u").replace("page-faults", "faults"),
        PLAIN.replace("2000.00,msec", "2000000000,"),
        PLAIN.replace("1.0,3000,,", "1.0,CPU0,1000,,cpu_atom/instructions/\n1.0,CPU1,2000,,"),
    ] {
        assert_eq!(one(&form), run, "{form}");
    }
    let written = perf::write("app", 4, &[(1.0, busy), (0.5, asleep)]);
    assert_eq!(perf::parse(&written, "other", Machine::default()).unwrap(), [run]);
}

#[test]
fn a_file_that_cannot_be_read_names_the_line_and_the_cure() {
    for (text, line, cure) in [
        ("12.5,msec,task-clock,1,100.00\n", Some(1), "-I 1000"),
        ("1.0,12,50,msec,task-clock\n", Some(1), "LC_ALL=C"),
        ("\n1.0,-5,,page-faults\n", Some(2), "no count"),
        ("1.0,9.5,,task-clock\n", Some(1), "msec"),
        ("1,0;3.077;;page-faults\n", Some(1), "thousands"),
        ("1.0,9,,cycles\n", Some(1), "--mhz"),
        (&format!("{PLAIN}{PLAIN}"), Some(12), "# run:"),
        ("vm,host\n", None, "no counts"),
    ] {
        let (at, cause) = perf::parse(text, "app", FOUR).unwrap_err();
        assert!(at == line && cause.contains(cure), "{text}: {at:?} {cause}");
    }
    assert!(perf::parse(PLAIN, "app", Machine::default()).unwrap_err().1.contains("--cores"));
    let by_cycles = perf::parse("2,6e9,,cycles", "app", Machine { mhz: Some(1000.0), ..FOUR });
    assert_eq!(by_cycles.unwrap()[0].readings[0].1.busy_cores, 3.0);
}

#[test]
fn resampling_keeps_the_cpu_time() {
    for intervals in 1..8 {
        let series = one(PLAIN).resampled(&IndexModel::default(), intervals);
        assert!((series.mean().cpu * 4.0 * series.duration_s() - 2.0).abs() < 1e-9, "{series:?}");
    }
}

#[test]
fn a_neighbour_that_halves_the_speed_is_learnt() {
    let run = |name: &str, busy_cores: f64, seconds: usize| {
        let mut reading = Reading { busy_cores, ..Reading::default() };
        reading.events[0] = Some(1200.0 / seconds as f64);
        perf::write(name, 4, &vec![(1.0, reading); seconds])
    };
    let runs = [("a", 2., 4), ("idle", 0., 4), ("hog", 4., 4), ("a+idle", 2., 4), ("a+hog", 1., 8)];
    let text = runs.map(|(name, busy, seconds)| run(name, busy, seconds)).concat();
    let mut runs = perf::parse(&text, "", FOUR).unwrap();
    let fitted = corun::fit(&runs, &IndexModel::default()).unwrap().single;
    assert!((fitted.model.neighbour[0] - 1.0).abs() < 1e-9 && fitted.errors.accuracy > 0.999_999);
    assert!(fitted.held_out.unwrap().accuracy < 0.9, "one neighbour says nothing of the other");
    runs.remove(2);
    let missing = corun::fit(&runs, &IndexModel::default()).unwrap_err();
    assert_eq!(missing, corun::Unfit::NotAlone("a+hog".into(), "hog".into()));
}

#[test]
fn on_the_measured_runs_the_fit_has_less_squared_error_than_assuming_no_slowdown() {
    let study = study::run(&study::built_in()).unwrap();
    let (own, none) = (&study.scores[0], &study.scores[5]);
    assert!(own.errors.mean_squared_error < none.errors.mean_squared_error, "{study:?}");
    assert!(!study.has_hardware_counters && study.predictions.len() == 20);
}

#[test]
fn each_term_lowers_the_synthetic_slowdown() {
    let [neither, contention, both] = placement::run(2000, 1).map(|it| it.mean_slowdown);
    assert!(both < contention && contention < neither, "{neither} {contention} {both}");
}
