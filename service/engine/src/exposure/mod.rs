//! How easily an attacker can get onto a victim's host, and the defences against that (Fang et
//! al., "HeteroScore", NDSS 2023).

mod advice;
mod key;
pub mod labels;
mod prefer;
mod rows;
mod space;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::advice::{Advice, Exposure, LabelShare};
pub use self::key::Key;
pub use self::prefer::{MOST_PREFERENCES, PREFER_PREFIX, Preference, Preferences};
pub use self::space::{Encoding, Measure};
pub use self::table::LabelTable;
use crate::Invalid;
use crate::fleet::Fleet;
use crate::ids::{Name, ProjectId};
use crate::policy::Policy;

/// In `hide`, it stands for every label that is not named.
const OTHERS: &str = "*";
const MOST_LANES: u32 = 1000;
const MOST_NAMED: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExposurePolicy {
    /// The keys of aggregate metadata that tenants' hints may ask for.
    pub open_metadata: BTreeSet<Name>,
    /// The chance that a project's preferences for a label are ignored: 1 is the paper's HLD, and
    /// less its R-HLD. `*` stands for the labels that are not named.
    pub hide: BTreeMap<Name, f64>,
    /// Projects are dealt in secret into this many lanes, which keep to hosts of their own.
    pub lanes: u32,
    /// For how long a VM is new on its host, to the `newcomer` term.
    pub newcomer_s: u32,
    /// What it costs to hide a label, for the advice on which to hide. 1 by default.
    pub costs: BTreeMap<Name, f64>,
}

impl Default for ExposurePolicy {
    fn default() -> Self {
        let (open_metadata, hide, costs) = Default::default();
        Self { open_metadata, hide, lanes: 1, newcomer_s: 3600, costs }
    }
}

impl ExposurePolicy {
    pub fn validate(&self) -> Result<(), Invalid> {
        let range = format_args!("must be from 1 to {MOST_LANES}");
        Invalid::unless((1..=MOST_LANES).contains(&self.lanes), "lanes", range)?;
        Invalid::unless(self.newcomer_s <= 604_800, "newcomer_s", "must be at most 604800")?;
        for (key, values, most) in [("hide", &self.hide, 1.0), ("costs", &self.costs, 1e6)] {
            let many = format_args!("must name at most {MOST_NAMED} labels");
            Invalid::unless(values.len() <= MOST_NAMED, key, many)?;
            for (label, value) in values {
                let (field, range) =
                    (format!("{key}.{label}"), format!("must be from 0 to {most}"));
                Invalid::unless((0.0..=most).contains(value), field, range)?;
            }
        }
        Ok(())
    }

    /// Nova already lets tenants choose by zone and, through images, by trait. Metadata is the
    /// operator's own, and may say whose a host is.
    pub fn takes_hints_on(&self, label: &str) -> bool {
        let traits = ["COMPUTE_", "CUSTOM_", "HW_", "MISC_", "OWNER_", "STORAGE_"];
        label == "zone"
            || traits.iter().any(|namespace| label.starts_with(namespace))
            || self.open_metadata.iter().any(|key| key.as_str() == label)
    }

    pub fn chance_of_hiding(&self, label: &Name) -> f64 {
        self.hide.get(label).copied().unwrap_or_else(|| self.chance_for_others())
    }

    fn chance_for_others(&self) -> f64 {
        self.hide
            .iter()
            .find(|(name, _)| name.as_str() == OTHERS)
            .map_or(0.0, |(_, chance)| *chance)
    }

    /// Hides every label that is not named, with this chance.
    pub fn hide_others(&mut self, chance: f64) {
        self.hide.insert(OTHERS.parse().expect("it is a name"), chance);
    }

    /// The draw is the project's and the label's alone. A request id or a flavor in it would let
    /// an attacker draw again.
    pub(crate) fn hides(&self, key: &Key, project: &ProjectId, label: &Name) -> bool {
        let chance = self.chance_of_hiding(label);
        chance > 0.0 && key.of("hide", project).fraction(label.as_str().as_bytes()) < chance
    }
}

impl Policy {
    /// The keys that name a label which no host has. Such a slip turns a defence off.
    pub fn unknown_labels(&self, fleet: &Fleet) -> Vec<String> {
        let mut keys = Vec::new();
        for (key, named) in [("hide", &self.exposure.hide), ("costs", &self.exposure.costs)] {
            let named = named.keys().filter(|label| label.as_str() != OTHERS);
            let unknown = named.filter(|label| fleet.labels().values(label).next().is_none());
            keys.extend(unknown.map(|label| format!("exposure.{key}.{label}")));
        }
        if let Some(label) = &self.seeking.label {
            let values: Vec<&Name> = fleet.labels().values(label).collect();
            let is_used =
                |value: &Name| value.as_str() == labels::ABSENT || values.contains(&value);
            if values.is_empty() {
                keys.push(format!("seeking.label = {label}"));
            } else if !self.seeking.better.iter().any(is_used) {
                keys.push("seeking.better".into());
            }
        }
        keys
    }

    /// This policy with the defences against co-location on, and any stricter setting kept.
    pub fn hardened(mut self) -> Self {
        self.exposure.lanes = self.exposure.lanes.max(16);
        self.exposure.hide_others(self.exposure.chance_for_others().max(0.5));
        self.weights.set("keyed_choice", self.weights.of("keyed_choice").max(0.1));
        // Each weighs less than an empty host, so that neither opens one.
        self.weights.set("newcomer", self.weights.of("newcomer").max(1.0));
        self.weights.set("prefer", self.weights.of("prefer").min(1.0));
        self
    }
}
