//! What the default weights promise.

use std::sync::Arc;

use super::*;
use crate::decide::{self, Request};
use crate::fleet::{Change, Fleet};
use crate::host::Host;
use crate::ids::{HostId, InstanceId, ProjectId, Timestamp};
use crate::instance::{Belonging, Instance, Place};
use crate::size::{Cores, CpuLevel, Mib, Size};

const NOW: Timestamp = Timestamp(1_000_000);

fn size((vcpus, gib): (u32, u32), level: Option<CpuLevel>) -> Arc<Size> {
    Arc::new(Size::new(vcpus, gib * 1024, level))
}

fn tenant() -> Belonging {
    "tenant".parse::<ProjectId>().unwrap().into()
}

fn host(n: u64) -> Change {
    Host::new(HostId::numbered(n), n.to_string().parse().unwrap(), Cores(32), Mib(128 * 1024))
        .into()
}

fn hosts(count: u64) -> Fleet {
    let mut fleet = Fleet::default();
    fleet.apply((0..count).map(host));
    fleet
}

fn boot(fleet: &mut Fleet, host: u64, size: Arc<Size>, since: Timestamp) {
    let id = InstanceId::numbered(fleet.version().0);
    let place = Place { host: HostId::numbered(host), size, since };
    fleet.apply([Instance::new(id, tenant(), place).into()]);
}

fn request(size: Arc<Size>) -> Request {
    Request::new(InstanceId::numbered(0), tenant(), size, NOW)
}

fn chosen(fleet: &Fleet, size: Arc<Size>) -> u64 {
    decide::place(fleet, &request(size)).unwrap().0.as_u128() as u64
}

/// Hosts that each hold these VMs at 1:1.
fn holding(vms: &[&[(u32, u32)]]) -> Fleet {
    let mut fleet = hosts(vms.len() as u64 + 1);
    for (host, vms) in vms.iter().enumerate() {
        for vm in *vms {
            boot(&mut fleet, host as u64, size(*vm, Some(CpuLevel::DEDICATED)), NOW);
        }
    }
    fleet
}

#[test]
fn small_vms_fill_one_hosts_cores_before_opening_a_second() {
    for (level, fit) in [(None, 32), (Some(CpuLevel::DEDICATED), 32), ("3".parse().ok(), 96)] {
        let mut fleet = hosts(3);
        for n in 0..2 * fit {
            let host = chosen(&fleet, size((1, 1), level));
            assert_eq!(host, n / fit, "VM {n} at {level:?}");
            boot(&mut fleet, host, size((1, 1), level), NOW);
        }
    }
}

#[test]
fn a_memory_heavy_vm_goes_to_the_cpu_heavy_host() {
    let mut wrong = Vec::new();
    for cpu_heavy in [(8, 4), (8, 8), (12, 12), (16, 8), (16, 16), (16, 32), (20, 16), (24, 24)] {
        for memory_heavy in [(2, 32), (2, 64), (4, 48), (4, 64), (8, 64), (8, 80), (4, 96)] {
            for vm in [(1, 8), (1, 16), (2, 16), (2, 32), (4, 32)] {
                let fleet = holding(&[&[memory_heavy], &[cpu_heavy]]);
                if chosen(&fleet, size(vm, Some(CpuLevel::DEDICATED))) != 1 {
                    wrong.push((vm, cpu_heavy, memory_heavy));
                }
            }
        }
    }
    assert_eq!(wrong, []);
}

#[test]
fn a_hole_is_kept_for_a_flavor_that_the_cloud_runs() {
    // Best fit would take the hole of 8, and leave two that no VM of 8 cores can use.
    let fleet = holding(&[&[(8, 32); 3], &[(8, 32), (8, 32), (4, 16)]]);
    assert_eq!(chosen(&fleet, size((4, 16), Some(CpuLevel::DEDICATED))), 1);
}

#[test]
fn a_host_with_an_old_vm_is_filled_first() {
    let mut fleet = hosts(2);
    boot(&mut fleet, 0, size((2, 8), None), NOW);
    boot(&mut fleet, 1, size((2, 8), None), Timestamp(0));
    assert_eq!(chosen(&fleet, size((2, 8), None)), 1);
}

#[test]
fn a_fleet_rebuilt_from_its_records_has_learnt_the_same() {
    let mut fleet = hosts(9);
    for n in 0..200u32 {
        let vm = size((1 + n % 5, 1 + n % 7), ["1", "3"][n as usize % 2].parse().ok());
        let host = chosen(&fleet, vm.clone());
        boot(&mut fleet, host, vm, Timestamp((n * 977).into()));
        let oldest = fleet.instances().map(|vm| vm.uuid).min().filter(|_| n % 3 > 0);
        fleet.apply(oldest.map(|id| Change::Instance(id, None)));
    }
    let mut rebuilt = Fleet::default();
    rebuilt.apply((0..9).map(host).chain(fleet.instances().cloned().map(Change::from)));
    let request = request(size((2, 4), "3".parse().ok()));
    let scores = |fleet: &Fleet| -> Vec<_> {
        let round = Round::new(fleet, &request, None);
        (0..9).map(|at| round.scorer(at).explain(&Candidate::new(&round, at, 0))).collect()
    };
    assert_eq!(scores(&fleet), scores(&rebuilt));
}

#[test]
fn preferences_outweigh_packing_and_an_empty_host_comes_last() {
    // Progress runs from -1 to 1, and each of the others over a range of 1.
    let span = PACKING.iter().map(|term| term.weight).sum::<f64>() + progress::WEIGHT;
    assert!(PACKING.iter().all(|term| term.weight > 0.0));
    assert!(empty_host::WEIGHT > span - empty_host::WEIGHT);
    // These two start at -0.5.
    assert!(pci::WEIGHT.min(past_forecast::WEIGHT) / 2.0 > span);
    // Two defences are off, and are meant to move a VM only among hosts that pack nearly alike.
    let is_off = |term: &Term| ["keyed_choice", "newcomer"].contains(&term.name);
    assert!(PREFERENCE.iter().all(|term| if is_off(term) {
        term.weight == 0.0
    } else {
        term.weight > span
    }));
    const { assert!(hardware::WEIGHT > lane::WEIGHT + prefer::WEIGHT) };
    assert!(lane::WEIGHT > prefer::WEIGHT + span);
}
