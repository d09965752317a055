//! The `ratios` section of the policy, and what it comes to for one host.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Resource, Signals};
use crate::Invalid;
use crate::host::Host;
use crate::ids::Name;

const HIGHEST_RATIO: f64 = 1000.0;
const DEFAULT_CPU_MAX: f64 = 16.0;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Ratios are computed and shown.
    #[default]
    Advise,
    /// Ratios are written to Placement, and no VM is admitted past the forecast.
    Apply,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Predictor {
    /// Days of history of the VMs that are resident now, with a margin that keeps to `risk`.
    #[default]
    Berth,
    /// The last two hours' mean plus N deviations. It takes no notice of `risk`.
    ScroogeVm,
}

/// How far one resource's ratio may go. What is left out comes from the wider scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = RatioBounds)]
pub struct Bounds {
    /// By default 1, or the ratio that Berth found if that is lower.
    pub min: Option<f64>,
    /// By default 16 for CPU, and the ratio that Berth found for RAM.
    pub max: Option<f64>,
}

/// What an aggregate or a host has of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = RatioOverride)]
pub struct Override {
    pub mode: Option<Mode>,
    pub cpu: Bounds,
    pub ram: Bounds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RatioPolicy {
    pub mode: Mode,
    pub predictor: Predictor,
    /// The share of the time for which a host's CPUs may be overloaded.
    pub risk: f64,
    pub cpu: Bounds,
    pub ram: Bounds,
    /// The most that a ratio rises in an hour, and in one write.
    pub cpu_rise_per_hour: f64,
    pub ram_rise_per_hour: f64,
    /// A change of less than this share of the ratio is not written, unless safety needs it.
    pub smallest_change: f64,
    /// A host whose latest sample is older than this is stale.
    pub stale_after_s: u32,
    /// What a VM takes of the host's memory beyond its flavor's.
    pub vm_overhead_mib: u32,
    /// A signal above its value here makes the ratio retreat.
    pub retreat_above: Signals,
    /// By aggregate name. Where a host is in several, the most cautious value of each key counts.
    pub aggregates: BTreeMap<Name, Override>,
    /// By uuid, hypervisor name or service host, in that order. These come before aggregates.
    pub hosts: BTreeMap<Name, Override>,
}

impl Default for RatioPolicy {
    fn default() -> Self {
        Self {
            mode: Mode::Advise,
            predictor: Predictor::Berth,
            risk: 0.01,
            cpu: Bounds::default(),
            ram: Bounds::default(),
            cpu_rise_per_hour: 0.5,
            ram_rise_per_hour: 0.1,
            smallest_change: 0.03,
            stale_after_s: 900,
            vm_overhead_mib: 200,
            retreat_above: Signals::THRESHOLDS,
            aggregates: BTreeMap::new(),
            hosts: BTreeMap::new(),
        }
    }
}

/// The mode and the bounds in force for one resource of one host.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioSettings)]
pub struct Settings {
    pub mode: Mode,
    pub min: f64,
    pub max: f64,
}

impl RatioPolicy {
    pub fn mode_of(&self, host: &Host) -> Mode {
        self.lookup(host, |scope| scope.mode).unwrap_or(self.mode)
    }

    /// `original` is the ratio that Berth found on the host. Where bounds from different scopes
    /// cross, `max` wins.
    pub fn settings(&self, host: &Host, resource: Resource, original: f64) -> Settings {
        let bounds = |scope: &Override| resource.pick(scope.cpu, scope.ram);
        let fleet = resource.pick(self.cpu, self.ram);
        let max = self.lookup(host, |scope| bounds(scope).max).or(fleet.max);
        let max = max.unwrap_or(resource.pick(DEFAULT_CPU_MAX, original));
        let min = self.lookup(host, |scope| bounds(scope).min).or(fleet.min);
        Settings { mode: self.mode_of(host), min: min.unwrap_or(original.min(1.0)).min(max), max }
    }

    /// The host's own value of a key, or else the lowest of its aggregates'.
    fn lookup<T: PartialOrd>(
        &self,
        host: &Host,
        key: impl Fn(&Override) -> Option<T>,
    ) -> Option<T> {
        let own = || {
            let uuid = host.uuid.to_string().parse().ok()?;
            [&uuid, &host.name, &host.service].into_iter().find_map(|n| key(self.hosts.get(n)?))
        };
        let own = if self.hosts.is_empty() { None } else { own() };
        own.or_else(|| {
            let values =
                host.aggregates.iter().filter_map(|name| key(self.aggregates.get(name)?));
            values.reduce(|lowest, value| if value < lowest { value } else { lowest })
        })
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        for (key, value, low, high) in [
            ("risk", self.risk, 0.0001, 0.2),
            ("cpu_rise_per_hour", self.cpu_rise_per_hour, 0.01, HIGHEST_RATIO),
            ("ram_rise_per_hour", self.ram_rise_per_hour, 0.01, HIGHEST_RATIO),
            ("smallest_change", self.smallest_change, 0.0, 0.5),
            ("stale_after_s", self.stale_after_s.into(), 1.0, 86_400.0),
            ("vm_overhead_mib", self.vm_overhead_mib.into(), 0.0, 65_536.0),
        ] {
            within(format_args!("ratios.{key}"), value, low, high)?;
        }
        self.retreat_above.validate("ratios.retreat_above")?;
        Override { mode: None, cpu: self.cpu, ram: self.ram }.validate("ratios")?;
        for (section, scopes) in [("aggregates", &self.aggregates), ("hosts", &self.hosts)] {
            for (name, scope) in scopes {
                scope.validate(&format!("ratios.{section}.{name}"))?;
            }
        }
        Ok(())
    }
}

impl Override {
    fn validate(&self, path: &str) -> Result<(), Invalid> {
        for (resource, Bounds { min, max }) in [("cpu", self.cpu), ("ram", self.ram)] {
            if let Some(max) = max {
                within(format_args!("{path}.{resource}.max"), max, 0.1, HIGHEST_RATIO)?;
            }
            if let Some(min) = min {
                let high = max.unwrap_or(HIGHEST_RATIO);
                within(format_args!("{path}.{resource}.min"), min, 0.1, high)?;
            }
        }
        Ok(())
    }
}

fn within(field: impl ToString, value: f64, low: f64, high: f64) -> Result<(), Invalid> {
    let message = format_args!("must be from {low} to {high}");
    Invalid::unless((low..=high).contains(&value), field, message)
}
