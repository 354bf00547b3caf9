//! The Schema's manifests, and the JSON that the brokers get from them.

use millrace_api::proto::admin::{Compatibility, Enforcement, SchemaConfig, resource::Config};
use millrace_crds::{Declaration, SchemaSpec, manifest::Manifests};
use serde_json::json;

/// The `jsonSchema` of `v2` starts on line 11.
fn manifest(json_schema: &str) -> String {
    format!(
        "\
apiVersion: millrace.dev/v1
kind: Schema
metadata: {{name: placed}}
spec:
  topicRef: {{name: orders}}
  type: order.placed
  versions:
    - name: v1
      jsonSchema: true
    - name: v2
      jsonSchema: {json_schema}
"
    )
}

fn read(text: &str) -> Result<Manifests, String> {
    let mut manifests = Manifests::default();
    manifests.add("shop.yaml", text.as_bytes()).map(|()| manifests).map_err(|error| error.to_string())
}

fn config(text: &str) -> SchemaConfig {
    match read(text).map(|manifests| manifests.resources().remove(0).config) {
        Ok(Some(Config::Schema(config))) => config,
        other => panic!("it is no Schema: {other:?}"),
    }
}

#[test]
fn a_schema_is_backward_and_refuses_unless_it_says_otherwise() {
    let plain = config(&manifest("{}"));
    assert_eq!((plain.topic.as_str(), plain.r#type.as_str()), ("orders", "order.placed"));
    assert_eq!((plain.compatibility(), plain.enforcement()), (Compatibility::Backward, Enforcement::Refuse));
    assert!(!plain.versions[1].retired);

    let lax = config(&manifest("{}\n      retired: true\n  compatibility: None\n  enforcement: Report"));
    assert_eq!((lax.compatibility(), lax.enforcement()), (Compatibility::None, Enforcement::Report));
    assert!(lax.versions[1].retired);
}

#[test]
fn a_json_schema_reaches_the_brokers_whole_with_sorted_keys() {
    for (written, expected) in [
        ("false", "false"),
        ("{type: object, required: [a], default: {}}", r#"{"default":{},"required":["a"],"type":"object"}"#),
        ("{const: null}", r#"{"const":null}"#),
        ("{enum: [a, null, {b: null}]}", r#"{"enum":["a",null,{"b":null}]}"#),
        ("{$ref: '#/$defs/a', $defs: {a: true}}", r##"{"$defs":{"a":true},"$ref":"#/$defs/a"}"##),
        ("{properties: {200: true, 'on': false}}", r#"{"properties":{"200":true,"on":false}}"#),
        ("{x-unknown: {kind: List, spec: 1}}", r#"{"x-unknown":{"kind":"List","spec":1}}"#),
    ] {
        assert_eq!(config(&manifest(written)).versions[1].json_schema, expected);
    }
}

#[test]
fn yaml_a_block_string_and_the_api_servers_json_give_the_same_config() {
    let inline = config(&manifest("{type: number, maximum: 1e3, multipleOf: 0.01, default: null}"));
    let expected = r#"{"default":null,"maximum":1000,"multipleOf":0.01,"type":"number"}"#;
    assert_eq!(inline.versions[1].json_schema, expected);

    let pasted = r#"{"type": "number", "maximum": 1000.0, "multipleOf": 0.01, "default": null}"#;
    assert_eq!(config(&manifest(&format!("|\n        {pasted}"))), inline);

    let document = json!({"type": "number", "maximum": 1000, "multipleOf": 0.01, "default": null});
    let stored: SchemaSpec = serde_json::from_value(json!({
        "topicRef": {"name": "orders"},
        "type": "order.placed",
        "versions": [{"name": "v1", "jsonSchema": true}, {"name": "v2", "jsonSchema": document}],
    }))
    .unwrap();
    assert_eq!(stored.config().ok(), Some(Config::Schema(inline)));
}

#[test]
fn a_mistake_in_a_schema_is_named_with_its_line() {
    for (text, expected) in [
        (
            manifest("|\n        type: object"),
            "shop.yaml:11: spec.versions.1.jsonSchema: it is a string, which must hold JSON",
        ),
        (manifest("[a]"), "shop.yaml:11: spec.versions.1.jsonSchema: a JSON Schema is a mapping"),
        (manifest("null"), "shop.yaml:10: spec.versions.1: missing field `jsonSchema`"),
        (
            manifest("{}\n      retierd: true"),
            "shop.yaml:12: spec.versions.1.retierd: there is no such field",
        ),
        (manifest("{}").replace("v2", "v1"), "shop.yaml:10: spec.versions: \"v1\" is given twice"),
        (
            manifest("{}").replace("{name: orders}", "{name: orders, namespace: other}"),
            "shop.yaml:5: spec.topicRef.namespace: there is no such field",
        ),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_key_that_kubectl_would_change_is_kept_and_noted() {
    for key in ["y", "On", "1.0"] {
        let text = manifest(&format!("\n        properties:\n          {key}: true"));
        assert_eq!(config(&text).versions[1].json_schema, json!({"properties": {key: true}}).to_string());
        let notes = read(&text).unwrap().notes;
        assert!(matches!(&notes[..], [note] if note.line == Some(13)), "{notes:?}");
    }
    let harmless = manifest("{properties: {'y': true, \"on\": true, 200: true, inf: true}}");
    assert!(read(&harmless).unwrap().notes.is_empty());
}

#[test]
fn a_brokers_complaint_is_traced_to_the_version_that_it_names_first() {
    let complaint = "schema shop/placed: versions: \"v2\" does not read all that \"v1\" allowed";
    assert_eq!(read(&manifest("{}")).unwrap().locate(complaint).unwrap().line, Some(10));
}
