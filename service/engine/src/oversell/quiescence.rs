//! ScroogeVM's view of one resource (thesis, 4.1.1): the latest windows of samples, whether the
//! last was like those before it, and a number of deviations N that follows from that.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::lstm::Lstm;
use crate::ids::Timestamp;

pub const WINDOW_S: i64 = 1800;
pub const WINDOWS_OF_HISTORY: usize = 4;
pub const N_RANGE: RangeInclusive<f64> = 2.0..=5.0;
const FIRST_N: f64 = 3.5;
const QUIET_STEP: f64 = -0.1;
const RISING_STEP: f64 = 0.2;
/// The published sampling period. Closer samples would only make the windows larger.
const CLOSEST_SAMPLES_S: i64 = 5;
/// As a share of the host.
const RMSE_TOLERANCE: f32 = 0.01;

/// Whether the latest window (second) is like the history (first). Both are shares of the host.
pub type Test = fn(&[f32], &[f32]) -> bool;

/// Algorithm 2: a model of the history is about as wrong on the latest window as on the history.
pub fn lstm_test(history: &[f32], latest: &[f32]) -> bool {
    let model = Lstm::fit(history);
    // Slow sampling leaves a window of one sample, which is then predicted from the history's last.
    let bridge = [history[history.len() - 1], latest[0]];
    let latest = if latest.len() > 1 { latest } else { &bridge };
    (model.rmse(history) - model.rmse(latest)).abs() < RMSE_TOLERANCE
}

pub fn mean_and_deviation(samples: &[f32]) -> (f64, f64) {
    let count = samples.len().max(1) as f64;
    let mean = samples.iter().map(|x| f64::from(*x)).sum::<f64>() / count;
    let squares = samples.iter().map(|x| (f64::from(*x) - mean).powi(2));
    (mean, (squares.sum::<f64>() / count).sqrt())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quiescence {
    /// The closed windows, then the open one.
    samples: Vec<f32>,
    /// How many samples each closed window has.
    closed: Vec<usize>,
    latest: Option<Timestamp>,
    quiet: bool,
    n: f64,
}

impl Default for Quiescence {
    fn default() -> Self {
        Self { samples: Vec::new(), closed: Vec::new(), latest: None, quiet: false, n: FIRST_N }
    }
}

impl Quiescence {
    /// Adds a sample, as a share of the host. Returns whether it closed a window.
    pub fn push(&mut self, at: Timestamp, share: f64, test: Test) -> bool {
        let latest = self.latest.unwrap_or(at);
        if self.latest.is_some() && at.seconds_since(latest) < CLOSEST_SAMPLES_S {
            return false;
        }
        let closes = at.0.div_euclid(WINDOW_S) > latest.0.div_euclid(WINDOW_S);
        if at.seconds_since(latest) > WINDOW_S * WINDOWS_OF_HISTORY as i64 {
            *self = Self { n: self.n.max(FIRST_N), ..Self::default() };
        } else if closes {
            self.close(test);
        }
        self.latest = Some(at);
        self.samples.push(share as f32);
        closes
    }

    fn close(&mut self, test: Test) {
        let (history, latest) = self.samples.split_at(self.closed.iter().sum());
        let full = self.closed.len() == WINDOWS_OF_HISTORY;
        self.quiet = full && test(history, latest);
        let rising = full && mean_and_deviation(latest).0 > mean_and_deviation(history).0;
        let step = match (self.quiet, rising) {
            (true, _) => QUIET_STEP,
            (false, true) => RISING_STEP,
            (false, false) => 0.0,
        };
        self.n = (self.n + step).clamp(*N_RANGE.start(), *N_RANGE.end());
        self.closed.push(latest.len());
        if full {
            self.samples.drain(..self.closed.remove(0));
        }
    }

    /// Never before the history is full.
    pub fn is_quiet(&self) -> bool {
        self.quiet
    }

    pub fn n(&self) -> f64 {
        self.n
    }

    /// The samples of the latest closed windows.
    pub fn history(&self) -> &[f32] {
        &self.samples[..self.closed.iter().sum()]
    }

    /// The mean plus `n` deviations, once a window has closed.
    pub fn peak_at(&self, n: f64) -> Option<f64> {
        let (mean, deviation) = mean_and_deviation(self.history());
        (!self.closed.is_empty()).then_some(mean + n * deviation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds whole windows of 5 s samples, and the sample that closes the last.
    fn fed(levels: &[f64]) -> Quiescence {
        let mut state = Quiescence::default();
        for at in (0..=WINDOW_S * levels.len() as i64).step_by(5) {
            let level = levels[((at / WINDOW_S) as usize).min(levels.len() - 1)];
            state.push(Timestamp(at), level + 0.01 * (at as f64).sin(), lstm_test);
        }
        state
    }

    #[test]
    fn n_follows_the_published_steps() {
        for (levels, quiet, n) in [
            (&[0.3; 4][..], false, 3.5),
            (&[0.3; 5], true, 3.4),
            (&[0.3; 25], true, 2.0),
            (&[0.3, 0.3, 0.3, 0.3, 0.6], false, 3.7),
            (&[0.6, 0.6, 0.6, 0.6, 0.2], false, 3.5),
        ] {
            let state = fed(levels);
            assert_eq!(state.is_quiet(), quiet, "{levels:?}");
            assert!((state.n() - n).abs() < 1e-9, "{levels:?}: {}", state.n());
        }
    }

    #[test]
    fn the_peak_is_of_the_latest_four_windows() {
        let peak = fed(&[0.9, 0.2, 0.4, 0.2, 0.4]).peak_at(2.0).unwrap();
        assert!((peak - 0.5).abs() < 0.002, "{peak}");
    }

    #[test]
    fn a_long_gap_ends_the_quiet() {
        let mut state = fed(&[0.3; 12]);
        state.push(Timestamp(40 * WINDOW_S), 0.3, lstm_test);
        assert_eq!((state.is_quiet(), state.n(), state.peak_at(2.0)), (false, FIRST_N, None));
    }
}
