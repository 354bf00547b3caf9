//! The search for a proof that a reader accepts every value of a writer, and the bounds on that search.

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use jsonschema::{
    Draft, Validator,
    json::{SerdeJson, cmp},
};
use serde_json::Value;

use super::case::{Case, Types};
use crate::{
    document::{Address, Document},
    limits, validator,
};

const VALIDATOR_STEPS: usize = 1_000;
const PATTERN_STEPS: usize = 50_000;

/// The place in the reader for which no proof was found.
pub struct Gap<'a> {
    pub schema: &'a Value,
    /// Empty for the subschema as a whole.
    pub keyword: &'a str,
    /// Continues a sentence whose subject is the place.
    pub reason: String,
    /// No rule applies, so the versions may well be compatible.
    pub is_outside_rules: bool,
}

pub type Outcome<'a, T = ()> = Result<T, Gap<'a>>;

impl<'a> Gap<'a> {
    pub fn new(schema: &'a Value, keyword: &'a str, reason: impl Into<String>) -> Self {
        Self { schema, keyword, reason: reason.into(), is_outside_rules: false }
    }

    pub fn outside_rules(schema: &'a Value, keyword: &'a str, reason: impl Into<String>) -> Self {
        Self { is_outside_rules: true, ..Self::new(schema, keyword, reason) }
    }
}

/// What the proofs of one change share.
pub struct Work {
    steps: usize,
    /// For schemas of one keyword, by their draft and text.
    validators: HashMap<(Draft, String), Option<Validator>>,
}

impl Work {
    pub fn new() -> Self {
        Self { steps: limits::COMPARISON_STEPS, validators: HashMap::new() }
    }
}

/// The writer's subschemas for a value, and the reader's.
type Goal = (Vec<Address>, Address);

pub struct Proof<'p, 'a> {
    pub writer: &'p Document<'a>,
    pub reader: &'p Document<'a>,
    /// Whether the reader may describe an optional property that the writer left open.
    pub may_add_properties: bool,
    work: &'p mut Work,
    depth: usize,
    /// The goals that are proved or being proved.
    assumed: HashSet<Goal>,
    /// The same, oldest first. When one fails, the later ones may have relied on it and are withdrawn too.
    order: Vec<Goal>,
}

impl<'p, 'a> Proof<'p, 'a> {
    pub fn new(
        writer: &'p Document<'a>,
        reader: &'p Document<'a>,
        may_add_properties: bool,
        work: &'p mut Work,
    ) -> Self {
        Self {
            writer,
            reader,
            may_add_properties,
            work,
            depth: 0,
            assumed: HashSet::new(),
            order: Vec::new(),
        }
    }

    pub fn run(mut self) -> Outcome<'a> {
        let (writer, reader) = (self.writer, self.reader);
        if cmp::equal(writer.root, reader.root) {
            return Ok(());
        }
        if (writer.draft == Draft::Draft4) != (reader.draft == Draft::Draft4) {
            let reason = "differs, and draft 4 has other integers than later drafts";
            return Err(Gap::outside_rules(reader.root, "$schema", reason));
        }
        let outcome = self.covers_inner(&[writer.root], reader.root);
        if outcome.is_err() {
            // Once the steps are spent, every gap is for that reason.
            self.spend(0)?;
        }
        outcome
    }

    pub fn spend(&mut self, steps: usize) -> Outcome<'a> {
        self.work.steps = self.work.steps.saturating_sub(steps);
        if self.work.steps == 0 {
            return Err(Gap::outside_rules(self.reader.root, "", "takes too many steps to compare"));
        }
        Ok(())
    }

    /// Proves that `schema` accepts an item or a property that satisfies all of `written`.
    ///
    /// A goal that comes up again within its own proof holds by induction: the value is smaller by then.
    pub fn covers_inner(&mut self, written: &[&'a Value], schema: &'a Value) -> Outcome<'a> {
        self.spend(1 + written.len())?;
        let goal: Goal = (written.iter().copied().map(ptr::from_ref).collect(), ptr::from_ref(schema));
        if !self.assumed.insert(goal.clone()) {
            return Ok(());
        }
        let start = self.order.len();
        self.order.push(goal);
        let case = Case::new(self.writer, written);
        let outcome = self.covers(&case, schema);
        if outcome.is_err() {
            for goal in self.order.drain(start..) {
                self.assumed.remove(&goal);
            }
        }
        outcome
    }

    /// Proves that the reader's `schema` accepts every value of the writer's `case`.
    pub fn covers(&mut self, case: &Case<'a>, schema: &'a Value) -> Outcome<'a> {
        self.spend(case.size())?;
        if self.depth == limits::COMPARISON_DEPTH {
            return Err(Gap::outside_rules(schema, "", "is nested too deeply to compare"));
        }
        self.depth += 1;
        let outcome = self.covers_keywords(case, schema);
        self.depth -= 1;
        outcome
    }

    /// Whether a schema without subschemas accepts all of `values`.
    pub fn accepts(&mut self, schema: &Value, values: &[&Value]) -> Outcome<'a, bool> {
        let draft = self.reader.draft;
        let key = (draft, schema.to_string());
        let compiling = if schema.get("pattern").is_some() { PATTERN_STEPS } else { VALIDATOR_STEPS };
        let is_compiled = self.work.validators.contains_key(&key);
        self.spend(values.len() + key.1.len() / 4 + if is_compiled { 0 } else { compiling })?;
        let entry = self.work.validators.entry(key);
        match entry.or_insert_with(|| validator::build::<SerdeJson>(schema, draft).ok()) {
            Some(validator) => Ok(values.iter().all(|&value| validator.is_valid(value))),
            None => Err(Gap::outside_rules(self.reader.root, "", "has a keyword that does not compile")),
        }
    }

    fn covers_keywords(&mut self, case: &Case<'a>, schema: &'a Value) -> Outcome<'a> {
        if case.types == Types::NONE {
            return Ok(());
        }
        let mut assertions = self.reader.assertions(schema);
        self.spend(schema.as_object().map_or(0, |all| all.len()))?;
        if assertions.is_empty() && schema.as_bool() != Some(false) {
            return Ok(());
        }
        for &part in &case.parts {
            if self.are_identical(part, schema)? {
                return Ok(());
            }
        }
        // Before any keyword, or a property that only a branch describes would seem to be new.
        if !case.unions.is_empty() {
            return self.covers_each_branch(case, schema);
        }
        if assertions.is_empty() {
            return Err(Gap::new(schema, "", "refuses a property, item or value that was allowed"));
        }
        // A changed type explains more than what follows from it, and rules a branch out soonest.
        assertions.sort_by_key(|(keyword, _)| *keyword != "type");
        for (keyword, value) in assertions {
            if case.types.overlaps(constrained_by(keyword)) {
                self.covers_keyword(case, schema, keyword, value)?;
            }
        }
        Ok(())
    }

    fn covers_keyword(
        &mut self,
        case: &Case<'a>,
        schema: &'a Value,
        keyword: &'a str,
        value: &'a Value,
    ) -> Outcome<'a> {
        let reader = self.reader;
        match keyword {
            "$ref" => match reader.target(schema, keyword) {
                Some(target) => self.covers(case, target),
                None => Err(Gap::outside_rules(schema, keyword, "leads nowhere")),
            },
            "allOf" => reader.list(schema, keyword).iter().try_for_each(|part| self.covers(case, part)),
            "anyOf" | "oneOf" => self.covers_union(case, schema, keyword),
            "properties" => self.covers_properties(case, schema),
            "patternProperties" => self.covers_pattern_properties(case, schema),
            "additionalProperties" => self.covers_additional_properties(case, schema, value),
            "items" | "prefixItems" | "additionalItems" => self.covers_items(case, schema),
            "if" | "then" | "else" => self.require_unchanged(case, schema, keyword, &["if", "then", "else"]),
            "contains" | "minContains" | "maxContains" => {
                self.require_unchanged(case, schema, keyword, &["contains", "minContains", "maxContains"])
            }
            "not" | "propertyNames" | "dependencies" | "dependentRequired" | "dependentSchemas" => {
                self.require_unchanged(case, schema, keyword, &[keyword])
            }
            "unevaluatedItems" | "unevaluatedProperties" if value.as_bool() == Some(true) => Ok(()),
            "unevaluatedItems" | "unevaluatedProperties" | "$dynamicRef" | "$recursiveRef" => {
                Err(Gap::outside_rules(schema, keyword, "depends on the schema around it, which changed"))
            }
            _ => self.covers_scalar(case, schema, keyword, value),
        }
    }
}

/// The types of which a keyword can refuse a value.
fn constrained_by(keyword: &str) -> Types {
    match keyword {
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => Types::NUMBER,
        "minLength" | "maxLength" | "pattern" => Types::STRING,
        "items" | "prefixItems" | "additionalItems" | "unevaluatedItems" | "minItems" | "maxItems" => {
            Types::ARRAY
        }
        "uniqueItems" | "contains" | "minContains" | "maxContains" => Types::ARRAY,
        "properties" | "patternProperties" | "additionalProperties" | "unevaluatedProperties" => {
            Types::OBJECT
        }
        "required" | "minProperties" | "maxProperties" | "propertyNames" => Types::OBJECT,
        "dependencies" | "dependentRequired" | "dependentSchemas" => Types::OBJECT,
        _ => Types::ALL,
    }
}
