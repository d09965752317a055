//! What the capacity account needs of a forecast, to price a host between two plans.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Timestamp;

/// What the dynamic pool of one resource is expected to use at its peak. The default knows
/// nothing, and charges every VM in full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Forecast {
    /// In cores or MiB.
    pub peak: f64,
    /// VMs that came at this time or later are not in `peak`.
    #[schema(value_type = i64)]
    pub covers_until: Timestamp,
    /// The vCPUs or MiB that `peak` is for. A VM that is noticed late takes the pool past this.
    pub covers: Option<f64>,
    /// The share of its size that a VM outside `peak` costs.
    pub newcomer_share: f64,
    /// What such a VM costs on top, whatever its size.
    pub newcomer_overhead: f64,
    /// The pool is sold up to this ratio whatever it uses.
    pub floor: f64,
    /// In `apply` mode, the host is sold no further than this ratio.
    pub limit: Option<f64>,
}

impl Default for Forecast {
    fn default() -> Self {
        Self {
            peak: 0.0,
            covers_until: Timestamp(0),
            covers: None,
            newcomer_share: 1.0,
            newcomer_overhead: 0.0,
            floor: 1.0,
            limit: None,
        }
    }
}

impl Forecast {
    /// The cost of a pool of `sold`, of which `new_vms` VMs with `new` between them are newcomers.
    pub(crate) fn cost(&self, sold: f64, new: f64, new_vms: u32) -> f64 {
        let new = self.covers.map_or(new, |covers| new.max(sold - covers));
        let newcomers = new * self.newcomer_share + f64::from(new_vms) * self.newcomer_overhead;
        // A pool costs no more than it was sold, whatever it used before some of it left.
        let cost = self.peak + newcomers;
        if cost * self.floor > sold { sold / self.floor } else { cost }
    }

    fn is_close_to(&self, other: &Self) -> bool {
        let close = |a: f64, b: f64| (a - b).abs() <= 0.005 * a.max(b);
        close(self.peak, other.peak)
            && close(self.newcomer_share, other.newcomer_share)
            && *self == Self { peak: self.peak, newcomer_share: self.newcomer_share, ..*other }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    pub cpu: Forecast,
    pub ram: Forecast,
}

impl Outlook {
    /// Whether the two differ too little to be worth logging and replicating.
    pub fn is_close_to(&self, other: &Self) -> bool {
        self.cpu.is_close_to(&other.cpu) && self.ram.is_close_to(&other.ram)
    }
}
