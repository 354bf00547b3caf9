//! The CustomResourceDefinitions: what the types derive, and what all kinds have in common.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{BackupPlan, BrokerPool, ConsumerGroup, Schema, Subscription, Topic, reference};

const HEADER: &str = "# Generated from the types in crds/src by `make crds`.\n";

/// The files that follow from the types: each one's path in the repository, and its text.
pub fn generated() -> Vec<(String, String)> {
    let definitions = definitions();
    let mut files = vec![("docs/reference/fields.md".to_owned(), reference::page(&definitions))];
    for definition in definitions {
        let plural = definition["spec"]["names"]["plural"].as_str().unwrap_or_default();
        let yaml = serde_saphyr::to_string(&definition).expect("any JSON can be written as YAML");
        for folder in ["crds", "charts/millrace/definitions"] {
            files.push((format!("{folder}/{plural}.yaml"), format!("{HEADER}{yaml}")));
        }
    }
    files
}

fn definitions() -> [Value; 6] {
    [
        definition::<Topic>(&["type", "keyAttribute", "tenantAttribute", "compaction", "entityStreams"]),
        definition::<Subscription>(&["topicRef", "delivery"]),
        definition::<ConsumerGroup>(&[]),
        definition::<Schema>(&["topicRef", "type"]),
        definition::<BrokerPool>(&[]),
        definition::<BackupPlan>(&[]),
    ]
}

fn definition<K: CustomResourceExt>(fixed_fields: &[&str]) -> Value {
    let mut definition = json!(K::crd());
    let version = &mut definition["spec"]["versions"][0];
    let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    if let Some(columns) = version["additionalPrinterColumns"].as_array_mut() {
        columns.extend([
            json!({"name": "Ready", "type": "string", "jsonPath": ready("status")}),
            json!({"name": "Reason", "type": "string", "jsonPath": ready("reason")}),
            json!({"name": "Message", "type": "string", "jsonPath": ready("message"), "priority": 1}),
            json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
        ]);
    }

    let schema = &mut version["schema"]["openAPIV3Schema"];
    tidy(schema);
    // Without this, kstatus takes a resource that the operator has not seen yet for a ready one.
    schema["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    let spec = &mut schema["properties"]["spec"];
    if spec.get("required").is_none() {
        spec["default"] = json!({});
    }
    for field in fixed_fields {
        let rule = json!({"rule": "self == oldSelf", "message": "is fixed once created"});
        spec["properties"][field]["x-kubernetes-validations"] = json!([rule]);
    }
    definition
}

/// Puts a derived schema into the terms that the API server knows.
fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    // The API server then drops a null, and fills in the default.
    keywords.remove("nullable");
    keywords.retain(|_, value| !value.is_null());
    for (keyword, value) in keywords {
        match (keyword.as_str(), &mut *value) {
            ("format", Value::String(format)) => *format = format.replace("uint", "int"),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            ("minimum" | "maximum", Value::Number(number)) => {
                *value = json!(number.as_f64().map(|bound| bound as i64))
            }
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}
