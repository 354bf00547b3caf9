use millrace_api::{ErrorKind, Result, proto::admin::Compatibility};
use millrace_schema::check_change;
use serde_json::{Value, json};

use crate::config;

fn change(compatibility: Compatibility, versions: &[Value]) -> Result<()> {
    let mut next = config(versions);
    next.set_compatibility(compatibility);
    check_change(Some(&config(&versions[..1])), &next)
}

#[track_caller]
fn assert_conflict(outcome: Result<()>, words: &str) {
    let error = outcome.expect_err("the change is refused");
    assert!(error.kind == ErrorKind::Conflict && error.message.contains(words), "{error}");
}

/// The change is compatible, and its reverse is refused at `place`.
#[track_caller]
fn assert_widens(narrow: Value, wide: Value, place: &str) {
    assert_eq!(change(Compatibility::Backward, &[narrow.clone(), wide.clone()]), Ok(()));
    assert_conflict(change(Compatibility::Backward, &[wide, narrow]), place);
}

fn tagged(tag: &str) -> Value {
    json!({"type": "object", "required": ["kind"], "properties": {"kind": {"const": tag}}})
}

#[test]
fn a_version_in_force_can_only_be_retired() {
    let earlier = config(&[json!({"minimum": 1}), json!({})]);
    let mut next = earlier.clone();
    next.versions[0].retired = true;
    next.versions[0].json_schema = r#"{ "minimum": 1.0 }"#.into();
    check_change(Some(&earlier), &next).unwrap();
    next.versions.swap(0, 1);
    assert_conflict(check_change(Some(&earlier), &next), "moved");
    assert_conflict(check_change(Some(&earlier), &config(&[json!({"minimum": 1})])), "retired: true");
    assert_conflict(check_change(Some(&earlier), &config(&[json!({}), json!({})])), "edited");
}

#[test]
fn constraints_may_be_loosened_but_not_tightened() {
    assert_widens(json!(false), json!(true), "its # ");
    assert_widens(json!({"type": "integer"}), json!({"type": "number"}), "#/type");
    assert_widens(json!({"const": "a"}), json!({"enum": ["a", "b"]}), "#/const");
    assert_widens(json!({"enum": ["ab"]}), json!({"type": "string", "pattern": "^a"}), "#/enum");
    assert_widens(json!({"exclusiveMinimum": 0}), json!({"minimum": 0}), "#/exclusiveMinimum");
    assert_widens(
        json!({"maximum": 9007199254740992_u64}),
        json!({"maximum": 9007199254740993_u64}),
        "#/maximum",
    );
    assert_widens(json!({"multipleOf": 4}), json!({"multipleOf": 2}), "#/multipleOf");
    assert_widens(json!({"maxLength": 4}), json!({"maxLength": 5}), "#/maxLength");
    assert_widens(json!({"uniqueItems": true}), json!({}), "#/uniqueItems");
    assert_widens(json!({"required": ["a", "b"]}), json!({"required": ["a"]}), "requires \"b\"");
    assert_widens(json!({"additionalProperties": false}), json!({}), "#/additionalProperties");
    assert_widens(
        json!({"items": {"type": "null"}}),
        json!({"prefixItems": [{"type": "null"}]}),
        "#/items/type",
    );
}

#[test]
fn a_union_may_gain_a_branch() {
    assert_widens(
        json!({"type": "string"}),
        json!({"anyOf": [{"type": "string"}, {"type": "null"}]}),
        "#/type",
    );
    let (two, three) = (["a", "b"].map(tagged), ["a", "b", "c"].map(tagged));
    assert_widens(json!({"oneOf": two}), json!({"oneOf": three}), "#/oneOf");
}

#[test]
fn a_branch_that_overlaps_another_breaks_one_of() {
    let versions =
        [json!({"oneOf": [{"type": "integer"}]}), json!({"oneOf": [{"type": "integer"}, {"minimum": 0}]})];
    assert_conflict(change(Compatibility::Backward, &versions), "cannot be shown compatible");
}

#[test]
fn recursive_schemas_are_compared_through_their_references() {
    let tree = |name: &str| {
        let node =
            json!({"properties": {"children": {"items": {"$ref": "#/$defs/node"}}, "size": {"type": name}}});
        json!({"$ref": "#/$defs/node", "$defs": {"node": node}})
    };
    assert_widens(tree("integer"), tree("number"), "#/$defs/node/properties/size/type");
}

#[test]
fn a_keyword_without_a_rule_must_keep_what_it_refers_to() {
    let not = |name: &str, title: &str| {
        let reference = json!({"$ref": "#/$defs/a", "title": title});
        json!({"not": reference, "$defs": {"a": {"type": name}}})
    };
    change(Compatibility::Full, &[not("null", "a"), not("null", "b")]).unwrap();
    let changed = [not("null", "a"), not("string", "a")];
    assert_conflict(change(Compatibility::Backward, &changed), "cannot be shown compatible");
    change(Compatibility::None, &changed).unwrap();
}

#[test]
fn an_optional_property_may_be_added() {
    let versions =
        [json!({"type": "object"}), json!({"type": "object", "properties": {"a": {"type": "string"}}})];
    change(Compatibility::Full, &versions).unwrap();
}

#[test]
fn a_dropped_property_cannot_return_with_another_type() {
    let with = |name: &str| json!({"properties": {"a": {"type": name}}});
    let versions = [with("string"), json!({}), with("integer")];
    assert_conflict(change(Compatibility::Backward, &versions), "\"v3\" is not compatible with \"v1\"");
}

#[test]
fn a_property_that_the_earlier_version_constrained_is_not_new() {
    let new = json!({"properties": {"a": {"type": "integer"}}});
    let described = json!({"properties": {"a": {"type": "string"}}});
    for old in [
        json!({"anyOf": [described.clone()]}),
        json!({"if": true, "then": described}),
        json!({"required": ["a"]}),
        json!({"additionalProperties": {"type": "string"}}),
        json!({"patternProperties": {"^a": {"type": "string"}}}),
    ] {
        assert_conflict(change(Compatibility::Backward, &[old, new.clone()]), "#/properties/a/type");
    }
}

#[test]
fn full_compatibility_also_protects_earlier_readers() {
    let versions = [json!({"type": "integer"}), json!({"type": "number"})];
    assert_conflict(change(Compatibility::Full, &versions), "\"v1\" must accept all that \"v2\" allows");
}

#[test]
fn the_versions_of_a_new_schema_are_compared_too() {
    assert_conflict(
        check_change(None, &config(&[json!({}), json!({"type": "null"})])),
        "compatibility: None",
    );
}
