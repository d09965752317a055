//! One scheduling round, as Nova puts it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::exposure::Preferences;
use crate::hold::Operation;
use crate::ids::{CellId, DecisionId, HostId, InstanceId, Name, RequestId, Timestamp};
use crate::instance::Belonging;
use crate::size::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GroupPolicy {
    Affinity,
    AntiAffinity,
    SoftAffinity,
    SoftAntiAffinity,
}

/// The terms of the server group that [`Belonging::group`] names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupTerms {
    pub policy: GroupPolicy,
    pub max_per_host: u32,
    /// Nova's list, which may miss a member that was created a moment ago.
    pub members: Vec<InstanceId>,
}

/// What only Nova's scheduler knows of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HostFacts {
    pub failed_builds: u32,
    /// Builds, resizes and snapshots in progress.
    pub builds: u32,
    pub pci_devices: u32,
    pub cell: Option<CellId>,
}

/// A VM to find a host for.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub instance: InstanceId,
    pub belonging: Belonging,
    pub size: Arc<Size>,
    /// The flavor's name, for the policy's overrides.
    pub flavor: Option<Name>,
    pub prefer: Preferences,
    /// The image's id, for its interference profile.
    pub image: Option<Name>,
    pub group: Option<GroupTerms>,
    /// Berth cannot tell how many fit: NUMA, PCI or nested providers.
    pub one_per_host: bool,
    pub wants_pci: bool,
    /// The hosts that Nova's other filters left. `None` offers the whole fleet.
    pub candidates: Option<Vec<HostId>>,
    /// Hosts that are left out have nothing to report. `None` if the caller cannot tell.
    pub facts: Option<BTreeMap<HostId, HostFacts>>,
    /// The cell of every host whose facts name none.
    pub cell: Option<CellId>,
    /// The cell that a moving VM is in.
    pub source_cell: Option<CellId>,
    pub now: Timestamp,
    pub seed: u64,
}

impl Request {
    /// A plain boot that may go anywhere.
    pub fn new(
        instance: InstanceId,
        belonging: Belonging,
        size: Arc<Size>,
        now: Timestamp,
    ) -> Self {
        Self {
            instance,
            belonging,
            size,
            flavor: None,
            prefer: Preferences::new(),
            image: None,
            group: None,
            one_per_host: false,
            wants_pci: false,
            candidates: None,
            facts: None,
            cell: None,
            source_cell: None,
            now,
            seed: 0,
        }
    }
}

/// The first of a burst of boots cannot see the rest coming. Before it takes a scarce spare, it
/// pauses if it can, to see whether anybody else turns up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    #[default]
    Impossible,
    Possible,
    Taken,
}

/// How a [`Request`] fits into Nova's rounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Names the hold, if this call opens one.
    pub id: DecisionId,
    pub request: RequestId,
    pub operation: Operation,
    /// Instances still unplaced, this one included. 0 asks for spares alone.
    pub count: u32,
    /// Where the request's earlier instances went. Without it, each took its first choice.
    pub placed: Option<BTreeMap<HostId, u32>>,
    /// How many alternates Nova can use.
    pub spares: u32,
    pub pause: Pause,
    /// Other requests that holds are keeping waiting.
    pub waiting: u32,
}

impl Call {
    /// A boot of one VM with Nova's default of two alternates.
    pub fn new(id: DecisionId, request: RequestId) -> Self {
        let (operation, pause) = Default::default();
        Self { id, request, operation, count: 1, placed: None, spares: 2, pause, waiting: 0 }
    }
}
