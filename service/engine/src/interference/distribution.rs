//! An empirical distribution, which turns a raw index into a rank from 0 to 1 (equation 16).

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const STEPS: usize = 50;
const MOST_QUANTILES: usize = 1001;

/// Evenly spaced quantiles, from the least value to the greatest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Vec<f64>")]
pub struct Distribution(Vec<f64>);

impl TryFrom<Vec<f64>> for Distribution {
    type Error = String;

    fn try_from(quantiles: Vec<f64>) -> Result<Self, String> {
        let fine = (2..=MOST_QUANTILES).contains(&quantiles.len())
            && quantiles.is_sorted()
            && quantiles.iter().all(|value| value.abs() <= 1e15);
        let fault = || format!("must be 2 to {MOST_QUANTILES} quantiles, in rising order");
        fine.then_some(Self(quantiles)).ok_or_else(fault)
    }
}

impl Distribution {
    /// `None` if the values do not differ, and so rank nothing.
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1).filter(|last| values[0] < values[*last])?;
        Some(Self((0..=STEPS).map(|step| values[(step * last + STEPS / 2) / STEPS]).collect()))
    }

    /// Cut off at three standard deviations.
    pub(super) fn standard_normal() -> Self {
        const UPPER: [f64; 10] =
            [0.126, 0.253, 0.385, 0.524, 0.674, 0.842, 1.036, 1.282, 1.645, 3.0];
        Self(UPPER.iter().rev().map(|z| -z).chain([0.0]).chain(UPPER).collect())
    }

    /// From 0 to a million, with as many values in each power of ten.
    pub(super) fn by_magnitude() -> Self {
        Self([0.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6].into())
    }

    /// The share of values that are at most this one.
    pub fn rank(&self, value: f64) -> f64 {
        let above = self.0.partition_point(|quantile| *quantile <= value);
        let (Some(below), Some(high)) = (above.checked_sub(1), self.0.get(above)) else {
            return f64::from(above > 0);
        };
        let within = (value - self.0[below]) / (high - self.0[below]);
        (below as f64 + within) / (self.0.len() - 1) as f64
    }
}
