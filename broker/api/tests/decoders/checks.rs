//! What each decoder must do with any bytes: refuse them, or give a value that reads back the same.
//! The property tests and the fuzz targets both run these.

use std::{fmt::Debug, str::FromStr};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use millrace_api::{
    Batch, Cursor, FailureId, Message, Receipt, Start,
    cloudevents::{binary, json},
    duration,
};

/// Each says whether it took the bytes.
pub fn headers(bytes: &[u8]) -> bool {
    let header = |line: &[u8]| {
        let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(&value[1..]).ok())
    };
    let headers = bytes.split(|byte| *byte == b'\n').take(512).filter_map(header).collect();
    let Ok(message) = binary::decode(&headers, Bytes::new()) else { return false };
    let mut again = HeaderMap::new();
    binary::encode(&message, &mut again);
    assert_same(&binary::decode(&again, Bytes::new()).expect("its own headers are valid"), &message);
    true
}

pub fn json(bytes: &[u8]) -> bool {
    let (headers, body) = (HeaderMap::new(), Bytes::copy_from_slice(bytes));
    let messages =
        json::decode(&headers, &body).map(|one| vec![one]).or_else(|_| json::decode_batch(&headers, &body));
    for message in messages.iter().flatten() {
        let again = serde_json::to_vec(message).expect("a message has a JSON form").into();
        assert_same(&json::decode(&headers, &again).expect("its own JSON is valid"), message);
    }
    messages.is_ok()
}

/// Cursors, receipts, and the ids of failures.
pub fn tokens(bytes: &[u8]) -> bool {
    fn reads_back<T: FromStr + ToString + PartialEq + Debug>(text: &str) -> bool {
        let check = |value: &T| assert_eq!(value.to_string().parse::<T>().ok().as_ref(), Some(value));
        text.parse().inspect(check).is_ok()
    }
    // The checksum keeps nearly all text from the parser behind it, so the bytes are also given a right one.
    let sum = (xxhash_rust::xxh3::xxh3_64(bytes) as u32).to_le_bytes();
    let sealed =
        base64::Engine::encode(&base64::engine::general_purpose::URL_SAFE_NO_PAD, [bytes, &sum].concat());
    let any =
        |text: &str| reads_back::<Cursor>(text) | reads_back::<Receipt>(text) | reads_back::<FailureId>(text);
    any(&String::from_utf8_lossy(bytes)) | any(&sealed)
}

pub fn durations(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let _ = text.parse::<Start>();
    let Ok(parsed) = duration::parse(&text) else { return false };
    if let Ok(twice) = duration::parse(&text.repeat(2)) {
        assert_eq!(twice, 2 * parsed);
    }
    true
}

/// A stored chunk, or a batch from a client. The first byte says where its attributes end.
pub fn chunks(bytes: &[u8]) -> bool {
    let Some((attributes, data)) =
        bytes.split_first().and_then(|(at, rest)| rest.split_at_checked(usize::from(*at)))
    else {
        return false;
    };
    let batch = Batch { attributes: Bytes::copy_from_slice(attributes), data: Bytes::copy_from_slice(data) };
    let messages = |batch: &Batch| {
        Batch::rows(&batch.attributes).filter_map(|row| batch.message(&row)).collect::<Vec<_>>()
    };
    let read = messages(&batch);
    read.iter().for_each(|message| drop(serde_json::to_vec(message)));
    let Ok(count) = batch.check(|row| row.attributes.check().map(drop)) else { return false };
    assert_eq!(read.len(), count);
    assert_eq!(batch.split(16).flat_map(|(_, chunk)| messages(&chunk)).collect::<Vec<_>>(), read);
    true
}

fn assert_same(again: &Message, message: &Message) {
    fn parts(message: &Message) -> (std::collections::BTreeMap<&str, &str>, &Bytes) {
        (message.attributes().iter().map(|(name, value)| (name, value.text())).collect(), message.data())
    }
    assert_eq!(parts(again), parts(message));
}
