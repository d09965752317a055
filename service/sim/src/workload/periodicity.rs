//! Whether a VM's CPU use repeats with a given period, as a wave or as a pattern of spikes.

use std::io::{self, Write};
use std::num::NonZeroU16;

use realfft::RealFftPlanner;

use super::{mean, percentile};
use crate::output::{guarded, io_error};
use crate::trace::{Series, Usage};

const FEWEST_CYCLES: usize = 3;
/// Only the latest are looked at, which bounds the work for each VM.
const MOST_CYCLES: usize = 1_024;
/// A day in steps of five minutes.
const STEPS_PER_CYCLE: usize = 288;

#[derive(Default)]
pub struct Detector(RealFftPlanner<f64>);

impl Detector {
    /// `None` if the VM was seen for under three periods, or under four times in each.
    pub fn repeats(&mut self, series: &Series, period_s: i64) -> Option<bool> {
        let (mut signal, cycles) = whole_cycles(series, period_s)?;
        let level = mean(&signal);
        signal.iter_mut().for_each(|value| *value -= level);
        // Rounding leaves a flat series a trace of power, which is no rhythm.
        if signal.iter().all(|value| value.abs() <= 1e-6 * level) {
            return Some(false);
        }
        let forward = self.0.plan_fft_forward(signal.len());
        let mut spectrum = forward.make_output_vec();
        forward.process(&mut signal, &mut spectrum).ok()?;
        let power: Vec<_> = spectrum.iter().map(|bin| bin.norm_sqr()).collect();

        // The periodogram's inverse transform is the autocovariance (Wiener-Khinchin).
        let mut spectrum: Vec<_> = power.iter().map(|power| (*power).into()).collect();
        self.0.plan_fft_inverse(signal.len()).process(&mut spectrum, &mut signal).ok()?;
        let correlation: Vec<_> = signal.iter().map(|covariance| covariance / signal[0]).collect();
        Some(has_wave(power, cycles) || has_echo(&correlation, cycles))
    }
}

/// Writes `vm,period_h`, with a row for each of `hours` that a VM repeats with.
pub fn write_periods(usage: &Usage, hours: &[NonZeroU16], out: impl Write) -> io::Result<()> {
    let (mut out, mut detector) = (csv::Writer::from_writer(out), Detector::default());
    out.write_record(["vm", "period_h"])?;
    for series in &usage.vms {
        for hours in hours {
            if detector.repeats(series, i64::from(hours.get()) * 3_600) == Some(true) {
                out.serialize((guarded(series.name.as_str()), hours)).map_err(io_error)?;
            }
        }
    }
    out.flush()
}

/// CloudFactory's Algorithm 1 asks that the period's power be in the periodogram's top 1%. A VM
/// that merely changes slowly often passes that, so it must also stand out from its neighbours.
fn has_wave(mut power: Vec<f64>, cycles: usize) -> bool {
    const NEIGHBOURS: usize = 12;
    const FALSE_ALARMS: f64 = 0.001;
    let mut around: Vec<_> = (1..2 * cycles).filter(|bin| *bin != cycles).collect();
    around.sort_by_key(|bin| bin.abs_diff(cycles));
    let around: Vec<_> = around.iter().take(NEIGHBOURS).map(|bin| power[*bin]).collect();
    // For noise, one bin over the mean of n others is F(2, 2n), whose tail is (1 + x/n)^-n.
    let n = around.len() as f64;
    let threshold = mean(&around) * n * (FALSE_ALARMS.powf(-1.0 / n) - 1.0);
    let peak = power[cycles];
    peak > threshold && peak >= percentile(&mut power[1..], 0.99)
}

/// Short scheduled jobs spread their power over many frequencies, where Algorithm 1 misses it.
/// They show as a series that resembles itself one period later, give or take a timer's drift.
fn has_echo(correlation: &[f64], cycles: usize) -> bool {
    const LEAST_ECHO: f64 = 0.2;
    const STANDARD_ERRORS: f64 = 4.0;
    let period = correlation.len() / cycles;
    let drift = (period / 48).max(1);
    let echo = correlation[period - drift..=period + drift].iter().fold(-1.0, |a, b| b.max(a));
    let usual = percentile(&mut correlation[period / 2..3 * period / 2].to_vec(), 0.5);
    // Bartlett's formula: the longer a series remembers, the more its correlations wander.
    let memory: f64 = correlation[1..period / 2].iter().map(|r| (r - usual).powi(2)).sum();
    let error = ((1.0 + 2.0 * memory) / correlation.len() as f64).sqrt();
    echo - usual > LEAST_ECHO.max(STANDARD_ERRORS * error)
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
