//! From 0 to -1 by the host's place in the project's secret order. Any host whose score is within
//! this term's weight of the best can win, and no other.

use super::Candidate;

pub(super) const WEIGHT: f64 = 0.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    -candidate.round.steering.standing(candidate.host)
}
