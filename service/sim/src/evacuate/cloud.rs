//! An oversold cloud with the service's ratio loop, filled until it refuses boots.

use std::sync::Arc;

use berth_engine::decide::{self, GroupPolicy, GroupTerms, Request};
use berth_engine::fleet::{Change, Fleet};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, InstanceId, ProjectId, ServerGroupId, Timestamp};
use berth_engine::instance::{Belonging, Instance, Place};
use berth_engine::isolation::{HOST_LEVEL, Kind, Owner, Rule};
use berth_engine::oversell::{
    Experience, History, HostSample, Inputs, Ledger, Mode, Signals, VmSample,
};
use berth_engine::policy::Policy;
use berth_engine::recovery::Recovery;
use berth_engine::reserve::Reserve;
use berth_engine::size::{Cores, Mib, Size};
use foldhash::HashMap;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::Scenario;
use crate::{DAY_S, name, padded};

const CORES: u32 = 32;
const RAM_GIB: u32 = 512;
const INITIAL_RATIO: f64 = 4.0;
/// vCPUs, GiB, and how many VMs in a hundred.
const FLAVORS: [(u32, u32, u32); 6] =
    [(1, 2, 35), (2, 4, 25), (2, 8, 18), (4, 16, 14), (8, 32, 7), (16, 128, 1)];
const PROJECTS: u32 = 50;
/// The first so many projects share no host.
const ALONE: u32 = 3;
const SAMPLE_S: i64 = 300;
/// A VM uses all its vCPUs for this long after an evacuation.
const BOOT_S: i64 = 300;

fn project(n: u32) -> ProjectId {
    name(format_args!("project-{n}"))
}

pub(super) const APART: GroupTerms =
    GroupTerms { policy: GroupPolicy::AntiAffinity, max_per_host: 1, members: Vec::new() };

#[derive(Clone)]
pub(super) struct Cloud {
    pub fleet: Fleet,
    pub now: Timestamp,
    /// Without it, the ratio loop knows nothing of evacuations.
    pub watches_recovery: bool,
    /// When each evacuated VM started again.
    pub rebooted: HashMap<InstanceId, Timestamp>,
    recovery: Recovery,
    experience: Experience,
    books: Vec<(History, Ledger)>,
    /// The share of its vCPUs that each VM uses, by its number.
    appetites: Vec<f64>,
    random: Pcg64Mcg,
}

impl Cloud {
    pub fn filled(scenario: &Scenario) -> Self {
        let mut policy = Policy::default();
        policy.ratios.mode = Mode::Apply;
        if scenario.has_reserve {
            policy.reserves.push(Reserve { one: Some(name("rack")), ..Reserve::default() });
        }
        let hosts = scenario.racks * scenario.rack_hosts;
        let host = |n: u32| {
            let (uuid, ram_mib) = (HostId::numbered(n.into()), Mib(RAM_GIB * 1024));
            let mut host = Host::new(uuid, padded(n), Cores(CORES), ram_mib);
            let rack = padded(n / scenario.rack_hosts);
            host.domains.insert(name("rack"), [rack].into());
            Host { cpu_ratio: Some(INITIAL_RATIO), ram_ratio: Some(1.0), ..host }.into()
        };
        let alone = || Some(vec![Rule::new(Kind::Alone, name(HOST_LEVEL), [])]);
        let mut fleet = Fleet::default();
        fleet.apply([Change::Policy(1, Arc::new(policy))].into_iter().chain((0..hosts).map(host)));
        fleet.apply((0..ALONE).map(|n| Change::Rules(Owner::Project(project(n)), alone())));

        let mut cloud = Self {
            fleet,
            now: Timestamp(20_000 * DAY_S),
            watches_recovery: true,
            rebooted: HashMap::default(),
            recovery: Recovery::default(),
            experience: Experience::default(),
            books: vec![(History::default(), Ledger::found(INITIAL_RATIO)); hosts as usize],
            appetites: Vec::new(),
            random: Pcg64Mcg::seed_from_u64(scenario.seed),
        };
        for _ in 0..scenario.days * 24 {
            cloud.fill();
            (0..3600 / SAMPLE_S).for_each(|_| cloud.pass(SAMPLE_S));
        }
        cloud
    }

    /// Boots VMs until twenty have been refused. One in ten is in an anti-affinity group of three.
    fn fill(&mut self) {
        let mut refused = 0;
        while refused < 20 {
            let mut belonging = Belonging::from(project(self.random.random_range(0..PROJECTS)));
            let is_group = self.random.random_ratio(1, 28);
            belonging.group =
                is_group.then(|| ServerGroupId::numbered(self.appetites.len() as u64));
            let mut weighed = FLAVORS.iter().flat_map(|it| std::iter::repeat_n(*it, it.2 as usize));
            let (vcpus, gib, _) = weighed.nth(self.random.random_range(0..100)).unwrap_or_default();
            let size = Arc::new(Size::new(vcpus, gib * 1024, None));
            for _ in 0..if is_group { 3 } else { 1 } {
                let id = InstanceId::numbered(self.appetites.len() as u64);
                self.appetites.push(self.random.random_range(0.05..0.35));
                let mut request = Request::new(id, belonging.clone(), size.clone(), self.now);
                request.group = is_group.then_some(APART);
                match decide::place(&self.fleet, &request) {
                    Some(host) => self.settle(&request, host),
                    None => refused += 1,
                }
            }
        }
    }

    pub fn settle(&mut self, request: &Request, host: HostId) {
        let place = Place { host, size: request.size.clone(), since: self.now };
        self.fleet
            .apply([Instance::new(request.instance, request.belonging.clone(), place).into()]);
    }

    pub fn edit_policy(&mut self, edit: impl FnOnce(&mut Policy)) {
        let mut policy = Policy::clone(self.fleet.policy());
        edit(&mut policy);
        self.fleet.apply([Change::Policy(2, Arc::new(policy))]);
    }

    /// Lets time pass, then samples each host that is up and sets its CPU ratio.
    pub fn pass(&mut self, seconds: i64) {
        self.now.0 += seconds;
        let (now, policy) = (self.now, &self.fleet.policy().ratios);
        if self.watches_recovery {
            self.recovery.observe(&self.fleet, now);
        }
        let mut changes = Vec::new();
        let hosts = self.fleet.hosts().iter().zip(&mut self.books);
        for (host, (history, ledger)) in hosts.filter(|(host, _)| !host.host.is_down) {
            let wants = host.residents().iter().map(|vm| {
                let since = self.rebooted.get(&vm.instance);
                let share = match since.is_some_and(|since| now.seconds_since(*since) <= BOOT_S) {
                    true => 1.0,
                    false => self.appetites[vm.instance.0.as_u128() as usize],
                };
                (vm.instance, f64::from(vm.size.vcpus) * share * self.random.random_range(0.8..1.0))
            });
            let wants: Vec<(InstanceId, f64)> = wants.collect();
            let demand: f64 = wants.iter().map(|(_, cores)| cores).sum();
            let served = (f64::from(CORES) / demand).min(1.0);
            let vms = wants.iter().map(|&(instance, cores)| VmSample {
                instance,
                cpu_cores: Some(cores * served),
                ram_used_mib: None,
            });
            let sample = HostSample {
                at: now,
                cpu_cores: Some(demand * served),
                ram_used_mib: None,
                signals: Signals { cpu_wait: Some(1.0 / served - 1.0), ..Signals::default() },
                vms: vms.collect(),
            };
            let observed = history.observe(policy, host, &sample, &mut self.experience, now);
            observed.expect("each sample is later than the last");
            let plan = self.recovery.plan(&Inputs {
                policy,
                host,
                history,
                experience: &self.experience,
                cpu: *ledger,
                ram: Ledger::found(1.0),
                claimed: Default::default(),
                guarded: true,
                loosest_level: None,
                now,
            });
            changes.push(Change::Outlook(host.host.uuid, Some(plan.outlook())));
            if let Some(ratio) = plan.cpu.write {
                ledger.record(ratio, now);
                changes.push(Host { cpu_ratio: Some(ratio), ..Host::clone(&host.host) }.into());
            }
        }
        self.fleet.apply(changes);
    }
}
