//! For a VM whose host is down: from 0 to -0.2 as other VMs are on their way to the host, so that
//! arrivals spread. It loses from 0.3 to 0.8 more where it breaks a hole that a larger VM still to
//! come needs, and is -1 for an empty host or rack that such a VM needs more.

use super::Candidate;

const LONGEST_QUEUE: usize = 12;
/// Above `past_forecast`: a host that is too full is better than a VM with no host.
pub(super) const WEIGHT: f64 = 48.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let round = candidate.round;
    if !round.origin.is_evacuated {
        0.0
    } else if round.takes_what_others_need(candidate.at) {
        -1.0
    } else {
        let queue = candidate.host.holds.iter().filter(|(_, slot)| slot.expected > 0).count();
        let broken = round.holes_broken(candidate.at);
        let for_holes = if broken > 0.0 { 0.3 + 0.5 * broken } else { 0.0 };
        -0.2 * queue.min(LONGEST_QUEUE) as f64 / LONGEST_QUEUE as f64 - for_holes
    }
}
