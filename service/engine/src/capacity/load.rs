//! The sum of some VMs on one host, and the cores that its level pools cost.

use smallvec::SmallVec;

use super::Usage;
use crate::ids::{Name, Timestamp};
use crate::oversell::Outlook;
use crate::size::{CpuLevel, Size};

/// The VMs sold at one level (SlackVM's vNode).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub level: CpuLevel,
    pub vcpus: u64,
    /// No VM is oversold against itself, so the pool has at least this many cores.
    pub largest_vm: u64,
}

/// Sorted from the strictest level.
pub(super) type Pools = SmallVec<[Pool; 3]>;

fn grow(pools: &mut Pools, level: CpuLevel, size: &Size, count: u32) {
    let at = pools.iter().position(|pool| pool.level >= level).unwrap_or(pools.len());
    if pools.get(at).is_none_or(|pool| pool.level != level) {
        pools.insert(at, Pool { level, vcpus: 0, largest_vm: 0 });
    }
    pools[at].vcpus += size.vcpus.times(count);
    pools[at].largest_vm = pools[at].largest_vm.max(size.vcpus.0.into());
}

/// The fewest cores for these pools, when neighbouring oversold levels may share cores at the
/// stricter level (thesis, 6.3.2).
pub(super) fn cores_for(pools: &[Pool]) -> u64 {
    // cheapest[i] is the cost of the first i pools.
    let mut cheapest: SmallVec<[u64; 8]> = SmallVec::from_elem(0, pools.len() + 1);
    for last in 0..pools.len() {
        let (mut vcpus, mut largest_vm, mut best) = (0, 0, u64::MAX);
        for (first, pool) in pools[..=last].iter().enumerate().rev() {
            if pool.level == CpuLevel::DEDICATED && first < last {
                break;
            }
            vcpus += pool.vcpus;
            largest_vm = pool.largest_vm.max(largest_vm);
            best = best.min(cheapest[first] + pool.level.cores_for(vcpus).max(largest_vm));
        }
        cheapest[last + 1] = best;
    }
    cheapest[pools.len()]
}

/// The sum of some VMs on one host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub vms: u32,
    /// Every shared vCPU, with a level or not.
    pub vcpus: u64,
    pub dynamic_vcpus: u64,
    pub pool_cores: u64,
    pub ram_mib: u64,
    pub huge_page_mib: u64,
    /// The size of the dynamic VMs that the forecast does not cover.
    pub(super) unmeasured: Usage,
    /// How many of them there are, for RAM.
    pub(super) unmeasured_vms: u32,
    pools: Pools,
    resources: SmallVec<[(Name, u64); 1]>,
}

impl Load {
    /// Adds `count` VMs that came at `since`, or have yet to come.
    pub fn add(&mut self, size: &Size, count: u32, since: Option<Timestamp>, outlook: &Outlook) {
        self.tally(size, count, since, outlook);
        self.pool_cores = cores_for(&self.pools);
    }

    /// The sum of VMs, each with the time that it came.
    pub fn of<'a>(vms: impl Iterator<Item = (&'a Size, Timestamp)>, outlook: &Outlook) -> Self {
        let mut load = Self::default();
        vms.for_each(|(size, since)| load.tally(size, 1, Some(since), outlook));
        load.pool_cores = cores_for(&load.pools);
        load
    }

    fn tally(&mut self, size: &Size, count: u32, since: Option<Timestamp>, outlook: &Outlook) {
        if count == 0 {
            return;
        }
        let (vcpus, ram) = (size.vcpus.times(count), size.ram_mib.times(count));
        let unmeasured = |until| since.is_none_or(|since| since >= until);
        self.vms += count;
        self.vcpus += vcpus;
        self.ram_mib += ram;
        if let Some(level) = size.cpu_level {
            grow(&mut self.pools, level, size, count);
        } else {
            self.dynamic_vcpus += vcpus;
            if unmeasured(outlook.cpu.covers_until) {
                self.unmeasured.cores += vcpus as f64;
            }
        }
        if size.huge_pages {
            self.huge_page_mib += ram;
        } else if unmeasured(outlook.ram.covers_until) {
            self.unmeasured.ram_mib += ram as f64;
            self.unmeasured_vms += count;
        }
        for (class, amount) in &size.resources {
            let amount = amount * u64::from(count);
            match self.resources.iter_mut().find(|(known, _)| known == class) {
                Some((_, used)) => *used += amount,
                None => self.resources.push((class.clone(), amount)),
            }
        }
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// The cores of the 1:1 pool, and the other pools.
    pub(super) fn split_pools(&self) -> (u64, &[Pool]) {
        match self.pools.split_first() {
            Some((first, rest)) if first.level == CpuLevel::DEDICATED => (first.vcpus, rest),
            _ => (0, &self.pools),
        }
    }

    /// What the oversold pools hold beyond their vCPUs' worth, from rounding and from large VMs.
    #[inline]
    pub fn spare_pool_cores(&self) -> f64 {
        let (dedicated, oversold) = self.split_pools();
        let sold: f64 = oversold.iter().map(|pool| pool.level.worth_of(pool.vcpus)).sum();
        (self.pool_cores - dedicated) as f64 - sold
    }

    pub fn resource(&self, class: &Name) -> u64 {
        self.resources.iter().find(|(known, _)| known == class).map_or(0, |(_, used)| *used)
    }

    #[inline]
    pub(super) fn pool_cores_with(&self, size: &Size, count: u32) -> u64 {
        match size.cpu_level {
            Some(CpuLevel::DEDICATED) => self.pool_cores + size.vcpus.times(count),
            Some(level) if count > 0 => {
                // Most hosts have one oversold level, and then there is no pooling to weigh.
                let (dedicated, (vcpus, largest_vm)) = match self.split_pools() {
                    (dedicated, []) => (dedicated, (0, 0)),
                    (dedicated, [pool]) if pool.level == level => {
                        (dedicated, (pool.vcpus, pool.largest_vm))
                    }
                    _ => return self.regrown_cores(level, size, count),
                };
                let cores = level.cores_for(vcpus + size.vcpus.times(count));
                dedicated + cores.max(largest_vm).max(size.vcpus.0.into())
            }
            _ => self.pool_cores,
        }
    }

    fn regrown_cores(&self, level: CpuLevel, size: &Size, count: u32) -> u64 {
        let mut pools = Pools::from_slice(&self.pools);
        grow(&mut pools, level, size, count);
        cores_for(&pools)
    }
}
