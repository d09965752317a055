//! Other weights for some hosts or some flavors, so that one zone can pack while another spreads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Scorer, Weights};
use crate::Invalid;
use crate::host::Host;
use crate::ids::Name;
use crate::policy::Policy;

/// It applies where all that it names match. Of several that apply, the first counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WeightOverride {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    /// A flavor's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flavor: Option<Name>,
    /// Prefer the emptiest host, in place of the policy's packing terms.
    pub spread: bool,
    /// Terms that are left out keep the policy's weights.
    pub weights: BTreeMap<String, f64>,
}

impl WeightOverride {
    pub(crate) fn validate(&self, base: &Weights) -> Result<(), Invalid> {
        let names = [&self.aggregate, &self.zone, &self.flavor].iter().any(|name| name.is_some());
        Invalid::unless(names, "aggregate", "give this, `zone` or `flavor`")?;
        self.weights(base).validate()
    }

    fn weights(&self, base: &Weights) -> Weights {
        let mut weights = base.clone();
        if self.spread {
            let spreading = |name| if name == "best_fit" { -1.0 } else { 0.0 };
            weights
                .0
                .extend(super::PACKING.iter().map(|term| (term.name.into(), spreading(term.name))));
        }
        weights.0.extend(self.weights.clone());
        weights
    }

    fn applies(&self, host: &Host, flavor: Option<&Name>) -> bool {
        self.flavor.as_ref().is_none_or(|name| Some(name) == flavor)
            && self.aggregate.as_ref().is_none_or(|name| host.aggregates.contains(name))
            && self.zone.as_ref().is_none_or(|name| host.is_in_zone(name))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Scorers {
    pub base: Scorer,
    overrides: Vec<(WeightOverride, Scorer)>,
}

impl Scorers {
    pub fn new(policy: &Policy) -> Self {
        let scorer =
            |each: &WeightOverride| (each.clone(), Scorer::new(&each.weights(&policy.weights)));
        Self {
            base: Scorer::new(&policy.weights),
            overrides: policy.overrides.iter().map(scorer).collect(),
        }
    }

    pub fn of(&self, host: &Host, flavor: Option<&Name>) -> &Scorer {
        let first = self.overrides.iter().find(|(each, _)| each.applies(host, flavor));
        first.map_or(&self.base, |(_, scorer)| scorer)
    }
}
