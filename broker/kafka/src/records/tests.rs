use std::io::Write;

use millrace_api::{
    Attributes, AttributesBuilder, Batch, ErrorKind, Result, Time, proto::admin::TopicConfig,
};
use proptest::prelude::*;

use super::{batch::Record, *};

fn config() -> TopicConfig {
    let (key_attribute, tenant_attribute) = ("partitionkey".into(), "tenant".into());
    TopicConfig { key_attribute, tenant_attribute, max_message_bytes: 1 << 20, ..TopicConfig::default() }
}

fn sent(record: &Record<'_>) -> bytes::Bytes {
    let mut writer = Writer::default();
    writer.push(0, record, usize::MAX);
    writer.finish()
}

fn stored(record: &Record<'_>) -> Result<Batch> {
    Ok(to_messages(&RawBatch::parse(sent(record))?, &config(), "s-", 7)?.batch)
}

fn fetched(attributes: Attributes<'_>, data: &[u8]) -> bytes::Bytes {
    let mut writer = Writer::default();
    write_message(&mut writer, 0, (attributes, data, Time(5)), &config(), usize::MAX);
    writer.finish()
}

fn with_headers<'a>(headers: &[(&'a str, &'a [u8])]) -> Record<'a> {
    Record {
        headers: headers.iter().map(|(name, value)| ((*name).into(), Some((*value).into()))).collect(),
        ..Record::default()
    }
}

proptest! {
    #[test]
    fn a_consumer_gets_every_record_as_it_was_sent(
        timestamp: i64,
        key in prop::option::of(prop_oneof![any::<Vec<u8>>(), "[a-z]{0,600}".prop_map(String::into_bytes)]),
        value in prop::option::of(prop::collection::vec(any::<u8>(), 0..3)),
        headers in prop::collection::vec(("ce_partitionkey|ce_kafkakey|kafkaheaders|id|a|A|.{0,4}", any::<Option<Vec<u8>>>()), 0..5),
    ) {
        prop_assume!(headers.iter().all(|(name, _)| !name.to_lowercase().starts_with("ce_") || name.len() > 4));
        let headers = headers.into_iter().map(|(name, value)| (name.into(), value.map(Into::into))).collect();
        let record = Record { timestamp, key: key.as_deref(), value: value.as_deref(), headers };
        let batch = stored(&record)?;
        let attributes = Batch::rows(&batch.attributes).next().unwrap().attributes;
        attributes.check()?;
        prop_assert_eq!(fetched(attributes, &batch.data), sent(&record));
    }
}

#[test]
fn headers_become_attributes_and_the_prefix_wins() {
    let headers: [(_, &[u8]); 7] = [
        ("ce_type", b"paid"),
        ("ce_region", b"eu"),
        ("region", b"us"),
        ("Tenant", b"acme"),
        ("content-type", b"text/plain"),
        ("time", b"noon"),
        ("x-b3", b"1"),
    ];
    let batch = stored(&with_headers(&headers)).unwrap();
    let attributes = Batch::rows(&batch.attributes).next().unwrap().attributes;
    let found = attributes.get_each(["id", "type", "region", "tenant", "datacontenttype", "time"]);
    assert_eq!(found, [Some("s-7"), Some("paid"), Some("eu"), Some("acme"), Some("text/plain"), None]);
    assert!(attributes.get("kafkaheaders").unwrap().ends_with(r#"["time","noon"],["x-b3","1"]]"#));
}

#[test]
fn a_wrong_attribute_or_a_binary_tenant_is_refused() {
    for header in [("ce_time", &b"noon"[..]), ("ce_millraceversion", b"1"), ("tenant", b"\xff")] {
        assert_eq!(stored(&with_headers(&[header])).unwrap_err().kind, ErrorKind::Invalid, "{header:?}");
    }
}

#[test]
fn a_message_from_elsewhere_follows_the_cloudevents_binding() {
    let attributes = AttributesBuilder::default().with("partitionkey", "k").with("datacontenttype", "a/b");
    let headers =
        with_headers(&[("ce_specversion", b"1.0"), ("ce_partitionkey", b"k"), ("content-type", b"a/b")]);
    assert_eq!(
        fetched(attributes.view(), b""),
        sent(&Record { timestamp: 5, key: Some(b"k"), value: Some(b""), ..headers })
    );
}

#[test]
fn one_changed_bit_is_noticed() {
    let mut batch = sent(&Record::default()).to_vec();
    assert!(RawBatch::parse(batch.clone().into()).unwrap().is_intact());
    batch[62] ^= 1;
    assert!(!RawBatch::parse(batch.into()).unwrap().is_intact());
}

#[test]
fn a_bomb_stops_at_the_limit() {
    let zeros = vec![0; (1 << 20) + 1];
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(&zeros).unwrap();
    let snappy_that_claims_4_gib = vec![0xff, 0xff, 0xff, 0xff, 0x0f];
    for (codec, packed) in [
        (2, snappy_that_claims_4_gib),
        (3, lz4.finish().unwrap()),
        (4, zstd::encode_all(&zeros[..], 1).unwrap()),
    ] {
        assert_eq!(compression::unpack(codec, &packed, 1 << 20).unwrap_err().kind, ErrorKind::TooLarge);
    }
}
