//! The lifecycle trace: one row for each VM, with its size, its arrival and its departure.

use std::io::{self, Write};
use std::path::Path;

use berth_engine::ids::{Name, ProjectId, Timestamp};
use berth_engine::size::{CpuLevel, CpuTemplate, Mib, Size, Vcpus};

use super::{MOST_RAM_MIB, MOST_VCPUS, PROJECT, RAM_MIB, VCPUS, VM, check_span, name_order};
use crate::input::{Column, Field, InputError, Seen, Source, Table};
use crate::output::{guarded, io_error};

pub const CPU_LEVEL: Column = Column::optional("cpu_level", &["berth:cpu_level"]);
pub const CPU_TEMPLATE: Column = Column::optional("cpu_template", &["berth:cpu_template"]);
const COLUMNS: [Column; 9] = [
    VM,
    PROJECT,
    VCPUS,
    RAM_MIB,
    Column::required("start_s", &["start", "start_time", "created_at", "launched_at"]),
    Column::required("end_s", &["end", "end_time", "deleted_at", "terminated_at"]),
    CPU_LEVEL,
    Column::optional("batch", &[]),
    CPU_TEMPLATE,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vm {
    pub name: Name,
    pub project: Option<ProjectId>,
    pub vcpus: Vcpus,
    pub ram_mib: Mib,
    pub cpu_level: Option<CpuLevel>,
    /// It overrides `cpu_level`.
    pub cpu_template: Option<CpuTemplate>,
    pub start: Timestamp,
    /// Never before `start`, but it may equal it. `None` for a VM that outlives the trace.
    pub end: Option<Timestamp>,
    /// Shared by VMs that one tenant launched together.
    pub batch: Option<Name>,
}

impl Vm {
    pub fn size(&self) -> Size {
        let size = Size::new(self.vcpus.0, self.ram_mib.0, self.cpu_level);
        if self.cpu_template.is_some() { size.at_levels(self.cpu_template.clone()) } else { size }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lifecycle {
    /// By start, then by name.
    pub vms: Vec<Vm>,
}

impl Lifecycle {
    pub const MOST_VMS: usize = 20_000_000;

    pub fn new(mut vms: Vec<Vm>) -> Self {
        vms.sort_by(|a, b| {
            (a.start, name_order(a.name.as_str())).cmp(&(b.start, name_order(b.name.as_str())))
        });
        Self { vms }
    }

    /// The first arrival, and the last arrival or departure.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let last = self.vms.iter().map(|vm| vm.end.unwrap_or(vm.start)).max()?;
        Some((self.vms[0].start, last))
    }

    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::from_source(Source::open(path)?)
    }

    pub fn from_source(source: Source) -> Result<Self, InputError> {
        let (mut table, [name, project, vcpus, ram_mib, start, end, level, batch, template]) =
            Table::new(source, COLUMNS)?;
        let mut vms = Vec::new();
        let mut seen = Seen::default();
        while table.next_row()? {
            let vm = Vm {
                name: table.need(name, Table::parsed)?,
                project: table.parsed_if_known(project)?,
                vcpus: Vcpus(table.need(vcpus, |t, f| t.whole(f, 1..=MOST_VCPUS))?),
                ram_mib: Mib(table.need(ram_mib, |t, f| t.whole(f, 1..=MOST_RAM_MIB))?),
                cpu_level: cpu_level(&table, level)?,
                cpu_template: table.parsed_if_known(template)?,
                start: table.need(start, Table::time)?,
                end: table.time(end)?,
                batch: table.parsed_if_known(batch)?,
            };
            if vm.end.is_some_and(|end| end < vm.start) {
                return Err(table.bad(end, "before the VM's start; leave it empty if it runs on"));
            }
            table.once("VM", &vm.name, &mut seen)?;
            if vms.len() == Self::MOST_VMS {
                return Err(table.error(format!("a trace holds {} VMs at most", Self::MOST_VMS)));
            }
            vms.push(vm);
        }
        let trace = Self::new(vms);
        let (first, last) = trace.span().ok_or_else(|| table.error_at(None, "has no VMs"))?;
        check_span(first.0, last.0).map_err(|cause| table.error_at(None, cause))?;
        Ok(trace)
    }

    /// Writes CSV. The optional columns are there only if some VM has a value for them.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut wanted = [true; COLUMNS.len()];
        wanted[6] = self.vms.iter().any(|vm| vm.cpu_level.is_some());
        wanted[7] = self.vms.iter().any(|vm| vm.batch.is_some());
        wanted[8] = self.vms.iter().any(|vm| vm.cpu_template.is_some());
        let mut out = csv::Writer::from_writer(out);
        let mut write = |row: [&str; COLUMNS.len()]| {
            let cells = row.iter().zip(wanted).filter_map(|(cell, on)| on.then_some(cell));
            out.write_record(cells).map_err(io_error)
        };
        write(COLUMNS.map(|column| column.name))?;
        for vm in &self.vms {
            write([
                &guarded(vm.name.as_str()),
                &guarded(vm.project.as_ref().map_or("", ProjectId::as_str)),
                &vm.vcpus.0.to_string(),
                &vm.ram_mib.0.to_string(),
                &vm.start.0.to_string(),
                &vm.end.map(|end| end.0.to_string()).unwrap_or_default(),
                &vm.cpu_level.map(|level| level.to_string()).unwrap_or_default(),
                &guarded(vm.batch.as_ref().map_or("", Name::as_str)),
                &vm.cpu_template.as_ref().map(ToString::to_string).unwrap_or_default(),
            ])?;
        }
        out.flush()
    }
}

/// A level is written `3` or `3:1`.
pub fn cpu_level(table: &Table, field: Field) -> Result<Option<CpuLevel>, InputError> {
    let level = match table.known(field)?.and_then(|text| text.strip_suffix(":1")) {
        Some(ratio) => Some(ratio.parse()),
        None => table.number(field, 1.0..=1000.0)?.map(CpuLevel::try_from),
    };
    level.transpose().map_err(|cause| table.bad(field, cause))
}
