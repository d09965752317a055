//! -1 for a host in another lane than the project's. An attacker then meets a victim only if the
//! secret has dealt them one lane, or the cloud is too full to keep lanes apart.

use super::Candidate;

/// More than any preferred labels, or they would lead an attacker out of its lane.
pub(super) const WEIGHT: f64 = 16.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let steering = &candidate.round.steering;
    candidate.steered(steering.has_lane(), |at| steering.is_other_lane(at).into())
}
