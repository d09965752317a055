//! -1 for a host that another project's VM has only just reached, or is on its way to. The hole that
//! suited a victim best would suit a copy of its request best too, until others have filled it.

use super::Candidate;

pub(super) const WEIGHT: f64 = 0.0;

pub(super) fn value(candidate: &Candidate) -> f64 {
    let (fleet, request, host) = (candidate.round.fleet, candidate.round.request, candidate.host);
    let since = request.now.0 - i64::from(fleet.policy().exposure.newcomer_s);
    let arrived = host.residents.iter().filter(|vm| vm.since.0 > since);
    let arrived = arrived.filter_map(|vm| fleet.instance(vm.instance)).map(|vm| &vm.belonging);
    let coming = host.holds.iter().filter(|(_, slot)| slot.expected > 0);
    let mut newcomers = arrived.chain(coming.map(|(hold, _)| &hold.belonging));
    -f64::from(newcomers.any(|other| other.project != request.belonging.project))
}
