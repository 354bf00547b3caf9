//! What `serve -f` does to resources that have changed since its last start.

use millrace_tests::{
    Broker,
    manifest::{pair, subscription, topic},
};

fn overwritten(broker: &Broker) -> Vec<String> {
    let log = broker.process.log();
    log.lines().filter_map(|line| Some(line.split_once("overwrite ")?.1.to_owned())).collect()
}

#[tokio::test]
async fn the_log_names_what_the_manifests_change_back() {
    let others = topic("same", "") + &subscription("deleted", "t", "");
    let mut broker = Broker::start(&(pair("", "ackDeadline: 30s") + &others)).await;
    broker.restart().await;
    assert_eq!(overwritten(&broker), [""; 0]);

    let changed = "retention: {maxAge: 7d}, tiers: [{name: gold, tenants: [acme]}]";
    broker.apply(&pair(changed, "ackDeadline: 5m, paused: true")).await;
    broker.cli("delete subscription deleted", "").await.ok();
    broker.restart().await;
    let expected = [
        r#"topic/t: spec.retention.maxAge: "7d" -> (not set); spec.tiers[gold].name: "gold" -> (not set)"#,
        r#"subscription/s: spec.ackDeadline: "5m" -> "30s"; spec.paused: true -> false"#,
        "subscription/deleted: it was deleted, and is resumed",
    ];
    let logged = overwritten(&broker);
    assert_eq!(logged.len(), expected.len(), "{logged:#?}");
    assert!(logged.iter().zip(expected).all(|(line, start)| line.starts_with(start)), "{logged:#?}");
}
