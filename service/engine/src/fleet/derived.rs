//! What only preferences and defences need, worked out when one first asks.

use std::sync::OnceLock;

use super::Fleet;
use crate::exposure::Key;
use crate::exposure::labels::LabelIndex;
use crate::seeking::Classes;

#[derive(Clone, Debug, Default)]
pub(super) struct Derived {
    labels: OnceLock<LabelIndex>,
    pub classes: OnceLock<Classes>,
}

impl Fleet {
    /// Until then the key is all zeros, which will do only for a simulation.
    pub fn set_key(&mut self, key: Key) {
        self.key = key;
        self.forget_lanes();
    }

    pub(super) fn forget_lanes(&mut self) {
        self.index.hosts.iter_mut().for_each(|host| _ = host.lane.take());
    }

    pub(crate) fn labels(&self) -> &LabelIndex {
        self.derived
            .labels
            .get_or_init(|| LabelIndex::new(self.hosts().iter().map(|state| &*state.host)))
    }

    pub fn classes(&self) -> &Classes {
        self.derived.classes.get_or_init(|| Classes::new(self))
    }
}
