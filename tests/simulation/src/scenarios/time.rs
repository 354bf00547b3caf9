//! Messages that are delayed, cancelled, or expire.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_api::proto::admin::{Delivery, SubscriptionConfig, TopicConfig, TopicType, resource::Config};
use millrace_client::{
    Cancel, Client, DelayedOptions, Message, ReceiveOptions, Result, Time, Timing, Topic, Verdict,
};
use millrace_workload::{Fate, Wrong};
use tokio::time::{Instant, sleep};

use super::{Context, Report, apply, message, number, persist, read_all, subscription, tenant, topic};

const KEYS: u32 = 6;
/// Due times are multiples of this, so that many messages share one.
const GRID: u64 = 3000;
/// How far the client's idea of the brokers' time may be off, by a slow answer.
const LEEWAY: Duration = Duration::from_secs(3);

struct Sent {
    key: u32,
    fate: Fate,
    /// When it is due or expires: by the brokers' time, and by the simulation's.
    time: Time,
    instant: Instant,
    /// What a cancel answered, if one named it. `None` within: the answer was lost.
    cancelled: Option<Option<bool>>,
}

/// Messages are delayed and some are cancelled around their due time, while routes change. Each must be appended once and
/// not early, unless a cancel counted it, and those of one key and time in the order of publishing.
pub async fn delays(mut context: Context) -> Report {
    let client = context.client().await;
    let subject_attribute = if context.random.u8(..4) == 0 { "partitionkey".into() } else { String::new() };
    apply(&client, "later", Config::Topic(TopicConfig { subject_attribute, ..topic(TopicType::Stream, 2) }))
        .await;
    let (topic, sent) = (client.topic("later"), RefCell::new(BTreeMap::<u64, Sent>::new()));
    let (rerouting, mut canceller) =
        (context.fork().keep_rerouting(client.clone(), "later", 1500), context.fork());
    let (mut reader, steady_clocks) = (context.fork(), context.steady_clocks);
    let publish = async {
        for number in 0.. {
            let (key, delay) = (context.random.u32(..KEYS), context.random.u64(..3 * GRID));
            if let Ok((now, at)) = brokers_time(&topic).await {
                let time = Time((now.0 + delay) / GRID * GRID);
                let published = async {
                    topic.publish(timed(&topic, key, number, Timing::default().deliver_at(time)).await?).await
                };
                let (fate, instant) = (Fate::of(&published.await), at + time.since(now));
                sent.borrow_mut().insert(number, Sent { key, fate, time, instant, cancelled: None });
            }
            if !context.pace().await {
                break;
            }
        }
    };
    let cancel = async {
        while canceller.pause(600 * u64::from(canceller.slowness)).await {
            let is_open = |sent: &Sent| {
                sent.fate == Fate::Confirmed && sent.cancelled.is_none() && sent.instant > Instant::now()
            };
            let next = sent
                .borrow()
                .iter()
                .filter(|(_, sent)| is_open(sent))
                .map(|(n, sent)| (sent.instant, *n, sent.key))
                .min();
            let Some((due, number, key)) = next else { continue };
            let race = due - Duration::from_millis(canceller.random.u64(..20));
            canceller.calm.run_until_cancelled(tokio::time::sleep_until(race)).await;
            let count = topic.cancel(&Cancel::Ids(vec![number.to_string()]), Some(&tenant(key))).await;
            sent.borrow_mut()
                .entry(number)
                .and_modify(|sent| sent.cancelled = Some(count.ok().map(|count| count > 0)));
        }
    };
    let watch = async {
        let mut early = BTreeSet::new();
        while reader.pause(2000 * u64::from(reader.slowness)).await {
            let held = read_all(&client, "later").await.unwrap_or_default();
            let is_early = |number: &u64| {
                sent.borrow().get(number).is_some_and(|sent| Instant::now() + LEEWAY < sent.instant)
            };
            early.extend(held.iter().map(number).filter(|number| steady_clocks && is_early(number)));
        }
        early
    };
    let ((), (), early, ()) = tokio::join!(publish, cancel, watch, rerouting);
    let (held, waiting) = await_release(&client, &topic).await;

    let mut report = Report { seen: format!("{held:?}"), ..Report::default() };
    let mut find =
        |wrong, number, what: &str| report.findings.push((wrong, format!("later: {number} {what}")));
    early.into_iter().for_each(|number| find(Wrong::Early, number, "was appended before it was due"));
    let (sent, mut stored, mut last) = (sent.into_inner(), BTreeSet::new(), BTreeMap::new());
    for number in held {
        let Sent { key, fate, time, cancelled, .. } = &sent[&number];
        if !stored.insert(number) || *fate == Fate::Refused || *cancelled == Some(Some(true)) {
            find(Wrong::Duplicated, number, "is in the log twice, or although it was refused or cancelled");
        }
        if *fate == Fate::Confirmed
            && last.insert((key, time), number).is_some_and(|earlier| earlier > number)
        {
            find(Wrong::OutOfOrder, number, "follows a later message of its key and time");
        }
    }
    for (number, Sent { fate, cancelled, .. }) in &sent {
        let is_owed = *fate == Fate::Confirmed && matches!(cancelled, None | Some(Some(false)));
        if is_owed && !stored.contains(number) && (steady_clocks || !waiting.contains(number)) {
            find(Wrong::Lost, *number, "was neither appended nor counted by a cancel");
        }
    }
    Report { messages: sent.values().filter(|sent| sent.fate == Fate::Confirmed).count(), ..report }
}

/// Gives the numbers in the log, and those that still wait since a clock that was ahead has dated them.
async fn await_release(client: &Client, topic: &Topic) -> (Vec<u64>, BTreeSet<u64>) {
    let mut options = DelayedOptions::default();
    options.limit = 10_000;
    loop {
        let (now, _) = persist(async || brokers_time(topic).await).await;
        let waiting = persist(async || topic.delayed(&options).await).await.messages;
        if waiting.iter().all(|delayed| delayed.deliver_at > now + Duration::from_secs(30)) {
            let held = persist(async || read_all(client, "later").await).await;
            return (
                held.iter().map(number).collect(),
                waiting.iter().map(|delayed| number(&delayed.message)).collect(),
            );
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// A worker that is often away takes from a Queue in which most messages expire. None may be handed out after its time,
/// and each that is not acked must be counted or be a dead letter.
pub async fn expiry(mut context: Context) -> Report {
    let (client, dead_letter_expired) = (context.client().await, context.random.bool());
    apply(&client, "brief", Config::Topic(topic(TopicType::Queue, 2))).await;
    let config = SubscriptionConfig {
        dead_letter_expired,
        delivery: context.random.i32(0..4),
        ..subscription("brief")
    };
    let is_keyed = config.delivery() == Delivery::Keyed;
    apply(&client, "brief", Config::Subscription(config)).await;
    let (topic, subscription) = (client.topic("brief"), client.subscription("brief"));
    let (sent, mut worker, steady_clocks) =
        (RefCell::new(BTreeMap::new()), context.fork(), context.steady_clocks);
    let publish = async {
        for number in 0.. {
            let (key, ttl) = (context.random.u32(..KEYS), Duration::from_millis(context.random.u64(1..6000)));
            let (timing, expires) =
                if number % 4 > 0 { (Timing::default().ttl(ttl), true) } else { (Timing::default(), false) };
            if let Ok(message) = timed(&topic, key, number, timing).await {
                let expiry = expires.then(|| Instant::now() + ttl);
                let fate = Fate::of(&topic.publish(message).await);
                sent.borrow_mut().insert(number, (key, fate, expiry));
            }
            if !context.pace().await {
                break;
            }
        }
    };
    let (mut handouts, mut acked, mut options) = (Vec::new(), BTreeSet::new(), ReceiveOptions::default());
    (options.max, options.wait, options.member) = (8, Duration::from_millis(300), "worker".into());
    let mut take = async |fails: bool| {
        let asked = Instant::now();
        for leased in subscription.receive(&options).await.unwrap_or_default() {
            let verdict = if fails {
                Verdict::Nack { delay: Some(Duration::from_secs(2)), reason: "no".into() }
            } else {
                Verdict::Ack
            };
            handouts.push((number(&leased.message), asked));
            // An ack whose answer is lost may have counted.
            acked.extend((!fails).then(|| number(&leased.message)));
            _ = subscription.settle(&[leased.receipt], &verdict).await;
        }
    };
    let work = async {
        loop {
            let away = if worker.random.u8(..10) == 0 { 8000 } else { 200 };
            if !worker.pause(away * u64::from(worker.slowness)).await {
                break;
            }
            take(worker.random.u8(..5) == 0).await;
        }
    };
    tokio::join!(publish, work);
    let status = loop {
        take(false).await;
        if let Some(status) = subscription.status().await.ok().filter(|status| status.backlog == 0) {
            break status;
        }
    };

    let (sent, mut findings) = (sent.into_inner(), Vec::new());
    let mut newest = BTreeMap::new();
    for (number, asked) in handouts {
        let (key, fate, expiry) = sent[&number];
        if steady_clocks && expiry.is_some_and(|expiry| asked > expiry + LEEWAY) {
            findings.push((Wrong::Expired, format!("brief: {number} was handed out after its time")));
        }
        if is_keyed
            && fate == Fate::Confirmed
            && newest.insert(key, number).is_some_and(|later| later > number)
        {
            findings
                .push((Wrong::OutOfOrder, format!("brief: {number} came after a later message of its key")));
        }
    }
    let missed =
        sent.iter().filter(|(number, sent)| sent.1 == Fate::Confirmed && !acked.contains(number)).count()
            as u64;
    let lasting = sent.iter().filter(|(number, (_, fate, expiry))| {
        *fate == Fate::Confirmed && expiry.is_none() && !acked.contains(number)
    });
    findings.extend(
        lasting
            .map(|(number, _)| (Wrong::Lost, format!("brief: {number} does not expire, and did not come"))),
    );
    let counted =
        if dead_letter_expired { status.dead_letters } else { status.removed_by.unwrap_or_default().expiry };
    if counted < missed {
        findings.push((Wrong::Lost, format!("brief: {missed} did not come, and only {counted} are counted")));
    }
    Report {
        messages: sent.values().filter(|sent| sent.1 == Fate::Confirmed).count(),
        seen: format!("{acked:?} {counted}"),
        findings,
    }
}

async fn timed(topic: &Topic, key: u32, number: u64, timing: Timing) -> Result<Message> {
    Ok(topic.timed(vec![message(key, number)], timing).await?.remove(0))
}

/// With the moment at which it holds.
async fn brokers_time(topic: &Topic) -> Result<(Time, Instant)> {
    let soon = timed(topic, 0, 0, Timing::default().delay(Duration::from_millis(1))).await?;
    Ok((soon.attributes().times().deliver_at.unwrap(), Instant::now()))
}
