//! How close the host is to the application's other VMs: 1 on the same host, and less for each
//! level further up that they share (isolation placement paper, 3.2.1).

use super::Candidate;
use crate::fleet::index::Spot;

pub(super) const WEIGHT: f64 = 0.012;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let Some(footprint) = candidate.round.footprint else { return 0.0 };
    if footprint.contains_key(&Spot::Host(candidate.at as u32)) {
        return 1.0;
    }
    let ancestors = &candidate.host.ancestors;
    let shared =
        ancestors.iter().take_while(|node| footprint.contains_key(&Spot::Node(**node))).count();
    shared as f64 / (ancestors.len() + 1) as f64
}
