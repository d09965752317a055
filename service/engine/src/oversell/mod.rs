//! How far a host may be oversold.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;
use crate::ids::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Ratios are computed and shown.
    #[default]
    Advise,
    /// Ratios are written to Placement, and no VM is admitted past the forecast.
    Apply,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RatioPolicy {
    pub mode: Mode,
}

impl RatioPolicy {
    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }
}

/// What the dynamic pool of one resource is expected to use at its peak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// In cores or MiB.
    pub peak: f64,
    /// VMs that came at this time or later are not in `peak`, and cost their full size.
    pub covers_until: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    pub cpu: Forecast,
    pub ram: Forecast,
}
