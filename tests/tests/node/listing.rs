//! Lists of resources, their manifests, and what an edit would change.

use std::{fs, path::Path};

use millrace_tests::{
    Api, Broker, Process, eventually, field, free_address,
    manifest::{group, pair, schema, subscription, topic},
    millrace,
};
use serde_json::json;

const SHARED: &str =
    "access: {subscribers: [{namespace: default}, {namespace: finance, serviceAccount: books}]}";

#[tokio::test]
async fn lists_have_names_and_counts_in_one_namespace_or_all() {
    let theirs = subscription("books", "t, namespace: default", "")
        .replace("metadata: {", "metadata: {namespace: finance, ");
    let manifests =
        pair(SHARED, "") + &group("g", "s", "handler: {port: 8080}") + &theirs + &topic("old", "");
    let broker = Broker::start(&manifests).await;
    broker.cli("delete topic old", "").await.ok();
    broker.publish_keyed("t", "a1 b1").await;
    let (_sidecar, beside) = broker.sidecar(&[]).await;
    for api in [&*broker, &beside] {
        let list = async |path, name| api.get(path).await.json(200)[name].as_array().unwrap().clone();
        let topics = list("/v1/topics", "topics").await;
        assert_eq!(field(&topics, "state"), ["retained", "active"]);
        assert_eq!(
            [&topics[1]["messages"], &topics[1]["subscribers"]],
            [&json!(2), &json!(["default/s", "finance/books"])]
        );
        assert_eq!(field(&list("/v1/subscriptions", "subscriptions").await, "backlog"), [2]);
        assert_eq!(
            field(&list("/v1/subscriptions?allNamespaces=true", "subscriptions").await, "name"),
            ["s", "books"]
        );
        assert_eq!(
            field(&list("/v1/namespaces/finance/subscriptions", "subscriptions").await, "topicNamespace"),
            ["default"]
        );
        let groups = list("/v1/groups?name=g", "groups").await;
        assert_eq!([&groups[0]["handler"], &groups[0]["workers"]["backlog"]], [&json!(":8080/"), &json!(2)]);
    }
    assert!(broker.cli("status -A", "").await.ok().contains("\nfinance/books "));
    assert_eq!(broker.cli("get subscriptions -o json", "").await.json()["subscriptions"][0]["backlog"], 2);
    assert!(broker.cli("get topics t", "").await.ok().contains("other namespaces: finance/books"));
    broker.cli("get groups absent", "").await.fails_with("no group named");
    broker.cli("status -o yaml", "").await.fails_with("only `millrace get`");
}

#[tokio::test]
async fn a_printed_manifest_applies_unchanged() {
    let topic_spec = format!(
        "{SHARED}, partitions: 2, retention: {{maxAge: 36h, maxBytes: 1500k}}, deduplicationWindow: 1500ms, erasure: {{}}, \
         tenantQuota: {{perSecond: 5}}, unknownTypes: Refuse, \
         tiers: [{{name: gold, tenants: ['no', '007', 'a: b', \"x\\ny\"], weight: 3, partitions: 1, tenantQuota: {{}}}}]"
    );
    let subscription_spec = "start: '2026-01-01T00:00:00Z', filter: {types: ['a.*'], expression: 'event.region == \"eu\"'}, \
        limits: {perSecond: 3}, retry: {onExhausted: KeepRetrying}, onExpired: DeadLetter, replay: {id: '1', from: Earliest}";
    let manifests = pair(&topic_spec, subscription_spec)
        + &group("g", "s", "tier: gold, handler: {port: 1, rejectOn: [422], batch: {}}")
        + &schema(
            "shape",
            "t",
            "type: a.b, versions: [{name: v1, jsonSchema: {properties: {'y': {const: null}}}}]",
        );
    let broker = Broker::start(&manifests).await;
    for kind in ["topics", "subscriptions", "groups", "schemas"] {
        let printed = broker.cli(&format!("get {kind} -o yaml"), "").await.ok();
        assert!(broker.apply(&printed).await.ends_with(" unchanged\n"), "{printed}");
    }
}

#[tokio::test]
async fn a_dry_run_shows_each_field_that_would_change() {
    let broker = Broker::start(&pair("tiers: [{name: gold, tenants: [a, b]}]", "ackDeadline: 60s")).await;
    let edited = pair(
        "partitions: 4, retention: {maxAge: 7d}, tiers: [{name: gold, tenants: [b, c]}]",
        "ackDeadline: 1m, retry: {backoff: 2s}",
    );
    let printed = broker.cli("apply -f - --dry-run", &edited).await.ok();
    let mut fields = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("  spec.")));
    fields.sort_unstable();
    let expected = [
        "partitions: 1 -> 4",
        r#"retention.maxAge: (not set) -> "7d""#,
        r#"retry.backoff: "1s" -> "2s""#,
        r#"tiers[gold].tenants: +"c" -"a""#,
    ];
    assert_eq!(fields, expected);
    assert_eq!(broker.topic("t").await["partitions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn an_ephemeral_broker_leaves_nothing_behind() {
    let (folder, api) = (tempfile::tempdir().unwrap(), Api::new(free_address()));
    let mut command = millrace();
    command
        .args(["serve", "--ephemeral", "--listen", &api.address.to_string()])
        .env("TMPDIR", folder.path())
        .current_dir(&folder);
    let mut process = Process::spawn_logging_anywhere(&mut command);
    eventually("the broker is ready", async || api.is_ready().await, |ready| *ready).await;
    api.apply(&topic("t", "")).await;
    api.publish_keyed("t", "a1").await;
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().count();
    assert_eq!(entries(folder.path()), 1);
    assert!(process.terminate().await.success());
    assert_eq!(entries(folder.path()), 0);
}
