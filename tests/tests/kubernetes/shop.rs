//! The shop, from its manifests to its report.

use std::fs;

use millrace_tests::{Kubernetes, manifest, shop, storefront};

pub async fn each_kind_names_what_it_waits_for_and_turns_ready_unaided(kube: &Kubernetes) {
    kube.apply(&storefront::workers(kube).await).await.ok();
    let waits = kube.await_condition("-n shop mgroup/shipping", "Reconciling", "WaitingForBrokers").await;
    assert!(waits.contains("Subscription shop/shipping"), "{waits}");

    // A default pool of the user's own takes the place of the chart's.
    let pool = manifest::resource("BrokerPool", "default", "podLabels: {declared: here}");
    kube.kubectl("apply -n millrace-system -f -", &pool).await.ok();
    kube.apply(&manifest::topic("first", "")).await.ok();
    kube.await_condition("-n shop mgroup/shipping", "Reconciling", "WaitingForSubscription").await;
    let topology = fs::read_to_string(shop("topology.yaml")).unwrap();
    let (topics, subscriptions): (Vec<_>, Vec<_>) =
        topology.split("---\n").partition(|yaml| yaml.contains("kind: Topic"));
    kube.apply(&subscriptions.join("---\n")).await.ok();
    let waits = kube.await_condition("-n shop msub/shipping", "Reconciling", "WaitingForTopic").await;
    assert!(waits.contains("Topic shop/orders"), "{waits}");

    kube.apply(&topics.join("---\n")).await.ok();
    kube.kubectl("wait -n shop millrace --all --for condition=Ready --timeout 4m", "").await.ok();
    assert!(!kube.pods("-n millrace-system -l declared=here").await.is_empty());
}

pub async fn statuses_tell_the_truth(kube: &Kubernetes, events: usize) {
    let what = "counts every event";
    kube.await_object("-n shop mtopic/orders", what, |topic| topic["status"]["messages"] == events).await;
    kube.await_object("-n shop msub/billing", what, |billing| billing["status"]["backlog"] == events).await;
    let table = kube.kubectl("get -n shop msub/billing", "").await.ok();
    assert!(table.contains("BACKLOG") && table.contains(&format!(" {events} ")), "{table}");
    assert_eq!(kube.get("-n shop mgroup/shipping-gold").await["status"]["replicas"], 1);
}
