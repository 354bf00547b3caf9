use millrace_api::{Attributes, AttributesBuilder, ErrorKind, Message, Result, limits};
use millrace_schema::Schema;
use serde_json::{Value, json};

use crate::{check, compile, config};

fn check_with(schema: &Schema, name: &str, value: &str, data: &'static str) -> Result<()> {
    let message = Message::new(AttributesBuilder::default().with(name, value).fill_in(), data)?;
    schema.check(message.attributes(), data.as_bytes())
}

fn refusal(schema: Value, data: impl AsRef<[u8]>) -> millrace_api::Error {
    let error = check(&compile(schema).expect("the schema compiles"), data).expect_err("the data is refused");
    assert_eq!(error.kind, ErrorKind::SchemaViolation);
    assert!((1..=limits::VIOLATIONS).contains(&error.errors.len()));
    error
}

fn pointers(schema: Value, data: &str) -> Vec<String> {
    let mut pointers: Vec<_> = refusal(schema, data).errors.into_iter().map(|one| one.pointer).collect();
    pointers.sort();
    pointers
}

fn array_of(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

#[test]
fn any_version_may_accept_unless_dataschema_picks_one() {
    let schema = Schema::compile(&config(&[json!({"type": "string"}), json!({"type": "integer"})])).unwrap();
    assert!(check(&schema, "1").is_ok() && check(&schema, r#""a""#).is_ok());
    assert!(check(&schema, "null").unwrap_err().message.contains("\"v2\""));
    for picks_first in ["https://schemas.invalid/order/v1", "urn:order:v1"] {
        assert!(check_with(&schema, "dataschema", picks_first, "1").unwrap_err().message.contains("\"v1\""));
    }
    check_with(&schema, "dataschema", "urn:order:rev1", "1").unwrap();
}

#[test]
fn a_retired_version_accepts_nothing_but_a_dry_run() {
    let mut config = config(&[json!({"type": "string"}), json!({"type": "integer"})]);
    config.versions[1].retired = true;
    let schema = Schema::compile(&config).unwrap();
    assert!(check(&schema, "1").unwrap_err().message.contains("\"v1\""));
    assert!(check_with(&schema, "dataschema", "urn:v2", "1").unwrap_err().message.contains("retired"));
    schema.check_version("v2", Attributes::new(&[]), b"1").unwrap();
}

#[test]
fn missing_and_additional_properties_are_named_by_the_pointer() {
    let schema =
        json!({"required": ["a/b"], "properties": {"c": {"type": "string"}}, "additionalProperties": false});
    assert_eq!(pointers(schema, r#"{"c": 1, "d": 2}"#), ["/a~1b", "/c", "/d"]);
}

#[test]
fn the_errors_of_a_union_are_those_of_the_intended_branch() {
    let schema = json!({"anyOf": [{"type": "null"}, {"properties": {"a": {"type": "string"}}}]});
    assert_eq!(pointers(schema, r#"{"a": 1}"#), ["/a"]);
}

#[test]
fn no_refusal_quotes_a_value() {
    for inner in [
        json!({"type": "integer"}),
        json!({"enum": [1, 2]}),
        json!({"items": {"pattern": "^a$", "maxLength": 1}}),
        json!({"unevaluatedItems": false}),
        json!({"not": {}}),
        json!({"oneOf": [{}, {}]}),
    ] {
        let error = refusal(json!({"properties": {"a": inner}}), r#"{"a": ["secret"]}"#);
        assert!(!format!("{error:?}").contains("secret"), "{error:?}");
    }
}

#[test]
fn data_that_is_not_json_is_refused_with_the_cause() {
    let cases: [(&[u8], &str); 6] = [
        (b"", "empty"),
        (b"\xEF\xBB\xBF{}", "byte order mark"),
        (b"{\0}\0", "UTF-16"),
        (b"\"\xFF\"", "not UTF-8"),
        (b"{} x", "line 1 column 4"),
        (b"hello", "not JSON"),
    ];
    for (data, cause) in cases {
        assert!(refusal(json!(true), data).message.contains(cause), "{cause}");
    }
}

#[test]
fn the_content_type_must_be_json() {
    let schema = compile(json!(true)).unwrap();
    check_with(&schema, "datacontenttype", "application/order+json; charset=utf-8", "1").unwrap();
    assert!(
        check_with(&schema, "datacontenttype", "text/plain", "1").unwrap_err().message.contains("text/plain")
    );
}

#[test]
fn a_repeated_property_is_refused() {
    let many: Vec<String> = (0..50).map(|index| format!(r#""p{}": 0"#, index % 49)).collect();
    for data in [r#"[{"a": {}, "\u0061": 2}]"#.to_owned(), format!("{{{}}}", many.join(","))] {
        assert!(refusal(json!(true), data).message.contains("twice"));
    }
}

#[test]
fn format_refuses_nothing_in_any_draft() {
    let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "format": "email"});
    check(&compile(schema).unwrap(), r#""a""#).unwrap();
}

#[test]
fn data_over_a_limit_is_refused() {
    assert!(refusal(json!(true), array_of("0", 1_000_000)).message.contains("over 1000000 values"));
    assert!(refusal(json!(true), "[".repeat(100_000)).message.contains("over 64 levels"));
}

#[test]
fn the_deepest_data_fits_on_the_stack() {
    let schema =
        (0..6).fold(json!({"type": "array", "items": {"$ref": "#"}}), |inner, _| json!({"anyOf": [inner]}));
    let nested = |leaf: &str| format!("{}{leaf}{}", "[".repeat(64), "]".repeat(64));
    check(&compile(schema.clone()).unwrap(), nested("")).unwrap();
    refusal(schema, nested("1"));
}

#[test]
fn many_errors_are_not_all_gathered() {
    let strings = json!({"items": {"type": "string"}});
    let data = array_of("0", 200_000);
    assert_eq!(pointers(strings.clone(), &data).len(), limits::VIOLATIONS);
    assert_eq!(pointers(json!({"items": {"anyOf": [strings, false]}}), &format!("[{data}]")), ["/0"]);
}

#[test]
fn long_names_are_cut() {
    let data = format!(r#"{{"{}": 1}}"#, "é".repeat(5000));
    let error = refusal(json!({"additionalProperties": false}), data);
    assert!(error.errors[0].pointer.len() <= 256 && error.errors[0].detail.len() <= 200);
}

#[test]
fn a_schema_that_enters_each_level_twice_still_ends() {
    let twice = json!({"type": "array", "allOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]});
    refusal(twice, format!("{}1{}", "[".repeat(60), "]".repeat(60)));
}

#[test]
fn data_that_takes_too_many_steps_is_refused() {
    let passes: Vec<Value> = (1..1000).map(|limit| json!({"items": {"maximum": limit}})).collect();
    assert!(refusal(json!({"allOf": passes}), array_of("0", 1000)).message.contains("steps"));
}

#[test]
fn unique_items_compares_by_value() {
    let schema = compile(json!({"uniqueItems": true})).unwrap();
    for equal in ["[1, 1.0]", "[0, -0.0]", r#"[{"a": 1, "b": 2}, {"b": 2, "a": 1}]"#] {
        assert!(check(&schema, equal).is_err(), "{equal}");
    }
    check(&schema, r#"[9007199254740992, 9007199254740993, [[], []], [[[]]], ["a", "b"], ["ab"], 0, false]"#)
        .unwrap();
}
