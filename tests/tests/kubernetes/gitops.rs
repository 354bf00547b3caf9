//! Resources as a GitOps tool treats them: pruned, applied again, reverted and compared.

use std::fs;

use millrace_tests::{
    Kubernetes, Output, eventually,
    manifest::{group, resource, subscription, topic},
    repository,
};
use serde_json::Value;
use tokio::process::Command;

use crate::{
    platform::node_address,
    workers::{await_figure, millrace, template},
};

async fn apply_ready(kube: &Kubernetes, manifests: &str) {
    kube.apply(manifests).await.ok();
    kube.kubectl("wait -n shop -f - --for condition=Ready --timeout 3m", manifests).await.ok();
}

/// The topic `kept` and its subscription.
fn kept(topic_spec: &str) -> String {
    topic("kept", topic_spec) + &subscription("kept", "kept", "")
}

async fn publish_large(kube: &Kubernetes) -> Output {
    kube.kubectl("exec -n millrace-system millrace-default-0 -- millrace -n shop publish kept large", "")
        .await
}

pub async fn a_topic_outlives_its_resource(kube: &Kubernetes) {
    apply_ready(kube, &kept("maxMessageBytes: 4")).await;
    millrace(kube, "publish kept --lines -", &"x\n".repeat(100)).await;
    publish_large(kube).await.fails_with("maxMessageBytes");

    kube.kubectl("delete -n shop mtopic/kept", "").await.ok();
    publish_large(kube).await.fails_with("retained");
}

/// Needs the topic `kept` to be retained.
pub async fn a_retained_topic_refuses_a_resource_of_another_type(kube: &Kubernetes) {
    kube.apply(&topic("kept", "type: Queue")).await.ok();
    let advice = kube.await_condition("-n shop mtopic/kept", "Stalled", "Conflict").await;
    assert!(
        advice.contains("retained with Stream")
            && advice.contains("`kubectl millrace delete topic kept --purge -n shop`"),
        "{advice}"
    );
    kube.kubectl("delete -n shop mtopic/kept", "").await.ok();
}

/// Needs the topic `kept` to be retained, with its 100 messages.
pub async fn a_retained_topic_is_adopted_with_its_messages_and_the_new_spec(kube: &Kubernetes) {
    apply_ready(kube, &kept("")).await;
    assert_eq!(millrace(kube, "consume kept --count 100", "").await.lines().count(), 100);
    publish_large(kube).await.ok();
}

/// Needs the Topic `kept`.
pub async fn a_topic_that_is_purged_under_its_resource_is_recreated(kube: &Kubernetes) {
    // No Event tells of it if a slow broker has made the topic not Ready just before, so this may take a second try.
    let purge = async || {
        millrace(kube, "delete topic kept --purge", "").await;
        eventually("it is back", async || publish_large(kube).await, |output| output.success).await;
        kube.await_condition("-n shop mtopic/kept", "Ready", "InForce").await;
        kube.get("-n shop events --field-selector reason=Recreated,involvedObject.kind=Topic").await
    };
    eventually("an Event tells of it", purge, |events| {
        events["items"][0]["involvedObject"]["name"] == "kept"
    })
    .await;
}

pub async fn children_have_valid_names_and_none_of_a_tools_marks(kube: &Kubernetes) {
    let long = "a".repeat(252);
    let names =
        ["orders.v1".into(), "orders-v1".into(), "1orders".into(), format!("{long}x"), format!("{long}y")];
    let workers = format!("replicas: 0, {}", template(kube, "").await);
    let all = |name: &String| topic(name, "") + &subscription(name, name, "") + &group(name, name, &workers);
    let marks = "metadata: {labels: {app.kubernetes.io/instance: argo}, annotations: {argocd.argoproj.io/tracking-id: argo}, ";
    let manifests = names.iter().map(all).collect::<String>().replace("metadata: {", marks);
    apply_ready(kube, &manifests).await;

    let deployments = kube.get("-n shop deployments").await["items"].take();
    let own =
        |child: &&Value| names.iter().any(|name| child["metadata"]["ownerReferences"][0]["name"] == **name);
    let children: Vec<_> = deployments.as_array().unwrap().iter().filter(own).collect();
    assert_eq!(children.len(), 5);
    assert!(children.iter().all(|child| !child.to_string().contains("argo")));
    // kubectl makes a file of each name, which the long ones do not fit.
    let short = names[..3].iter().map(all).collect::<String>().replace("metadata: {", marks);
    assert_eq!(kube.kubectl("diff -n shop -f -", &short).await.ok(), "");
}

/// Needs the group `1orders`.
pub async fn a_child_that_has_drifted_is_repaired(kube: &Kubernetes) {
    kube.kubectl("set image -n shop deployment/1orders app=drifted", "").await.ok();
    let repaired = |found: &Value| found["spec"]["template"]["spec"]["containers"][0]["image"] != "drifted";
    kube.await_object("-n shop deployment/1orders", "is repaired", repaired).await;
}

pub async fn a_resource_that_does_not_decode_gets_a_condition_and_can_be_deleted(kube: &Kubernetes) {
    kube.apply(&topic("garbled", "retention: {maxBytes: '1e99'}")).await.ok();
    assert!(
        kube.await_condition("-n shop mtopic/garbled", "Stalled", "InvalidSpec")
            .await
            .contains("retention.maxBytes")
    );
    apply_ready(kube, &topic("sound", "")).await;
    kube.kubectl("delete -n shop mtopic/garbled --timeout 1m", "").await.ok();
}

pub async fn a_pool_outside_the_operators_namespace_is_stalled(kube: &Kubernetes) {
    kube.apply(&resource("BrokerPool", "astray", "")).await.ok();
    kube.await_condition("-n shop mpool/astray", "Stalled", "WrongNamespace").await;
}

/// With nothing else going on.
pub async fn a_reconcile_with_nothing_to_do_writes_nothing(kube: &Kubernetes) {
    let sizes = ["0.2Ti", "3072Gi", "1e9", "1000000"].into_iter().enumerate();
    apply_ready(
        kube,
        &sizes
            .map(|(n, size)| topic(&format!("size-{n}"), &format!("retention: {{maxBytes: {size}}}")))
            .collect::<String>(),
    )
    .await;
    let writes = async || {
        let metrics = kube.kubectl("get --raw /metrics", "").await.ok();
        let kinds = [
            "millrace.dev",
            "\"deployments\"",
            "\"statefulsets\"",
            "\"services\"",
            "\"configmaps\"",
            "\"poddisruptionbudgets\"",
        ];
        let ours = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total") && kinds.iter().any(|kind| line.contains(kind))
        });
        ours.filter(|line| line.contains("\"APPLY\"") || line.contains("\"PATCH\""))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let over_a_resync = async || {
        let before = writes().await;
        tokio::time::sleep(std::time::Duration::from_secs(11)).await;
        writes().await.into_iter().filter(|line| !before.contains(line)).collect::<Vec<_>>()
    };
    eventually("a resync passes without a write", over_a_resync, Vec::is_empty).await;
}

pub async fn fill_namespace(kube: &Kubernetes, namespace: &str) {
    kube.restricted_namespace(namespace).await;
    let workers = format!("replicas: 0, {}", template(kube, "").await);
    let manifests = topic("t", "deletionPolicy: Delete")
        + &topic("never", "maxMessageBytes: 1500m")
        + &subscription("s", "t", "")
        + &group("g", "s", &workers)
        + &resource("BrokerPool", "p", "");
    kube.kubectl(&format!("apply -n {namespace} -f -"), &manifests).await.ok();
    kube.await_condition(&format!("-n {namespace} mgroup/g"), "Ready", "InForce").await;
}

pub async fn a_namespace_with_resources_can_be_deleted(kube: &Kubernetes, namespace: &str) {
    kube.kubectl(&format!("delete namespace {namespace} --timeout 1m"), "").await.ok();
}

pub async fn the_brokers_drop_the_topics_of_a_deleted_namespace(kube: &Kubernetes, namespace: &str) {
    let status = format!("exec -n millrace-system millrace-default-0 -- millrace -n {namespace} status");
    eventually(
        "its topic is gone",
        async || kube.kubectl(&status, "").await.stdout,
        |text| text.contains("has no topics"),
    )
    .await;
}

async fn helm(kube: &Kubernetes, line: &str) -> Output {
    millrace_tests::run(&mut kube.command(&format!("helm -n millrace-system {line}")), "").await
}

/// Leaves an operator that watches `shop`, and not the new namespace `unwatched`.
pub async fn everything_survives_an_uninstall_and_is_adopted(kube: &Kubernetes) {
    let lasting = async || {
        let found = kube.get("-n millrace-system secret/millrace-ca pvc/data-millrace-default-0 pod/millrace-default-0 crd/topics.millrace.dev").await;
        found["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };
    let before = lasting().await;
    helm(kube, "uninstall millrace --wait").await.ok();
    kube.restricted_namespace("unwatched").await;
    kube.helm(
        "install",
        &[
            "watchNamespaces={shop}",
            "expose.type=NodePort",
            &format!("expose.hosts={{{}}}", node_address(kube).await),
        ],
    )
    .await;
    assert_eq!(lasting().await, before);
}

/// Needs an operator that watches `shop` and not `unwatched`.
pub async fn the_operator_keeps_to_the_namespaces_that_it_watches(kube: &Kubernetes) {
    kube.kubectl("apply -n unwatched -f -", &topic("t", "")).await.ok();
    apply_ready(kube, &(topic("adopted", "") + &subscription("adopted", "adopted", ""))).await;
    await_figure(kube, "adopted", "backlog", |count| count == 0).await;
    assert_eq!(kube.get("-n unwatched mtopic/t").await["status"]["observedGeneration"], -1);
    let may = kube.kubectl("auth can-i list deployments -n unwatched --as system:serviceaccount:millrace-system:millrace-operator", "").await;
    assert_eq!(may.stdout.trim(), "no");
}

pub async fn an_upgrade_changes_the_definitions_and_can_be_rolled_back(kube: &Kubernetes) {
    // A later release, whose definition differs.
    let later = tempfile::tempdir().unwrap();
    millrace_tests::run(
        Command::new("cp").arg("-R").arg(repository().join("charts/millrace")).arg(later.path()),
        "",
    )
    .await
    .ok();
    let (chart, file) = (later.path().join("millrace"), "definitions/topics.yaml");
    let definition = fs::read_to_string(chart.join(file)).unwrap();
    fs::write(chart.join(file), definition.replace("- mtopic", "- mtopic\n    - later")).unwrap();
    helm(
        kube,
        &format!("upgrade millrace {} --reuse-values --set operator.replicas=1 --wait", chart.display()),
    )
    .await
    .ok();
    assert_eq!(kube.get("crd/topics.millrace.dev").await["spec"]["names"]["shortNames"][1], "later");
    helm(kube, "rollback millrace --wait").await.ok();
    assert_eq!(kube.get("-n millrace-system deployment/millrace-operator").await["spec"]["replicas"], 2);
}
