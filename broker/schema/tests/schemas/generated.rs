//! Generated schemas and values, with the library on plain JSON values as the judge.

use std::cell::Cell;

use millrace_schema::check_change;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Map, Value, json};

use crate::{check, compile, config};

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

fn one_of(values: Value) -> BoxedStrategy<Value> {
    select(values.as_array().cloned().unwrap_or_default()).boxed()
}

fn value() -> impl Strategy<Value = Value> {
    one_of(json!([null, true, -1, 0, 1, 1.0, 1.5, 2, 4, "", "a", "ab", "b"])).prop_recursive(
        3,
        8,
        3,
        |inner| {
            let name = select(vec!["a", "b", "ab", "c"]).prop_map(String::from);
            prop_oneof![
                vec(inner.clone(), 0..3).prop_map(Value::Array),
                btree_map(name, inner, 0..3).prop_map(|members| Value::Object(members.into_iter().collect())),
            ]
        },
    )
}

/// One schema with the keywords of all.
fn merge(schemas: Vec<Value>) -> Value {
    let keywords = schemas.iter().filter_map(Value::as_object).flat_map(Map::clone);
    Value::Object(keywords.collect())
}

/// `properties` always comes with `required`, which keeps the exception for optional properties out of play.
fn schema() -> BoxedStrategy<Value> {
    let keyword = one_of(json!([
        {"type": "integer"}, {"type": "number"}, {"type": "string"}, {"type": "object"}, {"type": "array"},
        {"type": ["string", "null"]}, {"const": 1}, {"const": "a"}, {"enum": [1, 2, "a"]},
        {"minimum": 0}, {"minimum": 1}, {"exclusiveMinimum": 0}, {"maximum": 1.5}, {"exclusiveMaximum": 2},
        {"multipleOf": 1}, {"multipleOf": 2}, {"minLength": 1}, {"maxLength": 1}, {"pattern": "^a"},
        {"minItems": 1}, {"maxItems": 1}, {"uniqueItems": true}, {"minProperties": 1}, {"maxProperties": 1},
        {"items": {"$ref": "#"}}, {"additionalProperties": {"$ref": "#"}}, {"additionalProperties": false},
        {"unevaluatedProperties": false}, {"unevaluatedItems": false}, {"enum": [1.5, "ab"]}
    ]));
    let leaf = prop_oneof![1 => Just(json!(false)), 9 => vec(keyword, 0..3).prop_map(merge)];
    let nested = leaf.prop_recursive(2, 8, 2, |inner| {
        let single = select(vec!["items", "additionalProperties", "not", "contains", "propertyNames"]);
        let listing = select(vec!["allOf", "anyOf", "oneOf", "prefixItems"]);
        let applicator = prop_oneof![
            inner.clone(),
            (single, inner.clone()).prop_map(|(keyword, one)| json!({keyword: one})),
            (listing, vec(inner.clone(), 1..3)).prop_map(|(keyword, list)| json!({keyword: list})),
            (select(vec!["^a", "b$"]), inner.clone())
                .prop_map(|(pattern, one)| json!({"patternProperties": {pattern: one}})),
            (select(vec!["a", "b"]), inner)
                .prop_map(|(name, one)| json!({"required": [name], "properties": {name: one}})),
        ];
        vec(applicator, 1..3).prop_map(merge)
    });
    nested.boxed()
}

#[test]
fn a_compatible_version_accepts_all_that_the_earlier_one_did() {
    let reached = Cell::new(0);
    // Unrelated schemas are seldom compatible, so the two mostly share a part.
    let strategy = (schema(), schema(), schema(), 0..4_u8, vec(value(), 40));
    let outcome = runner(2000).run(&strategy, |(shared, one, other, relation, values)| {
        let (old, new) = match relation {
            0 => (one, other),
            1 => (merge(vec![shared.clone(), one]), shared),
            2 => (merge(vec![shared.clone(), one]), merge(vec![shared, other])),
            _ => (json!({"allOf": [shared.clone(), one]}), json!({"oneOf": [shared, other]})),
        };
        if check_change(None, &config(&[old.clone(), new.clone()])).is_ok() {
            let (writer, reader) = (jsonschema::validator_for(&old), jsonschema::validator_for(&new));
            let (writer, reader) = (writer.unwrap(), reader.unwrap());
            for value in values.iter().filter(|&value| writer.is_valid(value)) {
                reached.set(reached.get() + 1);
                prop_assert!(reader.is_valid(value), "{} allows {}, but {} does not", old, value, new);
            }
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(reached.get() > 2000, "only {} values were tried", reached.get());
}

#[test]
fn tokens_get_the_same_verdict_as_a_parsed_value() {
    let outcome = runner(500).run(&(schema(), vec(value(), 20)), |(schema, values)| {
        let judge = jsonschema::validator_for(&schema).unwrap();
        let compiled = compile(schema).unwrap();
        for value in &values {
            prop_assert_eq!(check(&compiled, value.to_string()).is_ok(), judge.is_valid(value), "{}", value);
        }
        Ok(())
    });
    outcome.unwrap();
}
