//! What one VM claims of a host.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Name;

macro_rules! amount {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize,
            Deserialize, ToSchema,
        )]
        pub struct $name(pub u32);

        impl $name {
            pub fn times(self, count: u32) -> u64 {
                u64::from(self.0) * u64::from(count)
            }
        }

        impl From<$name> for f64 {
            fn from(amount: $name) -> f64 {
                amount.0.into()
            }
        }
    )*};
}

amount! {
    /// Virtual CPUs, as a flavor sells them.
    Vcpus;
    /// A host's CPUs, as Placement counts them: hardware threads.
    Cores;
    /// Memory in MiB.
    Mib;
}

/// The flavor extra spec that sets a [`CpuLevel`].
pub const CPU_LEVEL_SPEC: &str = "berth:cpu_level";
/// Placement's class for pinned CPUs.
pub const PINNED_CPUS: &str = "PCPU";

/// The most vCPUs that may share one core. Kept in hundredths, so that pool sizes are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct CpuLevel(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be a number from 1 to 1000, with at most two decimals")]
pub struct BadLevel;

impl CpuLevel {
    /// One vCPU to a core.
    pub const DEDICATED: Self = Self(100);

    pub fn cores_for(self, vcpus: u64) -> u64 {
        (vcpus * 100).div_ceil(self.0.into())
    }

    /// The cores that `vcpus` are worth, not rounded up.
    pub fn worth_of(self, vcpus: u64) -> f64 {
        vcpus as f64 * 100.0 / f64::from(self.0)
    }
}

impl TryFrom<f64> for CpuLevel {
    type Error = BadLevel;

    fn try_from(level: f64) -> Result<Self, BadLevel> {
        let hundredths = (level * 100.0).round();
        let exact = (hundredths - level * 100.0).abs() < 1e-6;
        if exact && (1.0..=1000.0).contains(&level) {
            Ok(Self(hundredths as u32))
        } else {
            Err(BadLevel)
        }
    }
}

impl From<CpuLevel> for f64 {
    fn from(level: CpuLevel) -> f64 {
        f64::from(level.0) / 100.0
    }
}

impl FromStr for CpuLevel {
    type Err = BadLevel;

    fn from_str(text: &str) -> Result<Self, BadLevel> {
        text.trim().parse::<f64>().map_err(|_| BadLevel)?.try_into()
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// Amounts by Placement resource class, other than `VCPU` and `MEMORY_MB`.
pub type Resources = BTreeMap<Name, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    /// Shared vCPUs only. Pinned ones are `PCPU` in `resources`.
    pub vcpus: Vcpus,
    pub ram_mib: Mib,
    /// Without a level, the VM belongs to the dynamic pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_level: Option<CpuLevel>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub huge_pages: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: Resources,
}

impl Size {
    pub fn new(vcpus: u32, ram_mib: u32, cpu_level: Option<CpuLevel>) -> Self {
        Self { vcpus: Vcpus(vcpus), ram_mib: Mib(ram_mib), cpu_level, ..Self::default() }
    }

    /// Adds other resources to a flavor's size, taking its pinned CPUs out of its shared ones.
    pub fn claiming(mut self, resources: Resources) -> Self {
        self.resources = resources;
        self.resources.retain(|_, amount| *amount > 0);
        self.vcpus = Vcpus(u64::from(self.vcpus.0).saturating_sub(self.pinned_cpus()) as u32);
        self
    }

    pub fn pinned_cpus(&self) -> u64 {
        let pinned = self.resources.iter().find(|(class, _)| class.as_str() == PINNED_CPUS);
        pinned.map_or(0, |(_, amount)| *amount)
    }

    /// Whether both could come from one flavor. An image can add pinning and huge pages.
    pub fn same_flavor(&self, other: &Self) -> bool {
        let cpus = |size: &Self| u64::from(size.vcpus.0) + size.pinned_cpus();
        (cpus(self), self.ram_mib, self.cpu_level) == (cpus(other), other.ram_mib, other.cpu_level)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_exact() {
        assert_eq!("1.1".parse::<CpuLevel>().unwrap().cores_for(11), 10);
        assert_eq!("3".parse::<CpuLevel>().unwrap().cores_for(7), 3);
        for bad in ["0", "0.5", "-1", "NaN", "inf", "1.001", "three", ""] {
            assert_eq!(bad.parse::<CpuLevel>(), Err(BadLevel), "{bad}");
        }
    }
}
