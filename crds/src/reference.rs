//! The manual's page of fields, made from the definitions' schemas.

use serde_json::Value;

const HEAD: &str = "<!-- Generated from the types in crds/src by `make crds`. -->

# Fields

Every field of `millrace.dev/v1`, as `kubectl explain` shows it. [Resources](resources.md) says how they work together.
";

pub fn page(definitions: &[Value]) -> String {
    let mut page = HEAD.to_owned();
    for definition in definitions {
        let (names, version) = (&definition["spec"]["names"], &definition["spec"]["versions"][0]);
        let schema = &version["schema"]["openAPIV3Schema"];
        let (kind, short_name) = (text(&names["kind"]), text(&names["shortNames"][0]));
        page +=
            &format!("\n## {kind}\n\n{} Its short name is `{short_name}`.\n", text(&schema["description"]));
        for part in ["spec", "status"] {
            page += &format!("\n| `{part}` | Type | Default | Meaning |\n|---|---|---|---|\n");
            add_rows("", &schema["properties"][part], &mut page);
        }
    }
    page
}

fn add_rows(prefix: &str, schema: &Value, page: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let default = match &field["default"] {
            Value::Null if is_required && prefix.is_empty() => "required".into(),
            Value::Null if is_required => "required there".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{}`", text(value)),
        };
        let is_fixed = field["x-kubernetes-validations"][0]["rule"] == "self == oldSelf";
        let meaning = text(&field["description"]).replace('|', "\\|")
            + if is_fixed { " Fixed once created." } else { "" };
        *page += &format!("| `{prefix}{name}` | {} | {default} | {meaning} |\n", type_of(field));
        // Conditions are as in any other resource.
        if name != "conditions" {
            add_rows(&format!("{prefix}{name}."), field, page);
            add_rows(&format!("{prefix}{name}[]."), &field["items"], page);
        }
    }
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return choices.iter().map(|choice| format!("`{}`", text(choice))).collect::<Vec<_>>().join(", ");
    }
    match (field["type"].as_str(), &field["minimum"], &field["maximum"]) {
        (None, ..) if field["x-kubernetes-preserve-unknown-fields"] == true => "JSON Schema".into(),
        (None, ..) => "quantity".into(),
        (Some("string"), ..) if text(&field["pattern"]).contains("(ms|s|") => "duration".into(),
        (Some("array"), ..) => format!("list of {}", type_of(&field["items"])),
        (Some("integer"), Value::Number(least), Value::Number(most)) => format!("{least} to {most}"),
        (Some(other), ..) => other.into(),
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
