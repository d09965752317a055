//! -1 for a host where a build has just failed, fading to 0. Only a successful build resets Nova's
//! count, so a host that is shunned for good could never clear its name.

use super::Candidate;

/// How long each failure in a row is remembered.
const MEMORY_S: i64 = 600;
const MOST_COUNTED: u32 = 12;
pub(super) const WEIGHT: f64 = 2000.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let count = candidate.round.facts(candidate.at).failed_builds;
    match candidate.host.failures {
        Some(known) if known.count == count || candidate.round.request.facts.is_none() => {
            let age = candidate.round.request.now.seconds_since(known.latest).max(0);
            let memory = MEMORY_S * i64::from(known.count.clamp(1, MOST_COUNTED));
            (age as f64 / memory as f64 - 1.0).min(0.0)
        }
        _ if count > 0 => -1.0,
        _ => 0.0,
    }
}
