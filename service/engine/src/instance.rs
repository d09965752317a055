//! A VM that exists, and the hosts that it counts on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::ids::{HostId, InstanceId, Name, ProjectId, ServerGroupId, Timestamp};
use crate::size::Size;

/// Whose a VM is, and which others it goes with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Belonging {
    pub project: ProjectId,
    /// The `berth:application` scheduler hint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub application: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<ServerGroupId>,
}

impl From<ProjectId> for Belonging {
    fn from(project: ProjectId) -> Self {
        Self { project, application: None, group: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub host: HostId,
    pub size: Arc<Size>,
    /// Since when it is known to be here. Samples older than this say nothing about it.
    pub since: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub uuid: InstanceId,
    pub belonging: Belonging,
    /// Where it runs, then the other end of a move that is under way or can be reverted.
    pub places: SmallVec<[Place; 1]>,
}

impl Instance {
    pub fn new(uuid: InstanceId, belonging: Belonging, place: Place) -> Self {
        Self { uuid, belonging, places: smallvec![place] }
    }
}
