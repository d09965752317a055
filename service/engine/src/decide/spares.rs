//! Chooses the hosts that Nova may retry a failed build on.
//!
//! A spare is held like a first choice, so it can stand in another request's way. Those that block
//! nobody come first, and the others are taken only if there is plenty or nobody is contending.

use std::collections::{BTreeMap, BTreeSet};

use super::round::Round;
use super::{Call, Pause};
use crate::capacity::{Load, how_many};
use crate::isolation::Depth;
use crate::isolation::tenancy::Tenancy;
use crate::score::is_failing;

/// An older hold is a slow build or an abandoned one, not a sign of a burst.
const RECENT_S: i64 = 30;
/// More requests in flight than this make no difference to what counts as plenty.
const MOST_CONTENDERS: usize = 15;

pub(super) struct Spare {
    pub at: usize,
    /// How many of the request's VMs could be retried here.
    pub most: u32,
}

#[derive(Default)]
pub(super) struct Chosen {
    pub spares: Vec<Spare>,
    /// A spare was passed over only because the caller has yet to pause.
    pub worth_a_pause: bool,
}

/// How far holding a host gets in the way of others, from the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Intrusion {
    AlreadyHeld,
    /// The project is there already.
    None,
    /// The project is new to a host or a rack that others use.
    Joins,
    /// The host or the rack is empty, and so is what an `alone` project needs.
    Opens,
}

struct Picker<'a> {
    round: &'a Round<'a>,
    call: &'a Call,
    /// The lawful hosts, best first.
    ranked: &'a [usize],
    /// Other requests in flight, and those of them that are other projects'.
    contenders: u32,
    strangers: u32,
    worth_a_pause: bool,
}

/// `planned` has each first choice, with the VMs that are expected there.
pub(super) fn choose(
    round: &Round,
    call: &Call,
    ranked: &[usize],
    planned: &[(usize, u32)],
) -> Chosen {
    let mut taken: BTreeSet<usize> = planned.iter().map(|(at, _)| *at).collect();
    taken.extend(round.placed.keys());
    let follows_a_member = round.keeps_together() && round.group.iter().any(|g| !g.is_empty());
    if call.spares == 0 || taken.is_empty() || follows_a_member {
        return Chosen::default();
    }
    let mut picker = Picker::new(round, call, ranked);
    let total = call.count + round.placed.values().sum::<u32>();
    // Nova retries within a cell.
    let cells: BTreeSet<_> = taken.iter().map(|at| round.cell(*at)).collect();
    let mut choices: BTreeMap<(bool, bool, Intrusion), Vec<usize>> = BTreeMap::new();
    for &at in ranked.iter().filter(|at| !taken.contains(at) && cells.contains(&round.cell(**at))) {
        let kind = (is_failing(round, at), round.steering.strays_to(at), picker.intrusion(at));
        choices.entry(kind).or_default().push(at);
    }
    let choices = choices.iter().flat_map(|(kind, hosts)| hosts.iter().map(|at| (*kind, *at)));

    let mut free = picker.free_room().saturating_sub(total);
    let mut spares = Vec::new();
    let mut only_strays = false;
    for ((_, strays, intrusion), at) in choices {
        if spares.len() == call.spares as usize {
            break;
        } else if only_strays && !strays {
            continue;
        }
        let most = picker.could_land(at, total);
        if round.no_room(at, most).is_some() {
            continue;
        }
        if intrusion != Intrusion::AlreadyHeld {
            if !picker.room_allows(free.saturating_sub(most)) {
                break;
            }
            if !picker.domains_allow(at, intrusion, &taken) {
                // The rest intrude as much or more, but for those in another lane or class.
                if strays {
                    break;
                }
                only_strays = true;
                continue;
            }
        }
        free = free.saturating_sub(most);
        taken.insert(at);
        spares.push(Spare { at, most });
    }
    Chosen { spares, worth_a_pause: picker.worth_a_pause }
}

impl<'a> Picker<'a> {
    fn new(round: &'a Round<'a>, call: &'a Call, ranked: &'a [usize]) -> Self {
        let (request, own) = (round.request, round.hold.map(|hold| hold.id));
        let recent = (round.fleet.holds().rev())
            .take_while(|hold| request.now.seconds_since(hold.opened_at) <= RECENT_S)
            .filter(|hold| Some(hold.id) != own && hold.keeps_room())
            .take(MOST_CONTENDERS);
        let (mut contenders, mut strangers) = (call.waiting, call.waiting);
        for hold in recent {
            contenders += 1;
            strangers += u32::from(hold.belonging.project != request.belonging.project);
        }
        let contenders = contenders.min(MOST_CONTENDERS as u32);
        Self { round, call, ranked, contenders, strangers, worth_a_pause: false }
    }

    /// The host, and its domains at the levels where anybody has a rule.
    fn tenancies(&self, at: usize) -> impl Iterator<Item = &'a Tenancy> + use<'a> {
        let (fleet, host) = (self.round.fleet, self.round.host(at));
        let domains = host.domains.iter().map(|domain| &fleet.index.domains[*domain as usize]);
        domains.filter(|domain| fleet.tenants.any_rule_at(domain.depth)).chain([&host.tenancy])
    }

    fn intrusion(&self, at: usize) -> Intrusion {
        if self.round.held_on(at) > 0 {
            Intrusion::AlreadyHeld
        } else if self.round.host(at).tenancy.is_empty() {
            Intrusion::Opens
        } else if self.round.host(at).tenancy.has(self.round.tenant.ix) {
            Intrusion::None
        } else {
            Intrusion::Joins
        }
    }

    /// Every VM of a multi-create gets the same alternates, and a retry runs no filter: only
    /// Placement and Nova's late check of the server group limit how many land on one.
    fn could_land(&self, at: usize, total: u32) -> u32 {
        let (host, size) = (self.round.host(at), &self.round.request.size);
        let most = total.min(self.round.group.as_ref().map_or(u32::MAX, |group| group.limit()));
        // Placement lets more in once others leave, and it knows nothing of level pools.
        let empty = Load::default();
        let others = if size.cpu_level.is_some() { &empty } else { &host.settled };
        let fits = |count| host.capacity.placement_lacks(others, size, count).is_none();
        how_many(most, fits).max(1)
    }

    fn plenty_of_room(&self) -> u32 {
        self.round.fleet.policy().spares.plenty_of_room * (1 + self.contenders)
    }

    /// How many more VMs like this one the lawful hosts could take, counted as far as matters.
    fn free_room(&self) -> u32 {
        if self.round.keeps_together() {
            // The group's next member cannot follow until this one has arrived.
            return 0;
        }
        let total = self.call.count + self.round.placed.values().sum::<u32>();
        let enough = self.plenty_of_room() + total * (1 + self.call.spares);
        let per_host = if self.round.request.one_per_host { 1 } else { enough };
        let mut free = 0;
        for at in self.ranked.iter().rev() {
            free += self.round.room_for(*at, per_host);
            if free >= enough {
                break;
            }
        }
        free
    }

    fn room_allows(&mut self, left: u32) -> bool {
        left >= self.plenty_of_room() || (self.contenders == 0 && self.after_pause(true))
    }

    fn domains_allow(&mut self, at: usize, intrusion: Intrusion, taken: &BTreeSet<usize>) -> bool {
        let (round, tenants) = (self.round, &self.round.fleet.tenants);
        let plenty = round.fleet.policy().spares.plenty_of_domains as usize;
        match intrusion {
            Intrusion::AlreadyHeld | Intrusion::None => true,
            Intrusion::Joins => {
                tenants.rules.is_empty() || self.strangers == 0 || self.ranked.len() > plenty
            }
            Intrusion::Opens => {
                let empty = self.tenancies(at).filter(|tenancy| tenancy.is_empty());
                let depths: Vec<Depth> = empty.map(|tenancy| tenancy.depth).collect();
                depths.into_iter().all(|depth| {
                    let left = self.empty_at(depth, at, taken, plenty);
                    left >= plenty
                        || self.strangers == 0
                            && (left >= self.homeless(depth, plenty) || self.after_pause(false))
                })
            }
        }
    }

    /// Empty hosts or domains at `depth` that would be left if `at` were taken too, up to `most`.
    fn empty_at(&self, depth: Depth, at: usize, taken: &BTreeSet<usize>, most: usize) -> usize {
        let empty = |at: usize| {
            let empty = self.tenancies(at).filter(move |t| t.depth == depth && t.is_empty());
            empty.map(std::ptr::from_ref)
        };
        let gone: BTreeSet<_> = taken.iter().copied().chain([at]).flat_map(empty).collect();
        let mut left = BTreeSet::new();
        for tenancy in self.ranked.iter().rev().copied().flat_map(empty) {
            if left.len() == most {
                break;
            }
            if !gone.contains(&tenancy) {
                left.insert(tenancy);
            }
        }
        left.len()
    }

    /// Projects with a rule at `depth` or wider and no VM yet, which may each need an empty one.
    fn homeless(&self, depth: Depth, most: usize) -> usize {
        let fleet = self.round.fleet;
        let others = fleet.tenants.iter().filter(|tenant| tenant.ix != self.round.tenant.ix);
        others
            .filter(|tenant| tenant.bindings.iter().any(|binding| binding.depth <= depth))
            .filter(|tenant| !tenant.project.as_ref().is_some_and(|project| project.deleted))
            .filter(|tenant| !fleet.index.stays.contains_key(&tenant.ix))
            .take(most)
            .count()
    }

    fn after_pause(&mut self, if_impossible: bool) -> bool {
        self.worth_a_pause |= self.call.pause == Pause::Possible;
        match self.call.pause {
            Pause::Impossible => if_impossible,
            Pause::Possible => false,
            Pause::Taken => true,
        }
    }
}
