//! The two kinds of trace: when VMs came and went, and what they used meanwhile.

mod lifecycle;
mod usage;

pub use self::lifecycle::{CPU_LEVEL, CPU_TEMPLATE, Lifecycle, Vm, cpu_level};
pub use self::usage::{Sample, Series, SizeSince, Usage, UsageWriter};
use crate::DAY_S;
use crate::input::{Column, InputError, Source};

pub const MOST_VCPUS: u32 = 65_536;
/// 1 PiB. Larger figures are bytes under the wrong heading.
pub const MOST_RAM_MIB: u32 = 1 << 30;
/// 50 years. A longer trace has a stray time in it, and would take for ever to step through.
const LONGEST_SPAN_S: i64 = 50 * 365 * DAY_S;

pub const VM: Column =
    Column::required("vm", &["vm_id", "uuid", "instance", "instance_id", "vm_name"]);
pub const PROJECT: Column = Column::optional("project", &["project_id", "tenant", "tenant_id"]);
pub const VCPUS: Column = Column::required("vcpus", &["vcpu", "cpus"]);
const RAM_MIB: Column = Column::required("ram_mib", &["memory_mib", "memory_mb", "ram_mb"]);
const CPU_CORES: Column = Column::required("cpu_cores", &[]);

/// A trace of either kind, told apart by its header.
pub enum Trace {
    Lifecycle(Lifecycle),
    Usage(Usage),
}

impl Trace {
    pub fn read(path: &std::path::Path) -> Result<Self, InputError> {
        let source = Source::open(path)?;
        match source.has_column(CPU_CORES) {
            true => Usage::from_source(source).map(Self::Usage),
            false => Lifecycle::from_source(source).map(Self::Lifecycle),
        }
    }
}

/// Orders names so that `vm9` comes before `vm10`. Row order then never affects a result.
fn name_order(name: &str) -> (usize, &str) {
    (name.len(), name)
}

fn check_span(first: i64, last: i64) -> Result<(), String> {
    if last - first <= LONGEST_SPAN_S {
        return Ok(());
    }
    Err(format!("times run from {first} to {last} s, which is over 50 years; is one mistyped?"))
}
