//! A map from one key to several values, which forgets a key with its last value.

use std::hash::Hash;

use foldhash::HashMap;
use smallvec::SmallVec;

#[derive(Clone, Debug)]
pub(super) struct Links<K, V>(HashMap<K, SmallVec<[V; 1]>>);

impl<K, V> Default for Links<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq + Clone, V: PartialEq> Links<K, V> {
    pub fn get(&self, key: &K) -> &[V] {
        self.0.get(key).map_or(&[], |values| values)
    }

    /// Links (`step` 1) or unlinks (-1).
    pub fn count(&mut self, key: &K, value: V, step: i32) {
        let values = self.0.entry(key.clone()).or_default();
        if step > 0 {
            values.push(value);
        } else {
            values.retain(|other| *other != value);
        }
        if values.is_empty() {
            self.0.remove(key);
        }
    }
}
