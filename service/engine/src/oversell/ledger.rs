//! What Berth found in Placement and what it wrote there, and the way back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Resource;
use crate::fleet::HostState;
use crate::ids::Timestamp;

/// One ratio of one host. Clearing `written` lets Berth write again after an overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioLedger)]
pub struct Ledger {
    /// The ratio that the host had before Berth first wrote one.
    pub original: f64,
    pub written: Option<Written>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = WrittenRatio)]
pub struct Written {
    pub ratio: f64,
    #[schema(value_type = i64)]
    pub at: Timestamp,
}

impl Ledger {
    /// For a ratio that Berth has not written.
    pub fn found(original: f64) -> Self {
        Self { original, written: None }
    }

    pub fn record(&mut self, ratio: f64, at: Timestamp) {
        self.written = Some(Written { ratio, at });
    }
}

/// MariaDB keeps six digits of a ratio.
pub fn same_ratio(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-5 * a.max(b)
}

/// A ratio of at most six digits at which Placement's `int(physical * ratio)` reaches `amount`.
pub(super) fn ratio_for(amount: f64, physical: f64) -> f64 {
    let thousandths = (amount / physical * 1000.0).ceil();
    // A product that is exact on paper may fall just short in a database's single precision.
    let reaches = |ratio: f64| physical * ratio.min(f64::from(ratio as f32)) >= amount;
    (thousandths + if reaches(thousandths / 1000.0) { 0.0 } else { 1.0 }) / 1000.0
}

/// The lowest ratio that leaves the host within its capacity, which a migration away needs. It
/// counts holds, whose claims may be on their way, and is never above the current ratio.
pub(super) fn lowest_ratio(host: &HostState, resource: Resource, claimed: f64, now: f64) -> f64 {
    let allocated = resource.allocated(host.worst()).max(claimed);
    ratio_for(allocated, resource.physical(&host.host).max(1.0)).min(now)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Restoration {
    /// The ratio to write, if any.
    pub write: Option<f64>,
    /// The host has more allocated than its original ratio allows, so `write` stops short of it.
    pub too_full: bool,
}

/// How to put back the original ratio. `claimed` is Placement's own count of what is allocated.
/// A ratio that someone else has set since is left alone.
pub fn restore(host: &HostState, resource: Resource, ledger: Ledger, claimed: f64) -> Restoration {
    let current = resource.ratio(&host.host).unwrap_or(ledger.original);
    if !ledger.written.is_some_and(|written| same_ratio(written.ratio, current)) {
        return Restoration { write: None, too_full: false };
    }
    let allocated = resource.allocated(host.worst()).max(claimed);
    let too_full = allocated > (resource.physical(&host.host) * ledger.original).floor();
    let lowest = if too_full { lowest_ratio(host, resource, claimed, current) } else { 0.0 };
    let ratio = ledger.original.max(lowest);
    Restoration { write: (!same_ratio(ratio, current)).then_some(ratio), too_full }
}
