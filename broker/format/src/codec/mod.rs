//! The encoding of stored values, Raft entries and peers' frames: a [`Format`] byte, then postcard.
//!
//! Postcard writes fields by position and variants by index, so a released type may only gain what is marked
//! with [`format2`]. A value is encoded in the lowest format that can express it: until it uses something
//! new, its bytes are those that the release before wrote. The first byte of anything that is about to be
//! proposed, sent or stored thus tells who can read it, and that is what the gates check.

pub mod format2;

use std::cell::Cell;

use bytes::Bytes;
use millrace_api::Format;
use postcard::ser_flavors::Size;
use serde::{Serialize, de::DeserializeOwned};

use crate::StorageError;

// Serde has no way to pass context to a field's own functions.
thread_local! {
    /// The format that is being read or written.
    static FORMAT: Cell<Format> = const { Cell::new(Format::V1) };
    /// The highest format that any part of the value has asked for.
    static NEEDED: Cell<Format> = const { Cell::new(Format::V1) };
}

/// Only a collection of unknown length can fail, and no stored type has one.
const ALWAYS_SERIALIZES: &str = "stored types always serialize";

pub fn encode(value: &impl Serialize) -> Bytes {
    encode_at_least(Format::V1, value)
}

/// Like [`encode`], for a value that releases before `lowest` must refuse.
pub fn encode_at_least(lowest: Format, value: &impl Serialize) -> Bytes {
    // Measuring first is cheaper than copying a batch each time that the buffer grows.
    let (format, size) = measure(lowest, value);
    let mut bytes = Vec::with_capacity(1 + size);
    bytes.push(format.0);
    within(format, || postcard::to_io(value, bytes)).expect(ALWAYS_SERIALIZES).into()
}

/// The format that [`encode`] would choose.
pub fn format_needed(value: &impl Serialize) -> Format {
    measure(Format::V1, value).0
}

/// The format of an encoded value.
pub fn format_of(encoded: &[u8]) -> Format {
    encoded.first().copied().map(Format).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StorageError> {
    match bytes.split_first() {
        None | Some((0, _)) => Err(StorageError::Damaged("a value has no version".into())),
        Some((&format, _)) if Format(format) > Format::NEWEST => Err(StorageError::Newer(format)),
        Some((&format, body)) => within(Format(format), || postcard::from_bytes(body))
            .map_err(|error| StorageError::Damaged(format!("{}: {error}", std::any::type_name::<T>()))),
    }
}

/// The lowest format from `format` up that can express the value, and the value's size in it.
fn measure(mut format: Format, value: &impl Serialize) -> (Format, usize) {
    loop {
        NEEDED.set(format);
        let size = within(format, || postcard::serialize_with_flavor(value, Size::default()));
        if NEEDED.get() == format {
            return (format, size.expect(ALWAYS_SERIALIZES));
        }
        format = NEEDED.get();
    }
}

/// Runs `work` with the fields and variants of `format` in use. Public only for making specimens.
#[doc(hidden)]
pub fn within<T>(format: Format, work: impl FnOnce() -> T) -> T {
    let outer = FORMAT.replace(format);
    let outcome = work();
    FORMAT.set(outer);
    outcome
}

fn require(format: Format) {
    NEEDED.set(NEEDED.get().max(format));
}

/// For `#[serde(with)]`: stores a protobuf message as protobuf, so that it can gain fields.
pub mod protobuf {
    use bytes::Bytes;
    use millrace_api::Versioned;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(
        message: &(impl prost::Message + Versioned),
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        message.need().inspect(|need| super::require(need.format));
        serializer.serialize_bytes(&message.encode_to_vec())
    }

    pub fn deserialize<'de, D: Deserializer<'de>, M: prost::Message + Default>(
        deserializer: D,
    ) -> Result<M, D::Error> {
        M::decode(Bytes::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let newer = Format::NEWEST.0 + 1;
        assert_eq!(decode::<u32>(&encode(&7u32)), Ok(7));
        assert_eq!(decode::<u32>(&[newer, 7]), Err(StorageError::Newer(newer)));
        assert!(matches!(decode::<u32>(&[1]), Err(StorageError::Damaged(_))));
        assert!(matches!(decode::<u32>(&[0, 7]), Err(StorageError::Damaged(_))));
    }
}
