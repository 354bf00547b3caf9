//! Reads data into tokens, and applies the limits on data in the same pass.

use std::{borrow::Cow, collections::HashSet, fmt, iter};

use millrace_api::{cloudevents::declares_json, excerpt};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Number;

use super::{Children, Data, Token};
use crate::limits;

/// Up to this many names, comparing every pair is faster than hashing.
const FEW_NAMES: usize = 24;
/// An index in a JSON Pointer, with its slash.
const INDEX_BYTES: usize = 8;

impl<'a> Data<'a> {
    /// The error is the cause, and quotes no value.
    pub fn parse(content_type: Option<&str>, bytes: &'a [u8]) -> Result<Self, String> {
        // `declares_json` allocates, so the usual type is tried first.
        if let Some(other) =
            content_type.filter(|&given| given != "application/json" && !declares_json(given))
        {
            return Err(format!("the data must be JSON, but its content type is {:?}", excerpt(other)));
        }
        let text = text(bytes).map_err(|cause| format!("the data is not JSON: {cause}"))?;
        let tokens = Vec::with_capacity((bytes.len() / 8 + 1).min(1024));
        let mut data = Self { tokens, bytes: bytes.len(), depth: 0, longest_pointer: 0 };
        let mut json = serde_json::Deserializer::from_str(text);
        let read = Reader { data: &mut data, depth: 0, pointer_bytes: 0 }.deserialize(&mut json);
        match read.and_then(|()| json.end()) {
            Ok(()) => Ok(data),
            Err(cause) if cause.is_data() => Err(cause.to_string()),
            Err(cause) => Err(format!("the data is not JSON: {cause}")),
        }
    }
}

fn text(bytes: &[u8]) -> Result<&str, &'static str> {
    match bytes {
        [] => Err("it is empty"),
        // Consumers get the bytes as they are, and most JSON parsers refuse the mark.
        [0xEF, 0xBB, 0xBF, ..] => Err("it starts with a byte order mark: send UTF-8 without one"),
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] | [1..=0x7F, 0, ..] => {
            Err("it looks like UTF-16: send UTF-8")
        }
        _ => str::from_utf8(bytes).map_err(|_| "it is not UTF-8"),
    }
}

/// Appends the tokens of one value or name.
struct Reader<'r, 'a> {
    data: &'r mut Data<'a>,
    /// The containers around the value.
    depth: usize,
    pointer_bytes: usize,
}

impl<'a> Reader<'_, 'a> {
    fn inner(&mut self, segment_bytes: usize) -> Reader<'_, 'a> {
        let pointer_bytes = self.pointer_bytes + segment_bytes;
        self.data.longest_pointer = self.data.longest_pointer.max(pointer_bytes);
        Reader { data: &mut *self.data, depth: self.depth + 1, pointer_bytes }
    }

    fn push<E: Error>(&mut self, token: Token<'a>) -> Result<(), E> {
        if self.data.tokens.len() == limits::DATA_VALUES {
            let most = limits::DATA_VALUES;
            return Err(E::custom(format_args!("the data has over {most} values and property names")));
        }
        self.data.tokens.push(token);
        Ok(())
    }

    /// Reserves a container's token, and gives its index.
    fn open<E: Error>(&mut self) -> Result<usize, E> {
        if self.depth == limits::DATA_DEPTH {
            let most = limits::DATA_DEPTH;
            return Err(E::custom(format_args!("the data is nested over {most} levels deep")));
        }
        self.data.depth = self.data.depth.max(self.depth + 1);
        self.push::<E>(Token::Null)?;
        Ok(self.data.tokens.len() - 1)
    }

    fn span_from(&self, start: usize) -> u32 {
        (self.data.tokens.len() - start) as u32
    }
}

impl<'a> DeserializeSeed<'a> for Reader<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Reader<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: Error>(mut self) -> Result<(), E> {
        self.push(Token::Null)
    }

    fn visit_bool<E: Error>(mut self, value: bool) -> Result<(), E> {
        self.push(Token::Bool(value))
    }

    fn visit_u64<E: Error>(mut self, value: u64) -> Result<(), E> {
        self.push(Token::Number(value.into()))
    }

    fn visit_i64<E: Error>(mut self, value: i64) -> Result<(), E> {
        self.push(Token::Number(value.into()))
    }

    fn visit_f64<E: Error>(mut self, value: f64) -> Result<(), E> {
        let Some(number) = Number::from_f64(value) else { return Err(E::custom("a number is out of range")) };
        self.push(Token::Number(number))
    }

    fn visit_borrowed_str<E: Error>(mut self, text: &'a str) -> Result<(), E> {
        self.push(Token::String(Cow::Borrowed(text)))
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<(), E> {
        self.push(Token::String(Cow::Owned(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        let start = self.open::<A::Error>()?;
        let mut len = 0;
        while items.next_element_seed(self.inner(INDEX_BYTES))?.is_some() {
            len += 1;
        }
        let span = self.span_from(start);
        self.data.tokens[start] = Token::Array { len, span };
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut properties: A) -> Result<(), A::Error> {
        let start = self.open::<A::Error>()?;
        let mut len = 0;
        while properties.next_key_seed(self.inner(0))?.is_some() {
            let name_bytes = self.data.tokens.last().map_or(0, |name| name.text().len());
            // Escaping can double a name.
            properties.next_value_seed(self.inner(1 + 2 * name_bytes))?;
            len += 1;
        }
        let span = self.span_from(start);
        self.data.tokens[start] = Token::Object { len, span };
        // Parsers differ on which of two values they keep, so a consumer could read one that was not checked.
        match repeated_name(&self.data.tokens[start..], len as usize) {
            Some(name) => Err(Error::custom(format_args!(
                "the data has the property {:?} twice, in the object that ends",
                excerpt(name)
            ))),
            None => Ok(()),
        }
    }
}

fn repeated_name<'a>(object: &'a [Token<'a>], len: usize) -> Option<&'a str> {
    let mut children = Children::of(object);
    let mut names = iter::from_fn(|| children.next_property()).map(|(name, _)| name);
    if len > FEW_NAMES {
        let mut seen = HashSet::with_capacity(len);
        return names.find(|name| !seen.insert(*name));
    }
    let mut seen = [""; FEW_NAMES];
    for (index, name) in names.enumerate() {
        if seen[..index].contains(&name) {
            return Some(name);
        }
        seen[index] = name;
    }
    None
}
