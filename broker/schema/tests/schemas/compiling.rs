use millrace_api::ErrorKind;
use millrace_schema::{Schema, warnings};
use serde_json::{Map, Value, json};

use crate::{check, compile, config};

#[track_caller]
fn assert_refused(schema: Value, words: &str) {
    let error = compile(schema).expect_err("the schema is refused");
    assert_eq!(error.kind, ErrorKind::Invalid);
    assert!(error.message.starts_with("version \"v1\": ") && error.message.contains(words), "{error}");
}

/// A schema whose definitions each hold `link` of a reference to the next.
fn chain(length: usize, link: fn(Value) -> Value) -> Value {
    let linked =
        |index: usize| (format!("d{index}"), link(json!({"$ref": format!("#/$defs/d{}", index + 1)})));
    let mut definitions: Map<String, Value> = (0..length).map(linked).collect();
    definitions.insert(format!("d{length}"), json!({"type": "integer"}));
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

#[test]
fn a_schema_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<Schema>();
}

#[test]
fn text_that_is_not_json_is_refused() {
    let mut config = config(&[json!({})]);
    config.versions[0].json_schema = "{".into();
    assert!(Schema::compile(&config).unwrap_err().message.contains("is not JSON"));
}

#[test]
fn an_invalid_schema_is_refused_with_its_place() {
    assert_refused(json!({"properties": {"a": {"minimum": "1"}}}), "#/properties/a/minimum");
    assert_refused(json!({"$ref": "#/x-a", "x-a": {"minimum": "1"}}), "#/x-a/minimum");
}

#[test]
fn nothing_outside_the_document_can_be_named() {
    for other in ["https://schemas.invalid/a.json", "a.json", "https://json-schema.org/draft/2020-12/schema"]
    {
        assert_refused(json!({"items": {"$ref": other}}), "#/items/$ref");
    }
    assert_refused(json!({"$dynamicRef": "https://schemas.invalid/a.json#a"}), "this document");
    assert_refused(json!({"$ref": "#/$defs/missing"}), "this document");
    assert_refused(json!({"$schema": "https://schemas.invalid/meta"}), "#/$schema");
}

#[test]
fn references_by_id_and_anchor_resolve() {
    let schema = compile(json!({
        "$id": "https://schemas.invalid/order",
        "prefixItems": [{"$ref": "count"}, {"$ref": "#name"}],
        "$defs": {"a": {"$id": "count", "type": "integer"}, "b": {"$anchor": "name", "type": "string"}},
    }));
    let schema = schema.unwrap();
    check(&schema, r#"[1, "a"]"#).unwrap();
    assert_eq!(check(&schema, r#"["a", 1]"#).unwrap_err().errors.len(), 2);
}

#[test]
fn an_earlier_draft_keeps_its_meaning() {
    let draft = "http://json-schema.org/draft-04/schema#";
    let schema = compile(json!({"$schema": draft, "minimum": 1, "exclusiveMinimum": true})).unwrap();
    assert!(check(&schema, "2").is_ok() && check(&schema, "1").is_err());
}

#[test]
fn a_cycle_that_consumes_no_data_is_refused() {
    assert_refused(json!({"$ref": "#"}), "never ends");
    assert_refused(json!({"anyOf": [{"type": "null"}, {"not": {"$ref": "#"}}]}), "never ends");
    assert_refused(json!({"$dynamicAnchor": "a", "$dynamicRef": "#a"}), "never ends");
    compile(json!({"items": {"$ref": "#"}})).unwrap();
}

#[test]
fn references_that_multiply_the_work_are_refused() {
    assert_refused(chain(14, |next| json!({"allOf": [next.clone(), next]})), "to one value");
    assert_refused(chain(500, |next| next), "chain");
}

#[test]
fn a_deep_schema_is_refused() {
    assert_refused((0..70).fold(json!({}), |inner, _| json!({"items": inner})), "levels deep");
}

#[test]
fn patterns_that_are_large_or_backtrack_are_refused() {
    assert_refused(json!({"pattern": "^(a+)\\1$"}), "backtracking");
    assert_refused(json!({"pattern": "((a|bc){1000}d){1000}"}), "too large");
    assert_refused(json!({"pattern": "a".repeat(2000)}), "over 1024 bytes");
}

#[test]
fn a_misspelt_keyword_gets_a_warning() {
    let schema = json!({"title": "a", "x-owner": "b", "properties": {"requried": {"requried": ["c"]}}});
    let found = warnings(&config(&[schema]));
    assert_eq!(found.len(), 1, "{found:?}");
    assert!(found[0].contains("#/properties/requried/requried"), "{found:?}");
}

#[test]
fn warnings_are_bounded() {
    let schema = (0..100).map(|index| (format!("k{index}"), Value::Null)).collect();
    assert_eq!(warnings(&config(&[Value::Object(schema)])).len(), 20);
}
