//! More callers than a broker has room for. Under `--memory 64Mi` it admits 256 requests of each kind.

use std::time::Duration;

use futures::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use millrace_tests::{
    Api, Broker, Cluster, Reply, eventually,
    manifest::{pair, topic},
};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::Secured;

async fn small_broker() -> Broker {
    Broker::start_with(&(pair("", "") + &topic("quiet", "")), &["--memory=64Mi"]).await
}

#[tokio::test]
async fn long_polls_beyond_the_bound_get_429_and_keep_out_no_publish_or_ack() {
    let broker = small_broker().await;
    broker.publish_keyed("t", "a1").await;
    let leased = broker.take("s", 1).await;
    let mut polls: FuturesUnordered<_> =
        (0..257).map(|_| broker.get("/v1/topics/quiet/messages?wait=50s")).collect();
    let refused = polls.next().await.unwrap();
    refused.is_problem(429, "too many");
    assert_eq!(refused.headers["retry-after"], "1");

    assert!(broker.settle("s", "ack", &leased).await.is_empty());
    broker.publish_keyed("quiet", "a2").await;
    assert_eq!(polls.map(|reply| reply.status).collect::<Vec<_>>().await, [200; 256]);
}

#[tokio::test]
async fn a_caller_that_fills_the_places_is_refused_before_another() {
    let secured = Secured::start_with(&topic("quiet", ""), "--memory=64Mi").await;
    let [greedy, modest] = ["shop:greedy", "shop:modest"].map(|account| secured.trust.token(account));
    let read = |token, wait| {
        Reply::to(
            secured.broker.request(&format!("/v1/topics/quiet/messages?wait={wait}")).bearer_auth(token),
        )
    };
    let mut polls: FuturesUnordered<_> = (0..193).map(|_| read(&greedy, "50s")).collect();
    polls.next().await.unwrap().is_problem(429, "too many");
    assert_eq!(read(&modest, "0s").await.status, 200);
}

/// Opens a connection and makes a request on it. Gives the status, and the connection.
async fn call(secured: &Secured, token: &str) -> (u16, TcpStream) {
    let mut stream = TcpStream::connect(secured.broker.address).await.unwrap();
    let request =
        format!("GET /v1/topics/t HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    (String::from_utf8_lossy(&start[9..]).parse().unwrap(), stream)
}

#[tokio::test]
async fn a_caller_that_opens_every_connection_it_can_keeps_out_no_other_and_no_probe() {
    let secured = Secured::start_with(&topic("t", ""), "--memory=64Mi").await;
    let [greedy, modest] = ["shop:greedy", "shop:modest"].map(|account| secured.trust.token(account));
    let mut open = Vec::new();
    while let (200, stream) = call(&secured, &greedy).await {
        open.push(stream);
        assert!(open.len() <= 768);
    }
    let ((status, mut refused), mut answer) = (call(&secured, &greedy).await, String::new());
    refused.read_to_string(&mut answer).await.unwrap();
    assert!(status == 429 && answer.contains("\r\nconnection: close\r\n"), "{status}{answer}");
    // These never say who they are.
    for _ in 0..600 {
        open.push(TcpStream::connect(secured.broker.address).await.unwrap());
        open.last_mut().unwrap().write_all(b"GET /v1/topics/t HTTP/1.1\r\n").await.unwrap();
    }
    assert_eq!(call(&secured, &modest).await.0, 200);
    assert!(secured.broker.is_ready().await);
    drop(open);
    eventually("it has room again", async || call(&secured, &greedy).await.0, |status| *status == 200).await;
}

#[tokio::test]
async fn connections_that_come_at_once_wait_for_a_broker_that_is_held_up() {
    let broker = small_broker().await;
    broker.process.signal(Signal::STOP);
    let connect = try_join_all((0..500).map(|_| TcpStream::connect(broker.address)));
    let connected = tokio::time::timeout(Duration::from_secs(20), connect).await;
    assert!(
        connected.is_ok_and(|streams| streams.is_ok()),
        "the queue has overflowed: see net.core.somaxconn"
    );
}

/// Begins large publishes and leaves them unfinished, until the broker refuses a further one.
async fn stall_publishes(broker: &Api) -> Vec<TcpStream> {
    let head = "POST /v1/topics/t/messages HTTP/1.1\r\nhost: localhost\r\ncontent-length: 33554432\r\n\r\n";
    let (most, mut stalled) = ([head.as_bytes(), &vec![b'x'; 31 << 20]].concat(), Vec::new());
    let with_one_more = async || {
        stalled.push(TcpStream::connect(broker.address).await.unwrap());
        // It may be the one that is refused.
        let _ = stalled.last_mut().unwrap().write_all(&most).await;
        publish(broker, 4 << 20).await
    };
    eventually("large requests are refused", with_one_more, |status| *status == 429).await;
    stalled
}

async fn publish(broker: &Api, bytes: usize) -> u16 {
    Reply::to(broker.to_topic("t").body(vec![b'x'; bytes])).await.status
}

#[tokio::test]
async fn senders_that_stall_hold_only_so_much() {
    let broker = small_broker().await;
    let stalled = stall_publishes(&broker).await;
    assert_eq!(publish(&broker, 100).await, 201);
    drop(stalled);
    eventually("they are taken again", async || publish(&broker, 1 << 20).await, |status| *status == 201)
        .await;
}

#[tokio::test]
async fn a_full_broker_still_takes_what_another_has_admitted() {
    let cluster = Cluster::plain(&["--memory=64Mi"; 3], &(pair("", "") + &topic("quiet", ""))).await;
    let leader = cluster.leader("t").await;
    let (full, other) = (&cluster[leader], &cluster[(leader + 1) % 3]);
    let mut polls: FuturesUnordered<_> =
        (0..257).map(|_| full.get("/v1/topics/quiet/messages?wait=2m")).collect();
    polls.next().await.unwrap().is_problem(429, "too many");
    let _stalled = stall_publishes(full).await;

    assert_eq!(publish(other, 1 << 20).await, 201);
    other.take("s", 1).await;
    assert_eq!(publish(full, 1 << 20).await, 429);
}
