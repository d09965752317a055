//! A trace as the events to replay, and the volume that they add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::Invalid;
use berth_engine::capacity::Usage;
use berth_engine::ids::{ProjectId, Timestamp};
use berth_engine::size::{CpuLevel, Size};
use foldhash::HashMap;
use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand_pcg::Pcg64Mcg;

use super::Layout;
use super::replay::Peaks;
use crate::name;
use crate::trace::Lifecycle;
use crate::workload::LevelMix;

/// Draws a level for every VM, whatever it had.
pub fn assign_levels(trace: &mut Lifecycle, mix: &LevelMix, seed: u64) -> Result<(), Invalid> {
    let LevelMix(levels) = mix;
    let sold = levels.iter().all(|(level, _)| level.is_some());
    Invalid::unless(sold, "levels", "`none` needs usage samples; see `berth simulate overcommit`")?;
    mix.check()?;
    let shares = WeightedIndex::new(levels.iter().map(|(_, share)| *share));
    let shares = shares.map_err(|why| Invalid::new("levels", why.to_string()))?;
    let mut random = Pcg64Mcg::seed_from_u64(seed);
    for vm in &mut trace.vms {
        (vm.cpu_level, vm.cpu_template) = (levels[shares.sample(&mut random)].0, None);
    }
    Ok(())
}

#[derive(Clone, Debug)]
pub(crate) struct Guest {
    pub project: ProjectId,
    pub size: Arc<Size>,
    /// The loosest, if it has a template.
    pub level: CpuLevel,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub at: Timestamp,
    /// The VM's position in the trace.
    pub vm: usize,
    pub arrives: bool,
}

#[derive(Clone, Debug)]
pub struct Demand {
    /// Every VM of the trace, the skipped ones too.
    pub(crate) guests: Arc<[Guest]>,
    pub(crate) events: Arc<[Event]>,
    pub(crate) span: (Timestamp, Timestamp),
    vms: usize,
}

impl Demand {
    /// Leaves out the VMs that fit no empty host. VMs with no project share one.
    pub fn new(trace: &Lifecycle, layout: &Layout) -> Self {
        let unknown: ProjectId = name("unknown");
        let mut sizes = HashMap::default();
        let (mut guests, mut events) = (Vec::new(), Vec::new());
        for (at, vm) in trace.vms.iter().enumerate() {
            let level = vm.cpu_level.unwrap_or(CpuLevel::DEDICATED);
            let flavor = (vm.vcpus, vm.ram_mib, level, &vm.cpu_template);
            let (size, fits) = sizes.entry(flavor).or_insert_with(|| {
                let mut size = vm.size();
                size.cpu_level.get_or_insert(level);
                let fits = layout.fits_an_empty_host(&size);
                (Arc::new(size), fits)
            });
            let project = vm.project.as_ref().unwrap_or(&unknown).clone();
            let level = size.cpu_level.unwrap_or(level);
            guests.push(Guest { project, size: size.clone(), level });
            if *fits {
                events.push(Event { at: vm.start, vm: at, arrives: true });
                events.extend(vm.end.map(|end| Event { at: end, vm: at, arrives: false }));
            }
        }
        // The trace is in order of arrival. So a stable sort puts departures before the arrivals
        // of the same second, and a VM that ends as it starts leaves before the next one comes.
        events.sort_by_key(|event| event.at);
        Self::of(guests.into(), events.into(), trace.span().unwrap_or_default())
    }

    fn of(guests: Arc<[Guest]>, events: Arc<[Event]>, span: (Timestamp, Timestamp)) -> Self {
        let vms = events.iter().filter(|event| event.arrives).count();
        Self { guests, events, span, vms }
    }

    /// The VMs to place.
    pub fn len(&self) -> usize {
        self.vms
    }

    pub fn is_empty(&self) -> bool {
        self.vms == 0
    }

    pub fn skipped(&self) -> usize {
        self.guests.len() - self.vms
    }

    pub fn seconds(&self) -> i64 {
        self.span.1.seconds_since(self.span.0)
    }

    /// The demand at each level, from the strictest.
    pub fn by_level(&self) -> Vec<Self> {
        let mut levels: BTreeMap<CpuLevel, Vec<Event>> = BTreeMap::new();
        for event in self.events.iter() {
            levels.entry(self.guests[event.vm].level).or_default().push(*event);
        }
        let part = |events: Vec<Event>| Self::of(self.guests.clone(), events.into(), self.span);
        levels.into_values().map(part).collect()
    }

    /// After each event, what the VMs would use if they could be poured like water.
    pub(super) fn volumes(&self) -> impl Iterator<Item = (Timestamp, Usage)> {
        let (mut vcpus, mut ram_mib) = (BTreeMap::<CpuLevel, i64>::new(), 0);
        self.events.iter().map(move |event| {
            let (guest, step) = (&self.guests[event.vm], if event.arrives { 1 } else { -1 });
            for (level, share) in guest.size.shares() {
                *vcpus.entry(level).or_default() += step * i64::from(share.0);
            }
            ram_mib += step * i64::from(guest.size.ram_mib.0);
            let cores = vcpus.iter().map(|(level, vcpus)| *vcpus as f64 / f64::from(*level)).sum();
            (event.at, Usage { cores, ram_mib: ram_mib as f64 })
        })
    }

    /// Fewer hosts than this lack the cores or the RAM at some moment, whatever the strategy.
    pub fn lower_bound(&self, layout: &Layout) -> usize {
        layout.hosts_for(self.volumes().fold(Usage::default(), |most, (_, now)| Usage {
            cores: most.cores.max(now.cores),
            ram_mib: most.ram_mib.max(now.ram_mib),
        }))
    }

    pub(super) fn bounds_over_time(&self, layout: &Layout) -> Vec<usize> {
        let mut peaks = Peaks::new(self.span);
        self.volumes().for_each(|(at, volume)| peaks.record(at, layout.hosts_for(volume)));
        peaks.finish()
    }
}
