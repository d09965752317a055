//! What a host's dynamic VMs are expected to use, from their tracks and the fleet's priors.

use super::experience::Prior;
use super::quiescence::N_RANGE;
use super::track::Track;
use super::{DAY, HOUR};

/// How long a VM must be watched before its own samples count as much as the prior. Its mean shows
/// within hours, and its peak takes days.
pub(super) const MEAN_TRUST_S: f64 = 2.4 * HOUR as f64;
pub(super) const PEAK_TRUST_S: f64 = 2.0 * DAY as f64;
/// A guest touches more of its memory as it ages, and seldom gives any back.
const RAM_TRUST_S: f64 = 3.0 * DAY as f64;
/// What each step of ScroogeVM's N adds to the spread of CPU, and to the peak of RAM.
const CPU_SPREAD_PER_N: f64 = 0.03;
pub(super) const RAM_MARGIN_PER_N: f64 = 0.02;

/// The peak is `mean` and some margin of `spread`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub mean: f64,
    pub spread: f64,
    /// What `mean` adds to the VMs' own samples, for those that they lack.
    pub assumed: f64,
    pub sold: f64,
    pub vms: u32,
    /// The prior's mean and spread for one more vCPU.
    newcomer: (f64, f64),
}

impl Estimate {
    /// The spread sums each VM's rise from its mean to its peak, as far as its swings coincide with
    /// the host's. `vms` yields sizes and tracks, and `rest` is what no VM accounts for.
    pub fn cpu<'a>(
        vms: impl Iterator<Item = (f32, &'a Track)>,
        rest: &Track,
        own_mean: f64,
        prior: &Prior,
        n: f64,
    ) -> Self {
        // A busy host in an idle fleet is likely to be sent more of the same.
        let usual = prior.mean.max(own_mean).min(1.0);
        let mut sum = Self { mean: rest.mean.into(), ..Self::default() };
        sum.spread = f64::from(rest.peak - rest.mean).max(0.0) * prior.coincidence;
        for (vcpus, track) in vms.filter(|(vcpus, _)| *vcpus > 0.0) {
            let (size, peak) = (f64::from(vcpus), f64::from(track.peak));
            let (known, ripe) = (track.trust(MEAN_TRUST_S), track.trust(PEAK_TRUST_S));
            // What a young VM has been seen to use is in the host's recent peak already.
            let assumed = (1.0 - known) * (usual * size - f64::from(track.mean));
            let mean = f64::from(track.mean) + assumed;
            let peak = peak + (1.0 - ripe) * prior.peakiness(vcpus) * (size - peak).max(0.0);
            let coincidence = ripe * track.swings.coincidence() + (1.0 - ripe) * prior.coincidence;
            sum.mean += mean;
            sum.assumed += assumed;
            sum.spread += (peak - mean).max(0.0) * coincidence;
            sum.sold += size;
            sum.vms += 1;
        }
        sum.assumed = sum.assumed.max(0.0);
        let unrest = 1.0 + CPU_SPREAD_PER_N * (n - N_RANGE.start());
        sum.spread *= unrest;
        sum.newcomer = (usual, (1.0 - usual) * prior.coincidence * unrest);
        sum
    }

    /// Every VM is taken to be at its own peak at once, and a young one to grow to its full size.
    pub fn ram<'a>(
        vms: impl Iterator<Item = (f32, &'a Track)>,
        rest: &Track,
        overhead: f64,
    ) -> Self {
        let mut sum = Self { mean: rest.peak.into(), newcomer: (1.0, 0.0), ..Self::default() };
        for (mib, track) in vms.filter(|(mib, _)| *mib > 0.0) {
            let (size, peak) = (f64::from(mib), f64::from(track.peak));
            let growth = (1.0 - track.trust(RAM_TRUST_S)) * (size + overhead - peak).max(0.0);
            sum.mean += peak + growth;
            sum.assumed += growth;
            sum.sold += size;
            sum.vms += 1;
        }
        Self { spread: sum.mean, ..sum }
    }

    /// With a spread so wide that `margin` of it covers `doubt` of the idle vCPUs.
    pub fn doubted(mut self, doubt: f64, margin: f64) -> Self {
        let least = |idle: f64| idle.max(0.0) * doubt / margin;
        self.spread = self.spread.max(least(self.sold - self.mean));
        self.newcomer.1 = self.newcomer.1.max(least(1.0 - self.newcomer.0));
        self
    }

    pub fn peak(&self, margin: f64) -> f64 {
        self.mean + margin * self.spread
    }

    pub fn newcomer_share(&self, margin: f64) -> f64 {
        (self.newcomer.0 + margin * self.newcomer.1).clamp(0.02, 1.0)
    }
}
