//! Worker pods that stop while they have work.

use millrace_tests::{
    Kubernetes, eventually,
    manifest::{group, subscription, topic},
    storefront::RESTRICTED_APP,
};
use serde_json::Value;

pub const STEP: &str = r#"{"customer":"acme","order":"1","step":0}"#;

/// Runs the command line in a broker's pod.
pub async fn millrace(kube: &Kubernetes, line: &str, input: &str) -> String {
    kube.kubectl(&format!("exec -i -n millrace-system millrace-default-0 -- millrace -n shop {line}"), input)
        .await
        .ok()
}

pub async fn await_figure(
    kube: &Kubernetes,
    name: &str,
    figure: &str,
    wanted: impl Fn(u64) -> bool,
) -> Value {
    let look = async || {
        serde_json::from_str::<Value>(&millrace(kube, &format!("status {name} -o json"), "").await).unwrap()
    };
    let what = format!("the {figure} of {name} is as wanted");
    eventually(&what, look, |status| status["subscriptions"][0][figure].as_u64().is_some_and(&wanted)).await
}

/// The `handler` and `template` of a group that runs `shop worker`.
pub async fn template(kube: &Kubernetes, arguments: &str) -> String {
    let image = kube.image("shop").await;
    let app =
        format!("{{name: app, image: '{image}', command: [shop, worker, {arguments}]{RESTRICTED_APP}}}");
    format!("handler: {{port: 8080, path: /events}}, template: {{spec: {{containers: [{app}]}}}}")
}

/// A topic, a subscription with one attempt, and a group, all called `name`.
async fn declare(kube: &Kubernetes, name: &str, replicas: u32, arguments: &str) {
    let spec = format!("replicas: {replicas}, {}", template(kube, arguments).await);
    kube.apply(
        &(topic(name, "") + &subscription(name, name, "retry: {maxAttempts: 1}") + &group(name, name, &spec)),
    )
    .await
    .ok();
    kube.await_condition(&format!("-n shop mgroup/{name}"), "Ready", "InForce").await;
}

pub async fn a_pod_that_is_deleted_finishes_its_message_and_takes_no_other(kube: &Kubernetes) {
    kube.apply(&topic("shipped", "")).await.ok();
    declare(kube, "slow", 1, "--packing-ms=15000, --announce=shipped").await;
    millrace(kube, "publish slow - --type order.placed --key a", STEP).await;
    await_figure(kube, "slow", "inFlight", |count| count == 1).await;
    // It is free to go out once the first is acked, when the pod is still there.
    millrace(kube, "publish slow - --type order.placed --key a", STEP).await;

    kube.kubectl("scale -n shop mgroup/slow --replicas 0", "").await.ok();
    kube.await_object("-n shop pods -l millrace.dev/group=slow", "are gone", |pods| {
        pods["items"] == Value::Array(Vec::new())
    })
    .await;
    let status = await_figure(kube, "slow", "backlog", |_| true).await;
    assert_eq!(
        ["backlog", "inFlight", "deadLetters"].map(|figure| &status["subscriptions"][0][figure]),
        [1, 0, 0]
    );
    assert_eq!(millrace(kube, "read shipped", "").await, format!("{STEP}\n"));
    assert!(millrace(kube, "consume slow --count 1 -o json", "").await.starts_with(r#"{"attempt":1,"#));
}

pub async fn a_rolling_restart_spends_no_attempt(kube: &Kubernetes) {
    declare(kube, "busy", 2, "--packing-ms=200").await;
    millrace(kube, "publish busy --lines - --type order.placed", &format!("{STEP}\n").repeat(1500)).await;
    kube.kubectl("rollout restart -n shop deployment/busy", "").await.ok();
    kube.kubectl("rollout status -n shop deployment/busy --timeout 2m", "").await.ok();
    let status = await_figure(kube, "busy", "backlog", |count| count == 0).await;
    assert_eq!(status["subscriptions"][0]["deadLetters"], 0);
}
