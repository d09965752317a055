//! A host's score is a weighted sum of named terms, each on a scale that does not depend on the
//! other candidates. A term is one file, with a default `WEIGHT` and a `value`, and one name below.
//!
//! On a flat fleet of identical hosts, no term may depend on how many are idle. The simulator
//! relies on that to size such a fleet in one replay.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Invalid;
use crate::capacity::{Fill, Free, Load};
use crate::decide::round::Round;
use crate::fleet::HostState;

mod age;
mod application;
mod balance;
mod best_fit;
mod builds;
mod cell;
mod contention;
mod empty_host;
mod evacuation;
mod failures;
mod flavor_room;
mod hardware;
mod hierarchy_fit;
mod hypervisor;
mod interference;
mod keyed_choice;
mod lane;
mod newcomer;
mod overrides;
mod past_forecast;
mod pci;
mod prefer;
mod progress;
mod server_group;
#[cfg(test)]
mod tests;

pub(crate) use self::failures::is_failing;
pub(crate) use self::overrides::Scorers;
pub use self::overrides::WeightOverride;

macro_rules! terms {
    ($list:ident, $sum:ident: $($term:ident),*) => {
        const $list: &[Term] =
            &[$(Term { name: stringify!($term), weight: $term::WEIGHT, value: $term::value }),*];

        /// Spelt out term by term, so that each is inlined and one with no weight costs nothing.
        fn $sum(weights: &[f64], candidate: &Candidate) -> f64 {
            let mut weights = weights.iter();
            0.0 $(+ match weights.next() {
                Some(&weight) if weight != 0.0 => weight * $term::value(candidate),
                _ => 0.0,
            })*
        }
    };
}

// How well the VM packs. These count for nothing on a host that is past its forecast.
terms!(PACKING, packing: flavor_room, balance, best_fit, hierarchy_fit, progress, age, empty_host,
    application, hypervisor);
// Reasons to avoid a host, from -1 to 0. Every search honours them, first fit too.
terms!(PREFERENCE, preference: failures, cell, server_group, past_forecast, pci, builds, evacuation, hardware,
    lane, prefer, keyed_choice, newcomer,
    contention, interference);
/// The packing terms that run from -1 to 0. The others can reach 1.
const PENALTIES: [&str; 3] = ["flavor_room", "balance", "empty_host"];

const HEAVIEST: f64 = 1e6;

struct Term {
    name: &'static str,
    weight: f64,
    value: fn(&Candidate) -> f64,
}

/// A host that could take the VM.
pub(crate) struct Candidate<'a> {
    round: &'a Round<'a>,
    at: usize,
    host: &'a HostState,
    load: &'a Load,
    /// The VMs of the same request that would be there before this one.
    siblings: u32,
    before: Fill,
    after: Fill,
    /// Before and after.
    free: (Free, Free),
}

impl<'a> Candidate<'a> {
    pub fn new(round: &'a Round<'a>, at: usize, siblings: u32) -> Self {
        let (host, load) = (round.host(at), round.expected_load(at));
        let with = |count| host.capacity.standing(load, &round.request.size, count);
        let as_it_stands = siblings == 0 && std::ptr::eq(load, host.expected());
        let before = if as_it_stands { host.standing } else { with(siblings) };
        let after = with(siblings + 1);
        let free = (before.free, after.free);
        Self { round, at, host, load, siblings, before: before.fill, after: after.fill, free }
    }

    /// The value of a term that steers, if it is `on`. A host past its forecast counts as the worst,
    /// so that it still ranks last.
    fn steered(&self, on: bool, miss: impl FnOnce(usize) -> f64) -> f64 {
        match on {
            false => 0.0,
            true if self.after.is_over() => -1.0,
            true => -miss(self.at),
        }
    }
}

/// Each term's weight, by name. Terms that are left out keep their defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(from = "BTreeMap<String, f64>")]
pub struct Weights(BTreeMap<String, f64>);

impl Default for Weights {
    fn default() -> Self {
        Self(PACKING.iter().chain(PREFERENCE).map(|term| (term.name.into(), term.weight)).collect())
    }
}

impl From<BTreeMap<String, f64>> for Weights {
    fn from(given: BTreeMap<String, f64>) -> Self {
        let mut weights = Self::default();
        weights.0.extend(given);
        weights
    }
}

impl Weights {
    /// The default preferences, and no packing term but those given.
    pub fn packing_only(given: &[(&str, f64)]) -> Self {
        let none = PACKING.iter().map(|term| (term.name, 0.0));
        let weights = none.chain(given.iter().copied()).map(|(name, w)| (name.to_owned(), w));
        weights.fold(Self::default(), |mut all, (name, weight)| {
            all.0.insert(name, weight);
            all
        })
    }

    pub(crate) fn of(&self, term: &str) -> f64 {
        self.0[term]
    }

    pub fn set(&mut self, term: &str, weight: f64) {
        self.0.insert(term.into(), weight);
    }

    /// Whether hosts that score nearly alike are chosen among by the secret key.
    pub fn are_keyed(&self) -> bool {
        self.0["keyed_choice"] > 0.0
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        for (name, weight) in &self.0 {
            let field = format!("weights.{name}");
            let is_in = |terms: &[Term]| terms.iter().any(|term| term.name == name);
            if !is_in(PACKING) && !is_in(PREFERENCE) {
                let known = Self::default().0.into_keys().collect::<Vec<_>>().join(", ");
                return Err(Invalid::new(field, format!("no such term; the terms are: {known}")));
            }
            let lightest = if is_in(PACKING) { -HEAVIEST } else { 0.0 };
            let range = format_args!("must be from {lightest} to {HEAVIEST}");
            Invalid::unless((lightest..=HEAVIEST).contains(weight), field, range)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TermScore {
    pub name: &'static str,
    pub value: f64,
    pub weight: f64,
}

/// [`Weights`] in the order of the terms.
#[derive(Clone, Debug)]
pub(crate) struct Scorer {
    packing: Vec<f64>,
    preference: Vec<f64>,
    wants_affinity: bool,
    pub is_keyed: bool,
    bounds: Bounds,
}

/// What [`Scorer::falls_short`] needs of the weights.
#[derive(Clone, Debug)]
struct Bounds {
    /// The most that packing can add, and the least that an empty host then loses.
    packing: f64,
    empty: f64,
    hardware: f64,
    lane: f64,
    prefer: f64,
}

impl Bounds {
    fn new(Weights(weights): &Weights) -> Self {
        let most = |term: &Term| match weights[term.name] {
            weight if PENALTIES.contains(&term.name) => (-weight).max(0.0),
            weight => weight.abs(),
        };
        Self {
            packing: PACKING.iter().map(most).sum(),
            empty: weights["empty_host"].min(weights["past_forecast"] / 2.0).max(0.0),
            hardware: weights["hardware"],
            lane: weights["lane"],
            prefer: weights["prefer"],
        }
    }
}

impl Scorer {
    pub fn new(weights: &Weights) -> Self {
        let of = |terms: &[Term]| terms.iter().map(|term| weights.0[term.name]).collect();
        let wants_affinity = weights.0["application"] > 0.0;
        let (is_keyed, bounds) = (weights.are_keyed(), Bounds::new(weights));
        Self { packing: of(PACKING), preference: of(PREFERENCE), wants_affinity, is_keyed, bounds }
    }

    /// Whether the host is sure to score under `best`. It takes a fraction of the time of scoring.
    pub fn falls_short(&self, round: &Round, at: usize, best: f64) -> bool {
        let (bounds, steering) = (&self.bounds, &round.steering);
        let mut ceiling = bounds.packing - bounds.prefer * steering.unmet(at);
        ceiling -= bounds.hardware * f64::from(steering.is_other_class(at));
        if ceiling < best {
            return true;
        }
        if round.expected_load(at).vms == 0 {
            ceiling - bounds.empty < best
        } else {
            steering.is_other_lane(at) && ceiling - bounds.lane < best
        }
    }

    pub fn wants_affinity(&self) -> bool {
        self.wants_affinity
    }

    pub fn packing(&self, candidate: &Candidate) -> f64 {
        if candidate.after.is_over() { 0.0 } else { packing(&self.packing, candidate) }
    }

    pub fn preference(&self, candidate: &Candidate) -> f64 {
        preference(&self.preference, candidate)
    }

    pub fn explain(&self, candidate: &Candidate) -> Vec<TermScore> {
        let packs = !candidate.after.is_over();
        let packing = PACKING.iter().zip(&self.packing).map(|term| (term, packs));
        let preference = PREFERENCE.iter().zip(&self.preference).map(|term| (term, true));
        let score = |((term, &weight), counts): ((&Term, &f64), bool)| {
            // Adding zero turns -0 into 0.
            let value = if counts { (term.value)(candidate) + 0.0 } else { 0.0 };
            TermScore { name: term.name, value, weight }
        };
        packing.chain(preference).map(score).collect()
    }
}
