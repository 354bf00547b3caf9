//! Bounding the lists of a gRPC request while its bytes arrive.
//!
//! prost builds every entry before a call sees any, and an empty event of two bytes takes over a hundred
//! once decoded. So the entries are counted on the wire, and the body fails at the first that is one too
//! many. Every field of every request is counted, and so are the attributes inside a publish's events.

use axum::{body::Body, extract::Request};
use futures::{StreamExt, stream};
use millrace_api::{Error, ErrorKind, Result, limits};
use tonic::Status;

/// Before each message: a byte of flags, and four of length.
const PREFIX_BYTES: u8 = 5;
/// The number of the field `PublishRequest.events`.
const EVENTS: u64 = 3;
/// The number of the field `Event.attributes`.
const ATTRIBUTES: u64 = 4;
/// Fields with higher numbers share the last count.
const COUNTED_FIELDS: usize = 32;

pub async fn bound(request: Request) -> Request {
    let has_events = matches!(request.uri().path().rsplit('/').next(), Some("Publish" | "PublishStream"));
    let mut counter = Counter::new(has_events);
    request.map(|body| {
        Body::from_stream(body.into_data_stream().flat_map(move |chunk| {
            let (passed, failure) = match chunk {
                Ok(bytes) => match counter.advance(&bytes) {
                    Ok(()) => (Some(bytes), None),
                    // The bytes before it may complete earlier requests of a stream, which are still served.
                    Err(Refusal { index, error }) => {
                        (Some(bytes.slice(..index)), Some(axum::Error::new(Status::from(error))))
                    }
                },
                Err(error) => (None, Some(error)),
            };
            stream::iter(passed.map(Ok).into_iter().chain(failure.map(Err)))
        }))
    })
}

#[derive(Debug)]
struct Refusal {
    /// Of the byte at which the request was found wrong.
    index: usize,
    error: Error,
}

/// Follows the protobuf encoding of one message after another, and keeps none of their bytes.
///
/// It refuses what it cannot follow, since prost might otherwise decode entries that were not counted.
struct Counter {
    has_events: bool,
    /// Bytes of a field's value that are still to be passed over. They are already deducted from `left`.
    skip: usize,
    prefix_left: u8,
    /// Bytes of the message that are still to come.
    left: u32,
    /// Inside an event, what `left` will be at its end.
    event_end: Option<u32>,
    expected: Expected,
    /// The varint that is being read, and how many bits of it have come.
    number: u64,
    bits: u32,
    /// How often each field has come in this message, by its number.
    entries: [usize; COUNTED_FIELDS],
    /// In all events of this message.
    attributes: usize,
}

/// What the next varint means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    Key,
    Value,
    Length,
    EventLength,
}

impl Counter {
    fn new(has_events: bool) -> Self {
        Self {
            has_events,
            skip: 0,
            prefix_left: PREFIX_BYTES,
            left: 0,
            event_end: None,
            expected: Expected::Key,
            number: 0,
            bits: 0,
            entries: [0; COUNTED_FIELDS],
            attributes: 0,
        }
    }

    fn advance(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let mut index = 0;
        loop {
            let skipped = self.skip.min(bytes.len() - index);
            self.skip -= skipped;
            index += skipped;
            let Some(&byte) = bytes.get(index) else { return Ok(()) };
            self.take(byte).map_err(|error| Refusal { index, error })?;
            index += 1;
        }
    }

    fn take(&mut self, byte: u8) -> Result<()> {
        if self.prefix_left > 0 {
            // The four bytes of length shift the flags out.
            self.left = (self.left << 8) | u32::from(byte);
            self.prefix_left -= 1;
        } else {
            self.left = self.left_after(1)?;
            self.number |= u64::from(byte & 0x7f).checked_shl(self.bits).ok_or_else(malformed)?;
            self.bits += 7;
            if byte >= 0x80 {
                return Ok(());
            }
            self.bits = 0;
            let number = std::mem::take(&mut self.number);
            self.expected = self.take_number(number)?;
        }
        if self.prefix_left == 0 && self.expected == Expected::Key {
            if self.left == 0 {
                *self = Self { skip: self.skip, ..Self::new(self.has_events) };
            } else if self.event_end == Some(self.left) {
                self.event_end = None;
            }
        }
        Ok(())
    }

    /// Says what follows the number.
    fn take_number(&mut self, number: u64) -> Result<Expected> {
        match self.expected {
            Expected::Key => match number & 7 {
                0 => return Ok(Expected::Value),
                1 => self.pass_over(8)?,
                2 => return self.count(number >> 3),
                5 => self.pass_over(4)?,
                _ => return Err(malformed()),
            },
            Expected::Value => {}
            Expected::Length => self.pass_over(number)?,
            Expected::EventLength => self.event_end = Some(self.left_after(number)?),
        }
        Ok(Expected::Key)
    }

    /// Counts a field that has a length: a string, a message or a map's entry.
    fn count(&mut self, field: u64) -> Result<Expected> {
        if self.event_end.is_some() {
            self.attributes += usize::from(field == ATTRIBUTES);
            if self.attributes > limits::REQUEST_ATTRIBUTES {
                return Err(too_many(limits::REQUEST_ATTRIBUTES, "attributes in all its events"));
            }
            return Ok(Expected::Length);
        }
        let entries = &mut self.entries[field.min(COUNTED_FIELDS as u64 - 1) as usize];
        *entries += 1;
        if *entries > limits::REQUEST_MESSAGES {
            return Err(too_many(limits::REQUEST_MESSAGES, "entries in a list"));
        }
        Ok(if self.has_events && field == EVENTS { Expected::EventLength } else { Expected::Length })
    }

    fn pass_over(&mut self, bytes: u64) -> Result<()> {
        self.left = self.left_after(bytes)?;
        self.skip = bytes as usize;
        Ok(())
    }

    /// Fails if that many bytes reach beyond the event, or beyond the message.
    fn left_after(&self, bytes: u64) -> Result<u32> {
        let left = u32::try_from(bytes).ok().and_then(|bytes| self.left.checked_sub(bytes));
        left.filter(|left| *left >= self.event_end.unwrap_or(0)).ok_or_else(malformed)
    }
}

fn malformed() -> Error {
    Error::invalid("the request is not valid proto3")
}

fn too_many(limit: usize, what: &str) -> Error {
    ErrorKind::TooLarge.because(format!("the request is over the limit of {limit} {what}: split it"))
}

#[cfg(test)]
mod tests {
    use millrace_api::proto::v1::{Event, PublishRequest, SettleRequest};

    use super::*;

    fn framed(message: &[u8]) -> Vec<u8> {
        [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
    }

    fn publish(events: usize, attributes: usize) -> Vec<u8> {
        let event = Event {
            r#type: "t".into(),
            attributes: (0..attributes).map(|n| (n.to_string(), String::new())).collect(),
            // These bytes would be an event and an attribute, if they were taken for fields.
            data: vec![0x1a, 0, 0x22, 0].into(),
            ..Default::default()
        };
        let request = PublishRequest {
            topic: "t".into(),
            events: vec![event; events],
            expected_version: Some(u64::MAX),
            ..Default::default()
        };
        framed(&prost::Message::encode_to_vec(&request))
    }

    fn refusal(has_events: bool, bytes: &[u8], chunk_bytes: usize) -> Option<ErrorKind> {
        let mut counter = Counter::new(has_events);
        let outcome = bytes.chunks(chunk_bytes).try_for_each(|chunk| counter.advance(chunk));
        outcome.err().map(|refusal| refusal.error.kind)
    }

    #[test]
    fn each_request_of_a_stream_is_counted_apart_however_the_bytes_are_cut() {
        let full = publish(limits::REQUEST_MESSAGES, 1);
        let allowed = [full.clone(), framed(&[]), full].concat();
        let refused = [allowed.clone(), publish(limits::REQUEST_MESSAGES + 1, 0)].concat();
        for chunk_bytes in [1, 2, 7, 16_384, refused.len()] {
            assert_eq!(refusal(true, &allowed, chunk_bytes), None);
            assert_eq!(refusal(true, &refused, chunk_bytes), Some(ErrorKind::TooLarge));
        }
    }

    #[test]
    fn a_list_is_refused_at_its_first_entry_beyond_the_limit() {
        let request = SettleRequest { receipts: vec![String::new(); 100_000], ..Default::default() };
        let bytes = framed(&prost::Message::encode_to_vec(&request));
        let refusal = Counter::new(false).advance(&bytes).unwrap_err();
        assert_eq!(refusal.index, usize::from(PREFIX_BYTES) + 2 * limits::REQUEST_MESSAGES);
    }

    #[test]
    fn attributes_are_counted_across_events() {
        let each = limits::REQUEST_ATTRIBUTES / 100;
        assert_eq!(refusal(true, &publish(100, each), 16_384), None);
        assert_eq!(refusal(true, &publish(101, each), 16_384), Some(ErrorKind::TooLarge));
    }

    #[test]
    fn what_cannot_be_followed_is_refused() {
        let (beyond_message, beyond_event) = (vec![0x12, 9, 0], vec![0x1a, 2, 0x2a, 2, 0x1a, 0]);
        let (group, endless_varint) = (vec![0x33, 0x34], vec![0xff; 12]);
        for message in [beyond_message, beyond_event, group, endless_varint] {
            assert_eq!(refusal(true, &framed(&message), 1), Some(ErrorKind::Invalid), "{message:?}");
        }
    }
}
