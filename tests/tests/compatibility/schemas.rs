//! The schemas of the resources and of the chart's values. A release may only widen them.

use std::fs;

use millrace_tests::document;
use serde_json::{Value, json};

/// It cut a `scaleTargetRef` to one pod. Stored values stand, and the operator gives a template its one pod.
const DROPPED_DEFAULT: &str = "/consumergroups.v1/spec/replicas: default was 1, and is null";

#[test]
fn what_a_release_took_is_still_taken_and_means_the_same() {
    let current = current();
    for release in crate::releases() {
        let released: Value =
            serde_json::from_slice(&fs::read(release.join("schemas.json")).unwrap()).unwrap();
        let mut found = breaks(&released, &current, "");
        found.retain(|found| !found.starts_with(DROPPED_DEFAULT));
        assert!(found.is_empty(), "since {}: {found:#?}", release.display());
    }
}

#[test]
fn narrowing_is_a_break_and_widening_is_not() {
    let old =
        json!({"properties": {"a": {"type": "string", "enum": ["x", "y"], "default": "x", "maxLength": 5}}});
    for (keyword, value, is_break) in [
        ("type", json!("integer"), true),
        ("default", json!("y"), true),
        ("default", Value::Null, true),
        ("enum", json!(["x"]), true),
        ("maxLength", json!(4), true),
        ("minLength", json!(1), true),
        ("pattern", json!("^x"), true),
        ("required", json!(["b"]), true),
        ("x-kubernetes-validations", json!([{"rule": "self != 'y'"}]), true),
        ("enum", json!(["x", "y", "z"]), false),
        ("maxLength", json!(6), false),
        ("maxLength", Value::Null, false),
    ] {
        let mut new = old.clone();
        new["properties"]["a"][keyword] = value;
        assert_eq!(breaks(&old, &new, "").len(), usize::from(is_break), "{new}");
    }
    assert_eq!(breaks(&old, &json!({"properties": {"b": {}}}), ""), ["/a is gone"]);
}

#[test]
fn a_rule_may_gain_an_exception_or_be_about_a_new_field() {
    let old = json!({"properties": {"a": {}}, "x-kubernetes-validations": [{"rule": "self.a > 0"}]});
    for (rule, is_break) in [
        ("self.a > 0 || has(self.b)", false),
        ("!has(self.b) || self.a > 1", false),
        ("(has(self.b) && self.b) == (has(oldSelf.b) && oldSelf.b)", false),
        ("self.a > 0 && has(self.b)", true),
        ("has(self.b)", true),
        ("!has(self.a) || self.a > 1", true),
        ("!has(self.defaulted) || self.a > 1", true),
        ("(has(self.a) && self.a) == (has(oldSelf.a) && oldSelf.a)", true),
    ] {
        let properties = json!({"a": {}, "b": {}, "defaulted": {"default": 1}});
        let new = json!({"properties": properties, "x-kubernetes-validations": [{"rule": rule}]});
        assert_eq!(breaks(&old, &new, "").len(), usize::from(is_break), "{rule}");
    }
}

#[test]
fn a_kind_that_a_release_lacked_is_no_break() {
    let old = json!({"properties": {"topics.v1": {}}});
    let new = json!({"properties": {"topics.v1": {}, "schemas.v1": {"required": ["spec"]}}});
    assert!(breaks(&old, &new, "").is_empty());
}

/// All of them, as the properties of one schema.
pub fn current() -> Value {
    let mut all = json!({"values": document("charts/millrace/values.schema.json")});
    for plural in ["topics", "subscriptions", "consumergroups", "schemas", "brokerpools", "backupplans"] {
        let definition = document(&format!("crds/{plural}.yaml"));
        for version in definition["spec"]["versions"].as_array().unwrap() {
            let name = format!("{plural}.{}", version["name"].as_str().unwrap());
            all[name] = version["schema"]["openAPIV3Schema"].clone();
        }
    }
    forget_prose(&mut all);
    json!({"properties": all})
}

fn forget_prose(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|name, text| {
                !(text.is_string() && ["description", "message"].contains(&name.as_str()))
            });
            members.values_mut().for_each(forget_prose);
        }
        Value::Array(items) => items.iter_mut().for_each(forget_prose),
        _ => {}
    }
}

/// A changed pattern counts as a break, since nothing here can tell that it is wider.
fn breaks(old: &Value, new: &Value, path: &str) -> Vec<String> {
    let Some((before, after)) = old.as_object().zip(new.as_object()) else {
        return vec![format!("{path} is gone")];
    };
    let includes = |all: &Value, some: &Value| {
        some.as_array().into_iter().flatten().all(|one| all.as_array().is_some_and(|all| all.contains(one)))
    };
    let is_harmless = |entry: &Value| takes_old_resources(entry["rule"].as_str().unwrap(), old, new);
    let mut found = Vec::new();
    for keyword in before.keys().chain(after.keys().filter(|keyword| !before.contains_key(*keyword))) {
        let (old, new) = (&old[keyword], &new[keyword]);
        let holds = match keyword.as_str() {
            "properties" | "definitions" => {
                for (name, old) in old.as_object().into_iter().flatten() {
                    found.extend(breaks(old, &new[name], &format!("{path}/{name}")));
                }
                true
            }
            "items" | "additionalProperties" if old.is_object() => {
                found.extend(breaks(old, new, &format!("{path}/*")));
                true
            }
            "default" | "x-kubernetes-preserve-unknown-fields" | "x-kubernetes-int-or-string" => old == new,
            _ if old == new || new.is_null() => true,
            "required" => includes(old, new),
            "x-kubernetes-validations" => new.as_array().unwrap().iter().all(is_harmless),
            _ if old.is_null() => false,
            "enum" => includes(new, old),
            bound if bound.starts_with("max") => new.as_f64() >= old.as_f64(),
            bound if bound.starts_with("min") => new.as_f64() <= old.as_f64(),
            _ => false,
        };
        found.extend((!holds).then(|| format!("{path}: {keyword} was {old}, and is {new}")));
    }
    found
}

/// Whether a CEL `rule` of the schema `new` is sure to hold for all that the schema `old` took. It is if it has one of
/// these forms, where `NEW` is a field that `old` lacks and that has no default:
///
/// - a rule of `old`, perhaps with `|| …` after it
/// - `!has(self.NEW) || …`
/// - `(has(self.NEW) …) == (has(oldSelf.NEW) …)`, with equal sides that name only such fields
fn takes_old_resources(rule: &str, old: &Value, new: &Value) -> bool {
    let starts_with_new_field = |text: &str| {
        let field = text.split(|letter: char| !letter.is_ascii_alphanumeric()).next().unwrap();
        old["properties"][field].is_null() && new["properties"][field]["default"].is_null()
    };
    let widens_old_rule = old["x-kubernetes-validations"].as_array().into_iter().flatten().any(|entry| {
        let rest = rule.strip_prefix(entry["rule"].as_str().unwrap());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(" || "))
    });
    let guarded = rule.split_once(" || ").and_then(|(guard, _)| guard.strip_prefix("!has(self."));
    let needs_new_field = guarded.is_some_and(|field| !field.contains(' ') && starts_with_new_field(field));
    let fixes_new_fields = rule.split_once(") == (").is_some_and(|(left, right)| {
        left.starts_with("(has(self.")
            && format!("{left})") == format!("({right}").replace("oldSelf", "self")
            && left.split("self.").skip(1).all(starts_with_new_field)
    });
    widens_old_rule || needs_new_field || fixes_new_fields
}
