//! What is known of a value from the subschemas that it satisfies.

use std::{collections::HashSet, ptr};

use jsonschema::Draft;
use serde_json::Value;

use crate::document::Document;

/// A set of JSON types, in which numbers are either integers or fractions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Types(u8);

const NAMED: [(&str, Types); 7] = [
    ("null", Types::NULL),
    ("boolean", Types::BOOLEAN),
    ("number", Types::NUMBER),
    ("integer", Types::INTEGER),
    ("string", Types::STRING),
    ("array", Types::ARRAY),
    ("object", Types::OBJECT),
];

impl Types {
    pub const NONE: Self = Self(0);
    const NULL: Self = Self(1);
    const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    const FRACTION: Self = Self(8);
    pub const NUMBER: Self = Self(4 | 8);
    pub const STRING: Self = Self(16);
    pub const ARRAY: Self = Self(32);
    pub const OBJECT: Self = Self(64);
    pub const ALL: Self = Self(127);

    /// Those that the value of a `type` keyword allows.
    pub fn allowed_by(keyword: &Value) -> Self {
        match keyword {
            Value::Array(names) => Self(names.iter().fold(0, |all, name| all | Self::allowed_by(name).0)),
            one => {
                NAMED.iter().find(|named| one.as_str() == Some(named.0)).map_or(Self::NONE, |named| named.1)
            }
        }
    }

    /// Those of all values that equal this one.
    pub fn of(value: &Value, draft: Draft) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.as_f64().is_some_and(|float| float.fract() != 0.0) => {
                Self::FRACTION
            }
            // In draft 4, 1.0 equals 1 but is no integer.
            Value::Number(_) if draft == Draft::Draft4 => Self::NUMBER,
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.and(other) != Self::NONE
    }

    pub fn each(self) -> Vec<Self> {
        (0..7).map(|bit| Self(1 << bit)).filter(|one| self.overlaps(*one)).collect()
    }

    /// The name of one of them.
    pub fn example(self) -> &'static str {
        if self == Self::INTEGER {
            return "integer";
        }
        NAMED.iter().find(|named| self.overlaps(named.1)).map_or("none", |named| named.0)
    }
}

/// The values that satisfy several subschemas of one document at once.
///
/// It may stand for more values than those, which only makes a proof harder, but never for fewer.
#[derive(Clone)]
pub struct Case<'a> {
    /// The subschemas, with all that they include by `$ref` and `allOf`.
    pub parts: Vec<&'a Value>,
    /// The branches of each `anyOf` and `oneOf` among the parts for which no branch has been chosen.
    pub unions: Vec<&'a [Value]>,
    pub types: Types,
    /// The only values possible, if an `enum` or a `const` lists them.
    pub values: Option<Vec<&'a Value>>,
}

impl<'a> Case<'a> {
    pub fn new(document: &Document<'a>, schemas: &[&'a Value]) -> Self {
        Self { parts: Vec::new(), unions: Vec::new(), types: Types::ALL, values: None }
            .with(document, schemas)
    }

    /// Narrows the case to the values that also satisfy `schemas`.
    pub fn with(mut self, document: &Document<'a>, schemas: &[&'a Value]) -> Self {
        let mut seen: HashSet<_> = self.parts.iter().copied().map(ptr::from_ref).collect();
        let mut pending = schemas.to_vec();
        while let Some(schema) = pending.pop() {
            if !seen.insert(ptr::from_ref(schema)) {
                continue;
            }
            self.parts.push(schema);
            if schema.as_bool() == Some(false) {
                self.types = Types::NONE;
            }
            for (keyword, value) in document.assertions(schema) {
                match keyword {
                    "$ref" => pending.extend(document.target(schema, keyword)),
                    "allOf" => pending.extend(document.list(schema, keyword)),
                    "anyOf" | "oneOf" => self.unions.push(document.list(schema, keyword)),
                    "type" => self.types = self.types.and(Types::allowed_by(value)),
                    "const" => self.restrict(vec![value]),
                    "enum" => self.restrict(document.list(schema, keyword).iter().collect()),
                    _ => {}
                }
            }
        }
        let types = self.types;
        self.of_types(types, document.draft)
    }

    /// Narrows the case to some of its types.
    pub fn of_types(mut self, types: Types, draft: Draft) -> Self {
        self.types = self.types.and(types);
        if let Some(values) = &mut self.values {
            let allowed = self.types;
            values.retain(|value| Types::of(value, draft).overlaps(allowed));
            self.types =
                allowed.and(Types(values.iter().fold(0, |all, value| all | Types::of(value, draft).0)));
        }
        self
    }

    /// The values that the parts give a keyword.
    pub fn all(&self, document: &Document<'a>, keyword: &str) -> Vec<&'a Value> {
        self.parts.iter().filter_map(|&part| document.get(part, keyword)).collect()
    }

    pub fn required(&self, document: &Document<'a>) -> Vec<&'a str> {
        let lists = self.parts.iter().flat_map(|&part| document.list(part, "required"));
        let mut names: Vec<&'a str> = lists.filter_map(Value::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The steps that one pass over the case takes.
    pub fn size(&self) -> usize {
        let keywords: usize = self.parts.iter().map(|part| part.as_object().map_or(1, |all| all.len())).sum();
        1 + self.parts.len() + keywords + self.values.as_ref().map_or(0, Vec::len)
    }

    /// Keeps the shorter list. Either holds every value that is in both.
    fn restrict(&mut self, values: Vec<&'a Value>) {
        if self.values.as_ref().is_none_or(|known| values.len() < known.len()) {
            self.values = Some(values);
        }
    }
}
