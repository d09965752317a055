//! What it is like to run on one host, as last measured, and what that means for a newcomer.

use std::array::from_fn;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::slowdown::SlowdownModel;
use super::{Indices, Reading, dot};
use crate::decide::Request;
use crate::fleet::{Fleet, HostState};
use crate::ids::{InstanceId, Name, Timestamp};
use crate::oversell::{HostSample, Signal, Signals};

/// The run-queue wait that guests did not notice (thesis, 4.2.3).
pub(super) const UNNOTICED: f64 = 0.1;
/// A measurement says nothing of a host after this long.
const LIFE_S: i64 = 900;
/// The time constant that keeps one spike from turning VMs away.
const SMOOTHING_S: f64 = 300.0;
/// A smaller change is not worth a write.
const STEP: f64 = 0.02;
/// Of a host's cores. It keeps an idle VM from dividing by zero.
const LEAST_SHARE: f64 = 1e-4;
/// What an index is taken to be where nothing has measured it: they are ranks.
const MEDIAN: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expiring<T> {
    pub value: T,
    pub until: Timestamp,
}

impl<T: Copy> Expiring<T> {
    pub fn measured(value: T, at: Timestamp) -> Self {
        Self { value, until: Timestamp(at.0 + LIFE_S) }
    }

    pub fn at(&self, now: Timestamp) -> Option<T> {
        (now < self.until).then_some(self.value)
    }
}

/// How much the host's tasks are held up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Contention {
    /// 0.25 is 25%.
    pub slowdown: f64,
    /// What showed most of it.
    pub signal: Signal,
}

impl Contention {
    /// Run-queue wait over run time is a slowdown as it stands. Pressure is not, so it is scaled to
    /// meet the wait where each becomes a sign of overload.
    fn of(signals: &Signals) -> Option<Self> {
        let (Signals { cpu_wait, cpu_pressure, memory_pressure, .. }, limits) =
            (*signals, Signals::THRESHOLDS);
        let scaled = |signal, value: Option<f64>, limit: Option<f64>| {
            Some(Self { slowdown: (UNNOTICED * value? / limit?).min(10.0), signal })
        };
        let cpu = scaled(Signal::CpuWait, cpu_wait, limits.cpu_wait).or(scaled(
            Signal::CpuPressure,
            cpu_pressure,
            limits.cpu_pressure,
        ));
        let memory = scaled(Signal::MemoryPressure, memory_pressure, limits.memory_pressure);
        memory.into_iter().chain(cpu).max_by(|a, b| a.slowdown.total_cmp(&b.slowdown))
    }
}

/// One host's contention, averaged over its recent samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct Smoothed(Option<(Timestamp, Contention)>);

impl Smoothed {
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// A sample that is no later than the last is left out. The first counts as a minute after calm.
    pub fn observe(&mut self, sample: &HostSample) {
        let Some(new) = Contention::of(&sample.signals) else { return };
        let (then, old) =
            self.0.unwrap_or((Timestamp(sample.at.0 - 60), Contention { slowdown: 0.0, ..new }));
        let elapsed = sample.at.seconds_since(then);
        if elapsed > 0 {
            let kept = (-elapsed as f64 / SMOOTHING_S).exp();
            let (past, present) = (kept * old.slowdown, (1.0 - kept) * new.slowdown);
            let signal = if new.slowdown > UNNOTICED { new.signal } else { old.signal };
            self.0 = Some((sample.at, Contention { slowdown: past + present, signal }));
        }
    }

    /// `None` for a calm host, which needs no record.
    pub fn worth_recording(&self, tolerance: f64) -> Option<Expiring<Contention>> {
        let (at, contention) = self.0.filter(|(_, known)| known.slowdown > tolerance)?;
        Some(Expiring::measured(contention, at))
    }
}

/// What a host's VMs do to others and would suffer from them, by their counters. Each counts by
/// the share of the host's cores that it keeps busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pressure {
    /// The sums of their shares, and of their I2 to I4.
    #[schema(value_type = Vec<f64>)]
    pub indices: [f64; 4],
    /// Their models' coefficients for a neighbour's I1 to I4.
    #[schema(value_type = Vec<f64>)]
    pub sensitivity: [f64; 4],
}

/// A workload's indices for each core that it keeps busy.
fn per_core(indices: &Indices) -> [f64; 4] {
    Indices { cpu: 1.0, ..*indices }.measured().map(|index| index.unwrap_or(MEDIAN))
}

impl Pressure {
    /// `None` unless the policy predicts, and some VM here has hardware counters.
    pub fn of(fleet: &Fleet, host: &HostState, guests: &[(InstanceId, Reading)]) -> Option<Self> {
        let policy = &fleet.policy().interference;
        let single = policy.slowdown.filter(|_| policy.predict)?;
        guests.iter().find(|(_, reading)| reading.events[0].is_some())?;
        let model = policy.indices.clone().unwrap_or_default();
        let mut sum = Self::default();
        for (id, reading) in guests {
            let indices = model.indices(reading, host.host.cores.into());
            let project = fleet.instance(*id).map(|vm| &vm.belonging.project);
            let own = project.and_then(|project| fleet.profiles.of_project(project)?.slowdown);
            sum.add(indices.cpu, &indices, &own.unwrap_or(single));
        }
        Some(sum)
    }

    /// The VMs as the one neighbour that a model takes: their ranks' mean, by busy cores.
    pub fn as_neighbour(&self, model: &SlowdownModel) -> [f64; 4] {
        // Demand past the host's cores must not thin its noise out.
        let busy = self.indices[0].min(1.0).max(model.neighbour_cpu).max(LEAST_SHARE);
        from_fn(|k| if k == 0 { self.indices[0] } else { self.indices[k] / busy })
    }

    /// Counts in a VM that keeps this share of the host's cores busy.
    pub fn add(&mut self, share: f64, indices: &Indices, model: &SlowdownModel) {
        self.indices = from_fn(|k| self.indices[k] + share * per_core(indices)[k]);
        self.sensitivity = from_fn(|k| self.sensitivity[k] + share * model.neighbour[k]);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Climate {
    pub contention: Option<Expiring<Contention>>,
    pub pressure: Option<Expiring<Pressure>>,
}

impl Climate {
    pub fn contention_at(&self, now: Timestamp) -> Option<Contention> {
        self.contention?.at(now)
    }

    pub fn pressure_at(&self, now: Timestamp) -> Option<Pressure> {
        self.pressure?.at(now)
    }

    /// Whether it differs enough from what is stored, or that will expire soon enough, to store it.
    pub fn supersedes(&self, stored: &Self) -> bool {
        fn differs<T, const N: usize>(
            pair: [Option<Expiring<T>>; 2],
            figures: impl Fn(T) -> [f64; N],
        ) -> bool {
            let [Some(new), Some(old)] = pair else { return pair.iter().any(Option::is_some) };
            let mut changes = figures(new.value).into_iter().zip(figures(old.value));
            new.until.seconds_since(old.until) > LIFE_S / 2
                || changes.any(|(new, old)| (new - old).abs() > STEP)
        }
        let pressures = [self.pressure, stored.pressure];
        differs([self.contention, stored.contention], |it| [it.slowdown])
            || differs(pressures, |it| it.indices)
            || differs(pressures, |it| it.sensitivity)
    }
}

/// The VM being placed, while the policy predicts.
#[derive(Clone, Debug)]
pub(crate) struct Guest {
    pub profile: Option<Name>,
    indices: Indices,
    model: SlowdownModel,
    busy_cores: f64,
    single: SlowdownModel,
}

impl Guest {
    pub fn of(fleet: &Fleet, request: &Request) -> Option<Self> {
        let policy = &fleet.policy().interference;
        let single = policy.slowdown.filter(|_| policy.predict)?;
        let attached = fleet.profiles.of(request);
        let vcpus = f64::from(request.size.vcpus) + request.size.pinned_cpus() as f64;
        let busy = |attached: &super::profile::Attached| {
            attached.mean.cpu * f64::from(fleet.profiles.all[&attached.name].series.cores)
        };
        Some(Self {
            profile: attached.map(|attached| attached.name.clone()),
            indices: attached.map(|attached| attached.mean).unwrap_or_default(),
            model: attached.and_then(|attached| attached.slowdown).unwrap_or(single),
            single,
            busy_cores: attached.map_or(MEDIAN * vcpus, busy).min(vcpus),
        })
    }

    /// The slowdown that it would suffer, and the time that it would cost the others as a share of
    /// its own. `unseen` VMs are on their way here, and are taken to be like it.
    pub fn slowdowns(&self, host: &HostState, mut pressure: Pressure, unseen: u32) -> (f64, f64) {
        let share = (self.busy_cores / f64::from(host.host.cores).max(1.0)).max(LEAST_SHARE);
        pressure.add(f64::from(unseen) * share, &self.indices, &self.model);
        let beside = |others| self.model.slowdown(&self.indices.values(), &others);
        let suffered = beside(pressure.as_neighbour(&self.model)) - beside([0.0; 4]);
        let mut joined = pressure;
        joined.add(share, &self.indices, &self.model);
        let [before, after] = [pressure, joined].map(|it| it.as_neighbour(&self.single));
        let worse: [f64; 4] = from_fn(|k| (after[k] - before[k]).max(0.0));
        (suffered, dot(&pressure.sensitivity, &worse) / share)
    }
}
