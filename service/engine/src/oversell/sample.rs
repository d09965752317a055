//! What a host reports of itself. Anything that it does not report is left out, never zero.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Resource;
use crate::Invalid;
use crate::ids::{InstanceId, Timestamp};

/// Far above any host's cores or MiB, and small enough to square.
const LARGEST_VALUE: f64 = 1e12;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostSample {
    pub at: Timestamp,
    /// Busy CPUs over the whole host, as a mean since the sample before.
    pub cpu_cores: Option<f64>,
    /// `MemTotal - MemAvailable`, which includes the pool of huge pages.
    pub ram_used_mib: Option<f64>,
    #[serde(default)]
    pub signals: Signals,
    /// Any of its VMs, in any order. Their use is part of the host's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vms: Vec<VmSample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VmSample {
    pub instance: InstanceId,
    pub cpu_cores: Option<f64>,
    /// The resident size of its process on the host.
    pub ram_used_mib: Option<f64>,
}

macro_rules! signals {
    ($($(#[$doc:meta])* $field:ident, $variant:ident, $resource:ident, $threshold:expr;)*) => {
        /// Signs of overload (thesis, 4.1.1), each since the sample before.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct Signals {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<f64>,)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Signal {
            $($variant,)*
        }

        impl Signals {
            pub const THRESHOLDS: Self = Self { $($field: Some($threshold),)* };

            /// The first signal about `resource` that is above its threshold, with its value. A
            /// threshold that is left out keeps its default.
            pub(super) fn above(&self, thresholds: &Self, resource: Resource) -> Option<(Signal, f64)> {
                $(if resource == Resource::$resource
                    && let Some(value) = usable(self.$field)
                    && value > thresholds.$field.unwrap_or($threshold)
                {
                    return Some((Signal::$variant, value));
                })*
                None
            }

            pub(super) fn validate(&self, path: &str) -> Result<(), Invalid> {
                $(check(format_args!("{path}.{}", stringify!($field)), self.$field)?;)*
                Ok(())
            }
        }
    };
}

signals! {
    /// Time spent waiting in run queues, over time spent running. Guests did not notice 0.1
    /// (thesis, 4.2.3).
    cpu_wait, CpuWait, Cpu, 0.1;
    /// The share of the time for which some task waited for a CPU.
    cpu_pressure, CpuPressure, Cpu, 0.25;
    /// The share of the time for which some task waited for memory.
    memory_pressure, MemoryPressure, Ram, 0.02;
    /// Pages swapped in and out, a second.
    swap_pages_per_s, SwapPagesPerS, Ram, 50.0;
    major_faults_per_s, MajorFaultsPerS, Ram, 200.0;
    /// Processes killed for lack of memory.
    oom_kills, OomKills, Ram, 0.0;
}

/// Drops NaN, negative and absurd values.
pub(super) fn usable(value: Option<f64>) -> Option<f64> {
    value.filter(|value| (0.0..=LARGEST_VALUE).contains(value))
}

fn check(field: impl ToString, value: Option<f64>) -> Result<(), Invalid> {
    Invalid::unless(usable(value).is_some() == value.is_some(), field, "must be from 0 to 1e12")
}

impl HostSample {
    /// Names the first value that [`History::observe`](super::History::observe) would leave out.
    pub fn validate(&self) -> Result<(), Invalid> {
        check("cpu_cores", self.cpu_cores)?;
        check("ram_used_mib", self.ram_used_mib)?;
        for (n, vm) in self.vms.iter().enumerate() {
            check(format_args!("vms[{n}].cpu_cores"), vm.cpu_cores)?;
            check(format_args!("vms[{n}].ram_used_mib"), vm.ram_used_mib)?;
        }
        self.signals.validate("signals")
    }

    pub fn used(&self, resource: Resource) -> Option<f64> {
        usable(resource.pick(self.cpu_cores, self.ram_used_mib))
    }
}

impl VmSample {
    pub fn used(&self, resource: Resource) -> Option<f64> {
        usable(resource.pick(self.cpu_cores, self.ram_used_mib))
    }
}
