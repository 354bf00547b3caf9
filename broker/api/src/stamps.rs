//! What a broker adds to a stored message. Stamps are attributes that come before all others, so they
//! travel with it into dead letters and copies, and taking them off copies nothing.

use bytes::Bytes;

use crate::{
    Attributes, AttributesBuilder, Message, Value,
    attributes::{ERASED, KEY, VERSION},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    /// The message's version within its key, in an entity stream.
    pub version: Option<u64>,
    /// The id of the erasure key that the data is encrypted with.
    pub key: Option<u32>,
    /// Whether that erasure key has been forgotten, so that the data is gone.
    pub erased: bool,
}

impl Stamps {
    /// Separates the stamps from the publisher's own attributes.
    pub fn split(attributes: Attributes<'_>) -> (Self, Attributes<'_>) {
        let (mut stamps, mut own) = (Self::default(), attributes);
        while let Some((name, value, rest)) = own.split_first() {
            match name {
                VERSION => stamps.version = value.text().parse().ok(),
                KEY => stamps.key = value.text().parse().ok(),
                ERASED => stamps.erased = true,
                _ => break,
            }
            own = rest;
        }
        (stamps, own)
    }

    /// Encodes the stamps in front of the publisher's `own` attributes.
    pub fn join(self, own: Attributes<'_>) -> Vec<u8> {
        let mut stamps = AttributesBuilder::default();
        self.version.inspect(|version| stamps.push(VERSION, Value::Literal(&version.to_string())));
        self.key.inspect(|key| stamps.push(KEY, Value::Literal(&key.to_string())));
        if self.erased {
            stamps.push(ERASED, Value::Literal("true"));
        }
        let mut encoded = stamps.into_encoded();
        encoded.extend_from_slice(own.encoded());
        encoded
    }
}

impl Message {
    /// A message from a broker, as its reader sees it, and its version if it has one.
    #[doc(hidden)]
    pub fn received(attributes: Bytes, data: Bytes) -> (Self, Option<u64>) {
        let (stamps, own) = Stamps::split(Attributes::new(&attributes));
        let shown = match stamps.erased {
            true => Stamps { erased: true, ..Stamps::default() }.join(own).into(),
            false => attributes.slice_ref(own.encoded()),
        };
        (Self::from_stored(shown, data), stamps.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_come_off_as_they_went_on_and_no_publisher_can_set_one() {
        let message = Message::new(AttributesBuilder::default().fill_in(), "x").unwrap();
        let stamps = Stamps { version: Some(7), key: Some(u32::MAX), erased: false };
        let stamped = stamps.join(message.attributes());
        assert_eq!(Stamps::split(Attributes::new(&stamped)), (stamps, message.attributes()));
        assert_eq!(Message::received(stamped.into(), "x".into()), (message, Some(7)));
        for name in [VERSION, KEY, ERASED] {
            let error = Message::new(AttributesBuilder::default().with(name, "1").fill_in(), "").unwrap_err();
            assert!(error.message.contains("reserved"));
        }
    }
}
