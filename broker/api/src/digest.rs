//! Digests that stand for a publisher's text in an index. They are stored, so they never change.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Attributes, proto::admin::TopicConfig};

/// Half of a SHA-256, so that no publisher can make up text that passes for another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of_subject(tenant: &str, subject: &str) -> Self {
        Self::of([tenant, subject])
    }

    pub fn of_text(text: &str) -> Self {
        Self::of([text])
    }

    /// An erasure key's fingerprint, which tells nothing of the key or its subject.
    pub fn of_secret(secret: &[u8]) -> Self {
        Self::of([secret])
    }

    fn of<const N: usize>(parts: [impl AsRef<[u8]>; N]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts.iter().map(AsRef::as_ref) {
            hasher.update((part.len() as u32).to_le_bytes());
            hasher.update(part);
        }
        let hash = hasher.finalize();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

impl TopicConfig {
    /// What two messages have in common if one is a duplicate of the other.
    pub fn identity(&self, attributes: Attributes<'_>) -> Digest {
        let (owner, text) = (self.owner(attributes), |name| attributes.get(name).unwrap_or_default());
        Digest::of([owner.tenant, owner.key.unwrap_or_default(), text("source"), text("id")])
    }

    /// Whom a message is about, within its tenant.
    pub fn subject(&self, attributes: Attributes<'_>) -> Digest {
        let text = |name| attributes.get(name).unwrap_or_default();
        Digest::of_subject(text(&self.tenant_attribute), text(&self.subject_attribute))
    }
}
