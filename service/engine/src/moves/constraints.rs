//! What limits a move, besides the fleet's own rules and capacity.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::decide::GroupTerms;
use crate::host::Host;
use crate::ids::{CellId, HostId, InstanceId, Name, ProjectId, ServerGroupId, Timestamp};
use crate::oversell::Resource;

/// VMs that no plan may move.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlanPolicy {
    pub keep_projects: BTreeSet<ProjectId>,
    pub keep_instances: BTreeSet<InstanceId>,
}

/// Why a VM cannot or must not move, wherever there is room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stay {
    Kept,
    Locked,
    /// Nova's status.
    Status(String),
    Busy,
    Affinity,
    Devices,
    UnknownGroup,
    HostDown,
    Gone,
}

impl Stay {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::Locked => "locked",
            Self::Status(_) => "status",
            Self::Busy => "busy",
            Self::Affinity => "affinity",
            Self::Devices => "devices",
            Self::UnknownGroup => "unknown_group",
            Self::HostDown => "host_down",
            Self::Gone => "gone",
        }
    }
}

impl fmt::Display for Stay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kept => "the policy's `plans` section keeps it where it is",
            Self::Locked => "it is locked",
            Self::Status(status) => return write!(f, "Nova cannot move it while it is {status}"),
            Self::Busy => "it is being built, moved or changed",
            Self::Affinity => "hard affinity ties it to its host",
            Self::Devices => "it has a device or encrypted memory that does not migrate live",
            Self::UnknownGroup => "its server group's policy is not known",
            Self::HostDown => "its host is down",
            Self::Gone => "it has been deleted, or has left that host",
        })
    }
}

/// What Nova says of one VM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs {
    pub stay: Option<Stay>,
    pub group: Option<(ServerGroupId, GroupTerms)>,
    pub traits: BTreeSet<Name>,
    pub forbidden_traits: BTreeSet<Name>,
}

impl Needs {
    pub(super) fn names_traits(&self) -> bool {
        !self.traits.is_empty() || !self.forbidden_traits.is_empty()
    }

    pub(super) fn are_met_by(&self, host: &Host) -> bool {
        self.traits.is_subset(&host.traits) && self.forbidden_traits.is_disjoint(&host.traits)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Constraints {
    pub now: Timestamp,
    /// A VM that is left out needs nothing.
    pub vms: HashMap<InstanceId, Needs>,
    /// A VM that is left out of `vms` stays.
    pub only_those: bool,
    /// No VM leaves its cell. A host that is left out is taken to be in every cell.
    pub cells: HashMap<HostId, CellId>,
    /// Aggregates that Nova's other filters may act on. No VM enters or leaves one, or its zone.
    pub fences: BTreeSet<Name>,
    /// Unless it fits nowhere else.
    pub may_cross_fences: bool,
    /// Sources and destinations that Nova has lately failed to move a VM between.
    pub failed: HashSet<(HostId, HostId)>,
    /// Hosts that show signs of overload.
    pub distressed: HashMap<HostId, Resource>,
}

impl Constraints {
    pub fn at(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }
}
