//! The peak that a host's dynamic pool is expected to reach.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::quiescence::Quiescence;
use super::{DAY, Forecast, Inputs, Predictor, Resource, Status};
use crate::ids::Timestamp;

/// The parts of a forecast, in cores or MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = ForecastBasis)]
pub struct Basis {
    /// What samples show.
    pub measured: f64,
    /// Added for VMs that have been watched too briefly to be trusted.
    pub estimated: f64,
    pub margin: f64,
}

/// ScroogeVM's forecast: what is left above the peak is sold in whole units (thesis, 4.3 and 4.4).
/// `latest` is the time of the last sample in `quiescence`.
pub fn scroogevm(quiescence: &Quiescence, physical: f64, latest: Timestamp) -> Forecast {
    quiescence.peak_at(quiescence.n()).map_or_else(Forecast::default, |share| Forecast {
        peak: (share * physical).ceil(),
        covers_until: latest,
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
        let forecast = scroogevm(&series.quiescence, physical, latest);
        return (forecast, Basis { measured: forecast.peak, ..Basis::default() });
    }
    let overhead = resource.pick(0.0, policy.vm_overhead_mib.into());
    let measured = f64::from(series.pool.peak);
    let margin = measured * 0.04 * series.quiescence.n();
    let (mut estimated, mut covers, mut covers_until) = (0.0, 0.0, Timestamp(0));
    for resident in host.residents().iter().filter(|resident| resident.since < now) {
        let size = resource.dynamic(&resident.size);
        let own = series.vms.iter().find(|(id, _)| *id == resident.instance);
        let with_host = (latest.seconds_since(resident.since) as f32).min(series.pool.seconds);
        let watched = own.map_or(with_host, |(_, seconds)| *seconds).max(0.0);
        estimated += size * (-f64::from(watched) / resource.pick(DAY, 3 * DAY) as f64).exp();
        covers += size;
        covers_until = covers_until.max(Timestamp(resident.since.0 + 1));
    }
    let forecast = Forecast {
        peak: measured + estimated + margin,
        covers_until,
        covers: Some(covers),
        newcomer_overhead: overhead,
        ..Forecast::default()
    };
    (forecast, Basis { measured, estimated, margin })
}
