//! A record as a message, and a message as a record.
//!
//! A record's headers become attributes as far as they can. They are also kept as they came, in one attribute, from
//! which a Kafka consumer gets them back. Any other message gets its headers by CloudEvents' Kafka binding.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use millrace_api::{
    Attributes, AttributesBuilder, Batch, BatchBuilder, Digest, Error, Result, Stamps, Time, Times, Value,
    kafka::{EMPTY, HEADERS, KEY, TIMESTAMP},
    limits,
    proto::admin::TopicConfig,
};
use serde::{Deserialize, Serialize};

use super::{
    batch::{Header, RawBatch, Record, Writer},
    compression::too_large,
};

const PREFIX: &str = "ce_";
const CONTENT_TYPE: &str = "content-type";
const DATA_CONTENT_TYPE: &str = "datacontenttype";
/// Attributes that mean something to CloudEvents or to Millrace. Only a header that begins with `ce_` sets one.
const MEANINGFUL: [&str; 11] = [
    "data",
    DATA_CONTENT_TYPE,
    "dataschema",
    "id",
    "partitionkey",
    "priority",
    "source",
    "specversion",
    "subject",
    "time",
    "type",
];
/// A longer header without the prefix is kept only among the headers.
const PLAIN_BYTES: usize = 1024;
/// The most that a batch's records may have, unless the topic admits a single larger one. It is eight times Kafka's
/// default. A batch is stored as one entry, which takes about nine times its size in memory on the way.
const BATCH_BYTES: usize = 8 << 20;

pub struct Messages {
    pub batch: Batch,
    pub count: usize,
    /// Some of them are delayed or expire.
    pub has_times: bool,
}

/// A header's value, in JSON.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Kept<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

/// Fails unless the topic admits every record. One without an id gets `stream` and its sequence number, so that it
/// has the same id when it is sent again.
pub fn to_messages(
    records: &RawBatch,
    config: &TopicConfig,
    stream: &str,
    sequence: u32,
) -> Result<Messages> {
    let (mut batch, mut attributes) = (BatchBuilder::default(), AttributesBuilder::default());
    let (mut id, mut size, mut has_times) = (stream.to_owned(), 0, false);
    let limit = BATCH_BYTES.max(config.max_message_bytes as usize + 2 * limits::ATTRIBUTE_BYTES);
    records.for_each(limit, |index, record| {
        id.truncate(stream.len());
        id.push_str(itoa::Buffer::new().format(sequence as usize + index));
        attributes.clear();
        describe(record, &id, config, &mut attributes)?;
        let (attributes, data) = (attributes.view(), record.value.unwrap_or_default());
        // The check is skipped where the listener has made all attributes itself, apart from a short `partitionkey`.
        if !record.headers.is_empty()
            || config.key_attribute != "partitionkey"
            || attributes.encoded().len() > limits::KEY_BYTES
        {
            has_times |= attributes.check()? != Times::default();
        }
        config.admit(attributes, data.len())?;
        size += attributes.encoded().len() + data.len();
        if size > limits::REQUEST_BYTES {
            return Err(too_large(limits::REQUEST_BYTES));
        }
        batch.push_parts(attributes.encoded(), data);
        Ok(())
    })?;
    Ok(Messages { batch: batch.build(), count: records.count, has_times })
}

/// Adds the attributes of the message that `record` becomes.
fn describe(
    record: &Record<'_>,
    id: &str,
    config: &TopicConfig,
    attributes: &mut AttributesBuilder,
) -> Result<()> {
    let mut given = from_headers(&record.headers, config)?;
    let usable = record
        .key
        .and_then(|key| str::from_utf8(key).ok())
        .filter(|key| (1..=limits::KEY_BYTES).contains(&key.len()));
    let encoded = record.key.filter(|_| usable.is_none()).map(|key| BASE64_STANDARD.encode(key));
    let digest = encoded.as_deref().map(|key| BASE64_STANDARD.encode(Digest::of_text(key).0));
    let key = usable.or(digest.as_deref());
    if let Some(key) = key {
        given.remove(config.key_attribute.as_str());
        attributes.push(&config.key_attribute, Value::String(key));
    }
    for (name, text) in [("id", id), ("source", "kafka"), ("type", "message")] {
        if !given.contains_key(name) && (key.is_none() || name != config.key_attribute) {
            attributes.push(name, Value::String(text));
        }
    }
    given.iter().for_each(|(name, text)| attributes.push(name, Value::String(text)));
    match encoded {
        Some(key) => attributes.push(KEY, Value::String(&key)),
        None if key.is_none() && attributes.has(&config.key_attribute) => {
            attributes.push(KEY, Value::Literal("false"))
        }
        None => {}
    }
    attributes.push(TIMESTAMP, Value::String(itoa::Buffer::new().format(record.timestamp)));
    if record.value.is_some_and(<[u8]>::is_empty) {
        attributes.push(EMPTY, Value::Literal("true"));
    }
    if !record.headers.is_empty() {
        attributes.push(HEADERS, Value::String(&keep(&record.headers)));
    }
    Ok(())
}

/// Of headers with one name the last counts, and one with the prefix counts before one without.
fn from_headers<'a>(headers: &'a [Header<'_>], config: &TopicConfig) -> Result<BTreeMap<String, &'a str>> {
    let mut given = BTreeMap::new();
    for (name, value) in headers {
        let (name, Some(value)) = (name.to_ascii_lowercase(), value) else { continue };
        let bare = name.strip_prefix(PREFIX).unwrap_or(&name);
        let is_owner =
            bare == config.tenant_attribute || (config.has_erasure() && bare == config.subject_attribute);
        let text = match str::from_utf8(value) {
            Ok(text) => text,
            Err(_) if is_owner => {
                return Err(Error::invalid(format!("the header {name:?} must be text in UTF-8")));
            }
            Err(_) => continue,
        };
        let is_plain = !bare.is_empty()
            && bare.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && !bare.starts_with("millrace");
        let is_free = is_plain
            && !MEANINGFUL.contains(&bare)
            && bare != config.key_attribute
            && text.len() <= PLAIN_BYTES;
        if [TIMESTAMP, HEADERS, KEY, EMPTY, "specversion"].contains(&bare) {
            continue;
        }
        let rank = match bare {
            _ if bare.len() < name.len() => 1,
            CONTENT_TYPE if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => 0,
            _ if is_owner || is_free => 0,
            _ => continue,
        };
        let known = given
            .entry(if name == CONTENT_TYPE { DATA_CONTENT_TYPE } else { bare }.to_owned())
            .or_insert((rank, text));
        if rank >= known.0 {
            *known = (rank, text);
        }
    }
    Ok(given.into_iter().map(|(name, (_, text))| (name, text)).collect())
}

/// The headers as JSON, for the attribute from which a Kafka consumer gets them back.
fn keep(headers: &[Header<'_>]) -> String {
    fn kept(value: &[u8]) -> Kept<'_> {
        match str::from_utf8(value) {
            Ok(text)
                if !text.contains(|letter: char| letter.is_control() && !letter.is_ascii_whitespace()) =>
            {
                Kept::Text(text.into())
            }
            _ => Kept::Binary { base64: BASE64_STANDARD.encode(value) },
        }
    }
    let pairs = Vec::from_iter(headers.iter().map(|(name, value)| (name, value.as_deref().map(kept))));
    serde_json::to_string(&pairs).unwrap_or_default()
}

/// The reverse of [`keep`]. `None` if a publisher has set the attribute to something else.
fn restore(kept: &str) -> Option<Vec<Header<'static>>> {
    let header = |(name, value): (String, Option<Kept<'_>>)| match value {
        None => Some((name.into(), None)),
        Some(Kept::Text(text)) => Some((name.into(), Some(text.into_owned().into_bytes().into()))),
        Some(Kept::Binary { base64 }) => {
            Some((name.into(), Some(BASE64_STANDARD.decode(base64).ok()?.into())))
        }
    };
    serde_json::from_str::<Vec<_>>(kept).ok()?.into_iter().map(header).collect()
}

/// Adds a stored message to `writer`. Gives false if that would grow beyond `limit`.
pub fn write_message(
    writer: &mut Writer,
    offset: u64,
    (attributes, data, stored_at): (Attributes<'_>, &[u8], Time),
    config: &TopicConfig,
    limit: usize,
) -> bool {
    let (stamps, attributes) = Stamps::split(attributes);
    let [mut key, mut sent_key, mut sent_at, mut headers, mut empty] = [None; 5];
    for (name, value) in attributes.iter() {
        match name {
            KEY => sent_key = Some(value),
            TIMESTAMP => sent_at = Some(value),
            HEADERS => headers = Some(value),
            EMPTY => empty = Some(value),
            _ if name == config.key_attribute => key = Some(value),
            _ => {}
        }
    }
    let decoded = sent_key.and_then(|key| BASE64_STANDARD.decode(key.text()).ok());
    let key = key.filter(|_| sent_key != Some(Value::Literal("false"))).map(|key| key.text().as_bytes());
    let sent_headers = sent_at.and_then(|_| headers.map_or(Some(Vec::new()), |kept| restore(kept.text())));
    let is_null =
        data.is_empty() && empty.is_none() && (sent_at.is_some() || config.compaction || stamps.erased);
    let mut record = Record {
        timestamp: sent_at.and_then(|time| time.text().parse().ok()).unwrap_or(stored_at.0 as i64),
        key: decoded.as_deref().or(key),
        value: (!is_null).then_some(data),
        headers: sent_headers.unwrap_or_else(|| by_binding(attributes)),
    };
    record.headers.extend(stamps.erased.then(|| header("millraceerased", "true")));
    writer.push(offset, &record, limit)
}

fn by_binding(attributes: Attributes<'_>) -> Vec<Header<'_>> {
    let all = attributes.iter().map(|(name, value)| header(name, value.text()));
    [header("specversion", "1.0")].into_iter().chain(all).collect()
}

fn header<'a>(attribute: &str, text: &'a str) -> Header<'a> {
    let name = if attribute == DATA_CONTENT_TYPE {
        CONTENT_TYPE.into()
    } else {
        [PREFIX, attribute].concat().into()
    };
    (name, Some(text.as_bytes().into()))
}
