//! What filters, seeks and full Queues keep, and what they count.

use std::time::Duration;

use millrace_client::Time;
use millrace_tests::{
    Api, Broker, Reply, eventually,
    manifest::{pair, subscription, topic},
};
use serde_json::{Value, json};

const QUEUE: &str = "type: Queue";

fn wanting(name: &str, types: &str, more: &str) -> String {
    subscription(name, "t", &format!("filter: {{types: [{types}]}}, {more}"))
}

/// Each word's first letter is its type, and all have one key.
async fn publish(broker: &Api, words: &str) {
    broker
        .publish("t", words.split(' ').map(|word| (word, json!({"type": &word[..1], "partitionkey": "k"}))))
        .await;
}

async fn await_topic(broker: &Api, figures: &[(&str, u64)]) -> Value {
    let has_them = |status: &Value| figures.iter().all(|(name, wanted)| status[name] == *wanted);
    eventually(&format!("the topic has {figures:?}"), async || broker.topic("t").await, has_them).await
}

fn in_a_day() -> String {
    (Time::now() + Duration::from_secs(86_400)).rfc3339()
}

#[tokio::test]
async fn reverting_a_typo_in_a_filter_brings_a_queues_backlog_back_in_order() {
    for more in ["", "paused: true"] {
        // The other subscription matches everything, so that none of this is unmatched.
        let mut broker = Broker::start("").await;
        broker.apply(&(topic("t", QUEUE) + &wanting("s", "a", more) + &subscription("all", "t", ""))).await;
        publish(&broker, "a1 b1 a2").await;
        broker.apply(&wanting("s", "typo", more)).await;
        publish(&broker, "a3 b2").await;
        broker.drain("all", 5).await;
        assert_eq!(broker.await_figure("s", "withheld", 3).await["backlog"], 0);
        assert!(broker.cli("status", "").await.ok().contains("s gets 3 messages back if"));

        broker.restart().await;
        broker.apply(&wanting("s", "a", "")).await;
        assert_eq!(broker.drain("s", 3).await, ["a1", "a2", "a3"]);
        await_topic(&broker, &[("messages", 0), ("bytes", 0)]).await;
        assert_eq!(broker.subscription("s").await["removed"], 0);
        broker.assert_offers_nothing("all").await;
    }
}

#[tokio::test]
async fn each_new_subscription_of_a_queue_gets_the_messages_that_no_other_matches() {
    let broker = Broker::start(&topic("t", QUEUE)).await;
    publish(&broker, "a1 b1 c1 d1 c2").await;
    broker.apply(&(wanting("a", "a", "") + &wanting("b", "b", ""))).await;
    assert_eq!([broker.drain("a", 1).await, broker.drain("b", 1).await], [["a1"], ["b1"]]);
    await_topic(&broker, &[("unmatched", 3)]).await;

    broker.apply(&(wanting("c", "c", "") + &wanting("late", "d", "start: Latest"))).await;
    assert_eq!(broker.drain("c", 2).await, ["c1", "c2"]);
    broker.assert_offers_nothing("late").await;
    broker.apply(&wanting("a", "a, d", "")).await;
    assert_eq!(broker.drain("a", 1).await, ["d1"]);
    await_topic(&broker, &[("messages", 0), ("unmatched", 0), ("unmatchedDropped", 0)]).await;
}

#[tokio::test]
async fn kept_messages_whose_keys_have_moved_are_taken_in_order() {
    let broker = Broker::start(&(topic("t", QUEUE) + &wanting("s", "none", ""))).await;
    let mut expected = Vec::new();
    for (round, partitions) in [4, 2, 5].into_iter().enumerate() {
        let words = ('a'..='h').map(|key| format!("{key}{round}")).collect::<Vec<_>>();
        broker.publish_keyed("t", &words.join(" ")).await;
        broker.apply(&topic("t", &format!("{QUEUE}, partitions: {partitions}"))).await;
        expected.extend(words);
    }
    broker.apply(&wanting("s", "test", "")).await;
    let mut taken = broker.drain("s", expected.len()).await;
    [&mut taken, &mut expected].into_iter().for_each(|words| words.sort_by_key(|word| word.as_bytes()[0]));
    assert_eq!(taken, expected);
}

#[tokio::test]
async fn what_is_kept_for_too_long_is_given_up_and_counted() {
    for time in ["0s", "1s"] {
        let queue = topic("t", &format!("{QUEUE}, retention: {{unmatchedFor: {time}}}"));
        let broker = Broker::start(&(queue + &wanting("s", "a", ""))).await;
        publish(&broker, "a1 a2 b1").await;
        broker.await_figure("s", "backlog", 2).await;
        broker.apply(&wanting("s", "c", "")).await;
        await_topic(&broker, &[("messages", 0), ("unmatched", 0), ("unmatchedDropped", 3)]).await;
        let status = broker.await_figure("s", "removed", 2).await;
        assert_eq!([&status["removedBy"]["filter"], &status["withheld"]], [2, 0]);
    }
}

#[tokio::test]
async fn a_stream_counts_what_an_edit_or_a_seek_takes_out_of_a_backlog() {
    let broker = Broker::start(&(topic("t", "") + &wanting("s", "a, b", ""))).await;
    publish(&broker, "a1 b1 b2 c1").await;
    let edit = wanting("s", "a", "");
    let said = broker.cli("apply --dry-run -f -", &edit).await.ok();
    assert_eq!(
        said,
        "subscription/s configured (dry run): the filter takes 2 messages out of the backlog\n  spec.filter.types: -\"b\"\n"
    );
    assert_eq!(broker.cli("apply --dry-run -o json -f -", &edit).await.json()[0]["takenOut"], 2);
    broker.apply(&edit).await;
    broker.await_figure("s", "removed", 2).await;
    broker.cli("seek s latest", "").await.ok();
    let causes = json!({"retention": 0, "compaction": 0, "erasure": 0, "expiry": 0, "seek": 1, "filter": 2, "skip": 0});
    assert_eq!(broker.subscription("s").await["removedBy"], causes);
    broker
        .cli("apply -f -", &topic("t", "retention: {unmatchedFor: 1h}"))
        .await
        .fails_with("it needs a Queue");
}

#[tokio::test]
async fn a_type_that_ends_in_a_star_is_a_prefix() {
    let broker = Broker::start(&(topic("t", "") + &wanting("s", "'email.*'", ""))).await;
    let types = ["email.sent", "emails", "sms.email.sent", "email."];
    broker.publish("t", types.map(|name| (name, json!({"type": name, "partitionkey": "k"})))).await;
    assert_eq!(broker.drain("s", 2).await, ["email.sent", "email."]);
    broker.assert_offers_nothing("s").await;
}

#[tokio::test]
async fn a_queue_refuses_a_seek_into_the_future() {
    let broker = Broker::start(&pair(QUEUE, "")).await;
    let seek = broker.post("/v1/subscriptions/s/seek").json(&json!({"to": in_a_day()}));
    Reply::to(seek).await.is_problem(400, "lies in the future");
    broker.publish_keyed("t", "a1").await;
    assert_eq!(broker.drain("s", 1).await, ["a1"]);
}

#[tokio::test]
async fn elsewhere_a_future_time_warns_shows_and_counts_what_it_passes_over() {
    let (broker, tomorrow) = (Broker::start(&pair("", "")).await, in_a_day());
    let sought = broker.cli(&format!("seek s {tomorrow}"), "").await;
    let started =
        broker.cli("apply -f -", &subscription("later", "t", &format!("start: '{tomorrow}'"))).await;
    broker.publish_keyed("t", "a1 a2").await;
    for (name, output) in [("s", sought), ("later", started)] {
        assert!(output.success && output.stderr.contains("lies in the future"), "{output:?}");
        let status = broker.await_figure(name, "removed", 2).await;
        assert_eq!([&status["startsAt"], &status["removedBy"]["seek"]], [&json!(tomorrow), &json!(2)]);
    }
}

#[tokio::test]
async fn a_full_queue_gives_up_kept_messages_before_it_refuses_a_publish() {
    let queue = topic("t", &format!("{QUEUE}, partitions: 2, retention: {{maxBytes: 1Mi}}"));
    let broker = Broker::start(&(queue + &wanting("s", "wanted", ""))).await;
    let send = |r#type| Reply::to(broker.to_topic("t").header("ce-type", r#type).body(vec![b'x'; 100 << 10]));
    for _ in 0..10 {
        send("other").await.json(201);
    }
    await_topic(&broker, &[("unmatched", 10)]).await;
    for _ in 0..10 {
        send("wanted").await.json(201);
    }
    send("wanted").await.is_problem(503, "let the workers of the subscription default/s catch up");
    await_topic(&broker, &[("messages", 10), ("unmatchedDropped", 10)]).await;
}

#[tokio::test]
async fn a_full_queue_names_the_deleted_subscription_that_holds_it_and_knows_a_duplicate() {
    let queue = pair(&format!("{QUEUE}, deduplicationWindow: 1h, retention: {{maxBytes: 150Ki}}"), "");
    let broker = Broker::start(&(queue + &subscription("old", "t", ""))).await;
    broker.cli("delete subscription old", "").await.ok();
    let send = |id| Reply::to(broker.to_topic("t").header("ce-id", id).body(vec![b'x'; 100 << 10]));
    send("first").await.json(201);
    broker.discard("s", 1).await;

    send("second").await.is_problem(503, "`millrace delete subscription old --purge -n default`");
    let holder = json!([{"subscription": "default/old", "state": "deleted", "messages": 1}]);
    assert_eq!(broker.topic("t").await["heldBy"], holder);
    assert!(broker.cli("status", "").await.ok().contains("default/old holds 1 message in t, and is deleted"));
    assert_eq!(send("first").await.json(201)["duplicate"], true);
}

#[tokio::test]
async fn a_pasted_space_or_quote_in_a_type_or_a_tenant_is_warned_of() {
    let broker = Broker::start("").await;
    let manifests =
        pair("tiers: [{name: gold, tenants: [“acme”]}]", "filter: {types: [placed,\u{a0}cancelled]}");
    let warned = broker.cli("apply -f -", &manifests).await.stderr;
    assert!(warned.contains(r"\u{a0}cancelled") && warned.contains(r"\u{201c}acme"), "{warned}");
    let clean = pair("tiers: [{name: gold, tenants: [café]}]", "filter: {types: [placed, cancelled]}");
    assert_eq!(broker.cli("apply -f -", &clean).await.stderr, "");
}
