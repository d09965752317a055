//! A host's ratios in short, for lists and for metrics.

use berth_engine::oversell::{Advice, Mode, Overwrite, Resource, Status};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::books::Book;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioStanding)]
pub struct Standing {
    pub status: Status,
    pub mode: Mode,
    /// What the host had before Berth first wrote to it.
    pub original: f64,
    pub advised: f64,
    /// The policy's bound for this host.
    pub max: f64,
    /// What Berth last wrote, unless it has been restored since.
    pub applied: Option<f64>,
    /// What the host has now.
    pub current: f64,
    pub quiet: bool,
    pub overwritten: Option<Overwrite>,
    /// The original is to be put back, and the host has more allocated than that allows.
    pub too_full: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = RatioStandings)]
pub struct Standings {
    pub cpu: Standing,
    pub ram: Standing,
    /// Why the last write to Placement failed. It is tried again at each pass.
    pub error: Option<String>,
}

impl Standing {
    pub fn new(advice: &Advice, book: Option<&Book>, too_full: bool) -> Self {
        Self {
            status: advice.status,
            mode: advice.settings.mode,
            original: advice.original,
            advised: advice.advised,
            max: advice.settings.max,
            applied: book.and_then(|book| Some(book.written?.ratio)),
            current: advice.current,
            quiet: advice.quiet,
            overwritten: advice.overwritten.clone(),
            too_full,
        }
    }

    fn is_close_to(&self, other: &Self) -> bool {
        (self.advised - other.advised).abs() <= 0.005 * self.advised
            && *self == Self { advised: self.advised, ..other.clone() }
    }
}

impl Standings {
    pub fn of(&self, resource: Resource) -> &Standing {
        resource.pick(&self.cpu, &self.ram)
    }

    pub fn is_close_to(&self, other: &Self) -> bool {
        self.cpu.is_close_to(&other.cpu)
            && self.ram.is_close_to(&other.ram)
            && self.error == other.error
    }
}
