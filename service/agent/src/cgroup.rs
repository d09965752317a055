//! The cgroup that libvirt makes for each guest, in either version.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use crate::files;
use crate::settings::Settings;

/// The folder of the cgroup that libvirt made for this guest alone. v2 names no controller.
pub fn own_cgroup(cgroups: &str, root: &Path, controller: &str) -> Option<PathBuf> {
    cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').find(|name| *name == controller)?;
        let is_guests =
            |name: &str| name.starts_with("machine-qemu") || name.ends_with(".libvirt-qemu");
        let depth = path.split('/').position(is_guests)?;
        let own = Path::new(controllers).join(path.split('/').take(depth + 1).collect::<PathBuf>());
        // One outside the agent's cgroup namespace is written with `..`, and is not under `root`.
        own.components().all(|part| matches!(part, Component::Normal(_))).then(|| root.join(own))
    })
}

/// Every thread in the cgroup of the guest that `pid` runs, and in those below it.
pub fn threads(settings: &Settings, pid: i32) -> BTreeSet<i32> {
    let cgroups = files::read(&settings.procfs.join(format!("{pid}/cgroup"))).unwrap_or_default();
    let (root, mut threads) = (settings.sysfs.join("fs/cgroup"), BTreeSet::new());
    for (controller, list) in [("", "cgroup.threads"), ("cpuacct", "tasks")] {
        let mut folders: Vec<PathBuf> =
            own_cgroup(&cgroups, &root, controller).into_iter().collect();
        while let Some(folder) = folders.pop() {
            let listed = files::read(&folder.join(list)).unwrap_or_default();
            // A thread of another pid namespace shows as 0, which would mean the agent itself.
            threads.extend(listed.lines().flat_map(str::parse::<i32>).filter(|id| *id > 0));
            let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
            let below = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(below.map(|it| it.path()));
        }
    }
    threads
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Tree;

    #[test]
    fn only_a_guest_s_own_cgroup_adds_threads() {
        let tree = Tree::new();
        let (v2, v1) = ("machine.slice/machine-qemu-1.scope", "machine/qemu-2-b.libvirt-qemu");
        tree.put("1/cgroup", format!("0::/{v2}/libvirt/emulator"));
        tree.put(&format!("fs/cgroup/{v2}/libvirt/emulator/cgroup.threads"), "1\n0\n7");
        tree.put(&format!("fs/cgroup/{v2}/libvirt/vcpu0/cgroup.threads"), 8);
        tree.put("2/cgroup", format!("3:cpu,cpuacct:/{v1}/emulator"));
        tree.put(&format!("fs/cgroup/cpu,cpuacct/{v1}/emulator/tasks"), 9);
        tree.put("3/cgroup", "0::/user.slice");
        tree.put("fs/cgroup/user.slice/cgroup.threads", 5);
        let settings =
            Settings { procfs: tree.path(""), sysfs: tree.path(""), ..Settings::default() };
        let of = |pid| Vec::from_iter(threads(&settings, pid));
        assert_eq!([of(1), of(2), of(3)], [vec![1, 7, 8], vec![9], vec![]]);
    }

    #[test]
    fn a_cgroup_outside_the_agent_s_namespace_is_not_looked_for() {
        assert_eq!(own_cgroup("0::/../../machine-qemu-1.scope", Path::new("/cg"), ""), None);
    }

    #[test]
    fn fuzz_cgroup_lists() {
        let list = "3:cpu,cpuacct:/machine/qemu-2-b.libvirt-qemu/emulator\n0::/a/machine-qemu-1/b";
        crate::fuzz::text(&[list], |text| {
            let found = ["", "cpuacct"].map(|name| own_cgroup(text, Path::new("/cg"), name));
            for folder in found.iter().flatten() {
                assert!(folder.starts_with("/cg") && folder.iter().all(|part| part != ".."));
            }
            found.iter().all(Option::is_some)
        });
    }
}
