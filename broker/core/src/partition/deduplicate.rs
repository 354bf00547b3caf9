//! The identities of the messages that were stored within the `deduplicationWindow`.

use millrace_api::{Digest, Offset, PartitionId, Time, proto::admin::TopicConfig};
use serde::{Deserialize, Serialize};

use super::{Log, Work, cleanup::Item, keys};
use crate::{codec::format2, tables::StorageError};

/// Where and when a message was first stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Original {
    pub partition: PartitionId,
    /// The message's offset or, if it was delayed, its number among the delayed messages.
    pub offset: Offset,
    pub version: Option<u64>,
    pub(super) time: Time,
    /// The due time, if the message was delayed.
    #[serde(with = "format2::field")]
    pub deliver_at: Option<Time>,
}

impl Log<'_> {
    pub fn original(
        &self,
        identity: Digest,
        topic: &TopicConfig,
        now: Time,
    ) -> Result<Option<Original>, StorageError> {
        self.if_recent(self.0.load(&keys::identity(identity))?, topic, now)
    }

    /// Like [`Self::original`], for many at once.
    pub(super) fn originals(
        &self,
        identities: &[Digest],
        topic: &TopicConfig,
        now: Time,
    ) -> Result<Vec<Option<Original>>, StorageError> {
        let stored = self.0.load_each(&Vec::from_iter(identities.iter().copied().map(keys::identity)))?;
        stored.into_iter().map(|original| self.if_recent(original, topic, now)).collect()
    }

    fn if_recent(
        &self,
        original: Option<Original>,
        topic: &TopicConfig,
        now: Time,
    ) -> Result<Option<Original>, StorageError> {
        let Some(original) = original else { return Ok(None) };
        let age = now.since(self.corrected(original.time, now)?);
        Ok((age < topic.deduplication_window()).then_some(original))
    }
}

/// Deletes the identities whose window has passed. An identity that was stored again since stays: a later
/// item of the cleanup queue covers it.
pub fn expire(items: &[Item], topic: &TopicConfig, work: &mut Work<'_>) -> Result<(), StorageError> {
    for item in items {
        if let Item::Identity(identity) = *item
            && work.log.original(identity, topic, work.time)?.is_none()
        {
            work.changes.forget(keys::identity(identity));
        }
    }
    Ok(())
}
