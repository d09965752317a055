//! When a host has been quiet, kept for operators to see. No plan reads it.

use berth_engine::ids::Timestamp;
use berth_engine::oversell::Resource;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const KEPT_S: i64 = 7 * 24 * 3600;

/// In Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct QuietPeriod {
    from: i64,
    to: i64,
}

/// The times at which Berth took the host to be quiet, oldest first.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct QuietPeriods {
    cpu: Vec<QuietPeriod>,
    ram: Vec<QuietPeriod>,
}

impl QuietPeriods {
    /// Takes in the time from one sample to the next.
    pub fn note(&mut self, from: Timestamp, to: Timestamp, is_quiet: impl Fn(Resource) -> bool) {
        for resource in Resource::BOTH {
            let periods = resource.pick(&mut self.cpu, &mut self.ram);
            periods.drain(..periods.partition_point(|period| period.to < to.0 - KEPT_S));
            if is_quiet(resource) {
                let continued = periods.pop_if(|last| last.to == from.0);
                let from = continued.map_or(from.0, |last| last.from);
                periods.push(QuietPeriod { from, to: to.0 });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_stretches_join_up_and_are_forgotten_after_a_week() {
        let mut quiet = QuietPeriods::default();
        for (at, is_quiet) in (0..).step_by(60).zip([true, true, false, true]) {
            quiet.note(Timestamp(at), Timestamp(at + 60), |r| is_quiet && r == Resource::Cpu);
        }
        let later = QuietPeriod { from: 180, to: 240 };
        assert_eq!(quiet.cpu, [QuietPeriod { from: 0, to: 120 }, later]);
        assert_eq!(quiet.ram, []);

        quiet.note(Timestamp(KEPT_S), Timestamp(KEPT_S + 200), |_| false);
        assert_eq!(quiet.cpu, [later]);
    }
}
