//! What a decision looks up, derived from the fleet's records and rebuilt from them at will.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::brief::Brief;
use super::flavors::Flavors;
use super::host_state::{HostState, Resident};
use super::tree::{NodeIx, Tree};
use crate::capacity::Capacity;
use crate::hold::Hold;
use crate::host::Host;
use crate::ids::{HostId, Name, ServerGroupId, Timestamp};
use crate::instance::{Belonging, Instance};
use crate::isolation::Depth;
use crate::isolation::tenancy::{Stay, Tenancy};
use crate::isolation::tenants::{TenantIx, Tenants};
use crate::policy::Policy;
use crate::reserve::Scope;

/// The hint defines an application, else the server group, else the project. Two projects that
/// use the same hint are still two applications.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Application(TenantIx, Option<Name>, Option<ServerGroupId>);

impl Application {
    pub fn new(tenant: TenantIx, of: &Belonging) -> Self {
        Self(tenant, of.application.clone(), of.group.filter(|_| of.application.is_none()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Spot {
    Host(u32),
    Node(NodeIx),
}

/// Where an application has VMs, and how many.
pub(crate) type Footprint = HashMap<Spot, u32>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    /// In tree order, then by name. A host's position breaks ties.
    pub hosts: Vec<HostState>,
    /// In the same order.
    pub briefs: Vec<Brief>,
    pub positions: HashMap<HostId, usize>,
    /// The racks and zones. Hosts that give the same name at a level share that domain.
    pub domains: Vec<Tenancy>,
    pub tree: Tree,
    pub footprints: HashMap<Application, Footprint>,
    /// How many VMs and holds each project has.
    pub stays: HashMap<TenantIx, u32>,
    pub flavors: Flavors,
    pub reserve_scopes: OnceLock<Vec<Scope>>,
    /// Whether any host is in the open pool.
    pub any_open: bool,
    /// How many VMs there are, and the sum of the times that they came.
    arrivals: (i64, i64),
    stale: Vec<usize>,
}

impl Index {
    /// An index of empty hosts.
    pub fn new<'a>(hosts: impl Iterator<Item = &'a Arc<Host>>, policy: &Policy) -> Self {
        let (levels, host_depth) = (policy.hierarchy.above_host(), policy.hierarchy.host());
        let mut sorted: Vec<&Arc<Host>> = hosts.collect();
        sorted.sort_by_cached_key(|&host| {
            let path: Vec<_> = levels.iter().map(|level| host.domains_at(level).next()).collect();
            (path, &host.name, host.uuid)
        });
        let versions: BTreeSet<u64> = sorted.iter().map(|host| host.hypervisor_version).collect();

        let mut index = Self::default();
        let mut named: HashMap<(usize, &Name), u32> = HashMap::default();
        for host in sorted {
            let tenancy = Tenancy::new(host_depth, host_depth);
            let mut state = HostState::new(host.clone(), Capacity::default(), tenancy);
            for (depth, level) in levels.iter().enumerate() {
                for name in host.domains_at(level) {
                    state.domains.push(*named.entry((depth, name)).or_insert_with(|| {
                        index.domains.push(Tenancy::new(Depth(depth), host_depth));
                        index.domains.len() as u32 - 1
                    }));
                }
            }
            let older = versions.range(..host.hypervisor_version).count();
            state.newness = older as f64 / (versions.len() - 1).max(1) as f64;
            index.positions.insert(host.uuid, index.hosts.len());
            index.hosts.push(state);
        }
        index.briefs = vec![Brief::default(); index.hosts.len()];
        index.tree = Tree::build(&mut index.hosts, levels);
        index
    }

    /// Fills an index of empty hosts with all that `old` has counted, which must be on those.
    pub fn take_over(&mut self, old: Self, tenants: &Tenants) {
        let moved: Vec<Option<usize>> =
            old.hosts.iter().map(|host| self.positions.get(&host.uuid).copied()).collect();
        for (old, at) in old.hosts.into_iter().zip(&moved) {
            let Some(host) = at.map(|at| &mut self.hosts[at]) else { continue };
            (host.residents, host.holds, host.tenancy) = (old.residents, old.holds, old.tenancy);
            for domain in &host.domains {
                self.domains[*domain as usize].absorb(&host.tenancy, tenants);
            }
        }
        (self.footprints, self.stays, self.flavors) = (old.footprints, old.stays, old.flavors);
        (self.arrivals, self.any_open) = (old.arrivals, old.any_open);
        let mut hosts = Vec::new();
        for footprint in self.footprints.values_mut() {
            hosts.extend(footprint.drain().filter_map(|(spot, count)| match spot {
                Spot::Host(at) => Some((moved[at as usize]?, count)),
                Spot::Node(_) => None,
            }));
            for (at, count) in hosts.drain(..) {
                mark(footprint, at, &self.hosts[at].ancestors, count.cast_signed());
            }
        }
    }

    pub fn mean_age_s(&self, now: Timestamp) -> f64 {
        let (vms, since) = self.arrivals;
        since.checked_div(vms).map_or(0, |mean| now.seconds_since(Timestamp(mean)).max(0)) as f64
    }

    /// The host, to be recounted before the next decision.
    pub fn edit(&mut self, host: HostId) -> Option<(usize, &mut HostState)> {
        let at = *self.positions.get(&host)?;
        self.stale.push(at);
        Some((at, &mut self.hosts[at]))
    }

    /// Counts an instance in (`step` 1) or out (-1), `on` some hosts.
    pub fn count_instance(
        &mut self,
        instance: &Instance,
        step: i32,
        tenants: &mut Tenants,
        on: impl Fn(HostId) -> bool,
    ) {
        let tenant = tenants.intern(&instance.belonging.project);
        for place in instance.places.iter().filter(|place| on(place.host)) {
            let Some((at, host)) = self.edit(place.host) else { continue };
            if step > 0 {
                let (size, since) = (place.size.clone(), place.since);
                host.residents.push(Resident { instance: instance.uuid, size, since });
            } else {
                host.residents.retain(|resident| resident.instance != instance.uuid);
            }
            self.flavors.count(&place.size, step);
            self.arrivals.0 += i64::from(step);
            self.arrivals.1 += i64::from(step) * place.since.0;
            self.count_stay(at, tenant, Stay::Resident, step, tenants);
            self.count_footprint(at, Application::new(tenant, &instance.belonging), step);
        }
    }

    pub fn count_hold(
        &mut self,
        hold: &Arc<Hold>,
        step: i32,
        tenants: &mut Tenants,
        on: impl Fn(HostId) -> bool,
    ) {
        let tenant = tenants.intern(&hold.belonging.project);
        for slot in hold.slots.iter().filter(|slot| on(slot.host)) {
            let Some((at, host)) = self.edit(slot.host) else { continue };
            if step > 0 {
                host.holds.push((hold.clone(), *slot));
            } else {
                host.holds.retain(|(other, _)| other.id != hold.id);
            }
            self.count_stay(at, tenant, Stay::Held, step, tenants);
            if slot.expected > 0 {
                self.count_footprint(at, Application::new(tenant, &hold.belonging), step);
            }
        }
    }

    fn count_stay(&mut self, at: usize, who: TenantIx, stay: Stay, step: i32, tenants: &Tenants) {
        let host = &mut self.hosts[at];
        host.tenancy.count(who, stay, step, tenants);
        for domain in &host.domains {
            self.domains[*domain as usize].count(who, stay, step, tenants);
        }
        tally(&mut self.stays, who, step);
    }

    fn count_footprint(&mut self, at: usize, application: Application, step: i32) {
        let footprint = self.footprints.entry(application.clone()).or_default();
        mark(footprint, at, &self.hosts[at].ancestors, step);
        if footprint.is_empty() {
            self.footprints.remove(&application);
        }
    }

    /// Brings the sums up to date with all that was counted in or out.
    pub fn settle(&mut self, tenants: &mut Tenants) {
        if !tenants.rebound.is_empty() {
            let hosts = self.hosts.iter_mut().map(|host| &mut host.tenancy);
            hosts.chain(&mut self.domains).for_each(|tenancy| tenancy.rebind(tenants));
            tenants.rebound = Default::default();
        }
        if !self.stale.is_empty() {
            self.stale.sort_unstable();
            self.stale.dedup();
            for &at in &self.stale {
                self.hosts[at].recount();
                self.briefs[at] = Brief::of(&self.hosts[at]);
            }
            self.tree.refresh(&self.hosts, &self.stale);
            self.stale.clear();
        }
    }
}

fn mark(footprint: &mut Footprint, at: usize, ancestors: &[NodeIx], step: i32) {
    tally(footprint, Spot::Host(at as u32), step);
    ancestors.iter().for_each(|node| tally(footprint, Spot::Node(*node), step));
}

fn tally<K: std::hash::Hash + Eq + Copy>(counts: &mut HashMap<K, u32>, key: K, step: i32) {
    let count = counts.entry(key).or_default();
    *count = count.strict_add_signed(step);
    if *count == 0 {
        counts.remove(&key);
    }
}
