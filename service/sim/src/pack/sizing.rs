//! Finds a fleet that refuses nothing, where one host fewer refuses something.
//!
//! Both facts come from replays at those very sizes, or from one replay that is the same up to the
//! last host. A strategy that spreads can be lucky on a still smaller fleet, which is not sought.

use super::MOST_HOSTS;
use super::replay::{Job, OnRefusal, Replay};

/// The replay on the fewest hosts, or `None` if [`MOST_HOSTS`] are too few.
pub(super) fn fewest_hosts(job: &Job) -> Option<Replay> {
    let attempt = |hosts| {
        let replay = job.can_keep_reserves(hosts).then(|| job.run(hosts, OnRefusal::Stop));
        replay.filter(|run| run.refused == 0)
    };
    // The answer is at least `fewest`, and at most `best.hosts`.
    let mut fewest = job.demand.lower_bound(&job.cloud.layout);
    let mut ample = fewest + fewest / 2 + 1;
    let mut best = loop {
        if fewest > MOST_HOSTS {
            return None;
        }
        ample = ample.min(MOST_HOSTS);
        match attempt(ample) {
            Some(replay) => break replay,
            None => (fewest, ample) = (ample + 1, ample * 2),
        }
    };

    // A strategy that packs never touched the hosts that it does not need.
    let touched = best.touched;
    if job.ignores_unused_hosts() && best.last_was_needed {
        best.hosts = touched;
        return Some(best);
    }
    if (fewest..best.hosts).contains(&touched) {
        let one_fewer = || (touched > fewest).then(|| attempt(touched - 1)).flatten();
        match rayon::join(|| attempt(touched), one_fewer) {
            (_, Some(replay)) => best = replay,
            (Some(replay), None) => return Some(replay),
            (None, None) => fewest = touched + 1,
        }
    }
    while fewest < best.hosts {
        let middle = fewest.midpoint(best.hosts);
        match attempt(middle) {
            Some(replay) => best = replay,
            None => fewest = middle + 1,
        }
    }
    Some(best)
}
