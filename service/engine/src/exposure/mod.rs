//! How easily an attacker can get onto a victim's host, and the defences against that (Fang et
//! al., "HeteroScore", NDSS 2023).

mod advice;
mod key;
pub mod labels;
mod prefer;
mod rows;
mod space;
mod table;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::advice::{Advice, Exposure, LabelShare};
pub use self::key::Key;
pub use self::prefer::{MOST_PREFERENCES, PREFER_PREFIX, Preference, Preferences};
pub use self::space::{Encoding, Measure};
pub use self::table::LabelTable;
use crate::Invalid;
use crate::ids::{Name, ProjectId};
use crate::policy::Policy;

/// In `hide`, it stands for every label that is not named.
const OTHERS: &str = "*";
const MOST_LANES: u32 = 1000;
const MOST_NAMED: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExposurePolicy {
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
        Self { hide: BTreeMap::new(), lanes: 1, newcomer_s: 3600, costs: BTreeMap::new() }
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

    pub fn chance_of_hiding(&self, label: &Name) -> f64 {
        let others = || self.hide.iter().find(|(name, _)| name.as_str() == OTHERS).map(|(_, p)| p);
        self.hide.get(label).or_else(others).copied().unwrap_or(0.0)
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
    /// This policy with the defences against co-location on. `docs/exposure.md` has their cost.
    pub fn hardened(mut self) -> Self {
        self.exposure.lanes = 16;
        self.exposure.hide_others(0.5);
        self.weights.set("keyed_choice", 0.1);
        // Each weighs less than an empty host, so that neither opens one.
        self.weights.set("newcomer", 1.0);
        self.weights.set("prefer", 1.0);
        self
    }
}
