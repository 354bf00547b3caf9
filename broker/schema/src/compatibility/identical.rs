//! The rule for any keyword: it is compatible if neither it nor what it refers to has changed.

use std::{collections::HashSet, ptr};

use jsonschema::json::cmp;
use serde_json::Value;

use super::{
    case::Case,
    proof::{Gap, Outcome, Proof},
};
use crate::keywords;

/// A subschema of the writer, and one of the reader.
type Pair<'a> = (&'a Value, &'a Value);

impl<'a> Proof<'_, 'a> {
    /// Whether two subschemas differ in annotations at most.
    pub fn are_identical(&mut self, written: &'a Value, schema: &'a Value) -> Outcome<'a, bool> {
        self.are_all_identical(vec![(written, schema)])
    }

    /// Whether one part of the case has the same as `schema` for a group of keywords that act together.
    pub fn is_unchanged(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        group: &[&'a str],
    ) -> Outcome<'a, bool> {
        for &part in &case.parts {
            self.spend(1)?;
            let mut pending = Vec::new();
            if group.iter().all(|&keyword| self.pair_up((part, schema), keyword, &mut pending))
                && self.are_all_identical(pending)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn require_unchanged(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        keyword: &'a str,
        group: &[&'a str],
    ) -> Outcome<'a> {
        if self.is_unchanged(case, schema, group)? {
            return Ok(());
        }
        Err(Gap::outside_rules(schema, keyword, "is new or changed, and no rule compares this keyword"))
    }

    fn are_all_identical(&mut self, mut pending: Vec<Pair<'a>>) -> Outcome<'a, bool> {
        let mut seen = HashSet::new();
        while let Some((written, schema)) = pending.pop() {
            if !seen.insert((ptr::from_ref(written), ptr::from_ref(schema))) {
                continue;
            }
            let before = pending.len();
            let is_same = if written.is_object() && schema.is_object() {
                let assertions = self.reader.assertions(schema);
                assertions.len() == self.writer.assertions(written).len()
                    && assertions.iter().all(|one| self.pair_up((written, schema), one.0, &mut pending))
            } else {
                written == schema
            };
            self.spend(breadth(written) + breadth(schema) + pending.len() - before)?;
            if !is_same {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a keyword is the same in both, provided that the pairs added to `pending` are.
    fn pair_up(&self, (written, schema): Pair<'a>, keyword: &'a str, pending: &mut Vec<Pair<'a>>) -> bool {
        let (old, new) = match (self.writer.get(written, keyword), self.reader.get(schema, keyword)) {
            (Some(old), Some(new)) => (old, new),
            (old, new) => return old.is_none() && new.is_none(),
        };
        // The drafts disagree on which items count as evaluated.
        let differs_by_draft = keyword == "unevaluatedItems" && self.writer.draft != self.reader.draft;
        if differs_by_draft || keywords::is_dynamic_reference(keyword) {
            return false;
        }
        if keyword == "$ref" {
            let targets = self.writer.target(written, keyword).zip(self.reader.target(schema, keyword));
            pending.extend(targets);
            return targets.is_some();
        }
        let is_same_shape = match (old, new) {
            (Value::Object(old), Value::Object(new)) if keywords::names_subschemas(keyword) => {
                old.keys().eq(new.keys())
            }
            _ => old.as_array().map(Vec::len) == new.as_array().map(Vec::len),
        };
        match keywords::subschemas(keyword, old).zip(keywords::subschemas(keyword, new)) {
            Some((old, new)) => {
                pending.extend(old.into_iter().zip(new));
                is_same_shape
            }
            None => cmp::equal(old, new),
        }
    }
}

/// The steps that comparing a subschema's own keywords takes. A long `enum` counts for more.
fn breadth(schema: &Value) -> usize {
    let keywords = schema.as_object().into_iter().flatten();
    1 + keywords.map(|(_, value)| 1 + value.as_array().map_or(0, Vec::len) / 4).sum::<usize>()
}
