//! From 0 for the fleet's oldest hypervisor to 1 for its newest, so that an upgrade has fewer VMs
//! to move.

use super::Candidate;

pub(super) const WEIGHT: f64 = 0.006;

pub(super) fn value(candidate: &Candidate) -> f64 {
    candidate.host.newness
}
