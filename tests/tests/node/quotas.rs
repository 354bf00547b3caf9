//! Quotas of tenants and namespaces. The rates are so low that one request leaves a debt which outlasts its test.

use millrace_api::proto::admin::{NamespaceQuota, PoolConfig};
use millrace_tests::{
    Api, Broker, Reply, eventually,
    manifest::{pair, topic},
    sample,
};
use serde_json::{Value, json};

/// One request, with `count` events of `tenant` that have a key each.
async fn publish(api: &Api, topic: &str, tenant: &str, count: usize) -> Reply {
    let event = |key: usize| json!({"specversion": "1.0", "id": key.to_string(), "source": "s", "type": "t", "tenant": tenant, "partitionkey": key.to_string()});
    let request = api
        .post(&format!("/v1/{topic}/messages"))
        .header("content-type", "application/cloudevents-batch+json");
    Reply::to(request.body(Value::from_iter((0..count).map(event)).to_string())).await
}

async fn limit(broker: &Broker, quotas: &[NamespaceQuota]) {
    let config = PoolConfig { size: 1, namespace_quotas: quotas.into(), ..Default::default() };
    broker.client().declare_pool("default", Some(config)).await.unwrap();
}

fn quota(namespace: &str) -> NamespaceQuota {
    NamespaceQuota { namespace: namespace.into(), ..Default::default() }
}

#[tokio::test]
async fn a_request_is_admitted_whole_and_the_next_learns_how_long_the_debt_lasts() {
    let broker = Broker::start(&topic("t", "partitions: 4, tenantQuota: {perSecond: 1}")).await;
    assert_eq!(publish(&broker, "topics/t", "acme", 500).await.status, 201);
    for count in [1, 1, 20] {
        let refused = publish(&broker, "topics/t", "acme", count).await;
        refused.is_problem(429, r#"tenant "acme" is over the tenantQuota.perSecond of the topic"#);
        assert!((400..500).contains(&refused.headers["retry-after"].to_str().unwrap().parse().unwrap()));
    }
    assert_eq!(publish(&broker, "topics/t", "globex", 1).await.status, 201);
    assert_eq!(broker.topic("t").await["messages"], 501);
    broker.cli("publish t x --tenant acme", "").await.fails_with("tenantQuota");
    let metrics = broker.get("/metrics").await.text;
    assert!(sample(&metrics, r#"millrace_over_quota_messages_total{namespace="default",topic="t"}"#) >= 21.0);
}

#[tokio::test]
async fn a_tiers_quota_replaces_the_topics_from_the_promotion_on() {
    let with = |gold: &str| {
        let tiers = format!(
            "[{{name: gold, tenants: [{gold}], tenantQuota: {{}}}}, {{name: trial, tenants: [new], tenantQuota: {{bytesPerSecond: 10}}}}]"
        );
        topic("t", &format!("tenantQuota: {{perSecond: 1}}, tiers: {tiers}"))
    };
    let broker = Broker::start(&with("")).await;
    for (tenant, quota) in [("acme", "perSecond of the topic"), ("new", "bytesPerSecond of the tier trial")] {
        assert_eq!(publish(&broker, "topics/t", tenant, 200).await.status, 201);
        publish(&broker, "topics/t", tenant, 1).await.is_problem(429, quota);
    }
    broker.apply(&with("acme")).await;
    eventually(
        "it is let in",
        async || publish(&broker, "topics/t", "acme", 200).await.status,
        |status| *status == 201,
    )
    .await;
    assert_eq!(publish(&broker, "topics/t", "acme", 200).await.status, 201);
}

#[tokio::test]
async fn each_namespace_has_a_rate_of_its_own_over_all_of_its_topics() {
    let broker = Broker::start("").await;
    limit(&broker, &[NamespaceQuota { bytes_per_second: Some(10), ..quota("*") }, quota("free")]).await;
    for namespace in ["shop", "finance", "free"] {
        broker.cli(&format!("apply -f - -n {namespace}"), &(topic("a", "") + &topic("b", ""))).await.ok();
        assert_eq!(
            publish(&broker, &format!("namespaces/{namespace}/topics/a"), "acme", 200).await.status,
            201
        );
        let second = publish(&broker, &format!("namespaces/{namespace}/topics/b"), "globex", 1).await;
        match namespace {
            "free" => assert_eq!(second.status, 201),
            _ => second.is_problem(
                429,
                &format!("namespace {namespace} is over the namespaceQuotas.bytesPerSecond"),
            ),
        }
    }
}

#[tokio::test]
async fn a_full_namespace_takes_publishes_again_once_it_has_drained_or_purged() {
    let broker = Broker::start(&(pair("type: Queue", "") + &topic("old", ""))).await;
    limit(&broker, &[NamespaceQuota { max_bytes: Some(5000), ..quota("default") }]).await;
    let await_status = async |wanted| {
        eventually(
            "publishes fare as wanted",
            async || publish(&broker, "topics/t", "acme", 1).await.status,
            |status| *status == wanted,
        )
        .await
    };
    assert_eq!(publish(&broker, "topics/t", "acme", 100).await.status, 201);
    await_status(503).await;
    assert!(broker.topic("t").await["full"].as_str().unwrap().contains("namespaceQuotas.maxBytes of 5000"));
    broker.discard("s", broker.topic("t").await["messages"].as_u64().unwrap()).await;
    await_status(201).await;
    assert!(broker.topic("t").await["full"].is_null());

    assert_eq!(publish(&broker, "topics/old", "acme", 100).await.status, 201);
    broker.cli("delete topic old", "").await.ok();
    await_status(503).await;
    assert!(broker.cli("status old", "").await.ok().contains(" KiB"));
    broker.cli("delete topic old --purge", "").await.ok();
    await_status(201).await;
}

#[tokio::test]
async fn partitions_are_counted_with_those_of_tiers_and_retained_topics() {
    let broker = Broker::start(&topic("old", "partitions: 6")).await;
    limit(&broker, &[NamespaceQuota { partitions: Some(4), ..quota("*") }]).await;
    broker.apply(&topic("old", "partitions: 5, maxMessageBytes: 1Ki")).await;
    broker.cli("delete topic old", "").await.ok();
    broker.cli("apply -f -", &topic("t", "")).await.fails_with("would have 6 in the pool default");
    broker.cli("delete topic old --purge", "").await.ok();

    let with = |tenants| {
        topic("t", &format!("tiers: [{{name: gold, tenants: [{tenants}], partitionsPerTenant: 2}}]"))
    };
    broker.apply(&with("acme")).await;
    broker
        .cli("apply -f - --dry-run", &with("acme, globex"))
        .await
        .fails_with("namespaceQuotas.partitions of 4");
}

#[tokio::test]
async fn a_rate_of_nothing_is_refused_with_the_cure() {
    let broker = Broker::start("").await;
    broker
        .cli("apply -f -", &topic("t", "tenantQuota: {perSecond: 0}"))
        .await
        .fails_with("leave it out for no limit");
}
