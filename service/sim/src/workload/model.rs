//! The shareable file: a cloud's statistics, with no name, id or date from its traces.

use std::io::{self, Write};
use std::path::Path;

use berth_engine::Invalid;
use berth_engine::ids::Name;
use berth_engine::size::{CpuLevel, Mib, Vcpus};
use serde::{Deserialize, Serialize};

use crate::input::{InputError, read_json};
use crate::trace::{MOST_RAM_MIB, MOST_VCPUS};

pub const MOST_FLAVORS: usize = 1_000;
pub const MOST_PROFILES: usize = 32;
const LARGEST_FILE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// Who published the figures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credit: Option<Name>,
    /// Empty if the trace gave no RAM sizes.
    pub flavors: Vec<Flavor>,
    pub profiles: Vec<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Flavor {
    pub vcpus: Vcpus,
    pub ram_mib: Mib,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_level: Option<CpuLevel>,
    /// Of the VMs that are running at a time. Shares are weights, and need not add up to 1.
    pub share: f64,
}

/// VMs that behave alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub name: Name,
    /// Of the VMs that are running at a time.
    pub share: f64,
    /// For each running VM of this profile.
    pub arrivals_per_day: f64,
    pub departures_per_day: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Cpu>,
    /// The most of its RAM that a VM uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ram_peak_pct: Option<Spread>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    /// A VM's mean use of its vCPUs.
    pub mean_pct: Spread,
    pub p95_pct: Spread,
    /// The share of VMs whose use repeats daily.
    pub periodic: f64,
}

/// How a percentage varies among a profile's VMs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spread {
    pub min: f64,
    pub max: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub average: Option<f64>,
}

impl Spread {
    pub fn centre(&self) -> f64 {
        self.average.unwrap_or((self.min + self.max) / 2.0)
    }

    fn check(&self, field: String) -> Result<(), Invalid> {
        let ordered = [0.0, self.min, self.centre(), self.max, 100.0].is_sorted();
        Invalid::unless(ordered, field, "needs 0 <= min <= average <= max <= 100")
    }
}

impl Cpu {
    pub(super) fn centre(&self) -> [f64; 2] {
        [self.mean_pct.centre(), self.p95_pct.centre()]
    }
}

fn within(value: impl Into<f64>, least: u32, most: u32, field: String) -> Result<(), Invalid> {
    let ok = (least.into()..=f64::from(most)).contains(&value.into());
    Invalid::unless(ok, field, format_args!("must be from {least} to {most}"))
}

impl Model {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let wanted = "a model as `berth workload analyze` writes it";
        let model: Self = read_json(path, LARGEST_FILE, wanted)?;
        model.check().map_err(|e| InputError::new(path.display(), None, e))?;
        Ok(model)
    }

    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut out, self)?;
        writeln!(out)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        let at_most = |most| format!("must have {most} entries at most");
        Invalid::unless(self.flavors.len() <= MOST_FLAVORS, "flavors", at_most(MOST_FLAVORS))?;
        Invalid::unless(self.profiles.len() <= MOST_PROFILES, "profiles", at_most(MOST_PROFILES))?;
        for (index, flavor) in self.flavors.iter().enumerate() {
            let field = |name| format!("flavors[{index}].{name}");
            within(flavor.vcpus, 1, MOST_VCPUS, field("vcpus"))?;
            within(flavor.ram_mib, 1, MOST_RAM_MIB, field("ram_mib"))?;
            within(flavor.share, 0, 100, field("share"))?;
        }
        for (index, profile) in self.profiles.iter().enumerate() {
            let field = |name| format!("profiles[{index}].{name}");
            within(profile.share, 0, 100, field("share"))?;
            within(profile.arrivals_per_day, 0, u32::MAX, field("arrivals_per_day"))?;
            within(profile.departures_per_day, 0, u32::MAX, field("departures_per_day"))?;
            if let Some(cpu) = &profile.cpu {
                cpu.mean_pct.check(field("cpu.mean_pct"))?;
                cpu.p95_pct.check(field("cpu.p95_pct"))?;
                within(cpu.periodic, 0, 1, field("cpu.periodic"))?;
            }
            profile.ram_peak_pct.map_or(Ok(()), |ram| ram.check(field("ram_peak_pct")))?;
        }
        let populated = self.profiles.iter().any(|profile| profile.share > 0.0);
        Invalid::unless(populated, "profiles", "needs a profile with a share above 0")
    }
}
