//! The service's side: what it admits to a host whose agent pins, and what it tells that agent.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::divide::{Claim, divide};
use super::party::{Parties, Party};
use super::wire::{Order, Orders, Report};
use super::{CpuSet, Machine};
use crate::capacity::{Capacity, Load};
use crate::decide::{Cause, Rejection};
use crate::fleet::{Fleet, HostState};
use crate::ids::{DecisionId, InstanceId, ProjectId};
use crate::isolation::enclaves::Division;
use crate::isolation::tenancy::Stay;
use crate::isolation::tenants::Tenant;
use crate::size::Size;

/// An agent that is alive and pins. A host with any other has no such record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub machine: Arc<Machine>,
    /// It holds each new guest back until there is a place for it.
    pub isolates: bool,
    /// The guests that it leaves alone, with the CPUs that they may use.
    pub fixed: BTreeMap<InstanceId, CpuSet>,
    /// Where the kernel lets each project's threads run. Kept only while the host is divided.
    pub occupied: Option<BTreeMap<ProjectId, CpuSet>>,
}

impl Agent {
    /// What the fleet keeps of a report. It changes far less often than reports come.
    pub fn of(report: &Report, fleet: &Fleet, host: &HostState) -> Option<Self> {
        if !report.pins {
            return None;
        }
        let division = Division::of(&host.tenancy, None, Stay::Held, fleet);
        let occupied = division.map(|_| {
            let mut occupied = BTreeMap::<ProjectId, CpuSet>::new();
            for guest in &report.guests {
                let held = fleet.holds_of_instance(guest.instance).map(|hold| &hold.belonging);
                let known = fleet.instance(guest.instance).map(|vm| &vm.belonging);
                if let Some(belonging) = known.into_iter().chain(held).next() {
                    *occupied.entry(belonging.project.clone()).or_default() |= guest.cpus;
                }
            }
            occupied
        });
        let fixed = report.guests.iter().filter(|guest| guest.left_alone);
        Some(Self {
            machine: Arc::new(report.machine.clone()),
            isolates: report.isolates,
            fixed: fixed.map(|guest| (guest.instance, guest.cpus)).collect(),
            occupied,
        })
    }

    /// Whether it has the CPUs for `load`, if no rule divides the host.
    pub(crate) fn can_pin(&self, load: &Load) -> bool {
        Party::need_of_commons(load) <= self.machine.shared.len()
    }

    /// Until the agent has seen where Nova pinned a guest, that could be anywhere.
    fn fixed_cpus(&self, instance: Option<InstanceId>, size: &Size) -> Option<CpuSet> {
        let seen = instance.and_then(|instance| self.fixed.get(&instance)).copied();
        seen.or_else(|| size.is_pinned_by_nova().then(|| self.machine.cpus()))
    }
}

/// The level and the enclave of every VM that is on the host or may come to it. They do not
/// depend on the agent's being alive, since its hook may run without it.
pub fn orders(fleet: &Fleet, host: &HostState) -> Orders {
    let division = Division::of(&host.tenancy, None, Stay::Held, fleet);
    let order = |instance, project: &ProjectId, size: &Size| Order {
        instance,
        vcpus: size.vcpus,
        cpu_levels: size.levels(),
        enclave: division.as_ref().and_then(|it| it.enclave_of(project)).cloned(),
    };
    let mut guests = Vec::new();
    for hold in host.holds() {
        let project = &hold.belonging.project;
        guests.extend(hold.instances.iter().map(|held| order(held.uuid, project, &hold.size)));
    }
    for vm in host.residents() {
        let project = fleet.instance(vm.instance).map(|vm| &vm.belonging.project);
        guests.extend(project.map(|project| order(vm.instance, project, &vm.size)));
    }
    let mut rules = host.tenancy.tenants(Stay::Held).flat_map(|ix| &fleet.tenants[ix].bindings);
    let guarded = rules.any(|rule| rule.unit.is_some());
    // The open pool must go on starting guests while Berth is down.
    let rules_below_host = guarded || (fleet.tenants.any_rule_below_host() && !host.is_open());
    Orders { host: host.host.uuid, rules_below_host, guarded, guests }
}

/// Some VMs of one request.
pub(crate) struct Newcomers<'a> {
    pub tenant: &'a Tenant,
    pub size: &'a Size,
    pub count: u32,
    /// The request's own holds, which stand for the same VMs.
    pub own_holds: &'a [DecisionId],
    /// The host's, as it applies to them.
    pub capacity: &'a Capacity,
}

/// Why the host's agent could not lay them out. `worst` is its load with every other hold.
pub(crate) fn obstacle(
    fleet: &Fleet,
    host: &HostState,
    worst: &Load,
    new: &Newcomers,
) -> Option<Rejection> {
    let agent = host.agent.as_deref()?;
    let cause = misfit(fleet, host, agent, worst, new, Stay::Held)?;
    Some(match misfit(fleet, host, agent, &host.settled, new, Stay::Resident) {
        Some(cause) => cause.into(),
        None => Rejection { cause, held: true },
    })
}

/// `load` is that of the residents, and of the holds too if `counting` is `Held`.
fn misfit(
    fleet: &Fleet,
    host: &HostState,
    agent: &Agent,
    load: &Load,
    new: &Newcomers,
    counting: Stay,
) -> Option<Cause> {
    let machine = &*agent.machine;
    // A divided host must fit undivided too, as it will be once the parties at odds have left.
    let mut whole = load.clone();
    whole.add(new.size, new.count, None, &host.capacity.outlook);
    if new.size.vcpus.0 > 0 && !agent.can_pin(&whole) {
        return Some(Cause::Cpu);
    }
    let division = Division::of(&host.tenancy, Some(new.tenant), counting, fleet)?;

    let mut parties = Parties::default();
    let mut add = |project, instance, size: &Size, count| {
        parties.add(division.enclave_of(project), size, count, agent.fixed_cpus(instance, size));
    };
    for vm in host.residents() {
        if let Some(known) = fleet.instance(vm.instance) {
            add(&known.belonging.project, Some(vm.instance), &vm.size, 1);
        }
    }
    for (hold, slot) in host.holds.iter().filter(|_| counting == Stay::Held) {
        if !new.own_holds.contains(&hold.id) {
            let to_come = slot.most.saturating_sub(host.arrivals_of(hold));
            add(&hold.belonging.project, None, &hold.size, to_come);
        }
    }
    add(&new.tenant.id, None, new.size, new.count);
    let commons = &mut parties.0[0];
    let strangers = agent.fixed.iter().filter(|(id, _)| fleet.instance(**id).is_none());
    commons.fixed |= CpuSet::union(strangers.map(|(_, cpus)| *cpus));

    // The enclaves must also leave the commons' dynamic pool its forecast peak.
    let peak = new.capacity.usage(&whole).cores - whole.pool_cores as f64;
    let with_peak = commons.load.pool_cores + commons.load.dynamic_vcpus.min(peak.ceil() as u64);
    let claims = parties.0.iter().map(|party| match &party.enclave {
        Some(it) => Claim { party, need: party.need(), choices: machine.units(it.unit(machine)) },
        None => Claim { party, need: party.need().max(with_peak as usize), choices: &[] },
    });
    let fits = divide(machine, &claims.collect::<Vec<_>>()).is_some();
    let (owner, rule) = (&division.cause.owner, &division.cause.rule);
    (!fits).then(|| Cause::Isolation {
        owner: owner.clone(),
        kind: rule.kind,
        level: rule.level.clone(),
    })
}
