//! This host's topology, from sysfs, and the CPUs that Nova shares among guests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_engine::pinning::{Caches, CpuSet, Machine, Topology};

use crate::files::{self, numbered, parsed};
use crate::nova_conf;
use crate::settings::Settings;

/// What Linux lets a thread run on unless it is told otherwise.
pub fn ordinary_cpus(sysfs: &Path) -> Result<CpuSet> {
    let isolated = parsed(&sysfs.join("devices/system/cpu/isolated")).unwrap_or_default();
    Ok(online(sysfs)? - isolated)
}

fn online(sysfs: &Path) -> Result<CpuSet> {
    parsed(&sysfs.join("devices/system/cpu/online"))
}

/// Reads the topology, unless `known` is still right.
pub fn read(settings: &Settings, known: Option<Topology>) -> Result<Topology> {
    let online = online(&settings.sysfs)?;
    let listed = settings
        .cpus
        .map_or_else(|| nova_conf::shared_cpus(&settings.nova_conf), |it| Ok(Some(it)))?;
    let shared = listed.map_or_else(|| ordinary_cpus(&settings.sysfs), Ok)? & online;
    let is_right = |it: &Topology| (it.machine().cpus(), it.machine().shared) == (online, shared);
    if let Some(known) = known.filter(is_right) {
        return Ok(known);
    }

    let system = settings.sysfs.join("devices/system");
    let (mut sockets, mut cores, mut caches) = (Vec::new(), Vec::new(), Caches::default());
    for cpu in online.iter() {
        let folder = system.join(format!("cpu/cpu{cpu}"));
        let note = |sets: &mut Vec<CpuSet>, file: PathBuf| {
            if !sets.iter().any(|set| set.contains(cpu)) {
                sets.push(parsed::<CpuSet>(&file)? & online);
            }
            anyhow::Ok(())
        };
        note(&mut sockets, folder.join("topology/core_siblings_list"))?;
        note(&mut cores, folder.join("topology/thread_siblings_list"))?;
        for (_, cache) in numbered(&folder.join("cache"), "index") {
            let kind: String = parsed(&cache.join("type")).unwrap_or_default();
            let at = match parsed(&cache.join("level")).unwrap_or(0_usize) {
                1 => usize::from(kind == "Instruction"),
                level @ (2 | 3) => level,
                _ => continue,
            };
            note(&mut caches[at], cache.join("shared_cpu_list"))?;
        }
    }

    // A node may have memory and no CPUs, and a kernel may know of no nodes.
    let (mut nodes, mut rows, mut columns) = (Vec::new(), Vec::new(), Vec::new());
    for (at, (_, node)) in numbered(&system.join("node"), "node").into_iter().enumerate() {
        let cpus = parsed::<CpuSet>(&node.join("cpulist"))? & online;
        if !cpus.is_empty() {
            let row = files::read(&node.join("distance"))?;
            rows.push(row.split_whitespace().map_while(|it| it.parse().ok()).collect::<Vec<u32>>());
            nodes.push(cpus);
            columns.push(at);
        }
    }
    let between = |row: &Vec<u32>| columns.iter().filter_map(|at| row.get(*at)).copied().collect();
    let nodes = if nodes.is_empty() { vec![online] } else { nodes };
    let machine = Machine { shared, sockets, nodes, cores };
    Topology::new(machine, &caches, rows.iter().map(between).collect())
        .with_context(|| format!("cannot use the topology in {}", system.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Tree;

    /// Two sockets of four two-thread cores, two cores to an L3, and a node with memory alone.
    fn server() -> (Tree, Settings) {
        let tree = Tree::new();
        tree.put("devices/system/cpu/online", "0-15");
        for cpu in 0..16 {
            let cores = |n: usize| {
                let first = cpu % 8 / n * n;
                (first..first + n).flat_map(|core| [core, core + 8]).collect::<CpuSet>()
            };
            let at = format!("devices/system/cpu/cpu{cpu}");
            tree.put(&format!("{at}/topology/thread_siblings_list"), cores(1));
            tree.put(&format!("{at}/topology/core_siblings_list"), cores(4));
            let caches =
                [(1, "Data", 1), (1, "Instruction", 1), (2, "Unified", 1), (3, "Unified", 2)];
            for (index, (level, kind, width)) in caches.into_iter().enumerate() {
                tree.put(&format!("{at}/cache/index{index}/level"), level);
                tree.put(&format!("{at}/cache/index{index}/type"), kind);
                tree.put(&format!("{at}/cache/index{index}/shared_cpu_list"), cores(width));
            }
        }
        let nodes = [("0-3,8-11", "10 50 32"), ("", "50 10 50"), ("4-7,12-15", "32 50 10")];
        for (n, (cpus, distances)) in nodes.into_iter().enumerate() {
            tree.put(&format!("devices/system/node/node{n}/cpulist"), cpus);
            tree.put(&format!("devices/system/node/node{n}/distance"), distances);
        }
        let nova_conf = vec![tree.put("nova.conf", "")];
        let settings = Settings { sysfs: tree.path(""), nova_conf, ..Settings::default() };
        (tree, settings)
    }

    #[test]
    fn distances_follow_the_caches_and_then_the_nodes() {
        let (_tree, settings) = server();
        let topology = read(&settings, None).unwrap();
        assert_eq!([0, 8, 1, 2, 4].map(|cpu| topology.distance(0, cpu)), [0, 10, 40, 60, 92]);
    }

    #[test]
    fn the_shared_cpus_are_nova_s() {
        let (tree, mut settings) = server();
        let mut known = None;
        for (conf, shared) in [
            ("[compute]\n#cpu_shared_set = 1", "0-15"),
            ("[compute]\r\ncpu_shared_set = \"2-99,^8\"\r", "2-7,9-15"),
            ("[compute]\ncpu_shared_set: 1,\n  3\n[other]\ncpu_shared_set = 5", "1,3"),
            ("[compute]\ncpu_dedicated_set = 2-15", ""),
            ("[DEFAULT]\nvcpu_pin_set = 4-7\n[compute]\ncpu_shared_set = 0", "4-7"),
        ] {
            tree.put("nova.conf", conf);
            let topology = read(&settings, known).unwrap();
            assert_eq!(topology.machine().shared.to_string(), shared, "{conf}");
            known = Some(topology);
        }
        tree.put("nova.conf.d/cpus.conf", "[DEFAULT]\nvcpu_pin_set =");
        settings.nova_conf.push(tree.path("nova.conf.d"));
        assert_eq!(read(&settings, None).unwrap().machine().shared.to_string(), "0");

        settings.nova_conf.push(tree.path("missing.conf"));
        assert!(format!("{:#}", read(&settings, None).unwrap_err()).contains("missing.conf"));
    }

    #[test]
    fn fuzz_sysfs() {
        let (tree, settings) = server();
        let names = [
            "cpu/online",
            "cpu/cpu0/topology/thread_siblings_list",
            "cpu/cpu0/cache/index3/level",
            "node/node0/cpulist",
            "node/node0/distance",
        ];
        crate::fuzz::text(&["0-15\n0,8\n3\n0-3,8-11\n10 50 32"], |text| {
            for (name, line) in names.iter().zip(text.lines().chain([""; 5])) {
                tree.put(&format!("devices/system/{name}"), line);
            }
            let Ok(topology) = read(&settings, None) else { return false };
            let cpus = topology.machine().shared;
            assert!(cpus.iter().zip(cpus.iter().skip(1)).all(|(a, b)| topology.distance(a, b) > 0));
            true
        });
    }
}
