//! What the whole fleet has taught: how often its oversold hosts are overloaded.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experience {
    pub(super) oversold_s: f64,
    pub(super) overloaded_s: f64,
}
