//! Draws one VM's usage, so that its series has a chosen mean and 95th percentile.

use std::f64::consts::TAU;

use berth_engine::ids::Timestamp;
use rand::Rng;
use rand_distr::{Beta, StandardNormal};

use super::{DAY_S, Profile, Spread, kmeans, mean, percentile};
use crate::trace::{Sample, Series, SizeSince, Vm};

/// The paper holds a level of use for an hour. Here it drifts, and is forgotten in about as long.
const MEMORY_S: f64 = 3_600.0;
/// Periodic VMs peak around 14:00, as those that serve people in one region do.
const BUSIEST_S: f64 = 14.0 * 3_600.0;
const BUSIEST_DEVIATION_S: f64 = 2.0 * 3_600.0;
/// The deviation of a periodic VM's own pattern, around a daily wave whose amplitude is 1.
const OWN_PATTERN: f64 = 0.4;
/// A normal distribution's 95th percentile, in deviations.
const Z95: f64 = 1.645;
/// The busiest twentieth of the samples alone contributes about this much of p95 to the mean.
const LEAST_MEAN_OF_P95: f64 = 0.07;
const DRAWS: usize = 32;

pub struct Behaviour {
    mean_pct: f64,
    p95_pct: f64,
    busiest_s: Option<f64>,
    ram_pct: Option<f64>,
}

/// A value within the bounds, most often near their centre.
fn pick(spread: Spread, rng: &mut impl Rng) -> f64 {
    const CONCENTRATION: f64 = 4.0;
    let width = spread.max - spread.min;
    let centre = (spread.centre() - spread.min) / width;
    let beta = Beta::new(CONCENTRATION * centre, CONCENTRATION * (1.0 - centre));
    beta.map_or(spread.centre(), |beta| spread.min + width * rng.sample(beta))
}

impl Behaviour {
    /// `None` if the profile has no CPU figures.
    pub fn draw(profiles: &[Profile], index: usize, rng: &mut impl Rng) -> Option<Self> {
        let cpu = profiles[index].cpu?;
        let centres: Vec<_> = profiles.iter().filter_map(|p| Some(p.cpu?.centre())).collect();
        // Bounds are a box around a k-means cluster, and its corners belong to other clusters.
        let belongs = |point @ [mean, p95]: [f64; 2]| {
            (LEAST_MEAN_OF_P95 * p95..=p95).contains(&mean)
                && centres[kmeans::nearest(&centres, point)] == cpu.centre()
        };
        let mut draw = || [pick(cpu.mean_pct, rng), pick(cpu.p95_pct, rng)];
        let [mean, p95] = (0..DRAWS).map(|_| draw()).find(|p| belongs(*p)).unwrap_or_else(draw);
        let shift_s = rng.sample::<f64, _>(StandardNormal) * BUSIEST_DEVIATION_S;
        Some(Self {
            mean_pct: mean,
            p95_pct: p95.max(mean),
            busiest_s: rng.random_bool(cpu.periodic).then_some(BUSIEST_S + shift_s),
            ram_pct: profiles[index].ram_peak_pct.map(|spread| pick(spread, rng)),
        })
    }

    /// Samples fall on multiples of `step_s`. A VM too brief for one is sampled as it starts.
    pub fn series(&self, vm: &Vm, end: Timestamp, step_s: i64, rng: &mut impl Rng) -> Series {
        let first = (vm.start.0 + step_s - 1) / step_s * step_s;
        let mut times: Vec<_> = (first..end.0).step_by(step_s as usize).collect();
        if times.is_empty() {
            times.push(vm.start.0);
        }
        let percents = self.fit(self.shape(&times, step_s, rng));
        let ram = self.ram_pct.map(|pct| (pct / 100.0 * f64::from(vm.ram_mib)).round() as f32);
        let sample = |(time, percent): (&i64, f64)| {
            let millicores = (percent * 10.0 * f64::from(vm.vcpus)).round();
            Sample::new(Timestamp(*time), Some(millicores as f32 / 1000.0), ram)
        };
        let size =
            SizeSince { since: Timestamp(times[0]), vcpus: vm.vcpus, ram_mib: Some(vm.ram_mib) };
        let samples = times.iter().zip(percents).map(sample).collect();
        Series { name: vm.name.clone(), sizes: vec![size], samples }
    }

    /// The rises and falls, on no scale yet: Gaussian noise with memory. A periodic VM repeats one
    /// day of it, on top of a wave.
    fn shape(&self, times: &[i64], step_s: i64, rng: &mut impl Rng) -> Vec<f64> {
        let kept = (-(step_s as f64) / MEMORY_S).exp();
        let fresh = (1.0 - kept * kept).sqrt();
        let mut level: f64 = rng.sample(StandardNormal);
        let noise = std::iter::repeat_with(|| {
            level = kept * level + fresh * rng.sample::<f64, _>(StandardNormal);
            level
        });
        let Some(busiest_s) = self.busiest_s else { return noise.take(times.len()).collect() };
        let day: Vec<_> = noise.take((DAY_S / step_s + 1) as usize).collect();
        let level = |time: &i64| {
            let wave = (TAU * (*time as f64 - busiest_s) / DAY_S as f64).cos();
            wave + OWN_PATTERN * day[(time % DAY_S / step_s) as usize]
        };
        times.iter().map(level).collect()
    }

    /// Scales a shape to percentages. Clipping a plain Gaussian at 0 would raise its mean, so the
    /// part below the 95th percentile is stretched until the clipped series has the right one.
    fn fit(&self, mut shape: Vec<f64>) -> Vec<f64> {
        let pivot = percentile(&mut shape.clone(), 0.95);
        shape.iter_mut().for_each(|level| *level -= pivot);
        let above = (self.p95_pct - self.mean_pct) / Z95;
        let scaled = |below: f64| -> Vec<f64> {
            let scale = |z: &f64| self.p95_pct + z * if *z > 0.0 { above } else { below };
            shape.iter().map(|z| scale(z).clamp(0.0, 100.0)).collect()
        };
        // Newton's method: the mean is convex in `below`, so it closes in from one side.
        let mut below = 0.0;
        loop {
            let percents = scaled(below);
            let excess = mean(&percents) - self.mean_pct;
            let movable = shape.iter().zip(&percents).filter(|(z, pct)| **z < 0.0 && **pct > 0.0);
            let slope = -movable.map(|(z, _)| z).sum::<f64>() / shape.len() as f64;
            if excess < 1e-3 || slope <= 0.0 {
                return percents;
            }
            below += excess / slope;
        }
    }
}
