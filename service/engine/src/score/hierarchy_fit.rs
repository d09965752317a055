//! How full the host's rack and zone are, from 0 to 1. Filling those first leaves whole racks
//! empty for the projects that need one.

use super::Candidate;

pub(super) const WEIGHT: f64 = 0.012;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let (tree, ancestors) = (&candidate.round.fleet.index.tree, &candidate.host.ancestors);
    // A domain that is the whole fleet tells no host from another.
    let parts = ancestors.iter().map(|node| &tree[*node]);
    let parts = parts.filter(|node| node.hosts.len() < candidate.round.fleet.hosts().len());
    parts.map(|node| node.fill).sum::<f64>() / ancestors.len().max(1) as f64
}
