//! The exact account of one host: what its VMs cost, and whether more fit.
//!
//! CPU and RAM each have a guaranteed part (level pools, huge pages), which costs what it
//! promises, and a dynamic part, which costs its forecast peak.

mod class;
mod load;
mod spare;

use smallvec::SmallVec;

use self::class::Class;
pub use self::load::{Load, Pool, VNode};
use crate::host::Host;
use crate::ids::Name;
use crate::oversell::{Mode, Outlook, Resource};
use crate::size::{CpuLevel, Size};

/// Nova's initial CPU ratio. It limits the dynamic pool of a host that has no ratio of its own.
const INITIAL_CPU_RATIO: f64 = 4.0;
/// Forecasts are floats, and a VM that fits exactly must not be lost to rounding.
const TOLERANCE: f64 = 1e-9;

/// Physical CPU and RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub cores: f64,
    pub ram_mib: f64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.cores += other.cores;
        self.ram_mib += other.ram_mib;
    }
}

impl Usage {
    /// The RAM of a VM, and the cores that its vCPUs are worth.
    pub fn volume_of(size: &Size) -> Self {
        Self { cores: size.worth(), ram_mib: size.ram_mib.into() }
    }

    pub fn share_of(self, whole: Self) -> Fill {
        let share = |used: f64, all: f64| if all > 0.0 { used / all } else { 0.0 };
        Fill { cpu: share(self.cores, whole.cores), ram: share(self.ram_mib, whole.ram_mib) }
    }
}

/// Usage as fractions of a host or a domain, so that mixed fleets compare fairly.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fill {
    pub cpu: f64,
    pub ram: f64,
}

impl Fill {
    pub fn mean(self) -> f64 {
        (self.cpu.min(1.0) + self.ram.min(1.0)) / 2.0
    }

    pub fn is_over(self) -> bool {
        self.cpu.max(self.ram) > 1.0 + TOLERANCE
    }
}

/// What a host has too little of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Cpu,
    Ram,
    Resource(Name),
}

/// Upper bounds on the largest VM that fits. Over several hosts, this is the betterFit block of
/// the isolation placement paper (3.2.1).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Room {
    free_cores: u32,
    /// With what the oversold pools have to spare, in hundredths of a core.
    pooled: u32,
    ram_mib: u32,
}

impl Room {
    /// The least room that could take `size`. No count of cores rules out a VM without a level.
    pub fn needed_by(size: &Size) -> Self {
        let (free_cores, pooled) = match size.cpu_level {
            Some(CpuLevel::DEDICATED) => (size.vcpus.0, 0),
            Some(_) => (0, (size.worth() * 100.0) as u32),
            None => (0, 0),
        };
        Self { free_cores, pooled, ram_mib: size.ram_mib.0 }
    }

    /// The same, where no forecast of CPU binds.
    pub fn needed_for_ram(size: &Size) -> Self {
        Self { ram_mib: size.ram_mib.0, ..Self::default() }
    }

    pub fn widest(self, other: Self) -> Self {
        Self {
            free_cores: self.free_cores.max(other.free_cores),
            pooled: self.pooled.max(other.pooled),
            ram_mib: self.ram_mib.max(other.ram_mib),
        }
    }

    #[inline]
    pub fn covers(self, need: Self) -> bool {
        (self.free_cores >= need.free_cores)
            & (self.pooled >= need.pooled)
            & (self.ram_mib >= need.ram_mib)
    }
}

/// What is left of a host, as closely as ranking needs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Free {
    pub cores: f32,
    /// With what the oversold pools have to spare.
    pub pooled_cores: f32,
    /// How many cores those pools could grow to.
    pub largest_pool: f32,
    pub ram_mib: f32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub fill: Fill,
    pub free: Free,
}

/// What one host can give.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity {
    pub physical: Usage,
    pub outlook: Outlook,
    mode: Mode,
    /// What Placement hands out.
    vcpu_limit: Option<u64>,
    ram_limit: u64,
    resource_limits: SmallVec<[(Class, u64); 1]>,
}

impl Capacity {
    pub fn new(host: &Host, outlook: Outlook, mode: Mode) -> Self {
        let physical = Usage { cores: host.cores.into(), ram_mib: host.ram_mib.into() };
        // The plan's limit binds at once, even if Placement's ratio cannot follow it.
        let ratio = |placement: Option<f64>, planned: Option<f64>| {
            let planned = planned.filter(|_| mode == Mode::Apply);
            placement.into_iter().chain(planned).reduce(f64::min)
        };
        let cpu_ratio = ratio(host.cpu_ratio, outlook.cpu.limit);
        let ram_ratio = ratio(host.ram_ratio, outlook.ram.limit);
        Self {
            physical,
            outlook,
            mode,
            vcpu_limit: cpu_ratio.map(|ratio| (physical.cores * ratio) as u64),
            ram_limit: (physical.ram_mib * ram_ratio.unwrap_or(1.0)) as u64,
            resource_limits: host.resources.iter().map(|(c, n)| (Class::new(c), *n)).collect(),
        }
    }

    /// The cost of the dynamic pool's CPU, with `more` vCPUs.
    fn dynamic_cores(&self, load: &Load, more: u64) -> f64 {
        let new = load.unmeasured.cores + more as f64;
        self.outlook.cpu.cost((load.dynamic_vcpus + more) as f64, new, 0)
    }

    /// The cost of the dynamic pool's RAM, with `more` MiB in `vms` more VMs.
    fn dynamic_ram(&self, load: &Load, more: u64, vms: u32) -> f64 {
        let sold = (load.ram_mib - load.huge_page_mib + more) as f64;
        let new = load.unmeasured.ram_mib + more as f64;
        self.outlook.ram.cost(sold, new, load.unmeasured_vms.saturating_add(vms))
    }

    pub fn usage(&self, load: &Load) -> Usage {
        Usage {
            cores: load.pool_cores as f64 + self.dynamic_cores(load, 0),
            ram_mib: load.huge_page_mib as f64 + self.dynamic_ram(load, 0, 0),
        }
    }

    /// The usage with `count` more VMs of `size`.
    pub fn usage_with(&self, load: &Load, size: &Size, count: u32) -> Usage {
        self.usage_with_pools(load, size, count, load.pool_cores_with(size, count))
    }

    #[inline]
    fn usage_with_pools(&self, load: &Load, size: &Size, count: u32, pool_cores: u64) -> Usage {
        let cores = match size.cpu_level {
            Some(_) => pool_cores as f64 + self.dynamic_cores(load, 0),
            None => load.pool_cores as f64 + self.dynamic_cores(load, size.vcpus.times(count)),
        };
        let ram = size.ram_mib.times(count);
        let ram_mib = if size.huge_pages {
            (load.huge_page_mib + ram) as f64 + self.dynamic_ram(load, 0, 0)
        } else {
            load.huge_page_mib as f64 + self.dynamic_ram(load, ram, count)
        };
        Usage { cores, ram_mib }
    }

    /// An upper bound on the further vCPUs or MiB that the forecast leaves room for. With
    /// `loosest`, VMs with levels up to that count too.
    pub(crate) fn most_to_sell(
        &self,
        load: &Load,
        resource: Resource,
        loosest: Option<CpuLevel>,
    ) -> f64 {
        let forecast = resource.pick(&self.outlook.cpu, &self.outlook.ram);
        let physical = resource.of(self.physical);
        let free = (physical - resource.of(self.usage(load))).max(0.0);
        let guaranteed = resource.pick(load.pool_cores, load.huge_page_mib) as f64;
        let sold = resource.pick(load.dynamic_vcpus, load.ram_mib - load.huge_page_mib) as f64;
        let by_floor = (physical - guaranteed) * forecast.floor - sold;
        let by_forecast = (physical - guaranteed - forecast.peak) / forecast.newcomer_share
            - resource.of(load.unmeasured);
        let dynamic = by_floor.max(by_forecast).max(free);
        let Some(loosest) = loosest else { return (dynamic + TOLERANCE).floor() };
        // Oversold pools may also have vCPUs to spare on the cores that they hold.
        let shared = || load.pools().iter().filter(|pool| pool.level != CpuLevel::DEDICATED);
        let level = f64::from(shared().map(|pool| pool.level).fold(loosest, CpuLevel::max));
        let pooled: u64 = shared().map(|pool| pool.vcpus).sum();
        let spare = (load.pool_cores - load.split_pools().0) as f64 * level - pooled as f64;
        (dynamic.max(free * level) + spare + TOLERANCE).floor()
    }

    /// What Placement would find missing for `count` more VMs of `size`.
    pub fn placement_lacks(&self, load: &Load, size: &Size, count: u32) -> Option<Lack> {
        if load.ram_mib + size.ram_mib.times(count) > self.ram_limit {
            return Some(Lack::Ram);
        }
        let vcpus = size.vcpus.times(count);
        let cpu_fits = match (self.vcpu_limit, size.cpu_level) {
            (Some(limit), _) => load.vcpus + vcpus <= limit,
            (None, Some(_)) => true,
            (None, None) => {
                (load.pool_cores + load.dynamic_vcpus + vcpus) as f64
                    <= self.physical.cores * INITIAL_CPU_RATIO
            }
        };
        if vcpus > 0 && !cpu_fits {
            return Some(Lack::Cpu);
        }
        size.resources.iter().find_map(|(class, each)| {
            let limit = Class::find(&self.resource_limits, class)?;
            (load.resource(class) + each * u64::from(count) > limit)
                .then(|| Lack::Resource(class.clone()))
        })
    }

    /// What is missing for `count` more VMs of `size`. While ratios are only advice, the forecast
    /// refuses nothing but a guarantee that it could not keep.
    pub fn lacks(&self, load: &Load, size: &Size, count: u32) -> Option<Lack> {
        if let Some(lack) = self.placement_lacks(load, size, count) {
            return Some(lack);
        }
        let applied = self.mode == Mode::Apply;
        let cpu_binds = size.vcpus.0 > 0 && (applied || size.cpu_level.is_some());
        let ram_binds = applied || size.huge_pages;
        if !cpu_binds && !ram_binds {
            return None;
        }
        let after = self.usage_with(load, size, count);
        if cpu_binds && after.cores > self.physical.cores + TOLERANCE {
            Some(Lack::Cpu)
        } else if ram_binds && after.ram_mib > self.physical.ram_mib + TOLERANCE {
            Some(Lack::Ram)
        } else {
            None
        }
    }

    pub fn room(&self, load: &Load) -> Room {
        let free = self.physical.cores - self.usage(load).cores + TOLERANCE;
        Room {
            free_cores: free as u32,
            pooled: ((free + load.spare_pool_cores()) * 100.0 + 1.0) as u32,
            ram_mib: self.ram_limit.saturating_sub(load.ram_mib).try_into().unwrap_or(u32::MAX),
        }
    }

    /// How the host would stand with `count` more VMs of `size`.
    #[inline]
    pub(crate) fn standing(&self, load: &Load, size: &Size, count: u32) -> Standing {
        let pool_cores = load.pool_cores_with(size, count);
        let usage = self.usage_with_pools(load, size, count, pool_cores);
        let (mut spare, mut pools) =
            (load.spare_pool_cores(), load.pool_cores - load.split_pools().0);
        if size.cpu_template.is_some() {
            let dedicated = size.shares().into_iter().find(|it| it.0 == CpuLevel::DEDICATED);
            let growth = pool_cores - load.pool_cores;
            spare += growth as f64 - size.worth() * f64::from(count);
            pools += growth - dedicated.map_or(0, |(_, vcpus)| vcpus.times(count));
        } else if let Some(level) = size.cpu_level.filter(|level| *level != CpuLevel::DEDICATED) {
            let growth = pool_cores - load.pool_cores;
            spare += growth as f64 - level.worth_of(size.vcpus.times(count));
            pools += growth;
        }
        let cores = self.physical.cores - usage.cores;
        let free = Free {
            cores: cores as f32,
            pooled_cores: (cores + spare) as f32,
            largest_pool: (cores + pools as f64) as f32,
            ram_mib: (self.physical.ram_mib - usage.ram_mib) as f32,
        };
        Standing { fill: usage.share_of(self.physical), free }
    }
}

/// The largest count up to `most` that `fits`, given that fewer always fit where more do.
pub(crate) fn how_many(most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = high - (high - low) / 2;
        if fits(middle) { low = middle } else { high = middle - 1 }
    }
    low
}
