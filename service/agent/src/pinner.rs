//! Brings the guests' threads to where the plan says. It starts from what the kernel has, so any
//! run repairs whatever an earlier one, a restart or libvirt left.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use berth_engine::ids::InstanceId;
use berth_engine::pinning::{CpuSet, Guest, Layout, Topology};
use berth_engine::size::Size;

use crate::libvirt::{Domain, Domains};
use crate::settings::Settings;
use crate::state::{State, StateDir};
use crate::{affinity, cgroup, machine};

/// A start that takes longer has failed without a word. Huge guests take minutes to get memory.
pub const LONGEST_START: Duration = Duration::from_secs(1800);

/// The guests that run or are starting.
pub type Guests = BTreeMap<InstanceId, Guest>;

/// A guest keeps the `cpu_shared_set` that it started under, and its cgroup refuses other CPUs. So
/// CPUs that were added to that set wait until no guest from before is left.
pub fn usable(state: &State, topology: &Topology, running: &[Domain]) -> Topology {
    let domains = running.iter().chain(state.starting.values().map(|it| &it.domain));
    let sets = domains.filter(|domain| !domain.is_foreign).filter_map(|domain| domain.cpuset);
    let narrow = |shared: CpuSet, set| if shared.meets(set) { shared & set } else { shared };
    topology.clone().narrowed_to(sets.fold(topology.machine().shared, narrow))
}

/// Replaces the state's layout. A guest with no orders is in the dynamic pool of the commons.
pub fn plan(state: &mut State, topology: &Topology, running: &[Domain]) -> Guests {
    state.starting.retain(|_, it| it.since.elapsed().is_ok_and(|age| age < LONGEST_START));
    let topology = &usable(state, topology, running);
    let (all, shared) = (topology.machine().cpus(), topology.machine().shared);
    let guest = |domain: &Domain| {
        let order = state.order_for(domain);
        let levels = order.and_then(|order| order.cpu_levels.clone());
        let guest = Guest {
            size: Size::new(domain.vcpus, 0, None).at_levels(levels),
            enclave: order.and_then(|order| order.enclave.clone()),
            fixed: domain.fixed(all, shared),
        };
        (domain.uuid, guest)
    };
    let guests: Guests =
        state.starting.values().map(|it| &it.domain).chain(running).map(guest).collect();
    state.layout = Layout::plan(topology, guests.values(), &state.layout);
    for starting in state.starting.values_mut() {
        let guest = &guests[&starting.domain.uuid];
        let pools = (0..guest.size.vcpus.0).filter_map(|vcpu| state.layout.cpus_of(guest, vcpu));
        starting.home = CpuSet::union(pools);
    }
    state.have_run.extend(running.iter().map(|domain| domain.uuid));
    guests
}

/// Every thread that works for each running guest. Its cgroup has helpers such as its TPM.
pub fn threads(settings: &Settings, running: &[Domain]) -> Vec<Vec<i32>> {
    let mut helpers = affinity::kernel_helpers(&settings.procfs);
    let of = |domain: &Domain| {
        let helpers = helpers.remove(&domain.pid).unwrap_or_default();
        let mut threads = cgroup::threads(settings, domain.pid);
        threads.extend(affinity::threads_of(&settings.procfs, domain.pid).chain(helpers));
        threads.into_iter().collect()
    };
    running.iter().map(of).collect()
}

/// Tries every thread, whatever fails.
pub fn apply(
    settings: &Settings,
    state: &State,
    guests: &Guests,
    running: &[Domain],
) -> Result<()> {
    let mut failures = Vec::new();
    // A thread that is born during a pass may have copied its parent's old CPUs.
    for _ in 0..3 {
        let mut moves = Vec::new();
        for (domain, threads) in running.iter().zip(threads(settings, running)) {
            let guest = &guests[&domain.uuid];
            let emulator = state.layout.emulator_cpus_of(guest);
            // Pins from before Nova's CPUs changed must not stay on a guest that is now left alone.
            let released = guest.fixed.filter(|cpus| !domain.is_foreign && !cpus.is_empty());
            for thread in threads {
                // Where one thread runs all the vCPUs, it counts as the weakest.
                let vcpus = domain.threads.iter().filter(|(_, id)| *id == thread);
                let vcpu = vcpus.map(|(vcpu, _)| *vcpu).max_by_key(|it| guest.size.level_of(*it));
                let wanted = vcpu.map_or(emulator, |vcpu| state.layout.cpus_of(guest, vcpu));
                let both = wanted.or(released).and_then(|it| Some((affinity::get(thread)?, it)));
                moves.extend(both.filter(|(now, it)| now != it).map(|both| (thread, both)));
            }
        }
        failures.clear();
        if moves.is_empty() {
            break;
        }
        // CPUs are given up first, so that pools overlap on the way only where they trade places.
        let narrowed =
            moves.iter().filter(|(_, (now, it))| !it.covers(*now)).map(|(thread, (now, it))| {
                affinity::set(*thread, if now.meets(*it) { *now & *it } else { *it })
            });
        let widened = moves.iter().map(|(thread, (_, it))| affinity::set_exactly(*thread, *it));
        failures.extend(narrowed.chain(widened).filter_map(Result::err));
    }
    failures.into_iter().next().map_or(Ok(()), Err)
}

/// Gives every thread back the CPUs that libvirt gave it. It needs neither Berth nor the state.
pub fn unpin(settings: &Settings, dir: &StateDir) -> Result<()> {
    let _lock = dir.lock()?;
    dir.set_pins(false)?;
    match dir.read() {
        Ok(state) if state.layout.pools.iter().any(|pool| pool.enclave.is_some()) => {
            tracing::warn!("projects that rules keep apart now share this host's CPUs");
        }
        Ok(_) => {}
        Err(_) => std::fs::remove_file(dir.file())?,
    }
    let mut running = Domains::default().running(settings)?;
    running.retain(|domain| !domain.is_foreign);
    let (ordinary, mut failed) = (machine::ordinary_cpus(&settings.sysfs)?, 0);
    for (domain, threads) in running.iter().zip(threads(settings, &running)) {
        let cpus = domain.cpuset.unwrap_or(ordinary);
        for error in threads.into_iter().filter_map(|thread| affinity::set(thread, cpus).err()) {
            tracing::error!("{error:#}");
            failed += 1;
        }
    }
    if failed > 0 {
        bail!("{failed} threads are still pinned");
    }
    println!("Unpinned {} guests. The agent only observes until `berth-agent pin`.", running.len());
    Ok(())
}
