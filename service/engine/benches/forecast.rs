//! Times what the ratio loop does for one host, at the thesis's sampling period and at a usual one.

use std::hint::black_box;
use std::time::{Duration, Instant};

use berth_engine::capacity::Usage;
use berth_engine::fleet::{Change, Fleet};
use berth_engine::host::Host;
use berth_engine::ids::{HostId, InstanceId, ProjectId, Timestamp};
use berth_engine::instance::{Instance, Place};
use berth_engine::oversell::quiescence::WINDOW_S;
use berth_engine::oversell::{Experience, History, HostSample, Inputs, Ledger, VmSample, plan};
use berth_engine::size::{Cores, Mib, Size};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

const HOST: HostId = HostId::numbered(0);
const WINDOWS: i64 = 48;

fn fleet(vms: u64) -> Fleet {
    let mut fleet = Fleet::default();
    fleet.apply([Host::new(HOST, "cn1".parse().unwrap(), Cores(256), Mib(1 << 22)).into()]);
    fleet.apply((0..vms).map(|n| {
        let place =
            Place { host: HOST, size: Size::new(2, 4096, None).into(), since: Timestamp(0) };
        let project: ProjectId = "p".parse().unwrap();
        Change::from(Instance::new(InstanceId::numbered(n), project.into(), place))
    }));
    fleet
}

fn main() {
    println!("   VMs  period  a sample  quiescence tests and plan  a plan alone  state as JSON");
    for (vms, period) in [(100, 60), (100, 5), (1000, 5)] {
        let (fleet, mut random) = (fleet(vms), Pcg32::seed_from_u64(0));
        let (policy, host) = (&fleet.policy().ratios, fleet.host(HOST).unwrap());
        let (mut history, mut experience) = (History::default(), Experience::default());
        let mut times: [Vec<Duration>; 3] = Default::default();
        for now in (0..WINDOWS * WINDOW_S).step_by(period).map(Timestamp) {
            let vms: Vec<VmSample> = (0..vms)
                .map(|n| VmSample {
                    instance: InstanceId::numbered(n),
                    cpu_cores: Some(random.random_range(0.0..0.4)),
                    ram_used_mib: Some(random.random_range(2000.0..2100.0)),
                })
                .collect();
            let cpu_cores = vms.iter().map(|vm| vm.cpu_cores).sum();
            let ram_used_mib = vms.iter().map(|vm| vm.ram_used_mib).sum();
            let sample = HostSample { at: now, cpu_cores, ram_used_mib, vms, ..Default::default() };

            let start = Instant::now();
            history.observe(policy, host, &sample, &mut experience, now).unwrap();
            let observed = start.elapsed();
            if now.0 % WINDOW_S != 0 {
                times[0].push(observed);
                continue;
            }
            black_box(plan(&Inputs {
                policy,
                host,
                history: &history,
                experience: &experience,
                cpu: Ledger::found(4.0),
                ram: Ledger::found(1.0),
                claimed: Usage::default(),
                guarded: true,
                loosest_level: None,
                now,
            }));
            times[1].push(start.elapsed());
            times[2].push(start.elapsed() - observed);
        }
        let [sample, window, plan] = times.map(|mut times| {
            times.sort();
            times[times.len() / 2]
        });
        let kib = serde_json::to_string(&history).unwrap().len() / 1024;
        println!("{vms:6} {period:5} s {sample:9.1?} {window:26.2?} {plan:13.1?} {kib:10} KiB");
    }
}
