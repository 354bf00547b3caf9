//! Bounds the work that a schema can ask for on one value, before the validator sees the schema.
//!
//! How often a value is visited depends on the data as well, and is bounded by [`crate::data::Meter`].

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use millrace_api::Result;
use serde_json::Value;

use crate::{
    document::{Address, Document},
    keywords, limits,
};

#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// See [`limits::WEIGHT`].
    pub weight: usize,
    /// See [`limits::CHAIN`].
    pub chain: usize,
}

impl Cost {
    /// The greatest of any subschema. Refuses a document that is over a limit.
    pub fn of(document: &Document<'_>) -> Result<Self> {
        check_patterns(document)?;
        let mut walk = Walk { document, anchors: dynamic_anchors(document)?, costs: HashMap::new() };
        let mut most = Self { weight: 1, chain: 1 };
        for &schema in &document.subschemas {
            let cost = walk.cost(schema, 1)?;
            most = Self { weight: most.weight.max(cost.weight), chain: most.chain.max(cost.chain) };
        }
        Ok(most)
    }

    /// How deep data may be nested for its evaluation to fit on the stack.
    pub fn data_depth(self) -> usize {
        limits::DATA_DEPTH.min(limits::NESTED_SUBSCHEMAS / self.chain)
    }
}

struct Walk<'d, 'a> {
    document: &'d Document<'a>,
    anchors: Vec<&'a Value>,
    /// `None` while the subschema is being walked.
    costs: HashMap<Address, Option<Cost>>,
}

impl<'a> Walk<'_, 'a> {
    fn cost(&mut self, schema: &'a Value, depth: usize) -> Result<Cost> {
        let document = self.document;
        let too_long = || {
            let most = limits::CHAIN;
            document.fault(schema, "", format!("is in a chain of over {most} references and combinators"))
        };
        match self.costs.get(&ptr::from_ref(schema)) {
            Some(Some(cost)) => return Ok(*cost),
            Some(None) => {
                let cause = "refers to itself without going into a property or an item, so it never ends";
                return Err(document.fault(schema, "", cause));
            }
            None if depth > limits::CHAIN => return Err(too_long()),
            None => {}
        }
        self.costs.insert(ptr::from_ref(schema), None);
        let mut cost = Cost { weight: 1, chain: 1 };
        let mut passes = 1;
        for (keyword, value) in document.assertions(schema) {
            // These evaluate their neighbours again, to learn what those have looked at.
            passes += usize::from(keyword.starts_with("unevaluated"));
            cost.weight += own_weight(keyword, value);
            for inner in self.applied_in_place(schema, keyword, value) {
                let inner = self.cost(inner, depth + 1)?;
                cost = Cost { weight: cost.weight + inner.weight, chain: cost.chain.max(inner.chain + 1) };
            }
        }
        cost.weight *= passes;
        if cost.chain > limits::CHAIN {
            return Err(too_long());
        }
        if cost.weight > limits::WEIGHT {
            let most = limits::WEIGHT;
            let cause =
                format!("applies over {most} subschemas and required names to one value: simplify it");
            return Err(document.fault(schema, "", cause));
        }
        self.costs.insert(ptr::from_ref(schema), Some(cost));
        Ok(cost)
    }

    fn applied_in_place(&self, schema: &'a Value, keyword: &'a str, value: &'a Value) -> Vec<&'a Value> {
        if keywords::applies_in_place(keyword) {
            return keywords::subschemas(keyword, value).unwrap_or_default();
        }
        let Some(target) = self.document.target(schema, keyword) else { return Vec::new() };
        let anchor = match keyword {
            "$dynamicRef" => "$dynamicAnchor",
            "$recursiveRef" => "$recursiveAnchor",
            _ => return vec![target],
        };
        match target.get(anchor).filter(|name| **name != Value::Bool(false)) {
            // Any subschema with the same anchor may take the target's place.
            Some(name) => {
                let others = self.anchors.iter().copied().filter(|other| !ptr::eq(*other, target));
                others.filter(|other| other.get(anchor) == Some(name)).chain([target]).collect()
            }
            None => vec![target],
        }
    }
}

/// What a keyword adds to the errors for one value: one for each missing name, or a copy of its own text.
fn own_weight(keyword: &str, value: &Value) -> usize {
    let names = |list: &Value| list.as_array().map_or(0, Vec::len);
    match (keyword, value) {
        ("required", _) => names(value),
        ("dependentRequired" | "dependencies", Value::Object(lists)) => lists.values().map(names).sum(),
        ("not", _) => value.to_string().len() / 64,
        _ => 0,
    }
}

fn dynamic_anchors<'a>(document: &Document<'a>) -> Result<Vec<&'a Value>> {
    let mut anchors = document.subschemas.clone();
    anchors.retain(|schema| schema.get("$dynamicAnchor").or(schema.get("$recursiveAnchor")).is_some());
    if let Some(schema) = anchors.get(limits::DYNAMIC_ANCHORS) {
        let cause = format!("is one of over {} dynamic anchors: use $ref", limits::DYNAMIC_ANCHORS);
        return Err(document.fault(schema, "", cause));
    }
    Ok(anchors)
}

fn check_patterns(document: &Document<'_>) -> Result<()> {
    let mut patterns = HashSet::new();
    for &schema in &document.subschemas {
        let of_names = document.members(schema, "patternProperties");
        let of_names = of_names.into_iter().map(|(pattern, _)| ("patternProperties", pattern));
        let of_value = document.get(schema, "pattern").and_then(Value::as_str);
        for (keyword, pattern) in of_names.chain(of_value.map(|pattern| ("pattern", pattern))) {
            patterns.insert(pattern);
            let cause = if pattern.len() > limits::PATTERN_BYTES {
                format!("has a pattern of over {} bytes", limits::PATTERN_BYTES)
            } else if patterns.len() > limits::PATTERNS {
                format!("has one of over {} different patterns", limits::PATTERNS)
            } else {
                continue;
            };
            return Err(document.fault(schema, keyword, cause));
        }
    }
    Ok(())
}
