//! Soft preferences: labels that a VM would like its host to have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Name;

/// Starts a scheduler hint or an extra spec, which goes on with the label.
pub const PREFER_PREFIX: &str = "berth:prefer:";
/// Each has one bit in a host's marks.
pub const MOST_PREFERENCES: usize = u16::BITS as usize;

/// For each label, the values of which any will do.
pub type Preferences = BTreeMap<Name, BTreeSet<Name>>;

/// What became of one preference.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Preference {
    pub label: Name,
    pub values: BTreeSet<Name>,
    /// It played no part: the policy hides the label from this project, or tenants cannot choose
    /// by it.
    pub hidden: bool,
}
