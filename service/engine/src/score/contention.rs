//! From 0 to -1 as the host's measured run-queue wait or pressure passes the policy's tolerance.
//! It needs no counters and no profile.

use super::Candidate;

pub(super) const WEIGHT: f64 = 8.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let Some(climate) = &candidate.host.climate else { return 0.0 };
    let round = candidate.round;
    let slowdown = climate.contention_at(round.request.now).map_or(0.0, |known| known.slowdown);
    -round.fleet.policy().interference.cost_of(slowdown)
}
