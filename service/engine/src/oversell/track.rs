//! Days of one VM's use of one resource, in a few numbers.

use serde::{Deserialize, Serialize};

use super::DAY;
use crate::ids::InstanceId;

const MEAN_MEMORY_S: f32 = 5.0 * DAY as f32;
/// Long enough to remember a peak that comes once a week.
pub(super) const PEAK_MEMORY_S: f32 = 20.0 * DAY as f32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Track {
    /// How long it has been watched.
    pub seconds: f32,
    pub mean: f32,
    pub peak: f32,
    pub swings: Swings,
}

impl Track {
    /// Returns how far `used` is from the mean.
    pub fn add(&mut self, used: f32, seconds: f32, peak_memory_s: f32) -> f32 {
        self.seconds += seconds;
        self.mean += (used - self.mean) * seconds / self.seconds.min(MEAN_MEMORY_S);
        self.peak = used.max(self.peak + (used - self.peak) * (seconds / peak_memory_s));
        used - self.mean
    }

    /// How far to go by the samples and not by a prior: one half after `half_s`.
    pub fn trust(&self, half_s: f64) -> f64 {
        f64::from(self.seconds) / (f64::from(self.seconds) + half_s)
    }
}

/// Whether swings about the mean come at the same time as the rest of the host's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Swings {
    /// The sum over time of its swing times the host's.
    together: f32,
    /// The same, had every VM swung the same way.
    at_most: f32,
}

impl Swings {
    /// `host` is the sum of all the host's swings, and `gross` the sum of their magnitudes.
    pub fn add(&mut self, swing: f32, host: f32, gross: f32, weight: f32) {
        self.absorb(Self { together: swing * host, at_most: swing.abs() * gross }, weight);
    }

    /// The sum of [`Self::add`] over all of a host's VMs.
    pub fn add_host(&mut self, host: f32, gross: f32, weight: f32) {
        self.absorb(Self { together: host * host, at_most: gross * gross }, weight);
    }

    pub fn absorb(&mut self, other: Self, weight: f32) {
        self.together += other.together * weight;
        self.at_most += other.at_most * weight;
    }

    pub fn fade(&mut self, factor: f32) {
        self.together *= factor;
        self.at_most *= factor;
    }

    /// From 0 for swings that cancel out to 1 for swings that add up, which is assumed until some
    /// have been seen.
    pub fn coincidence(&self) -> f64 {
        const UNSEEN: f32 = 1e-4;
        ((self.together + UNSEEN) / (self.at_most + UNSEEN)).clamp(0.0, 1.0).into()
    }
}

/// One resident's track.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct VmTrack {
    pub instance: InstanceId,
    /// Its vCPUs or MiB in the dynamic pool. A VM that is resized starts afresh.
    pub size: f32,
    pub track: Track,
}

/// Finds an item that is likely to be at `near` or soon after it.
pub(super) fn find_near<T>(items: &[T], near: usize, is: impl Fn(&T) -> bool) -> Option<&T> {
    let (before, after) = items.split_at(near.min(items.len()));
    after.iter().find(|item| is(item)).or_else(|| before.iter().rev().find(|item| is(item)))
}
