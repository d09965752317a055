//! The only way a fleet changes. The service logs these, and each replica replays them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::hold::Hold;
use crate::host::{BuildFailures, Host};
use crate::ids::{DecisionId, HostId, InstanceId, Name, ProjectId};
use crate::instance::Instance;
use crate::interference::{Climate, Profile};
use crate::isolation::{Owner, Project, Rule};
use crate::open_pool::Ticket;
use crate::oversell::Outlook;
use crate::pinning::Agent;
use crate::policy::Policy;
use crate::seeking::Launch;

/// Each variant replaces one record whole, and `None` removes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// The policy and its version number.
    Policy(u32, Arc<Policy>),
    Host(HostId, Option<Arc<Host>>),
    Outlook(HostId, Option<Outlook>),
    Failures(HostId, Option<BuildFailures>),
    Agent(HostId, Option<Arc<Agent>>),
    Climate(HostId, Option<Arc<Climate>>),
    Profile(Name, Option<Arc<Profile>>),
    Instance(InstanceId, Option<Instance>),
    Hold(DecisionId, Option<Arc<Hold>>),
    Rules(Owner, Option<Vec<Rule>>),
    Group(Name, Option<BTreeSet<ProjectId>>),
    Launches(ProjectId, Option<Arc<[Launch]>>),
    Project(ProjectId, Project),
    /// By the id that its scheduler gave itself.
    Ticket(uuid::Uuid, Option<Arc<Ticket>>),
}

impl Change {
    /// Removes a host and all that is kept about it.
    pub fn host_removed(id: HostId) -> [Self; 5] {
        [
            Self::Host(id, None),
            Self::Outlook(id, None),
            Self::Failures(id, None),
            Self::Agent(id, None),
            Self::Climate(id, None),
        ]
    }
}

impl From<Host> for Change {
    fn from(host: Host) -> Self {
        Self::Host(host.uuid, Some(Arc::new(host)))
    }
}

impl From<Instance> for Change {
    fn from(instance: Instance) -> Self {
        Self::Instance(instance.uuid, Some(instance))
    }
}

impl From<Hold> for Change {
    fn from(hold: Hold) -> Self {
        Self::Hold(hold.id, Some(Arc::new(hold)))
    }
}
