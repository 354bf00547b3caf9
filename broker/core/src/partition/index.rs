//! Storing a batch in a topic that has an index: for deduplication, entity streams or compaction.
//!
//! Reads do not see the command's own changes, so what the batch has done so far is kept beside them.

use std::collections::HashMap;

use millrace_api::{Batch, BatchBuilder, Digest, Offset, Owner, Row, Stamps};
use serde::{Deserialize, Serialize};

use super::{
    Append, Config, Original, Partition, Work,
    cleanup::{CleanupKind, Item},
    keys,
};
use crate::tables::{Key, StorageError};

/// What became of one message of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// It has the batch's next offset, and perhaps a version.
    Stored(Option<u64>),
    Duplicate(Original),
    /// Its key is at this version, and not at the one that was expected.
    Conflict(u64),
}

/// What a batch asks for, and what its leader has found out about it. Both name messages by their index.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// In order. The messages of each have one key.
    pub expectations: Vec<Expectation>,
    /// In order: those that an earlier partition of their key has stored.
    pub elsewhere: Vec<(u32, Original)>,
    /// Its data is encrypted. If not, it is turned away once the topic has erasure.
    pub sealed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub first: u32,
    pub count: u32,
    pub version: u64,
}

struct Intake<'a, 'w> {
    config: &'a Config,
    work: &'a mut Work<'w>,
    next: Offset,
    kept: BatchBuilder,
    originals: HashMap<Digest, Original>,
    /// By the key of its row: a key's last version, or its newest offset.
    latest: HashMap<Key, u64>,
    cleanups: [Vec<Item>; 3],
}

impl Partition {
    pub(super) fn store_indexed(
        &mut self,
        append: &Append,
        config: &Config,
        work: &mut Work<'_>,
    ) -> Result<Vec<Note>, StorageError> {
        let rows: Vec<_> = Batch::rows(&append.batch.attributes).collect();
        let (kept, originals, latest, cleanups) = Default::default();
        let mut intake = Intake { config, work, next: self.head.end, kept, originals, latest, cleanups };
        let (mut notes, mut expectations) =
            (Vec::with_capacity(rows.len()), append.conditions.expectations.iter().peekable());
        while notes.len() < rows.len() {
            let first = notes.len();
            let expected = expectations.next_if(|expected| expected.first as usize <= first);
            let end = rows.len().min(first + expected.map_or(1, |expected| expected.count.max(1) as usize));
            let mut known = Vec::new();
            for (index, row) in (first as u32..).zip(&rows[first..end]) {
                known.push(intake.recall(row, index, &append.conditions)?);
            }
            // A retry of what was stored hears that, although the version has moved on.
            let expected = expected.filter(|_| known.iter().any(|(_, original)| original.is_none()));
            let current =
                expected.map(|_| intake.version(config.topic.owner(rows[first].attributes))).transpose()?;
            if let Some(current) =
                current.filter(|current| Some(*current) != expected.map(|expected| expected.version))
            {
                notes.resize(end, Note::Conflict(current));
                continue;
            }
            for (row, (identity, original)) in rows[first..end].iter().zip(known) {
                notes.push(match original.or_else(|| intake.originals.get(&identity?).copied()) {
                    Some(original) => Note::Duplicate(original),
                    None => Note::Stored(intake.keep(row, &append.batch.data[row.data.clone()], identity)?),
                });
            }
        }

        let Intake { kept, latest, cleanups, .. } = intake;
        let mut latest = Vec::from_iter(latest);
        latest.sort_unstable();
        latest.into_iter().for_each(|(key, number)| work.changes.save(key, &number));
        for (kind, items) in [CleanupKind::Superseded, CleanupKind::Deletions, CleanupKind::Identities]
            .into_iter()
            .zip(cleanups)
        {
            self.cleanup.add(kind, &items, work.time, &mut work.changes);
        }
        self.store(&kept.build(), work);
        Ok(notes)
    }
}

impl Intake<'_, '_> {
    /// Its identity, and the message that it repeats, where the topic deduplicates.
    fn recall(
        &self,
        row: &Row<'_>,
        index: u32,
        conditions: &Conditions,
    ) -> Result<(Option<Digest>, Option<Original>), StorageError> {
        let topic = &self.config.topic;
        if topic.deduplication_window_ms == 0 {
            return Ok((None, None));
        }
        let identity = topic.identity(row.attributes);
        let elsewhere = conditions.elsewhere.binary_search_by_key(&index, |(index, _)| *index);
        let original =
            match self.originals.get(&identity).or(elsewhere.ok().map(|at| &conditions.elsewhere[at].1)) {
                Some(original) => Some(*original),
                None => self.work.log.original(identity, topic, self.work.time)?,
            };
        Ok((Some(identity), original))
    }

    fn version(&self, owner: Owner<'_>) -> Result<u64, StorageError> {
        self.latest.get(&keys::version(owner)).copied().map_or_else(|| self.work.log.version(owner), Ok)
    }

    /// Gives its version, if it has one.
    fn keep(
        &mut self,
        row: &Row<'_>,
        data: &[u8],
        identity: Option<Digest>,
    ) -> Result<Option<u64>, StorageError> {
        let (topic, offset) = (&self.config.topic, self.next);
        let owner = topic.owner(row.attributes);
        self.next = offset.plus(1);
        let version = if topic.entity_streams { Some(self.version(owner)? + 1) } else { None };
        if let Some(version) = version {
            self.latest.insert(keys::version(owner), version);
            self.work.changes.save(keys::stream(owner).number(offset.0), &version);
            let (stamps, own) = Stamps::split(row.attributes);
            self.kept.push_parts(&Stamps { version: Some(version), ..stamps }.join(own), data);
        } else {
            self.kept.push_parts(row.attributes.encoded(), data);
        }
        if topic.compaction {
            let key = keys::newest(owner);
            let earlier = match self.latest.insert(key.clone(), offset.0) {
                None => self.work.log.0.load(&key)?,
                earlier => earlier,
            };
            self.cleanups[CleanupKind::Superseded as usize]
                .extend(earlier.map(|earlier| Item::Message(Offset(earlier))));
            self.cleanups[CleanupKind::Deletions as usize]
                .extend(data.is_empty().then_some(Item::Message(offset)));
        }
        if let Some(identity) = identity {
            let original =
                Original { partition: self.config.partition, offset, version, time: self.work.time };
            self.originals.insert(identity, original);
            self.work.changes.save(keys::identity(identity), &original);
            self.cleanups[CleanupKind::Identities as usize].push(Item::Identity(identity));
        }
        Ok(version)
    }
}
