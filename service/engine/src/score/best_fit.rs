//! How full the host would be, from 0 to 1: the mean of its CPU and its RAM.

use super::Candidate;

pub(super) const WEIGHT: f64 = 0.09;

pub(super) fn value(candidate: &Candidate) -> f64 {
    candidate.after.mean()
}
