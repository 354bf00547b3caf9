//! `millrace recover`.

use millrace_tests::{
    Cluster, eventually,
    manifest::{pair, topic},
    texts,
};

#[tokio::test]
async fn one_survivor_of_three_carries_on_and_the_lost_cannot_return() {
    let mut cluster = Cluster::start(&pair("partitions: 2", "")).await;
    assert!(cluster[0].cli("recover", "").await.ok().contains("nothing to recover"));
    cluster[0].publish_keyed("t", "a1 b1 c1").await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    cluster[0].wipe().await;
    cluster[1].kill().await;
    cluster.spawn(0);

    let plan = cluster[2].cli("recover --dry-run -o json", "").await.json();
    assert_eq!([&plan["groups"], &plan["lostNodes"]].map(|list| list.as_array().unwrap().len()), [3, 2]);
    assert!(cluster[0].obstacle().await.unwrap().contains("millrace recover"));
    let report = cluster[2].cli("recover", "").await.ok();
    assert!(report.contains("the catalog") && report.contains("default/t, partition 1"), "{report}");
    cluster[2].publish_keyed("t", "a2").await;

    cluster.spawn(1);
    assert!(!cluster[1].process().exit().await.success());
    assert!(cluster[1].process().log().contains("gave this broker up"));
    // It knows that even while nobody is there to say it again.
    cluster.network.isolate(1);
    cluster.spawn(1);
    assert!(!cluster[1].process().exit().await.success());
    cluster.network.heal();
    cluster[1].wipe().await;
    cluster.start_node(1).await;
    cluster.await_replicas("t", &[0, 1, 2]).await;
    cluster[0].apply(&topic("new", "")).await;
    assert_eq!(cluster[1].drain("s", 4).await.len(), 4);
}

#[tokio::test]
async fn a_partition_without_a_survivor_begins_again_and_says_so() {
    let mut cluster = Cluster::start(&(pair("replicationFactor: 1", "") + &topic("safe", ""))).await;
    cluster[0].publish_keyed("t", "a1").await;
    cluster[0].publish_keyed("safe", "a1").await;
    let (cursor, held) = (cluster[0].read("t", "").await["cursor"].take(), cluster[0].take("s", 1).await);
    let holder = cluster.leader("t").await;
    cluster[holder].wipe().await;
    cluster.start_node(holder).await;

    let report = cluster[holder].cli("recover -o json", "").await.json();
    assert_eq!(
        report["groups"],
        serde_json::json!([{"topic": "default/t", "partition": 0, "survivor": "", "intactUntil": ""}])
    );
    cluster[0].publish_keyed("t", "a2").await;
    let again = cluster[0].take("s", 1).await;
    assert_eq!(cluster[0].settle("s", "ack", &held).await.len(), 1);
    assert_eq!(
        (texts(&again), &cluster[0].subscription("s").await["backlog"]),
        (vec!["a2".into()], &1.into())
    );
    cluster[0].get(&format!("/v1/topics/t/messages?from={}", cursor.as_str().unwrap())).await.json(410);
    assert_eq!(cluster[0].topic("safe").await["messages"], 1);
}

#[tokio::test]
async fn a_single_broker_that_was_told_its_cluster_waits_for_a_person() {
    let mut cluster = Cluster::prepare(&[""]).await.launch(&pair("", "")).await;
    let id = cluster.describe(0).await["id"].clone();
    cluster[0].arguments = vec![format!("--cluster-id={}", id.as_str().unwrap())];
    cluster[0].wipe().await;
    cluster.spawn(0);
    let advises =
        |obstacle: &Option<String>| obstacle.as_ref().is_some_and(|o| o.contains("run `millrace recover`"));
    eventually("it says what to do", async || cluster[0].obstacle().await, advises).await;

    assert!(cluster[0].cli("recover", "").await.ok().contains("everything"));
    cluster.await_ready().await;
    cluster[0].apply(&pair("", "")).await;
    cluster[0].publish_keyed("t", "a1").await;
    assert_eq!(cluster.describe(0).await["id"], id);
}

#[tokio::test]
async fn a_broker_whose_majority_goes_while_it_rejoins_names_the_cure() {
    let mut cluster = Cluster::start(&topic("t", "")).await;
    let mut tries = 0;
    let (first, second) = loop {
        tries += 1;
        assert!(tries <= 20, "the broker was never seen waiting for its vote");
        let leader = async || {
            let nodes = cluster.describe(0).await["nodes"].take();
            nodes.as_array().unwrap().iter().find(|node| node["catalog"] == "leader").cloned()
        };
        let leader = eventually("the catalog has a leader", leader, Option::is_some).await.unwrap();
        let leader = cluster.node_at(&leader["address"]);
        let (first, second) = ((leader + 1) % 3, (leader + 2) % 3);
        cluster[first].wipe().await;
        cluster.spawn(first);
        // The moment is short, and is sought again if it was missed.
        let is_over =
            |why: &Option<String>| why.as_ref().is_none_or(|why| why.contains("its vote in the catalog"));
        let mut why = cluster[first].obstacle().await;
        while !is_over(&why) {
            why = cluster[first].obstacle().await;
        }
        if why.is_some() {
            cluster.network.isolate(second);
            let names_it =
                |why: &Option<String>| why.as_ref().is_none_or(|why| why.contains("`millrace recover`"));
            if eventually("it says what to do", async || cluster[first].obstacle().await, names_it)
                .await
                .is_some()
            {
                break (first, second);
            }
            cluster.network.heal();
        }
        cluster.await_ready().await;
        cluster.await_replicas("t", &[0, 1, 2]).await;
    };
    cluster[second].wipe().await;
    cluster.network.heal();
    cluster.spawn(second);
    cluster[first].cli("recover --yes", "").await.ok();
    cluster.await_ready().await;
    cluster[first].publish_keyed("t", "a1").await;
}
