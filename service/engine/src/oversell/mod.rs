//! How far a host may be oversold. The service's ratio loop and the simulator both do this:
//!
//! 1. **Observe.** [`History::observe`] takes each of a host's new [`HostSample`]s once, oldest
//!    first, and teaches the fleet's one [`Experience`] on the way. Both are small, bounded and
//!    serialisable, so raw samples are never read twice. Either can be rebuilt from its default by
//!    observing stored samples again, and hosts may be observed in any order.
//! 2. **Plan.** [`plan`] is pure and reads no samples. Its [`Plan`] is also the explanation to
//!    store with a change and to show for a host.
//! 3. **Act.** Apply [`Plan::outlook`] to the fleet as a `Change::Outlook`, unless it
//!    [`Outlook::is_close_to`] the one there. Write each [`Advice::write`] to Placement. Once
//!    Placement has accepted it, note it with [`Ledger::record`] and put it in the fleet's `Host`.
//!
//! The ratio that a host has now is the one in its `Host`. [`restore`] plans the way back.
//!
//! A VM counts as measured for as long as it has samples of its own, or else for as long as the
//! host has samples later than the VM's `since`. Back-dated samples of a host with new VMs
//! therefore need `vms` to raise its ratios.

mod estimate;
mod experience;
mod forecast;
mod history;
mod ledger;
mod lstm;
mod outlook;
mod plan;
mod policy;
pub mod quiescence;
mod sample;
mod series;
mod track;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::experience::Experience;
pub use self::forecast::{Basis, scroogevm};
pub use self::history::{Distress, History, Ignored};
pub use self::ledger::{Ledger, Restoration, Written, restore, same_ratio};
pub use self::outlook::{Forecast, Outlook};
pub use self::plan::{
    Advice, Inputs, Limit, Overwrite, Plan, Status, loosest_level, plan, plan_for,
};
pub use self::policy::{Bounds, Mode, Override, Predictor, RatioPolicy, Settings};
pub use self::sample::{HostSample, Signal, Signals, VmSample};
use crate::capacity::{Load, Usage};
use crate::host::Host;
use crate::size::Size;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// What can be oversold. Amounts are in cores or vCPUs for one, and in MiB for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = OversoldResource)]
pub enum Resource {
    Cpu,
    Ram,
}

impl Resource {
    pub const BOTH: [Self; 2] = [Self::Cpu, Self::Ram];

    /// Whichever of the two values is about this resource.
    pub fn pick<T>(self, cpu: T, ram: T) -> T {
        match self {
            Self::Cpu => cpu,
            Self::Ram => ram,
        }
    }

    pub fn placement_class(self) -> &'static str {
        self.pick("VCPU", "MEMORY_MB")
    }

    pub fn of(self, usage: Usage) -> f64 {
        self.pick(usage.cores, usage.ram_mib)
    }

    pub fn physical(self, host: &Host) -> f64 {
        self.pick(host.cores.into(), host.ram_mib.into())
    }

    pub fn ratio(self, host: &Host) -> Option<f64> {
        self.pick(host.cpu_ratio, host.ram_ratio)
    }

    /// What Placement counts against the ratio.
    pub fn allocated(self, load: &Load) -> f64 {
        self.pick(load.vcpus, load.ram_mib) as f64
    }

    /// How much of a VM is in the dynamic pool.
    pub fn dynamic(self, size: &Size) -> f64 {
        match self {
            Self::Cpu if size.cpu_level.is_none() => size.vcpus.into(),
            Self::Ram if !size.huge_pages => size.ram_mib.into(),
            _ => 0.0,
        }
    }
}
