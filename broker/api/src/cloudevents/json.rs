//! The CloudEvents JSON format.

use std::fmt;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use bytes::Bytes;
use http::HeaderMap;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess},
    ser::{Error as _, SerializeMap},
};
use serde_json::value::RawValue;

use super::{binary::adopt_trace, declares_json};
use crate::{
    AttributesBuilder, Error, ErrorKind, Message, Result, Value, attributes::repeated, excerpt, limits,
    message::check_specversion,
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Reads one event. It takes the trace context in `headers` if it has none.
pub fn decode(headers: &HeaderMap, body: &Bytes) -> Result<Message> {
    let members: Members<'_> = parse(body, "a CloudEvent in JSON")?;
    members.into_message(headers, body)
}

/// Reads an array of events, and fails if any of them is wrong.
pub fn decode_batch(headers: &HeaderMap, body: &Bytes) -> Result<Vec<Message>> {
    let Events { events, count } = parse(body, "a JSON array of CloudEvents")?;
    if count > limits::REQUEST_MESSAGES {
        return Err(ErrorKind::TooLarge.because(format!(
            "the batch has {count} messages, over the limit of {}",
            limits::REQUEST_MESSAGES
        )));
    }
    // Each event takes a copy of the trace headers, so the messages can be far larger than the body.
    let mut bytes = 0;
    let mut decode = |event: &RawValue| -> Result<Message> {
        let message =
            parse::<Members<'_>>(event.get().as_bytes(), "a CloudEvent")?.into_message(headers, body)?;
        bytes += message.size();
        if bytes > limits::REQUEST_BYTES {
            return Err(ErrorKind::TooLarge.because("with this event, the batch is over the limit of 32 MiB"));
        }
        Ok(message)
    };
    events
        .into_iter()
        .enumerate()
        .map(|(i, event)| decode(event).map_err(|e| e.about(format!("event {i}"))))
        .collect()
}

/// Serializes as the CloudEvents JSON form. Only `serde_json` can write it.
impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.write(embeddable_data(self), serializer)
    }
}

/// When an event that is written as JSON has its data in `data`, rather than in `data_base64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DataForm {
    /// Only if the text of `data` is then the very bytes that were published.
    #[default]
    Exact,
    /// Whenever the data is JSON. Whitespace around it and a byte order mark are left out.
    Json,
}

/// Serializes as the CloudEvents JSON form, with the data as its reader has asked.
pub struct Event {
    pub message: Message,
    pub form: DataForm,
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let embedded = match self.form {
            DataForm::Exact => embeddable_data(&self.message),
            DataForm::Json => json_data(&self.message),
        };
        self.message.write(embedded, serializer)
    }
}

/// For `#[serde(serialize_with)]`: the same form on one line, so data that spans lines is in base64.
pub fn on_one_line<S: Serializer>(message: &&Message, serializer: S) -> Result<S::Ok, S::Error> {
    message.write(embeddable_data(message).filter(|json| !json.get().contains(['\n', '\r'])), serializer)
}

impl Message {
    fn write<S: Serializer>(&self, embedded: Option<&RawValue>, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("specversion", "1.0")?;
        for (name, value) in self.attributes().iter() {
            match value {
                Value::String(text) => map.serialize_entry(name, text)?,
                Value::Literal(text) => {
                    map.serialize_entry(
                        name,
                        serde_json::from_str::<&RawValue>(text).map_err(S::Error::custom)?,
                    )?;
                }
            }
        }
        if let Some(json) = embedded {
            map.serialize_entry("data", json)?;
        } else if !self.data().is_empty() {
            map.serialize_entry("data_base64", &BASE64.encode(self.data()))?;
        }
        map.end()
    }
}

/// The data, if a reader who cuts it out of the event again gets the very same bytes.
fn embeddable_data(message: &Message) -> Option<&RawValue> {
    message.attributes().get("datacontenttype").filter(|content_type| declares_json(content_type))?;
    let json: &RawValue = serde_json::from_slice(message.data()).ok()?;
    (json.get().len() == message.data().len()).then_some(json)
}

/// The data, if it is valid JSON. In this format, an event without a content type has JSON data.
fn json_data(message: &Message) -> Option<&RawValue> {
    if message.attributes().get("datacontenttype").is_some_and(|content_type| !declares_json(content_type)) {
        return None;
    }
    serde_json::from_slice(without_byte_order_mark(message.data())).ok()
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn parse<'a, T: Deserialize<'a>>(body: &'a [u8], expected: &str) -> Result<T> {
    serde_json::from_slice(without_byte_order_mark(body)).map_err(|error| {
        let cause = error.to_string();
        Error::invalid(format!("expected {expected}: {}", &cause[..cause.floor_char_boundary(200)]))
    })
}

/// An event's members in their order, each value still as it was written.
struct Members<'a> {
    members: Vec<(String, &'a RawValue)>,
    /// There were more than the limit on attributes has room for, and the rest were passed over.
    too_many: bool,
}

impl Members<'_> {
    fn into_message(self, headers: &HeaderMap, body: &Bytes) -> Result<Message> {
        if self.too_many {
            return Err(ErrorKind::TooLarge.because("the attributes are over the limit of 16 KiB"));
        }
        let mut attributes = AttributesBuilder::default();
        let (mut versioned, mut content_type, mut data, mut base64) = (false, None, None, None);
        for (mut name, raw) in self.members {
            name.make_ascii_lowercase();
            let is_repeat = match (name.as_str(), raw.get().as_bytes().first()) {
                ("data", _) => data.replace(raw).is_some(),
                // The format treats a null attribute as one that is absent.
                (_, Some(b'n')) => false,
                ("data_base64", _) => base64.replace(string(&name, raw)?).is_some(),
                ("specversion", _) => {
                    check_specversion(&string(&name, raw)?)?;
                    std::mem::replace(&mut versioned, true)
                }
                (_, Some(b'"')) => {
                    let text = string(&name, raw)?;
                    attributes.push(&name, Value::String(&text));
                    if name == "datacontenttype" {
                        content_type = Some(text);
                    }
                    false
                }
                _ => {
                    attributes.push(&name, Value::Literal(raw.get()));
                    false
                }
            };
            if is_repeat {
                return Err(repeated(&name));
            }
        }
        if !versioned {
            return Err(Error::invalid("the required attribute \"specversion\" is missing"));
        }
        let is_json = content_type.as_deref().is_none_or(declares_json);
        // Some SDKs write a null for data that is absent.
        let data =
            data.filter(|raw| raw.get() != "null" || (is_json && content_type.is_some() && base64.is_none()));
        let data = match (data, base64) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("an event has either data or data_base64, not both"));
            }
            (Some(raw), None) if is_json => {
                if content_type.is_none() {
                    attributes.push("datacontenttype", Value::String("application/json"));
                }
                body.slice_ref(raw.get().as_bytes())
            }
            (Some(raw), None) => {
                string("data", raw).map_err(|e| e.about("datacontenttype is not JSON"))?.into()
            }
            (None, Some(text)) => BASE64
                .decode(text)
                .map_err(|e| Error::invalid(format!("data_base64 is not base64: {e}")))?
                .into(),
            (None, None) => Bytes::new(),
        };
        adopt_trace(headers, &mut attributes);
        Message::new(attributes, data)
    }
}

fn string(name: &str, raw: &RawValue) -> Result<String> {
    serde_json::from_str(raw.get())
        .map_err(|_| Error::invalid(format!("{:?} must be a string of valid Unicode", excerpt(name))))
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some(member) = map.next_entry()? {
                    // Every attribute takes at least a byte of the limit.
                    if members.len() > limits::ATTRIBUTE_BYTES {
                        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
                        return Ok(Members { members, too_many: true });
                    }
                    members.push(member);
                }
                Ok(Members { members, too_many: false })
            }
        }
        deserializer.deserialize_map(Visitor)
    }
}

/// A batch's events, of which those beyond the limit are only counted.
struct Events<'a> {
    events: Vec<&'a RawValue>,
    count: usize,
}

impl<'de> Deserialize<'de> for Events<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Events<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an array")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
                let mut events = Vec::new();
                while events.len() < limits::REQUEST_MESSAGES {
                    match array.next_element()? {
                        Some(event) => events.push(event),
                        None => return Ok(Events { count: events.len(), events }),
                    }
                }
                let mut count = events.len();
                while array.next_element::<IgnoredAny>()?.is_some() {
                    count += 1;
                }
                Ok(Events { events, count })
            }
        }
        deserializer.deserialize_seq(Visitor)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn event(rest: &str) -> Result<Message> {
        decode(
            &HeaderMap::new(),
            &format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t"{rest}}}"#).into(),
        )
    }

    #[test]
    fn extensions_keep_their_json_type() {
        let written =
            serde_json::to_string(&event(r#","priority":5,"gift":true,"note":"5","gone":null"#).unwrap());
        assert!(written.unwrap().ends_with(r#""priority":5,"gift":true,"note":"5"}"#));
    }

    #[test]
    fn text_data_is_unescaped_and_json_data_is_not() {
        assert_eq!(event(r#","datacontenttype":"text/plain","data":"a\nb""#).unwrap().data(), "a\nb");
        assert_eq!(event(r#","data":"a\nb""#).unwrap().data(), r#""a\nb""#);
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (rest, cause) in [
            (r#","data":1,"data_base64":"AA==""#, "not both"),
            (r#","data_base64":"!""#, "base64"),
            (r#","data":1,"data":2"#, "twice"),
            (r#","nested":{}"#, "nested"),
            (r#","datacontenttype":"text/plain","data":{}"#, "must be a string"),
            (",", "line 1"),
        ] {
            let error = event(rest).unwrap_err();
            assert!(error.message.contains(cause), "{rest}: {error}");
        }
    }

    proptest! {
        #[test]
        fn any_data_survives(
            data in prop_oneof![any::<Vec<u8>>(), r#" ?(null|1\.10|\{"a": \[1e3\]\}|"x")\n?"#.prop_map(String::into_bytes)],
            content_type in "application/json|text/plain|A/B\\+JSON; x=y",
        ) {
            let attributes = AttributesBuilder::default().with("datacontenttype", &content_type).fill_in();
            let sent = Message::new(attributes, data).unwrap();
            let written = serde_json::to_vec(&sent).unwrap();
            prop_assert_eq!(decode(&HeaderMap::new(), &written.into()), Ok(sent));
        }
    }
}
