//! What Berth found, what it wrote, and what it may have written.
//!
//! A write is entered as an intent, durably, before it is tried. Whoever next sees that ratio on
//! the host settles it, so a crash or a lost reply never makes Berth's own ratio look like another's.

use berth_engine::host::Host;
use berth_engine::ids::Timestamp;
use berth_engine::oversell::{Advice, Ledger, Resource, Written, same_ratio};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A write that many later ones have followed is not still on its way.
const MOST_INTENTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = RatioChangeCause)]
pub enum Cause {
    /// The advice moved, and nothing was written.
    Advised,
    Applied,
    Restored,
    /// Something other than Berth set the ratio.
    Overwritten,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RatioChange {
    #[schema(value_type = i64)]
    pub at: Timestamp,
    pub resource: Resource,
    pub cause: Cause,
    pub from: f64,
    pub to: f64,
    pub policy_version: u32,
    /// The plan for this resource at that time. Kept as text, so that it outlives changes of form.
    #[schema(value_type = Advice)]
    pub inputs: Box<serde_json::value::RawValue>,
}

/// Kept from just before Berth first writes a ratio until it has put the original back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Book {
    /// Only a host with no cloud behind it can have had none.
    pub found: Option<f64>,
    pub written: Option<Written>,
    pub intents: Vec<RatioChange>,
    pub restoring: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Books {
    cpu: Option<Book>,
    ram: Option<Book>,
}

/// Nova's initial ratios stand in where a host has none.
pub fn or_initial(ratio: Option<f64>, resource: Resource) -> f64 {
    ratio.unwrap_or(resource.pick(4.0, 1.0))
}

impl Books {
    pub fn of(&self, resource: Resource) -> Option<&Book> {
        resource.pick(&self.cpu, &self.ram).as_ref()
    }

    pub fn slot(&mut self, resource: Resource) -> &mut Option<Book> {
        resource.pick(&mut self.cpu, &mut self.ram)
    }

    pub fn ledger(&self, resource: Resource, current: Option<f64>) -> Ledger {
        match self.of(resource).filter(|book| book.written.is_some()) {
            Some(book) => {
                Ledger { original: or_initial(book.found, resource), written: book.written }
            }
            None => Ledger::found(or_initial(current, resource)),
        }
    }

    pub fn intend(&mut self, current: Option<f64>, change: RatioChange) {
        let new = Book { found: current, written: None, intents: Vec::new(), restoring: false };
        let book = self.slot(change.resource).get_or_insert(new);
        if book.written.is_none() {
            book.found = current;
        }
        book.intents.retain(|intent| !same_ratio(intent.to, change.to));
        book.intents.truncate(MOST_INTENTS - 1);
        book.intents.insert(0, change);
    }

    /// The intent that `current` shows to have been carried out, if any.
    pub fn settle(&mut self, resource: Resource, current: Option<f64>) -> Option<RatioChange> {
        let (book, current) = (self.slot(resource).as_mut()?, or_initial(current, resource));
        let done = book.intents.iter().position(|intent| same_ratio(intent.to, current))?;
        let done = std::mem::take(&mut book.intents).swap_remove(done);
        book.written = Some(Written { ratio: done.to, at: done.at });
        Some(done)
    }

    /// Keeps Berth's ratios on a host that an inventory lists with its original ones, or with none.
    pub fn keep_applied(&self, listed: &mut Host, old: &Host) {
        for resource in Resource::BOTH {
            let ratio = resource.pick(&mut listed.cpu_ratio, &mut listed.ram_ratio);
            if self.of(resource).is_some_and(|book| ratio.is_none() || *ratio == book.found) {
                *ratio = resource.ratio(old);
            }
        }
    }
}
