//! Modes and bounds: which scope wins, and what is refused.

use berth_engine::oversell::Resource::{Cpu, Ram};
use berth_engine::oversell::*;
use berth_engine::policy::Policy;
use berth_engine::size::Size;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_host_comes_before_its_aggregates_and_they_before_the_fleet() {
    let mut rig = Rig::new(4.0, 1.5);
    let policy: RatioPolicy = serde_json::from_value(json!({
        "cpu": {"min": 2, "max": 10},
        "aggregates": {
            "web": {"mode": "apply", "cpu": {"max": 12}},
            "db": {"mode": "advise", "cpu": {"max": 1.5}, "ram": {"max": 1}},
        },
        "hosts": {"cn2": {"mode": "apply", "cpu": {"max": 6}}, HOST.to_string(): {"ram": {"min": 0.5}}},
    }))
    .unwrap();
    for (name, aggregates, mode, cpu, ram_max) in [
        ("cn1", &[][..], Mode::Advise, (2.0, 10.0), 1.5),
        ("cn1", &["web"], Mode::Apply, (2.0, 12.0), 1.5),
        ("cn1", &["web", "db"], Mode::Advise, (1.5, 1.5), 1.0),
        ("cn2", &["web", "db"], Mode::Apply, (2.0, 6.0), 1.0),
    ] {
        rig.edit_host(|host| {
            host.name = name.parse().unwrap();
            host.aggregates = aggregates.iter().map(|name| name.parse().unwrap()).collect();
        });
        let host = &rig.host().host;
        assert_eq!(policy.settings(host, Cpu, 4.0), Settings { mode, min: cpu.0, max: cpu.1 });
        assert_eq!(policy.settings(host, Ram, 1.5), Settings { mode, min: 0.5, max: ram_max });
    }
}

#[test]
fn advice_is_not_written_and_refuses_nothing() {
    let mut rig = Rig::new(4.0, 1.0);
    let advise = Override { mode: Some(Mode::Advise), ..Override::default() };
    rig.edit_policy(|policy| policy.hosts = [("cn1".parse().unwrap(), advise)].into());
    rig.add(&Size::new(2, GIB, None), 16);
    let plan = rig.run(DAY, 1.0, 0.3).pop().unwrap();
    assert_eq!((plan.cpu.advised, rig.ratio(Cpu)), (1.0, 4.0));
    assert_eq!(rig.boot(&Size::new(2, GIB, None), 100), 48);
}

#[test]
fn ratios_and_admissions_keep_within_the_bounds() {
    for (used, ratio) in [(0.01, 1.5), (1.0, 1.25)] {
        let mut rig = Rig::new(4.0, 1.0);
        rig.edit_policy(|policy| policy.cpu = Bounds { min: Some(1.25), max: Some(1.5) });
        rig.add(&Size::new(2, GIB, None), 16);
        rig.run(3 * DAY, used, 0.3);
        rig.boot(&Size::new(1, GIB, None), 100);
        assert_eq!((rig.ratio(Cpu), rig.host().settled().vcpus), (ratio, (32.0 * ratio) as u64));
    }
}

#[test]
fn a_bad_value_is_refused_by_name() {
    for (ratios, field) in [
        (json!({"risk": 0}), "ratios.risk"),
        (json!({"cpu": {"min": 3, "max": 2}}), "ratios.cpu.min"),
        (json!({"hosts": {"cn1": {"ram": {"max": 0}}}}), "ratios.hosts.cn1.ram.max"),
        (json!({"retreat_above": {"cpu_wait": -1}}), "ratios.retreat_above.cpu_wait"),
    ] {
        let policy: Policy = serde_json::from_value(json!({"ratios": ratios})).unwrap();
        assert_eq!(policy.validate().unwrap_err().field, field);
    }
    assert!(serde_json::from_value::<RatioPolicy>(json!({"cpu": {"maximum": 2}})).is_err());
}
