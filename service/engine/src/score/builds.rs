//! From 0 to -1 as builds queue up on the host.

use super::Candidate;

/// Nova's default `max_concurrent_builds`.
const AT_ONCE: u32 = 10;
const LONGEST_QUEUE: u32 = 100;
pub(super) const WEIGHT: f64 = 8.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let round = candidate.round;
    let on_their_way = round.expected_load(candidate.at).vms - candidate.host.settled().vms;
    let builds = on_their_way.max(round.facts(candidate.at).builds) + candidate.siblings;
    -f64::from((builds + 1).saturating_sub(AT_ONCE).min(LONGEST_QUEUE)) / f64::from(LONGEST_QUEUE)
}
