//! The thesis's four quiescence tests (4.1.1), and how well each tells a window that was left alone
//! from one with a change injected.

use berth_engine::Invalid;
use berth_engine::oversell::quiescence::{Test, WINDOWS_OF_HISTORY, lstm_test, mean_and_deviation};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::cloud::{Cloud, has_room};
use super::{Grid, Predictor, STEPS_A_WINDOW, Setup};

const CASES: usize = 1000;
/// Half an hour of a trace, and as many samples as the thesis has in half an hour.
const WINDOW_SAMPLES: [usize; 2] = [STEPS_A_WINDOW, 360];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuietTest {
    Lstm,
    Average,
    Percentile,
    PValue,
}

impl QuietTest {
    pub const ALL: [Self; 4] = [Self::Lstm, Self::Average, Self::Percentile, Self::PValue];

    pub fn name(self) -> &'static str {
        ["lstm", "average", "percentile", "p-value"][self as usize]
    }

    pub(super) fn function(self) -> Test {
        [lstm_test, average_test, percentile_test, p_value_test][self as usize]
    }
}

/// Between the two nearest samples, of which there must be some.
pub(super) fn percentile(samples: &[f32], share: f64) -> f64 {
    let rank = share * (samples.len() - 1) as f64;
    let mut samples = samples.to_vec();
    let (_, low, above) = samples.select_nth_unstable_by(rank as usize, f32::total_cmp);
    let high = above.iter().copied().reduce(f32::min).unwrap_or(*low);
    f64::from(*low) + f64::from(high - *low) * rank.fract()
}

fn average_test(history: &[f32], latest: &[f32]) -> bool {
    let (mean, deviation) = mean_and_deviation(history);
    (mean_and_deviation(latest).0 - mean).abs() <= deviation
}

/// The thesis does not say which percentile.
fn percentile_test(history: &[f32], latest: &[f32]) -> bool {
    let old = percentile(history, 0.9);
    (0.8 * old..=1.2 * old).contains(&percentile(latest, 0.9))
}

/// Welch's t-test for equal means, at 5%.
fn p_value_test(history: &[f32], latest: &[f32]) -> bool {
    let [(a, a_error, a_freedom), (b, b_error, b_freedom)] = [history, latest].map(|samples| {
        let ((mean, deviation), freedom) =
            (mean_and_deviation(samples), samples.len() as f64 - 1.0);
        (mean, deviation.powi(2) / freedom, freedom)
    });
    let error = a_error + b_error;
    let freedom = error.powi(2) / (a_error.powi(2) / a_freedom + b_error.powi(2) / b_freedom);
    match StudentsT::new(0.0, 1.0, freedom) {
        Ok(t) => 2.0 * t.sf((a - b).abs() / error.sqrt()) >= 0.05,
        // Neither varies.
        Err(_) => a == b,
    }
}

/// Quiet is the positive class, as in the thesis's table 4.2.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Detection {
    pub test: &'static str,
    pub window_samples: usize,
    pub accuracy: f64,
    pub precision: f64,
    pub recall: f64,
    pub f_score: f64,
}

/// Cases are stretches of the load of hosts sold at 2:1. The trace's own changes are not labelled,
/// so a test that finds one in an untouched case loses by it.
pub fn detection(grid: &Grid, setup: &Setup) -> Result<Vec<Detection>, Invalid> {
    setup.skipped(grid)?;
    let mut cloud = Cloud::new(grid, setup, Predictor::Static(2.0), setup.seeds.start);
    let mut load = |host, step| {
        cloud.remove_ended(host, step);
        while cloud.offer(host, step, has_room).is_some() {}
        (cloud.run_step(host, step)[0].demand / f64::from(setup.cores)).min(1.0) as f32
    };
    let hosts = 0..setup.hosts as usize;
    let loads: Vec<Vec<f32>> =
        hosts.map(|h| (0..grid.steps).map(|s| load(h, s)).collect()).collect();

    let mut random = Pcg64Mcg::seed_from_u64(setup.seeds.start);
    let mut found = Vec::new();
    for window in WINDOW_SAMPLES {
        let history = WINDOWS_OF_HISTORY * window;
        let Some(last) = grid.steps.checked_sub(history + window) else { continue };
        // By test, then by truth, then by verdict, with quiet as 1.
        let mut counts = [[[0.0; 2]; 2]; 4];
        for case in 0..CASES {
            let (load, from) = (&loads[case / 2 % loads.len()], random.random_range(0..=last));
            let mut latest = load[from + history..][..window].to_vec();
            let quiet = case % 2 == 0;
            if !quiet {
                inject(&mut latest, &mut random);
            }
            for test in QuietTest::ALL {
                let verdict = test.function()(&load[from..][..history], &latest);
                counts[test as usize][usize::from(quiet)][usize::from(verdict)] += 1.0;
            }
        }
        found.extend(QuietTest::ALL.map(|test| {
            let [[true_negative, false_positive], [false_negative, hit]] = counts[test as usize];
            Detection {
                test: test.name(),
                window_samples: window,
                accuracy: (hit + true_negative) / CASES as f64,
                precision: hit / f64::max(hit + false_positive, 1.0),
                recall: hit / (hit + false_negative),
                f_score: 2.0 * hit / (2.0 * hit + false_positive + false_negative),
            }
        }));
    }
    Ok(found)
}

/// A step, a ramp or bursts, of 5% to 25% of the host, in whichever direction has room for it.
fn inject(window: &mut [f32], random: &mut Pcg64Mcg) {
    let (mean, size) = (mean_and_deviation(window).0 as f32, random.random_range(0.05..0.25));
    let down = mean + size > 1.0 || (mean > size && random.random());
    let (size, kind) = (if down { -size } else { size }, random.random_range(0..3));
    let count = window.len() as f32;
    for (n, share) in window.iter_mut().enumerate() {
        let shapes = [1.0, 2.0 * (n + 1) as f32 / count, if n % 3 == 1 { 2.0 } else { 0.0 }];
        *share = (*share + size * shapes[kind]).clamp(0.0, 1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_has_its_published_threshold() {
        // A mean of 0.5, a deviation of 0.1 and a 90th percentile of 0.6.
        let history = [0.4, 0.6].repeat(12);
        let shifted = |by: f32| [0.4 + by, 0.6 + by].repeat(3);
        // Welch's t reaches 2.36, the 5% point at 7.3 degrees of freedom, at a shift of 0.116.
        for (test, limit) in
            [(QuietTest::Average, 0.1), (QuietTest::Percentile, 0.12), (QuietTest::PValue, 0.116)]
        {
            for sign in [1.0, -1.0] {
                assert!(test.function()(&history, &shifted(sign * (limit - 0.003))), "{test:?}");
                assert!(!test.function()(&history, &shifted(sign * (limit + 0.003))), "{test:?}");
            }
            assert!(test.function()(&[0.5; 24], &[0.5; 6]), "{test:?}");
        }
    }
}
