//! -1 for a host where a build has just failed, fading to 0. Only a successful build resets Nova's
//! count, so a host that is shunned for good could never clear its name.

use super::Candidate;
use crate::decide::round::Round;

/// How long each failure in a row is remembered.
const MEMORY_S: i64 = 600;
const MOST_COUNTED: u32 = 12;
pub(super) const WEIGHT: f64 = 2000.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    of_host(candidate.round, candidate.at)
}

pub(crate) fn is_failing(round: &Round, at: usize) -> bool {
    of_host(round, at) < 0.0
}

#[inline]
fn of_host(round: &Round, at: usize) -> f64 {
    let count = round.facts(at).failed_builds;
    match round.host(at).failures {
        Some(known) if known.count == count || round.request.facts.is_none() => {
            let age = round.request.now.seconds_since(known.latest).max(0);
            let memory = MEMORY_S * i64::from(known.count.clamp(1, MOST_COUNTED));
            (age as f64 / memory as f64 - 1.0).min(0.0)
        }
        _ if count > 0 => -1.0,
        _ => 0.0,
    }
}
