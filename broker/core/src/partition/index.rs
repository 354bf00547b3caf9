//! Storing a batch in a topic that has an index: for deduplication, entity streams or compaction. A batch with
//! delayed messages comes this way too.
//!
//! The index is read once for the whole batch, in the order of its keys, which saves the store much of its searching.
//! It is then changed in memory, and written back.

use millrace_api::{
    Batch, BatchBuilder, Digest, Epoch, Format, Offset, Owner, Row, Stamps, TenantHash, Time,
    kafka::{self, RecordSet},
};
use serde::{Deserialize, Serialize};

use super::{
    Config, Log, Original, Partition, Work,
    cleanup::{CleanupKind, Item},
    keys,
};
use crate::{
    codec::format2,
    hash::HashMap,
    tables::{Key, StorageError},
};

/// What became of one message of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Note {
    /// The message was stored at the next free offset, with this version in an entity stream.
    Stored(Option<u64>),
    Duplicate(Original),
    /// The message's key is at this version, and not at the expected one.
    Conflict(u64),
    /// The message is held until this time.
    #[serde(with = "format2::variant")]
    Delayed(Time),
}

/// What a batch asks for, and what the leader has found out about it. Messages are named by their index in the batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions {
    /// Sorted by index. Each expectation covers messages of one key.
    pub expectations: Vec<Expectation>,
    /// The messages that a former partition of their key has stored already, sorted by index.
    pub elsewhere: Vec<(u32, Original)>,
    /// Whether the batch's data is encrypted. The batch is turned away unless this agrees with the topic's `erasure`.
    pub sealed: bool,
    /// The messages that name a due time, sorted by index.
    #[serde(with = "format2::field")]
    pub due: Vec<Due>,
    /// If the batch is part of a Kafka producer's batch: which of that batch's records it holds.
    #[serde(with = "format2::field")]
    pub records: Option<RecordSet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Due {
    pub index: u32,
    pub time: Time,
    /// The due time is yet to come, or a former partition of the key still has a message that must go first.
    pub must_wait: bool,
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
    owners: Vec<Owner<'a>>,
    /// Each message's identity. Empty unless the topic deduplicates.
    identities: Vec<Digest>,
    /// For each message, the original from before this batch, if it is a duplicate.
    earlier: Vec<Option<Original>>,
    /// The identities that this batch adds to the index.
    originals: HashMap<Digest, Original>,
    /// In entity streams, each key's last version.
    versions: PerKey,
    /// Under compaction, each key's newest offset.
    newest: PerKey,
    /// In entity streams, the row for each stored message.
    stream_rows: Vec<(Key, u64)>,
    cleanups: [Vec<Item>; 3],
}

/// The rows of an index that has one number for each key.
#[derive(Default)]
struct PerKey {
    /// For each message, the index of its key in `rows`.
    places: Vec<usize>,
    rows: Vec<(Key, Option<u64>)>,
    changed: Vec<bool>,
}

impl Partition {
    /// Stores the batch and updates the indexes. Without `conditions` nothing is deduplicated or delayed.
    pub(super) fn store_indexed(
        &mut self,
        batch: &Batch,
        conditions: Option<&Conditions>,
        config: &Config,
        work: &mut Work<'_>,
    ) -> Result<Vec<Note>, StorageError> {
        let rows: Vec<_> = Batch::rows(&batch.attributes).collect();
        let delays =
            conditions.map_or(Ok(Vec::new()), |conditions| delays(&rows, conditions, config, work))?;
        let mut intake = Intake::read(&rows, conditions, config, self.head.end, work)?;
        let mut expectations = conditions.iter().flat_map(|conditions| &conditions.expectations).peekable();
        let (mut notes, mut held) = (Vec::with_capacity(rows.len()), Vec::new());
        while notes.len() < rows.len() {
            let first = notes.len();
            let expected = expectations.next_if(|expected| expected.first as usize <= first);
            let end = rows.len().min(first + expected.map_or(1, |expected| expected.count.max(1) as usize));
            // A retry of stored messages is answered as a duplicate, although the key's version has moved on.
            if let Some(expected) =
                expected.filter(|_| (first..end).any(|index| intake.original(index).is_none()))
                && let current = intake.versions.get(first).unwrap_or(0)
                && current != expected.version
            {
                notes.resize(end, Note::Conflict(current));
                continue;
            }
            for (index, row) in (first..end).zip(&rows[first..end]) {
                notes.push(match (intake.original(index), delays.get(index).copied().flatten()) {
                    (Some(original), _) => Note::Duplicate(original),
                    (None, None) => Note::Stored(intake.keep(index, row)),
                    (None, Some(due)) => {
                        intake.remember(
                            index,
                            Offset(self.delayed.next_number() + held.len() as u64),
                            None,
                            Some(due),
                        );
                        held.push((
                            due,
                            batch.attributes.slice(row.place.clone()),
                            batch.data.slice(row.data.clone()),
                        ));
                        Note::Delayed(due)
                    }
                });
            }
        }

        let cleanups = intake.write_back();
        for (kind, items) in [CleanupKind::Superseded, CleanupKind::Deletions, CleanupKind::Identities]
            .into_iter()
            .zip(cleanups)
        {
            self.cleanup.add(kind, &items, work.time, &mut work.changes);
        }
        self.store(&stored_part(batch, &rows, &notes), work);
        if !held.is_empty() {
            self.delayed.hold(held, (&config.topic, Epoch(config.routes.epoch)), work)?;
        }
        Ok(notes)
    }
}

/// For each message, the time until which it is held, if any. A message whose time has passed is held too
/// while this partition has yet to release a message of the same tenant that is due no later.
fn delays(
    rows: &[Row<'_>],
    conditions: &Conditions,
    config: &Config,
    work: &Work<'_>,
) -> Result<Vec<Option<Time>>, StorageError> {
    let mut delays = vec![None; if conditions.due.is_empty() { 0 } else { rows.len() }];
    for &Due { index, time: due, must_wait } in &conditions.due {
        let Some((row, delay)) = rows.get(index as usize).zip(delays.get_mut(index as usize)) else {
            continue;
        };
        let first = || work.log.first_of_lane(TenantHash::of(config.topic.owner(row.attributes).tenant));
        *delay = (must_wait || first()?.is_some_and(|first| first.due <= due)).then_some(due);
    }
    Ok(delays)
}

/// The messages that were stored, each with its version if it has one.
fn stored_part(batch: &Batch, rows: &[Row<'_>], notes: &[Note]) -> Batch {
    let mut kept = BatchBuilder::with_room_like(batch);
    for (row, note) in rows.iter().zip(notes) {
        let data = &batch.data[row.data.clone()];
        match *note {
            Note::Stored(None) => kept.push_parts(row.attributes.encoded(), data),
            Note::Stored(version) => {
                let (stamps, own) = Stamps::split(row.attributes);
                kept.push_parts(&Stamps { version, ..stamps }.join(own), data);
            }
            Note::Duplicate(_) | Note::Conflict(_) | Note::Delayed(_) => {}
        }
    }
    kept.build()
}

impl<'a, 'w> Intake<'a, 'w> {
    fn read(
        rows: &[Row<'a>],
        conditions: Option<&Conditions>,
        config: &'a Config,
        next: Offset,
        work: &'a mut Work<'w>,
    ) -> Result<Self, StorageError> {
        let (topic, log) = (&config.topic, work.log);
        let only_if = |wanted: bool| rows.iter().filter(move |_| wanted);
        let owners = Vec::from_iter(only_if(topic.pins_keys()).map(|row| topic.owner(row.attributes)));
        let identities = only_if(topic.deduplication_window_ms > 0 && conditions.is_some())
            .map(|row| topic.identity(row.attributes));
        let identities = Vec::from_iter(identities);
        let mut earlier = log.originals(&identities, topic, work.time)?;
        for (index, original) in conditions.iter().flat_map(|conditions| &conditions.elsewhere) {
            earlier.get_mut(*index as usize).into_iter().for_each(|known| *known = Some(*original));
        }
        let index = |wanted, key: fn(Owner<'_>) -> Key| {
            if wanted { PerKey::read(&owners, key, log) } else { Ok(PerKey::default()) }
        };
        let (versions, newest) =
            (index(topic.entity_streams, keys::version)?, index(topic.compaction, keys::newest)?);
        let (originals, stream_rows, cleanups) = Default::default();
        Ok(Self {
            config,
            work,
            next,
            owners,
            identities,
            earlier,
            originals,
            versions,
            newest,
            stream_rows,
            cleanups,
        })
    }

    /// The original of the message at `index`, if that message is a duplicate.
    fn original(&self, index: usize) -> Option<Original> {
        self.originals.get(self.identities.get(index)?).copied().or(self.earlier[index])
    }

    /// Gives the message at `index` the next offset, and indexes it. Returns its version in an entity stream.
    fn keep(&mut self, index: usize, row: &Row<'_>) -> Option<u64> {
        let (topic, offset) = (&self.config.topic, self.next);
        self.next = offset.plus(1);
        let version = topic.entity_streams.then(|| self.versions.get(index).unwrap_or(0) + 1);
        if let Some(version) = version {
            self.versions.replace(index, version);
            self.stream_rows.push((keys::stream(self.owners[index]).number(offset.0), version));
        }
        if topic.compaction {
            let earlier = self.newest.replace(index, offset.0);
            self.cleanups[CleanupKind::Superseded as usize]
                .extend(earlier.map(|earlier| Item::Message(Offset(earlier))));
            // To Kafka, an empty value is a value like any other.
            let is_value = || self.work.format >= Format::V2 && row.attributes.get(kafka::EMPTY).is_some();
            let deletes = row.data.is_empty() && !is_value();
            self.cleanups[CleanupKind::Deletions as usize].extend(deletes.then_some(Item::Message(offset)));
        }
        self.remember(index, offset, version, None);
        version
    }

    /// Records the identity of the message at `index`, so that later messages with that identity are duplicates.
    fn remember(&mut self, index: usize, offset: Offset, version: Option<u64>, deliver_at: Option<Time>) {
        if let Some(&identity) = self.identities.get(index) {
            let original = Original {
                partition: self.config.partition,
                offset,
                version,
                time: self.work.time,
                deliver_at,
            };
            self.originals.insert(identity, original);
            self.cleanups[CleanupKind::Identities as usize].push(Item::Identity(identity));
        }
    }

    /// Writes the changed index rows, and returns the new items for the cleanup queue, by `CleanupKind`.
    fn write_back(self) -> [Vec<Item>; 3] {
        let Self { work, originals, versions, newest, mut stream_rows, cleanups, .. } = self;
        for item in &cleanups[CleanupKind::Identities as usize] {
            if let Item::Identity(identity) = item {
                work.changes.save(keys::identity(*identity), &originals[identity]);
            }
        }
        stream_rows.extend(versions.changes().chain(newest.changes()));
        stream_rows.sort_unstable();
        stream_rows.into_iter().for_each(|(key, number)| work.changes.save(key, &number));
        cleanups
    }
}

impl PerKey {
    fn read<'a>(owners: &[Owner<'a>], key: fn(Owner<'_>) -> Key, log: Log<'_>) -> Result<Self, StorageError> {
        let (mut known, mut keys) =
            (HashMap::with_capacity_and_hasher(owners.len(), Default::default()), Vec::new());
        let place = |owner: &Owner<'a>| {
            *known.entry((owner.tenant, owner.key)).or_insert_with(|| {
                keys.push(key(*owner));
                keys.len() - 1
            })
        };
        let places = owners.iter().map(place).collect();
        let numbers = log.0.load_each(&keys)?;
        Ok(Self { places, changed: vec![false; keys.len()], rows: keys.into_iter().zip(numbers).collect() })
    }

    /// The version or offset that the index has for the key of the message at `index`.
    fn get(&self, index: usize) -> Option<u64> {
        self.rows[*self.places.get(index)?].1
    }

    fn replace(&mut self, index: usize, number: u64) -> Option<u64> {
        self.changed[self.places[index]] = true;
        self.rows[self.places[index]].1.replace(number)
    }

    fn changes(self) -> impl Iterator<Item = (Key, u64)> {
        let changed = self.rows.into_iter().zip(self.changed).filter(|(_, is_changed)| *is_changed);
        changed.filter_map(|((key, number), _)| Some((key, number?)))
    }
}
