//! The kernel's running totals, for the host and for one guest.

use std::collections::BTreeSet;
use std::path::Path;

use crate::cgroup::own_cgroup;
use crate::files::{self, count, numbers};
use crate::libvirt::Domain;
use crate::settings::Settings;

/// USER_HZ, which is part of the kernel's interface.
pub const TICKS_A_SECOND: f64 = 100.0;
/// The wait of a guest that hardly ran is noise: each wake-up waits a little.
const LEAST_RUN_S: f64 = 0.01;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub busy_s: Option<f64>,
    pub ran_s: Option<f64>,
    pub waited_s: Option<f64>,
    pub cpu_stalled_s: Option<f64>,
    pub memory_stalled_s: Option<f64>,
    pub faults: Option<f64>,
    pub major_faults: Option<f64>,
    pub swapped_pages: Option<f64>,
    pub oom_kills: Option<f64>,
    /// Not a total, but what is in use now.
    pub ram_mib: Option<f64>,
}

fn text(folder: &Path, name: &str) -> String {
    files::read(&folder.join(name)).unwrap_or_default()
}

fn first(text: &str, key: &str) -> Option<f64> {
    numbers(text, key).first().copied()
}

fn stalled_s(folder: &Path, name: &str) -> Option<f64> {
    let text = text(folder, name);
    Some(count(text.lines().next()?.split_once("total=")?.1)? / 1e6)
}

/// From the text of `/proc/stat`. Guests' time is part of the user time.
pub fn host_busy_s(stat: &str) -> Option<f64> {
    let [user, nice, system, _idle, _iowait, irq, softirq, ..] = numbers(stat, "cpu")[..] else {
        return None;
    };
    Some((user + nice + system + irq + softirq) / TICKS_A_SECOND)
}

/// The sums of two neighbouring columns of nanoseconds, in seconds.
fn ran_and_waited_s<'a>(lines: impl Iterator<Item = &'a str>, at: usize) -> Option<(f64, f64)> {
    let pairs = lines.filter_map(|line| {
        let mut seconds = line.split(' ').skip(at).map(|ns| Some(count(ns)? / 1e9));
        Some((seconds.next()??, seconds.next()??))
    });
    pairs.reduce(|a, b| (a.0 + b.0, a.1 + b.1))
}

impl Totals {
    pub fn of_host(settings: &Settings) -> Self {
        let proc = &settings.procfs;
        let [memory, vm, queues] = ["meminfo", "vmstat", "schedstat"].map(|name| text(proc, name));
        let cpus = queues.lines().filter(|line| line.starts_with("cpu"));
        let (ran_s, waited_s) = ran_and_waited_s(cpus, 7).unzip();
        let ram_kib = first(&memory, "MemTotal:").zip(first(&memory, "MemAvailable:"));
        Self {
            busy_s: host_busy_s(&text(proc, "stat")),
            ran_s,
            waited_s,
            cpu_stalled_s: stalled_s(proc, "pressure/cpu"),
            memory_stalled_s: stalled_s(proc, "pressure/memory"),
            faults: None,
            major_faults: first(&vm, "pgmajfault"),
            swapped_pages: first(&vm, "pswpin").zip(first(&vm, "pswpout")).map(|(a, b)| a + b),
            oom_kills: first(&vm, "oom_kill"),
            ram_mib: ram_kib.map(|(all, available)| (all - available).max(0.0) / 1024.0),
        }
    }

    pub fn of_guest(settings: &Settings, domain: &Domain) -> Self {
        let proc = settings.procfs.join(domain.pid.to_string());
        let stat = text(&proc, "stat");
        // Numbered as in proc(5). The name, which is the second, may have spaces and brackets.
        let field = |n: usize| count(stat.rsplit_once(')')?.1.split_whitespace().nth(n - 3)?);
        let sum = |a, b| field(a).zip(field(b)).map(|(a, b)| a + b);
        let threads: BTreeSet<i32> = domain.threads.iter().map(|(_, thread)| *thread).collect();
        let queues: Vec<_> =
            threads.iter().map(|it| text(&proc, &format!("task/{it}/schedstat"))).collect();
        let (ran_s, waited_s) = ran_and_waited_s(queues.iter().map(String::as_str), 0).unzip();

        // Its cgroup also has the kernel threads that work for it.
        let (cgroups, root) = (text(&proc, "cgroup"), settings.sysfs.join("fs/cgroup"));
        let v2 = own_cgroup(&cgroups, &root, "");
        let v2_busy_s =
            v2.as_ref().and_then(|it| Some(first(&text(it, "cpu.stat"), "usage_usec")? / 1e6));
        let v1_busy_s = || {
            let v1 = own_cgroup(&cgroups, &root, "cpuacct")?;
            Some(count(&text(&v1, "cpuacct.usage"))? / 1e9)
        };
        Self {
            busy_s: v2_busy_s.or_else(v1_busy_s).or_else(|| Some(sum(14, 15)? / TICKS_A_SECOND)),
            ran_s,
            waited_s,
            cpu_stalled_s: v2.as_ref().and_then(|it| stalled_s(it, "cpu.pressure")),
            memory_stalled_s: v2.as_ref().and_then(|it| stalled_s(it, "memory.pressure")),
            faults: sum(10, 12),
            major_faults: field(12),
            ram_mib: first(&text(&proc, "status"), "VmRSS:").map(|kib| kib / 1024.0),
            ..Self::default()
        }
    }

    /// A total that has gone back says nothing.
    pub fn since(&self, before: &Self) -> Self {
        let gain =
            |of: fn(&Self) -> Option<f64>| Some(of(self)? - of(before)?).filter(|it| *it >= 0.0);
        Self {
            busy_s: gain(|it| it.busy_s),
            ran_s: gain(|it| it.ran_s),
            waited_s: gain(|it| it.waited_s),
            cpu_stalled_s: gain(|it| it.cpu_stalled_s),
            memory_stalled_s: gain(|it| it.memory_stalled_s),
            faults: gain(|it| it.faults),
            major_faults: gain(|it| it.major_faults),
            swapped_pages: gain(|it| it.swapped_pages),
            oom_kills: gain(|it| it.oom_kills),
            ram_mib: self.ram_mib,
        }
    }

    pub fn cpu_wait(&self) -> Option<f64> {
        Some(self.waited_s? / self.ran_s.filter(|ran| *ran >= LEAST_RUN_S)?)
    }
}

#[cfg(test)]
mod tests {
    use berth_engine::ids::InstanceId;

    use super::*;
    use crate::files::Tree;

    #[test]
    fn a_column_that_is_no_count_does_not_shift_the_others() {
        assert_eq!(host_busy_s("cpu 100 0 100 900 0 0 0 0"), Some(2.0));
        assert_eq!(host_busy_s("cpu 100 ? 100 900 0 0 0 0"), None);
    }

    #[test]
    fn fuzz_procfs() {
        let files = [
            ("stat", "cpu  300 0 50 900 7 0 0 0"),
            ("meminfo", "MemTotal: 8192 kB\nMemAvailable: 6144 kB"),
            ("vmstat", "pswpin 1\npswpout 2\npgmajfault 5\noom_kill 3"),
            ("schedstat", "cpu0 0 0 0 0 0 0 500 250 1"),
            ("pressure/cpu", "some avg10=9.00 total=25"),
            ("1/stat", "1 (a) b) S 1 1 1 0 -1 0 9 0 4 0 20 5"),
            ("1/status", "VmRSS:\t 512 kB"),
            ("1/task/9/schedstat", "500 250 1"),
        ];
        let (tree, uuid) = (Tree::new(), InstanceId::numbered(1));
        let settings =
            Settings { procfs: tree.path(""), sysfs: tree.path(""), ..Settings::default() };
        let xml = format!("<domain><uuid>{uuid}</uuid><vcpu>1</vcpu></domain>");
        let mut domain = Domain::parse(&xml).unwrap();
        (domain.pid, domain.threads) = (1, vec![(0, 9)]);
        crate::fuzz::text(&[files.map(|(_, text)| text).join("%")], |text| {
            for ((name, _), text) in files.iter().zip(text.split('%').chain([""; 8])) {
                tree.put(name, text);
            }
            [Totals::of_host(&settings), Totals::of_guest(&settings, &domain)].iter().all(|it| {
                let times = [it.busy_s, it.ran_s, it.waited_s, it.cpu_stalled_s, it.cpu_wait()];
                let counts =
                    [it.faults, it.major_faults, it.swapped_pages, it.oom_kills, it.ram_mib];
                let mut all = times.into_iter().chain(counts).flatten();
                assert!(all.all(|value| value.is_finite() && value >= 0.0), "{it:?}");
                it.busy_s.and(it.ran_s).and(it.ram_mib).is_some()
            })
        });
    }
}
