//! A JSON Schema inside a resource.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;

/// An object or a boolean, written inline or as a string of JSON. The brokers judge its content.
///
/// A version must not change once it is in force, so its text depends neither on which way it was written
/// nor on whether it came through the API server: keys are sorted, and whole numbers have no fraction.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct SchemaDocument(Value);

impl SchemaDocument {
    /// As JSON without spaces.
    pub fn text(&self) -> String {
        self.0.to_string()
    }

    /// Whether any key is `true` or `false`, which is what kubectl makes of an unquoted `y`, `n`, `on` or `off`.
    pub fn has_boolean_key(&self) -> bool {
        contains_boolean_key(&self.0)
    }
}

impl<'de> Deserialize<'de> for SchemaDocument {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut document = match Value::deserialize(deserializer)? {
            Value::String(text) => serde_json::from_str::<Value>(&text).map_err(|error| {
                D::Error::custom(format!(
                    "it is a string, which must hold JSON ({error} of the string): \
                     correct it, or take away the `|` or the quotes to write YAML"
                ))
            })?,
            inline => inline,
        };
        if !document.is_object() && !document.is_boolean() {
            return Err(D::Error::custom("a JSON Schema is a mapping of keywords, or true or false"));
        }
        document.sort_all_objects();
        drop_zero_fractions(&mut document);
        Ok(Self(document))
    }
}

impl JsonSchema for SchemaDocument {
    fn schema_name() -> Cow<'static, str> {
        "SchemaDocument".into()
    }

    fn inline_schema() -> bool {
        true
    }

    /// Without a `type`, the API server stores any value as it is.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

/// Turns `3.0` and `1e9` into integers, as the API server does.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Object(members) => members.values_mut().for_each(drop_zero_fractions),
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| (*float as i64) as f64 == *float) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

fn contains_boolean_key(value: &Value) -> bool {
    match value {
        Value::Object(members) => members
            .iter()
            .any(|(key, member)| matches!(key.as_str(), "true" | "false") || contains_boolean_key(member)),
        Value::Array(items) => items.iter().any(contains_boolean_key),
        _ => false,
    }
}
