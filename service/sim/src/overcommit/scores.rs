//! The thesis's three scores (4.3), in an open loop: the load is imposed, and the predictor only
//! says how many cores it expects to be used in the next window.

use berth_engine::Invalid;
use serde::Serialize;

use super::cloud::Cloud;
use super::{Grid, Predictor, STEPS_A_DAY, STEPS_A_WINDOW, Setup};

/// The vCPUs sold for each core go from one of these to the other over the trace.
const LIGHT: f64 = 0.5;
const HEAVY: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trend {
    Rising,
    Falling,
}

/// Sums over a day's windows, in whole hosts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Scores {
    pub predictor: Predictor,
    pub trend: Trend,
    /// Cores that were forecast and not used at the window's peak.
    pub mispredictions: f64,
    /// Cores that were used and not forecast.
    pub violations: f64,
    /// Falls in the cores said to be free.
    pub reductions: f64,
}

pub fn scores(
    grid: &Grid,
    setup: &Setup,
    predictor: Predictor,
    trend: Trend,
) -> Result<Scores, Invalid> {
    setup.skipped(grid)?;
    let mut cloud = Cloud::new(grid, setup, predictor, setup.seeds.start);
    let (cores, warm_up) = (f64::from(setup.cores), setup.warm_up_steps(grid));
    let (from, to) = if trend == Trend::Rising { (LIGHT, HEAVY) } else { (HEAVY, LIGHT) };
    let mut sums = [0.0; 3];
    // Each host's forecast for the open window, and its peak so far.
    let mut windows = vec![(0.0, 0.0); setup.hosts as usize];
    for step in 0..grid.steps {
        let target = cores * (from + (to - from) * step as f64 / grid.steps as f64);
        for (host, (forecast, peak)) in windows.iter_mut().enumerate() {
            cloud.remove_ended(host, step);
            // Windows are scored from their second step, which is when a new forecast is out.
            if step % STEPS_A_WINDOW == 1 {
                impose(&mut cloud, host, step, target);
                let state = cloud.state(host);
                let next = match predictor {
                    Predictor::Static(ratio) => state.settled().vcpus as f64 / ratio,
                    _ => state.usage().cores,
                };
                let next = (next / cores).min(1.0);
                if step > warm_up.max(1) {
                    let parts = [*forecast - *peak, *peak - *forecast, next - *forecast];
                    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += f64::max(part, 0.0));
                }
                (*forecast, *peak) = (next, 0.0);
            }
            *peak = f64::max(*peak, (cloud.run_step(host, step)[0].demand / cores).min(1.0));
        }
    }
    let host_days = f64::from(setup.hosts) * (grid.steps - warm_up) as f64 / STEPS_A_DAY as f64;
    let [mispredictions, violations, reductions] = sums.map(|sum| sum / host_days);
    Ok(Scores { predictor, trend, mispredictions, violations, reductions })
}

/// Brings a host to `target` vCPUs, by removing its oldest VMs or adding from its queue.
fn impose(cloud: &mut Cloud, host: usize, step: usize, target: f64) {
    let mut sold = cloud.state(host).settled().vcpus as f64;
    cloud.remove(host, |guest| {
        let leaves = sold > target;
        sold -= if leaves { guest.vm.size.vcpus.into() } else { 0.0 };
        leaves
    });
    while cloud
        .offer(host, step, |state, vm| {
            state.settled().vcpus as f64 + f64::from(vm.size.vcpus) <= target
        })
        .is_some()
    {}
}
