//! A host's labels: its zone, its traits and its aggregates' metadata.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::host::Host;
use crate::ids::Name;

const ZONE: &str = "zone";
/// The value of a trait.
pub const PRESENT: &str = "true";
/// The value that a host without the label answers to.
pub const ABSENT: &str = "false";

/// Berth's own metadata, such as racks, and Nova's settings are not for tenants to choose by.
pub fn is_selectable(label: &str) -> bool {
    let starts = ["berth:", "filter_tenant_id", "trait:", "COMPUTE_STATUS_", "max_"];
    let ends = ["_weight_multiplier", "_allocation_ratio"];
    !starts.iter().any(|start| label.starts_with(start))
        && !ends.iter().any(|end| label.ends_with(end))
}

pub(crate) fn are_alike(a: &Host, b: &Host) -> bool {
    (&a.traits, &a.metadata, &a.domains) == (&b.traits, &b.metadata, &b.domains)
}

/// The positions of the hosts that have each value of each label.
#[derive(Clone, Debug, Default)]
pub(crate) struct LabelIndex(BTreeMap<Name, BTreeMap<Name, Vec<u32>>>);

impl LabelIndex {
    pub fn new<'a>(hosts: impl Iterator<Item = &'a Host>) -> Self {
        let present = BTreeSet::from([PRESENT.parse::<Name>().expect("it is a name")]);
        let mut found: HashMap<(&Name, &Name), Vec<u32>> = HashMap::default();
        for (at, host) in hosts.enumerate() {
            let zone = host.domains.iter().filter(|(level, _)| level.as_str() == ZONE);
            let traits = host.traits.iter().map(|name| (name, &present));
            for (label, values) in zone.chain(traits).chain(&host.metadata) {
                values
                    .iter()
                    .for_each(|value| found.entry((label, value)).or_default().push(at as u32));
            }
        }
        let mut index = Self::default();
        for ((label, value), mut hosts) in found {
            hosts.dedup();
            index.0.entry(label.clone()).or_default().insert(value.clone(), hosts);
        }
        index
    }

    pub fn selectable(&self) -> impl Iterator<Item = (&Name, &BTreeMap<Name, Vec<u32>>)> {
        self.0.iter().filter(|(label, _)| is_selectable(label.as_str()))
    }

    pub fn values(&self, label: &Name) -> impl Iterator<Item = &Name> + use<'_> {
        self.0.get(label).into_iter().flat_map(BTreeMap::keys)
    }

    /// Sets `bit` for each host that has one of `values`.
    pub fn mark(&self, label: &Name, values: &BTreeSet<Name>, bit: u16, marks: &mut [u16]) {
        let known = self.0.get(label);
        if values.iter().any(|value| value.as_str() == ABSENT) {
            marks.iter_mut().for_each(|mark| *mark |= bit);
            let labelled = known.into_iter().flat_map(BTreeMap::values).flatten();
            labelled.for_each(|at| marks[*at as usize] &= !bit);
        }
        for hosts in values.iter().filter_map(|value| known?.get(value)) {
            hosts.iter().for_each(|at| marks[*at as usize] |= bit);
        }
    }
}
