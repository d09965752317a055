//! Room that is kept for the VMs of hosts that may fail.
//!
//! A reserve is sized by the hardware that could be lost, and is kept on the emptiest hosts, which
//! are then on **standby**. An empty host can take over a lost one whatever its VMs' sizes, rules
//! and server groups, so no boot has to try out every failure. Which hosts are on standby follows
//! from the fleet as it stands, and is stored nowhere.

mod shortfall;
mod standby;
mod verdict;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) use self::standby::{Hardware, closed_hosts};
pub use self::verdict::{ReserveState, Shortfall, Verdict, spare_hosts, verdicts};
use crate::Invalid;
use crate::fleet::Fleet;
use crate::host::Host;
use crate::ids::Name;
use crate::isolation::{Depth, Hierarchy};

const MOST_RESERVES: usize = 100;
const MOST_HOSTS: u32 = 1000;

/// A loss to survive. With neither `zone` nor `aggregate`, each zone must survive it by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Reserve {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<Name>,
    /// The loss of any this many hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<u32>,
    /// The loss of any one domain at this level, such as `rack`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one: Option<Name>,
}

#[derive(Clone, Copy, Debug)]
enum Loss {
    Hosts(usize),
    Domain(Depth),
}

/// The hosts in service that keep one reserve between them.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    reserve: Reserve,
    loss: Loss,
    /// Sorted positions.
    hosts: Vec<usize>,
}

pub(crate) fn validate(reserves: &[Reserve], hierarchy: &Hierarchy) -> Result<(), Invalid> {
    let few = format_args!("must be at most {MOST_RESERVES}");
    Invalid::unless(reserves.len() <= MOST_RESERVES, "reserves", few)?;
    for (n, reserve) in reserves.iter().enumerate() {
        reserve.validate(hierarchy).map_err(|fault| fault.within(format_args!("reserves[{n}]")))?;
    }
    Ok(())
}

impl Reserve {
    fn validate(&self, hierarchy: &Hierarchy) -> Result<(), Invalid> {
        match (self.hosts, &self.one) {
            (Some(hosts), None) => {
                let range = format_args!("must be from 1 to {MOST_HOSTS}");
                Invalid::unless((1..=MOST_HOSTS).contains(&hosts), "hosts", range)
            }
            (None, Some(level)) => {
                let levels: Vec<&str> = hierarchy.above_host().iter().map(Name::as_str).collect();
                let message = format!("must be a level above the host: {}", levels.join(", "));
                Invalid::unless(levels.contains(&level.as_str()), "one", message)?;
                let spans_zones = self.aggregate.is_some() && self.zone.is_none();
                let message = "a zone cannot survive its own loss; give an `aggregate` of several";
                Invalid::unless(level.as_str() != "zone" || spans_zones, "one", message)
            }
            _ => Err(Invalid::new("hosts", "give either this or `one`")),
        }
    }

    pub fn covers(&self, host: &Host) -> bool {
        self.zone.as_ref().is_none_or(|zone| host.is_in_zone(zone))
            && self.aggregate.as_ref().is_none_or(|name| host.aggregates.contains(name))
    }

    fn loss(&self, hierarchy: &Hierarchy) -> Loss {
        match self.one.as_ref().and_then(|level| hierarchy.depth_of(level)) {
            Some(depth) => Loss::Domain(depth),
            None => Loss::Hosts(self.hosts.unwrap_or(1) as usize),
        }
    }
}

/// They last until a host or the policy changes.
fn scopes(fleet: &Fleet) -> &[Scope] {
    fleet.index.reserve_scopes.get_or_init(|| {
        let mut scopes = Vec::new();
        for reserve in &fleet.policy().reserves {
            let each_zone = reserve.zone.is_none() && reserve.aggregate.is_none();
            let mut zones: BTreeMap<Option<&Name>, Vec<usize>> = BTreeMap::new();
            if !each_zone {
                zones.insert(reserve.zone.as_ref(), Vec::new());
            }
            for (at, host) in fleet.hosts().iter().map(|state| &state.host).enumerate() {
                if host.is_in_service() && reserve.covers(host) {
                    let zone = if each_zone { host.zone() } else { reserve.zone.as_ref() };
                    zones.entry(zone).or_default().push(at);
                }
            }
            scopes.extend(zones.into_iter().map(|(zone, hosts)| Scope {
                reserve: Reserve { zone: zone.cloned(), ..reserve.clone() },
                loss: reserve.loss(&fleet.policy().hierarchy),
                hosts,
            }));
        }
        scopes
    })
}

/// Whether a VM that goes from one host to the other brings no reserve more to carry.
pub(crate) fn stays_inside(fleet: &Fleet, from: usize, to: usize) -> bool {
    let has = |scope: &Scope, at| scope.hosts.binary_search(&at).is_ok();
    scopes(fleet).iter().all(|scope| !has(scope, to) || has(scope, from))
}
