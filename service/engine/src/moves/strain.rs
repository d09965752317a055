//! How overloaded a host is, and would be with fewer VMs.
//!
//! A forecast does not fall until samples show it, so each dynamic VM is taken to use its share.

use super::Constraints;
use crate::capacity::Load;
use crate::fleet::HostState;
use crate::oversell::Resource;

/// What a host that shows signs of overload should shed, whatever its forecast says.
const SHED_IN_DISTRESS: f64 = 0.1;
const TOLERANCE: f64 = 1e-9;

pub(super) struct Strain {
    cores_per_vcpu: f64,
    used_per_mib: f64,
    cores: f64,
    ram_mib: f64,
}

impl Strain {
    /// Without samples, only what is guaranteed or past the host's RAM ratio counts as overload.
    pub fn of(host: &HostState, constraints: &Constraints) -> Self {
        let (capacity, load) = (&host.capacity, host.settled());
        let (usage, outlook) = (capacity.usage(load), &capacity.outlook);
        let per = |used: f64, sold: u64| used / sold.max(1) as f64;
        let dynamic =
            if outlook.cpu.peak > 0.0 { usage.cores - load.pool_cores as f64 } else { 0.0 };
        let mut strain = Self {
            cores_per_vcpu: per(dynamic, load.dynamic_vcpus),
            used_per_mib: match outlook.ram.peak > 0.0 {
                true => per(usage.ram_mib, load.ram_mib),
                false => 1.0 / host.host.ram_ratio.unwrap_or(1.0).max(1.0),
            },
            cores: capacity.physical.cores,
            ram_mib: capacity.physical.ram_mib,
        };
        if let Some(resource) = constraints.distressed.get(&host.uuid) {
            let target = strain.used(*resource, load) * (1.0 - SHED_IN_DISTRESS);
            let limit = resource.pick(&mut strain.cores, &mut strain.ram_mib);
            *limit = limit.min(target);
        }
        strain
    }

    fn used(&self, resource: Resource, load: &Load) -> f64 {
        resource.pick(
            load.pool_cores as f64 + load.dynamic_vcpus as f64 * self.cores_per_vcpu,
            load.ram_mib as f64 * self.used_per_mib,
        )
    }

    /// How far past its limits the host is under `load`, as a share of them.
    pub fn excess(&self, load: &Load) -> f64 {
        let over = |resource, limit: f64| {
            let share = if limit > 0.0 { self.used(resource, load) / limit } else { 0.0 };
            if share > 1.0 + TOLERANCE { share - 1.0 } else { 0.0 }
        };
        over(Resource::Cpu, self.cores) + over(Resource::Ram, self.ram_mib)
    }
}
