//! The hosts that `alone` and `friends` rules close to others, and the cap on them.
//!
//! A rule locks every host of each domain, at its level, where its owner has a VM. Hosts that are
//! disabled or down do not count, so that an owner at its cap can still be moved off them. A rule
//! below the host locks only the hosts that no agent divides.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::decide::{Cause, Rejection};
use crate::fleet::Fleet;
use crate::ids::{HostId, Name};
use crate::isolation::tenancy::Stay;
use crate::isolation::tenants::{Binding, Tenant, TenantIx};
use crate::isolation::{Kind, Owner};

/// What one rule locks. Hosts are named by their position in the fleet.
#[derive(Clone)]
struct Locks<'a> {
    fleet: &'a Fleet,
    binding: &'a Binding,
    /// The hosts of each domain at the rule's level.
    members: Arc<HashMap<u32, Vec<usize>>>,
    /// The hosts and the domains where the owner is.
    hosts: HashSet<usize>,
    domains: HashSet<u32>,
    locked: HashSet<usize>,
}

impl<'a> Locks<'a> {
    fn of(fleet: &'a Fleet, binding: &'a Binding, counting: Stay) -> Self {
        let (hosts, domains, locked) = Default::default();
        let mut locks = Self { fleet, binding, members: Arc::default(), hosts, domains, locked };
        let counts = |at: &usize| fleet.index.briefs[*at].is_in_service;
        let mut members: HashMap<u32, Vec<usize>> = HashMap::default();
        if binding.depth < fleet.policy().hierarchy.host() {
            for at in (0..fleet.hosts().len()).filter(counts) {
                locks.domains_of(at).for_each(|domain| members.entry(domain).or_default().push(at));
            }
        }
        locks.members = Arc::new(members);
        let party: Vec<TenantIx> = fleet.tenants.party(&binding.owner).map(|it| it.ix).collect();
        for at in (0..fleet.hosts().len()).filter(counts) {
            if fleet.hosts()[at].tenancy.has_any(&party, counting) {
                locks.take(at);
            }
        }
        locks
    }

    fn domains_of(&self, at: usize) -> impl Iterator<Item = u32> + use<'a> {
        let (fleet, depth) = (self.fleet, self.binding.depth);
        let named = fleet.index.briefs[at].domains.iter().copied();
        named.filter(move |domain| fleet.index.domains[*domain as usize].depth == depth)
    }

    /// The hosts that a VM here would lock, and that are not locked yet.
    fn newly_locked(&self, at: usize) -> BTreeSet<usize> {
        if self.binding.unit.is_some() && self.fleet.hosts()[at].tenancy.divisible {
            return BTreeSet::new();
        }
        let new = self.domains_of(at).filter(|domain| !self.domains.contains(domain));
        let around = new.filter_map(|domain| self.members.get(&domain)).flatten().copied();
        around.chain([at]).filter(|at| !self.locked.contains(at)).collect()
    }

    /// An owner that is over its cap keeps what it has, and gets no more.
    fn allows(&self, at: usize) -> bool {
        let most = self.binding.rule.max_hosts.map_or(usize::MAX, |most| most as usize);
        // A zone's hosts are too many to list for each of them, and one that is too large shows at once.
        let is_too_large = |domain| {
            !self.domains.contains(&domain)
                && self.members.get(&domain).is_some_and(|hosts| hosts.len() > most)
        };
        !self.domains_of(at).any(is_too_large)
            && self.newly_locked(at).len() <= most.saturating_sub(self.locked.len())
    }

    fn take(&mut self, at: usize) {
        self.locked.extend(self.newly_locked(at));
        self.domains.extend(self.domains_of(at));
        self.hosts.extend(self.locked.get(&at));
    }
}

/// The caps on one project, with the holds counted in and without.
#[derive(Clone, Default)]
pub(crate) struct Caps<'a>(Vec<[Locks<'a>; 2]>);

impl<'a> Caps<'a> {
    #[inline]
    pub fn of(fleet: &'a Fleet, tenant: Option<&'a Tenant>) -> Self {
        let bindings = tenant.into_iter().flat_map(|tenant| &tenant.bindings);
        let capped = bindings.filter(|binding| binding.rule.max_hosts.is_some());
        let both =
            |it: &'a Arc<Binding>| [Stay::Held, Stay::Resident].map(|s| Locks::of(fleet, it, s));
        Self(capped.map(both).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rejection(&self, at: usize) -> Option<Rejection> {
        let passed = self.0.iter().filter(|[with_holds, _]| !with_holds.allows(at));
        let rejections = passed.map(|[_, settled]| {
            let Binding { owner, rule, .. } = settled.binding;
            let cause = Cause::HostCap { owner: owner.clone(), most: rule.max_hosts.unwrap_or(0) };
            Rejection { cause, held: settled.allows(at) }
        });
        rejections.min_by_key(|rejection| rejection.held)
    }

    /// Counts this host in, if the caps allow it beside those that were taken before it.
    pub fn take(&mut self, at: usize) -> bool {
        let allowed = self.0.iter().all(|[locks, _]| locks.allows(at));
        self.0.iter_mut().filter(|_| allowed).for_each(|[locks, _]| locks.take(at));
        allowed
    }

    /// The rack or zone that a VM on this host would lock whole, if any.
    pub fn domain_of(&self, at: usize) -> Option<u32> {
        self.0.iter().find_map(|[locks, _]| locks.domains_of(at).next())
    }

    /// Whether any host is locked by holds alone.
    pub fn counts_holds(&self) -> bool {
        self.0.iter().any(|[with_holds, settled]| with_holds.locked.len() > settled.locked.len())
    }
}

/// What one `alone` or `friends` rule takes out of the common stock.
#[derive(Clone, Debug, PartialEq, serde::Serialize, utoipa::ToSchema)]
#[schema(as = LockedHosts)]
pub struct Locked {
    pub kind: Kind,
    pub level: Name,
    pub max_hosts: Option<u32>,
    pub hosts: Vec<HostId>,
    /// How many of them have a VM of the owner.
    pub hosts_in_use: usize,
    /// What is unused on them, and cannot be sold to those whom the rule keeps out.
    pub idle_cores: f64,
    pub idle_ram_mib: f64,
}

pub fn locked(fleet: &Fleet, owner: &Owner) -> Vec<Locked> {
    let describe = |binding: &Arc<Binding>| {
        let locks = Locks::of(fleet, binding, Stay::Resident);
        let positions: BTreeSet<usize> = locks.locked.into_iter().collect();
        let hosts = || positions.iter().map(|at| &fleet.hosts()[*at]);
        let idle = |of: fn(crate::capacity::Usage) -> f64| {
            let each = hosts().map(|it| (of(it.capacity.physical) - of(it.usage())).max(0.0));
            each.fold(0.0, |sum, idle| sum + idle)
        };
        Locked {
            kind: binding.rule.kind,
            level: binding.rule.level.clone(),
            max_hosts: binding.rule.max_hosts,
            hosts: hosts().map(|state| state.uuid).collect(),
            hosts_in_use: locks.hosts.len(),
            idle_cores: idle(|usage| usage.cores),
            idle_ram_mib: idle(|usage| usage.ram_mib),
        }
    };
    let rules = fleet.tenants.rules.get(owner).into_iter().flatten();
    rules.filter(|binding| binding.rule.locks_hosts()).map(describe).collect()
}
