//! Feeds one host's stored samples to its `History`, each once and in order.

use berth_engine::fleet::HostState;
use berth_engine::ids::Timestamp;
use berth_engine::oversell::{Experience, History, HostSample, RatioPolicy};
use serde::{Deserialize, Serialize};

use super::quiet::QuietPeriods;

/// Samples that come late for a shorter silence than this are not worth starting again for.
const SHORTEST_GAP_S: i64 = 1800;

#[derive(Default, Serialize, Deserialize)]
pub struct Watch {
    pub history: History,
    #[serde(default)]
    pub quiet: QuietPeriods,
    /// The stretches with no sample, ends left out. The first is the time before any sample.
    gaps: Vec<(Timestamp, Timestamp)>,
}

impl Watch {
    /// Where to read from, given the earliest sample that is new.
    pub fn reads_from(&self, earliest: Option<Timestamp>) -> Timestamp {
        let next = Timestamp(self.history.latest().map_or(0, |latest| latest.0 + 1));
        let earliest = earliest.map_or(next, |earliest| earliest.min(next));
        if self.gaps.iter().any(|(_, end)| earliest < *end) { Timestamp(0) } else { earliest }
    }

    /// Takes samples that were read as [`Self::reads_from`] says. A `History` cannot take a
    /// backfill, so one that fills a gap starts it again. Returns whether that happened.
    pub fn observe(
        &mut self,
        policy: &RatioPolicy,
        host: &HostState,
        samples: &[HostSample],
        experience: &mut Experience,
        now: Timestamp,
    ) -> bool {
        let backfilled = samples.iter().any(|sample| self.is_in_a_gap(sample.at));
        let before = if backfilled { std::mem::take(self) } else { Self::default() };
        // The fleet must not learn twice from one sample.
        let mut discarded = None;
        for sample in samples {
            let seen = Some(sample.at) <= before.history.latest() && !before.is_in_a_gap(sample.at);
            let experience = match seen {
                true => discarded.get_or_insert_with(|| experience.clone()),
                false => &mut *experience,
            };
            let latest = self.history.latest().unwrap_or_default();
            let taken = self.history.observe(policy, host, sample, experience, now).is_ok();
            if taken && sample.at.seconds_since(latest) > SHORTEST_GAP_S {
                self.gaps.push((latest, sample.at));
            } else if taken {
                self.quiet.note(latest, sample.at, |resource| self.history.is_quiet(resource));
            }
        }
        backfilled
    }

    fn is_in_a_gap(&self, at: Timestamp) -> bool {
        let next = self.gaps.partition_point(|(_, end)| *end <= at);
        self.gaps.get(next).is_some_and(|(start, _)| *start < at)
    }

    pub fn forget_gaps_before(&mut self, oldest: Timestamp) {
        self.gaps.retain(|(_, end)| *end > oldest);
    }
}
