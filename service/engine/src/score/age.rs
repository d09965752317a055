//! From 0 to 1 with the age of the host's oldest VM: 0.5 at the mean age of the cloud's VMs. The
//! longer a VM has run, the longer it will, so filling such hosts lets the others empty.

use super::Candidate;

pub(super) const WEIGHT: f64 = 0.06;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let Some(oldest) = candidate.host.oldest else { return 0.0 };
    let age = candidate.round.request.now.seconds_since(oldest).max(0) as f64;
    age / (age + candidate.round.mean_age_s + 1.0)
}
