//! Reads the XML that `lstopo` writes, in the formats of hwloc 1 to 3.

use anyhow::{Context, Result, ensure};
use berth_engine::pinning::{Caches, CpuSet, Machine, Topology};
use roxmltree::{Document, Node, ParsingOptions};

/// The parser recurses, and no machine nests a tenth as deep.
const DEEPEST: i32 = 200;

pub fn read(xml: &str, shared: Option<CpuSet>) -> Result<Topology> {
    let mut depth = 0;
    for tag in xml.split('<').skip(1).filter(|tag| !tag.starts_with(['?', '!'])) {
        let is_empty = tag.trim_end().ends_with("/>");
        depth += if tag.starts_with('/') { -1 } else { i32::from(!is_empty) };
        ensure!(depth <= DEEPEST, "nests more than {DEEPEST} deep");
    }
    // Each use of one is expanded in memory.
    ensure!(!xml.contains("<!ENTITY"), "declares an XML entity, which lstopo never does");
    // The file was decoded already, whatever its declaration says.
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options)?;
    let objects = |kinds: &'static [&str]| {
        let is_wanted = |node: &Node| node.attribute("type").is_some_and(|it| kinds.contains(&it));
        document.descendants().filter(move |node| node.has_tag_name("object") && is_wanted(node))
    };
    let threads: Vec<CpuSet> = objects(&["PU"]).map(cpus).collect::<Result<_>>()?;
    let all = CpuSet::union(threads.iter().copied());
    ensure!(!all.is_empty(), "lists no CPUs; make it with `lstopo FILE.xml`");

    // Memory-only nodes have no CPUs, or repeat those of the node that they hang beside.
    let units = |kinds| {
        let (mut seen, mut units) = (CpuSet::default(), Vec::new());
        for object in objects(kinds) {
            let set = cpus(object)? & all;
            if !set.is_empty() && !set.meets(seen) {
                seen |= set;
                units.push((object.attribute("os_index"), set));
            }
        }
        anyhow::Ok(units)
    };
    let sets = |kinds, otherwise: &[CpuSet]| {
        let found: Vec<CpuSet> = units(kinds)?.into_iter().map(|(_, set)| set).collect();
        anyhow::Ok(if found.is_empty() { otherwise.to_vec() } else { found })
    };
    let mut caches = Caches::default();
    for cache in objects(&["L1Cache", "L1iCache", "L2Cache", "L3Cache", "Cache"]) {
        let at = match cache.attribute("depth") {
            Some("1") => usize::from(cache.attribute("cache_type") == Some("2")),
            Some("2") => 2,
            Some("3") => 3,
            _ => continue,
        };
        caches[at].push(cpus(cache)?);
    }
    let shared = shared.unwrap_or(all);
    ensure!(all.covers(shared), "has no CPU {}", shared - all);
    let machine = Machine {
        shared,
        sockets: sets(&["Package", "Socket"], &[all])?,
        nodes: sets(&["NUMANode"], &[all])?,
        cores: sets(&["Core"], &threads)?,
    };
    let nodes: Vec<_> = units(&["NUMANode"])?.into_iter().filter_map(|(index, _)| index).collect();
    Ok(Topology::new(machine, &caches, numa_distances(&document, &nodes).unwrap_or_default())?)
}

/// A mask in 32-bit words from the highest, such as `0x000000ff,,0x0000ff00`.
fn cpus(object: Node) -> Result<CpuSet> {
    let line = || format!("line {}", object.document().text_pos_at(object.range().start).row);
    let mut set = CpuSet::default();
    for (at, word) in object.attribute("cpuset").unwrap_or_default().rsplit(',').enumerate() {
        let digits = if word.is_empty() { "0" } else { word.trim_start_matches("0x") };
        let bits = u32::from_str_radix(digits, 16);
        let bits = bits.with_context(|| format!("{}: the cpuset is not a mask", line()))?;
        for cpu in (0..32).filter(|bit| bits >> bit & 1 == 1).map(|bit| at * 32 + bit) {
            ensure!(cpu < CpuSet::LIMIT, "{}: CPU {cpu} is past the limit of 1023", line());
            set.insert(cpu);
        }
    }
    Ok(set)
}

fn numa_distances(document: &Document, nodes: &[&str]) -> Option<Vec<Vec<u32>>> {
    let table = document.descendants().find(|node| {
        node.has_tag_name("distances2")
            && node.attribute("type") == Some("NUMANode")
            && node.attribute("name").is_none_or(|name| name == "NUMALatency")
    })?;
    let words = |tag: &'static str| -> Vec<&str> {
        let parts = table.children().filter(|node| node.has_tag_name(tag));
        parts.filter_map(|node| node.text()).flat_map(str::split_whitespace).collect()
    };
    let (indexes, values) = (words("indexes"), words("u64values"));
    let at = |node: &str| indexes.iter().position(|index| *index == node);
    let between = |from, to| values.get(at(from)? * indexes.len() + at(to)?)?.parse().ok();
    nodes.iter().map(|from| nodes.iter().map(|to| between(from, to)).collect()).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::fuzz;

    /// Two sockets of two-thread cores, numbered as Linux does, with four cores to an L3.
    pub fn epyc(cores: usize) -> String {
        let object = |kind: &str, first: usize, width: usize, more: &str, inside: String| {
            let set: CpuSet = (first..first + width).flat_map(|at| [at, at + cores]).collect();
            element(kind, set, more, inside)
        };
        let core = |at: usize| {
            let threads =
                [at, at + cores].map(|it| element("PU", [it].into_iter().collect(), "", "".into()));
            let core = object("Core", at, 1, "", threads.concat());
            object("L2Cache", at, 1, "depth='2'", object("L1Cache", at, 1, "depth='1'", core))
        };
        let l3 = |at| object("L3Cache", at, 4, "depth='3'", (at..at + 4).map(core).collect());
        let socket = |n: usize| {
            let (at, width) = (n * cores / 2, cores / 2);
            let node = object("NUMANode", at, width, &format!("os_index='{n}'"), String::new());
            let caches: String = (at..at + width).step_by(4).map(l3).collect();
            object("Package", at, width, "", node + &caches)
        };
        format!(
            "<?xml version='1.0'?><!DOCTYPE topology SYSTEM 'hwloc2.dtd'><topology>{}{}
             <distances2 type='NUMANode'><indexes>0 1</indexes>
             <u64values>10 32 </u64values><u64values>32 10</u64values></distances2></topology>",
            socket(0),
            socket(1)
        )
    }

    fn element(kind: &str, set: CpuSet, more: &str, inside: String) -> String {
        let word = |at: usize| {
            let bits: u32 =
                set.iter().filter(|cpu| cpu / 32 == at).map(|cpu| 1 << (cpu % 32)).sum();
            if bits == 0 { String::new() } else { format!("{bits:#010x}") }
        };
        let mask: Vec<String> = (0..8).rev().map(word).collect();
        format!("<object type='{kind}' cpuset='{}' {more}>{inside}</object>\n", mask.join(","))
    }

    #[test]
    fn an_epyc_7662_has_the_distances_that_slackvm_publishes() {
        let topology = read(&epyc(128), None).unwrap();
        for from in [0, 77, 255] {
            let count =
                |distance| (0..256).filter(|to| topology.distance(from, *to) == distance).count();
            assert_eq!([10, 40, 60, 92].map(count), [1, 6, 120, 128]);
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        let pu = |mask: &str| format!("<topology>\n<object type='PU' cpuset='{mask}'/></topology>");
        for (xml, cause) in [
            ("<topology/>".to_owned(), "lists no CPUs"),
            (pu("0xzz"), "line 2: the cpuset"),
            (pu(&format!("0x1{}", ",".repeat(32))), "past the limit"),
            ("<a>".repeat(100_000), "nests more than"),
        ] {
            let error = format!("{:#}", read(&xml, None).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn entities_are_refused_since_they_can_multiply_a_file() {
        let xml = epyc(8).replace("'hwloc2.dtd'", "'hwloc2.dtd' [<!ENTITY a 'b'>]");
        assert!(read(&xml, None).is_err_and(|error| error.to_string().contains("entity")));
    }

    #[test]
    fn fuzz_topologies() {
        fuzz::text(&[epyc(8)], |xml| {
            let Ok(topology) = read(xml, None) else { return false };
            let cpus = topology.machine().cpus();
            let first = cpus.iter().next().unwrap();
            assert!(cpus.iter().all(|cpu| (topology.distance(first, cpu) == 0) == (cpu == first)));
            true
        });
    }
}
