//! What brokers and Kafka listeners must agree on: names, and the attributes that keep a Kafka record as it was sent.

use crate::{
    Attributes, Error, Name, Result, Time, excerpt,
    proto::admin::{SubscriptionConfig, TopicConfig},
};

/// The record's timestamp, in milliseconds. Every message that came as a Kafka record has it.
pub const TIMESTAMP: &str = "kafkatimestamp";
/// The record's headers, as JSON.
pub const HEADERS: &str = "kafkaheaders";
/// The record's key in base64, if the key attribute cannot hold it; or `false` for a record without a key.
pub const KEY: &str = "kafkakey";
/// The record's value is empty, and not null.
pub const EMPTY: &str = "kafkaempty";

/// Between the namespace and the name of another namespace's topic.
pub const SEPARATOR: &str = "__";
const NAME_BYTES: usize = 249;
const GROUP_BYTES: usize = 512;

/// A message's timestamp, to a Kafka consumer.
pub fn timestamp(attributes: Attributes<'_>, stored_at: Time) -> i64 {
    attributes.get(TIMESTAMP).and_then(|text| text.parse().ok()).unwrap_or(stored_at.0 as i64)
}

pub fn check_topic_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) && name != "." && name != ".." {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{:?} is not a Kafka topic's name: use up to {NAME_BYTES} of a-z, A-Z, 0-9, '.', '_' and '-'",
        excerpt(name)
    )))
}

pub fn check_group_id(id: &str) -> Result<()> {
    if (1..=GROUP_BYTES).contains(&id.len()) {
        return Ok(());
    }
    Err(Error::invalid(format!("a Kafka group's id has from 1 to {GROUP_BYTES} bytes")))
}

impl TopicConfig {
    /// The name by which Kafka's clients in its own namespace know the topic called `name`.
    pub fn kafka_name_of<'a>(&'a self, name: &'a Name) -> &'a str {
        if self.kafka_name.is_empty() { &name.name } else { &self.kafka_name }
    }
}

impl SubscriptionConfig {
    /// The id of the Kafka group that the subscription called `name` stands for.
    pub fn kafka_group_of<'a>(&'a self, name: &'a Name) -> &'a str {
        if self.kafka_group.is_empty() { &name.name } else { &self.kafka_group }
    }
}

/// A set of the records of one batch, by their indexes.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RecordSet(pub Vec<u8>);

impl RecordSet {
    /// The most records that a batch may have.
    pub const CAPACITY: usize = 1 << 17;

    /// The first `count` records.
    pub fn first(count: usize) -> Self {
        let mut all = Self(vec![u8::MAX; count / 8]);
        (count / 8 * 8..count).for_each(|index| all.insert(index));
        all
    }

    pub fn insert(&mut self, index: usize) {
        if self.0.len() <= index / 8 {
            self.0.resize(index / 8 + 1, 0);
        }
        self.0[index / 8] |= 1 << (index % 8);
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / 8).is_some_and(|byte| byte & (1 << (index % 8)) != 0)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many records both have.
    pub fn overlap(&self, other: &Self) -> usize {
        self.0.iter().zip(&other.0).map(|(own, other)| (own & other).count_ones() as usize).sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

/// Whether one sequence number of a Kafka producer comes before another. They begin again at 0 after 2³¹ - 1.
pub fn precedes(one: u32, other: u32) -> bool {
    (1..1 << 30).contains(&(other.wrapping_sub(one) & i32::MAX as u32))
}

/// The partition that Kafka's Java client gives a key: by MurmurHash2, with that client's seed.
pub fn partition_of(key: &[u8], partitions: usize) -> Option<usize> {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) as usize & i32::MAX as usize).checked_rem(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_where_kafkas_java_client_puts_them() {
        // The hashes are those of that client's own tests.
        for (key, hash) in [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)] {
            assert_eq!(partition_of(key.as_bytes(), 1000), Some((hash & i32::MAX) as usize % 1000));
        }
    }

    #[test]
    fn sequence_numbers_wrap() {
        assert!(precedes(1, 2) && precedes(i32::MAX as u32, 0));
        assert!(!precedes(2, 2) && !precedes(2, 1) && !precedes(0, i32::MAX as u32));
    }
}
