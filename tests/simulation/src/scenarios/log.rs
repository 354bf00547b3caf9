//! Streams that are only written, and read once at the end.

use std::collections::{BTreeMap, BTreeSet};

use millrace_api::proto::admin::{TopicType, resource::Config};
use millrace_client::{Client, Message};
use millrace_workload::{TENANTS, Wrong};

use super::{Context, Report, apply, message, message_with, number, persist, read_all, topic};

/// A key's messages come one after the other through different clients, which learn of changed routes at different
/// times. They must be stored in that order all the same.
pub async fn handoffs(mut context: Context) -> Report {
    let clients = [context.client().await, context.client().await, context.client().await];
    apply(&clients[0], "handed-off", Config::Topic(topic(TopicType::Stream, 2))).await;
    let rerouting = context.fork().keep_rerouting(clients[0].clone(), "handed-off", 1200);
    let (make, mut confirmed) = (|number| message(key_of(number), number), BTreeSet::new());
    let publish = async {
        for number in 0.. {
            let client = context.random.choice(&clients).unwrap();
            confirmed
                .extend(client.topic("handed-off").publish(make(number)).await.is_ok().then_some(number));
            if !context.pause(15 * u64::from(context.slowness)).await {
                break;
            }
        }
    };
    tokio::join!(publish, rerouting);
    check(&clients[0], "handed-off", &confirmed, make).await
}

/// Large messages, which have logs trimmed before the flush, and make snapshots take a while.
pub async fn bulk(mut context: Context) -> Report {
    let (client, mut confirmed) = (context.client().await, BTreeSet::new());
    apply(&client, "bulk", Config::Topic(topic(TopicType::Stream, 1))).await;
    let make = |number| message_with(key_of(number), number, format!("{number:8}").repeat(40_000));
    for number in 0.. {
        confirmed.extend(client.topic("bulk").publish(make(number)).await.is_ok().then_some(number));
        if !context.pause(400 * u64::from(context.slowness)).await {
            break;
        }
    }
    check(&client, "bulk", &confirmed, make).await
}

/// Checks that the topic holds every `confirmed` message once, intact and in its key's order. Other messages are not
/// checked for order, since one whose outcome is unknown may be stored late.
async fn check(
    client: &Client,
    name: &str,
    confirmed: &BTreeSet<u64>,
    make: impl Fn(u64) -> Message,
) -> Report {
    let (mut last, mut held, mut findings) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    for message in persist(async || read_all(client, name).await).await {
        let number = number(&message);
        let mut find = |wrong, what| findings.push((wrong, format!("{name}: {number} {what}")));
        if message.data() != make(number).data() {
            find(Wrong::Invented, "has other data");
        }
        if !held.insert(number) {
            find(Wrong::Duplicated, "is stored again");
        }
        if confirmed.contains(&number)
            && last.insert(key_of(number), number).is_some_and(|before| before > number)
        {
            find(Wrong::OutOfOrder, "is behind a later one of its key");
        }
    }
    findings.extend(
        confirmed.difference(&held).map(|number| (Wrong::Lost, format!("{name}: {number} is not stored"))),
    );
    Report { messages: confirmed.len(), seen: format!("{held:?}"), findings }
}

/// Runs of a few numbers share a key, so that its messages follow each other closely.
fn key_of(number: u64) -> u32 {
    (number / 3) as u32 % TENANTS
}
