//! One request against one fleet: the filter, and all that ranking needs to look up.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::group::Group;
use super::origin::Origin;
use super::{Call, Cause, GroupPolicy, HostFacts, Rejection, Request};
use crate::capacity::{Capacity, Lack, Load, Room, Usage, how_many};
use crate::dedicated::Caps;
use crate::fleet::flavors::Mix;
use crate::fleet::index::{Application, Footprint};
use crate::fleet::tree::Tree;
use crate::fleet::{Fleet, HeldLoads, HostState};
use crate::hold::{Hold, Operation};
use crate::ids::{CellId, DecisionId};
use crate::interference::Guest;
use crate::isolation::Depth;
use crate::isolation::tenancy::{Clash, Stay};
use crate::isolation::tenants::{Sieve, Tenant};
use crate::pinning::{self, Newcomers};
use crate::score::Scorer;
use crate::steering::Steering;

/// Hosts are named by their position in the fleet throughout.
pub(crate) struct Round<'a> {
    pub fleet: &'a Fleet,
    pub request: &'a Request,
    pub tenant: Cow<'a, Tenant>,
    pub group: Option<Group>,
    pub origin: Origin,
    pub footprint: Option<&'a Footprint>,
    pub guest: Option<Guest>,
    pub caps: Caps<'a>,
    pub need: Room,
    /// What the VM would use of a pool that had no rounding.
    pub volume: Usage,
    pub mix: Mix,
    pub steering: Steering<'a>,
    /// Of the cloud's VMs.
    pub mean_age_s: f64,
    /// The hold that earlier rounds of this request opened.
    pub hold: Option<&'a Hold>,
    /// Where this request's earlier instances went.
    pub placed: BTreeMap<usize, u32>,
    /// Sorted. `None` is the whole fleet.
    pub offered: Option<Vec<usize>>,
    /// Instances still to place.
    count: u32,
    /// Loads without this request's own holds, on the hosts that they cover.
    own_loads: HashMap<usize, HeldLoads>,
    facts: HashMap<usize, HostFacts>,
    own_holds: Vec<DecisionId>,
    foes: Option<Vec<Sieve>>,
}

/// Each rack and zone is judged once a round, however many of its hosts are. Empty if nobody has a
/// rule above the host.
pub(crate) struct Verdicts<'a>(Vec<OnceCell<Option<Clash<'a>>>>);

impl<'a> Round<'a> {
    pub fn new(fleet: &'a Fleet, request: &'a Request, call: Option<&'a Call>) -> Self {
        let position = |host| fleet.index.positions.get(host).copied();
        let project = &request.belonging.project;
        let tenant = (fleet.tenants.get(project).map(Cow::Borrowed))
            .unwrap_or_else(|| Cow::Owned(Tenant::stranger(project.clone())));
        let hold = call.and_then(|call| {
            let mut holds = fleet.holds_of_request(&call.request).map(|hold| &**hold);
            holds.find(|hold| hold.belonging == request.belonging && hold.size == request.size)
        });

        let mut placed = BTreeMap::new();
        if let Some(told) = call.and_then(|call| call.placed.as_ref()) {
            let told = told.iter().filter(|(_, count)| **count > 0);
            placed.extend(told.filter_map(|(host, count)| Some((position(host)?, *count))));
        } else {
            let asks_for_spares = call.is_some_and(|call| call.count == 0);
            for held in hold.iter().flat_map(|hold| &hold.instances) {
                let earlier = held.uuid != request.instance || asks_for_spares;
                let at = position(&held.first_choice).filter(|at| {
                    earlier && !fleet.hosts()[*at].residents.iter().any(|r| r.instance == held.uuid)
                });
                at.into_iter().for_each(|at| *placed.entry(at).or_default() += 1);
            }
        }
        // A VM that is moving keeps its earlier holds from ending, so it must not wait for them.
        let moves = call.is_some_and(|call| call.operation == Operation::Move);
        let earlier = fleet.holds_of_instance(request.instance).map(|hold| &**hold);
        let own: Vec<&Hold> =
            earlier.filter(|hold| moves && hold.instances.len() == 1).chain(hold).collect();
        let own_ids: Vec<DecisionId> = own.iter().map(|hold| hold.id).collect();
        let own_hosts = own.iter().flat_map(|hold| &hold.slots).filter_map(|s| position(&s.host));
        let facts = request.facts.iter().flatten();
        let origin = Origin::of(fleet, request);
        // A search of the whole fleet skips idle twins, which a reserve's scope can tell apart.
        let has_scoped_reserve = fleet.policy().reserves.iter().any(|it| it.aggregate.is_some());
        Self {
            fleet,
            request,
            group: Group::of(fleet, request, &own_ids),
            footprint: fleet.index.footprints.get(&Application::new(tenant.ix, &request.belonging)),
            guest: Guest::of(fleet, request),
            caps: Caps::of(fleet, fleet.tenants.get(project)),
            steering: Steering::new(fleet, request, call.map_or(1, |call| call.count), hold),
            need: match origin.ignores_cpu_forecast {
                true => Room::needed_for_ram(&request.size),
                false => Room::needed_by(&request.size),
            },
            origin,
            volume: Usage::volume_of(&request.size),
            mix: fleet.index.flavors.mix(&request.size, fleet.index.tree[Tree::ROOT].physical),
            mean_age_s: fleet.index.mean_age_s(request.now),
            foes: tenant.foes(),
            tenant,
            hold,
            placed,
            offered: match &request.candidates {
                Some(candidates) => {
                    let found: Vec<usize> = candidates.iter().filter_map(position).collect();
                    Some(in_order(&found, fleet.hosts().len()))
                }
                None => has_scoped_reserve.then(|| (0..fleet.hosts().len()).collect()),
            },
            count: call.map_or(1, |call| call.count),
            own_loads: own_hosts
                .map(|at| (at, fleet.hosts()[at].loads_without(&own_ids)))
                .collect(),
            facts: facts.filter_map(|(host, facts)| Some((position(host)?, *facts))).collect(),
            own_holds: own_ids,
        }
    }

    pub fn verdicts(&self) -> Verdicts<'_> {
        let mut above_host = (0..self.fleet.policy().hierarchy.host().0).map(Depth);
        let any_rule = above_host.any(|depth| self.fleet.tenants.any_rule_at(depth));
        Verdicts(vec![OnceCell::new(); if any_rule { self.fleet.index.domains.len() } else { 0 }])
    }

    pub fn host(&self, at: usize) -> &'a HostState {
        &self.fleet.hosts()[at]
    }

    pub fn scorer(&self, at: usize) -> &'a Scorer {
        self.fleet.scorers.of(&self.host(at).host, self.request.flavor.as_ref())
    }

    pub fn placed_on(&self, at: usize) -> u32 {
        self.placed.get(&at).copied().unwrap_or(0)
    }

    /// How many of this request's VMs its hold already keeps room for.
    pub fn held_on(&self, at: usize) -> u32 {
        self.hold.and_then(|hold| hold.slot(self.host(at).uuid)).map_or(0, |slot| slot.most)
    }

    pub fn facts(&self, at: usize) -> HostFacts {
        self.facts.get(&at).copied().unwrap_or_default()
    }

    pub fn cell(&self, at: usize) -> Option<CellId> {
        self.facts(at).cell.or(self.request.cell)
    }

    pub fn expected_load(&self, at: usize) -> &Load {
        self.own_loads.get(&at).map_or_else(|| self.host(at).expected(), |own| &own.expected)
    }

    pub fn worst_load(&self, at: usize) -> &Load {
        self.own_loads.get(&at).map_or_else(|| self.host(at).worst(), |own| &own.worst)
    }

    pub fn keeps_together(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.policy == GroupPolicy::Affinity)
    }

    /// The widest level at which the project has a rule.
    pub fn widest_rule(&self) -> Option<Depth> {
        self.tenant.bindings.iter().map(|binding| binding.depth).min()
    }

    /// Why the host cannot take this instance. What no wait can cure comes first.
    pub fn rejection<'r>(&'r self, at: usize, verdicts: &Verdicts<'r>) -> Option<Rejection> {
        let isolation = self.isolation(at, verdicts);
        if isolation.as_ref().is_some_and(|rejection| !rejection.held) {
            return isolation;
        }
        let placed = self.placed_on(at);
        let room = if !self.keeps_together() {
            self.no_room(at, placed + 1)
        } else if placed == 0 && !self.placed.is_empty() {
            Some(Cause::ServerGroup.into())
        } else {
            self.no_room(at, placed + self.count.max(1))
        };
        match room {
            Some(rejection) if !rejection.held => Some(rejection),
            room => self.spends_reserve(at).or(isolation).or(room),
        }
    }

    /// The same verdict without its reason, cheapest check first.
    pub fn admits<'r>(&'r self, at: usize, verdicts: &Verdicts<'r>) -> bool {
        let plain = self.group.is_none() && self.placed.is_empty() && self.host(at).agent.is_none();
        if plain {
            self.lacks(at, self.worst_load(at), 1).is_none()
                && self.isolation(at, verdicts).is_none()
                && self.spends_reserve(at).is_none()
        } else {
            self.rejection(at, verdicts).is_none()
        }
    }

    /// Whether a rule keeps the project out of a whole rack or zone.
    pub fn is_closed<'r>(&'r self, domain: usize, verdicts: &Verdicts<'r>) -> bool {
        self.clash_in(domain, verdicts).is_some()
    }

    fn clash_in<'r>(&'r self, domain: usize, verdicts: &Verdicts<'r>) -> Option<Clash<'r>> {
        let clash = || self.fleet.index.domains[domain].clash(&self.tenant, &self.fleet.tenants);
        *verdicts.0.get(domain)?.get_or_init(clash)
    }

    fn isolation<'r>(&'r self, at: usize, verdicts: &Verdicts<'r>) -> Option<Rejection> {
        let (tenants, domains) = (&self.fleet.tenants, &self.fleet.index.domains);
        if tenants.rules.is_empty() {
            return None;
        }
        let host = self.host(at);
        if self.fleet.is_exposed(&self.tenant, host) {
            return Some(Cause::OpenPool.into());
        }
        let capped = self.caps.rejection(at);
        if capped.as_ref().is_some_and(|rejection| !rejection.held) {
            return capped;
        }
        let named = || host.domains.iter().map(|domain| *domain as usize);
        for binding in &self.tenant.bindings {
            let above_host = binding.depth < host.tenancy.depth;
            if above_host && !named().any(|domain| domains[domain].depth == binding.depth) {
                return Some(Cause::UnlabelledHost { level: binding.rule.level.clone() }.into());
            }
        }
        let wider = named().map(|domain| self.clash_in(domain, verdicts));
        let is_clear = self.foes.as_ref().is_some_and(|foes| host.tenancy.is_clear_of(foes));
        if is_clear && verdicts.0.is_empty() {
            return capped;
        }
        let own = std::iter::once_with(|| host.tenancy.clash(&self.tenant, tenants));
        let mut found: Option<Clash> = None;
        for clash in wider.chain(own).flatten() {
            if clash.with == Stay::Resident {
                found = Some(clash);
                break;
            }
            found.get_or_insert(clash);
        }
        found
            .map(|Clash { binding, with }| Rejection {
                cause: Cause::Isolation {
                    owner: binding.owner.clone(),
                    kind: binding.rule.kind,
                    level: binding.rule.level.clone(),
                },
                held: with == Stay::Held,
            })
            .or(capped)
    }

    /// Why `count` of this request's VMs do not fit on a host that isolation allows.
    pub fn no_room(&self, at: usize, count: u32) -> Option<Rejection> {
        let group = self.group.as_ref().and_then(|group| group.rejects(at, count));
        if group.as_ref().is_some_and(|rejection| !rejection.held) {
            return group;
        }
        let (host, size) = (self.host(at), &self.request.size);
        let unpinnable = host.agent.as_ref().and_then(|_| {
            let (tenant, own_holds, capacity) =
                (&*self.tenant, &*self.own_holds, &*self.capacity(at));
            let new = Newcomers { tenant, size, count, own_holds, capacity };
            pinning::obstacle(self.fleet, host, self.worst_load(at), &new)
        });
        let Some(lack) = self.lacks(at, self.worst_load(at), count) else {
            return unpinnable.or(group);
        };
        Some(match self.lacks(at, &self.host(at).settled, count) {
            Some(lack) => Cause::from(lack).into(),
            None => unpinnable.unwrap_or(Rejection { cause: lack.into(), held: true }),
        })
    }

    /// The account that this VM is held to.
    pub fn capacity(&self, at: usize) -> Cow<'a, Capacity> {
        let HostState { host, capacity, .. } = self.host(at);
        match self.origin.ignores_cpu_forecast {
            true => Cow::Owned(capacity.without_cpu_forecast(host)),
            false => Cow::Borrowed(capacity),
        }
    }

    #[inline]
    fn lacks(&self, at: usize, load: &Load, count: u32) -> Option<Lack> {
        self.capacity(at).lacks(load, &self.request.size, count)
    }

    /// How many of this request's VMs fit on the host in all, up to `most`.
    pub fn room_for(&self, at: usize, most: u32) -> u32 {
        how_many(most, |count| self.no_room(at, count).is_none())
    }
}

/// Sorts positions below `bound` and drops repeats, in one pass over a bit for each.
fn in_order(positions: &[usize], bound: usize) -> Vec<usize> {
    let mut words = vec![0_u64; bound.div_ceil(64)];
    positions.iter().for_each(|at| words[at / 64] |= 1 << (at % 64));
    let mut sorted = Vec::with_capacity(positions.len());
    for (n, mut word) in words.into_iter().enumerate() {
        while word != 0 {
            sorted.push(n * 64 + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    }
    sorted
}
