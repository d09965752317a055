//! Overselling in a closed loop: forecast, ratio, admission, load.
//!
//! Each host is offered its own endless queue of a usage trace's VMs, and takes them in order for
//! as long as the engine's capacity account lets it. The planner is the service's.

mod baseline;
mod cloud;
mod detection;
mod grid;
mod hindsight;
mod predictor;
mod queue;
pub mod report;
mod scores;
mod study;

pub use self::detection::{Detection, QuietTest, detection};
pub use self::grid::Grid;
pub use self::hindsight::{BestStatic, best_static};
pub use self::predictor::Predictor;
pub use self::scores::{Scores, Trend, scores};
pub use self::study::{Figures, Outcome, Setup, Stay, placements, pooled, run, write_placements};

/// Overload is judged on means over this long.
const STEP_S: i64 = 300;
const STEPS_A_DAY: usize = 288;
const STEPS_A_WINDOW: usize = (berth_engine::oversell::quiescence::WINDOW_S / STEP_S) as usize;
/// Published predictors have no bound, and would fill a host with idle VMs for ever.
pub const HIGHEST_RATIO: f64 = 64.0;
