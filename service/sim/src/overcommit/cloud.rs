//! A fleet of like hosts under one predictor, one step at a time. It stands in for Nova, Placement
//! and the hosts' metrics. Its clock starts at 0 with the trace.

use std::sync::Arc;

use berth_engine::capacity::Usage;
use berth_engine::fleet::{Change, Fleet, HostState};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, InstanceId, ProjectId, Timestamp};
use berth_engine::instance::{Belonging, Instance, Place};
use berth_engine::oversell::{
    Experience, History, HostSample, Inputs, Ledger, Mode, Outlook, RatioPolicy, Resource, Signals,
    VmSample, plan, plan_for,
};
use berth_engine::policy::Policy;

use super::baseline::Baseline;
use super::grid::{Grid, Vm};
use super::predictor::NOVA_CPU_RATIO;
use super::queue::{Guest, Queue};
use super::{HIGHEST_RATIO, Predictor, STEP_S, Setup};

/// The service plans more often. This is enough for 5-minute samples, and three times as quick.
const STEPS_A_PLAN: usize = 3;

enum Memory {
    /// A static ratio needs none.
    None,
    Berth(Box<History>),
    Baseline(Vec<Baseline>),
}

struct SimulatedHost<'a> {
    id: HostId,
    queue: Queue<'a>,
    /// From the oldest, as are `instances`.
    guests: Vec<Guest<'a>>,
    instances: Vec<InstanceId>,
    /// No guest leaves before this.
    next_end_s: i64,
    memory: Memory,
    ledgers: [Ledger; 2],
}

/// One resource of one host in one step.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub sold: f64,
    pub demand: f64,
    pub ratio_changed: bool,
}

pub(super) struct Cloud<'a> {
    grid: &'a Grid,
    setup: &'a Setup,
    offered: Vec<&'a Vm>,
    fleet: Fleet,
    hosts: Vec<SimulatedHost<'a>>,
    experience: Experience,
    belonging: Belonging,
    admitted: u64,
    sample: HostSample,
}

/// Berth runs under its defaults. The others run as published, with nothing to hold them back.
fn policy(setup: &Setup, predictor: Predictor) -> Policy {
    let mut ratios = RatioPolicy { mode: Mode::Apply, risk: setup.risk, ..RatioPolicy::default() };
    ratios.ram.max = Some(setup.max_ram_ratio);
    match predictor {
        Predictor::Berth => {}
        Predictor::Static(_) => ratios.mode = Mode::Advise,
        _ => {
            ratios.cpu.max = Some(HIGHEST_RATIO);
            (ratios.cpu_rise_per_hour, ratios.ram_rise_per_hour) = (1000.0, 1000.0);
            ratios.smallest_change = 0.0;
        }
    }
    Policy { ratios, ..Policy::default() }
}

impl<'a> Cloud<'a> {
    /// Some VM of `grid` must fit the hosts.
    pub fn new(grid: &'a Grid, setup: &'a Setup, predictor: Predictor, seed: u64) -> Self {
        let ratios = match predictor {
            Predictor::Static(ratio) => [ratio, setup.max_ram_ratio],
            _ => [NOVA_CPU_RATIO, 1.0],
        };
        let mut changes = vec![Change::Policy(1, Arc::new(policy(setup, predictor)))];
        let host = |n: u32| {
            let (id, name) = (HostId::numbered(n.into()), crate::name(host_name(n)));
            let mut host = Host::new(id, name, setup.cores, setup.ram_mib);
            [host.cpu_ratio, host.ram_ratio] = ratios.map(Some);
            let baseline = |r: &Resource| Baseline::new(predictor, *r, r.physical(&host));
            let memory = match predictor {
                Predictor::Static(_) => Memory::None,
                Predictor::Berth => Memory::Berth(Box::default()),
                _ => Memory::Baseline(grid.resources.iter().map(baseline).collect()),
            };
            changes.push(host.into());
            SimulatedHost {
                id,
                queue: Queue::new(seed, n),
                guests: Vec::new(),
                instances: Vec::new(),
                next_end_s: i64::MAX,
                memory,
                ledgers: ratios.map(Ledger::found),
            }
        };
        let hosts = (0..setup.hosts).map(host).collect();
        let mut fleet = Fleet::default();
        fleet.apply(changes);
        Self {
            grid,
            setup,
            offered: grid.vms.iter().filter(|vm| setup.fits(vm)).collect(),
            fleet,
            hosts,
            experience: Experience::default(),
            belonging: Belonging::from(crate::name::<ProjectId>("trace")),
            admitted: 0,
            sample: HostSample::default(),
        }
    }

    pub fn state(&self, host: usize) -> &HostState {
        self.fleet.host(self.hosts[host].id).expect("hosts never leave")
    }

    /// Removes the guests that `leaves` picks, asking from the oldest.
    pub fn remove(&mut self, host: usize, mut leaves: impl FnMut(&Guest) -> bool) {
        let host = &mut self.hosts[host];
        let (mut kept, mut gone) = (0, Vec::new());
        host.next_end_s = i64::MAX;
        for n in 0..host.guests.len() {
            let (guest, instance) = (host.guests[n], host.instances[n]);
            if leaves(&guest) {
                gone.push(Change::Instance(instance, None));
            } else {
                (host.guests[kept], host.instances[kept]) = (guest, instance);
                host.next_end_s = host.next_end_s.min(guest.end_s);
                kept += 1;
            }
        }
        host.guests.truncate(kept);
        host.instances.truncate(kept);
        self.fleet.apply(gone);
    }

    pub fn remove_ended(&mut self, host: usize, step: usize) {
        let now = step as i64 * STEP_S;
        if self.hosts[host].next_end_s <= now {
            self.remove(host, |guest| guest.end_s <= now);
        }
    }

    /// Admits the VM at the head of the host's queue, if `takes` agrees.
    pub fn offer(
        &mut self,
        host: usize,
        step: usize,
        takes: impl FnOnce(&HostState, &Vm) -> bool,
    ) -> Option<Guest<'a>> {
        let guest = self.hosts[host].queue.peek(&self.offered, step)?;
        if !takes(self.state(host), guest.vm) {
            return None;
        }
        self.admitted += 1;
        let (host, instance) = (&mut self.hosts[host], InstanceId::numbered(self.admitted));
        host.queue.pop();
        host.guests.push(guest);
        host.instances.push(instance);
        host.next_end_s = host.next_end_s.min(guest.end_s);
        let since = Timestamp(step as i64 * STEP_S);
        let place = Place { host: host.id, size: guest.vm.size.clone(), since };
        self.fleet.apply([Instance::new(instance, self.belonging.clone(), place).into()]);
        Some(guest)
    }

    /// Lets the guests run for `step`, shows the predictor what happened, and acts on its plan.
    pub fn run_step(&mut self, host: usize, step: usize) -> [Reading; 2] {
        let mut readings = self.read(host, step);
        if self.observe(host, step, &readings) {
            let changed = self.plan(host, Timestamp((step as i64 + 1) * STEP_S));
            (readings[0].ratio_changed, readings[1].ratio_changed) = changed.into();
        }
        readings
    }

    fn read(&self, host: usize, step: usize) -> [Reading; 2] {
        let (load, host) = (self.state(host).settled(), &self.hosts[host]);
        let partial = host.next_end_s < (step as i64 + 1) * STEP_S;
        Resource::BOTH.map(|resource| {
            let mut reading = Reading { sold: resource.allocated(load), ..Reading::default() };
            let measured = self.grid.resources.contains(&resource);
            let used = |guest: &Guest| f64::from(guest.used(resource as usize, step));
            if measured {
                reading.demand = host.guests.iter().map(used).sum();
            }
            for guest in host.guests.iter().take_while(|_| partial) {
                let absence = f64::from(1.0 - guest.presence(step));
                reading.sold -= absence * resource.dynamic(&guest.vm.size);
                reading.demand -= if measured { absence * used(guest) } else { 0.0 };
            }
            reading
        })
    }

    /// A host cannot report more than it has: the excess shows only as waiting and swapping.
    /// Returns whether a plan is due.
    fn observe(&mut self, host: usize, step: usize, readings: &[Reading; 2]) -> bool {
        let (at, host) = (Timestamp((step as i64 + 1) * STEP_S - 1), &mut self.hosts[host]);
        let physical = [self.setup.cores.into(), self.setup.ram_mib.into()];
        let used = |r: usize| readings[r].demand.min(physical[r]);
        let history = match &mut host.memory {
            Memory::None => return false,
            Memory::Berth(history) => history,
            Memory::Baseline(baselines) => {
                let observe = |due, (r, baseline): (usize, &mut Baseline)| {
                    baseline.observe(step, at, used(r), &host.guests) | due
                };
                return baselines.iter_mut().enumerate().fold(false, observe);
            }
        };
        let excess = [0, 1].map(|r| (readings[r].demand / physical[r] - 1.0).max(0.0));
        let has_ram = self.grid.resources.contains(&Resource::Ram);
        let sample = &mut self.sample;
        (sample.at, sample.cpu_cores) = (at, Some(used(0)));
        sample.ram_used_mib = has_ram.then(|| used(1));
        let memory_pressure = Some(if excess[1] > 0.0 { 1.0 } else { 0.0 });
        sample.signals =
            Signals { cpu_wait: Some(excess[0]), memory_pressure, ..Signals::default() };
        sample.vms.clear();
        if self.setup.per_vm_samples {
            let granted = excess.map(|excess| 1.0 / (1.0 + excess));
            sample.vms.extend(host.guests.iter().zip(&host.instances).map(|(guest, &instance)| {
                let used =
                    |r: usize| f64::from(guest.used(r, step) * guest.presence(step)) * granted[r];
                VmSample {
                    instance,
                    cpu_cores: Some(used(0)),
                    ram_used_mib: has_ram.then(|| used(1)),
                }
            }));
        }
        let state = self.fleet.host(host.id).expect("hosts never leave");
        history
            .observe(&self.fleet.policy().ratios, state, sample, &mut self.experience, at)
            .expect("samples come in order");
        (step + 1).is_multiple_of(STEPS_A_PLAN) || excess != [0.0; 2]
    }

    /// Returns which ratios were written.
    fn plan(&mut self, host: usize, now: Timestamp) -> [bool; 2] {
        let host = &mut self.hosts[host];
        let state = self.fleet.host(host.id).expect("hosts never leave");
        let inputs = Inputs {
            policy: &self.fleet.policy().ratios,
            host: state,
            history: &History::default(),
            experience: &self.experience,
            cpu: host.ledgers[0],
            ram: host.ledgers[1],
            claimed: Usage::default(),
            guarded: true,
            loosest_level: None,
            now,
        };
        let plan = match &host.memory {
            Memory::Berth(history) => plan(&Inputs { history, ..inputs }),
            Memory::Baseline(baselines) => {
                let forecast = |r: usize| baselines.get(r).map(|b| b.forecast).unwrap_or_default();
                plan_for(&inputs, Outlook { cpu: forecast(0), ram: forecast(1) })
            }
            Memory::None => return [false; 2],
        };
        let writes = [plan.cpu.write, plan.ram.write];
        for (ledger, write) in host.ledgers.iter_mut().zip(writes) {
            write.inspect(|ratio| ledger.record(*ratio, now));
        }
        let written = (writes != [None; 2]).then(|| Host {
            cpu_ratio: writes[0].or(state.host.cpu_ratio),
            ram_ratio: writes[1].or(state.host.ram_ratio),
            ..Host::clone(&state.host)
        });
        let outlook = Some(plan.outlook()).filter(|new| !new.is_close_to(&state.capacity.outlook));
        let outlook = outlook.map(|outlook| Change::Outlook(host.id, Some(outlook)));
        self.fleet.apply(outlook.into_iter().chain(written.map(Change::from)));
        writes.map(|write| write.is_some())
    }
}

pub(super) fn host_name(host: u32) -> String {
    format!("host-{host}")
}

/// The engine's own admission.
pub(super) fn has_room(host: &HostState, vm: &Vm) -> bool {
    host.capacity.lacks(host.worst(), &vm.size, 1).is_none()
}
