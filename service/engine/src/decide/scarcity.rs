//! What the VMs that are still stranded will need, so that an evacuation that comes first leaves it.
//!
//! They are taken to need hosts like those that this VM is offered, in the zone that it was in.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::round::Round;
use crate::capacity::{Capacity, Load, Room, how_many};
use crate::fleet::HostState;
use crate::ids::ServerGroupId;
use crate::isolation::Depth;
use crate::isolation::tenants::{Tenant, TenantIx};
use crate::size::Size;

/// Server groups bar some holes, and ratios move, so room counts as scarce a little early.
const MARGIN: f64 = 1.1;
/// Only the largest sizes are looked after, so that a score takes a bounded time.
const MOST_SIZES: usize = 8;
const MOST_ON_A_HOST: u32 = 1024;

pub(super) struct Scarcity {
    /// The levels at which no more is empty than other projects' rules and larger VMs will need.
    levels: Vec<Depth>,
    /// Larger VMs, for which there are hardly more holes than they will need.
    sizes: Vec<Size>,
}

/// The other VMs on hosts that are down. Amounts are in hosts.
#[derive(Default)]
struct Waiting<'a> {
    exclusive: HashMap<TenantIx, Exclusive>,
    /// Of the rest, each size that is larger than this VM: what one takes, and how many there are.
    larger: HashMap<&'a Size, (f64, u32)>,
}

/// What waits of a project that shares with few.
struct Exclusive {
    /// Of its widest such rule.
    depth: Depth,
    hosts: f64,
    /// Each member may need a host of its own.
    groups: HashMap<ServerGroupId, u32>,
}

impl<'a> Round<'a> {
    /// Whether this evacuation would take an empty host, or an empty rack, that another VM still
    /// to come needs more.
    pub fn takes_what_others_need(&self, at: usize) -> bool {
        let (host, domains) = (self.host(at), &self.fleet.index.domains);
        let named = host.domains.iter().map(|domain| &domains[*domain as usize]);
        let mut empty = named.chain([&host.tenancy]).filter(|tenancy| tenancy.is_empty());
        empty.any(|it| self.scarcity().levels.contains(&it.depth))
    }

    /// The share of the scarce sizes that would lose a hole if this evacuation went to the host.
    pub fn holes_broken(&self, at: usize) -> f64 {
        let sizes = &self.scarcity().sizes;
        if sizes.is_empty() || !self.is_common(at) {
            return 0.0;
        }
        let (capacity, before) = (self.capacity(at), self.worst_load(at));
        let mut after = before.clone();
        after.add(&self.request.size, 1, None, &capacity.outlook);
        let loses = |size: &&Size| match holes(&capacity, before, size) {
            0 => false,
            holes => capacity.lacks(&after, size, holes).is_some(),
        };
        sizes.iter().filter(loses).count() as f64 / sizes.len() as f64
    }

    fn is_common(&self, at: usize) -> bool {
        !self.host(at).tenancy.is_exclusive(&self.fleet.tenants)
    }

    fn scarcity(&self) -> &Scarcity {
        self.origin.scarcity.get_or_init(|| {
            let spares = self.spares();
            // It has measured nothing, and may take far fewer VMs than the lost host had.
            let smallest = spares.iter().copied().min_by_key(|it| (it.host.ram_mib, it.host.cores));
            let waiting = self.waiting(smallest);
            let levels = self.scarce_levels(&waiting, &spares, smallest);
            Scarcity { levels, sizes: self.scarce_sizes(&waiting, smallest) }
        })
    }

    fn within_reach(&self) -> impl Iterator<Item = usize> {
        let briefs = &self.fleet.index.briefs;
        let all = if self.offered.is_none() { 0..briefs.len() } else { 0..0 };
        let offered = self.offered.iter().flatten().copied().chain(all);
        offered.filter(|at| briefs[*at].is_in_service && briefs[*at].zone == self.origin.zone)
    }

    /// The empty hosts that any project could have.
    fn spares(&self) -> Vec<&'a HostState> {
        let (index, tenants) = (&self.fleet.index, &self.fleet.tenants);
        let empty =
            self.within_reach().filter(|at| index.briefs[*at].is_empty).map(|at| self.host(at));
        let is_taken = |domain: &u32| index.domains[*domain as usize].is_exclusive(tenants);
        empty.filter(|host| !host.is_open() && !host.domains.iter().any(is_taken)).collect()
    }

    fn waiting(&self, spare: Option<&HostState>) -> Waiting<'a> {
        let (fleet, mut waiting) = (self.fleet, Waiting::default());
        let hosts = fleet.index.briefs.iter().zip(fleet.hosts());
        for (_, host) in hosts.filter(|(it, _)| it.is_down && it.zone == self.origin.zone) {
            let own = hosts_taken_by(host, &self.request.size);
            let others = host.residents.iter().filter(|vm| {
                vm.instance != self.request.instance
                    && fleet.holds_of_instance(vm.instance).next().is_none()
            });
            for vm in others {
                let share = hosts_taken_by(host, &vm.size);
                let whose = fleet.instance(vm.instance).map(|vm| &vm.belonging);
                let tenant = whose.and_then(|whose| fleet.tenants.get(&whose.project));
                let rule = |it: &Tenant| Some((it.ix, it.widest_exclusive_rule()?));
                match tenant.and_then(rule) {
                    Some((ix, depth)) if ix != self.tenant.ix => {
                        let none = || Exclusive { depth, hosts: 0.0, groups: HashMap::default() };
                        let project = waiting.exclusive.entry(ix).or_insert_with(none);
                        project.hosts += hosts_taken_by(spare.unwrap_or(host), &vm.size);
                        if let Some(group) = whose.and_then(|whose| whose.group) {
                            *project.groups.entry(group).or_default() += 1;
                        }
                    }
                    _ if share > own => waiting.larger.entry(&vm.size).or_insert((share, 0)).1 += 1,
                    _ => {}
                }
            }
        }
        waiting
    }

    fn scarce_levels(
        &self,
        waiting: &Waiting,
        spares: &[&HostState],
        smallest: Option<&HostState>,
    ) -> Vec<Depth> {
        let (index, lowest) = (&self.fleet.index, self.fleet.policy().hierarchy.host());
        let is_scarce = |depth: &Depth| {
            if *depth == lowest {
                let larger = waiting.sizes().into_iter().map(|(size, share, count)| {
                    count * smallest.map_or(share, |host| hosts_taken_by(host, size))
                });
                return spares.len() as f64 <= waiting.for_rules() + larger.sum::<f64>().ceil();
            }
            let domains = spares.iter().flat_map(|host| &host.domains).filter(|ix| {
                let domain = &index.domains[**ix as usize];
                domain.depth == *depth && domain.is_empty()
            });
            let wanted = waiting.exclusive.values().filter(|it| it.depth == *depth).count();
            wanted > 0 && domains.collect::<BTreeSet<_>>().len() <= wanted
        };
        (0..=lowest.0).map(Depth).filter(is_scarce).collect()
    }

    fn scarce_sizes(&self, waiting: &Waiting, spare: Option<&HostState>) -> Vec<Size> {
        let (index, sizes) = (&self.fleet.index, waiting.sizes());
        let is_scarce = |(size, share, _): &&(&Size, f64, f64)| {
            let no_smaller = sizes.iter().take_while(|(_, other, _)| other >= share);
            let hosts: f64 = no_smaller.map(|(_, other, count)| other * count).sum();
            let on_a_spare = spare.map_or(0.0, |host| 1.0 / hosts_taken_by(host, size));
            let needed = MARGIN * hosts / share + waiting.for_rules() * on_a_spare + 1.0;
            let (rooms, ram) = (index.tree.rooms(false), Room::needed_for_ram(size));
            let usable =
                self.within_reach().filter(|at| rooms[*at].covers(ram) && self.is_common(*at));
            let mut found = 0;
            usable.into_iter().all(|at| {
                found += holes(&self.capacity(at), self.worst_load(at), size);
                f64::from(found) <= needed
            })
        };
        sizes.iter().take(MOST_SIZES).filter(is_scarce).map(|(size, ..)| (*size).clone()).collect()
    }
}

impl<'a> Waiting<'a> {
    fn for_rules(&self) -> f64 {
        let needed = |it: &Exclusive| {
            let apart = it.groups.values().copied().max().unwrap_or(0);
            (MARGIN * it.hosts).ceil() + f64::from(apart.saturating_sub(1))
        };
        self.exclusive.values().map(needed).sum()
    }

    /// From the largest, in an order that every replica agrees on.
    fn sizes(&self) -> Vec<(&'a Size, f64, f64)> {
        let sizes = self.larger.iter().map(|(size, (share, n))| (*size, *share, f64::from(*n)));
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| b.0.cmp(a.0)));
        sizes
    }
}

fn holes(capacity: &Capacity, load: &Load, size: &Size) -> u32 {
    let fits = |count| capacity.lacks(load, size, count).is_none();
    if fits(1) { how_many(MOST_ON_A_HOST, fits) } else { 0 }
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
