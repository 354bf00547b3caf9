//! Marks for what format 2 adds to a type that format 1 has. Each is one attribute:
//!
//! ```
//! # use millrace_format::codec::format2;
//! #[derive(serde::Serialize, serde::Deserialize)]
//! enum Command {
//!     Ack {
//!         offset: u64,
//!         #[serde(with = "format2::field")]
//!         note: String,
//!     },
//!     #[serde(with = "format2::variant")]
//!     Pause(String),
//! }
//! ```

use millrace_api::Format;

use super::{FORMAT, require};

fn is_in_use() -> bool {
    FORMAT.get() >= Format::V2
}

/// A new field, in any position. It takes no bytes in format 1, where it has its default. Any other value
/// needs format 2.
pub mod field {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Format, is_in_use, require};

    pub fn serialize<S: Serializer, T: Serialize + Default + PartialEq>(
        value: &T,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        if is_in_use() {
            return value.serialize(serializer);
        }
        if *value != T::default() {
            require(Format::V2);
        }
        serializer.serialize_unit()
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        if is_in_use() { T::deserialize(deserializer) } else { Ok(T::default()) }
    }
}

/// A new variant with one value, after all the variants of format 1. It always needs format 2.
pub mod variant {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use super::{Format, is_in_use, require};

    pub fn serialize<S: Serializer>(value: &impl Serialize, serializer: S) -> Result<S::Ok, S::Error> {
        require(Format::V2);
        value.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        if is_in_use() {
            T::deserialize(deserializer)
        } else {
            Err(D::Error::custom("a variant of format 2"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use crate::codec::{decode, encode, format2};

    #[derive(Serialize)]
    enum Released {
        Ack(u8, u8),
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Grown {
        Ack(u8, #[serde(with = "format2::field")] Option<u8>, u8),
        #[serde(with = "format2::variant")]
        Pause(u8),
    }

    #[test]
    fn a_value_that_uses_nothing_new_keeps_its_released_bytes() {
        let released = encode(&Released::Ack(7, 8));
        assert_eq!(encode(&Grown::Ack(7, None, 8)), released);
        assert_eq!(decode(&released), Ok(Grown::Ack(7, None, 8)));
    }

    #[test]
    fn one_new_part_puts_the_whole_value_in_format_2() {
        for new in [Grown::Ack(1, Some(2), 3), Grown::Pause(4)] {
            let value = vec![Grown::Ack(7, None, 8), new, Grown::Ack(9, None, 10)];
            let encoded = encode(&value);
            assert_eq!(encoded[0], 2);
            assert_eq!(decode(&encoded), Ok(value));
        }
    }

    #[test]
    fn a_new_variant_under_the_old_format_is_damage() {
        assert!(decode::<Grown>(&[1, 1, 4]).is_err());
        assert_eq!(decode(&[2, 1, 4]), Ok(Grown::Pause(4)));
    }
}
