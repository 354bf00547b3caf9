//! One version's schema, with its draft known and its references resolved.

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use millrace_api::{Error, Result, excerpt, proto::admin::SchemaVersion};
use referencing::{Draft, Registry, Resolver, Retrieve, Uri};
use serde_json::Value;

use crate::{keywords, limits, pointer, validator};

/// The base that the validator gives a schema without an `$id`.
const DEFAULT_BASE: &str = "json-schema:///";

/// Tells apart subschemas that are equal but in different places.
pub type Address = *const Value;

pub struct Document<'a> {
    pub root: &'a Value,
    pub draft: Draft,
    /// Each object that is used as a schema, once.
    pub subschemas: Vec<&'a Value>,
    /// For a subschema and one of its reference keywords: where that leads, dynamic scope aside.
    targets: HashMap<(Address, &'a str), &'a Value>,
}

pub fn parse(version: &SchemaVersion) -> Result<Value> {
    serde_json::from_str(&version.json_schema)
        .map_err(|cause| Error::invalid(format!("jsonSchema is not JSON: {cause}")))
}

/// Puts the version's name in front of an error's message.
pub fn about(version: &SchemaVersion) -> impl Fn(Error) -> Error {
    move |error: Error| error.about(format!("version {:?}", excerpt(&version.name)))
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Value) -> Result<Self> {
        let draft = Draft::Draft202012.detect(root);
        let mut document = Self { root, draft, subschemas: Vec::new(), targets: HashMap::new() };
        let mut values = HashMap::new();
        document.index(root, 1, &mut values)?;
        if draft == Draft::Unknown {
            let cause = "is not a standard draft: name 2020-12, 2019-09, 7, 6 or 4, or leave it out";
            return Err(document.fault(root, "$schema", cause));
        }
        document.check_form(root)?;

        let resource = draft.create_resource_ref(root);
        let base = resource.id().unwrap_or(DEFAULT_BASE).trim_end_matches('#').to_owned();
        let builder = Registry::new().retriever(Placeholders).draft(draft);
        let registry = builder.add(&base, resource).map_err(unresolved)?.prepare().map_err(unresolved)?;
        let resolver = registry.resolver(referencing::uri::from_str(&base).map_err(unresolved)?);
        let (_, resolver, _) = resolver.lookup("#").map_err(unresolved)?.into_inner();
        document.resolve(resolver, &values)?;

        // A reference may lead where the meta-schema did not look, such as under an unknown keyword.
        let targets: HashSet<Address> = document.targets.values().copied().map(ptr::from_ref).collect();
        for &schema in document.subschemas.iter().skip(1) {
            if targets.contains(&ptr::from_ref(schema)) {
                document.check_form(schema)?;
            }
        }
        Ok(document)
    }

    /// The value of a keyword, unless the draft ignores it here.
    pub fn get(&self, schema: &'a Value, keyword: &str) -> Option<&'a Value> {
        schema.get(keyword).filter(|_| self.heeds(schema, keyword))
    }

    pub fn heeds(&self, schema: &Value, keyword: &str) -> bool {
        let is_hidden = self.draft <= Draft::Draft7 && keyword != "$ref" && schema.get("$ref").is_some();
        self.draft.is_known_keyword(keyword) && !is_hidden
    }

    /// The keywords of a subschema that can refuse a value.
    pub fn assertions(&self, schema: &'a Value) -> Vec<(&'a str, &'a Value)> {
        let all = schema.as_object().into_iter().flatten().map(|(keyword, value)| (keyword.as_str(), value));
        all.filter(|(keyword, _)| self.heeds(schema, keyword) && keywords::asserts(keyword)).collect()
    }

    /// The items of a keyword whose value is an array. None if it is absent.
    pub fn list(&self, schema: &'a Value, keyword: &str) -> &'a [Value] {
        self.get(schema, keyword).and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default()
    }

    /// The members of a keyword whose value is an object. None if it is absent.
    pub fn members(&self, schema: &'a Value, keyword: &str) -> Vec<(&'a str, &'a Value)> {
        let members = self.get(schema, keyword).and_then(Value::as_object).into_iter().flatten();
        members.map(|(name, value)| (name.as_str(), value)).collect()
    }

    pub fn target(&self, schema: &'a Value, keyword: &'a str) -> Option<&'a Value> {
        self.targets.get(&(ptr::from_ref(schema), keyword)).copied()
    }

    pub fn fault(&self, schema: &Value, keyword: &str, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{} {cause}", pointer::locate(self.root, schema, keyword)))
    }

    /// Checks a subschema against the draft's meta-schema.
    fn check_form(&self, schema: &Value) -> Result<()> {
        let outcome = match self.draft {
            Draft::Draft4 => jsonschema::draft4::meta::validate(schema),
            Draft::Draft6 => jsonschema::draft6::meta::validate(schema),
            Draft::Draft7 => jsonschema::draft7::meta::validate(schema),
            Draft::Draft201909 => jsonschema::draft201909::meta::validate(schema),
            _ => jsonschema::draft202012::meta::validate(schema),
        };
        outcome.map_err(|error| validator::refusal(&pointer::locate(self.root, schema, ""), &error))
    }

    fn index(&self, value: &'a Value, depth: usize, values: &mut HashMap<Address, &'a Value>) -> Result<()> {
        values.insert(ptr::from_ref(value), value);
        let inner: Vec<&'a Value> = match value {
            Value::Object(members) => members.values().collect(),
            Value::Array(items) => items.iter().collect(),
            _ => return Ok(()),
        };
        if depth > limits::SCHEMA_DEPTH {
            let cause = format!("is nested over {} levels deep: move parts to $defs", limits::SCHEMA_DEPTH);
            return Err(self.fault(value, "", cause));
        }
        inner.into_iter().try_for_each(|inner| self.index(inner, depth + 1, values))
    }

    /// Finds every subschema, with the validator's own resolver so that both see the same targets.
    fn resolve(&mut self, resolver: Resolver<'_>, values: &HashMap<Address, &'a Value>) -> Result<()> {
        let (mut visited, mut listed) = (HashSet::new(), HashSet::new());
        let mut pending = vec![(self.root, resolver)];
        while let Some((schema, resolver)) = pending.pop() {
            let Some(members) = schema.as_object() else { continue };
            let address = ptr::from_ref(schema);
            if !visited.insert((address, resolver.base_uri())) {
                continue;
            }
            if listed.insert(address) {
                self.subschemas.push(schema);
            }
            if self.draft.detect(schema) != self.draft {
                return Err(self.fault(schema, "$schema", "differs from the root's: use one draft"));
            }
            for (keyword, value) in members {
                if !self.heeds(schema, keyword) {
                    continue;
                }
                for inner in keywords::subschemas(keyword, value).unwrap_or_default() {
                    let resource = self.draft.create_resource_ref(inner);
                    pending.push((inner, resolver.in_subresource(resource).map_err(unresolved)?));
                }
                if keyword != "$ref" && !keywords::is_dynamic_reference(keyword) {
                    continue;
                }
                let found = value.as_str().and_then(|reference| {
                    let (contents, resolver, _) = resolver.lookup(reference).ok()?.into_inner();
                    Some((*values.get(&ptr::from_ref(contents))?, resolver))
                });
                let Some((target, resolver)) = found else {
                    let cause = "leads to nothing in this document, and nothing is fetched: \
                                 put the schema that it means under $defs";
                    return Err(self.fault(schema, keyword, cause));
                };
                let earlier = self.targets.insert((address, keyword.as_str()), target);
                if earlier.is_some_and(|earlier| !ptr::eq(earlier, target)) {
                    return Err(self.fault(schema, keyword, "has two meanings: remove the $id around it"));
                }
                pending.push((target, resolver));
            }
        }
        Ok(())
    }
}

/// Answers for every other document with an empty schema, and fetches nothing. Failing here would not tell
/// which reference left the document; [`Document::resolve`] refuses it, and names its place.
struct Placeholders;

impl Retrieve for Placeholders {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        Ok(Value::Object(serde_json::Map::new()))
    }
}

fn unresolved(cause: referencing::Error) -> Error {
    let cause = pointer::shorten(&cause.to_string(), limits::DETAIL_BYTES);
    Error::invalid(format!("a $ref or $id cannot be resolved within this document: {cause}"))
}
