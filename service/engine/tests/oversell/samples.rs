//! How ratios follow samples, good and bad.

use berth_engine::ids::Timestamp;
use berth_engine::oversell::Resource::{Cpu, Ram};
use berth_engine::oversell::*;

use crate::rig::*;

#[test]
fn quiet_samples_raise_both_ratios_and_rising_ones_lower_them() {
    for predictor in [Predictor::Berth, Predictor::ScroogeVm] {
        for per_vm in [true, false] {
            let mut rig = Rig::new(1.0, 1.0);
            rig.per_vm = per_vm;
            rig.edit_policy(|policy| policy.predictor = predictor);
            rig.add(&vm(), 16);
            rig.watch(2 * DAY, 0.1, 0.3);
            assert_eq!(rig.boot(&vm(), 1), 0);
            let quiet = rig.act();
            assert!(quiet.cpu.quiet && quiet.ram.quiet && quiet.cpu.n == 2.0);
            assert_eq!(rig.boot(&vm(), 1), 1, "{quiet:#?}");

            let raised = Resource::BOTH.map(|resource| rig.ratio(resource));
            for used in [0.5, 0.8, 0.6, 0.9] {
                rig.watch(HOUR / 2, used, used);
            }
            let rising = rig.act();
            assert!(!rising.cpu.quiet && !rising.ram.quiet && rising.cpu.n > 2.0);
            assert!(rig.ratio(Cpu) < raised[0] && rig.ratio(Ram) < raised[1], "{rising:#?}");
        }
    }
}

#[test]
fn back_dated_samples_vouch_for_new_vms_only_by_name() {
    for per_vm in [true, false] {
        let mut rig = Rig::new(1.0, 1.0);
        rig.per_vm = per_vm;
        rig.add(&vm(), 16);
        rig.now.0 -= 2 * DAY;
        rig.watch(2 * DAY, 0.1, 0.3);
        rig.now.0 += 1;
        rig.act();
        assert_eq!(rig.boot(&vm(), 1), u32::from(per_vm));
    }
}

#[test]
fn cpu_and_ram_are_quiet_apart() {
    let mut rig = Rig::quiet();
    rig.watch(HOUR, 0.8, 0.3);
    let plan = rig.plan();
    assert_eq!((plan.cpu.quiet, plan.ram.quiet), (false, true));
    assert!(plan.cpu.n > plan.ram.n);
}

#[test]
fn late_repeated_future_and_broken_samples_change_nothing() {
    let mut rig = Rig::oversold();
    let (before, idle) = (rig.plan(), rig.sample(0.0, 0.0));
    let at =
        |seconds| HostSample { at: Timestamp(idle.at.0.saturating_add(seconds)), ..idle.clone() };
    for (seconds, why) in [
        (0, Ignored::Late),
        (-DAY, Ignored::Late),
        (HOUR, Ignored::Future),
        (i64::MAX, Ignored::Future),
    ] {
        assert_eq!(rig.observe(&at(seconds)), Err(why));
    }
    for (n, bad) in [f64::NAN, -1.0, f64::INFINITY, 1e300].into_iter().enumerate() {
        let (cpu_cores, ram_used_mib) = (Some(bad), Some(bad));
        let sample = HostSample { cpu_cores, ram_used_mib, ..at(1 + n as i64) };
        assert_eq!(sample.validate().unwrap_err().field, "cpu_cores");
        rig.observe(&sample).unwrap();
    }
    assert_eq!(rig.plan(), before);
}

#[test]
fn a_resource_goes_stale_when_only_the_other_is_sampled() {
    let mut rig = Rig::quiet();
    rig.watch(HOUR, 0.1, f64::NAN);
    assert_eq!((rig.plan().cpu.status, rig.plan().ram.status), (Status::Measured, Status::Stale));
}

#[test]
fn the_state_survives_json_and_does_not_grow() {
    let mut rig = Rig::oversold();
    let (before, stored) = (rig.plan(), serde_json::to_string(&rig.history).unwrap());
    rig.history = serde_json::from_str(&stored).unwrap();
    rig.experience = serde_json::from_value(serde_json::json!(rig.experience)).unwrap();
    assert_eq!(rig.plan(), before);
    assert_eq!(serde_json::from_value::<Plan>(serde_json::json!(before)).unwrap(), before);
    for _ in 0..30 {
        rig.delete(8);
        rig.add(&vm(), 8);
        rig.watch(DAY, 0.1, 0.3);
    }
    assert!(serde_json::to_string(&rig.history).unwrap().len() < stored.len() * 3 / 2);
}
