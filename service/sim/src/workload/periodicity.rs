//! Whether a VM's CPU use repeats with a given period.
//!
//! CloudFactory (Algorithm 1) asks that the period's power be in the periodogram's top 1%. Any VM
//! that changes slowly has its power at low frequencies and often passes that, so the period must
//! also stand out from the frequencies around it.

use realfft::RealFftPlanner;

use super::{mean, percentile};
use crate::trace::Series;

const FEWEST_CYCLES: usize = 3;
/// Only the latest are looked at, which bounds the work for each VM.
const MOST_CYCLES: usize = 1_024;
/// A day in steps of five minutes.
const STEPS_PER_CYCLE: usize = 288;
const NEIGHBOURS: usize = 12;
/// How often noise alone may stand out as far.
const FALSE_ALARMS: f64 = 0.002;

#[derive(Default)]
pub struct Detector(RealFftPlanner<f64>);

impl Detector {
    /// `None` if the VM was seen for under three periods, or under four times in each.
    pub fn repeats(&mut self, series: &Series, period_s: i64) -> Option<bool> {
        let (mut signal, cycles) = whole_cycles(series, period_s)?;
        let level = mean(&signal);
        signal.iter_mut().for_each(|value| *value -= level);
        let transform = self.0.plan_fft_forward(signal.len());
        let mut spectrum = transform.make_output_vec();
        transform.process(&mut signal, &mut spectrum).ok()?;
        let mut power: Vec<_> = spectrum.iter().map(|bin| bin.norm_sqr()).collect();

        let mut around: Vec<_> = (1..2 * cycles).filter(|bin| *bin != cycles).collect();
        around.sort_by_key(|bin| bin.abs_diff(cycles));
        let around: Vec<_> = around.iter().take(NEIGHBOURS).map(|bin| power[*bin]).collect();
        // For noise, one bin over the mean of n others is F(2, 2n), whose tail is (1 + x/n)^-n.
        let n = around.len() as f64;
        let threshold = mean(&around) * n * (FALSE_ALARMS.powf(-1.0 / n) - 1.0);
        // Rounding leaves a flat series a trace of power, which is no rhythm.
        let audible = (1e-6 * level * signal.len() as f64).powi(2);
        let peak = power[cycles];
        Some(peak > threshold.max(audible) && peak >= percentile(&mut power[1..], 0.99))
    }
}

/// The series' latest whole periods in even steps, and how many periods that is. A step is the
/// mean of its samples, and one with none repeats the step before.
fn whole_cycles(series: &Series, period_s: i64) -> Option<(Vec<f64>, usize)> {
    let known = series.samples.iter().filter_map(|s| Some((s.time.0, f64::from(s.cpu_cores()?))));
    let known: Vec<_> = known.collect();
    let (first, last) = (known.first()?.0, known.last()?.0);
    let interval = ((last - first) / (known.len() as i64 - 1).max(1)).max(1);
    let steps = STEPS_PER_CYCLE.min((period_s as f64 / interval as f64).round() as usize);
    let cycles = MOST_CYCLES.min((last + interval - first).checked_div(period_s)? as usize);
    if cycles < FEWEST_CYCLES || steps < 4 {
        return None;
    }
    let start = last + interval - cycles as i64 * period_s;
    let mut sums = vec![(0.0, 0.0); cycles * steps];
    for (time, cores) in known.iter().filter(|(time, _)| *time >= start) {
        let sum = &mut sums[((time - start) * steps as i64 / period_s) as usize];
        *sum = (sum.0 + cores, sum.1 + 1.0);
    }
    let mut level = known.iter().find(|(time, _)| *time >= start)?.1;
    let step = |&(sum, count): &(f64, f64)| {
        level = if count > 0.0 { sum / count } else { level };
        level
    };
    Some((sums.iter().map(step).collect(), cycles))
}
