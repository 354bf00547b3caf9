//! A message's attributes, in the form in which they travel and are stored.
//!
//! Each is a tag byte, its name unless the tag names it, and its value as text. The tag's upper two
//! bits keep the JSON type that the value came with. `specversion` is always 1.0 and is left out.

use std::{borrow::Cow, fmt};

use crate::{
    DELIVER_AT, EXPIRES_AT, Error, ErrorKind, Result, Time, Times, excerpt, limits, times::rounded_up, varint,
};

/// Part of the stored format: a name's tag is its index plus one. Released clients know no other tags, so any
/// further attribute or stamp goes by its name.
const TAGGED_NAMES: [&str; 15] = [
    "id",
    "source",
    "type",
    "datacontenttype",
    "dataschema",
    "subject",
    "time",
    "partitionkey",
    "tenant",
    "priority",
    "traceparent",
    "tracestate",
    VERSION,
    KEY,
    ERASED,
];
// The names of the stamps that a broker adds.
pub(crate) const VERSION: &str = "millraceversion";
pub(crate) const KEY: &str = "millracekey";
pub(crate) const ERASED: &str = "millraceerased";

const RESERVED: &str = "millrace";

/// The tags from here on are the broker's.
const FIRST_STAMP: u8 = 13;
const REQUIRED: [&str; 3] = ["id", "source", "type"];
const NAME_BITS: u8 = 0x3f;
/// Most messages' attributes fit in this.
const USUAL_BYTES: usize = 128;

/// An attribute's text, and the JSON type that it has in a structured event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value<'a> {
    String(&'a str),
    /// A JSON number or boolean, as it was written.
    Literal(&'a str),
}

impl<'a> Value<'a> {
    /// The value as text, whatever its JSON type.
    pub fn text(self) -> &'a str {
        let (Self::String(text) | Self::Literal(text)) = self;
        text
    }
}

/// A borrowed view of a message's attributes. Reading stops at a malformed attribute, which a checked message never
/// has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    #[doc(hidden)]
    pub fn new(encoded: &'a [u8]) -> Self {
        Self(encoded)
    }

    #[doc(hidden)]
    pub fn encoded(self) -> &'a [u8] {
        self.0
    }

    /// Each attribute's name and value.
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let mut rest = self.0;
        std::iter::from_fn(move || Field::take(&mut rest)?.decode())
    }

    /// The first attribute, and the others.
    pub(crate) fn split_first(mut self) -> Option<(&'a str, Value<'a>, Self)> {
        let (name, value) = Field::take(&mut self.0)?.decode()?;
        Some((name, value, self))
    }

    /// The text of the attribute `name`, which must be in lower case.
    pub fn get(self, name: &str) -> Option<&'a str> {
        let [text] = self.get_each([name]);
        text
    }

    /// Like [`Self::get`] for several names, in one pass.
    #[inline]
    #[doc(hidden)]
    pub fn get_each<const N: usize>(self, names: [&str; N]) -> [Option<&'a str>; N] {
        let (mut rest, mut found) = (self.0, [None; N]);
        while found.iter().any(Option::is_none)
            && let Some(field) = Field::take(&mut rest)
        {
            for (name, found) in names.iter().zip(&mut found) {
                // Comparing the first letters mostly saves the call that compares the rest.
                if found.is_none()
                    && field.name.first() == name.as_bytes().first()
                    && field.name == name.as_bytes()
                {
                    *found = str::from_utf8(field.value).ok();
                }
            }
        }
        found
    }

    /// When the message is due and when it expires, if its attributes say so.
    pub fn times(self) -> Times {
        let [deliver_at, expires_at] = self.get_each([DELIVER_AT, EXPIRES_AT]);
        Times {
            deliver_at: deliver_at.and_then(rounded_up),
            expires_at: expires_at.and_then(Time::from_rfc3339),
        }
    }

    /// The encoding of these, for a message that no longer expires.
    #[doc(hidden)]
    pub fn without_expiry(self) -> bytes::Bytes {
        self.without(&[EXPIRES_AT]).into_encoded().into()
    }

    /// Checks that a publisher may send these, and gives the times that they set.
    #[doc(hidden)]
    pub fn check(self) -> Result<Times> {
        let mut rest = self.0;
        let mut size = 0;
        let mut tagged = 0u64;
        let mut extensions = Vec::new();
        while !rest.is_empty() {
            let field = Field::take(&mut rest);
            let Some((field, (name, value))) = field.and_then(|f| Some((f, f.decode()?))) else {
                return Err(Error::invalid("the attributes are not encoded correctly"));
            };
            size += name.len() + value.text().len();
            if size > limits::ATTRIBUTE_BYTES {
                return Err(ErrorKind::TooLarge.because("the attributes are over the limit of 16 KiB"));
            }
            match field.tag & NAME_BITS {
                0 | FIRST_STAMP.. => {
                    check_extension_name(name)?;
                    extensions.push(name);
                }
                tag if tagged & (1 << tag) != 0 => return Err(repeated(name)),
                tag => tagged |= 1 << tag,
            }
            check_value(name, value)?;
        }
        extensions.sort_unstable();
        if let Some(pair) = extensions.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(repeated(pair[0]));
        }
        match (1..).zip(REQUIRED).find(|(tag, _)| tagged & (1 << tag) == 0) {
            Some((_, name)) => Err(Error::invalid(format!("the required attribute {name:?} is missing"))),
            None if extensions.iter().any(|name| name.starts_with(RESERVED)) => self.times().checked(),
            None => Ok(Times::default()),
        }
    }

    /// A builder with all of these but the attributes in `names`.
    pub(crate) fn without(self, names: &[&str]) -> AttributesBuilder {
        let mut builder = AttributesBuilder::default();
        self.iter()
            .filter(|(name, _)| !names.contains(name))
            .for_each(|(name, value)| builder.push(name, value));
        builder
    }
}

impl fmt::Debug for Attributes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (name, value.text()))).finish()
    }
}

/// Collects the attributes of a [`Message`](crate::Message), which checks them.
///
/// Names are taken in lower case, as the headers of binary mode are.
#[derive(Clone, Debug)]
pub struct AttributesBuilder(Vec<u8>);

impl Default for AttributesBuilder {
    fn default() -> Self {
        Self(Vec::with_capacity(USUAL_BYTES))
    }
}

impl AttributesBuilder {
    /// Adds an attribute whose value is a string.
    #[inline]
    pub fn with(mut self, name: &str, text: &str) -> Self {
        self.push(name, Value::String(text));
        self
    }

    /// Adds an attribute. A name that is added twice makes [`Message::new`](crate::Message::new) fail.
    #[inline]
    pub fn push(&mut self, name: &str, value: Value<'_>) {
        let name: &str = &lower_case(name);
        let literal = u8::from(matches!(value, Value::Literal(_))) << 6;
        match TAGGED_NAMES.iter().position(|tagged| *tagged == name) {
            Some(index) => self.0.push(literal | (index as u8 + 1)),
            None => {
                self.0.push(literal);
                varint::put_slice(&mut self.0, name.as_bytes());
            }
        }
        varint::put_slice(&mut self.0, value.text().as_bytes());
    }

    /// Whether the attribute `name` has been added.
    pub fn has(&self, name: &str) -> bool {
        Attributes(&self.0).get(&lower_case(name)).is_some()
    }

    /// Supplies the required attributes that are missing: a random `id`, and a fixed `source` and `type`.
    pub fn fill_in(mut self) -> Self {
        if !self.has("id") {
            let mut buffer = uuid::Uuid::encode_buffer();
            self = self.with("id", uuid::Uuid::new_v4().hyphenated().encode_lower(&mut buffer));
        }
        for (name, text) in [("source", "millrace"), ("type", "message")] {
            if !self.has(name) {
                self = self.with(name, text);
            }
        }
        self
    }

    /// What it has so far, unchecked.
    #[doc(hidden)]
    pub fn view(&self) -> Attributes<'_> {
        Attributes(&self.0)
    }

    #[doc(hidden)]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub(crate) fn into_encoded(self) -> Vec<u8> {
        self.0
    }
}

#[derive(Clone, Copy)]
struct Field<'a> {
    tag: u8,
    name: &'a [u8],
    value: &'a [u8],
}

impl<'a> Field<'a> {
    #[inline]
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let tag = *input.split_off_first()?;
        let name = match tag & NAME_BITS {
            0 => varint::take_slice(input)?,
            index => TAGGED_NAMES.get(usize::from(index) - 1)?.as_bytes(),
        };
        Some(Self { tag, name, value: varint::take_slice(input)? })
    }

    #[inline]
    fn decode(self) -> Option<(&'a str, Value<'a>)> {
        let text = str::from_utf8(self.value).ok()?;
        let value = match self.tag >> 6 {
            0 => Value::String(text),
            1 => Value::Literal(text),
            _ => return None,
        };
        let name = match self.tag & NAME_BITS {
            0 => str::from_utf8(self.name).ok()?,
            index => TAGGED_NAMES[usize::from(index) - 1],
        };
        Some((name, value))
    }
}

#[inline]
fn lower_case(name: &str) -> Cow<'_, str> {
    if name.bytes().any(|b| b.is_ascii_uppercase()) {
        Cow::Owned(name.to_ascii_lowercase())
    } else {
        Cow::Borrowed(name)
    }
}

pub(crate) fn repeated(name: &str) -> Error {
    Error::invalid(format!("{:?} is given twice; attribute names are taken in lower case", excerpt(name)))
}

fn check_extension_name(name: &str) -> Result<()> {
    let fault = if name.is_empty() || !name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit()) {
        "is not a CloudEvents attribute name: use only a-z and 0-9"
    } else if name.starts_with(RESERVED) && ![DELIVER_AT, EXPIRES_AT].contains(&name) {
        "is reserved for the broker: of the attributes that start with \"millrace\", a publisher may set only \
         millracedeliverat and millraceexpiresat"
    } else if name == "data" || name == "specversion" || TAGGED_NAMES.contains(&name) {
        "cannot be set as an extension attribute"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("{:?} {fault}", excerpt(name))))
}

fn check_value(name: &str, value: Value<'_>) -> Result<()> {
    let text = value.text();
    let expected = match (name, value) {
        (
            "id" | "source" | "type" | "datacontenttype" | "dataschema" | "subject" | "time",
            Value::Literal(_),
        ) => "a string",
        ("id" | "source" | "type", _) if text.is_empty() => "a string that is not empty",
        ("time" | DELIVER_AT | EXPIRES_AT, _) if Time::from_rfc3339(text).is_none() => "an RFC 3339 time",
        ("priority", _) if !matches!(text.as_bytes(), [b'0'..=b'9']) => "a number from 0 to 9",
        ("datacontenttype", _) if !text.bytes().all(|b| b == b'\t' || (b' '..=b'~').contains(&b)) => {
            "a media type, in printable ASCII"
        }
        (_, Value::Literal(_)) if !is_literal(text) => "a string, a number or a boolean",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!(
        "the attribute {:?} must be {expected}, not {:?}",
        excerpt(name),
        excerpt(text)
    )))
}

fn is_literal(text: &str) -> bool {
    text == "true" || text == "false" || text.parse::<serde_json::Number>().is_ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn check(extra: &[(&str, &str)]) -> Result<()> {
        let builder = extra.iter().fold(AttributesBuilder::default(), |b, (name, text)| b.with(name, text));
        Attributes::new(&builder.fill_in().into_encoded()).check().map(drop)
    }

    #[test]
    fn each_refusal_names_the_attribute() {
        for (name, text) in [
            ("millraceerased", "true"),
            ("sales-region", "eu"),
            ("data", "x"),
            ("priority", "10"),
            ("time", "yesterday"),
            ("time", "20200101T00Z"),
            ("time", "2020-01-01 00:00:00Z"),
            ("time", "2020-01-01T00:00:00+01"),
            ("millracedeliverat", "tomorrow"),
            ("millraceexpiresat", "1h"),
            ("id", ""),
            ("datacontenttype", "text/plain\r\nx: y"),
        ] {
            assert!(check(&[(name, text)]).unwrap_err().message.contains(name), "{name}");
        }
        assert!(check(&[("time", "2020-01-01T00:00:00.123456-08:00")]).is_ok());
        assert!(check(&[("tenant", "a"), ("tenant", "b")]).unwrap_err().message.contains("twice"));
        assert!(check(&[("region", "a"), ("region", "b")]).unwrap_err().message.contains("twice"));
    }

    #[test]
    fn the_size_limit_counts_names_and_values() {
        let with = |size| check(&[("id", "i"), ("source", "s"), ("type", "t"), ("x", &"v".repeat(size))]);
        assert_eq!(with(limits::ATTRIBUTE_BYTES - 16), Ok(()));
        assert_eq!(with(limits::ATTRIBUTE_BYTES - 15).unwrap_err().kind, ErrorKind::TooLarge);
    }

    proptest! {
        #[test]
        fn what_is_written_is_read(pairs in prop::collection::btree_map("[a-z]{1,6}", ".*", 0..8)) {
            let builder = pairs.iter().fold(AttributesBuilder::default(), |b, (name, text)| b.with(name, text));
            let encoded = builder.into_encoded();
            let read: Vec<_> = Attributes::new(&encoded).iter().map(|(n, v)| (n.to_owned(), v.text().to_owned())).collect();
            prop_assert_eq!(read, pairs.into_iter().collect::<Vec<_>>());
        }

        #[test]
        fn noise_is_refused(noise in prop::collection::vec(any::<u8>(), 0..64)) {
            prop_assert!(Attributes::new(&noise).check().is_err());
        }
    }
}
