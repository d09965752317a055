//! Hosts that a rule keeps for one customer: how many, and the proof that they were kept.

mod locks;
pub mod proof;

pub(crate) use self::locks::Caps;
pub use self::locks::{Locked, locked};
