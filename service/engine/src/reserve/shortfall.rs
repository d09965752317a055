//! Tries the worst losses on a standby, to find what its sum of hardware does not show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::standby::{Standby, Survey};
use super::{Loss, Shortfall};
use crate::capacity::Load;
use crate::fleet::{Fleet, HostState, Resident};
use crate::isolation::Kind;
use crate::isolation::tenancy::Stay;
use crate::isolation::tenants::{Tenant, TenantIx};
use crate::pinning::Agent;
use crate::size::Size;

const LOOK_BACK: usize = 8;

impl Survey<'_> {
    pub fn carried(&self, at: usize) -> f64 {
        let host = &self.fleet.hosts()[at];
        host.capacity.share_taken(host.settled()) * host.capacity.physical.ram_mib
    }

    pub fn worst_loss(
        &self,
        part: &[usize],
        loss: Loss,
        weight: impl Fn(usize) -> f64,
    ) -> Vec<usize> {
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

    pub fn shortfall(&self, part: &[usize], loss: Loss, standby: &Standby) -> Option<Shortfall> {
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
        let targets: Vec<usize> = (standby.hosts.iter().chain(part).copied())
            .filter(|at| self.can_stand_by(*at, loss))
            .collect();
        let fits =
            |lost: &Vec<usize>| self.fits_elsewhere(&residents(self.fleet, lost), lost, &targets);
        if !losses.iter().all(fits) {
            return Some(Shortfall::Fragments);
        }
        (!self.outlasts_enemies(part, loss, standby, &targets)).then_some(Shortfall::Enemies)
    }

    /// An empty host is no use to a project whose enemy is in its rack or zone. Each project that
    /// is barred from some of the standby must find room for its own worst loss in the rest.
    fn outlasts_enemies(
        &self,
        part: &[usize],
        loss: Loss,
        standby: &Standby,
        targets: &[usize],
    ) -> bool {
        let (fleet, tenants) = (self.fleet, &self.fleet.tenants);
        let host = fleet.policy().hierarchy.host();
        let mut rules = tenants.rules.values().flatten();
        if !rules.any(|binding| binding.rule.kind == Kind::Enemies && binding.depth < host) {
            return true;
        }
        let ruled = |at: usize| {
            let named = fleet.index.briefs[at].domains.iter().map(|ix| *ix as usize);
            named.filter(|ix| tenants.any_rule_at(fleet.index.domains[*ix].depth))
        };
        let bars = |domain: usize, tenant: &Tenant| {
            let clash = fleet.index.domains[domain].clash(tenant, tenants);
            clash.is_some_and(|it| {
                it.with == Stay::Resident && it.binding.rule.kind == Kind::Enemies
            })
        };
        let around: BTreeSet<usize> = standby.hosts.iter().flat_map(|at| ruled(*at)).collect();
        let barred = tenants.iter().filter(|it| around.iter().any(|domain| bars(*domain, it)));
        let mut homes: BTreeMap<TenantIx, Vec<usize>> = barred.map(|it| (it.ix, vec![])).collect();
        if homes.is_empty() {
            return true;
        }
        for &at in part {
            for tenant in fleet.hosts()[at].tenancy.tenants(Stay::Resident) {
                homes.entry(tenant).and_modify(|hosts| hosts.push(at));
            }
        }
        homes.into_iter().all(|(ix, hosts)| {
            let tenant = &tenants[ix];
            let own = |hosts: &[usize]| {
                let mut vms = residents(fleet, hosts);
                vms.retain(|vm| {
                    fleet.instance(vm.instance).is_some_and(|vm| vm.belonging.project == tenant.id)
                });
                vms.sort_by_key(|vm| Reverse((vm.size.ram_mib, vm.size.vcpus)));
                vms
            };
            let ram = |at| own(&[at]).iter().map(|vm| f64::from(vm.size.ram_mib)).sum();
            let lost = self.worst_loss(&hosts, loss, ram);
            let lost_domain = |at| match loss {
                Loss::Hosts(_) => None,
                Loss::Domain(depth) => Some(self.lost_together(at, depth)),
            };
            let gone = lost.first().and_then(|at| lost_domain(*at));
            let open = targets.iter().copied().filter(|at| {
                (gone.is_none() || lost_domain(*at) != gone)
                    && !ruled(*at).any(|domain| bars(domain, tenant))
            });
            self.first_fit(&own(&lost), &lost, open, usize::MAX)
        })
    }

    /// First fit on the capacity account alone: host by host, or else from the largest VM.
    fn fits_elsewhere(&self, vms: &[&Resident], lost: &[usize], targets: &[usize]) -> bool {
        self.first_fit(vms, lost, targets.iter().copied(), LOOK_BACK) || {
            let mut vms = vms.to_vec();
            vms.sort_by_key(|vm| Reverse((vm.size.ram_mib, vm.size.vcpus)));
            self.first_fit(&vms, lost, targets.iter().copied(), usize::MAX)
        }
    }

    /// It tries the latest `look_back` hosts again, and none that a VM of the same size just passed.
    fn first_fit(
        &self,
        vms: &[&Resident],
        lost: &[usize],
        targets: impl Iterator<Item = usize>,
        look_back: usize,
    ) -> bool {
        let hosts = self.fleet.hosts();
        let mut seen: BTreeSet<usize> = lost.iter().copied().collect();
        let mut others = targets.filter(|at| seen.insert(*at));
        let mut opened: Vec<(usize, Load)> = Vec::new();
        let mut previous: Option<(&Size, usize)> = None;
        vms.iter().all(|vm| {
            let fits = |(at, load): &(usize, Load)| takes(&hosts[*at], load, &vm.size);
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

fn residents<'a>(fleet: &'a Fleet, hosts: &[usize]) -> Vec<&'a Resident> {
    hosts.iter().flat_map(|at| &fleet.hosts()[*at].residents).collect()
}

fn takes(host: &HostState, load: &Load, size: &Size) -> bool {
    let can_pin = |agent: &Arc<Agent>| {
        let mut load = load.clone();
        load.add(size, 1, None, &host.capacity.outlook);
        size.vcpus.0 == 0 || agent.can_pin(&load)
    };
    host.capacity.lacks(load, size, 1).is_none() && host.agent.as_ref().is_none_or(can_pin)
}
