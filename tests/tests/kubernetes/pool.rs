//! What can happen to a pool of three while the shop sells.

use millrace_tests::{Kubernetes, storefront::Shop};
use serde_json::Value;

use crate::{injection, runner::scenario, workers::await_figure};

const SYSTEM: &str = "-n millrace-system";

pub async fn survives_losing_a_volume_and_all_pods(kube: &Kubernetes, shop: &mut Shop<'_>) {
    let id = kube
        .await_object(&format!("{SYSTEM} configmap/millrace-cluster"), "has the id", |c| {
            c["data"]["id"].is_string()
        })
        .await;
    for (loss, grace_seconds) in
        [("pvc/data-millrace-default-0 pod/millrace-default-0", 30), ("pod -l millrace.dev/pool=default", 1)]
    {
        shop.sells_through(async || kube.replace(&format!("{SYSTEM} {loss}"), grace_seconds).await).await;
        await_whole(kube).await;
    }
    assert_eq!(nodes(kube).await["id"], id["data"]["id"]);
}

pub async fn delivers_without_the_operator(kube: &Kubernetes, shop: &mut Shop<'_>) {
    let scale = async |replicas: u32| {
        kube.kubectl(&format!("scale {SYSTEM} deployment/millrace-operator --replicas {replicas}"), "")
            .await
            .ok();
    };
    scale(0).await;
    let operators = format!("{SYSTEM} pods -l app.kubernetes.io/component=operator");
    kube.await_object(&operators, "are gone", |pods| pods["items"] == Value::Array(Vec::new())).await;
    scenario!(injection::a_labelled_pod_is_refused_and_others_start(kube)).await;
    let pod = format!("{SYSTEM} pod/millrace-default-2");
    let replace = shop.sells_through(async || kube.replace(&pod, 30).await);
    scenario!(a_broker_relays_to_the_new_pod_of_another(kube, replace)).await;
    shop.has_shipped_everything_in_order().await;
    scale(1).await;
}

/// A command in one broker's pod reaches the other brokers through that broker, and a new pod has a new IP.
async fn a_broker_relays_to_the_new_pod_of_another(kube: &Kubernetes, replace: impl Future<Output = ()>) {
    await_figure(kube, "billing", "backlog", |_| true).await;
    replace.await;
    await_figure(kube, "billing", "backlog", |_| true).await;
}

async fn change(kube: &Kubernetes, spec: &str) {
    kube.kubectl(&format!("patch {SYSTEM} mpool/default --type merge -p {{\"spec\":{{{spec}}}}}"), "")
        .await
        .ok();
}

async fn await_ready(kube: &Kubernetes) -> String {
    kube.await_condition(&format!("{SYSTEM} mpool/default"), "Ready", "InForce").await
}

pub async fn a_rolling_upgrade_under_load_repeats_nothing(kube: &Kubernetes, shop: &mut Shop<'_>) {
    let pods = format!("{SYSTEM} pods -l millrace.dev/pool=default");
    let rolled = std::cell::Cell::new(false);
    let roll = async {
        change(kube, r#""podAnnotations":{"round":"2"},"storage":{"size":"0.02Ti"}"#).await;
        let is_done = |pods: &Value| {
            let pods = pods["items"].as_array().unwrap();
            let is_up = |pod: &&Value| {
                pod["metadata"]["deletionTimestamp"].is_null()
                    && pod["status"]["containerStatuses"][0]["ready"] == true
            };
            let up: Vec<_> = pods.iter().filter(is_up).collect();
            assert!(up.len() >= 2, "two brokers are down at once");
            up.iter().filter(|pod| pod["metadata"]["annotations"]["round"] == "2").count() == 3
        };
        kube.await_object(&pods, "are all new", is_done).await;
        rolled.set(true);
    };
    let sell = async {
        while !rolled.get() {
            shop.sells_through(async || {}).await;
        }
    };
    await_ready(kube).await;
    tokio::join!(roll, sell);
    assert_eq!(shop.has_shipped_everything_in_order().await, 0);
    assert_eq!(shop.retries(), 0);
}

/// Needs `storage.size` to have been raised, as the rolling upgrade does.
pub async fn volumes_grow_but_do_not_shrink(kube: &Kubernetes) {
    let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    assert_ne!(size(&kube.get(&format!("{SYSTEM} pvc/data-millrace-default-2")).await), "10Gi");
    // The sandbox's volumes have 1Ti, and never grow.
    change(kube, r#""storage":{"size":"2Ti"}"#).await;
    kube.await_condition(&format!("{SYSTEM} mpool/default"), "Reconciling", "Growing").await;
    change(kube, r#""storage":{"size":"10Gi"}"#).await;
    assert!(await_ready(kube).await.contains("storage.size is not applied"));
}

pub async fn grows_shrinks_and_grows_again_on_the_old_volumes(kube: &Kubernetes) {
    let holding = |cluster: &Value| {
        cluster["nodes"].as_array().map_or(0, |all| all.iter().filter(|node| node["replicas"] != 0).count())
    };
    let mut volumes = Vec::new();
    for size in [5, 3, 5, 3] {
        kube.kubectl(&format!("scale {SYSTEM} mpool/default --replicas {size}"), "").await.ok();
        await_ready(kube).await;
        millrace_tests::eventually(
            "the replicas are spread",
            async || nodes(kube).await,
            |cluster| holding(cluster) == size,
        )
        .await;
        volumes
            .push(kube.get(&format!("{SYSTEM} pvc/data-millrace-default-4")).await["metadata"]["uid"].take());
    }
    assert!(volumes.iter().all(|uid| uid.is_string() && *uid == volumes[0]));
}

pub async fn does_not_shrink_while_replicas_have_nowhere_to_go(kube: &Kubernetes) {
    change(kube, r#""replicas":2"#).await;
    kube.await_condition(&format!("{SYSTEM} mpool/default"), "Stalled", "NowhereToGo").await;
    change(kube, r#""replicas":3"#).await;
    await_ready(kube).await;
}

/// The pool's only broker is down for the `outage`.
pub async fn a_bad_setting_can_be_reverted(kube: &Kubernetes, outage: impl Future<Output = ()>) {
    change(kube, r#""nodeSelector":{"disk":"none"}"#).await;
    kube.await_object(&format!("{SYSTEM} pod/millrace-default-0"), "cannot be scheduled", |pod| {
        pod["spec"]["nodeSelector"].is_object()
    })
    .await;
    outage.await;
    change(kube, r#""nodeSelector":null"#).await;
    await_ready(kube).await;
}

async fn nodes(kube: &Kubernetes) -> Value {
    let output =
        kube.kubectl(&format!("exec {SYSTEM} millrace-default-1 -- millrace nodes -o json"), "").await;
    serde_json::from_str(&output.stdout).unwrap_or_default()
}

async fn await_whole(kube: &Kubernetes) {
    let whole = |cluster: &Value| {
        let sound = |node: &Value| node["state"] == "up" && node["catalog"] != "learner";
        cluster["moving"] == 0
            && cluster["nodes"].as_array().is_some_and(|all| all.len() == 3 && all.iter().all(sound))
    };
    millrace_tests::within(
        2 * millrace_tests::PATIENCE,
        "the pool is whole",
        async || nodes(kube).await,
        whole,
    )
    .await;
    kube.kubectl(
        &format!("wait {SYSTEM} pod -l millrace.dev/pool=default --for condition=Ready --timeout 2m"),
        "",
    )
    .await
    .ok();
}
