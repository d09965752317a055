//! ScroogeVM's LSTM: 4 units and a dense output that predict a sample from the one before, trained
//! with Adam for 3 epochs in batches of 1. It is kept weak so that it fails on what it has not seen.
//!
//! With a look-back of 1 the cell starts every prediction from a zero state. The forget gate and
//! the recurrent weights then multiply zero and get no gradient, so they are left out.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

const UNITS: usize = 4;
const EPOCHS: usize = 3;
/// Adam's usual constants (Kingma and Ba, 2015).
const RATE: f32 = 0.001;
const DECAYS: (f32, f32) = (0.9, 0.999);
const EPSILON: f32 = 1e-7;

/// Rows of weights, one column to a unit. Each gate's row of biases follows its row of weights.
type Weights = [[f32; UNITS]; 8];
const INPUT: usize = 0;
const CANDIDATE: usize = 2;
const OUTPUT: usize = 4;
/// The dense layer has one bias, in the first column.
const DENSE: usize = 6;

pub(super) struct Lstm(Weights);

/// One unit's activations.
#[derive(Clone, Copy)]
struct Unit {
    input: f32,
    candidate: f32,
    output: f32,
    /// The cell's state, through tanh.
    cell: f32,
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn tanh(x: f32) -> f32 {
    2.0 * sigmoid(2.0 * x) - 1.0
}

impl Lstm {
    /// Glorot's uniform weights, and zero biases.
    fn new(random: &mut Pcg32) -> Self {
        let mut weights = Weights::default();
        for row in [INPUT, CANDIDATE, OUTPUT, DENSE] {
            let fans = if row == DENSE { UNITS + 1 } else { 1 + 4 * UNITS };
            let limit = (6.0 / fans as f32).sqrt();
            weights[row].fill_with(|| random.random_range(-limit..limit));
        }
        Self(weights)
    }

    /// The seed is fixed, so that equal samples give an equal verdict.
    pub fn fit(series: &[f32]) -> Self {
        let mut random = Pcg32::seed_from_u64(0);
        let mut model = Self::new(&mut random);
        let mut pairs: Vec<(f32, f32)> = series.windows(2).map(|pair| (pair[0], pair[1])).collect();
        let (mut means, mut squares) = ([0.0; 8 * UNITS], [0.0; 8 * UNITS]);
        let mut faded = (1.0, 1.0);
        for _ in 0..EPOCHS {
            pairs.shuffle(&mut random);
            for &(x, target) in &pairs {
                let gradient = model.gradient(x, target);
                // Flushed to zero, since arithmetic on subnormal numbers is slow.
                faded = (if faded.0 > 1e-9 { faded.0 * DECAYS.0 } else { 0.0 }, faded.1 * DECAYS.1);
                let rate = RATE * f32::sqrt(1.0 - faded.1) / (1.0 - faded.0);
                let weights = model.0.as_flattened_mut();
                for (n, slope) in gradient.as_flattened().iter().enumerate() {
                    means[n] += (1.0 - DECAYS.0) * (slope - means[n]);
                    squares[n] += (1.0 - DECAYS.1) * (slope * slope - squares[n]);
                    weights[n] -= rate * means[n] / (f32::sqrt(squares[n]) + EPSILON);
                }
            }
        }
        model
    }

    fn forward(&self, x: f32) -> (f32, [Unit; UNITS]) {
        let units: [Unit; UNITS] = std::array::from_fn(|unit| {
            let gate = |row: usize| self.0[row][unit] * x + self.0[row + 1][unit];
            let (input, candidate) = (sigmoid(gate(INPUT)), tanh(gate(CANDIDATE)));
            Unit { input, candidate, output: sigmoid(gate(OUTPUT)), cell: tanh(input * candidate) }
        });
        let dense = units.iter().zip(self.0[DENSE]).map(|(unit, w)| w * unit.output * unit.cell);
        (dense.sum::<f32>() + self.0[DENSE + 1][0], units)
    }

    /// Of the squared error.
    fn gradient(&self, x: f32, target: f32) -> Weights {
        let (predicted, units) = self.forward(x);
        let error = 2.0 * (predicted - target);
        let mut gradient = Weights::default();
        gradient[DENSE + 1][0] = error;
        for (unit, Unit { input, candidate, output, cell }) in units.into_iter().enumerate() {
            gradient[DENSE][unit] = error * output * cell;
            let hidden = error * self.0[DENSE][unit];
            let state = hidden * output * (1.0 - cell * cell);
            for (row, slope) in [
                (INPUT, state * candidate * input * (1.0 - input)),
                (CANDIDATE, state * input * (1.0 - candidate * candidate)),
                (OUTPUT, hidden * cell * output * (1.0 - output)),
            ] {
                gradient[row][unit] = slope * x;
                gradient[row + 1][unit] = slope;
            }
        }
        gradient
    }

    /// The root mean square error of predicting each sample from the one before.
    pub fn rmse(&self, series: &[f32]) -> f32 {
        let squares = series.windows(2).map(|pair| (self.forward(pair[0]).0 - pair[1]).powi(2));
        (squares.sum::<f32>() / (series.len().max(2) - 1) as f32).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_matches_finite_differences() {
        let mut random = Pcg32::seed_from_u64(1);
        for _ in 0..50 {
            let mut weights = Weights::default();
            weights.as_flattened_mut().fill_with(|| random.random_range(-1.0..1.0));
            let (x, target): (f32, f32) = random.random();
            for (n, slope) in Lstm(weights).gradient(x, target).as_flattened().iter().enumerate() {
                let loss = |step: f32| {
                    let mut moved = weights;
                    moved.as_flattened_mut()[n] += step;
                    (Lstm(moved).forward(x).0 - target).powi(2)
                };
                let measured = (loss(0.01) - loss(-0.01)) / 0.02;
                assert!((slope - measured).abs() < 5e-4, "weight {n}: {slope} against {measured}");
            }
        }
    }

    #[test]
    fn it_learns_what_it_sees_and_no_more() {
        let wave = |level: f32| -> Vec<f32> {
            (0..1440).map(|n| level + 0.02 * (n as f32 / 20.0).sin()).collect()
        };
        let model = Lstm::fit(&wave(0.3));
        assert!(model.rmse(&wave(0.3)) < 0.015);
        assert!(model.rmse(&wave(0.7)) > 0.1);
    }
}
