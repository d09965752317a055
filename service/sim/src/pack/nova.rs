//! Nova's RAM and CPU weighers, over the hosts that the engine's filter admits.
//!
//! Each scales a host's free amount by the most that any candidate has. The other default weighers
//! tie on a trace, which has no disks, groups or failures. `tests/test_nova_baselines.py` holds
//! this to Nova's own classes.

use berth_engine::decide::{self, Request};
use berth_engine::fleet::{Fleet, HostState};

pub(crate) struct Weighers {
    /// 1 spreads and -1 packs.
    multiplier: f64,
    /// By host number.
    free_ram_mib: Vec<f64>,
    free_cores: Vec<f64>,
}

impl Weighers {
    pub fn new(fleet: &Fleet, multiplier: f64) -> Self {
        let zeros = vec![0.0; fleet.hosts().len()];
        let mut weighers = Self { multiplier, free_ram_mib: zeros.clone(), free_cores: zeros };
        fleet.hosts().iter().enumerate().for_each(|(at, host)| weighers.update(at, host));
        weighers
    }

    /// Nova counts `cores * ratio - vCPUs`. On a host of one level, this is that over the ratio.
    pub fn update(&mut self, at: usize, host: &HostState) {
        let (physical, load) = (host.capacity.physical, host.settled());
        self.free_ram_mib[at] = physical.ram_mib - load.ram_mib as f64;
        self.free_cores[at] = physical.cores - load.pool_cores as f64 + load.spare_pool_cores();
    }

    /// Nova's sort is stable, so a tie goes to the first host.
    pub fn choose(&self, fleet: &Fleet, request: &Request) -> Option<usize> {
        self.choose_among(fleet, request, |_| true)
    }

    pub fn choose_among(
        &self,
        fleet: &Fleet,
        request: &Request,
        offered: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        decide::with_filter(fleet, request, |filter| {
            let free = || self.free_ram_mib.iter().zip(&self.free_cores).enumerate();
            let (mut most_ram, mut most_cores) = (0.0, 0.0);
            for (at, (&ram, &cores)) in free() {
                if (ram > most_ram || cores > most_cores) && offered(at) && filter.admits(at) {
                    (most_ram, most_cores) = (ram.max(most_ram), cores.max(most_cores));
                }
            }
            let (per_mib, per_core) = (self.multiplier / most_ram, self.multiplier / most_cores);
            let (mut best, mut heaviest) = (None, f64::NEG_INFINITY);
            for (at, (&ram, &cores)) in free() {
                let weight = ram * per_mib + cores * per_core;
                if weight > heaviest && offered(at) && filter.admits(at) {
                    (best, heaviest) = (Some(at), weight);
                }
            }
            best
        })
    }
}
