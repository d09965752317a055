//! Days of one series, in a few numbers.

use serde::{Deserialize, Serialize};

use super::DAY;

const MEMORY_S: f32 = 7.0 * DAY as f32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Track {
    pub seconds: f32,
    pub peak: f32,
}

impl Track {
    pub fn add(&mut self, used: f32, seconds: f32) {
        self.seconds += seconds;
        self.peak = used.max(self.peak - (self.peak - used) * seconds / MEMORY_S);
    }
}
