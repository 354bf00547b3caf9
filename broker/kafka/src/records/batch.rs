//! Version 2 of Kafka's batch of records.

use std::borrow::Cow;

use bytes::{Buf, BufMut, Bytes};
use millrace_api::{Error, ErrorKind, Result, kafka::RecordSet};
use prost::encoding::{decode_varint, encode_varint};

use super::compression;
use crate::errors::NO_TRANSACTIONS;

const HEADER_BYTES: usize = 61;
/// A batch's length counts the bytes from this position on.
const COUNTED_FROM: usize = 12;
/// Its checksum covers the bytes from this position on.
const CHECKED_FROM: usize = 21;
const MAGIC_AT: usize = 16;
const MAGIC: u8 = 2;
// Among a batch's flags.
const CODEC: i16 = 0x07;
const TRANSACTIONAL_OR_CONTROL: i16 = 0x30;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
}

pub type Header<'a> = (Cow<'a, str>, Option<Cow<'a, [u8]>>);

/// An idempotent producer, and the place of a batch among those that it sends to one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub id: i64,
    pub epoch: i16,
    pub sequence: u32,
}

/// A batch of which only the header has been read.
pub struct RawBatch {
    pub sender: Option<Sender>,
    pub count: usize,
    flags: i16,
    first_timestamp: i64,
    bytes: Bytes,
}

impl RawBatch {
    pub fn parse(bytes: Bytes) -> Result<Self> {
        if bytes.get(MAGIC_AT).is_some_and(|magic| *magic != MAGIC) {
            return Err(ErrorKind::Unsupported.because("the records are in a format from before Kafka 0.11"));
        }
        let mut header = bytes.get(CHECKED_FROM..HEADER_BYTES).ok_or_else(malformed)?;
        let (flags, _last_offset, first_timestamp, _latest) =
            (header.get_i16(), header.get_i32(), header.get_i64(), header.get_i64());
        let (id, epoch, sequence, count) =
            (header.get_i64(), header.get_i16(), header.get_i32(), header.get_u32() as usize);
        let sender =
            u32::try_from(sequence).ok().filter(|_| id >= 0).map(|sequence| Sender { id, epoch, sequence });
        Ok(Self { sender, count, flags, first_timestamp, bytes })
    }

    /// Whether it is as long as it says, and has its checksum.
    pub fn is_intact(&self) -> bool {
        let number_before = |place: usize| (&self.bytes[place - 4..]).get_u32();
        number_before(COUNTED_FROM) as usize == self.bytes.len() - COUNTED_FROM
            && number_before(CHECKED_FROM) == crc32c::crc32c(&self.bytes[CHECKED_FROM..])
    }

    pub fn is_compressed(&self) -> bool {
        self.flags & CODEC != 0
    }

    /// Fails if the records have more than `limit` bytes once they are unpacked.
    pub fn for_each(
        &self,
        limit: usize,
        mut visit: impl FnMut(usize, &Record<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.flags & TRANSACTIONAL_OR_CONTROL != 0 {
            return Err(Error::invalid(NO_TRANSACTIONS));
        }
        if self.count > RecordSet::CAPACITY {
            return Err(ErrorKind::TooLarge
                .because(format!("a batch may have up to {} records", RecordSet::CAPACITY)));
        }
        let packed = &self.bytes[HEADER_BYTES..];
        let unpacked = self
            .is_compressed()
            .then(|| compression::unpack(self.flags & CODEC, packed, limit))
            .transpose()?;
        let (mut rest, mut record) = (unpacked.as_deref().unwrap_or(packed), Record::default());
        if rest.len() > limit {
            return Err(compression::too_large(limit));
        }
        for index in 0..self.count {
            record.read(&mut rest, self.first_timestamp).ok_or_else(malformed)?;
            visit(index, &record).map_err(|error| error.about(format_args!("record {index}")))?;
        }
        if self.count > 0 && rest.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}

impl<'a> Record<'a> {
    /// More would not fit in a message's attributes.
    const HEADERS: i64 = 4096;

    fn read(&mut self, batch: &mut &'a [u8], first_timestamp: i64) -> Option<()> {
        let rest = &mut take_bytes(batch)??.get(1..)?;
        self.timestamp = first_timestamp.wrapping_add(take_number(rest)?);
        let _offset = take_number(rest)?;
        (self.key, self.value) = (take_bytes(rest)?, take_bytes(rest)?);
        self.headers.clear();
        for _ in 0..take_number(rest).filter(|count| (0..=Self::HEADERS).contains(count))? {
            self.headers
                .push((str::from_utf8(take_bytes(rest)??).ok()?.into(), take_bytes(rest)?.map(Cow::from)));
        }
        rest.is_empty().then_some(())
    }
}

/// Makes the batches of one partition, from records of rising offsets.
#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    open: Option<Open>,
    record: Vec<u8>,
}

struct Open {
    start: usize,
    /// The first and the last.
    offsets: [u64; 2],
    /// The first record's, and the highest.
    timestamps: [i64; 2],
    count: u32,
}

impl Writer {
    /// Gives false, and adds nothing, if the batches would grow beyond `limit`.
    pub fn push(&mut self, offset: u64, record: &Record<'_>, limit: usize) -> bool {
        if self.open.as_ref().is_some_and(|open| offset - open.offsets[0] > i32::MAX as u64) {
            self.close();
        }
        let (first_offset, first_timestamp) = self
            .open
            .as_ref()
            .map_or((offset, record.timestamp), |open| (open.offsets[0], open.timestamps[0]));
        let encoded = &mut self.record;
        encoded.clear();
        encoded.push(0);
        put_number(encoded, record.timestamp.wrapping_sub(first_timestamp));
        put_number(encoded, (offset - first_offset) as i64);
        put_bytes(encoded, record.key);
        put_bytes(encoded, record.value);
        put_number(encoded, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_bytes(encoded, Some(name.as_bytes()));
            put_bytes(encoded, value.as_deref());
        }
        if self.bytes.len() + HEADER_BYTES + encoded.len() > limit {
            return false;
        }
        let open = self.open.get_or_insert_with(|| Open::new(&mut self.bytes, offset, record.timestamp));
        (open.offsets[1], open.timestamps[1], open.count) =
            (offset, open.timestamps[1].max(record.timestamp), open.count + 1);
        put_bytes(&mut self.bytes, Some(&self.record));
        true
    }

    /// Makes a consumer go on at `next`, though no record has the offsets just before that.
    pub fn skip_to(&mut self, from: u64, next: u64) {
        if next > from {
            let open = self.open.get_or_insert_with(|| Open::new(&mut self.bytes, from, -1));
            open.offsets[1] = (next - 1).min(open.offsets[0] + i32::MAX as u64);
        }
    }

    pub fn finish(mut self) -> Bytes {
        self.close();
        self.bytes.into()
    }

    fn close(&mut self) {
        let Some(Open { start, offsets: [first, last], timestamps, count }) = self.open.take() else {
            return;
        };
        let (unchecked, checked) = self.bytes[start..].split_at_mut(CHECKED_FROM);
        let mut header = &mut *checked;
        header.put_i16(0);
        header.put_u32((last - first) as u32);
        timestamps.into_iter().for_each(|timestamp| header.put_i64(timestamp));
        // No producer, epoch or sequence.
        header.put_bytes(0xff, 14);
        header.put_u32(count);
        let mut header = unchecked;
        header.put_u64(first);
        header.put_u32((CHECKED_FROM - COUNTED_FROM + checked.len()) as u32);
        // No leader epoch.
        header.put_i32(-1);
        header.put_u8(MAGIC);
        header.put_u32(crc32c::crc32c(checked));
    }
}

impl Open {
    fn new(bytes: &mut Vec<u8>, offset: u64, timestamp: i64) -> Self {
        bytes.put_bytes(0, HEADER_BYTES);
        Self { start: bytes.len() - HEADER_BYTES, offsets: [offset; 2], timestamps: [timestamp; 2], count: 0 }
    }
}

fn take_number(input: &mut &[u8]) -> Option<i64> {
    decode_varint(input).ok().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[expect(clippy::option_option, reason = "the inner one is the protocol's null")]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_number(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

fn put_number(output: &mut Vec<u8>, number: i64) {
    encode_varint(((number << 1) ^ (number >> 63)) as u64, output);
}

fn put_bytes(output: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_number(output, bytes.map_or(-1, |bytes| bytes.len() as i64));
    output.extend_from_slice(bytes.unwrap_or_default());
}

fn malformed() -> Error {
    Error::invalid("the batch is not encoded correctly")
}
