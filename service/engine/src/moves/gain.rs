//! What a plan would change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::drain::{disable, with_hosts};
use super::strain::Strain;
use super::{Constraints, Move, carry_out};
use crate::audit::Audit;
use crate::fleet::Fleet;
use crate::ids::{HostId, Name};
use crate::reserve::{self, ReserveState};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = FleetTally)]
pub struct Tally {
    pub violations: usize,
    pub overloaded_hosts: usize,
    pub hosts_in_use: usize,
    /// Empty, in service, and not needed by a reserve.
    pub spare_hosts: usize,
    pub reserves_lost: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = PlanGain)]
pub struct Gain {
    pub before: Tally,
    pub after: Tally,
}

/// Carries the moves out on `fleet`, which is a copy. The `drained` hosts end up out of service.
pub fn gain(
    fleet: &mut Fleet,
    constraints: &Constraints,
    moves: &[Move],
    drained: &[HostId],
) -> Gain {
    let strains: Vec<Strain> =
        fleet.hosts().iter().map(|host| Strain::of(host, constraints)).collect();
    let tally = |fleet: &Fleet, made: &[Move]| {
        // Below the host, the audit goes by what the agent reads back, and it has yet to pin these.
        let targets = made.iter().filter_map(|step| fleet.host(step.to));
        let dividing: BTreeSet<&Name> =
            targets.filter(|it| it.tenancy.divisible).map(|it| &it.host.name).collect();
        let mut violations = Audit::gather(fleet, None).run().violations;
        violations.retain(|it| {
            fleet.policy().levels().contains(&it.level) || !dividing.contains(&it.domain)
        });
        let (verdicts, hosts) = (reserve::verdicts(fleet), fleet.hosts().iter().zip(&strains));
        Tally {
            violations: violations.len(),
            overloaded_hosts: hosts.filter(|(host, it)| it.excess(host.settled()) > 0.0).count(),
            hosts_in_use: fleet.hosts_in_use(),
            spare_hosts: reserve::spare_hosts(fleet, &verdicts),
            reserves_lost: verdicts.iter().filter(|it| it.state == ReserveState::Lost).count(),
        }
    };
    let before = tally(fleet, &[]);
    carry_out(fleet, moves, constraints.now);
    Gain { before, after: with_hosts(fleet, drained, disable, |fleet, _| tally(fleet, moves)) }
}
