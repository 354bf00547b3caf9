//! What a cluster gets of this release before it is finalized, and what has to wait for that.

use millrace_tests::{
    Api, Broker, Cluster,
    Release::{Previous, This},
    eventually,
    manifest::{pair, subscription, topic},
};
use serde_json::json;

use crate::{formats, restart_as, upgraded_cluster};

fn wanting(name: &str, types: &str) -> String {
    subscription(name, "t", &format!("filter: {{types: [{types}]}}"))
}

#[tokio::test]
async fn a_field_of_the_new_format_is_refused_by_name_until_finalizing() {
    let early = topic("t", "type: Queue, retention: {unmatchedFor: 1h}");
    let refusal = "retention.unmatchedFor needs format 2, and the cluster is at format 1: \
                   upgrade every broker, then run `millrace finalize`";
    let mut broker = Broker::start_release(Previous, "", &[]).await;
    // The previous release would drop the field and report success.
    broker.cli("apply -f -", &early).await.fails_with(refusal);

    broker.release = This;
    let file = broker.data_dir().with_file_name("topology.yaml");
    std::fs::write(file, &early).unwrap();
    let api = Api::clone(&broker);
    let finalize = async {
        let names_it = |why: &Option<String>| why.as_ref().is_some_and(|why| why.contains(refusal));
        eventually("the broker says what its manifests wait for", async || api.obstacle().await, names_it)
            .await;
        api.cli("finalize", "").await.ok();
    };
    tokio::join!(broker.restart(), finalize);
    assert_eq!(broker.apply(&early).await, "topic/t unchanged\n");
}

#[tokio::test]
async fn before_finalizing_a_typo_can_be_reverted_and_first_subscriptions_share_a_queue() {
    let mut broker = Broker::start_release(Previous, &topic("t", "type: Queue"), &[]).await;
    broker
        .publish("t", ["a1", "b1", "a2"].map(|word| (word, json!({"type": &word[..1], "partitionkey": "k"}))))
        .await;
    broker.release = This;
    broker.restart().await;
    broker.apply(&(wanting("a", "a") + &wanting("b", "b"))).await;
    assert_eq!(broker.drain("b", 1).await, ["b1"]);
    broker.apply(&wanting("a", "typo")).await;
    broker.await_figure("a", "backlog", 0).await;
    broker.apply(&wanting("a", "a")).await;
    assert_eq!(broker.drain("a", 2).await, ["a1", "a2"]);
}

#[tokio::test]
async fn what_the_previous_release_stamped_ahead_works_before_and_after_finalizing() {
    for finalizes in [false, true] {
        let mut cluster = Cluster::prepare(&[""]).await;
        cluster[0].release = Previous;
        let mut cluster = cluster.launch(&pair("", "retry: {backoff: 2s}")).await;
        cluster[0].kill().await;
        cluster[0].disk.set_clock(365 * 86_400);
        cluster.start_node(0).await;
        cluster[0].publish_keyed("t", "a1").await;
        cluster[0].settle("s", "nack", &cluster[0].take("s", 1).await).await;
        cluster[0].disk.set_clock(0);
        restart_as(&mut cluster, 0, This).await;
        if finalizes {
            cluster[0].cli("finalize", "").await.ok();
        }

        let broker = &cluster[0];
        assert_eq!(broker.drain("s", 1).await, ["a1"]);
        broker.publish_keyed("t", "a2").await;
        assert_eq!(broker.call("s", "seek/preview", json!({"to": "latest"})).await["skips"], 1);
        broker.call("s", "seek", json!({"to": "latest"})).await;
        assert_eq!(broker.subscription("s").await["backlog"], 0);
        broker.apply(&topic("t", "retention: {maxAge: 1s}")).await;
        eventually("retention works", async || broker.topic("t").await, |topic| topic["messages"] == 0).await;
    }
}

#[tokio::test]
async fn a_typo_from_before_finalizing_can_be_reverted_after_it() {
    let manifests = topic("t", "type: Queue") + &wanting("a", "a") + &wanting("other", "a");
    let mut broker = Broker::start_release(Previous, "", &[]).await;
    broker.release = This;
    broker.restart().await;
    broker.apply(&manifests).await;
    broker.publish("t", ["a1", "a2"].map(|word| (word, json!({"type": "a", "partitionkey": "k"})))).await;
    broker.drain("other", 2).await;
    broker.apply(&wanting("a", "typo")).await;
    broker.cli("finalize", "").await.ok();
    broker.await_figure("a", "withheld", 2).await;
    broker.restart().await;
    broker.apply(&manifests).await;
    assert_eq!(broker.drain("a", 2).await, ["a1", "a2"]);
}

/// Only format 1 erases the key store with the last topic that has erasure, and founds another under the same id.
#[tokio::test]
async fn erasure_works_right_after_the_last_topic_with_it_was_purged() {
    let erasing = |spec: &str| topic("t", &format!("{spec}, erasure: {{subjectAttribute: id}}"));
    let cluster = upgraded_cluster("").await;
    // The brokers erase these before the old key store. With one replica each, they need no elections.
    cluster[0].apply(&erasing("partitions: 256, replicationFactor: 1")).await;
    cluster[0].publish_keyed("t", "a1").await;
    cluster[0].cli("delete topic t --purge", "").await.ok();
    cluster[0].apply(&erasing("partitions: 1")).await;
    cluster[0].publish_keyed("t", "a2").await;
    assert_eq!(cluster[0].read("t", "").await["messages"][0]["event"]["data"], "a2");
    assert_eq!(formats(&cluster), [1; 3]);
}

#[tokio::test]
async fn editing_a_filter_on_a_queue_warns_of_loss_until_finalizing() {
    let manifests = topic("t", "type: Queue") + &wanting("a", "a");
    let mut broker = Broker::start_release(Previous, &manifests, &[]).await;
    broker.release = This;
    broker.restart().await;
    let warns = async |manifest: String| {
        let output = broker.cli("apply -f -", &manifest).await;
        assert!(output.success, "{output:?}");
        output.stderr.contains("until you run `millrace finalize`, what the edited filter excludes")
    };
    assert!(!warns(wanting("a", "a") + &wanting("new", "b")).await, "no filter was edited");
    assert!(warns(wanting("a", "b")).await);

    broker.cli("finalize", "").await.ok();
    assert!(!warns(wanting("a", "c")).await, "the upgrade is finalized");
}
