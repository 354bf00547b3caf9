//! What is stored, and what is reported, when a publisher that does not wait meets a refusal.

use millrace_client::{AttributesBuilder, ErrorKind, Message};
use millrace_tests::{
    Broker,
    manifest::{pair, topic},
};

const QUEUE: &str = "type: Queue, partitions: 4, maxMessageBytes: 4Mi, retention: {maxBytes: 1Mi}";

/// The second never fits the Queue, and fills a batch of its own. Each of the others would fit.
fn lines() -> Vec<String> {
    let small = (3..=100).map(|number| number.to_string());
    ["1".to_owned(), "x".repeat(2 << 20)].into_iter().chain(small).collect()
}

/// Its Queue holds one message, since an empty one takes a batch of any size.
async fn broker() -> Broker {
    let broker = Broker::start(&topic("t", QUEUE)).await;
    broker.cli("publish t 0", "").await.ok();
    broker
}

#[tokio::test]
async fn no_line_of_a_key_is_stored_behind_one_that_was_refused() {
    let (broker, lines) = (broker().await, lines());
    let published = broker.cli("publish t --lines - --key k", &lines.join("\n")).await;
    let stored = broker.cli("read t --key k", "").await.ok();
    // The first line may have shared the batch that was refused.
    let (expected, place) = match stored.is_empty() {
        true => ("", "stdin:1 (after 0 messages stored)"),
        false => ("1\n", "stdin:2 (after 1 message stored)"),
    };
    assert_eq!(stored, expected);
    published.fails_with(place);
}

#[tokio::test]
async fn lines_without_a_key_that_were_stored_behind_a_refused_one_are_counted() {
    let broker = broker().await;
    let published = broker.cli("publish t --lines - -o json", &lines().join("\n")).await;
    let stored = broker.stored("t").await.0 - 1;
    assert_eq!(published.stdout.lines().count() as u64, stored);
    published.fails_with(&format!("(after {stored} message"));
}

#[tokio::test]
async fn the_client_takes_a_key_again_once_its_failure_has_been_seen() {
    let broker = broker().await;
    let topic = broker.client().topic("t");
    let message = |data: String| {
        Message::new(AttributesBuilder::default().with("partitionkey", "k").fill_in(), data).unwrap()
    };
    let mut outstanding = Vec::new();
    for line in lines().into_iter().skip(1) {
        outstanding.push(topic.send(vec![message(line)]).await.unwrap());
    }
    for confirmations in outstanding {
        assert_eq!(confirmations.await.remove(0).unwrap_err().kind, ErrorKind::Full);
    }
    topic.publish(message("again".into())).await.unwrap();
    assert_eq!(broker.cli("read t --key k", "").await.ok(), "again\n");
}

#[tokio::test]
async fn a_line_that_is_not_json_among_lines_that_are_gets_one_warning() {
    let broker = Broker::start(&pair("", "")).await;
    let warnings = async |lines| broker.cli("publish t --lines -", lines).await.stderr;
    assert_eq!(warnings("{}\n[1]\n").await, "");
    let warned = warnings("{}\n{},\n{},\n").await;
    assert!(warned.contains("stdin:2 is not JSON") && warned.lines().count() == 1, "{warned}");
}
