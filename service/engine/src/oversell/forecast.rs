//! The peak that a host's dynamic pool is expected to reach.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::estimate::{Estimate, RAM_MARGIN_PER_N};
use super::experience::Lessons;
use super::quiescence::{Quiescence, WINDOW_S, mean_and_deviation};
use super::track::{Track, find_near};
use super::{Forecast, Inputs, Predictor, Resource, Status};
use crate::ids::Timestamp;

/// What a forecast is made of. Its peak is the higher of `expected + margin * spread` and
/// `recent + assumed`, in cores or MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ForecastBasis)]
pub struct Basis {
    /// For CPU the sum of the VMs' means, and for RAM that of their peaks.
    pub expected: f64,
    /// The part of `expected` that stands in for the samples that young VMs lack.
    pub assumed: f64,
    pub spread: f64,
    pub margin: f64,
    /// The peak of the last hour or so.
    pub recent: f64,
    /// Whether the VMs have samples of their own.
    pub per_vm: bool,
    /// The share of the time that the margin allows overload for.
    pub risk: Option<f64>,
}

/// ScroogeVM's forecast: what is left above the peak is sold in whole units (thesis, 4.3 and 4.4).
/// `latest` is the time of the last sample in `quiescence`.
pub fn scroogevm(quiescence: &Quiescence, physical: f64, latest: Timestamp) -> Forecast {
    quiescence.peak_at(quiescence.n()).map_or_else(Forecast::default, |share| Forecast {
        peak: (share * physical).ceil(),
        covers_until: Timestamp(latest.0 - latest.0.rem_euclid(WINDOW_S)),
        ..Forecast::default()
    })
}

pub(super) fn forecast(inputs: &Inputs, resource: Resource, status: Status) -> (Forecast, Basis) {
    let Inputs { policy, host, history, now, .. } = *inputs;
    let (series, physical) = (history.series(resource), resource.physical(&host.host));
    let Some(latest) = series.latest.filter(|_| status != Status::Learning) else {
        return Default::default();
    };
    if policy.predictor == Predictor::ScroogeVm {
        let (mean, deviation) = mean_and_deviation(series.quiescence.history());
        let (expected, spread) = (mean * physical, deviation * physical);
        let basis = Basis { expected, spread, margin: series.quiescence.n(), ..Basis::default() };
        return (scroogevm(&series.quiescence, physical, latest), basis);
    }

    let unmeasured = Track::default();
    let covered = || host.residents().iter().enumerate().filter(|(_, vm)| vm.since < now);
    let vms = covered().map(|(n, resident)| {
        let size = resource.dynamic(&resident.size) as f32;
        let known =
            find_near(&series.vms, n, |vm| (vm.instance, vm.size) == (resident.instance, size));
        (size, known.map_or(&unmeasured, |vm| &vm.track))
    });
    let overhead = resource.pick(0.0, policy.vm_overhead_mib.into());
    // Good news from other hosts must not sell more of one that has gone silent.
    let (fresh, ignorant) = (status == Status::Measured, Lessons::default());
    // A host with no VM, such as one on standby, cannot show which kind of samples it would send.
    let per_vm =
        series.per_vm || host.residents().is_empty() && inputs.experience.is_mostly_per_vm();
    let lessons = if fresh { inputs.experience.lessons(per_vm) } else { &ignorant };
    let (estimate, margin) = match resource {
        Resource::Cpu => {
            let fleet = inputs.experience.lessons(per_vm);
            let margin = series.margin.max(fleet.margin(policy.risk));
            (series.estimate_cpu(vms, &lessons.prior()).doubted(fleet.doubt(), margin), margin)
        }
        Resource::Ram => {
            (Estimate::ram(vms, &series.rest, overhead), RAM_MARGIN_PER_N * series.quiescence.n())
        }
    };
    let recent = f64::from(series.pool.peak);
    let newest = covered().map(|(_, vm)| vm.since).max();
    let forecast = Forecast {
        peak: estimate.peak(margin).max(recent + estimate.assumed),
        covers_until: newest.map_or(Timestamp(0), |since| Timestamp(since.0 + 1)),
        covers: Some(estimate.sold),
        newcomer_share: estimate.newcomer_share(margin),
        newcomer_overhead: overhead,
        ..Forecast::default()
    };
    let Estimate { mean: expected, assumed, spread, .. } = estimate;
    let risk = resource.pick(Some(policy.risk), None);
    (forecast, Basis { expected, assumed, spread, margin, recent, per_vm: series.per_vm, risk })
}
