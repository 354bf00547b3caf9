//! Which expressions an apply takes, and that those in force keep loading.

use std::sync::Arc;

use millrace_api::{AttributesBuilder, Message, Name, proto::admin::SubscriptionConfig};
use millrace_core::{
    catalog::check_changed_expressions,
    catalog::{Catalog, Declared, Subscription},
    filter::{Filter, check_expression},
};
use proptest::prelude::*;

fn config(types: &[&str], expression: &str) -> SubscriptionConfig {
    let filter_types = types.iter().map(ToString::to_string).collect();
    SubscriptionConfig { filter_types, filter_expression: expression.into(), ..Default::default() }
}

/// Empty if the expression is taken.
fn refusal(types: &[&str], expression: &str) -> String {
    check_expression(&config(types, expression)).err().map(|error| error.message).unwrap_or_default()
}

#[test]
fn an_expression_that_cannot_work_is_refused_and_still_loads() {
    for (expression, cause) in [
        (r#"event.type.matches("(")"#, "at 1:20: it is not a valid regular expression: unclosed group"),
        ("has(event.a) ||\n  matches(event.type, '[a')", "at 2:23: it is not a valid regular expression"),
        (r#"event["Region"] == "eu""#, "write event.region"),
        ("has(event.traceId)", "write event.traceid"),
        (r#""a-b" in event"#, "a-z and 0-9"),
        (r#"event["total"] == 5"#, "a string never equals a number"),
        (r#"int(event.total) == "5""#, "a number never equals a string"),
        ("event.total in [1, 2]", "a string never equals a number"),
        ("event.total + 1 > 2", "types do not fit"),
        (r#"event["total"] > 2"#, "types do not fit"),
        (r#"event["region"]"#, "not true or false"),
        (r#"event.a == "x" && event.b"#, "at 1:19: it gives a string"),
        ("event.a ? true : false", "not true or false"),
        ("int(event.a) / 0 == 1", "divides by zero"),
        (r#"int(event.a) > int("x")"#, "always fails"),
        ("false", "never true"),
        ("event.a in []", "never true"),
        (r#"event.type == "a" && event.type == "b""#, "event.type"),
        (r#"event.a == "x" && !event.a.startsWith("x")"#, "never true"),
        (r#"event.a in ["x", "y"] && event.a != "x" && event["a"] != "y""#, "never true"),
        (r#"!has(event.a) && event.a != "x""#, "never true"),
        ("!has(event.id)", "event.id"),
        (r#"event.source == """#, "event.source"),
        (r#"event.specversion == "0.3""#, "event.specversion"),
        (r#"has(event.a) && event.priority == "high""#, "at 1:17: it is never true"),
        ("int(event.priority) > 9", "event.priority"),
        ("int(event.a) > 10 && 11 > int(event.a)", "int(event.a)"),
        ("double(event.a) > 2.5 && double(event.a) <= 2.5", "double(event.a)"),
        ("size(event.a) < 0", "size(event.a)"),
    ] {
        let refusal = refusal(&[], expression);
        assert!(
            refusal.starts_with("filter.expression: at ") && refusal.contains(cause),
            "{expression}: {refusal}"
        );
        assert!(Filter::new(&config(&[], expression)).is_ok(), "{expression}");
    }
}

#[test]
fn an_expression_that_can_be_true_is_taken() {
    for expression in [
        "",
        "true",
        r#"event.type.matches("^order\\.(paid|placed)$")"#,
        "event.type.matches(event.pattern)",
        r#"event.type == "a" || event.type == "b""#,
        r#"event.type != "a" && event.type != "b""#,
        r#"event.a == "x" && event.b == "y" && event.a != event.b"#,
        r#"!has(event.a) || event.a == "x""#,
        r#"has(event.a) ? event.a == "x" : event.b == "y""#,
        r#"(has(event.a) ? "x" : 1) == 1"#,
        r#"event[event.which] == "x""#,
        r#"event["a"] != null"#,
        r#"{"a": true}[event.x]"#,
        r#"event.a in [1, "x"]"#,
        r#"event.priority == "9""#,
        "has(event.millraceerased)",
        "bool(event.gift)",
        "size(event) > 3",
        "event.a.size() == 0",
        "int(event.a) == 5.0",
        "int(event.a) < -5",
        "int(event.a) > 10 && int(event.a) < 12",
        "double(event.a) > 1.0 && double(event.a) < 1.5",
        "100 / (int(event.a) - 1) > 2",
    ] {
        assert_eq!(refusal(&[], expression), "", "{expression}");
    }
}

#[test]
fn an_expression_is_held_against_the_filters_types() {
    let expression = r#"event.type == "email.sent""#;
    for types in [["sms.sent"], ["sms.*"]] {
        assert!(refusal(&types, expression).contains("filter.types"), "{types:?}");
    }
    for types in [["email.sent"], ["email.*"]] {
        assert_eq!(refusal(&types, expression), "", "{types:?}");
    }
}

#[test]
fn reaching_for_the_data_is_told_that_filters_see_attributes_only() {
    for expression in [
        r#"event.data.x == "1""#,
        "event.data.total > 5",
        r#"event.data == "1""#,
        r#"event["data"]["x"] == "1""#,
        "has(event.data.x)",
        "has(event.data_base64)",
        r#"data.x == "1""#,
    ] {
        assert!(refusal(&[], expression).contains("filters see attributes only"), "{expression}");
    }
    assert!(refusal(&[], r#"event.order.id == "1""#).contains("event.order is a string"));
}

#[test]
fn a_faulty_expression_in_force_stays_with_a_warning_until_it_changes() {
    let name = Name::new("default", "s").unwrap();
    let apply = |stored: Option<SubscriptionConfig>, new: SubscriptionConfig| {
        let mut catalog = Catalog::default();
        if let Some(config) = stored {
            catalog
                .subscriptions
                .insert(name.clone(), Arc::new(Subscription { config, ..Default::default() }));
        }
        let warnings = check_changed_expressions(&catalog, &[Declared::Subscription(name.clone(), new)]);
        warnings.ok().map(|warnings| warnings.len())
    };
    let faulty = || config(&[], r#"event.type.matches("(")"#);
    assert_eq!(apply(None, faulty()), None);
    assert_eq!(apply(Some(faulty()), faulty()), Some(1));
    assert_eq!(apply(Some(faulty()), SubscriptionConfig { max_attempts: 3, ..faulty() }), Some(1));
    assert_eq!(apply(Some(faulty()), config(&[], "false")), None);
    assert_eq!(apply(Some(faulty()), config(&[], "true")), Some(0));
    let with_type = |listed: &str| config(&[listed], r#"event.type == "a""#);
    assert_eq!(apply(Some(with_type("a")), with_type("b")), None);
}

fn conditions() -> impl Strategy<Value = String> {
    let test = r#"has\(event\.[ab]\)|event\.[ab] [=!]= "[12]"|event\.[ab] in \["1", "3"\]|int\(event\.[ab]\) [<>]=? [12]"#;
    test.prop_recursive(3, 8, 3, |inner| {
        (0..4, inner.clone(), inner.clone(), inner).prop_map(|(shape, a, b, c)| match shape {
            0 => format!("!({a})"),
            1 => format!("({a} || {b})"),
            2 => format!("({a} ? {b} : {c})"),
            _ => format!("({a} && {b})"),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_message_matches_an_expression_that_is_refused(left in conditions(), right in conditions()) {
        let config = config(&[], &format!("{left} && {right}"));
        let (filter, is_taken) = (Filter::new(&config).unwrap(), check_expression(&config).is_ok());
        let values = [None, Some("0"), Some("1"), Some("2"), Some("3"), Some("x")];
        for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            let mut attributes = AttributesBuilder::default();
            for (name, text) in [("a", a), ("b", b)] {
                if let Some(text) = text {
                    attributes = attributes.with(name, text);
                }
            }
            let message = Message::new(attributes.fill_in(), "").unwrap();
            prop_assert!(is_taken || filter.matches(message.attributes()) != Ok(true), "{:?}", message);
        }
    }
}
