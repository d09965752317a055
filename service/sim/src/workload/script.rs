//! Writes a lifecycle trace as a bash script of `openstack` commands.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::trace::Lifecycle;

const FUNCTIONS: &str = include_str!("replay.sh");

/// A name is the only text that reaches the script. Keeping it to characters that mean nothing to
/// a shell, and that every Nova accepts, leaves nothing to quote.
fn plain(name: &str) -> String {
    const LONGEST: usize = 40;
    let keep = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    name.chars().take(LONGEST).map(keep).collect()
}

pub fn write_script(trace: &Lifecycle, mut out: impl Write) -> io::Result<()> {
    out.write_all(FUNCTIONS.as_bytes())?;
    let mut flavors = BTreeMap::new();
    let mut steps = Vec::new();
    for (number, vm) in trace.vms.iter().enumerate() {
        let (size, next) = ((vm.vcpus.0, vm.ram_mib.0, vm.cpu_level), flavors.len());
        let flavor = *flavors.entry(size).or_insert(next);
        steps.push((vm.start, format!("boot {number} {flavor} {}", plain(vm.name.as_str()))));
        steps.extend(vm.end.map(|end| (end, format!("delete {number}"))));
    }
    for ((vcpus, ram_mib, level), number) in flavors {
        let level = level.map(|level| format!(" {level}")).unwrap_or_default();
        writeln!(out, "flavor {number} {vcpus} {ram_mib}{level}")?;
    }
    // Stable, so that older VMs make room before others come, and none leaves before it boots.
    steps.sort_by_key(|(time, _)| *time);
    for moment in steps.chunk_by(|a, b| a.0 == b.0) {
        writeln!(out, "at {}", moment[0].0.seconds_since(steps[0].0))?;
        moment.iter().try_for_each(|(_, step)| writeln!(out, "{step}"))?;
    }
    writeln!(out, "finish")
}
