//! Hosts, VMs and projects as an inventory lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::Invalid;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::host::Host;
use berth_engine::ids::{DomainId, HostId, InstanceId, Name, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::isolation::{Hierarchy, Project};
use berth_engine::size::{Cores, Mib, Size};
use serde::Deserialize;
use utoipa::ToSchema;

use super::size::{MOST_VCPUS, checked_size};
use crate::flavor::ExtraSpecs;

const HIGHEST_RATIO: f64 = 10_000.0;

#[derive(Clone, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a name, or a list of names")]
pub enum Names {
    One(Name),
    Several(BTreeSet<Name>),
}

impl From<Names> for BTreeSet<Name> {
    fn from(names: Names) -> Self {
        match names {
            Names::One(name) => [name].into(),
            Names::Several(names) => names,
        }
    }
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedHost {
    pub uuid: HostId,
    name: Name,
    vcpus: u32,
    ram_mib: u32,
    /// Its zone, its rack and so on, by level.
    #[serde(default)]
    #[schema(value_type = BTreeMap<Name, Names>)]
    domains: BTreeMap<Name, Option<Names>>,
    /// Caps all its vCPUs. Without it, only those with no level are capped, at 4.
    cpu_ratio: Option<f64>,
    /// 1 by default.
    ram_ratio: Option<f64>,
    /// How much it has of other resource classes, such as `DISK_GB`.
    #[serde(default)]
    resources: BTreeMap<Name, u32>,
    #[serde(default)]
    aggregates: BTreeSet<Name>,
    #[serde(default)]
    traits: BTreeSet<Name>,
    /// It has failed, so its VMs are to be evacuated.
    #[serde(default)]
    down: bool,
    /// Labels, as its aggregates' metadata would give them.
    #[serde(default)]
    metadata: BTreeMap<Name, Names>,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedInstance {
    pub uuid: InstanceId,
    project: ProjectId,
    pub host: HostId,
    vcpus: u32,
    ram_mib: u32,
    /// With neither this nor `resources`, a VM keeps what its decision said of both.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    extra_specs: Option<ExtraSpecs>,
    resources: Option<BTreeMap<Name, u32>>,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListedProject {
    id: ProjectId,
    name: Option<Name>,
    domain: Option<DomainId>,
}

impl ListedHost {
    pub fn into_host(self, hierarchy: &Hierarchy) -> Result<Host, Invalid> {
        let range = format_args!("must be from 1 to {MOST_VCPUS}");
        Invalid::unless((1..=MOST_VCPUS).contains(&self.vcpus), "vcpus", range)?;
        Invalid::unless(self.ram_mib > 0, "ram_mib", "must be at least 1")?;
        for (field, ratio) in [("cpu_ratio", self.cpu_ratio), ("ram_ratio", self.ram_ratio)] {
            let sane = ratio.is_none_or(|ratio| ratio > 0.0 && ratio <= HIGHEST_RATIO);
            Invalid::unless(
                sane,
                field,
                format_args!("must be above 0 and at most {HIGHEST_RATIO}"),
            )?;
        }
        let mut domains = BTreeMap::new();
        for (level, names) in self.domains {
            let usual = ["zone", "rack"].contains(&level.as_str());
            let known = usual || hierarchy.above_host().contains(&level);
            Invalid::unless(
                known,
                format_args!("domains.{level}"),
                "is not in the policy's hierarchy",
            )?;
            domains.extend(names.map(|names| (level, names.into())));
        }
        Ok(Host {
            cpu_ratio: self.cpu_ratio,
            ram_ratio: self.ram_ratio,
            resources: self.resources.into_iter().map(|(class, n)| (class, n.into())).collect(),
            domains,
            aggregates: self.aggregates,
            traits: self.traits,
            is_down: self.down,
            metadata: self.metadata.into_iter().map(|(key, names)| (key, names.into())).collect(),
            ..Host::new(self.uuid, self.name, Cores(self.vcpus), Mib(self.ram_mib))
        })
    }
}

impl ListedInstance {
    pub fn into_instance(self, fleet: &Fleet, now: Timestamp) -> Result<Instance, Invalid> {
        let says_little = self.extra_specs.is_none() && self.resources.is_none();
        let (specs, resources) =
            (self.extra_specs.unwrap_or_default(), self.resources.unwrap_or_default());
        let listed = checked_size(self.vcpus, self.ram_mib, &specs, &resources)?;

        let old = fleet.instance(self.uuid).and_then(|old| Some((old, old.places.first()?)));
        let held = fleet.holds_of_instance(self.uuid).map(|hold| (&hold.belonging, &hold.size));
        let known = held.chain(old.map(|(old, place)| (&old.belonging, &place.size)));
        let known: Vec<_> = known.filter(|(known, _)| known.project == self.project).collect();
        let alike = |size: &&Arc<Size>| {
            says_little && size.same_flavor(&listed.clone().at_levels(size.levels()))
        };
        let size = known
            .iter()
            .map(|(_, size)| *size)
            .find(alike)
            .cloned()
            .unwrap_or_else(|| Arc::new(listed));
        let unmoved = old.filter(|(_, place)| place.host == self.host && place.size == size);
        let place =
            Place { host: self.host, size, since: unmoved.map_or(now, |(_, place)| place.since) };
        let belonging =
            known.first().map_or_else(|| self.project.into(), |(known, _)| (*known).clone());
        Ok(Instance::new(self.uuid, belonging, place))
    }
}

impl ListedProject {
    /// `None` if the fleet has it so already.
    pub fn change(&self, fleet: &Fleet) -> Option<Change> {
        let project =
            Project { name: self.name.clone(), domain: self.domain.clone(), deleted: false };
        (fleet.project(&self.id) != Some(&project))
            .then(|| Change::Project(self.id.clone(), project))
    }
}
