use serde_json::Value;

use crate::harness::{Berth, User, has_line, stranded};

const NOVA_CONF: &str = "\
[DEFAULT]
stock = nova.scheduler.weights.all_weighers
cpu_allocation_ratio = 0.0
[Filter_Scheduler]
available_filters = nova.scheduler.filters.all_filters
available_filters: 'nova_berth.BerthFilter'
; A comment.
enabled_filters = ComputeFilter,
    BerthFilter,
weight_classes = ${stock},nova_berth.BerthWeigher
[berth]
token = pa$word
mode = shadow
";

/// The checks with this outcome.
fn checks(user: &User, arguments: &str, outcome: &str) -> Vec<String> {
    let ran = user.run(&format!("doctor -f json{arguments}"));
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    let all = report["checks"].as_array().unwrap();
    assert!(all.iter().all(|check| (check["outcome"] == "ok") == check["fix"].is_null()));
    let failed = all.iter().any(|check| check["outcome"] == "failed");
    assert_eq!(ran.code, if failed { 7 } else { 0 }, "{ran:?}");
    assert!(!ran.out.contains("pa$word"));
    let found = all.iter().filter(|check| check["outcome"] == outcome);
    found.map(|check| check["check"].as_str().unwrap().into()).collect()
}

#[test]
fn nova_conf_is_judged_before_the_service_runs() {
    let (user, _port) = stranded();
    user.write("nova.conf", &NOVA_CONF.replace('\n', "\r\n"));
    assert_eq!(checks(&user, " --nova-conf nova.conf", "failed"), [""; 0]);
    assert!(has_line(&user.ok("doctor"), &["not checked", "racks, levels, scheduler calls"]));
    for (later, outcome, check) in [
        ("[filter_scheduler]\nenabled_filters=BerthFilter,X", "failed", "filter order (nova.conf)"),
        (
            "[filter_scheduler]\nenabled_filters=BerthFilter # x",
            "failed",
            "filter order (nova.conf)",
        ),
        ("[filter_scheduler]\nweight_classes=a.B", "failed", "weighers (nova.conf)"),
        ("[filter_scheduler]\nweight_classes=$weight_classes", "failed", "nova.conf"),
        ("[DEFAULT]\ncpu_allocation_ratio=4", "warning", "fixed ratios (nova.conf)"),
        ("[berth]\nmode=enforce", "failed", "service"),
        ("[berth]\nmode=enforce", "warning", "replicas (nova.conf)"),
        ("[berth]\nenforce_projects=0a1b2c3d4e5f40718293a4b5c6d7e8f9", "failed", "service"),
        ("[berth]\nenforce_projects=bank", "warning", "shim (nova.conf)"),
        ("[berth]\nMode=shadow", "failed", "shim (nova.conf)"),
        ("[berth]\ntoken pa$word=", "failed", "shim (nova.conf)"),
        ("[berth]\nurls=berth-1:8790", "failed", "shim (nova.conf)"),
        ("[berth]\nurls=http://a/ http://b/", "failed", "shim (nova.conf)"),
        ("[berth]\nask_first=maybe", "failed", "shim (nova.conf)"),
        ("[berth]\ndeadline=0", "failed", "shim (nova.conf)"),
        ("[berth]\ntoken=", "failed", "shim (nova.conf)"),
        ("[berth]\n token = pa$word", "failed", "nova.conf"),
        ("\u{feff}[berth]", "failed", "nova.conf"),
    ] {
        user.write("later.conf", later);
        let found = checks(&user, " --nova-conf nova.conf later.conf", outcome);
        assert!(found.contains(&check.into()), "{later}: {found:?}");
    }
}

#[test]
fn every_option_of_the_shim_is_known() {
    let source = include_str!("../../../../shim/src/nova_berth/conf.py");
    let names = source.split("Opt(").skip(1).filter_map(|option| option.split('"').nth(1));
    let lines: Vec<String> = names.map(|name| format!("{name} = 1\n")).collect();
    let (user, _port) = stranded();
    user.write("nova.conf", &format!("[berth]\n{}mood = 1\n", lines.concat()));
    let report = user.run("doctor --nova-conf nova.conf").out;
    assert!(lines.len() > 5 && report.contains("`mood` is not an option"), "{report}");
    assert_eq!(report.matches("is not an option").count(), 1, "{report}");
}

#[test]
fn a_database_and_a_prometheus_that_are_down_fail_and_nothing_is_written() {
    let (user, port) = stranded();
    let at = port.local_addr().unwrap();
    let config =
        format!("database_url = 'postgres://u:pa$word@{at}/d'\n[prometheus]\nurl = 'http://{at}'");
    user.write("berth.toml", &config);
    assert_eq!(checks(&user, " --config berth.toml", "failed"), ["database", "prometheus"]);
    assert_eq!(checks(&user, " --config missing.toml", "failed"), ["config"]);
    assert_eq!(user.home.path().read_dir().unwrap().count(), 1);
}

#[test]
fn racks_and_what_the_shim_reports_are_judged() {
    let berth = Berth::start();
    let user = &berth.user;
    assert_eq!(checks(user, "", "warning"), ["racks", "scheduler calls"]);
    user.ok("isolation add other alone --level rack");
    berth.boot(21, "shop", "enforce");
    let expected = ["racks", "weighers (ctl1)", "max_placement_results (ctl1)"];
    assert_eq!(checks(user, "", "failed"), expected);
    assert_eq!(checks(user, " --token wrong", "failed"), ["service"]);
}
