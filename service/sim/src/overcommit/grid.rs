//! A usage trace as 5-minute means.

use std::sync::Arc;

use berth_engine::Invalid;
use berth_engine::ids::{Name, Timestamp};
use berth_engine::oversell::Resource;
use berth_engine::size::Size;

use super::{STEP_S, STEPS_A_DAY};
use crate::trace::{Sample, Series, Usage};

const MOST_DAYS: usize = 1000;
/// About 2 GB.
const MOST_MEANS: usize = 250_000_000;

#[derive(Clone, Debug)]
pub(super) struct Vm {
    pub name: Name,
    /// The largest that it ever had. Where the trace gives no RAM, it takes none.
    pub size: Arc<Size>,
    /// The step of its first sample, or `None` if it is short and replays from its admission.
    pub first: Option<usize>,
    /// From its first sample to the end of its last.
    pub seconds: i64,
    /// Cores and MiB, step by step. The second is empty if the trace records no use of RAM.
    pub used: [Vec<f32>; 2],
}

#[derive(Clone, Debug)]
pub struct Grid {
    pub(super) vms: Vec<Vm>,
    pub(super) start: Timestamp,
    pub(super) steps: usize,
    pub(super) resources: &'static [Resource],
}

impl Grid {
    pub fn new(usage: &Usage) -> Result<Self, Invalid> {
        let (start, end) = usage.span().ok_or_else(|| Invalid::new("trace", "has no samples"))?;
        let span = end.seconds_since(start);
        let steps = (span / STEP_S) as usize + 1;
        let message = format_args!("spans over {MOST_DAYS} days; are its times in seconds?");
        Invalid::unless(steps <= MOST_DAYS * STEPS_A_DAY, "trace", message)?;
        let length = |vm: &Series| vm.span().1.seconds_since(vm.span().0);
        let means: i64 = usage.vms.iter().map(|vm| length(vm) / STEP_S + 1).sum();
        let message = format_args!("has over {MOST_MEANS} 5-minute means; use part of it");
        Invalid::unless(means as usize <= MOST_MEANS, "trace", message)?;

        let samples = || usage.vms.iter().flat_map(|vm| &vm.samples);
        let message = "gives no value of cpu_cores";
        Invalid::unless(samples().any(|sample| sample.cpu_cores().is_some()), "trace", message)?;
        let has_ram = samples().any(|sample| sample.ram_used_mib().is_some());
        let period = sampling_period(usage);
        let vms = usage.vms.iter().map(|series| {
            let (vcpus, ram_mib) = series.largest_size();
            let size = Size { vcpus, ram_mib: ram_mib.unwrap_or_default(), ..Size::default() };
            let first = series.span().0.seconds_since(start) / STEP_S;
            let short = 2 * length(series) < span;
            let from = if short { series.span().0 } else { Timestamp(start.0 + first * STEP_S) };
            let cpu = resample(series, from, Sample::cpu_cores, size.vcpus.0);
            let ram = has_ram.then(|| resample(series, from, Sample::ram_used_mib, size.ram_mib.0));
            let whole = cpu.len() as i64 * STEP_S;
            Vm {
                name: series.name.clone(),
                first: (!short).then_some(first as usize),
                seconds: if short { whole.min(length(series) + period) } else { whole },
                used: [cpu, ram.unwrap_or_default()],
                size: Arc::new(size),
            }
        });
        let resources = if has_ram { &Resource::BOTH[..] } else { &[Resource::Cpu] };
        Ok(Self { vms: vms.collect(), start, steps, resources })
    }

    pub fn vms(&self) -> usize {
        self.vms.len()
    }

    pub fn days(&self) -> f64 {
        self.steps as f64 / STEPS_A_DAY as f64
    }
}

/// The median time between a VM's first two samples.
fn sampling_period(usage: &Usage) -> i64 {
    let gap = |vm: &Series| Some(vm.samples.get(1)?.time.seconds_since(vm.samples[0].time));
    let mut gaps: Vec<i64> = usage.vms.iter().filter_map(gap).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied().unwrap_or(STEP_S)
}

/// A gap keeps the value before it. A VM with no values at all is taken to use its whole `size`.
fn resample(
    vm: &Series,
    from: Timestamp,
    value: fn(&Sample) -> Option<f32>,
    size: u32,
) -> Vec<f32> {
    let step = |time: Timestamp| (time.seconds_since(from) / STEP_S) as usize;
    let mut sums = vec![(0.0, 0.0); step(vm.span().1) + 1];
    for sample in &vm.samples {
        if let Some(used) = value(sample) {
            let (sum, count) = &mut sums[step(sample.time)];
            (*sum, *count) = (*sum + used, *count + 1.0);
        }
    }
    let mut last = vm.samples.iter().find_map(value).unwrap_or(size as f32);
    let mean = |(sum, count): (f32, f32)| {
        if count > 0.0 {
            last = sum / count;
        }
        last
    };
    sums.into_iter().map(mean).collect()
}
