//! The paper's data centre (Table I).

use berth_engine::host::Host;
use berth_engine::ids::HostId;
use berth_engine::size::{Cores, CpuLevel, Mib, Size};
use rand::Rng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::BETTER;
use crate::neighbours::name;
use crate::padded;

/// The VMs that an E5645 holds, and an E5430 or an E5507. Only their speed tells those two apart.
pub(super) const BETTER_SLOTS: usize = 3;
const ORDINARY_SLOTS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mix {
    Minority,
    Majority,
    Dominant,
}

impl Mix {
    /// The share of a cluster's room that is on the newest hosts.
    pub(super) fn better(self) -> f64 {
        match self {
            Self::Minority => 0.4,
            Self::Majority => 0.6,
            Self::Dominant => 0.8,
        }
    }
}

pub(super) fn vm() -> Size {
    Size::new(2, 3789, Some(CpuLevel::DEDICATED))
}

/// Every host, in the fleet's order, with the number of its cluster.
pub(super) fn hosts(mixes: &[Mix], slots: usize, random: &mut impl Rng) -> Vec<(usize, Host)> {
    let mut hosts = Vec::new();
    for (cluster, mix) in mixes.iter().enumerate() {
        let count = |share: f64, each: usize| (slots as f64 * share / each as f64).round() as usize;
        let mut kinds = vec![true; count(mix.better(), BETTER_SLOTS)];
        kinds.resize(kinds.len() + count(1.0 - mix.better(), ORDINARY_SLOTS), false);
        kinds.shuffle(random);
        for is_better in kinds {
            let (number, (cores, gib)) = (hosts.len(), if is_better { (6, 16) } else { (4, 8) });
            let (id, own) = (HostId::numbered(number as u64), padded(number));
            let mut host = Host::new(id, own, Cores(cores), Mib(gib * 1024));
            host.domains.insert(name("zone"), [padded(cluster)].into());
            host.traits.extend(is_better.then(|| name(BETTER)));
            hosts.push((cluster, host));
        }
    }
    hosts
}
