//! The keys of a partition's rows. They are part of the stored format.

use millrace_api::{Digest, Offset, Owner, PartitionId, ProducerId, SubscriptionId, TopicId};

use super::cleanup::CleanupKind;
use crate::tables::Key;

/// The rows that a backup or a restore treats in a way of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Chunk,
    DeadLetter,
    DelayedMessage,
    Copies,
    Producer,
    Other,
}

impl Kind {
    pub fn of(key: &[u8]) -> Self {
        match key {
            [b'x', ..] => Self::Chunk,
            [b'y', b'm', ..] => Self::DelayedMessage,
            [b'r', ..] => Self::Copies,
            [b'p' | b'n' | b'q', ..] => Self::Producer,
            _ if matches!(split_subscription(key), Some((_, [b'd', ..]))) => Self::DeadLetter,
            _ => Self::Other,
        }
    }
}

/// The lowest key of a partition's rows. Lower keys belong to Raft.
pub fn first() -> Key {
    Key::new(b'a')
}

pub fn config() -> Key {
    Key::new(b'c')
}

pub fn head() -> Key {
    Key::new(b'h')
}

pub fn markers() -> Key {
    Key::new(b'm')
}

pub fn gone() -> Key {
    Key::new(b'g')
}

pub fn producers() -> Key {
    Key::new(b'p')
}

pub fn producer(id: ProducerId) -> Key {
    producers().bytes(&id.0)
}

pub fn chunks() -> Key {
    Key::new(b'x')
}

/// A chunk is keyed by its last offset, so that a forward seek from any of its offsets lands on it. It has a
/// row in every table.
pub fn chunk(last: Offset) -> Key {
    chunks().number(last.0)
}

/// The prefix of all of a subscription's rows, in every table.
pub fn subscription(id: SubscriptionId) -> Key {
    Key::new(b's').number(id.0)
}

/// The subscription that a row belongs to, and the rest of its key.
pub fn split_subscription(key: &[u8]) -> Option<(SubscriptionId, &[u8])> {
    let (id, rest) = key.strip_prefix(b"s")?.split_first_chunk()?;
    Some((SubscriptionId(u64::from_be_bytes(*id)), rest))
}

pub fn tally(id: SubscriptionId) -> Key {
    subscription(id).bytes(b"t")
}

pub fn settled(id: SubscriptionId) -> Key {
    subscription(id).bytes(b"s")
}

pub fn first_leases(id: SubscriptionId) -> Key {
    subscription(id).bytes(b"f")
}

pub fn tries(id: SubscriptionId) -> Key {
    subscription(id).bytes(b"l")
}

/// A dead letter has a row in every table, under its number.
pub fn dead_letters(id: SubscriptionId) -> Key {
    subscription(id).bytes(b"d")
}

/// The numbers of the dead letters in `source` that have been copied here.
pub fn redriven(id: SubscriptionId, source: PartitionId) -> Key {
    subscription(id).bytes(b"r").number(source.0.into())
}

/// The prefix of the runs of redriven copies. Each run is keyed by its first offset.
pub fn copies() -> Key {
    Key::new(b'r')
}

/// What became of each message of the producer's last batch.
pub fn notes(id: ProducerId) -> Key {
    Key::new(b'n').bytes(&id.0)
}

pub fn cleanup_queue() -> Key {
    Key::new(b'a')
}

pub fn cleanup_row(kind: CleanupKind, number: u64) -> Key {
    Key::new(b'b').bytes(&[kind as u8]).number(number)
}

/// The deduplication index's entry for one message.
pub fn identity(identity: Digest) -> Key {
    Key::new(b'd').bytes(&identity.0)
}

/// In entity streams, the key's last version.
pub fn version(owner: Owner<'_>) -> Key {
    of_owner(b'v', owner)
}

/// In entity streams, the version of each of the key's messages, under its offset.
pub fn stream(owner: Owner<'_>) -> Key {
    of_owner(b'e', owner)
}

/// Under compaction, the offset of the key's newest message.
pub fn newest(owner: Owner<'_>) -> Key {
    of_owner(b'w', owner)
}

/// In the key store, the prefix of the records of dropped keys. They are keyed by the period of the drop, and
/// then by the key's fingerprint.
pub fn dropped_keys() -> Key {
    Key::new(b'j')
}

/// In the key store, the prefix of the erasure keys.
pub fn data_keys() -> Key {
    Key::new(b'k')
}

pub fn data_key(topic: TopicId, subject: Digest) -> Key {
    data_keys().number(topic.0).bytes(b"s").bytes(&subject.0)
}

pub fn erasures() -> Key {
    Key::new(b'f')
}

/// From format 2 on: the offsets that a subscription has settled without getting them.
pub fn passed(id: SubscriptionId, letter: u8) -> Key {
    subscription(id).bytes(&[b'p', letter])
}

/// From format 2 on: the unmatched messages that a Queue keeps.
pub fn kept(letter: u8) -> Key {
    Key::new(b'u').bytes(&[letter])
}

pub fn arrival(number: u64) -> Key {
    kept(b'a').number(number)
}

/// From format 2 on: the corrections of stored times that lay in the future.
pub fn ceilings() -> Key {
    Key::new(b't')
}

/// From format 2 on: delayed messages.
pub fn delayed(letter: u8) -> Key {
    Key::new(b'y').bytes(&[letter])
}

/// From format 2 on: how far a restore has come.
pub fn imported() -> Key {
    Key::new(b'i')
}

/// From format 2 on: which records of a Kafka producer's last batches are stored.
pub fn sequences(id: ProducerId) -> Key {
    Key::new(b'q').bytes(&id.0)
}

/// From format 2 on: the last commit of an undeclared Kafka group.
pub fn group(name: &str) -> Key {
    Key::new(b'o').bytes(name.as_bytes())
}

/// From format 2 on: the last commit of a subscription's Kafka group.
pub fn committed(id: SubscriptionId) -> Key {
    subscription(id).bytes(b"o")
}

fn of_owner(letter: u8, owner: Owner<'_>) -> Key {
    let part = |key: Key, text: &str| key.bytes(&(text.len() as u32).to_be_bytes()).bytes(text.as_bytes());
    [owner.tenant, owner.key.unwrap_or_default()].into_iter().fold(Key::new(letter), part)
}
