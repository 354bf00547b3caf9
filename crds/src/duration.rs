//! A duration in a resource.

use std::{borrow::Cow, fmt};

use millrace_api::duration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Keeps its text, so that `60m` is never written back as `1h`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Duration {
    text: Cow<'static, str>,
    value: std::time::Duration,
}

impl Duration {
    pub fn value(&self) -> std::time::Duration {
        self.value
    }

    pub fn millis(&self) -> u64 {
        duration::millis(self.value)
    }

    /// Written in the largest unit that it is a multiple of.
    pub(crate) fn of_millis(millis: u64) -> Self {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
        let text = match units.into_iter().find(|(_, unit)| millis >= *unit && millis.is_multiple_of(*unit)) {
            Some((name, unit)) => format!("{}{name}", millis / unit),
            // A number has at most nine digits.
            None if millis >= 1_000_000_000 => format!("{}d{}ms", millis / 86_400_000, millis % 86_400_000),
            None => format!("{millis}ms"),
        };
        Self { text: text.into(), value: std::time::Duration::from_millis(millis) }
    }

    pub(crate) fn constant(text: &'static str) -> Self {
        Self { text: text.into(), value: duration::parse(text).expect("defaults are valid") }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        Ok(Self { value: duration::parse(&text).map_err(D::Error::custom)?, text: text.into() })
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": duration::PATTERN, "maxLength": duration::MAX_LENGTH})
    }
}
