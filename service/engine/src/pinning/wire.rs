//! What the agent and the service say to each other. It is here so that the agent needs no part
//! of the server.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CpuSet, Enclave, Layout, Machine};
use crate::Invalid;
use crate::ids::{HostId, InstanceId, Name};
use crate::size::{CpuTemplate, Vcpus};

pub const LONGEST_INTERVAL_S: u32 = 300;
const MOST_GUESTS: usize = 4096;

/// An agent's heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = AgentReport)]
pub struct Report {
    pub version: Name,
    /// The next report comes within this time.
    pub interval_s: u32,
    /// False while it only observes, or cannot pin.
    pub pins: bool,
    /// libvirt calls its hook, and the hook refuses a guest that it cannot place.
    pub isolates: bool,
    /// What an operator should put right.
    #[serde(default)]
    pub problems: Vec<String>,
    pub machine: Machine,
    /// While it only observes, this is what it would do.
    pub layout: Layout,
    pub guests: Vec<GuestReading>,
}

impl Report {
    pub fn validate(&self) -> Result<(), Invalid> {
        let often = (1..=LONGEST_INTERVAL_S).contains(&self.interval_s);
        Invalid::unless(often, "interval_s", format_args!("must be 1 to {LONGEST_INTERVAL_S}"))?;
        let few = self.guests.len() <= MOST_GUESTS;
        Invalid::unless(few, "guests", format_args!("must have at most {MOST_GUESTS}"))?;
        let few = self.layout.pools.len() <= CpuSet::LIMIT;
        Invalid::unless(few, "layout.pools", "has more pools than a host has CPUs")?;
        let short = |text: &String| text.len() <= 2000 && !text.contains('\0');
        let plain = self.problems.len() <= 20 && self.problems.iter().all(short);
        Invalid::unless(plain, "problems", "must be at most 20 texts of 2000 bytes, with no NUL")?;
        self.machine.validate().map_err(|invalid| invalid.within("machine"))
    }
}

/// One running guest. What was not measured is left out, never zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GuestReading {
    pub instance: InstanceId,
    /// Where the kernel lets any of its threads run.
    #[serde(default)]
    pub cpus: CpuSet,
    /// Nova pinned it or gave it a NUMA topology, or it is not Nova's.
    #[serde(default)]
    pub left_alone: bool,
    /// The time that the figures cover.
    pub seconds: Option<f64>,
    pub cpu_cores: Option<f64>,
    pub ram_used_mib: Option<f64>,
    /// Its vCPUs' time in run queues, over their time running.
    pub cpu_wait: Option<f64>,
    /// The share of the time for which one of its threads waited. Needs cgroups v2.
    pub cpu_pressure: Option<f64>,
    pub memory_pressure: Option<f64>,
    pub major_faults_per_s: Option<f64>,
    /// Guests take turns, so most readings of a busy host have none.
    pub counters: Option<Counters>,
}

/// Events on a guest's vCPUs, scaled up for the time that each counter was not scheduled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = GuestCounters)]
pub struct Counters {
    pub cycles: Option<f64>,
    pub instructions: Option<f64>,
    pub cache_references: Option<f64>,
    pub cache_misses: Option<f64>,
    pub llc_loads: Option<f64>,
    pub llc_load_misses: Option<f64>,
    pub llc_stores: Option<f64>,
    pub llc_store_misses: Option<f64>,
    pub branches: Option<f64>,
    pub branch_misses: Option<f64>,
    pub page_faults: Option<f64>,
}

/// What the service tells a host's agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = AgentOrders)]
pub struct Orders {
    pub host: HostId,
    /// Some rule names a socket, a NUMA node or a core, and its projects could come to this host.
    pub rules_below_host: bool,
    /// A project with such a rule is on this host, or held for it.
    pub guarded: bool,
    /// A VM that is being resized in place is listed with both sizes.
    pub guests: Vec<Order>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = AgentOrder)]
pub struct Order {
    pub instance: InstanceId,
    pub vcpus: Vcpus,
    /// From vCPU 0, the last repeating. Missing for the dynamic pool.
    #[schema(value_type = Option<Vec<f64>>)]
    pub cpu_levels: Option<CpuTemplate>,
    pub enclave: Option<Enclave>,
}
