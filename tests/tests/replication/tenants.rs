//! Finding things, and one tenant at a time, over several leaders and through the loss of one.

use millrace_tests::{Cluster, field, manifest::pair, texts};
use serde_json::json;

#[tokio::test]
async fn lists_searches_and_a_pause_span_the_brokers_and_outlast_one() {
    let mut cluster = Cluster::start(&pair("partitions: 6", "")).await;
    let event = |n: usize| (n, json!({"tenant": (["a", "a", "b"][n % 3]), "partitionkey": n.to_string()}));
    for first in (0..60).step_by(10) {
        cluster[0].publish("t", (first..first + 10).map(event)).await;
    }
    assert_eq!(cluster[1].call("s", "tenants/pause", json!({"tenant": "a"})).await["count"], 40);

    let (mut newest, mut page) = (Vec::new(), json!({"cursor": "", "caughtUp": false}));
    while page["caughtUp"] == false {
        page = cluster[2]
            .read("t", &format!("order=newest&limit=7&from={}", page["cursor"].as_str().unwrap()))
            .await;
        newest.extend(page["messages"].as_array().unwrap().iter().cloned());
    }
    let times = field(&newest, "storedAt")
        .into_iter()
        .map(|time| millrace_client::Time::from_rfc3339(time.as_str().unwrap()));
    assert!(times.rev().is_sorted());
    assert_eq!((newest.len(), std::collections::BTreeSet::from_iter(texts(&newest)).len()), (60, 60));

    let lost = cluster.leader("t").await;
    cluster[lost].kill().await;
    let other = &cluster[(lost + 1) % 3];
    assert_eq!(other.drain("s", 20).await.len(), 20);
    other.assert_offers_nothing("s").await;
    assert_eq!(other.ask("s", "why?id=0").await["state"], "Paused");
    let tenants = other.ask("s", "tenants").await["tenants"].take();
    assert_eq!(
        [&tenants[0]["backlog"], &tenants[0]["paused"], &tenants[1]],
        [&json!(40), &json!(true), &json!(null)]
    );
    assert_eq!(other.call("s", "tenants/skip", json!({"tenant": "a"})).await["count"], 40);
    assert_eq!(other.subscription("s").await["backlog"], 0);
}
