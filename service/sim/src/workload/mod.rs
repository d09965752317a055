//! CloudFactory (Jacquet, Ledoux and Rouvoy, IC2E 2023): a cloud boiled down to a few shareable
//! statistics, and seeded workloads of any size drawn from them.

mod analyze;
mod behaviour;
mod builtin;
mod generate;
mod kmeans;
mod model;
pub mod periodicity;
mod script;

pub use self::analyze::analyze;
pub use self::builtin::BUILT_IN;
pub use self::generate::{LevelMix, Recipe, Workload};
pub use self::model::{Cpu, Flavor, Model, Profile, Spread};
pub use self::script::write_script;
use crate::DAY_S;

/// The value that `share` of `values` do not exceed, by nearest rank. Reorders them.
fn percentile(values: &mut [f64], share: f64) -> f64 {
    let rank = (share * values.len() as f64).ceil() as usize;
    *values.select_nth_unstable_by(rank.max(1) - 1, f64::total_cmp).1
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
