//! How much VMs slow each other down (Medel et al., "Modeling and Characterizing Service
//! Interference in Dynamic Infrastructures", 2023). Equations are that paper's.

mod algebra;
pub mod cfa;
mod climate;
mod distribution;
mod indices;
mod notes;
mod profile;
pub mod slowdown;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::algebra::nnls;
pub(crate) use self::climate::Guest;
pub use self::climate::{Climate, Contention, Expiring, Pressure, Smoothed};
pub use self::distribution::Distribution;
pub use self::indices::{EVENTS, IndexModel, Indices, Reading};
pub use self::notes::notes;
pub(crate) use self::profile::Profiles;
pub use self::profile::{Attachments, Profile, Series};
use self::slowdown::SlowdownModel;
use crate::Invalid;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InterferencePolicy {
    /// The slowdown that costs a host nothing in the ranking: 0.1 is 10%.
    pub tolerance: f64,
    /// Rank hosts that have counters by predicted slowdown too. It needs `slowdown`.
    pub predict: bool,
    /// The single model, for VMs whose profile has none of its own.
    pub slowdown: Option<SlowdownModel>,
    /// How counters become indices. By default, as published.
    pub indices: Option<IndexModel>,
}

impl Default for InterferencePolicy {
    fn default() -> Self {
        Self { tolerance: climate::UNNOTICED, predict: false, slowdown: None, indices: None }
    }
}

impl InterferencePolicy {
    pub fn validate(&self) -> Result<(), Invalid> {
        let range = "must be from 0 to 10";
        Invalid::unless((0.0..=10.0).contains(&self.tolerance), "tolerance", range)?;
        Invalid::unless(
            !self.predict || self.slowdown.is_some(),
            "slowdown",
            "is needed to predict; `berth interference fit --apply` sets it",
        )?;
        let slowdown = self.slowdown.as_ref().map_or(Ok(()), SlowdownModel::validate);
        slowdown.map_err(|fault| fault.within("slowdown"))?;
        let indices = self.indices.as_ref().map_or(Ok(()), IndexModel::validate);
        indices.map_err(|fault| fault.within("indices"))
    }

    /// What a slowdown costs in the ranking, from 0 to 1.
    pub fn cost_of(&self, slowdown: f64) -> f64 {
        (slowdown - self.tolerance).clamp(0.0, 1.0)
    }
}

fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, n), value| (sum + value, n + 1));
    (count > 0).then(|| sum / f64::from(count))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
