//! Threads' CPU affinity. It lives in the kernel alone, so libvirt and Nova never see it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use berth_engine::pinning::CpuSet;
use nix::errno::Errno;
use nix::sched::{self, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::files::{self, numbered};

/// `None` for a thread that has ended.
pub fn get(thread: i32) -> Option<CpuSet> {
    let mask = sched_getaffinity(Pid::from_raw(thread)).ok()?;
    // Asking for each of 1,024 CPUs is most of a cycle's cost, and most hosts have far fewer.
    let mut rest = mask;
    let mut cpus = CpuSet::default();
    for cpu in (0..CpuSet::LIMIT).filter(|cpu| mask.is_set(*cpu) == Ok(true)) {
        cpus.insert(cpu);
        if rest.unset(cpu).is_err() || rest == sched::CpuSet::new() {
            break;
        }
    }
    Some(cpus)
}

/// A thread that has ended is no error.
pub fn set(thread: i32, cpus: CpuSet) -> Result<()> {
    let mut mask = sched::CpuSet::new();
    cpus.iter().try_for_each(|cpu| mask.set(cpu))?;
    match sched_setaffinity(Pid::from_raw(thread), &mask) {
        Err(Errno::ESRCH) => Ok(()),
        outcome => outcome.with_context(|| format!("cannot pin thread {thread} to {cpus}")),
    }
}

/// Like [`set`], but the kernel must grant all of `cpus`. A cgroup silently keeps some back.
pub fn set_exactly(thread: i32, cpus: CpuSet) -> Result<()> {
    set(thread, cpus)?;
    let granted = get(thread).unwrap_or(cpus);
    ensure!(granted.covers(cpus), "thread {thread} got CPUs {granted} in place of {cpus}");
    Ok(())
}

pub fn threads_of(procfs: &Path, pid: i32) -> impl Iterator<Item = i32> + use<> {
    numbered(&procfs.join(format!("{pid}/task")), "").into_iter().map(|(thread, _)| thread)
}

/// Kernel threads that work for one QEMU, by its pid: its timer, and before Linux 6.4 its vhost
/// workers. Any user can name a process so, but only kernel threads have parent 2.
pub fn kernel_helpers(procfs: &Path) -> BTreeMap<i32, Vec<i32>> {
    let mut helpers = BTreeMap::<i32, Vec<i32>>::new();
    for (thread, folder) in numbered(procfs, "") {
        let name = files::read(&folder.join("comm")).unwrap_or_default();
        let owner = name.strip_prefix("vhost-").or(name.strip_prefix("kvm-pit/"));
        if let Some(owner) = owner.and_then(|pid| pid.trim().parse().ok())
            && files::read(&folder.join("status"))
                .is_ok_and(|it| files::numbers(&it, "PPid:") == [2.0])
        {
            helpers.entry(owner).or_default().push(thread);
        }
    }
    helpers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Tree;

    #[test]
    fn a_guest_s_kernel_threads_are_found_and_impostors_are_not() {
        let tree = Tree::new();
        for (pid, name, parent) in [(7, "vhost-5", 2), (8, "kvm-pit/5", 2), (9, "vhost-5", 1)] {
            tree.put(&format!("{pid}/comm"), name);
            tree.put(&format!("{pid}/status"), format!("PPid:\t{parent}"));
        }
        assert_eq!(kernel_helpers(&tree.path("")), [(5, vec![7, 8])].into());
    }
}
