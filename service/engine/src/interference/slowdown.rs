//! How much longer a workload takes beside another (equations 18 to 26). A slowdown of 1 is none.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Series, dot, mean, nnls};
use crate::Invalid;

/// Equation 19. Each list has a coefficient for I1 to I4.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SlowdownModel {
    pub intercept: f64,
    #[schema(value_type = Vec<f64>, min_items = 4, max_items = 4)]
    pub own: [f64; 4],
    #[schema(value_type = Vec<f64>, min_items = 4, max_items = 4)]
    pub neighbour: [f64; 4],
    /// The mean I1 of the neighbours that it was fitted to. Less busy ones count in proportion.
    #[serde(default = "whole_machine")]
    pub neighbour_cpu: f64,
}

fn whole_machine() -> f64 {
    1.0
}

/// One interval of a run beside a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Observation {
    pub own: [f64; 4],
    pub neighbour: [f64; 4],
    pub slowdown: f64,
}

/// The other workload of a pair.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour<'a> {
    pub series: &'a Series,
    /// How long it has run when the first one starts.
    pub head_start_s: f64,
    /// It starts again whenever it ends, as a benchmark or a service does.
    pub repeats: bool,
}

impl Neighbour<'_> {
    /// `None` once it has ended.
    pub fn at(&self, seconds: f64) -> Option<[f64; 4]> {
        // The end of a run belongs to that run, whatever rounding says.
        let (length, at) =
            (self.series.duration_s(), (seconds + self.head_start_s) * (1.0 - 1e-12));
        (self.repeats || at <= length).then(|| self.series.at(at % length))
    }
}

impl SlowdownModel {
    /// One that ignores the workload's own indices.
    pub fn new(intercept: f64, neighbour: [f64; 4]) -> Self {
        Self { intercept, own: [0.0; 4], neighbour, neighbour_cpu: whole_machine() }
    }

    pub fn fit(observations: &[Observation]) -> Self {
        let row = |&Observation { own: [a, b, c, d], neighbour: [e, f, g, h], slowdown }| {
            ([1.0, a, b, c, d, e, f, g, h], slowdown)
        };
        let [intercept, a, b, c, d, e, f, g, h] =
            nnls(&observations.iter().map(row).collect::<Vec<_>>());
        let neighbour_cpu = mean(observations.iter().map(|it| it.neighbour[0])).unwrap_or(1.0);
        Self { intercept, own: [a, b, c, d], neighbour: [e, f, g, h], neighbour_cpu }
    }

    /// A neighbour speeds nobody up, so it is at least 1.
    pub fn slowdown(&self, own: &[f64; 4], neighbour: &[f64; 4]) -> f64 {
        (self.intercept + dot(&self.own, own) + dot(&self.neighbour, neighbour)).max(1.0)
    }

    /// For each interval of `own` (equation 20).
    pub fn slowdowns(&self, own: &Series, neighbour: Neighbour) -> impl Iterator<Item = f64> {
        own.samples.iter().zip(1..).map(move |(sample, n)| {
            let beside = neighbour.at(f64::from(n) * own.period_s);
            beside.map_or(1.0, |beside| self.slowdown(&sample.values(), &beside))
        })
    }

    /// Equation 22.
    pub fn run_time_s(&self, own: &Series, neighbour: Neighbour) -> f64 {
        self.slowdowns(own, neighbour).sum::<f64>() * own.period_s
    }

    /// The wait, of up to `longest_s`, that gives the shortest run, and that run's time. Of equally
    /// good waits it takes the shortest (section VIII-C).
    pub fn best_delay(&self, own: &Series, neighbour: Neighbour, longest_s: f64) -> (f64, f64) {
        let Series { period_s, samples, .. } = neighbour.series;
        let delays = (0..=samples.len()).map(|k| k as f64 * period_s);
        let runs = delays.take_while(|delay| *delay <= longest_s).map(|delay| {
            let head_start_s = neighbour.head_start_s + delay;
            (delay, self.run_time_s(own, Neighbour { head_start_s, ..neighbour }))
        });
        let better = |best: (f64, f64), next: (f64, f64)| match next.1 < best.1 * (1.0 - 1e-9) {
            true => next,
            false => best,
        };
        runs.fold((0.0, self.run_time_s(own, neighbour)), better)
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let is_share = (0.0..=1.0).contains(&self.neighbour_cpu);
        Invalid::unless(is_share, "neighbour_cpu", "must be from 0 to 1")?;
        let fields: [(_, &[f64]); 3] =
            [("intercept", &[self.intercept]), ("own", &self.own), ("neighbour", &self.neighbour)];
        fields.iter().try_for_each(|(field, values)| {
            let sane = values.iter().all(|value| (0.0..=1e6).contains(value));
            Invalid::unless(sane, field, "must be from 0 to 1e6")
        })
    }
}

/// How much of its work a run had done at each moment: `(seconds, work)`, both rising.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress(pub Vec<(f64, f64)>);

impl Progress {
    /// Each of `intervals` equal parts of the run `alone`, as this run took it (equation 18). The
    /// two are taken to have done the same work in all. `None` if either did none.
    pub fn slowdowns(&self, alone: &Self, intervals: usize) -> Option<Vec<f64>> {
        let has_worked = |(_, work): &&(f64, f64)| *work > 0.0;
        let (length, work) = *alone.0.last().filter(has_worked)?;
        let (end, own_work) = *self.0.last().filter(has_worked)?;
        let period = length / intervals as f64;
        let reached = |n: usize| {
            let done = follow(alone.0.iter().copied(), n as f64 * period) / work;
            follow(self.0.iter().map(|(at, work)| (work / own_work, *at)), done)
        };
        let mut ends: Vec<f64> = (0..intervals).map(reached).chain([end]).collect();
        ends[0] = 0.0;
        Some(ends.windows(2).map(|pair| (pair[1] - pair[0]) / period).collect())
    }
}

/// The height at `x` of the line from the origin through these points.
fn follow(points: impl Iterator<Item = (f64, f64)>, x: f64) -> f64 {
    let mut from = (0.0, 0.0);
    for to in points {
        if to.0 >= x && to.0 > from.0 {
            return from.1 + (to.1 - from.1) * (x - from.0) / (to.0 - from.0);
        }
        from = to;
    }
    from.1
}

/// Equations 23 to 25.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Errors {
    /// Measured less estimated, so a cautious estimate gives a negative one.
    pub mean_error: f64,
    pub mean_squared_error: f64,
    /// 1 less the mean relative error.
    pub accuracy: f64,
}

impl Errors {
    /// Each pair is a measured slowdown and its estimate.
    pub fn of(pairs: &[(f64, f64)]) -> Self {
        let each = || pairs.iter().map(|(measured, estimated)| (measured - estimated, *measured));
        // An interval in which the run alone did no work takes no time, and has no relative error.
        let relative = each().filter(|(_, of)| *of > 0.0).map(|(error, of)| error.abs() / of);
        Self {
            mean_error: mean(each().map(|(error, _)| error)).unwrap_or(0.0),
            mean_squared_error: mean(each().map(|(error, _)| error * error)).unwrap_or(0.0),
            accuracy: 1.0 - mean(relative).unwrap_or(0.0),
        }
    }

    /// Of the time of a run that takes `alone_s`, which is `n` periods. Equation 26 has `n`
    /// squared, and its own sum gives `n`.
    pub fn run_time_error_s(&self, alone_s: f64) -> f64 {
        alone_s * self.mean_error
    }
}
