//! The calls that are served, and where their requests have lengths.
//!
//! `kafka-protocol` allocates by the length that a list claims. So a request is walked first, without allocating,
//! and decoded only if every element is there.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::messages::ApiKey;

use self::Field::{Blob, Fixed, From, List, Plain, Text, Until};

/// The most elements that all the lists of one request may have together.
const ELEMENTS: usize = 50_000;

pub struct Call {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub layout: &'static [Field],
}

pub enum Field {
    /// Numbers, flags and ids of so many bytes.
    Fixed(usize),
    Text,
    Blob,
    /// Of structures.
    List(&'static [Field]),
    /// A list of single values.
    Plain(&'static Field),
    /// In this version and later ones.
    From(i16, &'static Field),
    /// In this version and earlier ones.
    Until(i16, &'static Field),
}

const NUMBERS: Field = Plain(&Fixed(4));
const TEXTS: Field = Plain(&Text);
const ACKNOWLEDGED: Field = List(&[Fixed(16), List(&[Fixed(4), List(&[Fixed(16), Plain(&Fixed(1))])])]);

const fn call(key: ApiKey, versions: RangeInclusive<i16>, layout: &'static [Field]) -> Call {
    Call { key, versions, layout }
}

#[rustfmt::skip]
pub const CALLS: &[Call] = &[
    call(ApiKey::Produce, 3..=11, &[Text, Fixed(6), List(&[Text, List(&[Fixed(4), Blob])])]),
    call(ApiKey::Fetch, 4..=12, &[
        Fixed(17), From(7, &Fixed(8)),
        List(&[Text, List(&[Fixed(16), From(5, &Fixed(8)), From(9, &Fixed(4)), From(12, &Fixed(4))])]),
        From(7, &List(&[Text, NUMBERS])), From(11, &Text),
    ]),
    call(ApiKey::ListOffsets, 1..=6, &[Fixed(4), From(2, &Fixed(1)), List(&[Text, List(&[Fixed(12), From(4, &Fixed(4))])])]),
    call(ApiKey::Metadata, 0..=12, &[
        List(&[From(10, &Fixed(16)), Text]), From(4, &Fixed(1)), From(8, &Until(10, &Fixed(1))), From(8, &Fixed(1)),
    ]),
    call(ApiKey::OffsetCommit, 2..=8, &[
        Text, Fixed(4), Text, From(7, &Text), Until(4, &Fixed(8)),
        List(&[Text, List(&[Fixed(12), From(6, &Fixed(4)), Text])]),
    ]),
    call(ApiKey::OffsetFetch, 1..=7, &[Text, List(&[Text, NUMBERS]), From(7, &Fixed(1))]),
    call(ApiKey::FindCoordinator, 0..=4, &[Until(3, &Text), From(1, &Fixed(1)), From(4, &TEXTS)]),
    call(ApiKey::JoinGroup, 0..=9, &[
        Text, Fixed(4), From(1, &Fixed(4)), Text, From(5, &Text), Text, List(&[Text, Blob]), From(8, &Text),
    ]),
    call(ApiKey::Heartbeat, 0..=4, &[Text, Fixed(4), Text, From(3, &Text)]),
    call(ApiKey::LeaveGroup, 0..=5, &[Text, Until(2, &Text), From(3, &List(&[Text, Text, From(5, &Text)]))]),
    call(ApiKey::SyncGroup, 0..=5, &[
        Text, Fixed(4), Text, From(3, &Text), From(5, &Text), From(5, &Text), List(&[Text, Blob]),
    ]),
    call(ApiKey::DescribeGroups, 0..=5, &[TEXTS, From(3, &Fixed(1))]),
    call(ApiKey::ListGroups, 0..=5, &[From(4, &TEXTS), From(5, &TEXTS)]),
    call(ApiKey::SaslHandshake, 0..=1, &[Text]),
    call(ApiKey::ApiVersions, 0..=4, &[From(3, &Text), From(3, &Text)]),
    call(ApiKey::CreateTopics, 2..=7, &[
        List(&[Text, Fixed(6), List(&[Fixed(4), NUMBERS]), List(&[Text, Text])]), Fixed(5),
    ]),
    call(ApiKey::DeleteTopics, 1..=5, &[TEXTS, Fixed(4)]),
    call(ApiKey::InitProducerId, 0..=4, &[Text, Fixed(4), From(3, &Fixed(10))]),
    call(ApiKey::DescribeConfigs, 1..=4, &[List(&[Fixed(1), Text, TEXTS]), Fixed(1), From(3, &Fixed(1))]),
    call(ApiKey::SaslAuthenticate, 0..=2, &[Blob]),
    call(ApiKey::CreatePartitions, 0..=3, &[List(&[Text, Fixed(4), List(&[NUMBERS])]), Fixed(5)]),
    call(ApiKey::DeleteGroups, 0..=2, &[TEXTS]),
    call(ApiKey::DescribeCluster, 0..=1, &[Fixed(1), From(1, &Fixed(1))]),
    call(ApiKey::ShareGroupHeartbeat, 1..=1, &[Text, Text, Fixed(4), Text, TEXTS]),
    call(ApiKey::ShareFetch, 1..=2, &[
        Text, Text, Fixed(24), From(2, &Fixed(2)), ACKNOWLEDGED, List(&[Fixed(16), NUMBERS]),
    ]),
    call(ApiKey::ShareAcknowledge, 1..=2, &[Text, Text, Fixed(4), From(2, &Fixed(1)), ACKNOWLEDGED]),
];

/// Each step gives `None` if the request ends too soon or has too many elements.
pub struct Walk<'a> {
    pub rest: &'a [u8],
    pub elements: usize,
    version: i16,
    /// Lengths are varints, and each structure ends with tagged fields.
    is_flexible: bool,
}

impl<'a> Walk<'a> {
    pub fn new(rest: &'a [u8], version: i16, is_flexible: bool) -> Self {
        Self { rest, elements: 0, version, is_flexible }
    }

    /// The client's id has a fixed-size length in every version.
    pub fn header(&mut self) -> Option<()> {
        self.skip(8)?;
        let client_id = self.rest.try_get_i16().ok()?;
        self.skip(client_id.max(0) as usize)?;
        self.structure(&[])
    }

    pub fn structure(&mut self, fields: &[Field]) -> Option<()> {
        fields.iter().try_for_each(|field| self.field(field))?;
        let tagged = if self.is_flexible { self.varint()? } else { 0 };
        self.repeat(tagged, |walk| {
            walk.varint().and_then(|_tag| walk.varint()).and_then(|size| walk.skip(size))
        })
    }

    pub fn field(&mut self, field: &Field) -> Option<()> {
        match *field {
            Fixed(size) => self.skip(size),
            Text => self.length(2).and_then(|length| self.skip(length)),
            Blob => self.length(4).and_then(|length| self.skip(length)),
            List(fields) => {
                self.length(4).and_then(|count| self.repeat(count, |walk| walk.structure(fields)))
            }
            Plain(field) => self.length(4).and_then(|count| self.repeat(count, |walk| walk.field(field))),
            From(first, field) if self.version >= first => self.field(field),
            Until(last, field) if self.version <= last => self.field(field),
            From(..) | Until(..) => Some(()),
        }
    }

    fn repeat(&mut self, count: usize, element: impl Fn(&mut Self) -> Option<()>) -> Option<()> {
        self.elements = self.elements.checked_add(count).filter(|all| *all <= ELEMENTS)?;
        (0..count).try_for_each(|_| element(self))
    }

    /// Null counts as empty.
    fn length(&mut self, size: usize) -> Option<usize> {
        match size {
            _ if self.is_flexible => Some(self.varint()?.saturating_sub(1)),
            2 => Some(self.rest.try_get_i16().ok()?.max(0) as usize),
            _ => Some(self.rest.try_get_i32().ok()?.max(0) as usize),
        }
    }

    /// The library stops after five bytes, and would see other fields than this walk after a longer one.
    fn varint(&mut self) -> Option<usize> {
        let before = self.rest.len();
        let value = u32::try_from(prost::encoding::decode_varint(&mut self.rest).ok()?).ok()?;
        (before - self.rest.len() <= 5).then_some(value as usize)
    }

    fn skip(&mut self, size: usize) -> Option<()> {
        self.rest.split_off(..size).map(drop)
    }
}
