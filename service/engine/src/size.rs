//! What one VM claims of a host.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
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
/// The flavor extra spec that sets a [`CpuTemplate`].
pub const CPU_TEMPLATE_SPEC: &str = "berth:cpu_template";
const LONGEST_TEMPLATE: usize = 64;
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

/// A level for each vCPU from the first, the last level repeating (SweetSpotVM; thesis, 5.2.4).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<CpuLevel>")]
pub struct CpuTemplate(Arc<[CpuLevel]>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("must be 1 to {LONGEST_TEMPLATE} levels such as `1,1.5,6`, and each {BadLevel}")]
pub struct BadTemplate;

impl CpuTemplate {
    pub fn level_of(&self, vcpu: u32) -> CpuLevel {
        self.0[(vcpu as usize).min(self.0.len() - 1)]
    }
}

impl From<CpuLevel> for CpuTemplate {
    fn from(level: CpuLevel) -> Self {
        Self([level].into())
    }
}

impl TryFrom<Vec<CpuLevel>> for CpuTemplate {
    type Error = BadTemplate;

    fn try_from(levels: Vec<CpuLevel>) -> Result<Self, BadTemplate> {
        let fits = (1..=LONGEST_TEMPLATE).contains(&levels.len());
        fits.then(|| Self(levels.into())).ok_or(BadTemplate)
    }
}

impl FromStr for CpuTemplate {
    type Err = BadTemplate;

    fn from_str(text: &str) -> Result<Self, BadTemplate> {
        let levels: Result<Vec<CpuLevel>, _> = text.split(',').map(str::parse).collect();
        levels.map_err(|_| BadTemplate)?.try_into()
    }
}

impl fmt::Display for CpuTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.iter().map(CpuLevel::to_string).collect::<Vec<_>>().join(","))
    }
}

/// How many of one VM's vCPUs are at each level.
pub type Shares = SmallVec<[(CpuLevel, Vcpus); 3]>;

/// Amounts by Placement resource class, other than `VCPU` and `MEMORY_MB`.
pub type Resources = BTreeMap<Name, u64>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Size {
    /// Shared vCPUs only. Pinned ones are `PCPU` in `resources`.
    pub vcpus: Vcpus,
    pub ram_mib: Mib,
    /// Without a level, the VM belongs to the dynamic pool. With a template, this is its loosest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_level: Option<CpuLevel>,
    /// Only if its vCPUs differ in level. [`Self::at_levels`] sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_template: Option<CpuTemplate>,
    /// It has a NUMA topology, so Nova chooses its CPUs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub numa: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub huge_pages: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: Resources,
}

impl Size {
    pub fn new(vcpus: u32, ram_mib: u32, cpu_level: Option<CpuLevel>) -> Self {
        Self { vcpus: Vcpus(vcpus), ram_mib: Mib(ram_mib), cpu_level, ..Self::default() }
    }

    /// Sells its vCPUs at these levels, or at none.
    pub fn at_levels(mut self, levels: Option<CpuTemplate>) -> Self {
        let used = levels.iter().flat_map(|it| it.0.iter().take(self.vcpus.0.max(1) as usize));
        let (strictest, loosest) = (used.clone().min().copied(), used.max().copied());
        (self.cpu_level, self.cpu_template) = (loosest, levels.filter(|_| strictest != loosest));
        self
    }

    pub fn levels(&self) -> Option<CpuTemplate> {
        self.cpu_template.clone().or_else(|| self.cpu_level.map(CpuTemplate::from))
    }

    pub fn level_of(&self, vcpu: u32) -> Option<CpuLevel> {
        self.cpu_template.as_ref().map(|template| template.level_of(vcpu)).or(self.cpu_level)
    }

    /// Empty for a VM of the dynamic pool.
    pub fn shares(&self) -> Shares {
        let Some(CpuTemplate(levels)) = &self.cpu_template else {
            return self.cpu_level.map(|level| (level, self.vcpus)).into_iter().collect();
        };
        let mut shares = Shares::new();
        for (vcpu, level) in (0..self.vcpus.0).zip(levels.iter()) {
            let vcpus = if vcpu as usize == levels.len() - 1 { self.vcpus.0 - vcpu } else { 1 };
            match shares.iter_mut().find(|(known, _)| known == level) {
                Some((_, share)) => share.0 += vcpus,
                None => shares.push((*level, Vcpus(vcpus))),
            }
        }
        shares
    }

    /// The cores that its vCPUs are worth, not rounded up. One with no level is worth a core.
    pub fn worth(&self) -> f64 {
        if self.cpu_template.is_none() {
            return self.cpu_level.unwrap_or(CpuLevel::DEDICATED).worth_of(self.vcpus.0.into());
        }
        self.shares().iter().map(|(level, vcpus)| level.worth_of(vcpus.0.into())).sum()
    }

    /// The one level at which it would be worth about the same.
    pub fn mean_level(&self) -> Option<CpuLevel> {
        let mean = || CpuLevel(((f64::from(self.vcpus) * 100.0 / self.worth()) as u32).max(100));
        self.cpu_template.as_ref().map(|_| mean()).or(self.cpu_level)
    }

    /// Huge pages and pinned CPUs imply a NUMA topology.
    pub fn is_pinned_by_nova(&self) -> bool {
        self.numa || self.huge_pages || self.pinned_cpus() > 0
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
            && self.cpu_template == other.cpu_template
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_gives_each_vcpu_its_level_and_repeats_the_last() {
        let size =
            |vcpus, template: &str| Size::new(vcpus, 1, None).at_levels(template.parse().ok());
        let level = |text: &str| text.parse::<CpuLevel>().unwrap();
        let shares = [("1", 1), ("1.5", 1), ("6", 3)].map(|(at, n)| (level(at), Vcpus(n)));
        assert_eq!(size(5, "1, 1.5,6").shares()[..], shares);
        assert_eq!(size(2, "1,1.5,6").shares()[..], shares[..2]);
        assert_eq!(size(2, "1,1,6"), Size::new(2, 1, Some(CpuLevel::DEDICATED)));
        for bad in ["", "1,,2", "1,0.5", "1;2", "1,", &["1"; 65].join(",")] {
            assert_eq!(bad.parse::<CpuTemplate>(), Err(BadTemplate), "{bad}");
        }
    }

    #[test]
    fn levels_are_exact() {
        assert_eq!("1.1".parse::<CpuLevel>().unwrap().cores_for(11), 10);
        assert_eq!("3".parse::<CpuLevel>().unwrap().cores_for(7), 3);
        for bad in ["0", "0.5", "-1", "NaN", "inf", "1.001", "three", ""] {
            assert_eq!(bad.parse::<CpuLevel>(), Err(BadLevel), "{bad}");
        }
    }
}
