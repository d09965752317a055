//! From 0 to -1 for the slowdown that the VM would suffer plus the one that it would cause, by the
//! host's counters. What `contention` has already counted is not counted again.

use super::{Candidate, contention};

pub(super) const WEIGHT: f64 = 8.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let (round, host) = (candidate.round, candidate.host);
    let Some(guest) = &round.guest else { return 0.0 };
    // An empty host needs no counters to be known as calm, and a burst must not pile up on it.
    let calm = || host.residents.is_empty().then(Default::default);
    let Some(pressure) = host.climate().pressure_at(round.request.now).or_else(calm) else {
        return 0.0;
    };
    let unseen = candidate.load.vms - host.settled().vms + candidate.siblings;
    let (suffered, caused) = guest.slowdowns(host, pressure, unseen);
    let cost = round.fleet.policy().interference.cost_of(suffered + caused);
    (-cost - contention::value(candidate)).min(0.0)
}
