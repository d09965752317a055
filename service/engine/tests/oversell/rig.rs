//! One host of 32 cores and 128 GiB in `apply` mode, with a clock and a stand-in for Placement.

use std::sync::Arc;

use berth_engine::capacity::Usage;
use berth_engine::decide::{Request, place};
use berth_engine::fleet::{Change, Fleet, HostState};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, InstanceId, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::oversell::*;
use berth_engine::policy::Policy;
use berth_engine::size::{Cores, Mib, Size};

pub const HOST: HostId = HostId::numbered(1);
pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;
pub const STEP: i64 = 300;
pub const GIB: u32 = 1024;

#[derive(Clone)]
pub struct Rig {
    pub fleet: Fleet,
    pub history: History,
    pub experience: Experience,
    pub ledgers: [Ledger; 2],
    pub claimed: Usage,
    pub guarded: bool,
    pub per_vm: bool,
    pub now: Timestamp,
    booted: u64,
}

impl Rig {
    /// The RAM bound is raised to 2, so that RAM can be oversold.
    pub fn new(cpu_ratio: f64, ram_ratio: f64) -> Self {
        let mut rig = Self {
            fleet: Fleet::default(),
            history: History::default(),
            experience: Experience::default(),
            ledgers: [cpu_ratio, ram_ratio].map(Ledger::found),
            claimed: Usage::default(),
            guarded: true,
            per_vm: true,
            now: Timestamp(20_000 * DAY),
            booted: 0,
        };
        let host = Host::new(HOST, "cn1".parse().unwrap(), Cores(32), Mib(128 * GIB));
        let (cpu_ratio, ram_ratio) = (Some(cpu_ratio), Some(ram_ratio));
        rig.fleet.apply([Host { cpu_ratio, ram_ratio, ..host }.into()]);
        rig.edit_policy(|policy| (policy.mode, policy.ram.max) = (Mode::Apply, Some(2.0)));
        rig
    }

    /// Full at 1:1 with 16 VMs, after three quiet days in which no ratio was written.
    pub fn quiet() -> Self {
        let mut rig = Self::new(1.0, 1.0);
        rig.add(&vm(), 16);
        rig.watch(3 * DAY, 0.1, 0.3);
        rig
    }

    /// Sold up to about twice its cores.
    pub fn oversold() -> Self {
        let mut rig = Self::quiet();
        for _ in 0..2 {
            rig.run(DAY, 0.1, 0.3);
            assert_eq!(rig.boot(&Size::new(2, GIB, None), 8), 8);
        }
        rig.run(DAY, 0.1, 0.3);
        rig
    }

    pub fn host(&self) -> &HostState {
        self.fleet.host(HOST).unwrap()
    }

    pub fn ratio(&self, resource: Resource) -> f64 {
        resource.ratio(&self.host().host).unwrap()
    }

    pub fn edit_policy(&mut self, edit: impl FnOnce(&mut RatioPolicy)) {
        let mut policy = Policy::clone(self.fleet.policy());
        edit(&mut policy.ratios);
        policy.validate().unwrap();
        self.fleet.apply([Change::Policy(1, Arc::new(policy))]);
    }

    pub fn edit_host(&mut self, edit: impl FnOnce(&mut Host)) {
        let mut host = Host::clone(&self.host().host);
        edit(&mut host);
        self.fleet.apply([host.into()]);
    }

    pub fn request(&mut self, size: &Size) -> Request {
        self.booted += 1;
        let project: ProjectId = "p".parse().unwrap();
        Request::new(
            InstanceId::numbered(self.booted),
            project.into(),
            size.clone().into(),
            self.now,
        )
    }

    /// Adds VMs without asking.
    pub fn add(&mut self, size: &Size, count: u32) {
        for _ in 0..count {
            let Request { instance, belonging, size, now, .. } = self.request(size);
            let place = Place { host: HOST, size, since: now };
            self.fleet.apply([Instance::new(instance, belonging, place).into()]);
        }
    }

    /// Boots up to `most` VMs, and returns how many were admitted.
    pub fn boot(&mut self, size: &Size, most: u32) -> u32 {
        let admit = |_: &u32| {
            let request = self.request(size);
            place(&self.fleet, &request).map(|_| self.add(size, 1)).is_some()
        };
        (0..most).take_while(admit).count() as u32
    }

    pub fn delete(&mut self, count: usize) {
        let ids: Vec<_> = self.host().residents().iter().take(count).map(|r| r.instance).collect();
        self.fleet.apply(ids.into_iter().map(|id| Change::Instance(id, None)));
    }

    /// A sample for now, in which each VM uses these shares of its size.
    pub fn sample(&self, cpu: f64, ram: f64) -> HostSample {
        let residents = self.host().residents().iter();
        let vms: Vec<VmSample> = residents
            .map(|vm| VmSample {
                instance: vm.instance,
                cpu_cores: Some(f64::from(vm.size.vcpus) * cpu),
                ram_used_mib: Some(f64::from(vm.size.ram_mib) * ram),
            })
            .collect();
        let total = |resource| vms.iter().map(|vm| vm.used(resource)).sum();
        HostSample {
            at: self.now,
            cpu_cores: total(Resource::Cpu),
            ram_used_mib: total(Resource::Ram),
            signals: Signals::default(),
            vms: if self.per_vm { vms } else { Vec::new() },
        }
    }

    pub fn observe(&mut self, sample: &HostSample) -> Result<(), Ignored> {
        let (policy, host) = (&self.fleet.policy().ratios, self.fleet.host(HOST).unwrap());
        self.history.observe(policy, host, sample, &mut self.experience, self.now)
    }

    /// Takes samples, and plans nothing.
    pub fn watch(&mut self, seconds: i64, cpu: f64, ram: f64) {
        for _ in 0..seconds / STEP {
            self.now.0 += STEP;
            self.observe(&self.sample(cpu, ram)).unwrap();
        }
    }

    pub fn plan(&self) -> Plan {
        plan(&Inputs {
            policy: &self.fleet.policy().ratios,
            host: self.host(),
            history: &self.history,
            experience: &self.experience,
            cpu: self.ledgers[0],
            ram: self.ledgers[1],
            claimed: self.claimed,
            guarded: self.guarded,
            loosest_level: loosest_level(&self.fleet),
            now: self.now,
        })
    }

    pub fn act(&mut self) -> Plan {
        let plan = self.plan();
        self.fleet.apply([Change::Outlook(HOST, Some(plan.outlook()))]);
        for resource in Resource::BOTH {
            if let Some(ratio) = plan.advice(resource).write {
                self.ledgers[resource as usize].record(ratio, self.now);
                self.edit_host(|h| {
                    *resource.pick(&mut h.cpu_ratio, &mut h.ram_ratio) = Some(ratio)
                });
            }
        }
        plan
    }

    /// The whole loop, once a sample.
    pub fn run(&mut self, seconds: i64, cpu: f64, ram: f64) -> Vec<Plan> {
        let pass = |_| {
            self.watch(STEP, cpu, ram);
            self.act()
        };
        (0..seconds / STEP).map(pass).collect()
    }
}

pub fn vm() -> Size {
    Size::new(2, 8 * GIB, None)
}

pub fn at_level(vcpus: u32, level: f64) -> Size {
    Size::new(vcpus, GIB, Some(level.try_into().unwrap()))
}
