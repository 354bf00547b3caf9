//! Listing a subscription's tenants, and pausing, skipping, redriving or forgetting one.

use millrace_tests::{
    Api, Broker, Reply, eventually, field,
    manifest::{pair, subscription, topic},
    sample, texts,
};
use serde_json::{Value, json};

/// Publishes words such as `a1 b1`, each with its first letter as its tenant and itself as its key and subject.
async fn publish(api: &Api, topic: &str, words: &str) {
    let event = |word: &str| json!({"tenant": &word[..1], "partitionkey": word, "datasubject": word});
    api.publish(topic, words.split(' ').map(|word| (word, event(word)))).await;
}

async fn tenants(api: &Api, query: &str) -> Vec<Value> {
    api.ask("s", &format!("tenants?{query}")).await["tenants"].as_array().unwrap().clone()
}

fn sorted(mut words: Vec<String>) -> String {
    words.sort();
    words.join(" ")
}

#[tokio::test]
async fn the_list_is_exact_and_has_the_largest_backlog_first() {
    let spec = "partitions: 4, tiers: [{name: gold, tenants: [b]}]";
    let broker = Broker::start(&pair(spec, "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    for (words, verb) in [("d1 d2", "reject"), ("b1", "nack"), ("b2", "extend")] {
        publish(&broker, "t", words).await;
        broker.settle("s", verb, &broker.take("s", words.split(' ').count()).await).await;
    }
    publish(&broker, "t", "a1 a2 a3 a4 b3 c1").await;
    broker.call("s", "tenants/pause", json!({"tenant": "p"})).await;

    let all = tenants(&broker, "").await;
    assert_eq!(field(&all[..3], "tenant"), ["a", "b", "c"]);
    let mut gold = all[1].clone();
    assert!(gold["oldestAgeSeconds"].take().as_f64().unwrap() > 0.0);
    let expected = json!({"tenant": "b", "tier": "gold", "backlog": 3, "inFlight": 1, "failing": 1, "deadLetters": 0, "oldestAgeSeconds": null, "paused": false});
    assert_eq!(gold, expected);
    assert_eq!(field(&tenants(&broker, "tenant=d").await, "deadLetters"), [2]);
    assert_eq!(field(&tenants(&broker, "tenant=p").await, "paused"), [true]);
    assert_eq!(tenants(&broker, "tenant=nobody").await.len(), 0);

    let (mut paged, mut cursor) = (Vec::new(), json!(""));
    while let Some(from) = cursor.as_str() {
        let mut page = broker.ask("s", &format!("tenants?limit=2&cursor={from}")).await;
        paged.extend(field(page["tenants"].as_array().unwrap(), "tenant"));
        cursor = page["cursor"].take();
    }
    assert_eq!((paged.len(), &paged), (5, &field(&all, "tenant")));
    assert!(broker.cli("tenants list s", "").await.ok().lines().nth(2).unwrap().contains("gold"));
}

#[tokio::test]
async fn a_tenant_deep_in_a_log_that_is_delivered_in_order_has_its_own_age() {
    let broker = Broker::start(&pair("", "delivery: Exclusive")).await;
    broker.fill_with("t", 5000, 1, |_, attributes| attributes.with("tenant", "a")).await;
    publish(&broker, "t", "b1").await;
    let ages = field(&tenants(&broker, "").await, "oldestAgeSeconds");
    assert!(ages[0].as_f64() > ages[1].as_f64() && ages[1].as_f64() > Some(0.0), "{ages:?}");
    let pause = broker.post("/v1/subscriptions/s/tenants/pause").json(&json!({"tenant": "a"}));
    Reply::to(pause).await.is_problem(400, "follows the log");
    assert_eq!(broker.call("s", "tenants/skip", json!({"tenant": "a"})).await["count"], 5000);
    assert_eq!(broker.drain("s", 1).await, ["b1"]);
}

#[tokio::test]
async fn a_pause_outlasts_a_restart_an_apply_and_a_promotion_and_keeps_order() {
    let mut broker = Broker::start(&pair("partitions: 2", "")).await;
    let event = json!({"tenant": "a", "partitionkey": "k"});
    broker.publish("t", [("first", event.clone())]).await;
    assert_eq!(broker.call("s", "tenants/pause", json!({"tenant": "a"})).await["count"], 1);
    broker.restart().await;
    broker
        .apply(&pair(
            "partitions: 2, tiers: [{name: gold, tenants: [a], partitionsPerTenant: 1}]",
            "ackDeadline: 1m",
        ))
        .await;
    broker.publish("t", [("second", event)]).await;
    publish(&broker, "t", "b1").await;
    assert_eq!(broker.drain("s", 1).await, ["b1"]);
    broker.assert_offers_nothing("s").await;

    let status = broker.subscription("s").await;
    assert_eq!(
        [&status["backlog"], &status["pausedTenants"], &status["workers"][0]["backlog"]],
        [&json!(2), &json!(["a"]), &json!(0)]
    );
    assert!(broker.cli("status", "").await.ok().contains("1 paused tenant: a."));
    assert!(broker.cli("tenants resume s a", "").await.ok().contains("2 messages"));
    assert_eq!(broker.drain("s", 2).await, ["first", "second"]);
}

#[tokio::test]
async fn a_paused_tenant_wants_no_pods() {
    let group = millrace_tests::manifest::group("g", "s", "");
    let broker = Broker::start(&(pair("", "delivery: Competing") + &group)).await;
    publish(&broker, "t", "a1 a2 b1").await;
    assert_eq!(broker.call("s", "tenants/pause", json!({"tenant": "a"})).await["count"], 2);
    let load = broker.client().describe_groups().await.unwrap().groups.remove(0).load.unwrap();
    assert_eq!((load.backlog, load.runnable), (1, 1));
}

#[tokio::test]
async fn the_age_that_alerts_watch_leaves_a_paused_tenant_out() {
    let broker = Broker::start(&pair("", "")).await;
    let age =
        async || sample(&broker.get("/metrics").await.text, "millrace_subscription_backlog_age_seconds");
    publish(&broker, "t", "a1").await;
    eventually("the backlog ages", age, |age| *age > 0.0).await;
    broker.call("s", "tenants/pause", json!({"tenant": "a"})).await;
    eventually("the paused tenant's message is left out", age, |age| *age == 0.0).await;
    publish(&broker, "t", "b1").await;
    eventually("another tenant's message ages", age, |age| *age > 0.0).await;
}

#[tokio::test]
async fn a_skip_settles_only_the_present_backlog_of_one_tenant_and_subscription() {
    let manifests =
        pair("type: Queue, partitions: 2", "filter: {types: [test]}") + &subscription("other", "t", "");
    let broker = Broker::start(&manifests).await;
    publish(&broker, "t", "a1").await;
    let out = broker.take("s", 1).await;
    publish(&broker, "t", "a2 b1 a3 b2").await;
    broker.publish("t", [("unmatched", json!({"tenant": "a", "type": "other"}))]).await;
    assert_eq!(broker.call("s", "tenants/skip", json!({"tenant": "a"})).await["count"], 2);
    publish(&broker, "t", "a4").await;
    broker.settle("s", "nack", &out).await;

    assert_eq!(sorted(broker.drain("s", 3).await), "a4 b1 b2");
    let status = broker.await_figure("s", "backlog", 0).await;
    assert_eq!([&status["removed"], &status["removedBy"]["skip"], &status["deadLetters"]], [3, 3, 0]);
    assert_eq!(broker.drain("other", 7).await.len(), 7);
    assert_eq!(broker.topic("t").await["messages"], 0);
}

#[tokio::test]
async fn a_skip_of_more_than_one_entry_holds_leaves_the_other_tenant_whole() {
    let broker = Broker::start(&pair("", "delivery: Competing")).await;
    broker
        .fill_with("t", 70_000, 1, |n, attributes| attributes.with("tenant", ["a", "b"][n as usize % 2]))
        .await;
    assert!(broker.cli("tenants skip s a", "").await.ok().contains("35000 messages"));
    assert_eq!(field(&tenants(&broker, "").await, "tenant"), ["b"]);
    broker.discard("s", 35_000).await;
    assert_eq!(broker.subscription("s").await["backlog"], 0);
}

#[tokio::test]
async fn failures_are_counted_and_chosen_by_tenant_key_and_reason() {
    let broker = Broker::start(&pair("partitions: 2", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    for (words, reason) in [("a1 a2 b1", "HTTP 500 from tax"), ("a3 b2", "no stock")] {
        publish(&broker, "t", words).await;
        let receipts = field(&broker.take("s", words.split(' ').count()).await, "receipt");
        broker.call("s", "nack", json!({"receipts": receipts, "reason": reason})).await;
    }
    assert!(broker.ask("s", "failing?id=a3").await["messages"][0]["failedAt"].is_string());
    assert_eq!(broker.ask("s", "failing/summary?tenant=b").await["count"], 2);
    assert_eq!(
        broker.call("s", "failing/dead-letter", json!({"all": true, "reason": "no stock"})).await["count"],
        2
    );
    assert_eq!(broker.call("s", "failing/dead-letter", json!({"all": true})).await["count"], 3);

    let summary = broker.ask("s", "dead-letters/summary").await;
    let [reasons, tenants] = ["reasons", "tenants"].map(|name| summary[name].as_array().unwrap());
    assert_eq!(
        (field(reasons, "value"), field(reasons, "count")),
        (vec![json!("HTTP 500 from tax"), json!("no stock")], vec![json!(3), json!(2)])
    );
    assert!(tenants[0]["value"] == "a" && tenants[0]["lastFailedAt"].is_string(), "{summary}");

    for wide in [
        json!({"all": true, "tenant": null}),
        json!({"all": true, "reasonContains": ""}),
        json!({"ids": [], "key": "k"}),
    ] {
        assert_eq!(
            Reply::to(broker.post("/v1/subscriptions/s/dead-letters/purge").json(&wide)).await.status,
            400
        );
    }
    assert_eq!(broker.call("s", "dead-letters/purge", json!({"all": true, "key": "b2"})).await["count"], 1);
    broker.cli("dead-letters redrive s --all --tenant a --reason-contains 500", "").await.ok();
    assert_eq!(sorted(broker.drain("s", 2).await), "a1 a2");
    assert_eq!(sorted(texts(broker.ask("s", "dead-letters").await["messages"].as_array().unwrap())), "a3 b1");
}

#[tokio::test]
async fn the_command_line_narrows_failures_by_the_whole_reason_and_by_the_events_id() {
    let broker = Broker::start(&pair("", "")).await;
    for (words, reason) in [("a1 a2", "late"), ("a3", "later")] {
        publish(&broker, "t", words).await;
        let receipts = field(&broker.take("s", words.split(' ').count()).await, "receipt");
        broker.call("s", "reject", json!({"receipts": receipts, "reason": reason})).await;
    }
    for (flag, count) in [("--reason late", 2), ("--event-id a3", 1)] {
        let summary = broker.cli(&format!("dead-letters summary s -o json {flag}"), "").await.json();
        assert_eq!(summary["count"], count, "{flag}");
    }
}

#[tokio::test]
async fn forgetting_a_tenant_erases_all_of_its_subjects_and_no_others() {
    let broker =
        Broker::start(&(topic("t", "erasure: {}") + &topic("u", "erasure: {}") + &topic("plain", ""))).await;
    let subject = |n: u64, attributes: millrace_client::AttributesBuilder| {
        attributes.with("tenant", "a").with("datasubject", &n.to_string())
    };
    broker.fill_with("t", 5000, 1, subject).await;
    for topic in ["t", "u"] {
        publish(&broker, topic, "b1 c1").await;
    }
    let forget = |body: Value| Reply::to(broker.post("/v1/topics/t/forget").json(&body));
    forget(json!({"allSubjects": true})).await.is_problem(400, "needs a `tenant`");
    assert_eq!(
        forget(json!({"tenant": "a", "allSubjects": true})).await.json(200),
        json!({"hadKey": true, "subjects": 5000})
    );
    assert_eq!(broker.stored("t").await, (5002, 2 * r#""b1""#.len() as u64));

    let printed = broker.cli("forget --all-topics --tenant b b1", "").await.ok();
    assert_eq!(printed.matches("forgot the subject").count(), 2, "{printed}");
    broker.cli("forget u --tenant c --all-subjects", "").await.ok();
    assert_eq!([broker.stored("t").await.1, broker.stored("u").await.1], [4, 0]);
}

#[tokio::test]
async fn a_paused_tenant_holds_up_none_of_those_that_share_a_record_after_keys_have_moved() {
    const OTHERS: u64 = 32_000;
    let broker = Broker::start_with(&pair("", ""), &["--memory", "64Mi"]).await;
    broker.call("s", "tenants/pause", json!({"tenant": "paused"})).await;
    let keyed = |n: u64, attributes: millrace_client::AttributesBuilder| {
        attributes.with("partitionkey", &n.to_string())
    };
    broker.fill_with("t", 3000, 1, |n, attributes| keyed(n, attributes).with("tenant", "paused")).await;
    broker.apply(&topic("t", "partitions: 2")).await;
    broker
        .fill_with("t", OTHERS, 1, |n, attributes| keyed(n, attributes).with("tenant", &n.to_string()))
        .await;
    assert!(broker.ask("s", "tenants").await["unlisted"].as_u64() > Some(0));
    broker.discard("s", OTHERS).await;
    assert_eq!(broker.subscription("s").await["backlog"], 3000);
}
