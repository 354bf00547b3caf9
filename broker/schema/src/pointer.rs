//! JSON Pointers, by which messages name a place in a schema or in data.

use std::ptr;

use serde_json::Value;

use crate::limits;

pub fn join(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The place of `target` in `root`, as `#/properties/total`, and of its `keyword` unless that is empty.
///
/// It searches the document, because a pointer kept for every subschema could take the square of its size.
pub fn locate(root: &Value, target: &Value, keyword: &str) -> String {
    let pointer = find(root, target).unwrap_or_default();
    let pointer = if keyword.is_empty() { pointer } else { join(&pointer, keyword) };
    format!("#{}", shorten(&pointer, limits::POINTER_BYTES))
}

/// At most `bytes` of the text, ending in `…` if it was cut.
pub fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes - '…'.len_utf8())])
}

fn find(value: &Value, target: &Value) -> Option<String> {
    match value {
        _ if ptr::eq(value, target) => Some(String::new()),
        Value::Object(members) => members
            .iter()
            .find_map(|(name, member)| find(member, target).map(|rest| format!("{}{rest}", join("", name)))),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| find(item, target).map(|rest| format!("/{index}{rest}"))),
        _ => None,
    }
}
