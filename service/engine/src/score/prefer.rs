//! From 0 to -1 with the share of the request's preferred labels that the host lacks.

use super::Candidate;

pub(super) const WEIGHT: f64 = 10.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let steering = &candidate.round.steering;
    candidate.steered(steering.has_preferences(), |at| steering.unmet(at))
}
