//! The paper's five tenant strategies (III-B-3), and its constants (Table I).

use serde::{Deserialize, Serialize};

/// The most VMs that a job may have at once: `M`.
pub(super) const QUOTA: usize = 20;
pub(super) const DOLLARS_AN_HOUR: f64 = 0.3;
/// 80 s to boot, and 100 s to look at the hardware.
pub(super) const ROUND_S: i64 = 180;
pub(super) const FREEING_S: i64 = 60;
pub(super) const HOUR_S: i64 = 3600;
const ALPHA: usize = 3;
const BETA: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// Keeps what it gets.
    Normal,
    /// Asks again for as many as it discarded.
    Moderate,
    /// Asks for more than it needs.
    Greedy,
    /// These two keep a discarded VM to the end of its paid hour, so that nobody else gets its room.
    CollaborativeModerate,
    CollaborativeGreedy,
}

impl Strategy {
    pub const ALL: [Self; 5] = [
        Self::Normal,
        Self::Moderate,
        Self::Greedy,
        Self::CollaborativeModerate,
        Self::CollaborativeGreedy,
    ];

    pub(super) fn asks_for(self, needed: usize) -> usize {
        match self {
            Self::Normal | Self::Moderate | Self::CollaborativeModerate => needed,
            _ if needed <= QUOTA / 4 => needed + ALPHA,
            _ if needed <= QUOTA / 2 => needed * BETA,
            _ => QUOTA,
        }
    }

    pub(super) fn collaborates(self) -> bool {
        matches!(self, Self::CollaborativeModerate | Self::CollaborativeGreedy)
    }
}
