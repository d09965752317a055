//! A host's account, as the failure reserve and an emergency need to read it.

use super::{Capacity, INITIAL_CPU_RATIO, Load};
use crate::host::Host;
use crate::oversell::{Forecast, Mode, Outlook};

impl Capacity {
    /// The share of the host that `load` takes, by whichever of the filter's limits is nearest.
    pub(crate) fn share_taken(&self, load: &Load) -> f64 {
        let share = |used: u64, all: f64| if all > 0.0 { used as f64 / all } else { 0.0 };
        let cores = self.physical.cores;
        let vcpus = match self.vcpu_limit {
            Some(limit) => share(load.vcpus, limit as f64),
            None => share(load.pool_cores + load.dynamic_vcpus, cores * INITIAL_CPU_RATIO),
        };
        let forecast = match self.mode {
            Mode::Apply => self.usage(load).share_of(self.physical),
            Mode::Advise => Default::default(),
        };
        let others = self.resource_limits.iter();
        let others = others.map(|(class, limit)| share(load.resource(&class.name), *limit as f64));
        let (pools, ram) =
            (share(load.pool_cores, cores), share(load.ram_mib, self.ram_limit as f64));
        others.chain([vcpus, pools, ram, forecast.cpu, forecast.ram]).fold(0.0, f64::max).min(1.0)
    }

    pub(crate) fn forecast_binds(&self) -> bool {
        self.mode == Mode::Apply
    }

    /// The cores that the filter charges for a dynamic vCPU that has just come.
    fn newcomer_share(&self) -> f64 {
        let cpu = &self.outlook.cpu;
        match self.mode {
            Mode::Apply => cpu.newcomer_share.min(1.0 / cpu.floor),
            Mode::Advise => 0.0,
        }
    }

    /// The cores that `load` would cost on a host like this that has never measured it.
    pub(crate) fn cores_elsewhere(&self, load: &Load) -> f64 {
        load.pool_cores as f64 + load.dynamic_vcpus as f64 * self.newcomer_share()
    }

    /// How many dynamic vCPUs the host would take at once if it were empty.
    pub(crate) fn newcomer_vcpus(&self) -> f64 {
        let cores = self.physical.cores;
        let limit = self.vcpu_limit.map_or(cores * INITIAL_CPU_RATIO, |limit| limit as f64);
        limit.min(cores / self.newcomer_share())
    }

    /// The account with the dynamic pool's CPU bound by Placement's ratio alone.
    pub(crate) fn without_cpu_forecast(&self, host: &Host) -> Self {
        let cpu = Forecast { newcomer_share: 0.0, ..Forecast::default() };
        let vcpu_limit = host.cpu_ratio.map(|ratio| (self.physical.cores * ratio) as u64);
        Self { outlook: Outlook { cpu, ..self.outlook }, vcpu_limit, ..self.clone() }
    }
}
