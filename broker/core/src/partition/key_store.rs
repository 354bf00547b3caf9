//! The keys of erasure. They are the rows of one partition, which holds no messages and has a store of its
//! own on every node, so that a key can be taken out of every file without rewriting any log of messages.

use std::{fmt, ops::ControlFlow};

use millrace_api::{Digest, Format, TopicId};
use serde::{Deserialize, Serialize};

use super::{Outcome, Work, keys};
use crate::{
    codec::{self, format2},
    tables::{Change, Key, StorageError, Table, Tables},
};

/// A dropped key's fingerprint is kept for at least this many periods of `STRETCH_MS`. Backups need it after
/// the key's topic is purged.
const NOTED_FOR_STRETCHES: u64 = 3;
const STRETCH_MS: u64 = 30 * 86_400_000;

/// The key that encrypts one subject's data, until the subject is forgotten.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataKey {
    /// Tells this key from the subject's earlier and later keys.
    pub id: u32,
    pub secret: [u8; 32],
    /// The digest of the subject's tenant. A key that was issued in format 1 has none.
    #[serde(with = "format2::field")]
    pub tenant: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyChange {
    /// Stores each key, unless its subject has one already. No subject may be named twice.
    Issue(Vec<(Digest, DataKey)>),
    Forget(Digest),
    /// Drops every key of the topic, which is gone.
    ForgetAll,
    /// Drops the keys of these subjects. No subject may be named twice.
    #[serde(with = "format2::variant")]
    ForgetEach(Vec<Digest>),
}

impl fmt::Debug for DataKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataKey({})", self.id)
    }
}

/// Reads the keys.
#[derive(Clone, Copy)]
pub struct KeyStore<'a>(pub &'a dyn Tables);

impl KeyStore<'_> {
    pub fn key(&self, topic: TopicId, subject: Digest) -> Result<Option<DataKey>, StorageError> {
        self.0.load(&keys::data_key(topic, subject))
    }

    /// Up to `limit` of the topic's keys, in the order of their subjects, from the subject `from` on.
    pub fn keys(
        &self,
        topic: TopicId,
        from: Digest,
        limit: usize,
    ) -> Result<Vec<(Digest, DataKey)>, StorageError> {
        let (all, mut found) = (keys::data_keys().number(topic.0), Vec::new());
        self.0.scan(Table::State, &all, &keys::data_key(topic, from), &mut |key, value| {
            let subject =
                key.last_chunk().ok_or_else(|| StorageError::Damaged("a key has no subject".into()))?;
            found.push((Digest(*subject), codec::decode(value)?));
            Ok(if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(found)
    }

    /// Up to `limit` records of dropped keys, from the row `from` on. Each is its row, its topic and the
    /// key's fingerprint.
    pub fn dropped(
        &self,
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, TopicId, Digest)>, StorageError> {
        let (all, mut found) = (keys::dropped_keys(), Vec::new());
        self.0.scan(Table::State, &all, &all.clone().bytes(from), &mut |key, value| {
            let fingerprint =
                key.last_chunk().ok_or_else(|| StorageError::Damaged("a note names no key".into()))?;
            found.push((key[all.0.len()..].to_vec(), codec::decode(value)?, Digest(*fingerprint)));
            Ok(if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(found)
    }

    /// How many commands have dropped keys.
    pub fn erasures(&self) -> Result<u64, StorageError> {
        Ok(self.0.load(&keys::erasures())?.unwrap_or(0))
    }

    /// The topics that have any key.
    pub fn topics(&self) -> Result<Vec<TopicId>, StorageError> {
        let (all, mut topics) = (keys::data_keys(), Vec::<TopicId>::new());
        loop {
            let (from, count) =
                (all.clone().number(topics.last().map_or(0, |last| last.0 + 1)), topics.len());
            self.0.scan(Table::State, &all, &from, &mut |key, _| {
                topics.push(TopicId(Key::last_number(key.get(..from.0.len()).unwrap_or_default())?));
                Ok(ControlFlow::Break(()))
            })?;
            if topics.len() == count {
                return Ok(topics);
            }
        }
    }
}

pub fn change(topic: TopicId, change: KeyChange, work: &mut Work<'_>) -> Result<Outcome, StorageError> {
    let key_store = KeyStore(work.log.0);
    let subjects = match change {
        KeyChange::Issue(issued) => {
            for (subject, key) in issued {
                if key_store.key(topic, subject)?.is_none() {
                    work.changes.save(keys::data_key(topic, subject), &key);
                }
            }
            return Ok(Outcome::Done);
        }
        KeyChange::ForgetAll => {
            work.changes.0.push(Change::DeletePrefix(Table::State, keys::data_keys().number(topic.0)));
            work.changes.save(keys::erasures(), &(key_store.erasures()? + 1));
            return Ok(Outcome::Counted(1));
        }
        KeyChange::Forget(subject) => vec![subject],
        KeyChange::ForgetEach(subjects) => subjects,
    };
    let (stretch, mut count) = (work.time.0 / STRETCH_MS, 0);
    if let Some((row, ..)) = key_store.dropped(&[], 1)?.pop()
        && let Some(oldest) = row.first_chunk().map(|number| u64::from_be_bytes(*number))
        && oldest + NOTED_FOR_STRETCHES < stretch
    {
        work.changes.0.push(Change::DeletePrefix(Table::State, keys::dropped_keys().number(oldest)));
    }
    for subject in subjects {
        if let Some(key) = key_store.key(topic, subject)? {
            work.changes.forget(keys::data_key(topic, subject));
            if work.format >= Format::V2 {
                let row = keys::dropped_keys().number(stretch).bytes(&Digest::of_secret(&key.secret).0);
                work.changes.save_at_least(work.format, row, &topic);
            }
            count += 1;
        }
    }
    if count > 0 {
        work.changes.save(keys::erasures(), &(key_store.erasures()? + 1));
    }
    Ok(Outcome::Counted(count))
}
