//! Confirmatory factor analysis by maximum likelihood (equations 1 to 7).
//!
//! The two factors are orthogonal and have four variables each, so the likelihood is a product,
//! and each is fitted alone. As in lavaan, a residual variance may come out negative. The published
//! weights need that: they are negative where the loadings are positive.

use std::array::from_fn;

use serde::Serialize;

use super::algebra::{Cholesky, Matrix, product, trace_of_product};
use super::dot;

/// Five for each of the 16 parameters.
pub const FEWEST_SAMPLES: usize = 80;
/// 36 distinct covariances, less 16 parameters.
const DEGREES_OF_FREEDOM: f64 = 20.0;
const MOST_STEPS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoFit {
    #[error(
        "it needs {FEWEST_SAMPLES} samples that have every hardware counter, and there are {0}"
    )]
    TooFew(usize),
    #[error("a variable never changes, or only repeats the others; profile more varied workloads")]
    Degenerate,
    #[error("the variables do not share a factor, so the likelihood has no maximum")]
    NoMaximum,
}

/// Each list is in the order of the variables, and the first four are the first factor's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fit {
    pub samples: usize,
    pub means: [f64; 8],
    pub loadings: [f64; 8],
    pub residual_variances: [f64; 8],
    /// The entries of B that are not zero (equation 7).
    pub weights: [f64; 8],
    /// On 20 degrees of freedom.
    pub chi_square: f64,
    /// Above 0.1, the two factors describe the data poorly.
    pub rmsea: f64,
}

/// Each row has the logarithms of v1 to v8.
pub fn fit(rows: &[[f64; 8]]) -> Result<Fit, NoFit> {
    if rows.len() < FEWEST_SAMPLES {
        return Err(NoFit::TooFew(rows.len()));
    }
    let n = rows.len() as f64;
    let means: [f64; 8] = from_fn(|i| rows.iter().map(|row| row[i]).sum::<f64>() / n);
    let moment = |i: usize, j: usize| {
        rows.iter().map(|row| (row[i] - means[i]) * (row[j] - means[j])).sum::<f64>() / n
    };
    let covariance: Matrix<8> = from_fn(|i| from_fn(|j| moment(i, j)));
    let varies = (0..8).all(|i| covariance[i][i] > 1e-12);
    let saturated = Cholesky::of(&covariance).filter(|_| varies).ok_or(NoFit::Degenerate)?;
    let factor = |first: usize| {
        Factor::fit(&from_fn(|i| from_fn(|j| covariance[first + i][first + j])))
            .ok_or(NoFit::NoMaximum)
    };
    let factors = [factor(0)?, factor(4)?];
    let misfit = factors[0].misfit + factors[1].misfit - saturated.log_determinant() - 8.0;
    let chi_square = n * misfit;
    Ok(Fit {
        samples: rows.len(),
        means,
        loadings: from_fn(|i| factors[i / 4].parameters[i % 4]),
        residual_variances: from_fn(|i| factors[i / 4].parameters[4 + i % 4]),
        weights: from_fn(|i| {
            let Factor { inverse, parameters, .. } = &factors[i / 4];
            dot(&inverse[i % 4], &parameters[..4])
        }),
        chi_square,
        rmsea: ((chi_square / DEGREES_OF_FREEDOM - 1.0).max(0.0) / n).sqrt(),
    })
}

struct Factor {
    /// Four loadings, then four residual variances.
    parameters: [f64; 8],
    /// Of the covariance that they imply (equation 3).
    inverse: Matrix<4>,
    /// Minus twice the log-likelihood of one sample, less a constant.
    misfit: f64,
}

impl Factor {
    fn at(parameters: [f64; 8], observed: &Matrix<4>) -> Option<Self> {
        let own = |i: usize, j| if i == j { parameters[4 + i] } else { 0.0 };
        let implied =
            Cholesky::of(&from_fn(|i| from_fn(|j| parameters[i] * parameters[j] + own(i, j))))?;
        let inverse = implied.inverse();
        let misfit = implied.log_determinant() + trace_of_product(observed, &inverse);
        Some(Self { parameters, inverse, misfit })
    }

    /// The likelihood can have several peaks, so each variable in turn leads a start.
    fn fit(observed: &Matrix<4>) -> Option<Self> {
        let start = |lead: usize| {
            let loading = |i: usize| 0.9 * observed[lead][i] / observed[lead][lead].sqrt();
            let residual = |i: usize| observed[i][i] - loading(i).powi(2);
            Self::at(from_fn(|i| if i < 4 { loading(i) } else { residual(i - 4) }), observed)
        };
        let peaks = (0..4).filter_map(|lead| start(lead)?.climb(observed));
        let mut best = peaks.min_by(|a, b| a.misfit.total_cmp(&b.misfit))?;
        // A factor's sign is arbitrary. More of its first variable must mean more of it.
        let sign = best.parameters[0].signum();
        best.parameters[..4].iter_mut().for_each(|loading| *loading *= sign);
        Some(best)
    }

    /// Fisher scoring, halving a step until it helps.
    fn climb(mut self, observed: &Matrix<4>) -> Option<Self> {
        for _ in 0..MOST_STEPS {
            let changes: [Matrix<4>; 8] = from_fn(|p| product(&self.inverse, &self.derivative(p)));
            let explained = product(&self.inverse, observed);
            let left: Matrix<4> = from_fn(|i| from_fn(|j| f64::from(i == j) - explained[i][j]));
            let slope: [f64; 8] = from_fn(|p| trace_of_product(&left, &changes[p]));
            let information = from_fn(|p| from_fn(|q| trace_of_product(&changes[p], &changes[q])));
            let step = Cholesky::of(&information)?.solve(slope);
            if dot(&step, &slope) < 1e-13 {
                return Some(self);
            }
            let shortened = |halvings| {
                let moved = from_fn(|p| self.parameters[p] - step[p] * 0.5f64.powi(halvings));
                Self::at(moved, observed).filter(|next| next.misfit < self.misfit)
            };
            match (0..40).find_map(shortened) {
                Some(next) => self = next,
                // Rounding hides any further gain.
                None => return (dot(&step, &slope) < 1e-8).then_some(self),
            }
        }
        None
    }

    /// Of the implied covariance, by one parameter.
    fn derivative(&self, p: usize) -> Matrix<4> {
        let by_loading = |i: usize, j: usize| if i == p { self.parameters[j] } else { 0.0 };
        let by_variance = |i: usize, j: usize| f64::from(i == j && i + 4 == p);
        from_fn(|i| from_fn(|j| by_loading(i, j) + by_loading(j, i) + by_variance(i, j)))
    }
}
