//! The sum of some VMs on one host, and the cores that its level pools cost.

use smallvec::SmallVec;

use super::{Class, Usage};
use crate::ids::{Name, Timestamp};
use crate::oversell::Outlook;
use crate::size::{CpuLevel, Shares, Size};

/// The VMs sold at one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub level: CpuLevel,
    pub vcpus: u64,
    /// No VM is oversold against itself, so the pool has at least this many cores.
    pub largest_vm: u64,
}

/// Pools that share cores, at the level of the first (SlackVM's vNode).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VNode<'a> {
    pub pools: &'a [Pool],
    pub cores: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Pools {
    /// Sorted from the strictest level.
    levels: SmallVec<[Pool; 3]>,
    /// The VMs with a template, sorted, each kind once. Where their levels pool, their parts add up.
    templated: Vec<Shares>,
}

impl Pools {
    fn grow(&mut self, size: &Size, count: u32) {
        let (pools, shares) = (&mut self.levels, size.shares());
        for &(level, vcpus) in &shares {
            let at = pools.iter().position(|pool| pool.level >= level).unwrap_or(pools.len());
            if pools.get(at).is_none_or(|pool| pool.level != level) {
                pools.insert(at, Pool { level, vcpus: 0, largest_vm: 0 });
            }
            pools[at].vcpus += vcpus.times(count);
            pools[at].largest_vm = pools[at].largest_vm.max(vcpus.0.into());
        }
        if shares.len() > 1
            && let Err(at) = self.templated.binary_search(&shares)
        {
            self.templated.insert(at, shares);
        }
    }

    /// For each number of pools from the first: their fewest cores, and where their last vNode
    /// starts. Neighbouring oversold levels may share cores at the stricter one (thesis, 6.3.2),
    /// and do whenever that costs no more.
    fn cheapest(&self) -> SmallVec<[(u64, usize); 8]> {
        let pools = &self.levels;
        let mut cheapest: SmallVec<[_; 8]> = SmallVec::from_elem((0, 0), pools.len() + 1);
        for last in 0..pools.len() {
            let (mut vcpus, mut largest_vm, mut best) = (0, 0, (u64::MAX, 0));
            for (first, pool) in pools[..=last].iter().enumerate().rev() {
                if pool.level == CpuLevel::DEDICATED && first < last {
                    break;
                }
                vcpus += pool.vcpus;
                largest_vm = pool.largest_vm.max(largest_vm);
                for shares in &self.templated {
                    let pooled = pool.level..=pools[last].level;
                    let here = shares.iter().filter(|(level, _)| pooled.contains(level));
                    largest_vm = here.map(|(_, n)| u64::from(n.0)).sum::<u64>().max(largest_vm);
                }
                let cores = pool.level.cores_for(vcpus).max(largest_vm);
                best = best.min((cheapest[first].0 + cores, first));
            }
            cheapest[last + 1] = best;
        }
        cheapest
    }

    fn cores(&self) -> u64 {
        self.cheapest()[self.levels.len()].0
    }
}

/// The sum of some VMs on one host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load {
    pub vms: u32,
    /// Every shared vCPU, with a level or not.
    pub vcpus: u64,
    pub dynamic_vcpus: u64,
    /// The vCPUs of the largest VM with no level.
    pub largest_dynamic_vm: u64,
    pub pool_cores: u64,
    pub ram_mib: u64,
    pub huge_page_mib: u64,
    /// The size of the dynamic VMs that the forecast does not cover.
    pub(super) unmeasured: Usage,
    /// How many of them there are, for RAM.
    pub(super) unmeasured_vms: u32,
    pools: Pools,
    resources: SmallVec<[(Class, u64); 1]>,
}

impl Load {
    /// Adds `count` VMs that came at `since`, or have yet to come.
    pub fn add(&mut self, size: &Size, count: u32, since: Option<Timestamp>, outlook: &Outlook) {
        self.tally(size, count, since, outlook);
        self.pool_cores = self.pools.cores();
    }

    /// The sum of VMs, each with the time that it came.
    pub fn of<'a>(vms: impl Iterator<Item = (&'a Size, Timestamp)>, outlook: &Outlook) -> Self {
        let mut load = Self::default();
        vms.for_each(|(size, since)| load.tally(size, 1, Some(since), outlook));
        load.pool_cores = load.pools.cores();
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
        if size.cpu_level.is_some() {
            self.pools.grow(size, count);
        } else {
            self.dynamic_vcpus += vcpus;
            self.largest_dynamic_vm = self.largest_dynamic_vm.max(size.vcpus.0.into());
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
            match self.resources.iter_mut().find(|(known, _)| known.name == *class) {
                Some((_, used)) => *used += amount,
                None => self.resources.push((Class::new(class), amount)),
            }
        }
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools.levels
    }

    /// How the pools share `pool_cores`, from the strictest.
    pub fn vnodes(&self) -> Vec<VNode<'_>> {
        let (cheapest, mut end, mut vnodes) = (self.pools.cheapest(), self.pools().len(), vec![]);
        while end > 0 {
            let (cores, start) = cheapest[end];
            let cores = cores - cheapest[start].0;
            vnodes.insert(0, VNode { pools: &self.pools()[start..end], cores });
            end = start;
        }
        vnodes
    }

    /// The cores of the 1:1 pool, and the other pools.
    pub(super) fn split_pools(&self) -> (u64, &[Pool]) {
        match self.pools().split_first() {
            Some((first, rest)) if first.level == CpuLevel::DEDICATED => (first.vcpus, rest),
            _ => (0, self.pools()),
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
        Class::find(&self.resources, class).unwrap_or(0)
    }

    #[inline]
    pub(super) fn pool_cores_with(&self, size: &Size, count: u32) -> u64 {
        match size.cpu_level {
            Some(_) if size.cpu_template.is_some() && count > 0 => self.regrown_cores(size, count),
            Some(CpuLevel::DEDICATED) => self.pool_cores + size.vcpus.times(count),
            Some(level) if count > 0 => {
                // Most hosts have one oversold level, and then there is no pooling to weigh.
                let (dedicated, (vcpus, largest_vm)) = match self.split_pools() {
                    (dedicated, []) => (dedicated, (0, 0)),
                    (dedicated, [pool]) if pool.level == level => {
                        (dedicated, (pool.vcpus, pool.largest_vm))
                    }
                    _ => return self.regrown_cores(size, count),
                };
                let cores = level.cores_for(vcpus + size.vcpus.times(count));
                dedicated + cores.max(largest_vm).max(size.vcpus.0.into())
            }
            _ => self.pool_cores,
        }
    }

    fn regrown_cores(&self, size: &Size, count: u32) -> u64 {
        let mut pools = self.pools.clone();
        pools.grow(size, count);
        pools.cores()
    }
}
