//! A Schema, from its resource to the publishes that it refuses.

use millrace_tests::{
    Kubernetes, Output,
    manifest::{schema, topic},
};

const SCHEMA: &str = "-n shop mschema/invoice";
const V1: &str =
    "{name: v1, jsonSchema: {type: object, required: [total], properties: {total: {type: number}}}}";
/// As a string of JSON, which the API server must take too.
const V2: &str = r#"{name: v2, jsonSchema: '{"type": "object", "required": ["total"], "properties": {"total": {"type": "string"}}}'}"#;
const FITS_V1: &str = r#"{"total": 12}"#;
const FITS_V2: &str = r#"{"total": "twelve"}"#;

fn invoice(versions: &[&str]) -> String {
    schema("invoice", "invoices", &format!("type: invoice.sent, versions: [{}]", versions.join(", ")))
}

async fn publish(kube: &Kubernetes, data: &str) -> Output {
    let command = "millrace -n shop publish invoices - --type invoice.sent";
    kube.kubectl(&format!("exec -i -n millrace-system millrace-default-0 -- {command}"), data).await
}

pub async fn a_schema_is_in_force_once_its_topic_is_there(kube: &Kubernetes) {
    kube.apply(&invoice(&[V1])).await.ok();
    let waits = kube.await_condition(SCHEMA, "Reconciling", "WaitingForTopic").await;
    assert!(waits.contains("Topic shop/invoices"), "{waits}");

    kube.apply(&topic("invoices", "")).await.ok();
    kube.await_condition(SCHEMA, "Ready", "InForce").await;
    publish(kube, FITS_V1).await.ok();
    publish(kube, FITS_V2).await.fails_with("/total");
}

/// Needs the Schema `invoice`.
pub async fn an_incompatible_version_is_stalled_and_the_earlier_one_stays_in_force(kube: &Kubernetes) {
    kube.apply(&invoice(&[V1, V2])).await.ok();
    let stalled = kube
        .await_object(SCHEMA, "is Stalled", |found| {
            let mut conditions = found["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == "Stalled" && condition["status"] == "True")
        })
        .await;
    let why = stalled["status"]["conditions"].to_string();
    assert!(why.contains("v2") && why.contains("/total"), "{why}");
    publish(kube, FITS_V1).await.ok();
    publish(kube, FITS_V2).await.fails_with("/total");
}

/// Needs the Schema `invoice`.
pub async fn deleting_a_schema_ends_its_checks(kube: &Kubernetes) {
    kube.kubectl(&format!("delete {SCHEMA} --timeout 1m"), "").await.ok();
    publish(kube, FITS_V2).await.ok();
}
