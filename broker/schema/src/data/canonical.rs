//! Decides `uniqueItems` by sorting, which no choice of items makes quadratic.

use std::iter;

use serde_json::Number;

use super::{Children, Meter, Token};

/// About the comparisons that sorting makes for one item of a large array.
const STEPS_PER_ITEM: usize = 16;

pub(super) fn has_unique_items<'a>(array: &'a [Token<'a>], meter: &Meter) -> bool {
    let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
    for item in Children::of(array) {
        let start = bytes.len();
        encode(item, &mut bytes);
        if !meter.spend(STEPS_PER_ITEM + (bytes.len() - start) / 4) {
            return true;
        }
        bounds.push(bytes.len());
    }
    let mut items: Vec<&[u8]> = bounds.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect();
    items.sort_unstable();
    items.windows(2).all(|pair| pair[0] != pair[1])
}

/// Two values get the same bytes exactly if JSON Schema calls them equal.
fn encode<'a>(value: &'a [Token<'a>], out: &mut Vec<u8>) {
    match &value[0] {
        Token::Null => out.push(b'n'),
        Token::Bool(value) => out.push(if *value { b't' } else { b'f' }),
        Token::Number(number) => encode_number(number, out),
        Token::String(text) => encode_text(text, out),
        Token::Array { .. } => {
            out.push(b'[');
            for item in Children::of(value) {
                encode(item, out);
            }
            out.push(b']');
        }
        Token::Object { .. } => {
            let mut children = Children::of(value);
            let mut properties: Vec<_> = iter::from_fn(|| children.next_property()).collect();
            properties.sort_unstable_by_key(|(name, _)| *name);
            out.push(b'{');
            for (name, value) in properties {
                encode_text(name, out);
                encode(value, out);
            }
            out.push(b'}');
        }
    }
}

fn encode_text(text: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    // No UTF-8 has this byte.
    out.push(0xFF);
}

fn encode_number(number: &Number, out: &mut Vec<u8>) {
    let float = number.as_f64().unwrap_or_default();
    // 1.0 equals 1. Beyond this size no number was read as an integer.
    let is_whole = float.fract() == 0.0 && float.abs() < 1e20;
    match number.as_i128().or(is_whole.then_some(float as i128)) {
        Some(integer) => {
            out.push(b'i');
            out.extend_from_slice(&integer.to_le_bytes()[..9]);
        }
        None => {
            out.push(b'd');
            out.extend_from_slice(&float.to_le_bytes());
        }
    }
}
