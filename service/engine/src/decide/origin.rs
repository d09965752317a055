//! Where a VM comes from, and what that lets it have: the reserve, or an emergency's headroom.

use std::cell::OnceCell;

use super::round::Round;
use super::scarcity::Scarcity;
use super::{Cause, Rejection, Request};
use crate::fleet::Fleet;
use crate::ids::Name;
use crate::reserve;

#[derive(Default)]
pub(crate) struct Origin {
    /// The host that it is on, if leaving it frees as much room for others as the VM takes.
    source: Option<usize>,
    /// Its host is down.
    pub is_evacuated: bool,
    /// Its host's.
    pub(super) zone: Option<Name>,
    /// Its host is in service, or it has none, and there are reserves.
    respects_reserves: bool,
    pub ignores_cpu_forecast: bool,
    closed: OnceCell<Vec<bool>>,
    pub(super) scarcity: OnceCell<Scarcity>,
}

impl Origin {
    pub fn of(fleet: &Fleet, request: &Request) -> Self {
        let place = fleet.instance(request.instance).and_then(|vm| vm.places.first());
        let at = place.and_then(|place| fleet.index.positions.get(&place.host).copied());
        let host = at.map(|at| &fleet.hosts()[at].host);
        let is_displaced = host.is_some_and(|host| !host.is_in_service());
        let respects_reserves = !is_displaced && !fleet.policy().reserves.is_empty();
        let frees_room = |at: &usize| {
            let source = &fleet.hosts()[*at];
            place.is_some_and(|it| it.size.same_flavor(&request.size))
                && !source.tenancy.is_exclusive(&fleet.tenants)
                && source.capacity.share_taken(source.settled()) < 1.0
        };
        Self {
            source: at.filter(|at| respects_reserves && frees_room(at)),
            is_evacuated: host.is_some_and(|host| host.is_down),
            zone: host.and_then(|host| host.zone().cloned()),
            respects_reserves,
            ignores_cpu_forecast: is_displaced && fleet.policy().in_emergency(request.now),
            ..Self::default()
        }
    }
}

impl Round<'_> {
    #[inline]
    pub fn spends_reserve(&self, at: usize) -> Option<Rejection> {
        (self.origin.respects_reserves && self.is_on_standby(at)).then(|| Cause::Reserve.into())
    }

    fn is_on_standby(&self, at: usize) -> bool {
        // A move between hosts in use frees as much as it takes, and is how a host gets empty.
        let swaps_room = !self.host(at).residents.is_empty()
            && self.origin.source.is_some_and(|from| reserve::stays_inside(self.fleet, from, at));
        let closed = || {
            let mut wanted = vec![self.offered.is_none(); self.fleet.hosts().len()];
            self.offered.iter().flatten().for_each(|at| wanted[*at] = true);
            reserve::closed_hosts(self.fleet, self.tenant.widest_exclusive_rule(), |at| wanted[at])
        };
        !swaps_room && self.held_on(at) == 0 && self.origin.closed.get_or_init(closed)[at]
    }
}
