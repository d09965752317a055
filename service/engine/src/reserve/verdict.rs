//! Whether each reserve is there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use utoipa::ToSchema;

use super::standby::{Standby, Survey};
use super::{Loss, Reserve, Scope, scopes};
use crate::capacity::Load;
use crate::fleet::{Fleet, Resident};
use crate::ids::HostId;
use crate::size::Size;

const LOOK_BACK: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReserveState {
    /// On empty hosts.
    Kept,
    /// The room is there, but some of it is on hosts in use, where a rule or a group may bar it.
    Scattered,
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    Hosts,
    Room,
    EmptyHosts,
    EmptyDomain,
    Fragments,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hosts => "such a loss would leave no host to go to",
            Self::Room => "too little room is free",
            Self::EmptyHosts => "too few hosts are empty for the projects that share none",
            Self::EmptyDomain => "no such domain is empty for a project that has one to itself",
            Self::Fragments => "the free room is in pieces too small for some VMs",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// One that the policy sets for each zone has its zone here.
    pub reserve: Reserve,
    pub state: ReserveState,
    pub shortfall: Option<Shortfall>,
    /// In service, and in its scope.
    pub hosts: usize,
    pub standby: Vec<HostId>,
    /// The hosts whose loss would displace the most.
    pub worst_loss: Vec<HostId>,
}

pub fn verdicts(fleet: &Fleet) -> Vec<Verdict> {
    let survey = Survey::of(fleet);
    scopes(fleet).iter().map(|scope| survey.judge(scope)).collect()
}

/// Hosts in service that are empty, and that no reserve needs.
pub fn spare_hosts(fleet: &Fleet, verdicts: &[Verdict]) -> usize {
    let standby: BTreeSet<&HostId> = verdicts.iter().flat_map(|each| &each.standby).collect();
    let empty = fleet.hosts().iter().filter(|state| state.tenancy.is_empty());
    empty.filter(|state| state.host.is_in_service() && !standby.contains(&state.host.uuid)).count()
}

impl Survey<'_> {
    fn judge(&self, scope: &Scope) -> Verdict {
        let hosts = self.fleet.hosts();
        let (mut standby, mut shortfall) = (Vec::new(), None);
        for part in self.parts(scope) {
            let Some(kept) = self.standby(&part, scope.loss, None, |_| false) else {
                shortfall = Some(Shortfall::Hosts);
                continue;
            };
            shortfall = shortfall.or_else(|| self.shortfall(&part, scope.loss, &kept));
            standby.extend(kept.hosts);
        }
        standby.sort_unstable();
        let state = match shortfall {
            Some(_) => ReserveState::Lost,
            None if standby.iter().all(|at| hosts[*at].tenancy.is_empty()) => ReserveState::Kept,
            None => ReserveState::Scattered,
        };
        let uuids = |all: Vec<usize>| all.into_iter().map(|at| hosts[at].host.uuid).collect();
        let worst = self.worst_loss(&scope.hosts, scope.loss, |at| self.carried(at));
        let (reserve, standby, worst_loss) = (scope.reserve.clone(), uuids(standby), uuids(worst));
        Verdict { reserve, state, shortfall, hosts: scope.hosts.len(), standby, worst_loss }
    }

    fn carried(&self, at: usize) -> f64 {
        let host = &self.fleet.hosts()[at];
        host.capacity.share_taken(host.settled()) * host.capacity.physical.ram_mib
    }

    fn worst_loss(&self, part: &[usize], loss: Loss, weight: impl Fn(usize) -> f64) -> Vec<usize> {
        let mut weighed: Vec<(f64, usize)> = part.iter().map(|at| (weight(*at), *at)).collect();
        match loss {
            Loss::Hosts(count) => {
                weighed.sort_by(|a, b| b.0.total_cmp(&a.0));
                weighed.truncate(count);
            }
            Loss::Domain(depth) => {
                let mut domains: BTreeMap<usize, f64> = BTreeMap::new();
                for (weight, at) in &weighed {
                    *domains.entry(self.lost_together(*at, depth)).or_default() += weight;
                }
                let worst = domains.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
                weighed
                    .retain(|(_, at)| Some(self.lost_together(*at, depth)) == worst.map(|w| w.0));
            }
        }
        weighed.into_iter().map(|(_, at)| at).collect()
    }

    fn shortfall(&self, part: &[usize], loss: Loss, standby: &Standby) -> Option<Shortfall> {
        let hosts = self.fleet.hosts();
        if !standby.is_enough {
            return Some(Shortfall::Room);
        }
        if self.lacks_empty_domain(standby, loss) {
            return Some(Shortfall::EmptyDomain);
        }

        // A loss that takes empty hosts with it is as bad as one that takes exclusive ones.
        let is_empty = |at: usize| hosts[at].tenancy.is_empty();
        let needs_one = |at: usize| !is_empty(at) && self.is_taken(at, loss);
        let is_one = |at: usize| is_empty(at) && self.can_stand_by(at, loss);
        let weight = |at| if needs_one(at) { 1.001 } else { f64::from(u8::from(is_one(at))) };
        let lost: BTreeSet<usize> = self.worst_loss(part, loss, weight).into_iter().collect();
        let left = part.iter().filter(|at| is_one(**at) && !lost.contains(*at)).count();
        if lost.iter().filter(|at| needs_one(**at)).count() > left {
            return Some(Shortfall::EmptyHosts);
        }

        let largest_vm = |at: usize| {
            let sizes = hosts[at].residents.iter().map(|vm| f64::from(vm.size.ram_mib));
            sizes.fold(0.0, f64::max)
        };
        let losses = [
            self.worst_loss(part, loss, |at| self.carried(at)),
            self.worst_loss(part, loss, largest_vm),
        ];
        let fits = |lost: &Vec<usize>| self.fits_elsewhere(lost, part, loss, standby);
        (!losses.iter().all(fits)).then_some(Shortfall::Fragments)
    }

    /// First fit on the capacity account alone: host by host, or else from the largest VM.
    fn fits_elsewhere(
        &self,
        lost: &[usize],
        part: &[usize],
        loss: Loss,
        standby: &Standby,
    ) -> bool {
        let hosts = self.fleet.hosts();
        let mut vms: Vec<&Resident> = lost.iter().flat_map(|at| &hosts[*at].residents).collect();
        let targets: Vec<usize> = (standby.hosts.iter().chain(part).copied())
            .filter(|at| self.can_stand_by(*at, loss))
            .collect();
        self.first_fit(&vms, lost, &targets, LOOK_BACK) || {
            vms.sort_by_key(|vm| Reverse((vm.size.ram_mib, vm.size.vcpus)));
            self.first_fit(&vms, lost, &targets, usize::MAX)
        }
    }

    /// It tries the latest `look_back` hosts again, and none that a VM of the same size just passed.
    fn first_fit(
        &self,
        vms: &[&Resident],
        lost: &[usize],
        targets: &[usize],
        look_back: usize,
    ) -> bool {
        let hosts = self.fleet.hosts();
        let mut seen: BTreeSet<usize> = lost.iter().copied().collect();
        let mut others = targets.iter().copied().filter(|at| seen.insert(*at));
        let mut opened: Vec<(usize, Load)> = Vec::new();
        let mut previous: Option<(&Size, usize)> = None;
        vms.iter().all(|vm| {
            let fits =
                |(at, load): &(usize, Load)| hosts[*at].capacity.lacks(load, &vm.size, 1).is_none();
            let start = match previous {
                Some((size, n)) if *size == *vm.size => n,
                _ => opened.len().saturating_sub(look_back),
            };
            let mut found = (start..opened.len()).find(|n| fits(&opened[*n]));
            while found.is_none() {
                let Some(at) = others.next() else { return false };
                opened.push((at, hosts[at].settled.clone()));
                found = opened.last().filter(|last| fits(last)).map(|_| opened.len() - 1);
            }
            previous = found.map(|n| (&*vm.size, n));
            if let Some((at, load)) = found.map(|n| &mut opened[n]) {
                load.add(&vm.size, 1, None, &hosts[*at].capacity.outlook);
            }
            true
        })
    }
}
