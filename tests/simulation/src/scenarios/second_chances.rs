//! Messages that go out again on request: after a redrive, and after a seek.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_api::proto::admin::{TopicType, resource::Config};
use millrace_client::{Client, ReadFrom, ReceiveOptions, SeekTo, Selection, Start, Verdict};
use millrace_workload::{Finding, Wrong, drain};
use tokio::time::{Instant, timeout};

use super::{Context, Report, apply, message, number, persist, subscription, topic};

/// What happened to each message, by its number.
#[derive(Debug, Default)]
struct Record {
    confirmed: BTreeSet<u64>,
    /// When the worker last began to ack each message.
    acked: BTreeMap<u64, Instant>,
    /// How often the worker began to reject each message.
    rejected: BTreeMap<u64, usize>,
    /// The partitions and offsets from which each message was delivered.
    places: BTreeMap<u64, BTreeSet<(u32, u64)>>,
}

/// The worker rejects many messages. In the end each must have been acked, and copied at most once for each reject.
pub async fn redrives(mut context: Context) -> Report {
    let (client, mut own) = (context.client().await, context.fork());
    let redrive = async || client.subscription("redriven").redrive(&Selection::All).await;
    let meddle = async {
        while own.pause(5000).await {
            // A redrive that is cut off is completed by the next.
            let _ = redrive().await;
        }
        drain(&client, "redriven").await;
        persist(redrive).await;
    };
    let (record, mut findings) = run(context, "redriven", TopicType::Queue, meddle).await;
    let lost = record.confirmed.iter().filter(|number| !record.acked.contains_key(number));
    findings.extend(lost.map(|number| (Wrong::Lost, format!("redriven: {number} was never acked"))));
    Report { messages: record.confirmed.len(), seen: format!("{record:?}"), findings }
}

/// The subscription seeks to the start now and then. Every message must come again after the last confirmed seek.
pub async fn replays(mut context: Context) -> Report {
    let (client, mut own, mut sought) = (context.client().await, context.fork(), None);
    let start = SeekTo::All(ReadFrom::Start(Start::Earliest));
    let meddle = async {
        while own.pause(15_000).await || sought.is_none() {
            let begun = Instant::now();
            if client.subscription("replayed").seek(&start).await.is_ok() {
                sought = Some(begun);
            }
        }
    };
    let (record, mut findings) = run(context, "replayed", TopicType::Stream, meddle).await;
    let lost = record.confirmed.iter().filter(|number| record.acked.get(number).copied() < sought);
    findings
        .extend(lost.map(|number| (Wrong::Lost, format!("replayed: {number} did not come after the seek"))));
    Report { messages: record.confirmed.len(), seen: format!("{record:?}"), findings }
}

/// Publishes, consumes and reroutes while `meddle` runs, then drains. The worker rejects messages only in a Queue.
async fn run(
    mut context: Context,
    name: &str,
    kind: TopicType,
    meddle: impl Future<Output = ()>,
) -> (Record, Vec<Finding>) {
    let (client, record) = (context.client().await, RefCell::<Record>::default());
    apply(&client, name, Config::Topic(topic(kind, 2))).await;
    apply(&client, name, Config::Subscription(subscription(name))).await;
    let (worker, rerouter) = (context.fork(), context.fork());
    let publish = async {
        for number in 0.. {
            if client.topic(name).publish(message(context.random.u32(..12), number)).await.is_ok() {
                record.borrow_mut().confirmed.insert(number);
            }
            if !context.pace().await {
                break;
            }
        }
    };
    let finish = async {
        tokio::join!(publish, meddle, rerouter.keep_rerouting(client.clone(), name, 3000));
        drain(&client, name).await
    };
    let stuck = tokio::select! {
        stuck = finish => stuck,
        never = work(worker, &client, name, kind == TopicType::Queue, &record) => never,
    };
    let record = record.take();
    let copied = record
        .places
        .iter()
        .filter(|(number, places)| places.len() > 1 + record.rejected.get(number).unwrap_or(&0));
    let copied =
        copied.map(|(number, places)| (Wrong::Duplicated, format!("{name}: {number} came from {places:?}")));
    let findings = stuck.into_iter().chain(copied).collect();
    (record, findings)
}

async fn work<T>(
    mut context: Context,
    client: &Client,
    name: &str,
    rejects: bool,
    record: &RefCell<Record>,
) -> T {
    let (subscription, mut options) = (client.subscription(name), ReceiveOptions::default());
    (options.max, options.wait) = (50, Duration::from_secs(1));
    loop {
        let hangs_up = !context.calm.is_cancelled() && context.random.bool();
        let patience =
            if hangs_up { Duration::from_millis(context.random.u64(..200)) } else { Duration::MAX };
        let Ok(leased) = timeout(patience, persist(async || subscription.receive(&options).await)).await
        else {
            continue;
        };
        let is_rejected = rejects && !context.calm.is_cancelled() && context.random.u8(..3) == 0;
        for one in &leased {
            let (number, mut record) = (number(&one.message), record.borrow_mut());
            record.places.entry(number).or_default().insert((one.receipt.partition.0, one.receipt.offset.0));
            if is_rejected {
                *record.rejected.entry(number).or_default() += 1;
            } else {
                record.acked.insert(number, Instant::now());
            }
        }
        let verdict =
            if is_rejected { Verdict::Reject { reason: "on purpose".into() } } else { Verdict::Ack };
        // If this fails, the messages come again.
        let _ = subscription.settle(&Vec::from_iter(leased.iter().map(|one| one.receipt)), &verdict).await;
    }
}
