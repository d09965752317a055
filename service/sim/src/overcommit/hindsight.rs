//! The best static CPU ratio, chosen with the whole trace in view: the bar for any predictor.

use berth_engine::Invalid;
use serde::Serialize;

use super::{Grid, HIGHEST_RATIO, Outcome, Predictor, Setup, pooled, run};

/// The search ends when it has the ratio to within this share.
const PRECISION: f64 = 0.005;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BestStatic {
    /// The ratio to set. The one reached is lower, since whole VMs do not fill a host exactly.
    pub nominal_ratio: f64,
    pub outcome: Outcome,
    /// Every ratio that was tried, from the lowest.
    pub tried: Vec<Outcome>,
}

/// The highest ratio that keeps overload, pooled over `setups`, within the first's risk, or 1 if
/// none does. It takes overload to grow with the ratio.
pub fn best_static(grid: &Grid, setups: &[Setup]) -> Result<BestStatic, Invalid> {
    let at = |ratio| -> Result<Outcome, Invalid> {
        let outcomes = setups.iter().map(|setup| run(grid, setup, Predictor::Static(ratio)));
        Ok(pooled(&outcomes.collect::<Result<Vec<_>, _>>()?))
    };
    let mut outcome = at(1.0)?;
    let (mut low, mut high) = (1.0, HIGHEST_RATIO);
    let mut tried = vec![outcome.clone()];
    // At this ratio the mean load fills the host, so the answer is seldom far below.
    let full = outcome.cpu.ratio / outcome.cpu.utilisation.unwrap_or(0.0).max(1e-9);
    let mut guesses = [0.8, 0.5].map(|share| share * full).into_iter();
    while high > low * (1.0 + PRECISION) {
        let guess = guesses.find(|guess| (low * 1.01..high * 0.99).contains(guess));
        let ratio = (guess.unwrap_or((low * high).sqrt()) * 1000.0).round() / 1000.0;
        let next = at(ratio)?;
        if next.cpu_overloaded() <= setups[0].risk {
            (low, outcome) = (ratio, next.clone());
        } else {
            high = ratio;
        }
        tried.push(next);
    }
    tried.sort_by(|a, b| a.cpu.ratio.total_cmp(&b.cpu.ratio));
    Ok(BestStatic { nominal_ratio: low, outcome, tried })
}
