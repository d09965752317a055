//! From counters to the four indices (equations 8 to 16).

use std::array::from_fn;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cfa::Fit;
use super::{Distribution, dot, mean};
use crate::Invalid;
use crate::pinning::wire::GuestReading;

/// The hardware events of a [`Reading`], as `perf` names them.
pub const EVENTS: [&str; 9] = [
    "instructions",
    "cache-references",
    "branches",
    "LLC-loads",
    "LLC-stores",
    "cache-misses",
    "branch-misses",
    "LLC-load-misses",
    "LLC-store-misses",
];

/// What one workload did in one interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = CounterReading)]
pub struct Reading {
    pub busy_cores: f64,
    pub faults_per_s: Option<f64>,
    /// Counts of instructions; of cache references, branches, LLC loads and LLC stores; then of the
    /// misses of those four.
    #[schema(value_type = Vec<Option<f64>>)]
    pub events: [Option<f64>; 9],
}

impl Reading {
    /// From an agent. `None` if it has not measured the guest's CPU use. Absurd counts are left out.
    pub fn of(guest: &GuestReading) -> Option<Self> {
        let sane = |value: Option<f64>| value.filter(|value| (0.0..=1e20).contains(value));
        let (seconds, it) = (sane(guest.seconds)?, guest.counters.unwrap_or_default());
        let events = [
            it.instructions,
            it.cache_references,
            it.branches,
            it.llc_loads,
            it.llc_stores,
            it.cache_misses,
            it.branch_misses,
            it.llc_load_misses,
            it.llc_store_misses,
        ];
        Some(Self {
            busy_cores: sane(guest.cpu_cores).filter(|_| seconds >= 1e-3)?,
            faults_per_s: sane(it.page_faults).map(|faults| faults / seconds),
            events: events.map(sane),
        })
    }

    /// The logarithms of v1 to v8: four kinds of reference per instruction, then their miss rates.
    /// An event that never happened counts as half of one, since 0 has no logarithm.
    pub fn log_ratios(&self) -> [Option<f64>; 8] {
        let ran = self.events[0].is_some_and(|instructions| instructions > 0.0);
        let log = |event: usize| self.events[event].filter(|_| ran).map(|n| n.max(0.5).ln());
        from_fn(|v| Some(log(v + 1)? - log(v.saturating_sub(3))?))
    }

    /// For a reading that has every counter.
    pub fn complete(&self) -> Option<[f64; 8]> {
        self.log_ratios().into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

/// Each runs from 0 to 1, and is missing where its counters are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Indices {
    /// I1: the share of the machine's cores that are busy.
    pub cpu: f64,
    /// I2: the rank of the page fault rate.
    pub faults: Option<f64>,
    /// I3: the rank of the use of the memory hierarchy.
    pub hierarchy: Option<f64>,
    /// I4: the rank of cache misses.
    pub misses: Option<f64>,
}

impl Indices {
    /// As the regression takes them. One that was not measured counts for nothing.
    pub fn values(&self) -> [f64; 4] {
        self.measured().map(|index| index.unwrap_or(0.0))
    }

    pub(super) fn measured(&self) -> [Option<f64>; 4] {
        [Some(self.cpu), self.faults, self.hierarchy, self.misses]
    }

    pub(super) fn mean(all: &[Self]) -> Self {
        let [cpu, faults, hierarchy, misses] =
            from_fn(|k| mean(all.iter().filter_map(|each| each.measured()[k])));
        Self { cpu: cpu.unwrap_or(0.0), faults, hierarchy, misses }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IndexModel {
    /// Of the logarithms of v1 to v8.
    #[schema(value_type = Vec<f64>, min_items = 8, max_items = 8)]
    pub means: [f64; 8],
    /// The first four give I3 and the others I4. They are the entries of B that are not zero.
    #[schema(value_type = Vec<f64>, min_items = 8, max_items = 8)]
    pub weights: [f64; 8],
    /// Of page faults a second.
    pub faults: Distribution,
    pub hierarchy: Distribution,
    pub misses: Distribution,
}

/// The paper's means and weights. It gives its distributions only as pictures, so the two factors
/// are taken to be normal, with the variance of 1 that it fixes.
impl Default for IndexModel {
    fn default() -> Self {
        Self {
            means: [-6.079, -2.049, -6.448, -8.734, -2.051, -3.796, -2.083, -1.857],
            weights: [1.0, -0.06, -0.48, -0.04, 1.40, 0.05, -0.46, -0.14],
            faults: Distribution::by_magnitude(),
            hierarchy: Distribution::standard_normal(),
            misses: Distribution::standard_normal(),
        }
    }
}

impl IndexModel {
    /// Takes its distributions from these readings, and its means and weights from `fit` if there
    /// is one. What the readings do not show keeps its default.
    pub fn learn(readings: &[Reading], fit: Option<&Fit>) -> Self {
        let mut model = Self::default();
        if let Some(fit) = fit {
            (model.means, model.weights) = (fit.means, fit.weights);
        }
        let learn = |value: &dyn Fn(&Reading) -> Option<f64>, default: &Distribution| {
            let values = readings.iter().filter_map(value).collect();
            Distribution::of(values).unwrap_or_else(|| default.clone())
        };
        Self {
            faults: learn(&|reading| reading.faults_per_s, &model.faults),
            hierarchy: learn(&|reading| model.scores(reading)[0], &model.hierarchy),
            misses: learn(&|reading| model.scores(reading)[1], &model.misses),
            ..model
        }
    }

    /// The two factors' scores (equations 14 and 15).
    pub fn scores(&self, reading: &Reading) -> [Option<f64>; 2] {
        let logs = reading.log_ratios();
        [0, 4].map(|first| {
            let centred = (first..first + 4).map(|v| Some(logs[v]? - self.means[v]));
            Some(dot(&centred.collect::<Option<Vec<_>>>()?, &self.weights[first..]))
        })
    }

    pub fn indices(&self, reading: &Reading, cores: f64) -> Indices {
        let [hierarchy, misses] = self.scores(reading);
        Indices {
            cpu: (reading.busy_cores / cores.max(1.0)).clamp(0.0, 1.0),
            faults: reading.faults_per_s.map(|rate| self.faults.rank(rate)),
            hierarchy: hierarchy.map(|score| self.hierarchy.rank(score)),
            misses: misses.map(|score| self.misses.rank(score)),
        }
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        [("means", self.means), ("weights", self.weights)].iter().try_for_each(|(field, values)| {
            let sane = values.iter().all(|value| value.abs() <= 1e6);
            Invalid::unless(sane, field, "must each be from -1e6 to 1e6")
        })
    }
}
