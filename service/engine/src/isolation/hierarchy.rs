//! The levels at which hosts are grouped.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::Name;
use crate::pinning::Unit;

pub const HOST_LEVEL: &str = "host";
const MOST_LEVELS: usize = 8;

/// A level's position in the hierarchy: 0 is the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Depth(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "Vec<Name>")]
pub struct Hierarchy(Vec<Name>);

impl Default for Hierarchy {
    fn default() -> Self {
        Self(["zone", "rack", HOST_LEVEL].iter().flat_map(|level| level.parse()).collect())
    }
}

impl TryFrom<Vec<Name>> for Hierarchy {
    type Error = String;

    fn try_from(levels: Vec<Name>) -> Result<Self, String> {
        if levels.last().is_none_or(|last| last.as_str() != HOST_LEVEL) {
            return Err(format!("must end with `{HOST_LEVEL}`"));
        }
        if levels.len() > MOST_LEVELS {
            return Err(format!("must have at most {MOST_LEVELS} levels"));
        }
        for (at, level) in levels.iter().enumerate() {
            if levels[..at].contains(level) {
                return Err(format!("has `{level}` twice"));
            }
            if Unit::named(level.as_str()).is_some() {
                return Err(format!("`{level}` lies below the host"));
            }
        }
        Ok(Self(levels))
    }
}

impl Hierarchy {
    pub fn levels(&self) -> &[Name] {
        &self.0
    }

    pub fn above_host(&self) -> &[Name] {
        &self.0[..self.host().0]
    }

    pub fn host(&self) -> Depth {
        Depth(self.0.len() - 1)
    }

    /// Where a rule at `level` is enforced. One below the host takes a whole host, unless that
    /// host's agent can keep the projects apart.
    pub fn depth_of(&self, level: &Name) -> Option<Depth> {
        let listed = self.0.iter().position(|known| known == level).map(Depth);
        listed.or_else(|| Unit::named(level.as_str()).map(|_| self.host()))
    }

    /// Every level that a rule may name, for error messages.
    pub fn choices(&self) -> String {
        let below_host = Unit::ALL.map(Unit::name);
        self.0.iter().map(Name::as_str).chain(below_host).collect::<Vec<_>>().join(", ")
    }
}
