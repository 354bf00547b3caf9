//! Tiers: weights, partitions and workers of their own, and tenants that change them.

use millrace_tests::{
    Api, Broker, field,
    manifest::{group, pair, topic},
    texts,
};
use serde_json::{Value, json};

fn gold(tenants: &str, more: &str) -> String {
    format!("partitions: 2, tiers: [{{name: gold, tenants: [{tenants}], {more}}}]")
}

/// Publishes words such as `a1 b1 a2` for a tenant, and gives their partitions.
async fn publish(api: &Api, tenant: &str, words: &str) -> Vec<Value> {
    let event = |word: &str| (word.to_owned(), json!({"tenant": tenant, "partitionkey": &word[..1]}));
    field(api.publish("t", words.split(' ').map(event)).await.as_array().unwrap(), "partition")
}

async fn take_for(api: &Api, group: &str, wait: &str) -> Vec<Value> {
    api.receive("s", json!({"max": 100, "wait": wait, "group": group})).await
}

#[tokio::test]
async fn a_tenant_is_promoted_demoted_and_promoted_again_with_a_backlog_in_every_epoch() {
    let broker = Broker::start(&pair(&gold("", "partitionsPerTenant: 2"), "")).await;
    for (round, tenants) in ["", "acme", "", "acme"].into_iter().enumerate() {
        broker.apply(&topic("t", &gold(tenants, "partitionsPerTenant: 2"))).await;
        let partitions =
            publish(&broker, "acme", &["a", "b", "c", "d"].map(|key| format!("{key}{round}")).join(" "))
                .await;
        assert!(
            partitions.iter().all(|id| (id.as_u64() >= Some(2)) == (tenants == "acme")),
            "{partitions:?}"
        );
    }
    let own = broker.topic("t").await["partitions"][2].take();
    assert_eq!(
        [&own["tier"], &own["tenant"], &own["sealed"]],
        [&json!("gold"), &json!("acme"), &json!(false)]
    );
    for round in 0..4 {
        let taken = broker.take("s", 4).await;
        assert!(texts(&taken).iter().all(|word| word.ends_with(&round.to_string())), "{:?}", texts(&taken));
        broker.assert_offers_nothing("s").await;
        broker.settle("s", "ack", &taken).await;
    }
    broker.await_figure("s", "backlog", 0).await;
}

#[tokio::test]
async fn a_promoted_tenants_backlog_goes_to_its_tiers_group_and_back_when_that_is_gone() {
    let groups =
        group("gold", "s", "tier: gold") + &group("rest", "s", "") + &group("lost", "s", "tier: lead");
    let broker = Broker::start(&(pair(&gold("", "partitions: 1"), "") + &groups)).await;
    publish(&broker, "acme", "a1 a2").await;
    publish(&broker, "other", "x1").await;
    assert!(take_for(&broker, "gold", "200ms").await.is_empty());

    broker.apply(&topic("t", &gold("acme", "partitions: 1"))).await;
    publish(&broker, "acme", "a3").await;
    assert!(take_for(&broker, "lost", "200ms").await.is_empty());
    assert_eq!(texts(&take_for(&broker, "rest", "30s").await), ["x1"]);
    let first = take_for(&broker, "gold", "30s").await;
    assert_eq!(texts(&first), ["a1"]);
    broker.settle("s", "ack", &first).await;
    broker.assert_offers_nothing("s").await;

    broker.cli("delete group gold", "").await.ok();
    assert_eq!(broker.drain("s", 2).await, ["a2", "a3"]);
}

#[tokio::test]
async fn a_new_weight_applies_to_the_backlog_at_once() {
    let broker = Broker::start(&pair("", "delivery: Competing")).await;
    broker
        .fill_with("t", 2000, 1, |number, attributes| {
            attributes.with("tenant", ["acme", "other"][number as usize % 2])
        })
        .await;
    broker.await_figure("s", "backlog", 2000).await;
    let acmes = async || {
        broker.take("s", 220).await.iter().filter(|message| message["event"]["tenant"] == "acme").count()
    };
    assert_eq!(acmes().await, 110);
    broker.apply(&topic("t", "tiers: [{name: gold, tenants: [acme], weight: 10}]")).await;
    assert!((195..=205).contains(&acmes().await));
}

#[tokio::test]
async fn a_tier_takes_five_thousand_names_and_the_first_tier_that_names_a_tenant_has_it() {
    let names: Vec<_> = (0..5000).map(|number| format!("customer-{number}")).collect();
    let tiers = format!(
        "tiers: [{{name: top, tenants: [customer-7], partitions: 1}}, {{name: gold, tenants: [{}], partitions: 1}}]",
        names.join(", ")
    );
    let broker = Broker::start(&pair("", "")).await;
    publish(&broker, "customer-4999", "a1").await;
    broker.apply(&topic("t", &tiers)).await;
    let status = broker.topic("t").await;
    assert_eq!(field(status["tiers"].as_array().unwrap(), "tenants"), [1, 4999]);
    for (tenant, word, tier) in [("customer-7", "b1", "top"), ("customer-4999", "a2", "gold")] {
        let partition = publish(&broker, tenant, word).await[0].as_u64().unwrap();
        assert_eq!(status["partitions"][partition as usize]["tier"], tier);
    }
    let mut drained = broker.drain("s", 3).await;
    drained.retain(|word| word.starts_with('a'));
    assert_eq!(drained, ["a1", "a2"]);
    let table = broker.cli("status", "").await.ok();
    assert!(
        table.lines().any(|line| line.split_whitespace().eq(["t", "gold", "4999", "1", "1", "default"])),
        "{table}"
    );

    let own = topic("t", &tiers.replace("partitions: 1", "partitionsPerTenant: 1"));
    broker.cli("apply -f -", &own).await.fails_with("over the limit of 1024");
}

#[tokio::test]
async fn tiers_that_cannot_work_are_refused_by_cause() {
    let broker = Broker::start(&pair("", "delivery: Partitioned")).await;
    for (manifest, cause) in [
        (topic("t", &gold("a", "partitions: 1, partitionsPerTenant: 1")), "not both"),
        (topic("t", &gold("a", "pool: gold")), "a pool needs partitions"),
        (topic("t", &gold("a", "weight: 0")), "weight must be from 1"),
        (topic("t", "tiers: [{name: gold}, {name: gold}]"), "two are called gold"),
        (group("g", "s", "tier: gold"), "Keyed or Competing"),
    ] {
        broker.cli("apply -f -", &manifest).await.fails_with(cause);
    }
}
