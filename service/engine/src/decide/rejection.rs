//! Why a host cannot take a VM.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::capacity::Lack;
use crate::ids::Name;
use crate::isolation::{Kind, Owner};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Isolation { owner: Owner, kind: Kind, level: Name },
    UnlabelledHost { level: Name },
    OpenPool,
    HostCap { owner: Owner, most: u32 },
    ServerGroup,
    Cpu,
    Ram,
    Resource { class: Name },
    Reserve,
    UnknownHost,
}

impl From<Lack> for Cause {
    fn from(lack: Lack) -> Self {
        match lack {
            Lack::Cpu => Self::Cpu,
            Lack::Ram => Self::Ram,
            Lack::Resource(class) => Self::Resource { class },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rejection {
    pub cause: Cause,
    /// Only open holds stand in the way, so waiting may cure it.
    pub held: bool,
}

impl From<Cause> for Rejection {
    fn from(cause: Cause) -> Self {
        Self { cause, held: false }
    }
}

impl Rejection {
    /// A short fixed word that names no host and no project.
    pub fn reason(&self) -> &'static str {
        match self.cause {
            _ if self.held => "held",
            Cause::Isolation { .. } => "isolation",
            Cause::UnlabelledHost { .. } => "unlabelled_host",
            Cause::OpenPool => "open_pool",
            Cause::HostCap { .. } => "host_cap",
            Cause::ServerGroup => "server_group",
            Cause::Cpu => "cpu",
            Cause::Ram => "ram",
            Cause::Resource { .. } => "resource",
            Cause::Reserve => "reserve",
            Cause::UnknownHost => "unknown_host",
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Cause::Isolation { owner, kind, level } => {
                write!(f, "would break the `{kind}` rule of {owner} at {level} level")
            }
            Cause::UnlabelledHost { level } => {
                write!(f, "names no {level}, and the project has a rule at that level")
            }
            Cause::OpenPool => {
                write!(f, "is in the open pool, or shares with it what the project's rule covers")
            }
            Cause::HostCap { owner, most } => {
                write!(f, "would take {owner} past its cap of {most} on locked hosts")
            }
            Cause::ServerGroup => write!(f, "would break the server group's policy"),
            Cause::Cpu => write!(f, "has too few free cores"),
            Cause::Ram => write!(f, "has too little free RAM"),
            Cause::Resource { class } => write!(f, "has too little free {class}"),
            Cause::Reserve => write!(f, "is on standby for the failure reserve"),
            Cause::UnknownHost => write!(f, "is not yet known to Berth"),
        }?;
        if self.held { write!(f, ", counting the VMs that are being placed") } else { Ok(()) }
    }
}
