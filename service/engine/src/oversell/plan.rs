//! From a forecast to a ratio: the ceiling, then each rule that holds it back.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::forecast::forecast;
use super::ledger::{lowest_ratio, ratio_for};
use super::{
    Basis, Distress, Experience, Forecast, HOUR, History, Ledger, Mode, Outlook, RatioPolicy,
    Resource, Settings, same_ratio,
};
use crate::capacity::{Capacity, Usage};
use crate::fleet::{Fleet, HostState};
use crate::ids::Timestamp;
use crate::size::CpuLevel;

#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a> {
    pub policy: &'a RatioPolicy,
    /// With its residents, its holds and the ratios that it has now.
    pub host: &'a HostState,
    pub history: &'a History,
    pub experience: &'a Experience,
    pub cpu: Ledger,
    pub ram: Ledger,
    /// Placement's own count of allocated vCPUs and MiB, or zero if it has not been read. Plan
    /// again with it before writing a lower ratio.
    pub claimed: Usage,
    /// Whether the shim is enforcing and refuses on an outage.
    pub guarded: bool,
    /// The fleet's [`loosest_level`].
    pub loosest_level: Option<CpuLevel>,
    pub now: Timestamp,
}

/// The highest level that any VM is sold at, which is what the ceiling leaves room for.
pub fn loosest_level(fleet: &Fleet) -> Option<CpuLevel> {
    fleet.hosts().iter().filter_map(|host| Some(host.worst().pools().last()?.level)).max()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RatioStatus)]
pub enum Status {
    /// It has none of the resource to share, as on bare metal or with only pinned CPUs.
    NeverOversold,
    NoSamples,
    /// It has too few samples to go by.
    Learning,
    Stale,
    /// An overload signal was seen lately.
    Retreating,
    Measured,
}

/// What kept the advised ratio from being the ceiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RatioLimit)]
pub enum Limit {
    Min,
    Max,
    /// Without fresh samples, the lower of the current and the original ratio.
    MissingData,
    Retreat,
    Allocated,
    /// Evacuated VMs are booting, so the forecast from before they came stands.
    Recovery,
    Emergency,
}

/// Something other than Berth has set the ratio, so Berth has stopped writing it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioOverwrite)]
pub struct Overwrite {
    pub written: f64,
    pub found: f64,
    /// The option to remove from the host's nova.conf.
    pub remove_option: String,
}

/// One ratio of one host, with all that it was worked out from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioAdvice)]
pub struct Advice {
    pub status: Status,
    pub settings: Settings,
    pub original: f64,
    pub current: f64,
    /// The ratio at which Placement offers whatever the capacity account would accept.
    pub ceiling: f64,
    pub advised: f64,
    pub limited_by: Option<Limit>,
    /// In `apply` mode, the step towards `advised` that is due now.
    pub write: Option<f64>,
    pub overwritten: Option<Overwrite>,
    pub physical: f64,
    pub allocated: f64,
    /// Whether the ceiling leaves room for level pools to grow.
    pub room_for_levels: bool,
    #[schema(value_type = Option<i64>)]
    pub latest_sample: Option<Timestamp>,
    pub quiet: bool,
    /// ScroogeVM's N.
    pub n: f64,
    pub distress: Option<Distress>,
    pub forecast: Forecast,
    pub basis: Basis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioPlan)]
pub struct Plan {
    #[schema(value_type = i64)]
    pub at: Timestamp,
    pub cpu: Advice,
    pub ram: Advice,
}

impl Plan {
    pub fn outlook(&self) -> Outlook {
        Outlook { cpu: self.cpu.forecast, ram: self.ram.forecast }
    }

    pub fn advice(&self, resource: Resource) -> &Advice {
        resource.pick(&self.cpu, &self.ram)
    }
}

/// Plans with the policy's predictor.
pub fn plan(inputs: &Inputs) -> Plan {
    let [cpu, ram] = Resource::BOTH.map(|resource| {
        let status = inputs.history.status(inputs.policy, &inputs.host.host, resource, inputs.now);
        let (forecast, basis) = forecast(inputs, resource, status);
        advise(inputs, resource, status, forecast, basis)
    });
    Plan { at: inputs.now, cpu, ram }
}

/// Plans for a forecast from elsewhere, which is taken to be fresh. Studies compare predictors so.
pub fn plan_for(inputs: &Inputs, outlook: Outlook) -> Plan {
    let [cpu, ram] = Resource::BOTH.map(|resource| {
        let forecast = resource.pick(outlook.cpu, outlook.ram);
        advise(inputs, resource, Status::Measured, forecast, Basis::default())
    });
    Plan { at: inputs.now, cpu, ram }
}

fn advise(
    inputs: &Inputs,
    resource: Resource,
    status: Status,
    mut forecast: Forecast,
    basis: Basis,
) -> Advice {
    let Inputs { policy, host, history, now, .. } = *inputs;
    let ledger = resource.pick(inputs.cpu, inputs.ram);
    let current = resource.ratio(&host.host).unwrap_or(ledger.original);
    let settings = policy.settings(&host.host, resource, ledger.original);
    let (physical, claimed) = (resource.physical(&host.host), resource.of(inputs.claimed));
    let allocated = resource.allocated(host.settled()).max(claimed);

    let unwatched = current.min(ledger.original);
    let (mut limit, mut reason) = match status {
        Status::Measured => (settings.max, Limit::Max),
        Status::Retreating if history.is_fresh(policy, resource, now) => {
            (settings.min.min(current), Limit::Retreat)
        }
        Status::Retreating => (settings.min.min(unwatched), Limit::Retreat),
        _ => (unwatched, Limit::MissingData),
    };
    if settings.max < limit {
        (limit, reason) = (settings.max, Limit::Max);
    }
    forecast.floor = settings.min.max(1.0);
    forecast.limit = Some(limit);

    let levels = inputs.loosest_level.filter(|_| inputs.guarded && resource == Resource::Cpu);
    let room = room(host, resource, forecast, levels);
    let ceiling = ratio_for(allocated + room, physical.max(1.0));
    let (mut advised, mut limited_by) = match status {
        Status::NeverOversold => (current, None),
        Status::Measured if ceiling < settings.min => (settings.min, Some(Limit::Min)),
        Status::Measured if ceiling <= limit => (ceiling, None),
        _ => (limit, Some(reason)),
    };
    let lowest = lowest_ratio(host, resource, claimed, current);
    if advised < lowest {
        (advised, limited_by) = (lowest, Some(Limit::Allocated));
    }

    let overwritten = ledger.written.filter(|written| !same_ratio(written.ratio, current));
    let writes = settings.mode == Mode::Apply && overwritten.is_none();
    let step = || step(inputs, resource, current, advised, current > limit);
    let quiescence = history.quiescence(resource);
    Advice {
        status,
        settings,
        original: ledger.original,
        current,
        ceiling,
        advised,
        limited_by,
        write: writes.then(step).flatten(),
        overwritten: overwritten.map(|written| Overwrite {
            written: written.ratio,
            found: current,
            remove_option: resource.pick("cpu_allocation_ratio", "ram_allocation_ratio").into(),
        }),
        physical,
        allocated,
        room_for_levels: levels.is_some(),
        latest_sample: history.latest_of(resource),
        quiet: status == Status::Measured && quiescence.is_quiet(),
        n: quiescence.n(),
        distress: history.distress(resource, now),
        forecast,
        basis,
    }
}

/// The most vCPUs or MiB that the account would accept on top of the residents.
fn room(host: &HostState, resource: Resource, forecast: Forecast, levels: Option<CpuLevel>) -> f64 {
    let outlook = Outlook { cpu: forecast, ram: forecast };
    let load = host.load_under(&outlook);
    Capacity::new(&host.host, outlook, Mode::Apply).most_to_sell(&load, resource, levels)
}

/// The write that is due. A fall is taken whole, and a rise at the policy's pace.
fn step(inputs: &Inputs, resource: Resource, from: f64, to: f64, urgent: bool) -> Option<f64> {
    let policy = inputs.policy;
    let smallest = from * policy.smallest_change;
    if same_ratio(from, to) || ((to - from).abs() < smallest && !urgent) {
        return None;
    }
    if to < from {
        return Some(to);
    }
    let written = resource.pick(inputs.cpu, inputs.ram).written;
    let waited = written.map_or(HOUR, |last| inputs.now.seconds_since(last.at).clamp(0, HOUR));
    let hourly = resource.pick(policy.cpu_rise_per_hour, policy.ram_rise_per_hour);
    let rise = hourly * waited as f64 / HOUR as f64;
    let next = to.min(((from + rise) * 1000.0 + 1e-6).floor() / 1000.0);
    // An hour's rise is always worth writing, or a slow pace would never move a high ratio.
    (rise >= smallest.min(hourly) && next > from).then_some(next)
}
