//! -1 for a host of another class than a defence against instance seeking has chosen.

use super::Candidate;

/// More than preferred labels, lanes and packing together.
pub(super) const WEIGHT: f64 = 35.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let steering = &candidate.round.steering;
    candidate.steered(steering.steered.hardware.is_some(), |at| steering.is_other_class(at).into())
}
