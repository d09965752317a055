//! Each project with the rules that bind it, resolved once so that a check is a few lookups.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Depth, Kind, Owner, Project, Rule};
use crate::ids::{Name, ProjectId};
use crate::pinning::Unit;
use crate::policy::Policy;

/// With more, sifting each host for them is slower than going through those who are on it.
const MOST_FOES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TenantIx(u32);

/// A Bloom filter of tenants, which spares most lookups a trip to memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sieve([u64; 4]);

impl Sieve {
    /// A word, and three bits in it.
    #[inline]
    fn bits(TenantIx(ix): TenantIx) -> (usize, u64) {
        let hash = u64::from(ix).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = |shift: u32| 1 << (hash >> shift & 63);
        ((hash >> 62) as usize, bit(56) | bit(50) | bit(44))
    }

    fn of(tenant: TenantIx) -> Self {
        let mut sieve = Self::default();
        sieve.add(tenant);
        sieve
    }

    #[inline]
    pub fn may_have_all(&self, others: &Self) -> bool {
        (0..4).fold(0, |missing, word| missing | others.0[word] & !self.0[word]) == 0
    }

    pub fn add(&mut self, tenant: TenantIx) {
        let (word, bits) = Self::bits(tenant);
        self.0[word] |= bits;
    }

    #[inline]
    pub fn may_have(&self, tenant: TenantIx) -> bool {
        let (word, bits) = Self::bits(tenant);
        self.0[word] & bits == bits
    }
}

#[derive(Debug)]
pub(crate) struct Binding {
    pub owner: Owner,
    pub rule: Rule,
    pub depth: Depth,
    /// For a rule below the host.
    pub unit: Option<Unit>,
    /// The rule's `projects`.
    pub listed: HashSet<TenantIx>,
}

impl Binding {
    /// Whether it keeps out only the projects that it names.
    pub fn only_names_enemies(&self) -> bool {
        self.rule.kind == Kind::Enemies
            && self.rule.domains.is_empty()
            && self.rule.groups.is_empty()
    }

    /// Whether [`Tenant::named_by`] leads to it from every project that it keeps out.
    pub fn is_known_to_its_enemies(&self) -> bool {
        self.only_names_enemies() && matches!(self.owner, Owner::Project(_))
    }

    /// A rule also holds on each host, which matters where the host names no domain at its level.
    pub fn applies_at(&self, depth: Depth, host: Depth) -> bool {
        depth == self.depth || depth == host
    }

    /// Whether a project that this rule binds must keep away from `other`, a different project.
    pub fn forbids(&self, other: &Tenant) -> bool {
        !other.exempt && self.would_forbid(other)
    }

    /// The same, were no project exempt.
    pub fn would_forbid(&self, other: &Tenant) -> bool {
        let listed = || {
            self.listed.contains(&other.ix)
                || other.domain().is_some_and(|domain| self.rule.domains.contains(domain))
                || other.groups.iter().any(|group| self.rule.groups.contains(group))
        };
        match self.rule.kind {
            Kind::Alone | Kind::Friends => !other.is_part_of(&self.owner) && !listed(),
            Kind::Enemies => listed(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Tenant {
    pub ix: TenantIx,
    pub id: ProjectId,
    pub project: Option<Project>,
    pub bindings: Vec<Arc<Binding>>,
    /// The projects whose own rules name it as an enemy. Sorted.
    pub named_by: Vec<TenantIx>,
    groups: Vec<Name>,
    exempt: bool,
}

impl Tenant {
    /// A project that the fleet has never met: nobody lists it, and it has no rules.
    pub fn stranger(id: ProjectId) -> Self {
        let ix = TenantIx(u32::MAX);
        let (bindings, named_by, groups) = Default::default();
        Self { ix, id, project: None, bindings, named_by, groups, exempt: false }
    }

    /// The widest level that it shares with none but those that a rule lists.
    pub fn widest_exclusive_rule(&self) -> Option<Depth> {
        let exclusive = self.bindings.iter().filter(|binding| binding.rule.kind != Kind::Enemies);
        exclusive.map(|binding| binding.depth).min()
    }

    /// All whom it could clash with, but for guards. `None` if its rules reach further than a list.
    pub fn foes(&self) -> Option<Vec<Sieve>> {
        let listed = self.bindings.iter().flat_map(|binding| &binding.listed);
        let foes = listed.chain(&self.named_by).map(|ix| Sieve::of(*ix));
        let is_short = self.bindings.iter().all(|it| it.only_names_enemies())
            && foes.clone().nth(MOST_FOES).is_none();
        is_short.then(|| foes.collect())
    }

    fn domain(&self) -> Option<&crate::ids::DomainId> {
        self.project.as_ref()?.domain.as_ref()
    }

    fn is_part_of(&self, owner: &Owner) -> bool {
        match owner {
            // The owner itself is never `other`.
            Owner::Project(_) => false,
            Owner::Domain(domain) => self.domain() == Some(domain),
            Owner::Group(group) => self.groups.contains(group),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tenants {
    all: Vec<Tenant>,
    by_id: HashMap<ProjectId, TenantIx>,
    pub rules: BTreeMap<Owner, Vec<Arc<Binding>>>,
    pub groups: BTreeMap<Name, BTreeSet<ProjectId>>,
    /// Projects that Keystone has not been asked about.
    pub unresolved: BTreeSet<ProjectId>,
    /// Those whose bindings changed since the indexes last looked.
    pub rebound: HashSet<TenantIx>,
    /// How many rules are in force at each depth.
    rules_at: BTreeMap<Depth, usize>,
    domain_rules: usize,
    rules_below_host: usize,
}

impl std::ops::Index<TenantIx> for Tenants {
    type Output = Tenant;

    fn index(&self, ix: TenantIx) -> &Tenant {
        &self.all[ix.0 as usize]
    }
}

impl Tenants {
    pub fn get(&self, id: &ProjectId) -> Option<&Tenant> {
        self.by_id.get(id).map(|ix| &self[*ix])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Tenant> {
        self.all.iter()
    }

    /// The projects that an owner's rules bind, in the order of their indexes.
    pub fn party<'a>(&'a self, owner: &'a Owner) -> impl Iterator<Item = &'a Tenant> {
        let (itself, others) = match owner {
            Owner::Project(id) => (self.get(id), &[][..]),
            _ => (None, &self.all[..]),
        };
        itself.into_iter().chain(others.iter().filter(move |tenant| tenant.is_part_of(owner)))
    }

    pub fn any_rule_at(&self, depth: Depth) -> bool {
        self.rules_at.get(&depth).is_some_and(|count| *count > 0)
    }

    pub fn any_rule_below_host(&self) -> bool {
        self.rules_below_host > 0
    }

    pub fn any_domain_rule(&self) -> bool {
        self.domain_rules > 0
    }

    pub fn intern(&mut self, id: &ProjectId) -> TenantIx {
        if let Some(ix) = self.by_id.get(id) {
            return *ix;
        }
        let ix = TenantIx(self.all.len() as u32);
        self.all.push(Tenant { ix, ..Tenant::stranger(id.clone()) });
        self.by_id.insert(id.clone(), ix);
        self.unresolved.insert(id.clone());
        ix
    }

    pub fn set_project(&mut self, id: &ProjectId, project: Project) {
        let ix = self.intern(id);
        self.unresolved.remove(id);
        self.all[ix.0 as usize].project = Some(project);
        self.rebind(ix);
    }

    pub fn set_group(&mut self, name: Name, members: Option<BTreeSet<ProjectId>>) {
        for id in self.groups.remove(&name).into_iter().flatten() {
            let ix = self.intern(&id);
            self.all[ix.0 as usize].groups.retain(|group| *group != name);
            self.rebind(ix);
        }
        let Some(members) = members else { return };
        for id in &members {
            let ix = self.intern(id);
            let groups = &mut self.all[ix.0 as usize].groups;
            groups.insert(groups.partition_point(|group| *group < name), name.clone());
            self.rebind(ix);
        }
        self.groups.insert(name, members);
    }

    pub fn set_rules(&mut self, owner: Owner, rules: Vec<Rule>, policy: &Policy) {
        for old in self.rules.remove(&owner).into_iter().flatten() {
            self.count(&old, -1);
        }
        let mut bindings = Vec::new();
        for rule in rules {
            // A level that has left the hierarchy is enforced at the widest one there is.
            let depth = policy.hierarchy.depth_of(&rule.level).unwrap_or(Depth(0));
            let listed = rule.projects.iter().map(|id| self.intern(id)).collect();
            let unit = Unit::named(rule.level.as_str());
            let binding = Binding { owner: owner.clone(), rule, depth, unit, listed };
            self.count(&binding, 1);
            bindings.push(Arc::new(binding));
        }
        if !bindings.is_empty() {
            self.rules.insert(owner.clone(), bindings);
        }
        let bound: Vec<TenantIx> = match &owner {
            Owner::Project(id) => vec![self.intern(id)],
            _ => self.iter().filter(|t| t.is_part_of(&owner)).map(|t| t.ix).collect(),
        };
        bound.into_iter().for_each(|ix| self.rebind(ix));
    }

    pub fn set_exempt(&mut self, exempt: &BTreeSet<ProjectId>) {
        self.all.iter_mut().for_each(|tenant| tenant.exempt = false);
        for id in exempt {
            let ix = self.intern(id);
            self.all[ix.0 as usize].exempt = true;
        }
    }

    /// Resolves every rule's level again, after the hierarchy has changed.
    pub fn relevel(&mut self, policy: &Policy) {
        for (owner, bindings) in self.rules.clone() {
            self.set_rules(owner, bindings.iter().map(|b| b.rule.clone()).collect(), policy);
        }
    }

    /// An owner's rules come and go all together, so two that name one enemy need no count.
    fn tell_enemies(&mut self, binding: &Binding, in_force: bool) {
        let (Owner::Project(id), true) = (&binding.owner, binding.is_known_to_its_enemies()) else {
            return;
        };
        let owner = self.intern(id);
        for enemy in &binding.listed {
            let named_by = &mut self.all[enemy.0 as usize].named_by;
            match named_by.binary_search(&owner) {
                Err(at) if in_force => named_by.insert(at, owner),
                Ok(at) if !in_force => drop(named_by.remove(at)),
                _ => {}
            }
        }
    }

    fn count(&mut self, binding: &Binding, step: isize) {
        self.tell_enemies(binding, step > 0);
        let at_depth = self.rules_at.entry(binding.depth).or_default();
        *at_depth = at_depth.saturating_add_signed(step);
        if binding.unit.is_some() {
            self.rules_below_host = self.rules_below_host.saturating_add_signed(step);
        }
        if matches!(binding.owner, Owner::Domain(_)) || !binding.rule.domains.is_empty() {
            self.domain_rules = self.domain_rules.saturating_add_signed(step);
        }
    }

    fn rebind(&mut self, ix: TenantIx) {
        let tenant = &self[ix];
        let owners = std::iter::once(Owner::Project(tenant.id.clone()))
            .chain(tenant.domain().cloned().map(Owner::Domain))
            .chain(tenant.groups.iter().cloned().map(Owner::Group));
        let bindings: Vec<_> =
            owners.filter_map(|owner| self.rules.get(&owner)).flatten().cloned().collect();
        if !(bindings.is_empty() && tenant.bindings.is_empty()) {
            self.rebound.insert(ix);
        }
        self.all[ix.0 as usize].bindings = bindings;
    }
}
