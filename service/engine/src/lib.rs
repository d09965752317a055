//! Where a VM may go, where it should go, and how far a host may be oversold.
//!
//! The engine does no I/O, reads no clock and draws only seeded random numbers, so the service
//! and the simulator get the same answer from the same inputs.

mod allocation;
pub mod audit;
pub mod capacity;
pub mod decide;
pub mod dedicated;
pub mod evidence;
pub mod exposure;
pub mod fleet;
pub mod hold;
pub mod host;
pub mod ids;
pub mod instance;
pub mod interference;
pub mod isolation;
pub mod moves;
pub mod open_pool;
pub mod oversell;
pub mod pinning;
pub mod policy;
pub mod recovery;
pub mod replay;
pub mod reserve;
pub mod score;
pub mod search;
pub mod seeking;
pub mod size;
pub mod steering;

/// A value that Berth refuses, and the field that it came in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    /// The same fault, in a part of a larger document.
    pub fn within(self, part: impl std::fmt::Display) -> Self {
        Self { field: format!("{part}.{}", self.field), ..self }
    }

    /// Refuses `field` unless `ok`.
    pub fn unless(ok: bool, field: impl ToString, message: impl ToString) -> Result<(), Self> {
        if ok { Ok(()) } else { Err(Self::new(field.to_string(), message.to_string())) }
    }
}
