//! What the API server itself takes and refuses.

use millrace_tests::{
    Kubernetes,
    manifest::{group, resource, schema, subscription, topic},
    manual,
};
use serde_json::json;

pub async fn durations_are_taken_as_written_or_refused_by_field(kube: &Kubernetes) {
    let with = |duration| subscription("s", "absent", &format!("ackDeadline: {duration}"));
    for duration in ["7d", "1.5h", "60m"] {
        kube.apply(&with(duration)).await.ok();
        assert_eq!(kube.get("-n shop msub/s").await["spec"]["ackDeadline"], duration);
    }
    for duration in ["7", "'7'", "-1s", "7 days"] {
        kube.apply(&with(duration)).await.fails_with("spec.ackDeadline");
    }
    kube.kubectl("delete -n shop msub/s", "").await.ok();
}

pub async fn fixed_fields_cannot_change(kube: &Kubernetes) {
    kube.apply(&topic("t", "")).await.ok();
    assert_eq!(kube.get("-n shop mtopic/t").await["status"]["observedGeneration"], -1);
    assert!(kube.get("-n shop mtopic/t").await["spec"]["unknownTypes"].is_null());
    kube.apply(&topic("t", "type: Queue")).await.fails_with("is fixed once created");
    kube.apply(&topic("t", "erasure: {}")).await.ok();
    kube.apply(&topic("t", "")).await.fails_with("erasure is fixed");
    kube.kubectl("delete -n shop mtopic/t", "").await.ok();

    let of_type =
        |name| schema("s", "t", &format!("type: {name}, versions: [{{name: v1, jsonSchema: true}}]"));
    kube.apply(&of_type("a")).await.ok();
    kube.apply(&of_type("b")).await.fails_with("is fixed once created");
    kube.kubectl("delete -n shop mschema/s", "").await.ok();
}

pub async fn what_cannot_work_is_refused_at_apply(kube: &Kubernetes) {
    let plan = |spec: &str| resource("BackupPlan", "b", &format!("to: {{url: 's3://b'}}, {spec}"));
    for (manifest, cause) in [
        (topic("t", "maxMessageBytes: 17Mi"), "from 1 byte to 16Mi"),
        (topic("t", "type: Queue, compaction: true"), "compaction needs a Stream"),
        (topic("t", "entityStreams: true, retention: {maxAge: 1d}"), "without retention"),
        (topic("t", "tiers: [{name: gold, pool: gold}]"), "a pool needs partitions"),
        (topic("t", "tiers: [{name: gold}, {name: gold}]"), "Duplicate value"),
        (subscription("s", "t", "start: yesterday"), "spec.start"),
        (subscription("s", "t", "ackDeadline: 0s"), "at least 100ms"),
        (group("g", "s", "scaling: {maxReplicas: 3}"), "needs a template or a scaleTargetRef"),
        (plan("every: 9s"), "at least 10s"),
        (plan("keysTo: {url: 's3://b'}"), "must differ from to.url"),
        (plan("keysTo: {url: 's3://k'}, withoutKeys: true"), "not both"),
        (plan("keysTo: {url: 'file:///keys'}"), "must be s3://"),
        (plan("keysTo: {url: 's3://user:password@k'}"), "Credentials go in secretRef"),
    ] {
        kube.apply(&manifest).await.fails_with(cause);
    }
}

/// Server-side, since a client-side apply drops nulls before the API server stores them.
pub async fn a_json_schema_is_stored_whole(kube: &Kubernetes) {
    let document = json!({
        "type": "object",
        "required": ["on"],
        "default": {},
        "$defs": {"nothing": {"const": null}},
        "properties": {"on": {"enum": ["a", null]}, "200": false, "y": {"$ref": "#/$defs/nothing"}},
    });
    let manifest = schema("s", "t", &format!("type: a, versions: [{{name: v1, jsonSchema: {document}}}]"));
    kube.kubectl("apply --server-side -n shop -f -", &manifest).await.ok();
    assert_eq!(kube.get("-n shop mschema/s").await["spec"]["versions"][0]["jsonSchema"], document);
    kube.kubectl("delete -n shop mschema/s", "").await.ok();
}

pub async fn the_manuals_manifests_are_taken(kube: &Kubernetes) {
    let all: Vec<_> =
        manual::blocks().into_iter().filter(|block| !block.is_values()).map(|block| block.yaml).collect();
    let all = all.join("---\n").replace("namespace: millrace-system", "namespace: shop");
    kube.kubectl("create -n shop --dry-run=server -f -", &all).await.ok();
}
