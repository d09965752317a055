//! What the default predictor makes of a host's history.

use berth_engine::oversell::*;
use berth_engine::size::Size;

use crate::rig::*;

/// Feeds `steps` samples in which VM `n` uses `cores(step, n)`.
fn feed(rig: &mut Rig, steps: i64, cores: impl Fn(i64, usize) -> f64) {
    for step in 0..steps {
        rig.now.0 += STEP;
        let mut sample = rig.sample(0.0, 0.3);
        sample.vms.iter_mut().enumerate().for_each(|(n, vm)| vm.cpu_cores = Some(cores(step, n)));
        sample.cpu_cores = sample.vms.iter().map(|vm| vm.cpu_cores).sum();
        sample.vms.reverse();
        rig.observe(&sample).unwrap();
    }
}

fn full() -> Rig {
    let mut rig = Rig::new(1.0, 1.0);
    rig.add(&vm(), 16);
    rig
}

/// Busy for the three hours from `hour`, each day.
fn daily(step: i64, hour: usize) -> f64 {
    if step % 288 / 36 == hour as i64 / 3 { 1.5 } else { 0.1 }
}

#[test]
fn the_night_does_not_hide_the_days_peak() {
    let mut rig = full();
    feed(&mut rig, 7 * 288, |step, _| daily(step, 9));
    assert!(rig.plan().cpu.forecast.peak >= 24.0);
    rig.edit_policy(|policy| policy.predictor = Predictor::ScroogeVm);
    assert!(rig.plan().cpu.forecast.peak <= 2.0);
}

#[test]
fn peaks_that_take_turns_cost_less_than_peaks_that_coincide() {
    let (mut together, mut in_turn) = (full(), full());
    feed(&mut together, 7 * 288, |step, _| daily(step, 9));
    feed(&mut in_turn, 7 * 288, |step, n| daily(step, n % 8 * 3));
    assert!(in_turn.plan().cpu.forecast.peak < together.plan().cpu.forecast.peak / 2.0);
}

#[test]
fn what_young_vms_already_use_is_not_counted_twice() {
    let mut rig = full();
    rig.watch(14 * DAY, 0.25, 0.3);
    rig.delete(16);
    rig.add(&vm(), 16);
    assert_eq!(rig.host().settled().vcpus, 32);
    rig.now.0 += 1;
    assert!(rig.plan().cpu.basis.assumed >= 8.0, "nothing has been seen of them yet");
    rig.watch(HOUR / 2, 0.25, 0.3);
    let Basis { recent, assumed, .. } = rig.plan().cpu.basis;
    assert!((8.0..9.0).contains(&(recent + assumed)), "{recent} + {assumed}");
}

#[test]
fn a_vm_takes_its_history_with_it_when_it_leaves() {
    let mut rig = full();
    feed(&mut rig, 7 * 288, |step, n| if n < 8 { daily(step, 9) } else { 0.1 });
    let before = rig.plan().cpu.forecast.peak;
    rig.delete(8);
    assert!(rig.plan().cpu.forecast.peak < before / 2.0);
}

#[test]
fn the_margin_shrinks_only_while_the_host_is_quiet() {
    let (mut rig, mut quiet) = (Rig::quiet(), Rig::quiet());
    let before = quiet.plan().cpu.basis.margin;
    quiet.watch(5 * HOUR, 0.1, 0.3);
    assert!(quiet.plan().cpu.basis.margin < before);
    // Every window is higher than all before it, so none is quiet.
    let climb = |rig: &mut Rig, level: f64| {
        rig.watch(HOUR / 2, level, 0.3);
        rig.plan().cpu
    };
    let advice: Vec<Advice> = (0..10).map(|n| climb(&mut rig, 0.2 + 0.05 * f64::from(n))).collect();
    for pair in advice[1..].windows(2) {
        assert!(!pair[1].quiet && pair[1].basis.margin >= pair[0].basis.margin);
    }
    assert!(advice[9].n > 3.9 && advice[9].basis.margin > 2.0 * before);
    // Not even if the rest of the fleet is calm.
    rig.experience = quiet.experience;
    assert_eq!(rig.plan().cpu.basis.margin, advice[9].basis.margin);
}

#[test]
fn a_new_vm_costs_its_size_at_first_and_then_what_the_fleet_has_taught() {
    let cost = |mut rig: Rig| {
        rig.act();
        let before = rig.host().usage().cores;
        rig.add(&Size::new(4, GIB, None), 1);
        rig.host().usage().cores - before
    };
    let (mut calm, mut busy) = (full(), full());
    assert_eq!(cost(calm.clone()), 4.0);
    calm.watch(14 * DAY, 0.1, 0.3);
    busy.watch(14 * DAY, 0.7, 0.3);
    assert!((0.4..1.5).contains(&cost(calm.clone())));
    assert!(cost(busy.clone()) >= 2.8);
    busy.experience = calm.experience.clone();
    assert!(cost(busy) >= 2.79, "a busy host in a calm fleet goes by its own use");
    calm.now.0 += HOUR;
    assert!((cost(calm) - 4.0).abs() < 1e-9, "a stale host goes by nothing");
}
