//! The published predictors, as the thesis describes them (2.4.4 and 4.3). Each forecasts once a
//! window, from the latest four.

use berth_engine::ids::Timestamp;
use berth_engine::oversell::quiescence::{Quiescence, Test, WINDOWS_OF_HISTORY};
use berth_engine::oversell::{Forecast, Resource, scroogevm};

use super::detection::percentile;
use super::predictor::RECOMMENDED_N;
use super::queue::Guest;
use super::{Predictor, STEP_S, STEPS_A_WINDOW};

/// Borg takes VMs to leave a tenth of what they asked for unused.
const BORG_SHARE: f64 = 0.9;
const RESOURCE_CENTRAL_PERCENTILE: f64 = 0.99;
/// DOA offers more each window until use reaches a threshold, then falls back. Shares of the host.
const DOA_STEP: f64 = 0.05;
const DOA_THRESHOLD: f32 = 0.95;
const DOA_FALLBACK: f64 = 0.5;

/// One resource of one host.
pub(super) struct Baseline {
    predictor: Predictor,
    resource: Resource,
    physical: f64,
    windows: Quiescence,
    /// DOA's ratio.
    offered: f64,
    pub forecast: Forecast,
}

impl Baseline {
    pub fn new(predictor: Predictor, resource: Resource, physical: f64) -> Self {
        let (windows, forecast) = Default::default();
        Self { predictor, resource, physical, windows, offered: 1.0, forecast }
    }

    /// Takes the host's use in `step`. Returns whether that made a new forecast.
    pub fn observe(&mut self, step: usize, at: Timestamp, used: f64, guests: &[Guest]) -> bool {
        let test: Test = match self.predictor {
            Predictor::ScroogeVm(test) => test.function(),
            _ => |_, _| false,
        };
        if !self.windows.push(at, used / self.physical, test) {
            return false;
        }
        // The window that has closed ended with the step before.
        let measured = || guests.iter().filter(|guest| guest.start < step);
        let sold: f64 = measured().map(|guest| self.resource.dynamic(&guest.vm.size)).sum();
        let n_sigma = |n| self.windows.peak_at(n).unwrap_or(1.0) * self.physical;
        let resource_central = || -> f64 {
            let high = measured().map(|guest| {
                let past = guest.past(self.resource as usize, step - 1);
                let from = past.len().saturating_sub(WINDOWS_OF_HISTORY * STEPS_A_WINDOW);
                percentile(&past[from..], RESOURCE_CENTRAL_PERCENTILE)
            });
            high.sum()
        };
        let peak = match self.predictor {
            Predictor::ScroogeVm(_) => scroogevm(&self.windows, self.physical, at).peak,
            Predictor::NSigma(n) => n_sigma(n),
            Predictor::ResourceCentral => resource_central(),
            Predictor::Borg => {
                self.forecast = Forecast { newcomer_share: BORG_SHARE, ..Forecast::default() };
                return true;
            }
            Predictor::Max => {
                (BORG_SHARE * sold).max(resource_central()).max(n_sigma(RECOMMENDED_N))
            }
            Predictor::Doa => {
                let mut latest = self.windows.history().iter().rev().take(STEPS_A_WINDOW);
                let reached = latest.any(|share| *share >= DOA_THRESHOLD);
                self.offered = if reached { DOA_FALLBACK } else { self.offered + DOA_STEP };
                (self.physical + sold - self.offered * self.physical).max(0.0)
            }
            Predictor::Berth | Predictor::Static(_) => unreachable!("these keep no windows here"),
        };
        let covers_until = Timestamp(step as i64 * STEP_S);
        self.forecast = Forecast { peak, covers_until, ..Forecast::default() };
        true
    }
}
