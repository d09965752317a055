//! How much closer the VM brings the host's memory per core to that of its hardware, from -1 to 1
//! (SlackVM: thesis, Algorithm 4). Working in fractions of the host divides by its own ratio.

use super::Candidate;
use crate::capacity::Fill;

pub(super) const WEIGHT: f64 = 0.025;

pub(super) fn value(candidate: &Candidate) -> f64 {
    // An empty host counts as ideal, so that a lopsided one is preferred to it.
    let imbalance =
        |fill: Fill| if fill.cpu > 0.0 { (fill.ram / fill.cpu - 1.0).abs() } else { 0.0 };
    let progress = imbalance(candidate.before) - imbalance(candidate.after);
    // If it must do harm, let it be where there is most room to make up for it.
    let factor = if progress < 0.0 { 1.0 + candidate.before.cpu } else { 1.0 };
    (progress * factor).clamp(-1.0, 1.0)
}
