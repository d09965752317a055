//! What the whole fleet has taught about CPU: what a new VM is likely to use, how far peaks
//! coincide, and how wide a margin its hosts have turned out to need.

use serde::{Deserialize, Serialize};

use super::estimate::{MEAN_TRUST_S, PEAK_TRUST_S};
use super::track::{Swings, VmTrack};
use super::{DAY, HOUR};
use crate::ids::Timestamp;

const MEMORY_S: f64 = 14.0 * DAY as f64;
/// A new VM is taken to use all its vCPUs until the fleet has been watched for about this long.
const FIRST_LOOK_S: f64 = 6.0 * HOUR as f64;
/// The first errors say little about later ones, so the margin starts wide and lets go over days.
const FIRST_MARGIN: f64 = 2.0;
const FIRST_MARGIN_FADES_S: f64 = 2.0 * DAY as f64;
/// A weekend shows neither how high the week's peaks are nor that they coincide, so no margin on
/// its swings covers them. Until the fleet has been watched for longer than one, this share of the
/// idle vCPUs is taken to wake at once. It is given up over the next day.
const FIRST_DOUBT: f64 = 1.0 / 3.0;
const WEEKEND_S: f64 = 2.5 * DAY as f64;
/// The share of the risk that a large fleet of independent VMs spends on errors already seen.
const RISK_SPENT: f64 = 0.6;
/// A fleet of this many full hosts spends half as much.
const FEW_HOSTS: f64 = 4.0;
const COINCIDENCE_DISCOUNT: f64 = 1.5;
/// Errors are counted in bins 2% wide, from this margin to about 4.
const NARROWEST_MARGIN: f64 = 0.03;
const BIN_WIDTH: f64 = 0.02;
const BINS: usize = 246;
/// Flavors are grouped by powers of two, from 1 vCPU to 128 and more.
const FLAVOR_CLASSES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experience {
    /// Hosts with and without per-VM samples err in different ways, and are calibrated apart.
    per_vm: Lessons,
    host_only: Lessons,
}

impl Experience {
    pub(super) fn lessons(&self, per_vm: bool) -> &Lessons {
        if per_vm { &self.per_vm } else { &self.host_only }
    }

    /// Whether most of the fleet's vCPUs have samples of their own.
    pub(super) fn is_mostly_per_vm(&self) -> bool {
        self.per_vm.mean.vcpus > self.host_only.mean.vcpus
    }

    pub(super) fn lessons_mut(&mut self, per_vm: bool) -> &mut Lessons {
        if per_vm { &mut self.per_vm } else { &mut self.host_only }
    }
}

/// Cores used for each vCPU, as two fading sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Share {
    cores: f64,
    vcpus: f64,
}

impl Share {
    fn add(&mut self, cores: f32, vcpus: f32, weight: f64) {
        self.cores += f64::from(cores) * weight;
        self.vcpus += f64::from(vcpus) * weight;
    }

    /// With nothing seen, 1.
    fn get(self) -> f64 {
        (self.cores + 1.0) / (self.vcpus + 1.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Lessons {
    /// The time that the sums have faded to.
    clock: Timestamp,
    /// The longest that any host has been watched.
    watched_s: f64,
    mean: Share,
    peak: Share,
    flavor_peaks: [Share; FLAVOR_CLASSES],
    swings: Swings,
    /// Host-seconds, by the margin that they needed.
    errors: Vec<f64>,
}

/// What to expect of a VM that has not been measured.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prior {
    /// Its mean use, as a share of its size.
    pub mean: f64,
    pub coincidence: f64,
    flavor_peaks: [f64; FLAVOR_CLASSES],
}

impl Prior {
    /// How high a flavor's peaks are, against the fleet's.
    pub fn peakiness(&self, vcpus: f32) -> f64 {
        self.flavor_peaks[flavor_class(vcpus)]
    }
}

fn flavor_class(vcpus: f32) -> usize {
    ((vcpus as u32).max(1).ilog2() as usize).min(FLAVOR_CLASSES - 1)
}

impl Lessons {
    /// The weight of something that happened `at`. Older things count for less, in whatever order
    /// they are learnt.
    pub fn weight_at(&mut self, at: Timestamp) -> f64 {
        let ahead = at.seconds_since(self.clock);
        if ahead < -HOUR {
            return (ahead as f64 / MEMORY_S).exp();
        }
        if ahead > HOUR {
            let factor = (-ahead as f64 / MEMORY_S).exp();
            for share in [&mut self.mean, &mut self.peak].into_iter().chain(&mut self.flavor_peaks)
            {
                (share.cores, share.vcpus) = (share.cores * factor, share.vcpus * factor);
            }
            self.errors.iter_mut().for_each(|seconds| *seconds *= factor);
            self.swings.fade(factor as f32);
            self.clock = at;
        }
        1.0
    }

    /// Learns from one window of one host, which has been watched for `watched_s`.
    pub fn learn(&mut self, vms: &[VmTrack], swings: Swings, watched_s: f64, weight: f64) {
        self.watched_s = self.watched_s.max(watched_s);
        self.swings.absorb(swings, weight as f32);
        for VmTrack { size, track, .. } in vms.iter().filter(|vm| vm.size > 0.0) {
            self.mean.add(track.mean, *size, weight * track.trust(MEAN_TRUST_S));
            for share in [&mut self.peak, &mut self.flavor_peaks[flavor_class(*size)]] {
                share.add(track.peak, *size, weight * track.trust(PEAK_TRUST_S));
            }
        }
    }

    /// Notes that a host would have needed `margin` for `seconds`.
    pub fn count_error(&mut self, margin: f64, seconds: f64) {
        let bin = ((margin / NARROWEST_MARGIN).max(1.0).ln() / BIN_WIDTH).ceil() as usize;
        self.errors.resize(BINS, 0.0);
        self.errors[bin.min(BINS - 1)] += seconds;
    }

    pub fn prior(&self) -> Prior {
        let seen = self.watched_s / (self.watched_s + FIRST_LOOK_S);
        Prior {
            mean: (seen * self.mean.get() + 1.0 - seen).min(1.0),
            coincidence: self.swings.coincidence(),
            flavor_peaks: self.flavor_peaks.map(|flavor| flavor.get() / self.peak.get()),
        }
    }

    /// The least share of its idle vCPUs that a host's peak must allow for.
    pub fn doubt(&self) -> f64 {
        FIRST_DOUBT * (1.0 - (self.watched_s - WEEKEND_S) / DAY as f64).clamp(0.0, 1.0)
    }

    /// The margin that would have been too narrow for only part of `risk`. The rest of the risk is
    /// kept for what the past did not show: more of it where there are few hosts to learn from, and
    /// where they all peak together and so teach the same thing.
    pub fn margin(&self, risk: f64) -> f64 {
        let seconds: f64 = self.errors.iter().sum();
        if seconds <= 0.0 || self.watched_s <= 0.0 {
            return FIRST_MARGIN;
        }
        let hosts = seconds / (MEMORY_S * (1.0 - (-self.watched_s / MEMORY_S).exp()));
        let breadth = hosts / (hosts + FEW_HOSTS);
        let spent = RISK_SPENT * breadth / (1.0 + COINCIDENCE_DISCOUNT * self.swings.coincidence());
        let mut allowed = seconds * risk * spent;
        let bin = self.errors.iter().rposition(|seconds| {
            allowed -= seconds;
            allowed < 0.0
        });
        let learnt = NARROWEST_MARGIN * (bin.unwrap_or(0) as f64 * BIN_WIDTH).exp();
        learnt + (FIRST_MARGIN - learnt).max(0.0) * (-self.watched_s / FIRST_MARGIN_FADES_S).exp()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 hosts for 30 days, whose errors are spread evenly from 0 to 1.
    fn taught() -> Lessons {
        let mut lessons = Lessons { watched_s: 30.0 * DAY as f64, ..Lessons::default() };
        (0..1000).for_each(|n| lessons.count_error(f64::from(n) / 1000.0, 0.1 * MEMORY_S));
        lessons
    }

    #[test]
    fn the_margin_covers_all_but_part_of_the_risk() {
        let [strict, loose] = [0.01, 0.2].map(|risk| taught().margin(risk));
        assert!((0.99..1.03).contains(&strict), "{strict}");
        assert!((0.8..0.98).contains(&loose), "{loose}");
    }

    #[test]
    fn errors_widen_the_margin_at_once_and_fade_over_weeks() {
        let mut lessons = taught();
        lessons.count_error(3.0, 100.0 * 6.0 * HOUR as f64);
        assert!(lessons.margin(0.01) >= 3.0);
        lessons.weight_at(Timestamp(60 * DAY));
        lessons.count_error(0.5, 100.0 * MEMORY_S);
        assert!(lessons.margin(0.01) < 1.0);
    }
}
