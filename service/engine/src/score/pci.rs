//! From -0.5 to -1 for a host with free PCI devices, to keep it for the guests that need them.
//! Such a guest in turn loses a little for each device, which keeps the largest hosts for last.

use super::Candidate;

pub(super) const WEIGHT: f64 = 12.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let devices = f64::from(candidate.round.facts(candidate.at).pci_devices);
    let many = devices / (1.0 + devices);
    if candidate.round.request.wants_pci { -0.1 * many } else { -many }
}
