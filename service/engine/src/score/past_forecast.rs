//! From -0.5 to -1 for a host that the VM would take past its forecast, which only `advise` mode
//! allows. Such hosts rank last, the least loaded first.

use super::Candidate;

pub(super) const WEIGHT: f64 = 30.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let load = candidate.after.cpu.max(candidate.after.ram);
    if candidate.after.is_over() { 0.5 / load - 1.0 } else { 0.0 }
}
