//! From 0 to -1 where a lopsided VM would join a host that leans the same way, further than the
//! cloud does. Adding RAM to RAM strands the host's cores, and adding cores to cores its RAM.

use super::Candidate;
use crate::capacity::Fill;
use crate::fleet::tree::Tree;

pub(super) const WEIGHT: f64 = 1.3;

/// From -1 for cores alone to 1 for RAM alone.
fn lean(fill: Fill) -> f64 {
    (fill.ram - fill.cpu) / (fill.ram + fill.cpu).max(f64::MIN_POSITIVE)
}

/// 0 for a slight lean, rising to 1 where one share is twice the other.
fn marked(lean: f64) -> f64 {
    ((lean - 0.15) * (1.0 / 0.18)).clamp(0.0, 1.0)
}

pub(super) fn value(candidate: &Candidate) -> f64 {
    let round = candidate.round;
    let vm = lean(round.volume.share_of(candidate.host.capacity.physical));
    let (side, strength) = (vm.signum(), marked(vm.abs()));
    if strength == 0.0 {
        return 0.0;
    }
    // Where the whole cloud is short of RAM, so must its hosts be.
    let whole = &round.fleet.index.tree[Tree::ROOT];
    let cores_per_mib = whole.physical.cores / whole.physical.ram_mib.max(1.0);
    let used = Fill { cpu: whole.usage.cores, ram: whole.usage.ram_mib * cores_per_mib };
    let cloud = (side * lean(used)).max(0.0);
    -strength * marked(side * lean(candidate.before) - cloud)
}
