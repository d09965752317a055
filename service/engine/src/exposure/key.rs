//! The secret behind every draw that a tenant must not be able to predict.

use std::fmt;

use siphasher::sip::SipHasher24;
use siphasher::sip128;

use crate::ids::ProjectId;

/// It cannot be serialised or printed. Its draws are SipHash's, so those that an explanation shows
/// tell nothing of it or of any other draw.
#[derive(Clone, Copy, Default)]
pub struct Key([u8; 16]);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(secret)")
    }
}

impl Key {
    pub fn new(secret: u128) -> Self {
        Self(secret.to_le_bytes())
    }

    /// A key of its own for one purpose and one project.
    pub(crate) fn of(&self, purpose: &str, project: &ProjectId) -> Self {
        let derive = |key: &Self, text: &str| {
            Self(sip128::SipHasher24::new_with_key(&key.0).hash(text.as_bytes()).as_bytes())
        };
        derive(&derive(self, purpose), project.as_str())
    }

    /// From 0 up to 1.
    pub(crate) fn fraction(&self, subject: &[u8]) -> f64 {
        (SipHasher24::new_with_key(&self.0).hash(subject) >> 11) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn lane(&self, project: &ProjectId, lanes: u32) -> u32 {
        (self.of("lane", project).fraction(&[]) * f64::from(lanes)) as u32
    }
}
