//! Soft affinity and soft anti-affinity, from -1 to 0, by the group's members on the host.

use super::Candidate;
use crate::decide::GroupPolicy;

pub(super) const WEIGHT: f64 = 400.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let Some(group) = &candidate.round.group else { return 0.0 };
    let members = f64::from(group.expected_on(candidate.at) + candidate.siblings);
    // Shrinks slowly, so that 40 members still count for more than 39.
    let solitude = 1.0 / (1.0 + members.ln_1p());
    match group.policy {
        GroupPolicy::SoftAffinity => -solitude,
        GroupPolicy::SoftAntiAffinity => solitude - 1.0,
        GroupPolicy::Affinity | GroupPolicy::AntiAffinity => 0.0,
    }
}
