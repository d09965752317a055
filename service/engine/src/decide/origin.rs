//! Where a VM comes from, and what that lets it have: the reserve, or an emergency's headroom.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::round::Round;
use super::{Cause, Rejection, Request};
use crate::capacity::Load;
use crate::fleet::{Fleet, HostState};
use crate::isolation::Depth;
use crate::isolation::tenants::{Tenant, TenantIx};
use crate::reserve;
use crate::size::Size;

#[derive(Default)]
pub(crate) struct Origin {
    /// The host that it is on, if leaving it frees as much room for others as the VM takes.
    source: Option<usize>,
    /// Its host is down.
    pub is_evacuated: bool,
    /// Its host is in service, or it has none, and there are reserves.
    respects_reserves: bool,
    pub ignores_cpu_forecast: bool,
    closed: OnceCell<Vec<bool>>,
    scarce: OnceCell<Vec<Depth>>,
}

impl Origin {
    pub fn of(fleet: &Fleet, request: &Request) -> Self {
        let place = fleet.instance(request.instance).and_then(|vm| vm.places.first());
        let at = place.and_then(|place| fleet.index.positions.get(&place.host).copied());
        let host = at.map(|at| &fleet.hosts()[at].host);
        let is_displaced = host.is_some_and(|host| !host.is_in_service());
        let respects_reserves = !is_displaced && !fleet.policy().reserves.is_empty();
        let frees_room = |at: &usize| {
            let source = &fleet.hosts()[*at];
            place.is_some_and(|it| it.size.same_flavor(&request.size))
                && !source.tenancy.is_exclusive(&fleet.tenants)
                && source.capacity.share_taken(source.settled()) < 1.0
        };
        Self {
            source: at.filter(|at| respects_reserves && frees_room(at)),
            is_evacuated: host.is_some_and(|host| host.is_down),
            respects_reserves,
            ignores_cpu_forecast: is_displaced && fleet.policy().in_emergency(request.now),
            ..Self::default()
        }
    }
}

impl Round<'_> {
    #[inline]
    pub fn spends_reserve(&self, at: usize) -> Option<Rejection> {
        (self.origin.respects_reserves && self.is_on_standby(at)).then(|| Cause::Reserve.into())
    }

    fn is_on_standby(&self, at: usize) -> bool {
        // A move between hosts in use frees as much as it takes, and is how a host gets empty.
        let swaps_room = !self.host(at).residents.is_empty()
            && self.origin.source.is_some_and(|from| reserve::stays_inside(self.fleet, from, at));
        let closed = || {
            let wanted =
                |at| self.offered.as_ref().is_none_or(|all| all.binary_search(&at).is_ok());
            reserve::closed_hosts(self.fleet, self.tenant.widest_exclusive_rule(), wanted)
        };
        !swaps_room && self.held_on(at) == 0 && self.origin.closed.get_or_init(closed)[at]
    }

    /// Whether this evacuation would take an empty host, or an empty rack, that another VM still
    /// to come needs more.
    pub fn takes_what_others_need(&self, at: usize) -> bool {
        let (host, domains) = (self.host(at), &self.fleet.index.domains);
        let named = host.domains.iter().map(|domain| &domains[*domain as usize]);
        let mut empty = named.chain([&host.tenancy]).filter(|tenancy| tenancy.is_empty());
        empty.any(|it| self.origin.scarce.get_or_init(|| self.scarce_levels()).contains(&it.depth))
    }

    /// The levels at which no more is empty than other projects' rules and larger VMs will need.
    fn scarce_levels(&self) -> Vec<Depth> {
        let fleet = self.fleet;
        let (mut larger, mut exclusive) = (0.0, HashMap::<TenantIx, (Depth, f64)>::default());
        for host in fleet.hosts().iter().filter(|state| state.host.is_down) {
            let own = hosts_taken_by(host, &self.request.size);
            let waiting = host.residents.iter().filter(|vm| {
                vm.instance != self.request.instance
                    && fleet.holds_of_instance(vm.instance).next().is_none()
            });
            for vm in waiting {
                let share = hosts_taken_by(host, &vm.size);
                let project = fleet.instance(vm.instance).map(|vm| &vm.belonging.project);
                let tenant = project.and_then(|id| fleet.tenants.get(id));
                let rule = |it: &Tenant| Some((it.ix, it.widest_exclusive_rule()?));
                match tenant.and_then(rule) {
                    Some((ix, depth)) if ix != self.tenant.ix => {
                        exclusive.entry(ix).or_insert((depth, 0.0)).1 += share;
                    }
                    _ if share > own => larger += share,
                    _ => {}
                }
            }
        }
        let lowest = fleet.policy().hierarchy.host();
        let for_rules: f64 = exclusive.values().map(|(_, share)| share.ceil()).sum();
        let empty =
            fleet.hosts().iter().filter(|it| it.tenancy.is_empty() && it.host.is_in_service());
        let empty: Vec<&HostState> = empty.collect();
        let is_scarce = |depth: &Depth| {
            if *depth == lowest {
                return empty.len() as f64 <= for_rules + f64::ceil(larger);
            }
            let domains = empty.iter().flat_map(|host| &host.domains).filter(|ix| {
                let domain = &fleet.index.domains[**ix as usize];
                domain.depth == *depth && domain.is_empty()
            });
            let wanted = exclusive.values().filter(|(level, _)| level == depth).count();
            wanted > 0 && domains.collect::<BTreeSet<_>>().len() <= wanted
        };
        (0..=lowest.0).map(Depth).filter(is_scarce).collect()
    }
}

/// One over the number of such VMs that the host holds: two of 40% leave no room for a third.
fn hosts_taken_by(host: &HostState, size: &Size) -> f64 {
    let mut load = Load::default();
    load.add(size, 1, None, &host.capacity.outlook);
    let physical = host.capacity.physical;
    let ram = f64::from(size.ram_mib) / (physical.ram_mib * host.host.ram_ratio.unwrap_or(1.0));
    let cores = host.capacity.cores_elsewhere(&load) / physical.cores.max(1.0);
    1.0 / (1.0 / ram.max(cores)).floor().max(1.0)
}
