//! All that is remembered of one host's samples.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::quiescence::{Quiescence, WINDOW_S, WINDOWS_OF_HISTORY};
use super::series::Series;
use super::{DAY, Experience, HOUR, HostSample, RatioPolicy, Resource, Signal, Status};
use crate::fleet::HostState;
use crate::host::Host;
use crate::ids::Timestamp;

/// How far ahead of Berth's clock a host's may be.
const CLOCK_SKEW_S: i64 = 60;

/// Why a sample was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ignored {
    #[error("it is no later than a sample that was already taken")]
    Late,
    #[error("it is dated in the future")]
    Future,
}

/// The latest overload signal.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Distress {
    pub signal: Signal,
    pub value: f64,
    #[schema(value_type = i64)]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    latest: Option<Timestamp>,
    cpu: Series,
    ram: Series,
    distress: [Option<Distress>; 2],
}

impl History {
    /// Takes in the host's next sample. Values that are NaN or negative count as missing. A late
    /// sample changes nothing, except that its overload signals are heeded.
    pub fn observe(
        &mut self,
        policy: &RatioPolicy,
        host: &HostState,
        sample: &HostSample,
        experience: &mut Experience,
        now: Timestamp,
    ) -> Result<(), Ignored> {
        let at = sample.at;
        if at.0 > now.0 + CLOCK_SKEW_S {
            return Err(Ignored::Future);
        }
        let late = at.0 < 0 || self.latest.is_some_and(|latest| at <= latest);
        for resource in Resource::BOTH {
            let distress = &mut self.distress[resource as usize];
            if let Some((signal, value)) = sample.signals.above(&policy.retreat_above, resource)
                && distress.is_none_or(|known| known.at < at)
            {
                *distress = Some(Distress { signal, value, at });
            }
            if let Some(used) = sample.used(resource)
                && !late
                && resource.physical(&host.host) > 0.0
            {
                let series = resource.pick(&mut self.cpu, &mut self.ram);
                series.add(host, resource, (sample, used), policy.risk, experience);
            }
        }
        if late {
            return Err(Ignored::Late);
        }
        self.latest = Some(at);
        Ok(())
    }

    /// The time of the last sample taken. Only later ones are of use.
    pub fn latest(&self) -> Option<Timestamp> {
        self.latest
    }

    /// Whether the last whole window of samples passed the quiescence test.
    pub fn is_quiet(&self, resource: Resource) -> bool {
        self.quiescence(resource).is_quiet()
    }

    pub(super) fn series(&self, resource: Resource) -> &Series {
        resource.pick(&self.cpu, &self.ram)
    }

    pub(super) fn latest_of(&self, resource: Resource) -> Option<Timestamp> {
        self.series(resource).latest
    }

    pub(super) fn quiescence(&self, resource: Resource) -> &Quiescence {
        &self.series(resource).quiescence
    }

    /// A signal holds CPU back for an hour, and RAM for a day.
    pub(super) fn distress(&self, resource: Resource, now: Timestamp) -> Option<Distress> {
        self.distress[resource as usize].filter(|seen| seen.at.0 > now.0 - resource.pick(HOUR, DAY))
    }

    pub(crate) fn is_fresh(
        &self,
        policy: &RatioPolicy,
        resource: Resource,
        now: Timestamp,
    ) -> bool {
        let latest = self.latest_of(resource);
        latest.is_some_and(|at| now.seconds_since(at) <= policy.stale_after_s.into())
    }

    pub(super) fn status(
        &self,
        policy: &RatioPolicy,
        host: &Host,
        resource: Resource,
        now: Timestamp,
    ) -> Status {
        let series = self.series(resource);
        let enough = (WINDOW_S * WINDOWS_OF_HISTORY as i64) as f32;
        match series.latest {
            _ if resource.physical(host) == 0.0 => Status::NeverOversold,
            _ if self.distress(resource, now).is_some() => Status::Retreating,
            None => Status::NoSamples,
            Some(_) if !self.is_fresh(policy, resource, now) => Status::Stale,
            Some(_) if series.pool.seconds < enough => Status::Learning,
            Some(_) => Status::Measured,
        }
    }
}
