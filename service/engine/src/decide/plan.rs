//! Spreads the instances still to place over the lawful hosts, one at a time, as Nova will.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::Call;
use super::round::Round;
use crate::search::Rank;

/// The next VM that a host could take.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    /// Where Berth cannot tell how many fit, a second VM is the last resort.
    sure_to_fit: bool,
    /// Later rounds keep to the room that the first one held, so that the hold stays small.
    held: bool,
    rank: Rank,
    at: usize,
    /// The request's VMs that would be there before it.
    before: u32,
}

pub(super) struct Plan {
    /// The lawful hosts that the project's caps allow together, best first, and the others.
    pub ranked: Vec<Rank>,
    pub past_cap: Vec<usize>,
    /// The first choices in the order that Nova will use them, each with the number of the
    /// request's VMs that it ends up with.
    pub planned: Vec<(usize, u32)>,
    pub unplaced: u32,
}

/// Each lawful host is within the caps by itself. What is left of them goes to the best hosts, or
/// to the roomiest racks and hosts if those would place more.
pub(super) fn within_caps(round: &Round, call: &Call, lawful: Vec<Rank>) -> Plan {
    let plan = |ranked: Vec<Rank>, past_cap| {
        let (planned, unplaced) = first_choices(round, call, &ranked);
        Plan { ranked, past_cap, planned, unplaced }
    };
    if round.caps.is_empty() {
        return plan(lawful, Vec::new());
    }
    let taking = |order: &[usize]| {
        let mut caps = round.caps.clone();
        let taken: BTreeSet<usize> = order.iter().copied().filter(|at| caps.take(*at)).collect();
        let (ranked, rest): (Vec<Rank>, Vec<Rank>) =
            lawful.iter().partition(|rank| taken.contains(&rank.at));
        plan(ranked, rest.iter().map(|rank| rank.at).collect())
    };
    let mut order: Vec<usize> = lawful.iter().map(|rank| rank.at).collect();
    let best = taking(&order);
    if best.unplaced == 0 {
        return best;
    }
    let room = |at: usize| round.room_for(at, round.placed_on(at) + call.count);
    let mut in_domain: BTreeMap<u32, u32> = BTreeMap::new();
    for &at in &order {
        round
            .caps
            .domain_of(at)
            .into_iter()
            .for_each(|it| *in_domain.entry(it).or_default() += room(at));
    }
    let around = |at| round.caps.domain_of(at).map(|domain| (in_domain[&domain], domain));
    order.sort_by_cached_key(|at| Reverse((around(*at), room(*at))));
    std::cmp::min_by_key(best, taking(&order), |plan| plan.unplaced)
}

fn first_choices(round: &Round, call: &Call, ranked: &[Rank]) -> (Vec<(usize, u32)>, u32) {
    let offer = |rank: Rank, before: u32| Offer {
        sure_to_fit: !round.request.one_per_host || before == 0,
        held: round
            .hold
            .and_then(|hold| hold.slot(round.host(rank.at).uuid))
            .is_some_and(|slot| before < slot.expected),
        at: rank.at,
        rank,
        before,
    };
    let mut offers: BinaryHeap<Offer> =
        ranked.iter().map(|rank| offer(*rank, round.placed_on(rank.at))).collect();
    let mut planned: Vec<(usize, u32)> = Vec::new();
    let mut left = call.count;
    while left > 0 {
        let Some(Offer { rank, at, before, .. }) = offers.pop() else { break };
        let taking = if round.keeps_together() { left } else { 1 };
        let after = before + taking;
        left -= taking;
        match planned.iter_mut().rev().find(|(known, _)| *known == at) {
            Some((_, count)) => *count = after,
            None => planned.push((at, after)),
        }
        if left > 0 && round.no_room(at, after + 1).is_none() {
            offers.push(offer(rank.after(round, after), after));
        }
    }
    (planned, left)
}
