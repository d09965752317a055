//! What a flavor's extra specs say about a VM's size.

use std::collections::BTreeMap;

use berth_engine::Invalid;
use berth_engine::size::{
    CPU_LEVEL_SPEC, CPU_TEMPLATE_SPEC, CpuLevel, CpuTemplate, PINNED_CPUS, Resources,
};

pub type ExtraSpecs = BTreeMap<String, String>;

/// A plain level is a template of one.
pub fn cpu_levels(specs: &ExtraSpecs) -> Result<Option<CpuTemplate>, Invalid> {
    let bad = |key, why: String| Invalid::new(format!("extra_specs.{key}"), why);
    match (specs.get(CPU_LEVEL_SPEC), specs.get(CPU_TEMPLATE_SPEC)) {
        (None, None) => Ok(None),
        (Some(level), None) => (level.parse::<CpuLevel>().map(|level| Some(level.into())))
            .map_err(|why| bad(CPU_LEVEL_SPEC, why.to_string())),
        (None, Some(levels)) => (levels.parse::<CpuTemplate>().map(Some))
            .map_err(|why| bad(CPU_TEMPLATE_SPEC, why.to_string())),
        _ => Err(bad(CPU_TEMPLATE_SPEC, format!("cannot be set with {CPU_LEVEL_SPEC}"))),
    }
}

/// Each of these makes Nova give the guest a NUMA topology.
pub fn wants_numa(specs: &ExtraSpecs) -> bool {
    ["hw:numa_nodes", "hw:mem_page_size"].iter().any(|key| specs.contains_key(*key))
        || specs.get("hw:cpu_policy").is_some_and(|policy| policy != "shared")
}

pub fn is_pinned(specs: &ExtraSpecs) -> bool {
    specs.get("hw:cpu_policy").is_some_and(|policy| policy == "dedicated")
}

pub fn wants_huge_pages(specs: &ExtraSpecs) -> bool {
    let small = ["small", "any", "4", "4KB"];
    specs.get("hw:mem_page_size").is_some_and(|size| !small.contains(&size.as_str()))
}

/// What a server of this flavor claims besides shared CPUs and RAM. A `resources:` spec overrides
/// the flavor's own figure, as in Nova.
pub fn resources(specs: &ExtraSpecs, vcpus: u32, disk_gb: u64) -> Resources {
    let pinned = if is_pinned(specs) { vcpus.into() } else { 0 };
    let overrides = specs.iter().filter_map(|(key, amount)| {
        Some((key.strip_prefix("resources:")?.trim(), amount.trim().parse::<u32>().ok()?.into()))
    });
    [("DISK_GB", disk_gb), (PINNED_CPUS, pinned)]
        .into_iter()
        .chain(overrides.filter(|(class, _)| !is_cpu_or_ram(class)))
        .filter_map(|(class, amount)| Some((class.parse().ok()?, amount)))
        .collect()
}

/// The two classes that a size has fields for.
pub fn is_cpu_or_ram(class: &str) -> bool {
    matches!(class, "VCPU" | "MEMORY_MB")
}

#[cfg(test)]
mod tests {
    use berth_engine::size::Size;

    use super::*;

    #[test]
    fn a_stray_space_does_not_make_cpus_another_resource() {
        let specs = [("resources:VCPU ".into(), "4".into())].into();
        assert_eq!(resources(&specs, 4, 20), resources(&ExtraSpecs::new(), 4, 20));
    }

    #[test]
    fn fuzz_extra_specs() {
        let samples = [
            "berth:cpu_level=1.5\nresources:PCPU=2\nresources:VCPU=4\nresources:CUSTOM_A=1",
            "berth:cpu_template=1,1.5,6\nhw:cpu_policy=dedicated\nresources:DISK_GB=0",
        ];
        crate::fuzz::text(&samples, |text| {
            let pairs = text.lines().filter_map(|line| line.split_once('='));
            let specs = pairs.map(|(key, value)| (key.into(), value.into())).collect();
            let named = |why: &Invalid| assert!(why.field.starts_with("extra_specs.berth:"));
            let Ok(levels) = cpu_levels(&specs).inspect_err(named) else { return false };
            let size = Size::new(4, 512, None).claiming(resources(&specs, 4, 20)).at_levels(levels);
            assert!((0.0..=4.0).contains(&size.worth()));
            assert!(!size.resources.keys().any(|class| is_cpu_or_ram(class.as_str())));
            true
        });
    }
}
