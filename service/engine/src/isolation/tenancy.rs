//! Who is in one host, rack or zone, and whether a newcomer may join them.

use std::sync::Arc;

use foldhash::HashMap;

use super::tenants::{Binding, Sieve, Tenant, TenantIx, Tenants};
use super::{Depth, Kind};

/// With more present than this, a sieve is too full to be worth clearing.
const MOST_SIFTED: usize = 128;

/// How surely a project is somewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stay {
    Resident,
    Held,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Presence {
    residents: u32,
    holds: u32,
}

/// The rule that keeps a newcomer out, and whether it would without the holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clash<'a> {
    pub binding: &'a Arc<Binding>,
    pub with: Stay,
}

#[derive(Clone, Debug)]
pub(crate) struct Tenancy {
    pub depth: Depth,
    host_depth: Depth,
    /// The host's agent keeps the rules below the host, so they close it to nobody.
    pub divisible: bool,
    present: HashMap<TenantIx, Presence>,
    sieve: Sieve,
    /// Those present with a rule that applies here and that a newcomer cannot know of, sorted by
    /// project so that every replica blames the same rule.
    guards: Vec<TenantIx>,
    /// It is a host of the open pool, or has one.
    pub is_open: bool,
}

impl Tenancy {
    pub fn new(depth: Depth, host_depth: Depth) -> Self {
        let (present, sieve, guards) = Default::default();
        Self { depth, host_depth, divisible: false, is_open: false, present, sieve, guards }
    }

    pub fn is_empty(&self) -> bool {
        self.present.is_empty()
    }

    pub fn has(&self, tenant: TenantIx) -> bool {
        self.sieve.may_have(tenant) && self.present.contains_key(&tenant)
    }

    /// The residents, and those that are only held too if `counting` is `Held`.
    pub fn tenants(&self, counting: Stay) -> impl Iterator<Item = TenantIx> {
        let counts = move |presence: &Presence| counting == Stay::Held || presence.residents > 0;
        self.present.iter().filter(move |(_, presence)| counts(presence)).map(|(ix, _)| *ix)
    }

    /// Whether somebody here shares it with none but those that a rule lists.
    pub fn is_exclusive(&self, tenants: &Tenants) -> bool {
        let mut rules = self.guards.iter().flat_map(|guard| self.rules_of(&tenants[*guard]));
        rules.any(|binding| binding.rule.kind != Kind::Enemies)
    }

    /// Adds or removes one stay.
    pub fn count(&mut self, tenant: TenantIx, stay: Stay, step: i32, tenants: &Tenants) {
        let presence = self.present.entry(tenant).or_default();
        let arrived = *presence == Presence::default();
        let count = match stay {
            Stay::Resident => &mut presence.residents,
            Stay::Held => &mut presence.holds,
        };
        *count = count.strict_add_signed(step);
        let left = *presence == Presence::default();
        if left {
            self.present.remove(&tenant);
            if self.present.len() <= MOST_SIFTED {
                self.sieve = Sieve::default();
                self.present.keys().for_each(|ix| self.sieve.add(*ix));
            }
        } else {
            self.sieve.add(tenant);
        }
        if arrived || left {
            self.reguard(tenant, tenants);
        }
    }

    /// Adds all who are in `part`.
    pub fn absorb(&mut self, part: &Self, tenants: &Tenants) {
        for (ix, more) in &part.present {
            let presence = self.present.entry(*ix).or_default();
            presence.residents += more.residents;
            presence.holds += more.holds;
            self.sieve.add(*ix);
        }
        // A rule that applies to a rack applies to its hosts too.
        part.guards.iter().for_each(|ix| self.reguard(*ix, tenants));
    }

    /// `sorted` is in the order of its indexes.
    pub fn has_any(&self, sorted: &[TenantIx], counting: Stay) -> bool {
        match sorted {
            [only] => {
                self.has(*only) && (counting == Stay::Held || self.present[only].residents > 0)
            }
            _ => self.tenants(counting).any(|ix| sorted.binary_search(&ix).is_ok()),
        }
    }

    /// The rules that those present bring here, in no particular order.
    pub fn rules<'a>(&'a self, tenants: &'a Tenants) -> impl Iterator<Item = &'a Arc<Binding>> {
        self.present.keys().flat_map(|ix| self.rules_of(&tenants[*ix]))
    }

    /// Catches up with the tenants whose rules have changed.
    pub fn rebind(&mut self, tenants: &Tenants) {
        let changed: Vec<TenantIx> = if tenants.rebound.len() < self.present.len() {
            tenants.rebound.iter().copied().filter(|ix| self.has(*ix)).collect()
        } else {
            self.present.keys().copied().filter(|ix| tenants.rebound.contains(ix)).collect()
        };
        changed.into_iter().for_each(|ix| self.reguard(ix, tenants));
    }

    fn reguard(&mut self, ix: TenantIx, tenants: &Tenants) {
        let guards =
            self.rules_of(&tenants[ix]).any(|rule| !rule.is_known_to_its_enemies()) && self.has(ix);
        let found = self.guards.binary_search_by(|guard| tenants[*guard].id.cmp(&tenants[ix].id));
        match found {
            Err(at) if guards => self.guards.insert(at, ix),
            Ok(at) if !guards => drop(self.guards.remove(at)),
            _ => {}
        }
    }

    fn rules_of<'a>(&self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Arc<Binding>> + use<'a> {
        let (depth, host) = (self.depth, self.host_depth);
        tenant.bindings.iter().filter(move |binding| binding.applies_at(depth, host))
    }

    /// The length under which it is quicker to look a list up here than to go through those present.
    fn shortish(&self) -> usize {
        8 * self.present.len()
    }

    /// Sorted by project, like the guards.
    fn those_who_name(&self, newcomer: &Tenant, tenants: &Tenants) -> Vec<TenantIx> {
        let all = &newcomer.named_by;
        let mut here: Vec<TenantIx> = if all.len() < self.shortish() {
            all.iter().copied().filter(|ix| self.has(*ix)).collect()
        } else {
            self.present.keys().copied().filter(|ix| all.binary_search(ix).is_ok()).collect()
        };
        here.sort_unstable_by_key(|ix| &tenants[*ix].id);
        here
    }

    /// Whether [`Self::clash`] is sure to find nothing against a newcomer with these foes.
    #[inline]
    pub fn is_clear_of(&self, foes: &[Sieve]) -> bool {
        self.guards.is_empty() && !foes.iter().any(|foe| self.sieve.may_have_all(foe))
    }

    /// Checks both sides: the newcomer's rules against those present, and theirs against it. A
    /// clash with a resident is reported before one with a hold, since waiting cannot cure it.
    pub fn clash<'a>(&self, newcomer: &'a Tenant, tenants: &'a Tenants) -> Option<Clash<'a>> {
        let mut held = None;
        let mut is_final = |binding: &'a Arc<Binding>, presence: &Presence| {
            if presence.residents == 0 {
                held.get_or_insert(Clash { binding, with: Stay::Held });
            }
            presence.residents > 0
        };
        let binds = |binding: &&Arc<Binding>| !self.divisible || binding.unit.is_none();
        for binding in self.rules_of(newcomer).filter(binds) {
            let mut clashes = |(ix, presence): (&TenantIx, &Presence)| {
                *ix != newcomer.ix && binding.forbids(&tenants[*ix]) && is_final(binding, presence)
            };
            let found = if binding.only_names_enemies() && binding.listed.len() < self.shortish() {
                let likely = binding.listed.iter().filter(|ix| self.sieve.may_have(**ix));
                likely.filter_map(|ix| self.present.get_key_value(ix)).any(clashes)
            } else {
                self.present.iter().any(&mut clashes)
            };
            if found {
                return Some(Clash { binding, with: Stay::Resident });
            }
        }
        let enemies = self.those_who_name(newcomer, tenants);
        for guard in self.guards.iter().chain(&enemies).filter(|ix| **ix != newcomer.ix) {
            for binding in self.rules_of(&tenants[*guard]).filter(binds) {
                if binding.forbids(newcomer) && is_final(binding, &self.present[guard]) {
                    return Some(Clash { binding, with: Stay::Resident });
                }
            }
        }
        held
    }
}
