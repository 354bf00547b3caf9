//! What only the Rust client has: a stream of messages, word of a lost lease, and errors with their source.

use std::{error::Error, io};

use futures::TryStreamExt;
use millrace_client::{Client, ErrorKind, Messages, WorkOptions};
use millrace_tests::{Broker, PATIENCE, eventually, free_address, manifest::pair};
use rustix::process::Signal;

fn messages(broker: &Broker, subscription: &str) -> Messages {
    let client = Client::connect(&broker.url).unwrap();
    client.subscription(subscription).messages(WorkOptions::default().concurrency(4))
}

#[tokio::test]
async fn a_dropped_message_costs_an_attempt_and_one_that_the_stream_never_gave_out_does_not() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1ms}")).await;
    broker.publish_keyed("t", "a1").await;
    let mut stream = messages(&broker, "s");
    drop(stream.try_next().await.unwrap());
    let again = stream.try_next().await.unwrap().unwrap();
    assert_eq!((again.attempt, again.is_lost()), (2, false));

    broker.publish_keyed("t", "b1").await;
    eventually("both are out", async || broker.subscription("s").await, |status| status["inFlight"] == 2)
        .await;
    again.ack();
    stream.close().await.unwrap();
    assert_eq!(broker.subscription("s").await["backlog"], 1);
    assert_eq!(broker.take("s", 1).await[0]["attempt"], 1);
}

#[tokio::test]
async fn a_handler_learns_that_its_lease_is_no_longer_renewed() {
    let broker = Broker::start(&pair("", "ackDeadline: 1s")).await;
    broker.publish_keyed("t", "a1").await;
    let mut stream = messages(&broker, "s");
    let received = stream.try_next().await.unwrap().unwrap();
    broker.process.signal(Signal::STOP);
    tokio::time::timeout(PATIENCE, received.lost()).await.unwrap();
    assert!(received.is_lost());
}

#[tokio::test]
async fn a_stream_ends_with_the_error_that_stops_its_worker() {
    let broker = Broker::start(&pair("", "")).await;
    let mut stream = messages(&broker, "absent");
    assert_eq!(stream.try_next().await.unwrap_err().kind, ErrorKind::NotFound);
    assert!(stream.try_next().await.unwrap().is_none());
}

#[tokio::test]
async fn a_failure_to_connect_has_the_systems_error_as_its_source() {
    let client = Client::connect(&format!("http://{}", free_address())).unwrap();
    let error = client.topic("t").read(&Default::default()).await.unwrap_err();
    let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::ConnectionRefused), "{error:?}");
}
