//! The rules for keywords that have no subschemas.

use std::collections::HashSet;

use jsonschema::json::cmp;
use millrace_api::excerpt;
use serde_json::{Map, Value};

use super::{
    case::{Case, Types},
    proof::{Gap, Outcome, Proof},
};
use crate::document::Document;

impl<'a> Proof<'_, 'a> {
    pub fn covers_scalar(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        keyword: &'a str,
        value: &'a Value,
    ) -> Outcome<'a> {
        self.spend(case.parts.len())?;
        let reason = match keyword {
            "type" => match case.types.without(Types::allowed_by(value)) {
                Types::NONE => return Ok(()),
                lost => format!("refuses values of type {}", lost.example()),
            },
            "const" => return self.covers_listed(case, schema, keyword, std::slice::from_ref(value)),
            "enum" => {
                let listed = self.reader.list(schema, keyword);
                return self.covers_listed(case, schema, keyword, listed);
            }
            _ => return self.covers_constraint(case, schema, keyword, value),
        };
        Err(Gap::new(schema, keyword, reason))
    }

    fn covers_listed(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        keyword: &'a str,
        listed: &'a [Value],
    ) -> Outcome<'a> {
        if self.is_unchanged(case, schema, &[keyword])? {
            return Ok(());
        }
        let Some(values) = &case.values else {
            return Err(Gap::new(schema, keyword, "allows only the values that it lists"));
        };
        self.spend(listed.len())?;
        let exact: HashSet<&Value> = listed.iter().collect();
        for value in values.iter().copied().filter(|value| !exact.contains(value)) {
            // The set tells 1 from 1.0, which JSON Schema does not.
            self.spend(listed.len())?;
            if !listed.iter().any(|other| cmp::equal(value, other)) {
                return Err(Gap::new(schema, keyword, format!("refuses {}", excerpt(&value.to_string()))));
            }
        }
        Ok(())
    }

    fn covers_constraint(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        keyword: &'a str,
        value: &'a Value,
    ) -> Outcome<'a> {
        let writer = self.writer;
        let written = case.all(writer, keyword);
        let counts = || written.iter().filter_map(|count| count.as_f64());
        let limit = value.as_f64().unwrap_or_default();
        let mut reason = "is new or stricter".to_owned();
        let is_implied = match keyword {
            "minimum" | "exclusiveMinimum" => self.implies_bound(case, schema, &LOWER),
            "maximum" | "exclusiveMaximum" => self.implies_bound(case, schema, &UPPER),
            "minLength" | "minItems" => counts().fold(0.0, f64::max) >= limit,
            "minProperties" => counts().fold(case.required(writer).len() as f64, f64::max) >= limit,
            "maxLength" | "maxItems" | "maxProperties" => counts().any(|count| count <= limit),
            "multipleOf" => {
                let of_integers =
                    case.types.and(Types::NUMBER) == Types::INTEGER && value.as_u64() == Some(1);
                of_integers || written.iter().any(|step| is_multiple(step, value))
            }
            "uniqueItems" => value.as_bool() == Some(false) || written.contains(&value),
            "required" => {
                let (known, names) = (case.required(writer), self.reader.list(schema, keyword));
                self.spend(known.len() + names.len())?;
                let added =
                    names.iter().filter_map(Value::as_str).find(|name| known.binary_search(name).is_err());
                reason =
                    format!("requires {:?}, which could be left out", excerpt(added.unwrap_or_default()));
                added.is_none()
            }
            _ => written.contains(&value),
        };
        if is_implied {
            return Ok(());
        }
        if let Some(values) = &case.values
            && self.accepts(&self.alone(schema, keyword), values)?
        {
            return Ok(());
        }
        if keyword == "pattern" {
            return Err(Gap::outside_rules(schema, keyword, "is new or changed, and patterns must be equal"));
        }
        Err(Gap::new(schema, keyword, reason))
    }

    /// A schema of just this keyword. Both forms of a bound stay together, since draft 4 needs that.
    fn alone(&self, schema: &'a Value, keyword: &str) -> Value {
        let bounds = [LOWER.keywords, UPPER.keywords].into_iter().find(|pair| pair.contains(&keyword));
        let group: [&str; 2] = bounds.unwrap_or([keyword; 2]);
        let present = |name: &str| Some((name.to_owned(), self.reader.get(schema, name)?.clone()));
        Value::Object(group.into_iter().filter_map(present).collect::<Map<String, Value>>())
    }

    fn implies_bound(&self, case: &Case<'a>, schema: &'a Value, side: &Side) -> bool {
        let is_integer = case.types.and(Types::NUMBER) == Types::INTEGER;
        let written = case.parts.iter().flat_map(|&part| side.bounds(self.writer, part));
        let written: Vec<Bound> =
            written.map(|bound| if is_integer { bound.for_integers() } else { bound }).collect();
        side.bounds(self.reader, schema).iter().all(|needed| written.iter().any(|bound| bound >= needed))
    }
}

fn is_multiple(step: &Value, of: &Value) -> bool {
    let remainder = step.as_u64().zip(of.as_u64()).and_then(|(step, of)| step.checked_rem(of));
    remainder == Some(0) || cmp::equal(step, of)
}

/// A lower bound, or an upper one negated. The greater of two is the stricter.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Bound {
    rounded: f64,
    /// Orders the integers that round to the same float.
    whole: i128,
    is_exclusive: bool,
}

impl Bound {
    /// The least integer that the bound allows.
    fn for_integers(self) -> Self {
        // Beyond this, adding 1 to a float may not be exact.
        if self.rounded.abs() > 1e15 {
            return self;
        }
        let least = if self.is_exclusive { self.rounded.floor() + 1.0 } else { self.rounded.ceil() };
        Self { rounded: least, whole: least as i128, is_exclusive: false }
    }
}

struct Side {
    /// The inclusive keyword, then the exclusive one.
    keywords: [&'static str; 2],
    sign: i8,
}

const LOWER: Side = Side { keywords: ["minimum", "exclusiveMinimum"], sign: 1 };
const UPPER: Side = Side { keywords: ["maximum", "exclusiveMaximum"], sign: -1 };

impl Side {
    fn bounds<'a>(&self, document: &Document<'a>, schema: &'a Value) -> Vec<Bound> {
        let [inclusive, exclusive] = self.keywords.map(|keyword| document.get(schema, keyword));
        // In draft 4, the exclusive keyword is a flag on the other.
        let is_flagged = exclusive.and_then(Value::as_bool) == Some(true);
        let bound = |(value, is_exclusive): (Option<&Value>, bool)| {
            let number = value?.as_number()?;
            let rounded = number.as_f64()?;
            let whole = number.as_i128().unwrap_or(rounded as i128).saturating_mul(i128::from(self.sign));
            Some(Bound { rounded: rounded * f64::from(self.sign), whole, is_exclusive })
        };
        [(inclusive, is_flagged), (exclusive, true)].into_iter().filter_map(bound).collect()
    }
}
