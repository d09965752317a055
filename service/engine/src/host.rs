//! A compute node, as Nova and Placement describe it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ids::{HostId, Name, Timestamp};
use crate::size::{Cores, Mib, Resources};

/// Nova marks the provider of a disabled service with this trait.
pub const DISABLED: &str = "COMPUTE_STATUS_DISABLED";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub uuid: HostId,
    /// The hypervisor's name, which is also its provider's.
    pub name: Name,
    /// The host of its nova-compute service, which aggregates list.
    pub service: Name,
    /// Shared CPUs, less those reserved.
    pub cores: Cores,
    /// Memory, less what is reserved.
    pub ram_mib: Mib,
    /// Placement's allocation ratios. A fleet with no cloud behind it may have none.
    pub cpu_ratio: Option<f64>,
    pub ram_ratio: Option<f64>,
    /// How much Placement hands out of each other class. A class that is missing here comes from
    /// a nested or sharing provider, or from nowhere, and is Placement's to judge.
    pub resources: Resources,
    /// The domains that it names, by level: `rack` to `r1`.
    pub domains: BTreeMap<Name, BTreeSet<Name>>,
    pub aggregates: BTreeSet<Name>,
    pub traits: BTreeSet<Name>,
    /// Its aggregates' metadata, but for the zone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<Name, BTreeSet<Name>>,
    pub hypervisor_version: u64,
    /// Its compute service has stopped reporting, or was forced down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_down: bool,
}

impl Host {
    /// A host in no domain, with no ratios.
    pub fn new(uuid: HostId, name: Name, cores: Cores, ram_mib: Mib) -> Self {
        Self {
            uuid,
            service: name.clone(),
            name,
            cores,
            ram_mib,
            cpu_ratio: None,
            ram_ratio: None,
            resources: Resources::new(),
            domains: BTreeMap::new(),
            aggregates: BTreeSet::new(),
            traits: BTreeSet::new(),
            metadata: BTreeMap::new(),
            hypervisor_version: 0,
            is_down: false,
        }
    }

    pub fn is_in_zone(&self, zone: &Name) -> bool {
        self.domains.iter().any(|(level, names)| level.as_str() == "zone" && names.contains(zone))
    }

    pub fn zone(&self) -> Option<&Name> {
        self.domains.iter().find(|(level, _)| level.as_str() == "zone")?.1.first()
    }

    pub fn is_enabled(&self) -> bool {
        self.traits.iter().all(|name| name.as_str() != DISABLED)
    }

    pub fn is_in_service(&self) -> bool {
        !self.is_down && self.is_enabled()
    }

    pub fn domains_at(&self, level: &Name) -> impl Iterator<Item = &Name> + use<'_> {
        self.domains.get(level).into_iter().flatten()
    }
}

/// Builds that failed in a row on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildFailures {
    /// Nova's count, which only a successful build resets.
    pub count: u32,
    pub latest: Timestamp,
}
