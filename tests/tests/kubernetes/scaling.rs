//! Workers that follow their work.

use millrace_tests::{
    Kubernetes,
    manifest::{group, subscription, topic},
    storefront::RESTRICTED_APP,
};
use serde_json::Value;

use crate::workers::{STEP, await_figure, millrace, template};

pub async fn await_replicas(kube: &Kubernetes, deployment: &str, count: u64) {
    let until = format!("has {count} replicas");
    kube.await_object(&format!("-n shop deployment/{deployment}"), &until, |found| {
        found["spec"]["replicas"] == count
    })
    .await;
}

async fn publish(kube: &Kubernetes, topic: &str, flags: &str, count: usize) {
    millrace(kube, &format!("publish {topic} --lines - {flags}"), &format!("{STEP}\n").repeat(count)).await;
}

/// A Deployment of the user's own, whose pods get the sidecar by their label.
pub async fn own_workers(kube: &Kubernetes, name: &str, groups: &str, arguments: &str) -> String {
    let app = format!(
        "{{name: app, image: '{}', command: [shop, worker, {arguments}]{RESTRICTED_APP}}}",
        kube.image("shop").await
    );
    let metadata = format!(
        "labels: {{app: {name}, millrace.dev/inject: 'true'}}, annotations: {{millrace.dev/consumer-groups: '{groups}'}}"
    );
    format!(
        "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\n\
         spec: {{selector: {{matchLabels: {{app: {name}}}}}, template: {{metadata: {{{metadata}}}, spec: {{containers: [{app}]}}}}}}\n"
    )
}

/// Returns once the autoscaler has acted on demand that was measured after this call began.
///
/// Leaving a group alone shows nowhere, so a witness group is given work. One report holds the demand of
/// every group, and `lastScaling` is written only after the pass over all of them.
async fn await_autoscaler_pass(kube: &Kubernetes) {
    let spec = format!("scaling: {{minReplicas: 0, maxReplicas: 1}}, {}", template(kube, "").await);
    let manifests =
        topic("witness", "") + &subscription("witness", "witness", "") + &group("witness", "witness", &spec);
    kube.apply(&manifests).await.ok();
    kube.await_condition("-n shop mgroup/witness", "Ready", "InForce").await;
    publish(kube, "witness", "--type order.placed", 1).await;
    let has_grown = |found: &Value| {
        found["status"]["lastScaling"].as_str().is_some_and(|step| step.starts_with("from 0 to 1"))
    };
    kube.await_object("-n shop mgroup/witness", "is scaled up", has_grown).await;
    kube.kubectl("delete -n shop mgroup/witness", "").await.ok();
}

fn auto_subscription(paused: bool) -> String {
    subscription("auto", "auto", &format!("filter: {{types: [order.placed]}}, paused: {paused}"))
}

pub async fn no_pod_comes_for_work_that_is_paused_or_filtered_out(kube: &Kubernetes) {
    let scaling = "scaling: {minReplicas: 0, maxReplicas: 50, drainWithin: 1s, scaleDownAfter: 2s}";
    let workers = group("auto", "auto", &format!("{scaling}, {}", template(kube, "--packing-ms=6000").await));
    kube.apply(&(topic("auto", "") + &auto_subscription(true) + &workers)).await.ok();
    kube.await_condition("-n shop mgroup/auto", "Ready", "InForce").await;
    publish(kube, "auto", "--type other", 10_000).await;
    publish(kube, "auto", "--type order.placed --key one", 10_000).await;
    await_figure(kube, "auto", "backlog", |count| count == 10_000).await;
    await_autoscaler_pass(kube).await;
    assert_eq!(kube.get("-n shop deployment/auto").await["metadata"]["generation"], 1, "it was scaled");
}

/// Needs the group `auto`, with its paused backlog.
pub async fn one_pod_comes_for_one_key_and_goes_when_the_work_is_done(kube: &Kubernetes) {
    kube.apply(&auto_subscription(false)).await.ok();
    await_figure(kube, "auto", "backlog", |count| count < 10_000).await;
    millrace(kube, "seek auto latest", "").await;
    await_replicas(kube, "auto", 0).await;
    let events = kube
        .get("-n shop events --field-selector involvedObject.kind=ConsumerGroup,involvedObject.name=auto")
        .await;
    let notes = events["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|event| event["message"].as_str()?.strip_prefix("Deployment auto "));
    let steps: Vec<_> = notes.map(|note| note.split(':').next().unwrap()).collect();
    assert!(
        steps.iter().all(|step| ["from 0 to 1", "from 1 to 0"].contains(step))
            && steps.contains(&"from 0 to 1"),
        "{steps:?}"
    );
    let has_why = |group: &Value| group["status"]["lastScaling"] == "from 1 to 0: nothing is deliverable";
    kube.await_object("-n shop mgroup/auto", "says why", has_why).await;
}

pub async fn the_idle_pods_go_first(kube: &Kubernetes) {
    let handler =
        "handler: {port: 8080, path: /events, concurrency: 1, timeout: 10m}, scaleTargetRef: {name: five}";
    let scaled = |least| {
        group(
            "five",
            "five",
            &format!("{handler}, scaling: {{minReplicas: {least}, maxReplicas: 5, scaleDownAfter: 1s}}"),
        )
    };
    kube.apply(&(topic("five", "") + &subscription("five", "five", "") + &scaled(5))).await.ok();
    kube.await_condition("-n shop mgroup/five", "Reconciling", "WaitingForTarget").await;
    kube.apply(&own_workers(kube, "five", "five", "--packing-ms=500000").await).await.ok();
    kube.await_object("-n shop deployment/five", "has five pods", |found| {
        found["status"]["readyReplicas"] == 5
    })
    .await;
    publish(kube, "five", "--type order.placed", 2).await;
    await_figure(kube, "five", "inFlight", |count| count == 2).await;

    kube.apply(&scaled(0)).await.ok();
    // A busy pod that had been deleted would still be there, finishing its message.
    let pods = kube
        .await_object("-n shop pods -l app=five", "are two", |pods| {
            pods["items"].as_array().is_some_and(|all| all.len() == 2)
        })
        .await;
    for pod in pods["items"].as_array().unwrap() {
        assert!(pod["metadata"]["deletionTimestamp"].is_null(), "{pod}");
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 610);
    }
    assert_eq!(await_figure(kube, "five", "inFlight", |_| true).await["subscriptions"][0]["inFlight"], 2);
    kube.kubectl("delete -n shop mgroup/five deployment/five", "").await.ok();
    kube.kubectl("delete -n shop pods -l app=five --grace-period 1 --wait=false", "").await.ok();
}

pub async fn groups_share_a_target_that_only_one_scaler_writes(kube: &Kubernetes) {
    let sharing =
        |name, more: &str| group(name, "shared", &format!("scaleTargetRef: {{name: shared}}, {more}"));
    let manifests = topic("shared", "")
        + &subscription("shared", "shared", "")
        + &own_workers(kube, "shared", "left, right", "").await
        + &sharing("left", "scaling: {maxReplicas: 3, scaleDownAfter: 1s}")
        + &sharing("right", "replicas: 1");
    kube.apply(&manifests).await.ok();
    await_replicas(kube, "shared", 2).await;
    let generation = kube.get("-n shop deployment/shared").await["metadata"]["generation"].take();
    kube.apply(&manifests).await.ok();

    kube.kubectl("autoscale -n shop deployment/shared --min 1 --max 9", "").await.ok();
    assert!(
        kube.await_condition("-n shop mgroup/left", "Stalled", "ScalerConflict")
            .await
            .contains("HorizontalPodAutoscaler shared")
    );
    kube.kubectl("scale -n shop mgroup/right --replicas 0", "").await.ok();
    kube.await_condition("-n shop mgroup/right", "Stalled", "ScalerConflict").await;
    assert_eq!(kube.get("-n shop deployment/shared").await["metadata"]["generation"], generation);
}

/// Needs the Deployment `shared`, with its two groups and its HorizontalPodAutoscaler.
pub async fn a_target_is_left_one_pod_when_its_last_group_goes(kube: &Kubernetes) {
    kube.kubectl("delete -n shop hpa/shared mgroup/left", "").await.ok();
    await_replicas(kube, "shared", 0).await;
    kube.kubectl("delete -n shop mgroup/right", "").await.ok();
    await_replicas(kube, "shared", 1).await;
    kube.kubectl("delete -n shop deployment/shared", "").await.ok();
}

/// Needs the group `auto`, and the brokers to be down.
pub async fn the_replicas_hold_while_the_brokers_are_down(kube: &Kubernetes) {
    let holds = |group: &Value| {
        group["status"]["conditions"][0]["message"]
            .as_str()
            .is_some_and(|text| text.contains("replicas hold at 0"))
    };
    kube.await_object("-n shop mgroup/auto", "says that it holds", holds).await;
}
