//! -1 for a host that has no VM. Otherwise a small empty host would look a better fit than a large
//! one that is already in use.

use super::Candidate;

pub(super) const WEIGHT: f64 = 3.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let vms = candidate.load.vms + candidate.siblings;
    if vms == 0 { -1.0 } else { 0.0 }
}
