//! Who may share what with whom (Caron and Rouzaud-Cornabas, "Improving Users' Isolation in
//! IaaS", section 3.1).

pub(crate) mod enclaves;
mod hierarchy;
mod rule;
pub(crate) mod tenancy;
pub(crate) mod tenants;

pub use hierarchy::{Depth, HOST_LEVEL, Hierarchy};
pub use rule::{Kind, Owner, Project, Rule};
