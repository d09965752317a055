//! A VM's size, from the fields that a decision, an inventory and a what-if share.

use std::collections::BTreeMap;

use berth_engine::Invalid;
use berth_engine::exposure::PREFER_PREFIX;
use berth_engine::ids::Name;
use berth_engine::size::{CPU_LEVEL_SPEC, CPU_TEMPLATE_SPEC, CpuLevel, Size};

use crate::flavor::{self, ExtraSpecs};

pub const MOST_VCPUS: u32 = 100_000;
pub const APPLICATION_HINT: &str = "berth:application";

pub fn checked_size(
    vcpus: u32,
    ram_mib: u32,
    specs: &ExtraSpecs,
    resources: &BTreeMap<Name, u32>,
) -> Result<Size, Invalid> {
    let sane = (1..=MOST_VCPUS).contains(&vcpus);
    Invalid::unless(sane, "vcpus", format_args!("must be from 1 to {MOST_VCPUS}"))?;
    Invalid::unless(ram_mib > 0, "ram_mib", "must be at least 1")?;
    if let Some(class) = resources.keys().find(|class| flavor::is_cpu_or_ram(class.as_str())) {
        return Err(Invalid::new(format!("resources.{class}"), "belongs in `vcpus` or `ram_mib`"));
    }
    // A misspelt level would sell a VM with no guarantee as if it had one.
    let is_ours = |key: &&String| {
        key.to_ascii_lowercase().starts_with("berth:") && !key.starts_with(PREFER_PREFIX)
    };
    let known = [CPU_LEVEL_SPEC, CPU_TEMPLATE_SPEC, APPLICATION_HINT];
    if let Some(key) = specs.keys().filter(is_ours).find(|key| !known.contains(&key.as_str())) {
        let message =
            format!("Berth's extra specs are: {}, {PREFER_PREFIX}<label>", known.join(", "));
        return Err(Invalid::new(format!("extra_specs.{key}"), message));
    }
    let levels = flavor::cpu_levels(specs)?;
    let resources = resources.iter().map(|(class, n)| (class.clone(), (*n).into())).collect();
    let mut size = Size::new(vcpus, ram_mib, None).at_levels(levels).claiming(resources);
    size.numa = flavor::wants_numa(specs);
    size.huge_pages = flavor::wants_huge_pages(specs);
    if flavor::is_pinned(specs) && size.pinned_cpus() == 0 {
        // With no pinned CPUs of their own to count against, they take whole cores.
        size = size.at_levels(Some(CpuLevel::DEDICATED.into()));
    }
    Ok(size)
}
