//! What the two score terms cost in hosts, and buy in slowdown, on a SYNTHETIC cloud.
//!
//! The workloads, their counters and the law that slows them are all made up, and prediction is
//! given that very law. So it shows how the terms trade, and nothing about accuracy.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::decide::{Request, place};
use berth_engine::fleet::{Change, Fleet, HostState};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, InstanceId, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::interference::slowdown::SlowdownModel;
use berth_engine::interference::{
    Attachments, Climate, Contention, Expiring, Indices, Pressure, Profile, Series,
};
use berth_engine::oversell::Signal;
use berth_engine::policy::Policy;
use berth_engine::size::{Cores, Mib, Size};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use crate::report::{Table, percent};
use crate::{name, padded};

const CORES: u32 = 32;
const VCPUS: u32 = 4;
/// Hosts are measured once a minute. A hundredth of the VMs are replaced in that time, or this many.
const FEWEST_BOOTS_UNSEEN: u64 = 20;
/// Name, share of the VMs, busy cores, rank of cache misses, and sensitivity to others' misses.
const KINDS: [(&str, f64, f64, f64, f64); 4] = [
    ("idle", 0.4, 0.3, 0.2, 0.05),
    ("compute", 0.25, 2.6, 0.1, 0.05),
    ("database", 0.2, 1.2, 0.4, 0.8),
    ("analytics", 0.15, 2.6, 0.95, 0.2),
];

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub terms: &'static str,
    pub hosts_in_use: f64,
    /// Over busy cores: 0.2 is 20%.
    pub mean_slowdown: f64,
    /// The share of busy cores that are slowed by more than half.
    pub badly_slowed: f64,
}

fn profile(kind: usize) -> Profile {
    let (name, _, busy, misses, sensitivity) = KINDS[kind];
    let sample =
        Indices { cpu: busy / f64::from(VCPUS), misses: Some(misses), ..Indices::default() };
    let neighbour = [0.0, 0.0, 0.0, sensitivity];
    Profile {
        series: Series { cores: VCPUS, period_s: 1.0, samples: vec![sample] },
        slowdown: Some(SlowdownModel::new(1.0, neighbour)),
        attached_to: Attachments {
            projects: name.parse().into_iter().collect(),
            ..Default::default()
        },
    }
}

struct Cloud {
    fleet: Fleet,
    profiles: [Profile; 4],
    kinds: BTreeMap<InstanceId, usize>,
}

impl Cloud {
    /// Run-queue wait is the demand past the host's cores.
    fn measure(&self, host: &HostState) -> (f64, Pressure) {
        let mut pressure = Pressure::default();
        for kind in host.residents().iter().map(|vm| self.kinds[&vm.instance]) {
            let Profile { series, slowdown: Some(model), .. } = &self.profiles[kind] else {
                continue;
            };
            pressure.add(KINDS[kind].2 / f64::from(CORES), &series.samples[0], model);
        }
        ((pressure.indices[0] - 1.0).max(0.0), pressure)
    }

    /// Tells the fleet, and returns each VM's busy cores and slowdown.
    fn report(&mut self, now: Timestamp) -> Vec<(f64, f64)> {
        let (mut changes, mut slowdowns) = (Vec::new(), Vec::new());
        for host in self.fleet.hosts() {
            let (wait, pressure) = self.measure(host);
            let kinds = host.residents().iter().map(|vm| KINDS[self.kinds[&vm.instance]]);
            slowdowns.extend(kinds.map(|kind| (kind.2, wait + kind.4 * pressure.indices[3])));
            let contention = Contention { slowdown: wait, signal: Signal::CpuWait };
            let climate = Climate {
                contention: Some(Expiring::measured(contention, now)),
                pressure: Some(Expiring::measured(pressure, now)),
            };
            let in_use = !host.residents().is_empty();
            changes.push(Change::Climate(host.host.uuid, in_use.then(|| Arc::new(climate))));
        }
        self.fleet.apply(changes);
        slowdowns
    }
}

/// Keeps `vms` running on hosts sold at 3:1, replacing a random one at each step.
fn simulate(terms: &'static str, policy: Policy, vms: u64, seed: u64) -> Outcome {
    let profiles = std::array::from_fn(profile);
    let mut cloud = Cloud { fleet: Fleet::default(), profiles, kinds: BTreeMap::new() };
    let host = |n| Host::new(HostId::numbered(n), padded(n), Cores(CORES), Mib(256 << 10)).into();
    let profiles = cloud.profiles.iter().cloned().zip(0..);
    let profiles = profiles.map(|(profile, n)| Change::Profile(padded(n), Some(Arc::new(profile))));
    let hosts = (0..vms.div_ceil(4)).map(host);
    cloud.fleet.apply(hosts.chain(profiles).chain([Change::Policy(0, Arc::new(policy))]));

    let size = Arc::new(Size::new(VCPUS, 8 << 10, "3".parse().ok()));
    let (mut random, mut running) = (Pcg64Mcg::seed_from_u64(seed), Vec::new());
    let (mut in_use, mut slowdowns) = (Vec::new(), Vec::new());
    let unseen = (vms / 100).max(FEWEST_BOOTS_UNSEEN);
    for step in 0..6 * vms {
        let (id, now) = (InstanceId::numbered(step), Timestamp((60 * step / unseen) as i64));
        if step >= vms {
            let leaving = running.swap_remove(random.random_range(0..running.len()));
            cloud.fleet.apply([Change::Instance(leaving, None)]);
        }
        let mut draw: f64 = random.random();
        let drawn = KINDS.iter().position(|kind| {
            draw -= kind.1;
            draw < 0.0
        });
        let kind = drawn.unwrap_or(0);
        let project: ProjectId = name(KINDS[kind].0);
        let request = Request::new(id, project.into(), size.clone(), now);
        let host = place(&cloud.fleet, &request).expect("there is a host for every four VMs");
        let place = Place { host, size: size.clone(), since: now };
        cloud.fleet.apply([Instance::new(id, request.belonging, place).into()]);
        cloud.kinds.insert(id, kind);
        running.push(id);
        if step % unseen == 0 {
            let measured = cloud.report(now);
            // The first half is warming up.
            if step >= 3 * vms {
                slowdowns.extend(measured);
                in_use.push(cloud.fleet.hosts_in_use() as f64);
            }
        }
    }
    let busy: f64 = slowdowns.iter().map(|(busy, _)| busy).sum();
    let mean = |of: fn(f64) -> f64| slowdowns.iter().map(|it| it.0 * of(it.1)).sum::<f64>() / busy;
    Outcome {
        terms,
        hosts_in_use: in_use.iter().sum::<f64>() / in_use.len() as f64,
        mean_slowdown: mean(|slowdown| slowdown),
        badly_slowed: mean(|slowdown| f64::from(slowdown > 0.5)),
    }
}

pub fn run(vms: u32, seed: u64) -> [Outcome; 3] {
    let weights = BTreeMap::from([("contention".to_owned(), 0.0)]).into();
    let mut predicting = Policy::default();
    (predicting.interference.predict, predicting.interference.slowdown) =
        (true, profile(0).slowdown);
    let under = |terms, policy| simulate(terms, policy, vms.into(), seed);
    let (both, (neither, contention)) = rayon::join(
        || under("contention and interference", predicting),
        || {
            let neither = under("neither", Policy { weights, ..Policy::default() });
            (neither, under("contention (default)", Policy::default()))
        },
    );
    [neither, contention, both]
}

pub fn table(outcomes: &[Outcome]) -> Table {
    let mut table = Table::new(["terms", "hosts in use", "mean slowdown", "slowed over 50%"]);
    for it in outcomes {
        let hosts = format!("{:.1}", it.hosts_in_use);
        table.row([it.terms.into(), hosts, percent(it.mean_slowdown), percent(it.badly_slowed)]);
    }
    table
}
