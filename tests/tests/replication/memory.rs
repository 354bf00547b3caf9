//! Topology that does not fit the brokers' `--memory`.

use millrace_tests::{
    Cluster,
    manifest::{subscription, topic},
};

/// On 8 partitions, 1,000 subscriptions take more than a broker with 128 MiB has room for.
fn subscriptions(count: usize) -> String {
    (0..count).map(|number| subscription(&format!("s{number}"), "t", "")).collect()
}

#[tokio::test]
async fn a_topic_that_does_not_fit_the_smallest_broker_is_refused_with_the_cure() {
    let cluster = Cluster::prepare(&["", "", "--memory 256Mi"]).await.launch(&topic("t", "")).await;
    let spec =
        "partitions: 256, tiers: [{name: gold, tenants: [a, b, c, d, e, f, g, h], partitionsPerTenant: 64}]";
    for (name, arguments) in [("large", "apply -f -"), ("large", "apply --dry-run -f -"), ("t", "apply -f -")]
    {
        let refusal = cluster[0].cli(arguments, &topic(name, spec)).await;
        assert!(refusal.stderr.contains(&cluster[2].address.to_string()), "{}", refusal.stderr);
        assert!(refusal.stderr.contains("its --memory of 256Mi has room for 48Mi"), "{}", refusal.stderr);
        refusal.fails_with("Give the brokers of the pool default at least");
    }
    cluster[0].get("/v1/topics/large").await.is_problem(404, "does not exist");
    assert_eq!(cluster[0].topic("t").await["partitions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_broker_with_too_little_memory_opens_its_data_and_takes_all_but_more() {
    let manifests = topic("t", "partitions: 8") + &subscriptions(1000);
    let mut cluster = Cluster::prepare(&[""]).await.launch(&manifests).await;
    cluster[0].publish_keyed("t", "a1").await;
    cluster[0].kill().await;
    cluster[0].arguments = vec!["--memory".into(), "128Mi".into()];
    cluster.start_node(0).await;

    assert_eq!(cluster[0].drain("s999", 1).await, ["a1"]);
    cluster[0].apply(&manifests).await;
    cluster[0].apply(&subscription("s0", "t", "paused: true")).await;
    cluster[0].cli("apply -f -", &topic("another", "")).await.fails_with("does not fit the memory");
}
