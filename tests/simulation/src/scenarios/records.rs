//! The options that make a topic a store of records.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_api::proto::admin::{TopicConfig, TopicType, resource::Config};
use millrace_workload::{Fate, Wrong, entity::Race};
use tokio::{task::JoinSet, time::sleep};

use super::{Context, Report, apply, message, number, persist, read_all, tenant, topic};

const KEYS: u64 = 12;

/// Messages are published again and again while routes change. Each must be stored once.
pub async fn deduplication(mut context: Context) -> Report {
    let (client, mut confirmed) = (context.client().await, BTreeSet::new());
    let config = TopicConfig { deduplication_window_ms: 86_400_000, ..topic(TopicType::Stream, 2) };
    apply(&client, "once", Config::Topic(config)).await;
    let rerouting = context.fork().keep_rerouting(client.clone(), "once", 3000);
    let publish = async {
        let mut newest = 0;
        while context.pace().await {
            newest += 1;
            let number = if context.random.bool() { newest } else { context.random.u64(..newest) };
            let published = client.topic("once").publish(message(key_of(number), number)).await;
            confirmed.extend(published.is_ok().then_some(number));
        }
    };
    tokio::join!(publish, rerouting);
    let held = Vec::from_iter(persist(async || read_all(&client, "once").await).await.iter().map(number));
    let (mut distinct, mut findings) = (BTreeSet::new(), Vec::new());
    let repeated = held.iter().filter(|number| !distinct.insert(**number));
    findings.extend(repeated.map(|number| (Wrong::Duplicated, format!("once: {number} is stored again"))));
    findings.extend(
        confirmed.difference(&distinct).map(|number| (Wrong::Lost, format!("once: {number} is not stored"))),
    );
    Report { messages: confirmed.len(), seen: format!("{held:?}"), findings }
}

/// A few keys are written over and over. In the end, only the last message of each must be left.
pub async fn compaction(mut context: Context) -> Report {
    let (client, mut fates) = (context.client().await, Vec::new());
    apply(
        &client,
        "compacted",
        Config::Topic(TopicConfig { compaction: true, ..topic(TopicType::Stream, 2) }),
    )
    .await;
    while context.pace().await {
        let number = fates.len() as u64;
        fates.push(Fate::of(&client.topic("compacted").publish(message(key_of(number), number)).await));
    }
    let read = async || {
        Vec::from_iter(persist(async || read_all(&client, "compacted").await).await.iter().map(number))
    };
    let mut held = read().await;
    let is_compact = |held: &[u64]| BTreeSet::from_iter(held.iter().copied().map(key_of)).len() == held.len();
    while !is_compact(&held) {
        sleep(Duration::from_secs(5)).await;
        held = read().await;
    }
    let last = BTreeMap::from_iter(held.iter().map(|number| (key_of(*number), *number)));
    let confirmed = Vec::from_iter(
        (0..).zip(&fates).filter(|(_, fate)| **fate == Fate::Confirmed).map(|(number, _)| number),
    );
    let lost =
        confirmed.iter().filter(|number| last.get(&key_of(**number)).is_none_or(|last| last < *number));
    let findings = lost
        .map(|number| (Wrong::Lost, format!("compacted: neither {number} nor a later one is there")))
        .collect();
    Report { messages: confirmed.len(), seen: format!("{held:?}"), findings }
}

/// Subjects are forgotten now and then. A forget must erase all of the subject's messages at once, and no others.
pub async fn erasure(mut context: Context) -> Report {
    let config = TopicConfig { subject_attribute: "partitionkey".into(), ..topic(TopicType::Stream, 2) };
    let client = context.client().await;
    apply(&client, "erased", Config::Topic(config)).await;
    let (topic, mut report) = (client.topic("erased"), Report::default());
    // A forget that has timed out may still arrive, so a subject that was named in one gets no more messages.
    let (mut subjects, mut named, mut forgotten) = (0..4, BTreeSet::new(), BTreeSet::new());
    let mut confirmed = BTreeMap::new();
    for number in 0.. {
        let is_last = !context.pace().await;
        let subject = context.random.u32(subjects.clone());
        if topic.publish(message(subject, number)).await.is_ok() {
            confirmed.insert(number, subject);
        }
        if !is_last && context.random.u8(..10) > 0 {
            continue;
        }
        let oldest = subjects.start;
        subjects = oldest + 1..subjects.end + 1;
        named.insert(oldest);
        let forget = async || topic.forget(&tenant(oldest), &oldest.to_string()).await;
        if is_last {
            persist(forget).await;
        }
        forgotten.extend((is_last || forget().await.is_ok()).then_some(oldest));
        let held = persist(async || read_all(&client, "erased").await).await;
        let readable = BTreeSet::from_iter(
            held.iter().filter(|message| message.data() == message.id()).map(super::number),
        );
        for (number, subject) in &confirmed {
            match readable.contains(number) {
                true if forgotten.contains(subject) => {
                    report.findings.push((Wrong::NotErased, format!("erased: {number} can be read")))
                }
                false if !named.contains(subject) => {
                    report.findings.push((Wrong::Lost, format!("erased: {number} cannot be read")))
                }
                _ => {}
            }
        }
        report.seen += &format!("{readable:?}");
        if is_last {
            break;
        }
    }
    Report { messages: confirmed.len(), ..report }
}

/// Writers race on one key, each with the version that it expects.
pub async fn entities(mut context: Context) -> Report {
    let (client, race, mut writers) = (context.client().await, Race::default(), JoinSet::new());
    apply(
        &client,
        "ledger",
        Config::Topic(TopicConfig { entity_streams: true, ..topic(TopicType::Stream, 2) }),
    )
    .await;
    for _ in 0..3 {
        let (client, pause) = (context.client().await, Duration::from_millis(500) * context.slowness);
        writers.spawn(race.clone().write(client, context.random.fork(), pause, context.calm.clone()));
    }
    writers.join_all().await;
    Report {
        messages: race.confirmed(),
        seen: race.confirmed().to_string(),
        findings: race.check(&client).await,
    }
}

fn key_of(number: u64) -> u32 {
    (number % KEYS) as u32
}
