//! The schemas of the resources and of the chart's values. A release may only widen them.

use std::fs;

use millrace_tests::document;
use serde_json::{Value, json};

/// It cut a `scaleTargetRef` to one pod. Stored values stand, and the operator gives a template its one pod.
const DROPPED_DEFAULT: &str = "/consumergroups.v1/spec/replicas: default was 1, and is null";

#[test]
fn what_a_release_took_is_still_taken_and_means_the_same() {
    let current = without_partitioner(current());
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

/// Its rules hold for every Topic that lacks the field, as all of 0.1 do, and it only adds an exception to an older one.
fn without_partitioner(mut all: Value) -> Value {
    const EXCEPTION: &str = " || (has(self.partitioner) && self.partitioner == 'Client')";
    let rules = &mut all["properties"]["topics.v1"]["properties"]["spec"]["x-kubernetes-validations"];
    rules.as_array_mut().unwrap().retain_mut(|entry| {
        entry["rule"] = entry["rule"].as_str().unwrap().replace(EXCEPTION, "").into();
        !entry["rule"].as_str().unwrap().contains("partitioner")
    });
    all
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

/// A changed pattern or rule counts as a break, since nothing here can tell that it is wider.
fn breaks(old: &Value, new: &Value, path: &str) -> Vec<String> {
    let Some((before, after)) = old.as_object().zip(new.as_object()) else {
        return vec![format!("{path} is gone")];
    };
    let includes = |all: &Value, some: &Value| {
        some.as_array().into_iter().flatten().all(|one| all.as_array().is_some_and(|all| all.contains(one)))
    };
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
            "required" | "x-kubernetes-validations" => includes(old, new),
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
