//! Many messages in two runs of bytes, so that scheduling can read attributes without the data.
//!
//! The first run holds, for each message, its attributes behind their length and then the length
//! of its data. The second is the data, back to back. A client builds a batch, and a broker cuts it
//! into chunks and stores those as they are.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Attributes, Error, Message, Result, varint};

/// The most that a row's two lengths take.
const LENGTHS_BYTES: usize = 7;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub attributes: Bytes,
    pub data: Bytes,
}

/// One message of a batch.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub attributes: Attributes<'a>,
    /// Where in the batch's attributes those lie.
    pub place: Range<usize>,
    /// Where in the batch's data its own lies.
    pub data: Range<usize>,
}

impl Batch {
    /// Reads a batch's first run. Stops at a malformed row, which [`Self::check`] finds.
    pub fn rows(attributes: &[u8]) -> impl Iterator<Item = Row<'_>> {
        let mut rows = Rows::new(attributes);
        std::iter::from_fn(move || rows.next())
    }

    /// Checks the framing, and each row with `check`. Gives the number of messages.
    pub fn check(&self, mut check: impl FnMut(Row<'_>) -> Result<()>) -> Result<usize> {
        let malformed = || Error::invalid("the batch is not encoded correctly");
        let mut rows = Rows::new(&self.attributes);
        let mut count = 0;
        while !rows.rest.is_empty() {
            check(rows.next().ok_or_else(malformed)?)?;
            count += 1;
        }
        if count > 0 && rows.data_end == self.data.len() { Ok(count) } else { Err(malformed()) }
    }

    /// The message of a row of this batch, without copying. `None` if the data is too short for it.
    pub fn message(&self, row: &Row<'_>) -> Option<Message> {
        let data = self.data.slice_ref(self.data.get(row.data.clone())?);
        Some(Message::from_stored(self.attributes.slice_ref(row.attributes.encoded()), data))
    }

    /// Cuts a checked batch, without copying, into batches that end as soon as they reach `size`.
    /// Gives each with its number of messages.
    pub fn split(&self, size: usize) -> impl Iterator<Item = (u32, Batch)> {
        let mut rest = self.clone();
        std::iter::from_fn(move || {
            let mut rows = Rows::new(&rest.attributes);
            let (mut count, mut attributes, mut data) = (0, 0, 0);
            while attributes + data < size && rows.next().is_some() {
                count += 1;
                (attributes, data) = (rest.attributes.len() - rows.rest.len(), rows.data_end);
            }
            (count > 0).then(|| {
                (
                    count,
                    Batch {
                        attributes: rest.attributes.split_to(attributes),
                        data: rest.data.split_to(data),
                    },
                )
            })
        })
    }

    pub fn size(&self) -> usize {
        self.attributes.len() + self.data.len()
    }
}

#[derive(Debug, Default)]
pub struct BatchBuilder {
    attributes: Vec<u8>,
    data: Vec<u8>,
}

impl BatchBuilder {
    /// With room for `messages`, so that it copies them only once.
    fn with_room_for<'a>(messages: impl Iterator<Item = &'a Message>) -> Self {
        let (mut attributes, mut data) = (0, 0);
        for message in messages {
            attributes += message.attributes().encoded().len() + LENGTHS_BYTES;
            data += message.data().len();
        }
        Self { attributes: Vec::with_capacity(attributes), data: Vec::with_capacity(data) }
    }

    /// With room for as much as `batch` holds.
    pub fn with_room_like(batch: &Batch) -> Self {
        Self {
            attributes: Vec::with_capacity(batch.attributes.len()),
            data: Vec::with_capacity(batch.data.len()),
        }
    }

    pub fn push(&mut self, message: &Message) {
        self.push_parts(message.attributes().encoded(), message.data());
    }

    pub fn push_parts(&mut self, attributes: &[u8], data: &[u8]) {
        varint::put_slice(&mut self.attributes, attributes);
        varint::put(&mut self.attributes, data.len() as u64);
        self.data.extend_from_slice(data);
    }

    pub fn build(self) -> Batch {
        Batch { attributes: self.attributes.into(), data: self.data.into() }
    }
}

impl<'a> FromIterator<&'a Message> for Batch {
    fn from_iter<I: IntoIterator<Item = &'a Message>>(messages: I) -> Self {
        let messages: Vec<_> = messages.into_iter().collect();
        let mut builder = BatchBuilder::with_room_for(messages.iter().copied());
        messages.into_iter().for_each(|message| builder.push(message));
        builder.build()
    }
}

struct Rows<'a> {
    length: usize,
    rest: &'a [u8],
    data_end: usize,
}

impl<'a> Rows<'a> {
    fn new(attributes: &'a [u8]) -> Self {
        Self { length: attributes.len(), rest: attributes, data_end: 0 }
    }

    #[inline]
    fn next(&mut self) -> Option<Row<'a>> {
        let attributes = Attributes::new(varint::take_slice(&mut self.rest)?);
        let end = self.length - self.rest.len();
        let start = self.data_end;
        self.data_end = start.checked_add(varint::take(&mut self.rest)?.try_into().ok()?)?;
        Some(Row { attributes, place: end - attributes.encoded().len()..end, data: start..self.data_end })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::AttributesBuilder;

    fn messages() -> impl Strategy<Value = Vec<Message>> {
        let message = prop::collection::vec(any::<u8>(), 0..200)
            .prop_map(|data| Message::new(AttributesBuilder::default().fill_in(), data).unwrap());
        prop::collection::vec(message, 1..20)
    }

    proptest! {
        #[test]
        fn chunks_hold_every_message_in_order(messages in messages(), size in 1..1000usize) {
            let batch: Batch = messages.iter().collect();
            prop_assert_eq!(batch.check(|_| Ok(())), Ok(messages.len()));
            let mut read = Vec::new();
            for (count, chunk) in batch.split(size) {
                prop_assert_eq!(chunk.check(|_| Ok(())), Ok(count as usize));
                read.extend(Batch::rows(&chunk.attributes).map(|row| chunk.message(&row).unwrap()));
            }
            prop_assert_eq!(read, messages);
        }

        #[test]
        fn data_of_the_wrong_length_is_refused(messages in messages()) {
            let mut batch: Batch = messages.iter().collect();
            batch.data = [&batch.data[..], b"x"].concat().into();
            prop_assert!(batch.check(|_| Ok(())).is_err());
        }
    }
}
