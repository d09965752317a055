//! The flavors that this cloud really runs. They are counted from its VMs and not from its
//! history, so every replica learns the same, and a restart forgets nothing.

use std::collections::BTreeMap;

use crate::capacity::{Free, Usage};
use crate::size::{CpuLevel, Mib, Size, Vcpus};

/// Only the weightiest count, so that a score takes a fixed time.
const MOST_FLAVORS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Flavor(Vcpus, Mib, Option<CpuLevel>);

impl Flavor {
    fn of(size: &Size) -> Self {
        Self(size.vcpus, size.ram_mib, size.mean_level())
    }

    fn cores(self) -> f64 {
        f64::from(self.0) / self.2.map_or(1.0, f64::from)
    }

    /// Its cores, or the cores that go with its RAM if those are more.
    fn volume(self, cores_per_mib: f64) -> f64 {
        self.cores().max(f64::from(self.1) * cores_per_mib)
    }
}

/// How many VMs there are of each flavor.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flavors(BTreeMap<Flavor, u32>);

impl Flavors {
    /// Pinned flavors are left out: they take none of the shared cores.
    pub fn count(&mut self, size: &Size, step: i32) {
        if size.vcpus.0 > 0 && size.ram_mib.0 > 0 {
            let count = self.0.entry(Flavor::of(size)).or_default();
            *count = count.strict_add_signed(step);
            if *count == 0 {
                self.0.remove(&Flavor::of(size));
            }
        }
    }

    /// The mix as a `newcomer` finds it, on a fleet with this much hardware.
    pub fn mix(&self, newcomer: &Size, hardware: Usage) -> Mix {
        let cores_per_mib = hardware.cores / hardware.ram_mib.max(1.0);
        // The root gives a say to flavors that are rare and large, which need holes kept for them.
        let weighed = |(flavor, count): (&Flavor, &u32)| {
            (f64::from(*count).sqrt() * flavor.volume(cores_per_mib), *flavor)
        };
        let mut flavors: Vec<(f64, Flavor)> = self.0.iter().map(weighed).collect();
        if flavors.len() > MOST_FLAVORS {
            flavors.select_nth_unstable_by(MOST_FLAVORS, |a, b| b.0.total_cmp(&a.0));
            flavors.truncate(MOST_FLAVORS);
        }
        let total: f64 = flavors.iter().map(|(weight, _)| weight).sum();
        let unit = Flavor::of(newcomer).volume(cores_per_mib).max(1e-3);
        let mut mix = Mix::default();
        for (at, (weight, flavor)) in flavors.into_iter().enumerate() {
            let oversold = flavor.2.is_some_and(|level| level != CpuLevel::DEDICATED);
            mix.per_core[at] = (1.0 / flavor.cores()) as f32;
            mix.per_mib[at] = 1.0 / flavor.1.0 as f32;
            mix.oversold_vcpus[at] = if oversold { flavor.0.0 as f32 } else { 0.0 };
            mix.worth[at] = (weight / total * flavor.volume(cores_per_mib) / unit) as f32;
        }
        mix
    }
}

type Lanes = [f32; MOST_FLAVORS];

/// One lane for each flavor, laid out for the compiler to vectorise.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mix {
    per_core: Lanes,
    per_mib: Lanes,
    /// 0 for a flavor that is not sold from an oversold pool.
    oversold_vcpus: Lanes,
    worth: Lanes,
}

impl Mix {
    /// How many more VMs of one flavor fit.
    #[inline(always)]
    fn fitting(&self, at: usize, free: Free) -> f32 {
        /// A sum this large has no fraction, and unlike `floor` needs no recent instruction set.
        const WHOLE: f32 = 12_582_912.0;
        let vcpus = self.oversold_vcpus[at];
        let pooled = if vcpus <= free.largest_pool { free.pooled_cores } else { 0.0 };
        let cores = if vcpus > 0.0 { pooled } else { free.cores };
        let (by_cpu, by_ram) = (cores * self.per_core[at], free.ram_mib * self.per_mib[at]);
        let fit = if by_cpu < by_ram { by_cpu } else { by_ram };
        (fit - 0.4999 + WHOLE) - WHOLE
    }

    /// The room that the flavors lose, averaged over them, as a multiple of the newcomer's volume.
    #[inline]
    pub fn loss(&self, before: Free, after: Free) -> f64 {
        let mut lost = Lanes::default();
        for (at, lost) in lost.iter_mut().enumerate() {
            *lost = (self.fitting(at, before) - self.fitting(at, after)) * self.worth[at];
        }
        let mut sums = [0.0; 4];
        for four in lost.as_chunks::<4>().0 {
            sums = std::array::from_fn(|at| sums[at] + four[at]);
        }
        f64::from((sums[0] + sums[2]) + (sums[1] + sums[3]))
    }
}
