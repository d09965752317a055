//! The usage trace: samples of what each VM used, kept as one compact series for each VM.

use std::io::{self, Write};
use std::path::Path;

use berth_engine::ids::{Name, Timestamp};
use berth_engine::size::{Mib, Vcpus};
use foldhash::{HashMap, HashMapExt};

use super::{CPU_CORES, MOST_RAM_MIB, MOST_VCPUS, RAM_MIB, VCPUS, VM, check_span, name_order};
use crate::input::{Column, InputError, Source, Table, quoted};
use crate::output::guarded;

const COLUMNS: [Column; 6] = [
    VM,
    Column::required("time_s", &["time", "timestamp"]),
    VCPUS,
    RAM_MIB,
    CPU_CORES,
    Column::optional("ram_used_mib", &["ram_used_mb", "memory_used_mib", "memory_used_mb"]),
];

/// What one VM used at one time, in 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub time: Timestamp,
    cpu_cores: f32,
    ram_used_mib: f32,
}

/// Use is never negative, so this can stand for a value that the trace lacks.
const UNKNOWN: f32 = -1.0;

impl Sample {
    pub fn new(time: Timestamp, cpu_cores: Option<f32>, ram_used_mib: Option<f32>) -> Self {
        let [cpu_cores, ram_used_mib] = [cpu_cores, ram_used_mib].map(|v| v.unwrap_or(UNKNOWN));
        Self { time, cpu_cores, ram_used_mib }
    }

    /// As recorded, which in real traces can exceed the VM's vCPUs.
    #[inline]
    pub fn cpu_cores(&self) -> Option<f32> {
        Some(self.cpu_cores).filter(|cores| *cores >= 0.0)
    }

    #[inline]
    pub fn ram_used_mib(&self) -> Option<f32> {
        Some(self.ram_used_mib).filter(|mib| *mib >= 0.0)
    }
}

/// A VM's size from some time on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeSince {
    pub since: Timestamp,
    pub vcpus: Vcpus,
    /// `None` where the trace records CPU only.
    pub ram_mib: Option<Mib>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: Name,
    /// Never empty. The first dates from the first sample, and each later one is a resize.
    pub sizes: Vec<SizeSince>,
    /// Never empty, in order of time and one for each time. Gaps and drift are as recorded.
    pub samples: Vec<Sample>,
}

/// A row as read: a sample, then vCPUs and MiB, which are 0 where unknown.
type Row = (Sample, u32, u32);

impl Series {
    /// The times of the first and last samples.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        (self.samples[0].time, self.samples[self.samples.len() - 1].time)
    }

    pub fn size_at(&self, time: Timestamp) -> SizeSince {
        self.sizes[self.sizes.partition_point(|size| size.since <= time).saturating_sub(1)]
    }

    /// The most vCPUs and the most RAM that the VM ever had.
    pub fn largest_size(&self) -> (Vcpus, Option<Mib>) {
        let widen =
            |(v, r): (Vcpus, Option<Mib>), s: &SizeSince| (v.max(s.vcpus), r.max(s.ram_mib));
        self.sizes.iter().fold((Vcpus(0), None), widen)
    }

    /// `None` if no row gives the VM's vCPUs.
    fn from_rows(name: Name, mut rows: Vec<Row>) -> Option<Self> {
        // Of two rows for one time the busier stands, whichever came first.
        rows.sort_by(|(a, a_vcpus, a_ram), (b, b_vcpus, b_ram)| {
            a.time.cmp(&b.time).then_with(|| {
                (b.cpu_cores.total_cmp(&a.cpu_cores))
                    .then(b.ram_used_mib.total_cmp(&a.ram_used_mib))
                    .then((b_vcpus, b_ram).cmp(&(a_vcpus, a_ram)))
            })
        });
        rows.dedup_by_key(|(sample, ..)| sample.time);
        let mut size = SizeSince {
            since: rows[0].0.time,
            vcpus: rows.iter().find(|row| row.1 > 0).map(|row| Vcpus(row.1))?,
            ram_mib: rows.iter().find(|row| row.2 > 0).map(|row| Mib(row.2)),
        };
        let mut sizes = vec![size];
        for &(sample, vcpus, ram_mib) in &rows {
            let vcpus = if vcpus > 0 { Vcpus(vcpus) } else { size.vcpus };
            let ram_mib = if ram_mib > 0 { Some(Mib(ram_mib)) } else { size.ram_mib };
            if (vcpus, ram_mib) != (size.vcpus, size.ram_mib) {
                size = SizeSince { since: sample.time, vcpus, ram_mib };
                sizes.push(size);
            }
        }
        Some(Self { name, sizes, samples: rows.iter().map(|row| row.0).collect() })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// By name.
    pub vms: Vec<Series>,
}

impl Usage {
    pub fn new(mut vms: Vec<Series>) -> Self {
        vms.sort_by(|a, b| name_order(a.name.as_str()).cmp(&name_order(b.name.as_str())));
        Self { vms }
    }

    /// The times of the first and last samples of any VM.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        self.vms.iter().map(Series::span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::from_source(Source::open(path)?)
    }

    pub fn from_source(source: Source) -> Result<Self, InputError> {
        let (mut table, [vm, time, vcpus, ram_mib, cpu_cores, ram_used]) =
            Table::new(source, COLUMNS)?;
        let mut positions: HashMap<String, usize> = HashMap::new();
        let mut read: Vec<(Name, u64, Vec<Row>)> = Vec::new();
        while table.next_row()? {
            let name = table.text(vm)?.unwrap_or_default();
            let position = match positions.get(name) {
                Some(position) => *position,
                None => {
                    read.push((table.need(vm, Table::parsed)?, table.line(), Vec::new()));
                    positions.insert(name.to_owned(), read.len() - 1);
                    read.len() - 1
                }
            };
            let sample = Sample::new(
                table.need(time, Table::time)?,
                table.number(cpu_cores, 0.0..=MOST_VCPUS.into())?.map(|n| n as f32),
                table.number(ram_used, 0.0..=MOST_RAM_MIB.into())?.map(|n| n as f32),
            );
            let vcpus = table.whole(vcpus, 0..=MOST_VCPUS)?.unwrap_or(0);
            let ram_mib = table.whole(ram_mib, 0..=MOST_RAM_MIB)?.unwrap_or(0);
            read[position].2.push((sample, vcpus, ram_mib));
        }
        let series = read.into_iter().map(|(name, line, rows)| {
            Series::from_rows(name.clone(), rows).ok_or_else(|| {
                let name = quoted(name.as_str());
                table.error_at(Some(line), format!("no row of VM {name} gives its vcpus"))
            })
        });
        let trace = Self::new(series.collect::<Result<_, _>>()?);
        let (first, last) = trace.span().ok_or_else(|| table.error_at(None, "has no samples"))?;
        check_span(first.0, last.0).map_err(|cause| table.error_at(None, cause))?;
        Ok(trace)
    }

    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut writer = UsageWriter::new(out)?;
        self.vms.iter().try_for_each(|series| writer.write(series))?;
        writer.finish()
    }
}

/// Writes a usage trace one VM at a time, so that it need not fit in memory.
pub struct UsageWriter<W: Write>(csv::Writer<W>);

impl<W: Write> UsageWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut out = csv::Writer::from_writer(out);
        out.write_record(COLUMNS.map(|column| column.name))?;
        Ok(Self(out))
    }

    pub fn write(&mut self, series: &Series) -> io::Result<()> {
        let name = guarded(series.name.as_str());
        for sample in &series.samples {
            let SizeSince { vcpus, ram_mib, .. } = series.size_at(sample.time);
            let used = (sample.cpu_cores(), sample.ram_used_mib());
            self.0.serialize((&name, sample.time, vcpus, ram_mib, used))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}
