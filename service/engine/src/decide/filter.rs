//! The filter alone, for a caller that ranks hosts in its own way.

use super::Request;
use super::round::{Round, Verdicts};
use crate::capacity::Room;
use crate::fleet::Fleet;

pub struct Filter<'a> {
    round: &'a Round<'a>,
    verdicts: Verdicts<'a>,
    rooms: &'a [Room],
}

impl Filter<'_> {
    /// Whether the host at this position of [`Fleet::hosts`] has room and breaks no rule.
    #[inline]
    pub fn admits(&self, at: usize) -> bool {
        self.rooms[at].covers(self.round.need) && self.round.admits(at, &self.verdicts)
    }
}

/// The request's own list of candidates is the caller's to honour.
pub fn with_filter<T>(fleet: &Fleet, request: &Request, rank: impl FnOnce(&Filter) -> T) -> T {
    let round = Round::new(fleet, request, None);
    rank(&Filter {
        round: &round,
        verdicts: round.verdicts(),
        rooms: fleet.index.tree.rooms(false),
    })
}
