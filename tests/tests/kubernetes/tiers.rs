//! A customer becomes premium by one line.

use millrace_tests::{
    Kubernetes, eventually,
    manifest::{group, subscription, topic},
};
use serde_json::Value;

use crate::{
    platform,
    workers::{millrace, template},
};

fn vip(tenants: &str) -> String {
    let from = "tenantsFrom: {configMap: customers, key: gold}";
    topic(
        "vip",
        &format!("tiers: [{{name: gold, tenants: [{tenants}], {from}, partitionsPerTenant: 1, pool: gold}}]"),
    )
}

fn list(names: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: customers}}, data: {{gold: \"{names}\"}}}}")
}

/// Gives the leader of the partition that took them.
async fn place(kube: &Kubernetes, customer: &str, steps: std::ops::Range<u32>) -> String {
    let lines =
        steps.map(|step| format!("{{\"customer\":\"{customer}\",\"order\":\"1\",\"step\":{step}}}\n"));
    let command = format!("publish vip --lines - --type order.placed --key 1 --tenant {customer} -o json");
    let published = millrace(kube, &command, &lines.collect::<String>()).await;
    let first: Value = serde_json::from_str(published.lines().next().unwrap()).unwrap();
    let status: Value = serde_json::from_str(&millrace(kube, "status vip -o json", "").await).unwrap();
    status["topics"][0]["partitions"][first["partition"].as_u64().unwrap() as usize]["leader"].to_string()
}

pub async fn a_name_in_a_tier_moves_a_tenant_to_its_pool_and_its_workers(kube: &Kubernetes) {
    let workers = format!("tier: gold, {}", template(kube, "--packing-ms=1").await);
    kube.apply(&(vip("") + &subscription("vip", "vip", "") + &group("vip", "vip", &workers))).await.ok();
    kube.await_condition("-n shop mtopic/vip", "Reconciling", "WaitingForTenants").await;
    kube.apply(&list("# nobody yet")).await.ok();
    kube.await_condition("-n shop mgroup/vip", "Ready", "InForce").await;
    for customer in ["globex", "initech"] {
        assert!(place(kube, customer, 0..10).await.contains("millrace-default-0"));
    }

    kube.apply(&vip("globex")).await.ok();
    let waits = kube.await_condition("-n shop mtopic/vip", "Reconciling", "ChangingRoutes").await;
    assert!(waits.contains("pool gold"), "{waits}");
    assert_eq!(kube.await_event("Topic", "vip", "Promoted").await, r#""globex" enters the tier gold"#);
    kube.kubectl("apply -n millrace-system -f -", &platform::pool("gold", "")).await.ok();
    kube.apply(&list("initech\\n")).await.ok();
    kube.await_object("-n shop mtopic/vip", "has both in its tier", |topic| {
        topic["status"]["tiers"][0]["partitions"] == 2
    })
    .await;

    let pod = kube.pods("-n shop -l millrace.dev/group=vip").await.remove(0);
    for customer in ["globex", "initech"] {
        assert!(place(kube, customer, 10..20).await.contains("millrace-gold-0"));
        let steps = async || {
            let log = kube.kubectl(&format!("logs -n shop {pod} -c app"), "").await.ok();
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines
                .filter(|line| line["customer"] == customer)
                .map(|line| line["step"].as_u64().unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            eventually("gold's worker has had them all", steps, |steps| steps.len() >= 20).await,
            Vec::from_iter(0..20)
        );
    }
}

pub async fn a_pool_goes_once_no_topic_names_it(kube: &Kubernetes) {
    let pool = |spec| platform::pool("gold", spec);
    kube.kubectl("apply -n millrace-system -f -", &pool("allowedNamespaces: [finance]")).await.ok();
    kube.await_condition("-n shop mtopic/vip", "Stalled", "NotAllowed").await;
    kube.kubectl("apply -n millrace-system -f -", &pool("")).await.ok();
    kube.await_condition("-n millrace-system mpool/gold", "Ready", "InForce").await;
    kube.kubectl("delete -n millrace-system mpool/gold --wait=false --cascade=foreground", "").await.ok();
    assert!(
        kube.await_condition("-n millrace-system mpool/gold", "Stalled", "InUse").await.contains("shop/vip")
    );

    kube.apply(&topic("vip", "")).await.ok();
    kube.await_condition("-n shop mgroup/vip", "Stalled", "NoSuchTier").await;
    kube.kubectl("delete -n shop mgroup/vip", "").await.ok();
    kube.await_object("-n millrace-system pod/millrace-gold-0", "is gone", Value::is_null).await;
    assert!(kube.get("-n millrace-system pvc/data-millrace-gold-0").await.is_object());
    assert_eq!(millrace(kube, "read vip", "").await.lines().count(), 40);
}
