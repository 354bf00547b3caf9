//! The rules for the properties of objects and the items of arrays.

use std::{
    collections::{BTreeSet, HashSet},
    ptr,
};

use serde_json::{Value, json};

use super::{
    case::Case,
    proof::{Outcome, Proof},
};
use crate::{document::Document, keywords};

impl<'a> Proof<'_, 'a> {
    pub fn covers_properties(&mut self, case: &Case<'a>, schema: &'a Value) -> Outcome<'a> {
        let mut properties = self.reader.members(schema, "properties");
        self.spend(properties.len())?;
        // A union's tag goes first, so that a wrong branch is given up at once.
        properties.sort_by_key(|(_, inner)| inner.get("const").is_none());
        for (name, inner) in properties {
            let written = self.for_property(self.writer, case, name)?;
            if !(self.may_add_properties && self.is_left_open(case, name, &written)?) {
                self.covers_inner(&written, inner)?;
            }
        }
        Ok(())
    }

    pub fn covers_pattern_properties(&mut self, case: &Case<'a>, schema: &'a Value) -> Outcome<'a> {
        for (pattern, inner) in self.reader.members(schema, "patternProperties") {
            for name in self.described_names(case)? {
                if self.matches(pattern, name)? {
                    let written = self.for_property(self.writer, case, name)?;
                    self.covers_inner(&written, inner)?;
                }
            }
            let maps = case.all(self.writer, "patternProperties");
            let written: Vec<&'a Value> = maps.into_iter().filter_map(|map| map.get(pattern)).collect();
            if written.is_empty() {
                self.covers_undescribed(case, inner, None)?;
            } else {
                self.covers_inner(&written, inner)?;
            }
        }
        Ok(())
    }

    pub fn covers_additional_properties(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        inner: &'a Value,
    ) -> Outcome<'a> {
        for name in self.described_names(case)? {
            if self.describing(self.reader, schema, name)?.is_empty() {
                let written = self.for_property(self.writer, case, name)?;
                self.covers_inner(&written, inner)?;
            }
        }
        let patterns = self.reader.get(schema, "patternProperties");
        self.covers_undescribed(case, inner, patterns)
    }

    pub fn covers_items(&mut self, case: &Case<'a>, schema: &'a Value) -> Outcome<'a> {
        let (prefix, rest) = items(self.reader, schema);
        let written: Vec<_> = case.parts.iter().map(|&part| items(self.writer, part)).collect();
        let longest = written.iter().map(|(prefix, _)| prefix.len()).fold(prefix.len(), usize::max);
        let counts = case.all(self.writer, "maxItems");
        let most = counts.into_iter().filter_map(Value::as_u64).min().unwrap_or(u64::MAX);
        // The index after the longest prefix stands for all later ones.
        for index in (0..=longest).take_while(|&index| (index as u64) < most) {
            self.spend(written.len())?;
            let item: Vec<&'a Value> =
                written.iter().filter_map(|&(prefix, rest)| prefix.get(index).or(rest)).collect();
            if let Some(inner) = prefix.get(index).or(rest) {
                self.covers_inner(&item, inner)?;
            }
        }
        Ok(())
    }

    /// The subschemas that a property of this name satisfies, in a case of either document.
    pub fn for_property(
        &mut self,
        document: &Document<'a>,
        case: &Case<'a>,
        name: &str,
    ) -> Outcome<'a, Vec<&'a Value>> {
        let mut all = Vec::new();
        for &part in &case.parts {
            let describing = self.describing(document, part, name)?;
            if describing.is_empty() {
                all.extend(document.get(part, "additionalProperties"));
            }
            all.extend(describing);
        }
        Ok(all)
    }

    /// What `properties` and `patternProperties` of one subschema give for a name.
    fn describing(
        &mut self,
        document: &Document<'a>,
        schema: &'a Value,
        name: &str,
    ) -> Outcome<'a, Vec<&'a Value>> {
        self.spend(1)?;
        let mut found = Vec::from_iter(document.get(schema, "properties").and_then(|all| all.get(name)));
        for (pattern, inner) in document.members(schema, "patternProperties") {
            if self.matches(pattern, name)? {
                found.push(inner);
            }
        }
        Ok(found)
    }

    fn matches(&mut self, pattern: &str, name: &str) -> Outcome<'a, bool> {
        self.accepts(&json!({ "pattern": pattern }), &[&Value::from(name)])
    }

    fn described_names(&mut self, case: &Case<'a>) -> Outcome<'a, BTreeSet<&'a str>> {
        let writer = self.writer;
        let all: Vec<_> = case.parts.iter().flat_map(|&part| writer.members(part, "properties")).collect();
        self.spend(case.parts.len() + all.len())?;
        Ok(all.into_iter().map(|(name, _)| name).collect())
    }

    /// Proves that `inner` accepts each property that the writer does not list by name, apart from those that
    /// match a pattern in `exempt`.
    fn covers_undescribed(
        &mut self,
        case: &Case<'a>,
        inner: &'a Value,
        exempt: Option<&'a Value>,
    ) -> Outcome<'a> {
        let writer = self.writer;
        let mut failure = None;
        for &part in &case.parts {
            let Some(additional) = writer.get(part, "additionalProperties") else { continue };
            let mut patterns = writer.members(part, "patternProperties");
            patterns.retain(|&(pattern, _)| exempt.and_then(|all| all.get(pattern)).is_none());
            let mut possible = patterns.into_iter().map(|(_, written)| written).chain([additional]);
            match possible.try_for_each(|written| self.covers_inner(&[written], inner)) {
                Ok(()) => return Ok(()),
                Err(gap) => failure = Some(gap),
            }
        }
        match failure {
            Some(gap) => Err(gap),
            None => self.covers_inner(&[], inner),
        }
    }

    /// Whether the writer says nothing at all about a property, not even under a condition.
    fn is_left_open(&mut self, case: &Case<'a>, name: &str, written: &[&'a Value]) -> Outcome<'a, bool> {
        let writer = self.writer;
        if written.iter().any(|&one| one.as_bool() == Some(false) || !writer.assertions(one).is_empty()) {
            return Ok(false);
        }
        let mut seen = HashSet::new();
        let mut pending: Vec<_> = case.parts.iter().map(|&part| (part, false)).collect();
        while let Some((schema, is_conditional)) = pending.pop() {
            if !seen.insert(ptr::from_ref(schema)) {
                continue;
            }
            for (keyword, value) in writer.assertions(schema) {
                self.spend(1 + value.as_array().map_or(0, Vec::len) / 4)?;
                let is_mentioned = match keyword {
                    "properties" => value.get(name).is_some(),
                    "required" => writer.list(schema, keyword).iter().any(|one| one.as_str() == Some(name)),
                    "unevaluatedProperties" => value.is_object(),
                    _ => false,
                };
                if is_mentioned {
                    return Ok(false);
                }
                // The branch chosen from a part's own union is a part too, and the others do not apply.
                let is_chosen = !is_conditional && matches!(keyword, "anyOf" | "oneOf");
                let mut inner = Vec::from_iter(writer.target(schema, keyword));
                if keywords::applies_in_place(keyword) && !is_chosen {
                    inner.extend(keywords::subschemas(keyword, value).unwrap_or_default());
                }
                let is_conditional = is_conditional || !matches!(keyword, "$ref" | "allOf");
                pending.extend(inner.into_iter().map(|one| (one, is_conditional)));
            }
        }
        Ok(true)
    }
}

/// The subschemas for an array's first items, and the one for the rest.
fn items<'a>(document: &Document<'a>, schema: &'a Value) -> (&'a [Value], Option<&'a Value>) {
    match document.get(schema, "items") {
        Some(Value::Array(prefix)) => (prefix.as_slice(), document.get(schema, "additionalItems")),
        rest => (document.list(schema, "prefixItems"), rest),
    }
}
