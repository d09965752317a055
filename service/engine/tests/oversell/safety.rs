//! What must hold whatever the predictor says.

use berth_engine::decide::{Call, decide};
use berth_engine::ids::DecisionId;
use berth_engine::oversell::Resource::{Cpu, Ram};
use berth_engine::oversell::*;
use berth_engine::size::{Cores, Mib, PINNED_CPUS, Size};
use proptest::prelude::*;

use crate::rig::*;

fn small() -> Size {
    Size::new(1, 128, None)
}

#[test]
fn no_history_raises_nothing() {
    let mut rig = Rig::new(1.5, 1.0);
    rig.edit_policy(|policy| policy.cpu.min = Some(3.0));
    rig.add(&vm(), 16);
    assert_eq!(rig.plan().cpu.status, Status::NoSamples);
    let mut plans = vec![rig.act()];
    plans.extend(rig.run(HOUR, 0.01, 0.01));
    assert_eq!(rig.plan().cpu.status, Status::Learning);
    assert!(plans.iter().all(|plan| plan.cpu.write.is_none() && plan.ram.write.is_none()));
}

#[test]
fn a_stale_host_sells_no_further_than_its_original_ratio() {
    let mut rig = Rig::oversold();
    rig.now.0 += 900;
    assert_eq!(rig.plan().cpu.status, Status::Measured);
    rig.now.0 += 1;
    let plan = rig.act();
    assert_eq!((plan.cpu.status, plan.cpu.limited_by), (Status::Stale, Some(Limit::Allocated)));
    assert_eq!(rig.ratio(Cpu), 2.0);
    rig.delete(10);
    assert_eq!(rig.boot(&small(), 1), 0, "room that VMs leave is not sold again");
    rig.delete(10);
    rig.act();
    assert_eq!((rig.ratio(Cpu), rig.ratio(Ram)), (1.0, 1.0));
}

#[test]
fn a_stale_host_keeps_a_last_ratio_that_is_below_its_original() {
    let mut rig = Rig::new(4.0, 1.0);
    rig.add(&vm(), 16);
    rig.run(DAY, 0.9, 0.3);
    let last = rig.ratio(Cpu);
    assert!(last < 2.0, "{last}");
    rig.now.0 += DAY;
    assert_eq!((rig.plan().cpu.advised, rig.plan().cpu.write), (last, None));
}

#[test]
fn a_host_that_falls_silent_in_a_retreat_sells_no_further_than_its_original_ratio() {
    let mut rig = Rig::oversold();
    rig.edit_policy(|policy| policy.cpu.min = Some(2.5));
    rig.now.0 += 10;
    let signals = Signals { cpu_wait: Some(0.3), ..Signals::default() };
    rig.observe(&HostSample { signals, ..rig.sample(0.1, 0.3) }).unwrap();
    assert_eq!(rig.act().cpu.forecast.limit, Some(2.5));
    rig.now.0 += 901;
    assert_eq!(rig.act().cpu.forecast.limit, Some(1.0));
    assert_eq!(rig.boot(&small(), 1), 0);
}

#[test]
fn each_overload_signal_makes_its_ratio_retreat_at_once() {
    let (none, oversold) = (Signals::default(), Rig::oversold());
    for (resource, signals) in [
        (Cpu, Signals { cpu_wait: Some(0.3), ..none }),
        (Cpu, Signals { cpu_pressure: Some(0.5), ..none }),
        (Ram, Signals { memory_pressure: Some(0.1), ..none }),
        (Ram, Signals { swap_pages_per_s: Some(500.0), ..none }),
        (Ram, Signals { major_faults_per_s: Some(1000.0), ..none }),
        (Ram, Signals { oom_kills: Some(1.0), ..none }),
    ] {
        let mut rig = oversold.clone();
        assert_eq!(rig.clone().boot(&small(), 1), 1);
        rig.now.0 += 10;
        rig.observe(&HostSample { signals, ..rig.sample(0.1, 0.3) }).unwrap();
        let plan = rig.act();
        assert_eq!(plan.advice(resource).write, Some(resource.pick(2.0, 1.125)), "{signals:?}");
        assert_eq!(resource.pick(&plan.ram, &plan.cpu).status, Status::Measured);
        assert_eq!(rig.boot(&small(), 1), 0);
        rig.run(DAY + HOUR, 0.1, 0.3);
        assert_eq!(rig.boot(&small(), 1), 1, "the retreat ends");
    }
}

#[test]
fn a_burst_of_boots_spends_the_headroom_once() {
    let mut rig = Rig::oversold();
    let size = Size::new(4, 128, None);
    rig.edit_host(|host| host.cpu_ratio = Some(1000.0));
    let room = rig.clone().boot(&size, 1000);
    let Forecast { peak, newcomer_share, .. } = rig.host().capacity.outlook.cpu;
    assert!(room > 0);
    assert_eq!(room, ((32.0 - peak) / (4.0 * newcomer_share)) as u32);

    // Half have landed and the others are only held.
    assert_eq!(rig.boot(&size, room / 2), room / 2);
    let held = (0..1000).take_while(|n| {
        let request = rig.request(&size);
        let call = Call::new(DecisionId::numbered(*n), format!("req-{n}").parse().unwrap());
        decide(&rig.fleet, &request, &call).hold.map(|h| rig.fleet.apply([h.into()])).is_some()
    });
    assert_eq!(held.count() as u32, room - room / 2);
}

#[test]
fn a_plan_between_boots_does_not_free_their_headroom() {
    let mut rig = Rig::oversold();
    rig.edit_policy(|policy| policy.cpu_rise_per_hour = 1000.0);
    assert!(rig.boot(&small(), 1000) > 0);
    rig.now.0 += 60;
    rig.act();
    let leftovers = rig.boot(&small(), 1000);
    assert!(leftovers <= 4, "{leftovers}");
}

#[test]
fn a_vm_that_is_noticed_late_is_not_free() {
    let mut rig = Rig::oversold();
    let before = rig.host().usage().cores;
    rig.now.0 -= 3 * DAY;
    rig.add(&Size::new(8, GIB, None), 1);
    assert!(rig.host().usage().cores > before + 0.5);
}

#[test]
fn ram_is_judged_on_what_the_host_holds() {
    let mut rig = Rig::quiet();
    let guests_only = rig.plan().ram.advised;
    rig.now.0 += STEP;
    rig.observe(&HostSample { ram_used_mib: Some(127.0 * 1024.0), ..rig.sample(0.1, 0.3) })
        .unwrap();
    assert!(guests_only > 1.1, "{guests_only}");
    assert_eq!(rig.plan().ram.advised, 1.0);
}

#[test]
fn a_new_vm_costs_all_its_ram_and_an_overhead() {
    let mut rig = Rig::oversold();
    let before = rig.host().usage().ram_mib;
    rig.add(&Size::new(1, GIB, None), 2);
    assert!((rig.host().usage().ram_mib - before - 2.0 * 1224.0).abs() < 1e-6);
}

#[test]
fn ram_is_sold_more_cautiously_than_cpu_and_by_default_no_further_than_it_was() {
    let mut rig = Rig::new(1.0, 1.0);
    rig.add(&vm(), 16);
    rig.watch(3 * DAY, 0.2, 0.2);
    let plan = rig.plan();
    assert!(plan.ram.ceiling - 1.0 < (plan.cpu.ceiling - 1.0) * 0.8, "{plan:#?}");
    rig.edit_policy(|policy| policy.ram.max = None);
    assert_eq!((rig.plan().ram.advised, rig.plan().ram.limited_by), (1.0, Some(Limit::Max)));
}

#[test]
fn huge_pages_are_never_oversold() {
    let mut rig = Rig::new(4.0, 2.0);
    let huge = Size { huge_pages: true, ..vm() };
    rig.add(&huge, 12);
    rig.run(3 * DAY, 0.01, 0.01);
    assert!(rig.boot(&huge, 100) <= 4);
    assert!(rig.host().usage().ram_mib >= f64::from(96 * GIB));
}

#[test]
fn pinned_cpus_are_never_oversold_however_idle() {
    let mut rig = Rig::oversold();
    let cpus = |count| [(PINNED_CPUS.parse().unwrap(), count)].into();
    rig.edit_host(|host| host.resources = cpus(8));
    let pinned = Size::new(4, 128, None).claiming(cpus(4));
    assert_eq!(rig.boot(&pinned, 10), 2);
    rig.run(3 * DAY, 0.0, 0.3);
    assert_eq!((rig.boot(&pinned, 1), rig.boot(&small(), 1)), (0, 1));
}

#[test]
fn a_host_with_no_shared_cpus_is_left_alone() {
    let mut rig = Rig::new(4.0, 1.0);
    rig.edit_host(|host| host.cores = Cores(0));
    rig.edit_policy(|policy| policy.cpu.max = Some(2.0));
    for plan in rig.run(DAY, 0.0, 0.0) {
        assert_eq!((plan.cpu.status, plan.cpu.write), (Status::NeverOversold, None));
    }
}

#[test]
fn rises_keep_to_the_pace_and_small_changes_are_not_written() {
    let mut rig = Rig::quiet();
    let plans = rig.run(DAY, 0.1, 0.3);
    assert_eq!((plans[0].cpu.write, plans[0].ram.write), (Some(1.5), Some(1.1)));
    for hour in plans.windows(13).skip(1) {
        assert!(hour[12].cpu.current - hour[1].cpu.current <= 0.5 + 0.1);
    }
    let small = |advice: &Advice| (advice.advised / advice.current - 1.0).abs() < 0.029;
    let settled: Vec<_> = plans.iter().filter(|plan| small(&plan.cpu)).collect();
    assert!(settled.iter().any(|plan| plan.cpu.advised != plan.cpu.current));
    assert!(settled.iter().all(|plan| plan.cpu.write.is_none()));
}

#[test]
fn an_overwritten_ratio_is_reported_and_not_fought() {
    let mut rig = Rig::oversold();
    let written = rig.ratio(Cpu);
    rig.edit_host(|host| host.cpu_ratio = Some(written * (1.0 + 2e-6)));
    assert_eq!(rig.plan().cpu.overwritten, None, "rounding by the database is no overwrite");
    rig.edit_host(|host| host.cpu_ratio = Some(8.0));
    for plan in rig.run(DAY, 0.1, 0.3) {
        let remove_option = "cpu_allocation_ratio".into();
        assert_eq!(plan.cpu.overwritten, Some(Overwrite { written, found: 8.0, remove_option }));
        assert_eq!((plan.cpu.write, plan.ram.overwritten), (None, None));
    }
}

#[test]
fn restoring_stops_at_what_is_allocated() {
    let mut rig = Rig::oversold();
    let restored = |rig: &Rig| restore(rig.host(), Cpu, rig.ledgers[0], 0.0);
    assert_eq!(restored(&rig), Restoration { write: Some(2.0), too_full: true });
    rig.delete(16);
    assert_eq!(restored(&rig), Restoration { write: Some(1.0), too_full: false });
    rig.edit_host(|host| host.cpu_ratio = Some(8.0));
    assert_eq!(restored(&rig).write, None);
}

#[test]
fn level_pools_and_the_dynamic_pool_share_the_cores() {
    let mut rig = Rig::new(4.0, 1.0);
    rig.add(&Size::new(2, GIB, None), 8);
    let mut alone = rig.clone();
    rig.add(&at_level(4, 1.0), 2);
    rig.add(&at_level(4, 3.0), 6);
    rig.run(3 * DAY, 0.25, 0.3);
    alone.run(3 * DAY, 0.25, 0.3);
    // The pools cost their 16 cores, and what they use is not charged to the dynamic pool too.
    let dynamic = alone.host().usage().cores;
    assert!((rig.host().usage().cores - 16.0 - dynamic).abs() < 0.2 * dynamic);
    // And no core of theirs, or of the forecast, is sold again.
    let free = 32.0 - rig.host().usage().cores;
    assert_eq!(rig.boot(&at_level(1, 1.0), 100), free as u32);
}

#[test]
fn the_ceiling_leaves_room_for_levels_only_behind_a_refusing_shim() {
    let mut rig = Rig::new(1.0, 1.0);
    rig.add(&at_level(2, 8.0), 16);
    rig.watch(DAY, 0.5, 0.3);
    assert_eq!(rig.plan().cpu.ceiling, 8.0);
    rig.guarded = false;
    assert!(rig.plan().cpu.ceiling < 4.0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn placement_offers_whatever_the_account_accepts(
        residents in prop::collection::vec((1..8u32, 0..5u32), 1..12),
        newcomers in prop::collection::vec((1..4u32, 0..12usize), 300),
        used in 0.0..0.6,
    ) {
        let size = |vcpus, level: u32| match level {
            0 => Size::new(vcpus, 64, None),
            _ => Size { ram_mib: Mib(64), ..at_level(vcpus, level.into()) },
        };
        let mut rig = Rig::new(16.0, 1.0);
        rig.edit_policy(|policy| policy.cpu_rise_per_hour = 0.01);
        residents.iter().for_each(|&(vcpus, level)| rig.add(&size(vcpus, level), 1));
        rig.watch(DAY, used, 0.3);
        let ceiling = rig.act().cpu.ceiling;
        rig.edit_host(|host| host.cpu_ratio = Some(1000.0));
        for (vcpus, like) in newcomers {
            rig.boot(&size(vcpus, residents.get(like).map_or(0, |resident| resident.1)), 1);
        }
        prop_assert!(rig.host().settled().vcpus <= (32.0 * ceiling) as u64);
    }

    /// Placement refuses to migrate a VM off a host that is over its capacity.
    #[test]
    fn lowering_leaves_the_host_within_its_capacity(cores in 1..500u32, claimed in 1..4000u32) {
        let mut rig = Rig::new(1.0, 1.0);
        rig.edit_host(|host| (host.cores, host.cpu_ratio) = (Cores(cores), Some(5000.0)));
        rig.claimed.cores = claimed.into();
        let stored: f64 = format!("{:.5e}", rig.plan().cpu.write.unwrap()).parse().unwrap();
        prop_assert!((f64::from(cores) * stored) as u32 >= claimed);
        prop_assert!(f64::from(cores) * stored <= f64::from(claimed.max(cores)) + 1.0);
    }
}
