//! The parts of a host that a rule can name.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CpuSet;
use crate::Invalid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = HostUnit)]
pub enum Unit {
    Socket,
    Numa,
    /// With all its hardware threads.
    Core,
}

impl Unit {
    pub const ALL: [Self; 3] = [Self::Socket, Self::Numa, Self::Core];

    pub fn name(self) -> &'static str {
        match self {
            Self::Socket => "socket",
            Self::Numa => "numa",
            Self::Core => "core",
        }
    }

    pub fn named(level: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| unit.name() == level)
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Each list has every online CPU once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    /// Nova's `cpu_shared_set`. Pools are made of these alone.
    pub shared: CpuSet,
    pub sockets: Vec<CpuSet>,
    pub nodes: Vec<CpuSet>,
    pub cores: Vec<CpuSet>,
}

impl Machine {
    pub fn cpus(&self) -> CpuSet {
        CpuSet::union(self.sockets.iter().copied())
    }

    pub fn units(&self, unit: Unit) -> &[CpuSet] {
        match unit {
            Unit::Socket => &self.sockets,
            Unit::Numa => &self.nodes,
            Unit::Core => &self.cores,
        }
    }

    /// The whole units that `cpus` lie in.
    pub fn widen(&self, cpus: CpuSet, unit: Unit) -> CpuSet {
        if cpus.is_empty() {
            return cpus;
        }
        CpuSet::union(self.units(unit).iter().copied().filter(|unit| unit.meets(cpus)))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let all = self.cpus();
        for (field, unit) in ["sockets", "nodes", "cores"].into_iter().zip(Unit::ALL) {
            let units = self.units(unit);
            let once_each = !all.is_empty()
                && CpuSet::union(units.iter().copied()) == all
                && units.iter().map(CpuSet::len).sum::<usize>() == all.len()
                && !units.iter().any(CpuSet::is_empty);
            Invalid::unless(once_each, field, "must have every CPU once")?;
        }
        let nests = |inner: &[CpuSet], outer: &[CpuSet]| {
            inner.iter().all(|part| outer.iter().any(|whole| whole.covers(*part)))
        };
        let nested = nests(&self.nodes, &self.sockets) || nests(&self.sockets, &self.nodes);
        Invalid::unless(nested, "nodes", "must lie within sockets, or be made of whole ones")?;
        let whole = nests(&self.cores, &self.nodes) && nests(&self.cores, &self.sockets);
        Invalid::unless(whole, "cores", "must each lie within one socket and one NUMA node")?;
        Invalid::unless(all.covers(self.shared), "shared", "has CPUs that the host lacks")
    }
}
