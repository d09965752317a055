//! `berth-agent guest`: inside a VM with a template, keeps online only as many vCPUs as the load
//! needs, from the first, so that it runs on the strongest (thesis, 5.3.1).

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::files::{self, numbered, numbers};
use crate::probe::{TICKS_A_SECOND, host_busy_s};

const TICK: Duration = Duration::from_millis(200);
/// The thesis adds a vCPU when those online are this busy.
const BUSY: f64 = 0.8;
/// Taking a CPU offline stalls the guest for a moment, so it waits for a lull of this many ticks.
const CALM_TICKS: u32 = 25;

#[derive(clap::Args)]
pub struct Arguments {
    /// Never have fewer vCPUs online than this
    #[arg(long, value_name = "N", default_value_t = 1)]
    keep: usize,
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    procfs: PathBuf,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let mut vcpus = Vcpus::open(&arguments)?;
    let read = || {
        let stat = files::read(&arguments.procfs.join("stat"))?;
        let busy_s = host_busy_s(&stat).context("/proc/stat has no CPU times")?;
        // Time that the hypervisor gave to others was wanted too.
        let stolen_s = numbers(&stat, "cpu").get(7).map_or(0.0, |ticks| ticks / TICKS_A_SECOND);
        // This process is one of those that run.
        let runnable = numbers(&stat, "procs_running").first().map_or(0.0, |all| all - 1.0);
        anyhow::Ok((Instant::now(), busy_s + stolen_s, runnable as usize))
    };
    let (mut then, mut before, _) = read()?;
    loop {
        tokio::time::sleep(TICK).await;
        let (now, wanted_s, runnable) = read()?;
        vcpus.follow((wanted_s - before) / (now - then).as_secs_f64(), runnable)?;
        (then, before) = (now, wanted_s);
    }
}

/// Dropping it brings every vCPU online.
struct Vcpus {
    /// The `online` files of those that may be switched, from the strongest.
    switches: Vec<PathBuf>,
    always_on: usize,
    online: usize,
    /// How long fewer would have done, and the most that were needed in that time.
    lull: (u32, usize),
}

impl Vcpus {
    fn open(arguments: &Arguments) -> Result<Self> {
        let folder = arguments.sysfs.join("devices/system/cpu");
        let all = numbered(&folder, "cpu");
        ensure!(!all.is_empty(), "{} lists no CPUs", folder.display());
        let files = all.iter().skip(arguments.keep.max(1)).map(|(_, cpu)| cpu.join("online"));
        let switches: Vec<_> = files.filter(|file| file.exists()).collect();
        let always_on = all.len() - switches.len();
        // A helper that was killed may have left any of them offline.
        let mut vcpus = Self { switches, always_on, online: always_on, lull: (0, 0) };
        vcpus.set(all.len())?;
        Ok(vcpus)
    }

    fn follow(&mut self, busy_cores: f64, runnable: usize) -> Result<()> {
        let needed = (busy_cores / BUSY) as usize + 1;
        if needed < self.online {
            self.lull = (self.lull.0 + 1, self.lull.1.max(needed));
            if self.lull.0 < CALM_TICKS {
                return Ok(());
            }
        }
        let (_, most_in_lull) = std::mem::take(&mut self.lull);
        // A queue says how many more are wanted, which saves adding them one tick at a time.
        let queued = if needed > self.online { runnable } else { 0 };
        self.set(needed.max(most_in_lull).max(queued))
    }

    fn set(&mut self, wanted: usize) -> Result<()> {
        let wanted = wanted.clamp(self.always_on, self.always_on + self.switches.len());
        while self.online != wanted {
            let grows = wanted > self.online;
            let switch = &self.switches[self.online - self.always_on - usize::from(!grows)];
            fs::write(switch, if grows { "1" } else { "0" })
                .with_context(|| format!("cannot write {}", switch.display()))?;
            self.online = if grows { self.online + 1 } else { self.online - 1 };
        }
        Ok(())
    }
}

impl Drop for Vcpus {
    fn drop(&mut self) {
        if let Err(error) = self.set(usize::MAX) {
            tracing::error!("{error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Tree;

    #[test]
    fn the_weakest_vcpus_are_online_only_while_the_load_needs_them() {
        let tree = Tree::new();
        tree.put("devices/system/cpu/cpu0/uevent", "");
        tree.put("devices/system/cpu/cpufreq/online", "");
        let switches: Vec<_> =
            (1..12).map(|n| tree.put(&format!("devices/system/cpu/cpu{n}/online"), 0)).collect();
        let online = || -> String { switches.iter().map(|it| files::read(it).unwrap()).collect() };
        let arguments = Arguments { keep: 1, sysfs: tree.path(""), procfs: tree.path("") };
        let mut vcpus = Vcpus::open(&arguments).unwrap();
        let mut after = |ticks, busy_cores, runnable| {
            (0..ticks).for_each(|_| vcpus.follow(busy_cores, runnable).unwrap());
            online()
        };

        assert_eq!(after(CALM_TICKS - 1, 0.1, 0), "11111111111");
        assert_eq!(after(1, 0.1, 0), "00000000000");
        assert_eq!(after(1, 0.79, 5), "00000000000");
        assert_eq!(after(1, 0.9, 1), "10000000000");
        assert_eq!(after(1, 2.0, 10), "11111111100");
        assert_eq!(after(1, 2.0, 2), "11111111100");
        assert_eq!(after(CALM_TICKS - 1, 0.1, 0), "11000000000");
        drop(vcpus);
        assert_eq!(online(), "11111111111");
    }
}
