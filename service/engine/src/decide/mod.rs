//! Answers one scheduling round: filter, rank, shortlist, hold.

mod filter;
mod group;
mod origin;
mod plan;
mod rejection;
mod request;
mod room;
pub(crate) mod round;
mod scarcity;
mod spares;

use std::collections::{BTreeMap, BTreeSet};

pub use self::filter::{Filter, with_filter};
pub use self::rejection::{Cause, Rejection};
pub use self::request::{Call, GroupPolicy, GroupTerms, HostFacts, Pause, Request};
pub use self::room::{RoomLeft, room};
use self::round::Round;
use crate::fleet::{Change, Fleet, prefetch};
use crate::hold::{HeldInstance, Hold, Operation, Slot};
use crate::host::BuildFailures;
use crate::ids::HostId;
use crate::score::{Candidate, TermScore};
use crate::search;
use crate::steering::Steered;

/// A shortlisted host.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub host: HostId,
    pub score: f64,
    pub terms: Vec<TermScore>,
    /// Nova gets to it only if a claim or a build fails.
    pub spare: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    /// Best first.
    pub shortlist: Vec<Choice>,
    /// The lawful hosts that were left off the shortlist, best first.
    pub outranked: Vec<HostId>,
    pub rejected: BTreeMap<Rejection, Vec<HostId>>,
    /// How many of the instances still to place found no room.
    pub unplaced: u32,
    /// Some of them might, once other requests' holds end.
    pub blocked_by_holds: bool,
    /// Calling again with [`Pause::Taken`] may add spares.
    pub worth_a_pause: bool,
    /// The request's hold, widened to cover the shortlist. It must be stored before Nova hears.
    pub hold: Option<Hold>,
    /// What the request taught about failing hosts.
    pub lessons: Vec<Change>,
    pub steered: Steered,
}

/// The best host for one VM, with no explanation, spares or hold. It is the first host of the
/// shortlist that [`decide`] would give.
pub fn place(fleet: &Fleet, request: &Request) -> Option<HostId> {
    best(&Round::new(fleet, request, None))
}

/// The same among the hosts at these positions, which are sorted.
pub(crate) fn place_among(fleet: &Fleet, request: &Request, offered: Vec<usize>) -> Option<HostId> {
    let mut round = Round::new(fleet, request, None);
    round.offered = Some(offered);
    best(&round)
}

fn best(round: &Round) -> Option<HostId> {
    search::best(round).map(|rank| round.host(rank.at).uuid)
}

pub fn decide(fleet: &Fleet, request: &Request, call: &Call) -> Decision {
    let round = Round::new(fleet, request, Some(call));
    let uuid = |at: usize| round.host(at).uuid;
    let mut decision = Decision::default();
    let lawful = filter(&round, &mut decision);

    let plan::Plan { ranked, past_cap, planned, unplaced } =
        plan::within_caps(&round, call, search::all(&round, |at| lawful[at]));
    let order: Vec<usize> = ranked.iter().map(|rank| rank.at).collect();
    let mut chosen = spares::choose(&round, call, &order, &planned);
    chosen.spares.sort_by_cached_key(|spare| order.iter().position(|at| *at == spare.at));

    let first_choices = planned.iter().map(|&(at, most)| (at, most, most));
    let slots: Vec<(usize, u32, u32)> =
        first_choices.chain(chosen.spares.iter().map(|spare| (spare.at, spare.most, 0))).collect();
    for &(at, _, expected) in &slots {
        let terms = round.scorer(at).explain(&Candidate::new(&round, at, round.placed_on(at)));
        let score = terms.iter().map(|term| term.value * term.weight).sum();
        decision.shortlist.push(Choice { host: uuid(at), score, terms, spare: expected == 0 });
    }
    let listed: BTreeSet<usize> = slots.iter().map(|(at, ..)| *at).collect();
    decision.outranked =
        order.iter().copied().filter(|at| !listed.contains(at)).map(uuid).collect();
    decision.unplaced = unplaced;
    decision.steered = round.steering.steered.clone();
    decision.blocked_by_holds = unplaced > 0
        && (decision.rejected.keys().any(|rejection| rejection.held)
            || (!past_cap.is_empty() && round.caps.counts_holds())
            || planned.iter().any(|&(at, n)| round.no_room(at, n + 1).is_some_and(|r| r.held)));
    decision.outranked.extend(past_cap.into_iter().map(uuid));
    decision.worth_a_pause = chosen.worth_a_pause;
    decision.hold = widened_hold(&round, call, &slots);
    decision
}

/// Judges every offered host, and returns which of the fleet's are lawful.
fn filter(round: &Round, decision: &mut Decision) -> Vec<bool> {
    let (fleet, request) = (round.fleet, round.request);
    let verdicts = round.verdicts();
    let mut lawful = vec![false; fleet.hosts().len()];
    let mut judge = |at: usize| {
        let host = round.host(at);
        match round.rejection(at, &verdicts) {
            Some(rejection) => decision.rejected.entry(rejection).or_default().push(host.uuid),
            None => lawful[at] = true,
        }
        let count = round.facts(at).failed_builds;
        if request.facts.is_some() && count != host.failures.map_or(0, |known| known.count) {
            let failures = (count > 0).then_some(BuildFailures { count, latest: request.now });
            decision.lessons.push(Change::Failures(host.uuid, failures));
        }
    };
    match &round.offered {
        Some(offered) => prefetch::in_turn(fleet.hosts(), offered).for_each(&mut judge),
        None => (0..fleet.hosts().len()).for_each(&mut judge),
    }
    let candidates = request.candidates.as_deref().unwrap_or_default();
    if round.offered.as_ref().is_some_and(|offered| offered.len() < candidates.len()) {
        let unknown: BTreeSet<_> =
            candidates.iter().filter(|id| fleet.host(**id).is_none()).collect();
        for host in unknown {
            decision.rejected.entry(Cause::UnknownHost.into()).or_default().push(*host);
        }
    }
    lawful
}

/// `slots` has each shortlisted host, the most VMs that could land there, and those expected to.
fn widened_hold(round: &Round, call: &Call, slots: &[(usize, u32, u32)]) -> Option<Hold> {
    let (request, uuid) = (round.request, |at: usize| round.host(at).uuid);
    let first_choice = uuid(slots.first()?.0);
    let mut hold = round.hold.cloned().unwrap_or_else(|| Hold {
        id: call.id,
        request: call.request.clone(),
        operation: call.operation,
        belonging: request.belonging.clone(),
        size: request.size.clone(),
        instances: Vec::new(),
        slots: Vec::new(),
        opened_at: request.now,
    });
    // A round that is heard after its VM has been built must not count it as an arrival again.
    let is_stale = round.hold.is_some()
        && call.operation == Operation::Boot
        && round.fleet.instance(request.instance).is_some();
    match hold.instances.iter_mut().find(|held| held.uuid == request.instance) {
        Some(held) if call.count > 0 => held.first_choice = first_choice,
        Some(_) => {}
        None if is_stale => {}
        None => hold.instances.push(HeldInstance { uuid: request.instance, first_choice }),
    }
    hold.slots.iter_mut().for_each(|slot| slot.expected = 0);
    let earlier = round.placed.iter().map(|(&at, &count)| (at, count, count));
    for (at, most, expected) in earlier.chain(slots.iter().copied()) {
        hold.widen(Slot { host: uuid(at), most, expected });
    }
    Some(hold)
}
