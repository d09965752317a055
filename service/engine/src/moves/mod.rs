//! Plans that move VMs: drains and rebalances.
//!
//! Each move is put to the filter that decisions use, on the fleet as the moves before it leave it
//! and with the VM still on its source. So each is lawful by itself, and a plan may stop anywhere.
//!
//! The planners work on a copy of the fleet, which they leave as they found it.

mod constraints;
mod drain;
mod gain;
mod rebalance;
mod repair;
mod sandbox;
mod strain;

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::constraints::{Constraints, Needs, PlanPolicy, Stay};
pub use self::drain::{drain, lose};
pub use self::gain::{Gain, Tally, gain};
pub use self::rebalance::{Goal, rebalance, repair};
pub use self::sandbox::{carry_out, check};
use crate::decide::Rejection;
use crate::ids::{HostId, InstanceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = MovePurpose)]
pub enum Purpose {
    Drain,
    /// Its host is down, so it is rebuilt and not migrated.
    Evacuate,
    Repair,
    Relieve,
    Consolidate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub instance: InstanceId,
    pub from: HostId,
    pub to: HostId,
    pub purpose: Purpose,
}

/// Why a VM is not moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Stays(Stay),
    NoHost {
        /// How many hosts each cause ruled out.
        rejected: Vec<(Rejection, usize)>,
        /// Hosts in service that Nova is not expected to move it to.
        out_of_reach: usize,
    },
    /// The moves that it is one of would go past the budget.
    Budget(usize),
    /// The move is lawful, and would no longer do what it was planned for.
    NoGain,
}

impl Obstacle {
    /// A short fixed word.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Stays(stay) => stay.reason(),
            Self::NoHost { .. } => "no_host",
            Self::Budget(_) => "budget",
            Self::NoGain => "no_gain",
        }
    }

    /// Whether it may pass when other requests' holds end.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::NoHost { rejected, .. } => rejected.iter().any(|(why, _)| why.held),
            other => *other == Self::Stays(Stay::Busy),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stays(stay) => stay.fmt(f),
            Self::NoGain => f.write_str("its destination would pass its forecast, or is now empty"),
            Self::Budget(moves) => write!(f, "its repair takes {moves} moves, past the budget"),
            Self::NoHost { rejected, out_of_reach } => {
                let hosts = |count: usize| match count {
                    1 => "1 host".to_owned(),
                    _ => format!("each of {count} hosts"),
                };
                let mut causes: Vec<String> = rejected
                    .iter()
                    .map(|(why, count)| format!("{} {why}", hosts(*count)))
                    .collect();
                if *out_of_reach > 0 {
                    causes.push(format!("{} is out of its reach", hosts(*out_of_reach)));
                }
                if causes.is_empty() {
                    causes.push("no other host is in service".into());
                }
                f.write_str(&causes.join("; "))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub instance: InstanceId,
    pub host: HostId,
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proposal {
    /// In order. No VM moves twice.
    pub moves: Vec<Move>,
    /// The VMs that ought to move, and do not.
    pub blocked: Vec<Blocked>,
}
