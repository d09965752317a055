//! Which CPUs of a host each vCPU runs on.
//!
//! A host is first divided among the parties that rules keep apart: an enclave of whole cores,
//! NUMA nodes or sockets for each, and the commons for everybody else. Each part is then cut into
//! one pool for each level (SlackVM's vNodes), and its dynamic pool gets what is left.
//!
//! The service admits a VM by the same sums and the same search that the agent lays it out with.

mod admit;
mod cpus;
mod divide;
mod layout;
mod machine;
mod party;
mod pools;
mod topology;
pub mod wire;

pub use self::admit::{Agent, orders};
pub(crate) use self::admit::{Newcomers, obstacle};
pub use self::cpus::{BadCpus, CpuSet};
pub use self::layout::{Fit, Guest, Layout, Pool};
pub use self::machine::{Machine, Unit};
pub use self::party::Enclave;
pub use self::topology::{Caches, Topology};
