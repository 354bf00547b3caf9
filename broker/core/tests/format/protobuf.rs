//! The protobuf messages inside stored values. A replica drops any field that it does not know, so every field
//! and enum value that a released format lacks must make its message [need](Versioned::need) a later one.

use std::collections::BTreeSet;

use millrace_api::{
    Format, Versioned,
    proto::{
        DESCRIPTORS,
        admin::{GroupConfig, PoolConfig, SchemaConfig, SubscriptionConfig, TopicConfig},
        broker::{Origin, Routes},
    },
};
use millrace_specimens::assert_frozen;
use prost::{Message, encoding};
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};

const FORMAT_1: &str = include_str!("../../../../tests/formats/1/protobuf.txt");

/// A field or an enum's value: its line in the frozen list, and a message in which nothing else is set.
type Use = (String, Vec<u8>);

fn uses(files: &FileDescriptorSet, name: &str, outer: &[&str]) -> Vec<Use> {
    let in_packages = || files.file.iter().map(|file| (format!(".{}.", file.package()), file));
    let message = in_packages().find_map(|(package, file)| {
        let (top, nested) =
            name.strip_prefix(&package).map(|name| name.split_once('.').unwrap_or((name, "")))?;
        let top = file.message_type.iter().find(|message| message.name() == top)?;
        Some(top.nested_type.iter().find(|message| message.name() == nested).unwrap_or(top))
    });
    let mut all = Vec::new();
    for field in &message.expect("the message is declared").field {
        let (tag, kind) = (field.number() as u32, field.r#type());
        let line = format!("{name}.{} {tag} {:?} {kind:?}", field.name(), field.label());
        let encoded = |encode: &dyn Fn(&mut Vec<u8>)| {
            let mut bytes = Vec::new();
            encode(&mut bytes);
            bytes
        };
        let number = |value: u64| encoded(&|bytes| encoding::uint64::encode(tag, &value, bytes));
        let nested = |inner: Vec<u8>| encoded(&|bytes| encoding::bytes::encode(tag, &inner, bytes));
        match kind {
            Type::Message if outer.contains(&field.type_name()) => all.push((line, nested(Vec::new()))),
            Type::Message => {
                all.push((line, nested(Vec::new())));
                let inner = uses(files, field.type_name(), &[outer, &[field.type_name()]].concat());
                all.extend(inner.into_iter().map(|(line, bytes)| (line, nested(bytes))));
            }
            Type::Enum => {
                all.push((line, number(1)));
                let declared = in_packages().find_map(|(package, file)| {
                    file.enum_type
                        .iter()
                        .find(|known| format!("{package}{}", known.name()) == field.type_name())
                });
                let values = declared.expect("the enum is declared").value.iter().filter(|v| v.number() > 0);
                all.extend(values.map(|value| {
                    let line = format!("{}.{} {}", field.type_name(), value.name(), value.number());
                    (line, number(value.number() as u64))
                }));
            }
            Type::String | Type::Bytes => all.push((line, nested(b"x".into()))),
            Type::Bool | Type::Uint32 | Type::Uint64 => all.push((line, number(1))),
            _ => panic!("teach this test to set {line}"),
        }
    }
    all
}

/// Each use in the stored messages, with the format that it needs.
fn needs() -> BTreeSet<(String, Format)> {
    fn of<M: Message + Default + Versioned>(name: &str) -> Vec<(String, Format)> {
        let files = FileDescriptorSet::decode(DESCRIPTORS).expect("the descriptors decode");
        let needed = |bytes: &[u8]| {
            M::decode(bytes).expect("it is well formed").need().map_or(Format::V1, |need| need.format)
        };
        uses(&files, name, &[name]).into_iter().map(|(line, bytes)| (line, needed(&bytes))).collect()
    }
    let all = [
        of::<TopicConfig>(".millrace.admin.v1.TopicConfig"),
        of::<SubscriptionConfig>(".millrace.admin.v1.SubscriptionConfig"),
        of::<GroupConfig>(".millrace.admin.v1.GroupConfig"),
        of::<PoolConfig>(".millrace.admin.v1.PoolConfig"),
        of::<Routes>(".millrace.broker.v1.Routes"),
        of::<SchemaConfig>(".millrace.admin.v1.SchemaConfig"),
        of::<Origin>(".millrace.broker.v1.Origin"),
    ];
    all.concat().into_iter().collect()
}

/// Each use in the stored messages, with whether it needs a format after the first.
fn gated_uses() -> BTreeSet<(String, bool)> {
    needs().into_iter().map(|(line, format)| (line, format > Format::V1)).collect()
}

fn mistakes(format_1: &str) -> Vec<String> {
    let (uses, frozen) = (gated_uses(), BTreeSet::from_iter(format_1.lines()));
    let ungated = uses.iter().filter(|(line, gated)| !gated && !frozen.contains(&**line));
    let changed = frozen.iter().filter(|line| !uses.contains(&((**line).to_owned(), false)));
    let ungated = ungated.map(|(line, _)| format!("new, and missing from Versioned::need: {line}"));
    ungated.chain(changed.map(|line| format!("released, and now changed or gated: {line}"))).collect()
}

#[test]
fn every_field_that_format_1_lacks_needs_a_later_format() {
    assert_eq!(mistakes(FORMAT_1), [""; 0]);
}

#[test]
fn a_new_field_without_its_gate_is_caught_however_deep_it_lies() {
    let without: String =
        FORMAT_1.split_inclusive('\n').filter(|line| !line.contains(".Tier.weight ")).collect();
    let found = mistakes(&without);
    assert!(
        matches!(&found[..], [one] if one.starts_with("new") && one.contains(".Tier.weight ")),
        "{found:?}"
    );
}

/// A new field adds a line unless it needs a later format, even inside a message that needs format 2 as a whole.
#[test]
fn every_field_that_format_2_lacks_needs_a_later_format() {
    let released = needs().into_iter().filter(|(_, needed)| *needed <= Format::V2);
    let lines: String =
        released.map(|(line, needed)| format!("{line} since format {}\n", needed.0)).collect();
    assert_frozen("2/protobuf.txt", &lines);
}
