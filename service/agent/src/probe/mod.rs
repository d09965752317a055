//! Measures the host and its guests (thesis, 4.1.2). What cannot be read is left out, never zero.

mod counters;
mod totals;

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use berth_engine::ids::{InstanceId, Timestamp};
use berth_engine::oversell::{HostSample, Signals, VmSample};
use berth_engine::pinning::wire::{Counters, GuestReading};

use self::counters::Turns;
use self::totals::Totals;
pub use self::totals::{TICKS_A_SECOND, host_busy_s};
use crate::libvirt::Domain;
use crate::settings::Settings;

#[derive(Default)]
pub struct Probe {
    host: Option<(Instant, Totals)>,
    /// By pid too: a guest that was rebooted counts from zero again.
    guests: BTreeMap<(InstanceId, i32), Totals>,
    latest: BTreeMap<InstanceId, GuestReading>,
    turns: Turns,
}

impl Probe {
    /// `None` the first time, since most figures are rates.
    pub fn measure(
        &mut self,
        settings: &Settings,
        running: &[Domain],
        at: Instant,
    ) -> Option<HostSample> {
        let host = Totals::of_host(settings);
        let guests = running.iter().map(|it| ((it.uuid, it.pid), Totals::of_guest(settings, it)));
        let guests_before = std::mem::replace(&mut self.guests, guests.collect());
        let mut counted = self.turns.next(if settings.counters { running } else { &[] });
        let (then, host_before) = self.host.replace((at, host))?;
        let seconds = at.duration_since(then).as_secs_f64();
        let rate = |total: Option<f64>| Some(total? / seconds);

        self.latest.clear();
        let (mut ran_s, mut waited_s) = (None, None);
        for (key, now) in &self.guests {
            let before = guests_before.get(key);
            let gain = now.since(before.unwrap_or(&Totals::default()));
            if let Some((ran, waited)) = gain.ran_s.zip(gain.waited_s) {
                *ran_s.get_or_insert(0.0) += ran;
                *waited_s.get_or_insert(0.0) += waited;
            }
            let counters = counted.remove(&key.0);
            let reading = GuestReading {
                seconds: before.map(|_| seconds),
                cpu_cores: rate(gain.busy_s),
                ram_used_mib: now.ram_mib,
                cpu_wait: gain.cpu_wait(),
                cpu_pressure: rate(gain.cpu_stalled_s),
                memory_pressure: rate(gain.memory_stalled_s),
                major_faults_per_s: rate(gain.major_faults),
                counters: counters.map(|it| Counters { page_faults: gain.faults, ..it }),
                ..blank(key.0)
            };
            self.latest.insert(key.0, reading);
        }

        let gain = host.since(&host_before);
        let of_guests = Totals { ran_s, waited_s, ..Totals::default() };
        let vm = |it: &GuestReading| VmSample {
            instance: it.instance,
            cpu_cores: it.cpu_cores,
            ram_used_mib: it.ram_used_mib,
        };
        Some(HostSample {
            at: Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs() as i64),
            cpu_cores: rate(gain.busy_s),
            ram_used_mib: host.ram_mib,
            signals: Signals {
                // Many kernels keep these figures for each thread and not for the whole host.
                cpu_wait: gain.cpu_wait().or(of_guests.cpu_wait()),
                cpu_pressure: rate(gain.cpu_stalled_s),
                memory_pressure: rate(gain.memory_stalled_s),
                swap_pages_per_s: rate(gain.swapped_pages),
                major_faults_per_s: rate(gain.major_faults),
                oom_kills: gain.oom_kills,
            },
            vms: self.latest.values().map(vm).collect(),
        })
    }

    pub fn latest(&self, instance: InstanceId) -> GuestReading {
        self.latest.get(&instance).cloned().unwrap_or_else(|| blank(instance))
    }
}

fn blank(instance: InstanceId) -> GuestReading {
    GuestReading {
        instance,
        cpus: Default::default(),
        left_alone: false,
        seconds: None,
        cpu_cores: None,
        ram_used_mib: None,
        cpu_wait: None,
        cpu_pressure: None,
        memory_pressure: None,
        major_faults_per_s: None,
        counters: None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::files::Tree;

    /// The files after `s` seconds of a steady load. Guests 1 to 3 are under cgroups v2, v1 and none.
    fn write(tree: &Tree, s: u64) {
        tree.put(
            "proc/stat",
            format!("cpu  {} 0 {} {} 7 0 0 0 {} 0", 300 * s, 50 * s, 900 * s, 200 * s),
        );
        tree.put("proc/meminfo", "MemTotal: 8192000 kB\nMemFree: 1 kB\nMemAvailable: 6144000 kB");
        tree.put(
            "proc/vmstat",
            format!("pswpin {s}\npswpout {}\npgmajfault {}\noom_kill 3", 2 * s, 5 * s),
        );
        let pressure =
            |us: u64| format!("some avg10=9.00 total={}\nfull avg10=0.00 total=1", us * s);
        tree.put("proc/pressure/cpu", pressure(250_000));
        let scope = "machine.slice/machine-qemu\\x2d1\\x2da.scope";
        tree.put(
            &format!("sys/fs/cgroup/{scope}/cpu.stat"),
            format!("usage_usec {}", 1_500_000 * s),
        );
        tree.put(&format!("sys/fs/cgroup/{scope}/cpu.pressure"), pressure(125_000));
        let v1 = "machine/qemu-2-b.libvirt-qemu";
        tree.put(&format!("sys/fs/cgroup/cpu,cpuacct/{v1}/cpuacct.usage"), 750_000_000 * s);
        let cgroups = [
            format!("0::/{scope}/libvirt/emulator"),
            format!("3:cpu,cpuacct:/{v1}/emulator"),
            "0::/".into(),
        ];
        for (pid, cgroup) in (1..).zip(cgroups) {
            tree.put(&format!("proc/{pid}/cgroup"), cgroup);
            tree.put(
                &format!("proc/{pid}/stat"),
                format!("{pid} (a) b) S 1 1 1 0 -1 0 9 0 {} 0 {} {}", 4 * s, 20 * s, 5 * s),
            );
            tree.put(&format!("proc/{pid}/status"), "VmRSS:\t  524288 kB");
            tree.put(
                &format!("proc/{pid}/task/9/schedstat"),
                format!("{} {} 1", 500_000_000 * s, 250_000_000 * s),
            );
        }
    }

    #[test]
    fn rates_come_from_procfs_and_either_kind_of_cgroup() {
        let tree = Tree::new();
        let (procfs, sysfs) = (tree.path("proc"), tree.path("sys"));
        let settings = Settings { procfs, sysfs, counters: false, ..Settings::default() };
        let domain = |pid| {
            let domain = format!(
                "<domain><uuid>{}</uuid><vcpu>1</vcpu></domain>",
                InstanceId::numbered(pid)
            );
            let vcpus = "<vcpus><vcpu id='0' pid='9'/></vcpus>";
            Domain::parse(&format!("<domstatus pid='{pid}'>{vcpus}{domain}</domstatus>")).unwrap()
        };
        let (mut probe, running, start) = (Probe::default(), [1, 2, 3].map(domain), Instant::now());
        let mut measure = |total_s, at_s| {
            write(&tree, total_s);
            probe.measure(&settings, &running, start + Duration::from_secs(at_s))
        };
        assert_eq!(measure(100, 0), None);
        // Totals that go back, as when a CPU goes offline, say nothing.
        assert_eq!(measure(8, 8).unwrap().cpu_cores, None);
        let sample = measure(16, 16).unwrap();

        assert_eq!((sample.cpu_cores, sample.ram_used_mib), (Some(3.5), Some(2000.0)));
        let expected = Signals {
            cpu_wait: Some(0.5),
            cpu_pressure: Some(0.25),
            memory_pressure: None,
            swap_pages_per_s: Some(3.0),
            major_faults_per_s: Some(5.0),
            oom_kills: Some(0.0),
        };
        assert_eq!(sample.signals, expected);
        let cores: Vec<_> = sample.vms.iter().map(|vm| vm.cpu_cores).collect();
        assert_eq!(cores, [1.5, 0.75, 0.25].map(Some));
        let first = probe.latest(running[0].uuid);
        let figures =
            [first.ram_used_mib, first.cpu_wait, first.cpu_pressure, first.major_faults_per_s];
        assert_eq!(figures, [512.0, 0.5, 0.125, 4.0].map(Some));
    }
}
