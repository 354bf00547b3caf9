//! Finding messages in a topic, and trying a seek out.

use millrace_client::Time;
use millrace_tests::{Api, Broker, Reply, eventually, field, manifest::pair, texts};
use serde_json::{Value, json};

/// Follows the cursor to the end. Gives the messages, and the number of pages.
async fn search(api: &Api, query: &str, from: &str) -> (Vec<Value>, usize) {
    let (mut found, mut from) = (Vec::new(), from.to_owned());
    for pages in 1.. {
        let page = api.read("t", &format!("{query}&from={from}")).await;
        found.extend(page["messages"].as_array().unwrap().iter().cloned());
        if page["caughtUp"] == true {
            return (found, pages);
        }
        assert!(page["remaining"].as_u64() > Some(0), "{page}");
        from = page["cursor"].as_str().unwrap().into();
    }
    unreachable!()
}

/// Publishes each word in a millisecond of its own.
async fn publish_in_turn(api: &Api, words: &str) {
    for word in words.split(' ') {
        api.publish("t", [(word, json!({"partitionkey": word, "type": &word[..1]}))]).await;
        let now = Time::now();
        eventually("time has passed", async || Time::now().0, |later| *later > now.0 + 1).await;
    }
}

#[tokio::test]
async fn messages_are_found_by_id_type_time_and_place_in_either_order() {
    let broker = Broker::start(&pair("partitions: 3", "")).await;
    publish_in_turn(&broker, "a1 b2 a3 b4 a5").await;
    let (all, _) = search(&broker, "", "").await;
    let time = |index: usize| all[index]["storedAt"].as_str().unwrap();
    for (query, from, expected) in [
        ("id=a3".to_owned(), "", "a3"),
        ("type=b&limit=1".into(), "-15m", "b2 b4"),
        (format!("until={}", time(3)), time(1), "b2 a3"),
        ("until=-1h".into(), "", ""),
        ("order=newest&limit=2".into(), "", "a5 b4 a3 b2 a1"),
        ("order=newest&type=a&limit=1".into(), "latest", "a5 a3 a1"),
        (format!("order=newest&limit=1&until={}", time(4)), time(1), "b4 a3 b2"),
        (format!("partition={}&offset={}", all[3]["partition"], all[3]["offset"]), "", "b4"),
        ("partition=0&offset=99".into(), "", ""),
    ] {
        assert_eq!(texts(&search(&broker, &query, from).await.0).join(" "), expected, "{query} from {from}");
    }
    let mut leased = broker.take("s", 5).await;
    leased.sort_by_key(|message| message["event"]["id"].as_str().unwrap()[1..].to_owned());
    assert_eq!(field(&leased, "storedAt"), field(&all, "storedAt"));

    let cursor = broker.read("t", "order=newest&limit=1").await["cursor"].as_str().unwrap().to_owned();
    broker.get(&format!("/v1/topics/t/messages?from={cursor}")).await.is_problem(400, "other order");
    Reply::to(broker.post("/v1/subscriptions/s/seek").json(&json!({"to": cursor})))
        .await
        .is_problem(400, "newest");
    assert_eq!(
        broker.cli("read t --from -15m --order newest --type a --limit 2", "").await.ok(),
        "\"a5\"\n\"a3\"\n"
    );
}

#[tokio::test]
async fn a_search_of_a_long_log_goes_on_by_cursor() {
    let broker = Broker::start(&millrace_tests::manifest::topic("t", "")).await;
    broker.publish_keyed("t", "first").await;
    broker.fill("t", 280_000, 1).await;
    broker.publish_keyed("t", "last").await;
    for (query, expected) in [("id=last", "last"), ("id=first&order=newest", "first")] {
        let (found, pages) = search(&broker, query, "").await;
        assert!(texts(&found) == [expected] && pages > 1, "{query}: {found:?} in {pages} pages");
    }
}

#[tokio::test]
async fn newest_first_passes_over_what_a_queue_has_deleted() {
    let broker = Broker::start(&pair("type: Queue", "")).await;
    publish_in_turn(&broker, "a1 a2 a3 a4 a5").await;
    let leased = broker.take("s", 5).await;
    broker.settle("s", "ack", &[1, 2, 4].map(|index| leased[index].clone())).await;
    assert_eq!(texts(&search(&broker, "order=newest&limit=1", "").await.0), ["a4", "a1"]);
}

#[tokio::test]
async fn a_preview_says_what_the_seek_then_does() {
    let broker = Broker::start(&pair("", "")).await;
    broker.publish_keyed("t", "a1 b1 c1 d1 e1").await;
    let leased = broker.take("s", 5).await;
    broker.settle("s", "ack", &[0, 3].map(|index| leased[index].clone())).await;
    broker.settle("s", "release", &[1, 2, 4].map(|index| leased[index].clone())).await;
    let to = json!({"partition": 0, "offset": 3});
    assert_eq!(
        broker.call("s", "seek/preview", to.clone()).await,
        json!({"skips": 2, "repeats": 1, "exact": true})
    );
    assert!(
        broker.cli("seek s -1h --dry-run", "").await.ok().contains("skip 0 messages, and repeat 2 messages")
    );
    broker.call("s", "seek", to).await;
    assert_eq!(broker.drain("s", 2).await, ["d1", "e1"]);
}
