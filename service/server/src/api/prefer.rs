//! Reads a request's `berth:prefer:<label>` hints and extra specs.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::exposure::{ExposurePolicy, MOST_PREFERENCES, PREFER_PREFIX, Preferences};
use berth_engine::ids::Name;

use crate::flavor::ExtraSpecs;

const MOST_VALUES: usize = 16;

pub type Hints = BTreeMap<String, Vec<String>>;

/// Drops the hints on labels that tenants may not ask for, and says so.
pub fn keep_open(hints: &mut Hints, policy: &ExposurePolicy) -> Option<String> {
    let before = hints.len();
    hints.retain(|label, _| label.is_empty() || policy.takes_hints_on(label));
    let closed = before - hints.len();
    (closed > 0)
        .then(|| format!("Hints left out, not being in `exposure.open_metadata`: {closed}."))
}

/// The flavor's come first, and stand against a hint for the same label. A preference that cannot
/// be used must not fail a boot, so it is left out, with a note.
pub fn read(hints: &Hints, specs: &ExtraSpecs) -> (Preferences, Option<String>) {
    let specs = specs.iter().filter_map(|(key, value)| {
        Some((key.strip_prefix(PREFER_PREFIX)?, std::slice::from_ref(value)))
    });
    let hints = hints.iter().map(|(label, values)| (label.as_str(), values.as_slice()));
    let (mut preferences, mut unusable) = (Preferences::new(), 0);
    for (label, values) in specs.chain(hints) {
        // As in aggregate metadata, a comma separates values.
        let values = values.iter().flat_map(|value| value.split(','));
        let values: BTreeSet<Name> = values.filter_map(|value| value.parse().ok()).collect();
        let fits =
            (1..=MOST_VALUES).contains(&values.len()) && preferences.len() < MOST_PREFERENCES;
        match label.parse() {
            Ok(label) if fits => drop(preferences.entry(label).or_insert(values)),
            _ => unusable += 1,
        }
    }
    let note = (unusable > 0).then(|| {
        format!(
            "Preferences left out: {unusable}. A request may have {MOST_PREFERENCES}, each with a \
             label and 1 to {MOST_VALUES} values of at most 255 characters."
        )
    });
    (preferences, note)
}
