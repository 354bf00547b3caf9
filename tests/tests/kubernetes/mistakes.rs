//! Everyday mistakes, each of which the status must name.

use millrace_tests::{
    Kubernetes,
    manifest::{group, resource, subscription, topic},
};

use crate::{
    scaling::own_workers,
    workers::{STEP, millrace, template},
};

const HANDLER: &str = "handler: {port: 8080, path: /events}";

async fn apply_group(kube: &Kubernetes, name: &str, spec: &str) {
    kube.apply(&(topic(name, "") + &subscription(name, name, "") + &group(name, name, spec))).await.ok();
}

async fn await_cause(kube: &Kubernetes, what: &str, condition: &str, reason: &str, cause: &str) {
    let message = kube.await_condition(what, condition, reason).await;
    assert!(message.contains(cause), "{message}");
}

pub async fn a_handler_on_another_port_is_named_and_the_sidecars_own_is_refused(kube: &Kubernetes) {
    let workers = template(kube, "").await;
    apply_group(kube, "deaf", &workers.replace("8080", "7070")).await;
    await_cause(kube, "-n shop mgroup/deaf", "Stalled", "InvalidSpec", "the sidecar's own port").await;
    apply_group(kube, "deaf", &workers.replace("8080", "8081")).await;
    await_cause(kube, "-n shop mgroup/deaf", "Reconciling", "NotConsuming", "nothing listens on port 8081")
        .await;
    apply_group(kube, "deaf", &workers).await;
    kube.await_condition("-n shop mgroup/deaf", "Ready", "InForce").await;
    kube.kubectl("delete -n shop mgroup/deaf", "").await.ok();
}

pub async fn an_image_that_cannot_be_pulled_is_named_when_work_wakes_its_group(kube: &Kubernetes) {
    let workers = template(kube, "").await.replace(&kube.image("shop").await, "localhost/absent:1");
    let workers = workers.replace("name: app,", "name: app, imagePullPolicy: Never,");
    apply_group(kube, "absent", &format!("scaling: {{minReplicas: 0, maxReplicas: 1}}, {workers}")).await;
    kube.await_condition("-n shop mgroup/absent", "Ready", "InForce").await;
    millrace(kube, "publish absent -", STEP).await;
    await_cause(kube, "-n shop mgroup/absent", "Stalled", "PodsFailing", "localhost/absent:1").await;
    kube.kubectl("delete -n shop mgroup/absent", "").await.ok();
}

/// Leaves the group `wired` with its Deployment of two, which the group gives no number.
pub async fn a_target_is_told_what_it_lacks_and_keeps_its_replicas(kube: &Kubernetes) {
    let (right, what) = (own_workers(kube, "wired", "wired", "").await, "-n shop mgroup/wired");
    let right = right.replace("spec: {selector", "spec: {replicas: 2, strategy: {type: Recreate}, selector");
    kube.apply(&right.replace("inject: 'true'", "inject: 'no'")).await.ok();
    apply_group(kube, "wired", &format!("{HANDLER}, scaleTargetRef: {{name: wired}}")).await;
    await_cause(kube, what, "Stalled", "NoSidecar", "the label millrace.dev/inject").await;
    kube.apply(&right.replace("groups: 'wired'", "groups: 'wierd'")).await.ok();
    await_cause(kube, what, "Stalled", "NotAssigned", "\"wierd\"").await;
    kube.apply(&right).await.ok();
    kube.kubectl("rollout status -n shop deployment/wired", "").await.ok();
    kube.await_condition(what, "Ready", "InForce").await;
    assert_eq!(kube.get("-n shop deployment/wired").await["spec"]["replicas"], 2);
}

/// Needs the group `wired`.
pub async fn pods_that_were_admitted_for_a_shorter_timeout_are_named(kube: &Kubernetes) {
    apply_group(kube, "wired", "handler: {port: 8080, timeout: 5m}, scaleTargetRef: {name: wired}").await;
    let pod = kube.pods("-n shop -l app=wired").await.remove(0);
    await_cause(kube, "-n shop mgroup/wired", "Ready", "InForce", &format!("restart {pod}")).await;
}

/// Needs the group `wired`.
pub async fn another_autoscaler_can_use_a_group_that_gives_no_number(kube: &Kubernetes) {
    let target = "{apiVersion: millrace.dev/v1, kind: ConsumerGroup, name: wired}";
    let spec = format!("{{maxReplicas: 3, scaleTargetRef: {target}}}");
    kube.apply(&format!("{{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {{name: wired}}, spec: {spec}}}")).await.ok();
    kube.await_object("-n shop mgroup/wired --subresource scale", "is served", |scale| {
        scale["spec"]["replicas"] == 2
    })
    .await;
    kube.kubectl("delete -n shop hpa/wired mgroup/wired deployment/wired", "").await.ok();
}

pub async fn a_backlog_that_nobody_takes_and_a_full_queue_are_not_ready(kube: &Kubernetes) {
    let queue = topic("unserved", "type: Queue, retention: {maxBytes: 100}");
    kube.apply(&(queue + &subscription("unserved", "unserved", "") + &group("unserved", "unserved", "")))
        .await
        .ok();
    kube.await_condition("-n shop mgroup/unserved", "Ready", "InForce").await;
    millrace(kube, "publish unserved -", &"x".repeat(200)).await;
    kube.plugin("publish unserved x -n shop", "").await.fails_with("is full");
    await_cause(kube, "-n shop mtopic/unserved", "Reconciling", "Full", "shop/unserved catch up").await;
    await_cause(kube, "-n shop mgroup/unserved", "Reconciling", "NotConsuming", "start its workers").await;
    millrace(kube, "consume unserved --count 1", "").await;
    kube.await_condition("-n shop mgroup/unserved", "Ready", "InForce").await;
}

pub async fn the_workloads_of_kube_system_are_left_alone(kube: &Kubernetes) {
    let manifest = group("dns", "absent", "scaleTargetRef: {name: absent}, replicas: 0");
    kube.kubectl("apply -n kube-system -f -", &manifest).await.ok();
    await_cause(kube, "-n kube-system mgroup/dns", "Stalled", "NotAllowed", "operator.actInKubeSystem").await;
    kube.kubectl("delete -n kube-system mgroup/dns", "").await.ok();
}

/// Needs the pools' quota of three partitions for the namespace `small`.
pub async fn a_topic_past_its_namespaces_quota_is_stalled(kube: &Kubernetes) {
    kube.restricted_namespace("small").await;
    kube.kubectl("apply -n small -f -", &resource("Topic", "wide", "partitions: 4")).await.ok();
    await_cause(kube, "-n small mtopic/wide", "Stalled", "Conflict", "namespaceQuotas.partitions of 3").await;
    kube.kubectl("delete namespace small --wait=false", "").await.ok();
}
