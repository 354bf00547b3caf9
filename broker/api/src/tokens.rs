//! Receipts and cursors: opaque text that callers hand back.
//!
//! Each is URL-safe base64 of a letter for its kind and version, some numbers, and a checksum that
//! catches text that was cut or mistyped.

use std::{collections::BTreeMap, fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Epoch, Error, ErrorKind, MemberId, Offset, PartitionId, SubscriptionId, TenantHash, Time, TopicId,
    excerpt, proto::broker::Origin, varint,
};

const RECEIPT: u8 = b'r';
const CURSOR: u8 = b'c';
const NEWEST_CURSOR: u8 = b'n';
const TENANT_CURSOR: u8 = b't';
const SEARCH_CURSOR: u8 = b's';
const DELAYED_CURSOR: u8 = b'y';
const MAX_LENGTH: usize = 128 * 1024;

/// Names one lease, in order to settle or extend it. Any broker accepts it, and it can be kept as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    #[doc(hidden)]
    pub subscription: SubscriptionId,
    pub partition: PartitionId,
    pub offset: Offset,
    /// How many times the message had gone out, this one included.
    #[doc(hidden)]
    pub handout: u32,
    #[doc(hidden)]
    pub member: MemberId,
}

/// A reader's place in every partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    #[doc(hidden)]
    pub topic: TopicId,
    /// Messages of later epochs wait until all of this one have been read.
    #[doc(hidden)]
    pub epoch: Epoch,
    #[doc(hidden)]
    pub next: BTreeMap<PartitionId, Offset>,
    /// Set if the reader goes from the newest message back to this time. `next` then ends what is left to read.
    #[doc(hidden)]
    pub back_to: Option<Time>,
}

/// Where a page of a subscription's tenants ended. Parse it from the page's `cursor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantCursor {
    #[doc(hidden)]
    pub backlog: u64,
    #[doc(hidden)]
    pub tenant: TenantHash,
}

/// How far the search for a message has come. Parse it from an explanation's `cursor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SearchCursor {
    /// How many areas have been searched.
    #[doc(hidden)]
    pub area: usize,
    #[doc(hidden)]
    pub partition: PartitionId,
    #[doc(hidden)]
    pub from: u64,
}

/// A place in the list of a topic's delayed messages.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DelayedCursor {
    #[doc(hidden)]
    pub partition: PartitionId,
    #[doc(hidden)]
    pub from: Vec<u8>,
}

/// Names a dead letter, as in `d2-17`, or a failing message, as in `f2-4031`. People type these, so
/// they are plain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FailureId {
    /// Whether the id names a failing message, and not a dead letter.
    pub failing: bool,
    pub partition: PartitionId,
    /// A dead letter's number, or a failing message's offset.
    pub number: u64,
}

impl Cursor {
    /// The same place in `topic`, which may have been restored from the cursor's own.
    #[doc(hidden)]
    pub fn in_topic<'a>(
        &self,
        topic: TopicId,
        origins: impl IntoIterator<Item = &'a Origin>,
    ) -> Result<Self, Error> {
        if self.topic == topic {
            return Ok(self.clone());
        }
        let Some(origin) = origins.into_iter().find(|origin| origin.topic == self.topic.0) else {
            return Err(Error::invalid(
                "the cursor belongs to another topic, or to an earlier one of this name",
            ));
        };
        let end = |partition: &PartitionId| origin.ends.get(&partition.0).copied().unwrap_or(0);
        if self.next.iter().any(|(partition, next)| next.0 > end(partition)) {
            return Err(ErrorKind::Gone.because(
                "the topic was restored from a backup that ends before the cursor: read from earliest, latest or a time",
            ));
        }
        Ok(Self { topic, epoch: self.epoch.min(Epoch(origin.epoch)), ..self.clone() })
    }
}

impl FailureId {
    #[doc(hidden)]
    pub fn of_kind(self, failing: bool) -> Result<Self, Error> {
        let kind = |failing| if failing { "a failing message" } else { "a dead letter" };
        if self.failing == failing {
            Ok(self)
        } else {
            Err(Error::invalid(format!("{self} names {}, not {}", kind(self.failing), kind(failing))))
        }
    }
}

impl fmt::Display for FailureId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}-{}", if self.failing { 'f' } else { 'd' }, self.partition, self.number)
    }
}

impl FromStr for FailureId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (partition, number) = text.strip_prefix(['d', 'f'])?.split_once('-')?;
            let number = number.parse().ok().filter(|number| *number < u64::MAX)?;
            Some(Self {
                failing: text.starts_with('f'),
                partition: PartitionId(partition.parse().ok()?),
                number,
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "{:?} is not an id from a list of dead letters or failing messages, such as d0-17 or f0-17",
                excerpt(text)
            ))
        })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { subscription, partition, offset, handout, member } = *self;
        f.write_str(&encode(
            RECEIPT,
            [subscription.0, partition.0.into(), offset.0, handout.into(), member.0],
        ))
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let [subscription, partition, offset, handout, member] =
                decode(RECEIPT, text)?.try_into().ok()?;
            Some(Self {
                subscription: SubscriptionId(subscription),
                partition: PartitionId(partition.try_into().ok()?),
                offset: Offset(offset),
                handout: handout.try_into().ok()?,
                member: MemberId(member),
            })
        };
        parse().ok_or_else(|| Error::invalid(format!("{:?} is not a receipt", excerpt(text))))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = self.next.iter().flat_map(|(partition, offset)| [partition.0.into(), offset.0]);
        let (kind, bound) = self.back_to.map_or((CURSOR, self.epoch.0), |time| (NEWEST_CURSOR, time.0));
        f.write_str(&encode(kind, [self.topic.0, bound].into_iter().chain(places)))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let forward = decode(CURSOR, text).map(|numbers| (numbers, false));
            let (numbers, goes_back) = forward.or_else(|| Some((decode(NEWEST_CURSOR, text)?, true)))?;
            let ([[topic, bound], places @ ..], []) = numbers.as_chunks() else { return None };
            let place = |&[partition, offset]: &[u64; 2]| {
                Some((PartitionId(partition.try_into().ok()?), Offset(offset)))
            };
            let next = places.iter().map(place).collect::<Option<_>>()?;
            let (epoch, back_to) = if goes_back { (0, Some(Time(*bound))) } else { (*bound, None) };
            Some(Self { topic: TopicId(*topic), epoch: Epoch(epoch), next, back_to })
        };
        parse().ok_or_else(|| Error::invalid(format!("{:?} is not a cursor", excerpt(text))))
    }
}

impl fmt::Display for DelayedCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from = self.from.iter().copied().map(u64::from);
        f.write_str(&encode(DELAYED_CURSOR, [self.partition.0.into()].into_iter().chain(from)))
    }
}

impl FromStr for DelayedCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let numbers = decode(DELAYED_CURSOR, text)?;
            let (partition, from) = numbers.split_first()?;
            let from = from.iter().map(|byte| u8::try_from(*byte).ok()).collect::<Option<_>>()?;
            Some(Self { partition: PartitionId((*partition).try_into().ok()?), from })
        };
        parse()
            .ok_or_else(|| Error::invalid(format!("{:?} is not a cursor of delayed messages", excerpt(text))))
    }
}

impl fmt::Display for TenantCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode(TENANT_CURSOR, [self.backlog, self.tenant.0]))
    }
}

impl FromStr for TenantCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match decode(TENANT_CURSOR, text).as_deref() {
            Some(&[backlog, tenant]) => Ok(Self { backlog, tenant: TenantHash(tenant) }),
            _ => Err(Error::invalid(format!("{:?} is not a cursor of tenants", excerpt(text)))),
        }
    }
}

impl fmt::Display for SearchCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&encode(SEARCH_CURSOR, [self.area as u64, self.partition.0.into(), self.from]))
    }
}

impl FromStr for SearchCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let [area, partition, from] = decode(SEARCH_CURSOR, text)?.try_into().ok()?;
            Some(Self {
                area: area.try_into().ok()?,
                partition: PartitionId(partition.try_into().ok()?),
                from,
            })
        };
        parse().ok_or_else(|| Error::invalid(format!("{:?} is not the cursor of a search", excerpt(text))))
    }
}

fn encode(kind: u8, numbers: impl IntoIterator<Item = u64>) -> String {
    let mut bytes = vec![kind];
    numbers.into_iter().for_each(|number| varint::put(&mut bytes, number));
    bytes.extend(checksum(&bytes));
    URL_SAFE_NO_PAD.encode(bytes)
}

fn decode(kind: u8, text: &str) -> Option<Vec<u64>> {
    let bytes = URL_SAFE_NO_PAD.decode(Some(text).filter(|text| text.len() <= MAX_LENGTH)?).ok()?;
    let (body, sum) = bytes.split_last_chunk()?;
    let mut rest = body.strip_prefix(&[kind]).filter(|_| checksum(body) == *sum)?;
    let mut numbers = Vec::new();
    while !rest.is_empty() {
        numbers.push(varint::take(&mut rest)?);
    }
    Some(numbers)
}

fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_receipt_reads_back_whole_or_not_at_all(numbers: (u64, u32, u64, u32, u64), cut in 1..8usize) {
            let receipt = Receipt {
                subscription: SubscriptionId(numbers.0),
                partition: PartitionId(numbers.1),
                offset: Offset(numbers.2),
                handout: numbers.3,
                member: MemberId(numbers.4),
            };
            let text = receipt.to_string();
            prop_assert_eq!(text.parse(), Ok(receipt));
            prop_assert!(text[..text.len() - cut].parse::<Receipt>().is_err());
            prop_assert!(text.parse::<Cursor>().is_err());
        }

        #[test]
        fn a_cursor_reads_back(topic: u64, epoch: u64, next: BTreeMap<u32, u64>, back_to: Option<u64>) {
            let next = next.into_iter().map(|(p, o)| (PartitionId(p), Offset(o))).collect();
            let (epoch, back_to) = (Epoch(back_to.map_or(epoch, |_| 0)), back_to.map(Time));
            let cursor = Cursor { topic: TopicId(topic), epoch, next, back_to };
            prop_assert_eq!(cursor.to_string().parse(), Ok(cursor));
        }
    }
}
