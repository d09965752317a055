//! What the operator tunes. Every key has a default, and an unknown key is an error.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;
use crate::exposure::ExposurePolicy;
use crate::ids::{Name, ProjectId, Timestamp};
use crate::interference::InterferencePolicy;
use crate::isolation::Hierarchy;
use crate::moves::PlanPolicy;
use crate::oversell::RatioPolicy;
use crate::recovery::Emergency;
use crate::reserve::{self, Reserve};
use crate::score::{WeightOverride, Weights};
use crate::search::Search;
use crate::seeking::SeekingPolicy;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Levels from the widest down to `host`.
    pub hierarchy: Hierarchy,
    pub search: Search,
    pub weights: Weights,
    pub overrides: Vec<WeightOverride>,
    pub exposure: ExposurePolicy,
    pub seeking: SeekingPolicy,
    pub interference: InterferencePolicy,
    /// Service projects, such as Octavia's, that no other project's rule keeps out.
    pub exempt_projects: BTreeSet<ProjectId>,
    /// The widest level at which a project may set rules of its own. By default it may set none.
    pub self_service_level: Option<Name>,
    /// An aggregate that projects with rules never use, and where the others can boot in an outage.
    pub open_pool: Option<Name>,
    pub spares: Spares,
    pub ratios: RatioPolicy,
    /// Losses of hardware to keep room for.
    pub reserves: Vec<Reserve>,
    pub plans: PlanPolicy,
    /// Only `/v1/emergency` changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emergency: Option<Emergency>,
}

/// When a shortlist may take a spare that could stand in another request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spares {
    /// Empty hosts or racks that must be left for one more to count as plenty.
    pub plenty_of_domains: u32,
    /// Room that must be left for more VMs of the same size, per request in flight.
    pub plenty_of_room: u32,
}

impl Default for Spares {
    fn default() -> Self {
        Self { plenty_of_domains: 16, plenty_of_room: 32 }
    }
}

impl Policy {
    pub fn validate(&self) -> Result<(), Invalid> {
        self.weights.validate()?;
        self.exposure.validate().map_err(|fault| fault.within("exposure"))?;
        self.seeking.validate().map_err(|fault| fault.within("seeking"))?;
        self.interference.validate().map_err(|fault| fault.within("interference"))?;
        Invalid::unless(self.overrides.len() <= 100, "overrides", "must be at most 100")?;
        for (n, each) in self.overrides.iter().enumerate() {
            each.validate(&self.weights)
                .map_err(|fault| fault.within(format!("overrides[{n}]")))?;
        }
        let known =
            self.self_service_level.iter().all(|level| self.hierarchy.depth_of(level).is_some());
        Invalid::unless(
            known,
            "self_service_level",
            format!("must be one of: {}", self.hierarchy.choices()),
        )?;
        self.ratios.validate()?;
        reserve::validate(&self.reserves, &self.hierarchy)?;
        let Spares { plenty_of_domains, plenty_of_room } = self.spares;
        for (key, value) in [("domains", plenty_of_domains), ("room", plenty_of_room)] {
            let field = format_args!("spares.plenty_of_{key}");
            Invalid::unless(value <= 10_000, field, "must be at most 10000")?;
        }
        Ok(())
    }

    pub fn in_emergency(&self, now: Timestamp) -> bool {
        self.emergency.as_ref().is_some_and(|emergency| emergency.lasts(now))
    }

    pub fn levels(&self) -> &[Name] {
        self.hierarchy.levels()
    }
}
