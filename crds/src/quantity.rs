//! Kubernetes quantities: `10Gi`, `0.2Ti`, `1e9`, `1000000`, `100m`.

use std::{borrow::Cow, str::FromStr};

use millrace_api::{Error, Fault, excerpt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

const PATTERN: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$";
const MAX_LENGTH: usize = 32;

/// Keeps its text, and compares by value.
#[derive(Clone, Debug)]
pub struct Quantity {
    text: String,
    /// In billionths, Kubernetes' smallest unit.
    nanos: u128,
}

impl Quantity {
    /// The value, rounded up.
    pub fn whole(&self) -> u64 {
        self.nanos.div_ceil(1_000_000_000).try_into().unwrap_or(u64::MAX)
    }

    /// The value as a size. `1m` is a thousandth, and more likely a slip.
    pub fn bytes(&self, field: &'static str) -> Result<u64, Fault> {
        if self.nanos < 1_000_000_000 || self.text.ends_with(['m', 'u', 'n']) {
            return Err(Fault::new(
                field,
                format!("{} is no size in bytes: a million is 1M, and a mebibyte 1Mi", self.text),
            ));
        }
        Ok(self.whole())
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Written in the largest binary unit that it is a multiple of.
    pub(crate) fn of_bytes(bytes: u64) -> Self {
        let power = if bytes == 0 { 0 } else { bytes.trailing_zeros() / 10 };
        let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
        Self { text: format!("{}{unit}", bytes >> (10 * power)), nanos: u128::from(bytes) * 1_000_000_000 }
    }

    pub(crate) fn constant(text: &str) -> Self {
        text.parse().expect("defaults are valid")
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl FromStr for Quantity {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = || {
            Error::invalid(format!("{:?} is not a size such as 512Ki, 1Mi, 10Gi or 1000000", excerpt(text)))
        };
        Ok(Self { nanos: nanos(text).ok_or_else(invalid)?, text: text.to_owned() })
    }
}

fn nanos(text: &str) -> Option<u128> {
    let text = Some(text).filter(|text| text.len() <= MAX_LENGTH)?;
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position =
        |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|index| index as i32);
    let (twos, tens) = match position(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        Some(index) => (10 * index, 0),
        None => match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
            Some(index) => (0, 3 * index - 9),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = tens + 9 - fraction.len() as i32;
    let scale = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens >= 0 { digits.checked_mul(scale) } else { Some(digits.div_ceil(scale)) }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": PATTERN, "maxLength": MAX_LENGTH, "minimum": 0})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_go_by_their_value() {
        for (text, whole) in [
            ("1Mi", 1 << 20),
            ("0.2Ti", 219_902_325_556),
            ("1e9", 1_000_000_000),
            ("1E", 10u64.pow(18)),
            ("100m", 1),
        ] {
            assert_eq!(Quantity::constant(text).whole(), whole, "{text}");
        }
        assert_eq!(Quantity::constant("3072Gi"), Quantity::constant("3Ti"));
        assert_ne!(Quantity::constant("100m"), Quantity::constant("200m"));
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in ["", "Gi", "1GB", "1K", "1 Gi", "-1", "1.2.3", "1e", "1e99", "0x10"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
