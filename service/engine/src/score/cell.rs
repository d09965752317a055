//! -1 for a host outside the cell of the VM that is moving: a move between cells is slow.

use super::Candidate;

pub(super) const WEIGHT: f64 = 500.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let source = candidate.round.request.source_cell;
    let leaves = source.is_some_and(|source| {
        candidate.round.cell(candidate.at).is_some_and(|cell| cell != source)
    });
    if leaves { -1.0 } else { 0.0 }
}
