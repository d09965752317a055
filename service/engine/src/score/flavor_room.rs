//! From 0 to -1 as the VM takes more room from the flavors that this cloud runs: -0.5 if they lose
//! just its own size. It is highest for a gap that nothing else could use, and lowest where the VM
//! breaks a large hole or strands cores or RAM.

use super::Candidate;

pub(super) const WEIGHT: f64 = 1.2;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let (before, after) = candidate.free;
    let loss = candidate.round.mix.loss(before, after).max(0.0);
    -loss / (1.0 + loss)
}
