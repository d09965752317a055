//! Keeps allocation ratios from choking a mass evacuation.
//!
//! Evacuated VMs boot, and a booting VM uses all the CPU that it can get. Taken at face value, that
//! storm would lower the ratio of every host that takes some, just when the rest need the room.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fleet::Fleet;
use crate::ids::{Name, Timestamp};
use crate::oversell::{self, Inputs, Limit, Mode, Plan, Resource, Status, same_ratio};

/// A recovery is over when no VM has been stranded or rescued for this long.
const QUIET_S: i64 = 15 * 60;
/// A host that keeps going down and up must not keep forecasts from following their samples.
const LONGEST_S: i64 = 2 * 3600;

/// While it lasts, the CPU forecast refuses no VM that is leaving a host that is out of service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Emergency {
    /// In Unix seconds.
    #[schema(value_type = i64)]
    pub until: Timestamp,
    pub reason: Name,
}

impl Emergency {
    pub fn lasts(&self, now: Timestamp) -> bool {
        now < self.until
    }
}

/// The VMs on hosts that are down.
pub fn stranded(fleet: &Fleet) -> usize {
    let hosts = fleet.index.briefs.iter().zip(fleet.hosts());
    hosts.filter(|(brief, _)| brief.is_down).map(|(_, host)| host.residents.len()).sum()
}

/// What the ratio loop has seen of an evacuation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    stranded: Option<usize>,
    /// The first and the latest time that their number changed.
    active: Option<(Timestamp, Timestamp)>,
    in_emergency: bool,
}

impl Recovery {
    /// Call it before each pass over the hosts.
    pub fn observe(&mut self, fleet: &Fleet, now: Timestamp) {
        self.active.take_if(|(_, latest)| now.seconds_since(*latest) > QUIET_S);
        let stranded = stranded(fleet);
        if self.stranded.replace(stranded).is_some_and(|before| before != stranded) {
            self.active = Some((self.active.map_or(now, |(first, _)| first), now));
        }
        self.in_emergency = fleet.policy().in_emergency(now);
    }

    /// [`oversell::plan`], with the CPU ratio kept from standing in a recovery's way.
    pub fn plan(&self, inputs: &Inputs) -> Plan {
        let mut plan = oversell::plan(inputs);
        let before = inputs.host.capacity.outlook;
        let was_measured = before.cpu.limit.is_some_and(|limit| limit >= plan.cpu.settings.max);
        let is_storm = match plan.cpu.status {
            // The storm also teaches the fleet to expect more of every VM, on hosts that took none.
            Status::Measured => {
                self.is_arriving_at(inputs) || plan.cpu.basis.recent <= before.cpu.peak
            }
            Status::Retreating => {
                self.is_arriving_at(inputs)
                    && inputs.history.is_fresh(inputs.policy, Resource::Cpu, inputs.now)
            }
            _ => false,
        };
        let is_recovering =
            self.active.is_some_and(|(first, _)| inputs.now.seconds_since(first) <= LONGEST_S);
        if is_recovering && was_measured && is_storm {
            // The earlier forecast still charges each arrival, as a newcomer.
            let held = oversell::plan_for(inputs, before).cpu;
            if held.advised >= plan.cpu.advised {
                let (distress, limited_by) = (plan.cpu.distress, Some(Limit::Recovery));
                plan.cpu = oversell::Advice { distress, limited_by, ..held };
            }
        }
        let cpu = &mut plan.cpu;
        // Only where the filter keeps boots out of the room, even while Berth is down.
        if self.in_emergency
            && inputs.guarded
            && cpu.settings.mode == Mode::Apply
            && cpu.physical > 0.0
        {
            // Placement must offer the host. The forecast's own limit still binds every boot.
            (cpu.advised, cpu.limited_by) =
                (cpu.advised.max(cpu.settings.max), Some(Limit::Emergency));
            let is_due = cpu.overwritten.is_none() && !same_ratio(cpu.current, cpu.advised);
            cpu.write = is_due.then_some(cpu.advised);
        }
        plan
    }

    fn is_arriving_at(&self, Inputs { host, .. }: &Inputs) -> bool {
        self.active.is_some_and(|(first, _)| {
            // The first to arrive may have come before the pass that noticed.
            let is_new = |since: Timestamp| first.seconds_since(since) <= QUIET_S;
            !host.holds.is_empty() || host.residents.iter().any(|vm| is_new(vm.since))
        })
    }
}
