//! Leaders come and go, and callers do not notice.

use std::time::Duration;

use millrace_api::{
    AttributesBuilder, Batch, Message,
    proto::broker::{AppendRequest, LookupRequest, broker_client::BrokerClient},
};
use millrace_client::{Leased, Verdict, WorkOptions};
use millrace_tests::{
    Cluster, Reply, eventually, field,
    manifest::{pair, topic},
    sample,
};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

#[tokio::test]
async fn any_node_answers_any_request() {
    let cluster = Cluster::start("").await;
    cluster[2].apply(&pair("partitions: 3", "")).await;
    for (node, words) in ["a1 b1 c1 d1", "a2 b2 c2 d2", "a3 b3 c3 d3"].into_iter().enumerate() {
        cluster[node].publish_keyed("t", words).await;
    }
    for node in 0..3 {
        let taken = cluster[node].take("s", 4).await;
        assert!(cluster[(node + 1) % 3].settle("s", "ack", &taken).await.is_empty());
        assert_eq!(cluster[(node + 2) % 3].subscription("s").await["backlog"], 8 - 4 * node);
        assert_eq!(cluster[node].read("t", "").await["messages"].as_array().unwrap().len(), 12);
        cluster[node].get("/v1/topics/missing").await.is_problem(404, "does not exist");
    }
}

#[tokio::test]
async fn a_retry_at_the_next_leader_gets_the_first_position() {
    let mut cluster = Cluster::start(&topic("t", "")).await;
    cluster[0].publish_keyed("t", "a1").await;
    let append = async |url: String| {
        let mut broker = BrokerClient::connect(url).await.unwrap();
        let view =
            broker.lookup_topic(LookupRequest { name: "t".into(), ..Default::default() }).await.unwrap();
        let Batch { attributes, data } =
            [Message::new(AttributesBuilder::default().fill_in(), "x").unwrap()].iter().collect();
        let (topic, producer) = (view.get_ref().id, vec![7; 16].into());
        let request = AppendRequest {
            expectations: Vec::new(),
            takes_refusals: false,
            records: Default::default(),
            checked: Vec::new(),
            topic,
            partition: 0,
            epoch: 1,
            producer,
            sequence: 1,
            attributes,
            data,
        };
        broker.append(request).await.map(|answer| answer.into_inner().first_offset)
    };
    let first = cluster.leader("t").await;
    assert_eq!(append(cluster[first].url.clone()).await.unwrap(), Some(1));
    cluster[first].kill().await;

    let survivor = &cluster[(first + 1) % 3];
    survivor.publish_keyed("t", "a2").await;
    let second = cluster.node_at(&survivor.topic("t").await["partitions"][0]["leader"]);
    assert_eq!(append(cluster[second].url.clone()).await.unwrap(), Some(1));
    assert_eq!(survivor.topic("t").await["messages"], 3);
}

#[tokio::test]
async fn attempts_are_counted_across_leaders() {
    let mut cluster =
        Cluster::start(&pair("", "ackDeadline: 500ms, retry: {maxAttempts: 3, backoff: 1ms}")).await;
    cluster[0].publish_keyed("t", "a1").await;
    for attempt in 1..=3 {
        assert_eq!(field(&cluster[0].take("s", 1).await, "attempt"), [attempt]);
        let leader = cluster.leader("t").await;
        cluster[leader].kill().await;
        cluster.start_node(leader).await;
    }
    assert_eq!(cluster[0].await_figure("s", "deadLetters", 1).await["backlog"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_each_broker_in_turn_causes_no_error_and_no_redelivery() {
    static HANDLED: Mutex<Vec<(String, u32)>> = Mutex::new(Vec::new());
    let mut cluster = Cluster::start(&pair("partitions: 3", "ackDeadline: 10s")).await;
    let (_sidecar, api) = cluster[0].sidecar(&[]).await;
    let (client, done) = (cluster[1].client(), CancellationToken::new());
    let handle = async |leased: Leased| {
        HANDLED.lock().push((leased.message.id().to_owned(), leased.receipt.handout));
        tokio::time::sleep(Duration::from_millis(20)).await;
        Verdict::Ack
    };
    let worker = tokio::spawn(async move {
        client.subscription("s").work(WorkOptions::default().concurrency(8), handle).await
    });
    let publish = async {
        let mut count = 0;
        while !done.is_cancelled() {
            Reply::to(api.to_topic("t").header("ce-id", count).header("ce-partitionkey", count % 20))
                .await
                .json(201);
            count += 1;
        }
        count
    };
    let restart = async {
        for node in 0..3 {
            assert!(cluster[node].process().terminate().await.success());
            cluster.start_node(node).await;
        }
        done.cancel();
    };
    let (count, ()) = tokio::join!(publish, restart);
    api.await_figure("s", "backlog", 0).await;
    worker.abort();
    let handled = HANDLED.lock().clone();
    assert_eq!((handled.len(), handled.iter().find(|(_, handout)| *handout > 1)), (count, None));
}

#[tokio::test]
async fn a_leader_that_is_cut_off_confirms_nothing_and_its_callers_move_on() {
    let cluster = Cluster::start(&topic("t", "")).await;
    let old = cluster.leader("t").await;
    let client = cluster[old].client();
    let message = || Message::new(AttributesBuilder::default().fill_in(), "x").unwrap();
    client.topic("t").publish(message()).await.unwrap();
    cluster.network.isolate(old);
    assert_eq!(client.topic("t").publish(message()).await.unwrap().offset.0, 1);
    let others: Vec<_> = (0..3).filter(|node| *node != old).collect();
    cluster.await_replicas("t", &others).await;

    cluster.network.heal();
    cluster.await_replicas("t", &[0, 1, 2]).await;
    eventually("it leads again", async || cluster.leader("t").await, |leader| *leader == old).await;
    assert_eq!(cluster[old].topic("t").await["messages"], 2);
}

/// Nothing is written here: a write that fails would end the old leader's term by itself.
#[tokio::test]
async fn a_handover_to_a_broker_that_has_frozen_leaves_no_partition_unreadable() {
    /// What a leader logs when it ends its term because a handover has timed out.
    const HANDOVER_FAILED: &str = "has not taken over";
    let mut cluster = Cluster::prepare(&[""; 3]).await;
    cluster.environment.push(("MILLRACE_LOG", "millrace=debug"));
    let mut cluster = cluster.launch(&topic("t", "partitions: 32")).await;
    // Handovers begin at random times, so now and then none begins before the freeze is noticed.
    for _ in 0..5 {
        assert!(cluster[0].process().terminate().await.success());
        cluster.start_node(0).await;
        let led = async || sample(&cluster[0].get("/metrics").await.text, "millrace_partitions_led");
        eventually("node 0 is being given its partitions back", led, |count| *count > 0.0).await;
        let failed_before = cluster.logs().matches(HANDOVER_FAILED).count();
        cluster[0].process().signal(Signal::STOP);

        for node in [1, 2] {
            let unreachable =
                async || sample(&cluster[node].get("/metrics").await.text, "millrace_brokers_unreachable");
            eventually("the freeze is noticed", unreachable, |count| *count > 0.0).await;
        }
        let read = async || cluster[1].get("/v1/topics/t/messages").await.status;
        eventually("every partition can be read", read, |status| *status == 200).await;
        if cluster.logs().matches(HANDOVER_FAILED).count() > failed_before {
            return;
        }
        cluster[0].process().signal(Signal::CONT);
        cluster.await_ready().await;
    }
    panic!("no handover met the frozen broker: no leader logged {HANDOVER_FAILED:?}");
}
