//! Workers that take batches, among which some messages always fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::OptionFuture};
use millrace_api::proto::admin::{Delivery, SubscriptionConfig, TopicType, resource::Config};
use millrace_client::{
    BatchHandler, BatchOptions, BatchVerdict, Client, Failure, LeasedBatch, ListOptions, Verdict, WorkOptions,
};
use millrace_workload::{Finding, Wrong, drain};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Context, Report, apply, message, number, persist, subscription, topic};

const KEYS: u64 = 12;
const MAX_ATTEMPTS: u32 = 4;
const POISON: &str = "poison";

#[derive(Debug, Default)]
struct Record {
    /// The messages that the handler has done its work on, in that order.
    handled: Vec<u64>,
    findings: Vec<Finding>,
}

/// Every message must be handled, in its key's order, or be a dead letter. A fault may expire a good message's
/// leases until it has no attempts left, but no failure of the handler may be charged to it.
///
/// A flow that `is_steady` is of single messages in quick succession, so that acks wait for the next append.
pub async fn run(mut context: Context, is_steady: bool) -> Report {
    let (client, record) = (context.client().await, Arc::<Mutex<Record>>::default());
    let name = if is_steady { "steady" } else { "batches" };
    let deliveries = [Delivery::Keyed, Delivery::Partitioned, Delivery::Exclusive];
    let delivery = if is_steady { Delivery::Keyed } else { context.random.choice(deliveries).unwrap() };
    let config = SubscriptionConfig {
        delivery: delivery.into(),
        max_attempts: MAX_ATTEMPTS,
        keep_retrying: false,
        ..subscription(name)
    };
    apply(&client, name, Config::Topic(topic(TopicType::Stream, 2))).await;
    apply(&client, name, Config::Subscription(config)).await;
    let (first, second, rerouter) = (context.fork(), context.fork(), context.fork());
    let mut confirmed = BTreeSet::new();
    let publish = async {
        for round in 0_u64.. {
            // One message of each of several keys at once, so that batches form.
            let numbers: Vec<u64> = (0..context.random.u64(1..=KEYS)).map(|key| round * KEYS + key).collect();
            let topic = client.topic(name);
            let sends = numbers.iter().map(|&number| topic.publish(message((number % KEYS) as u32, number)));
            let at_once = if is_steady { 1 } else { numbers.len() };
            let outcomes: Vec<_> = futures::stream::iter(sends).buffered(at_once).collect().await;
            confirmed.extend(
                numbers.iter().zip(outcomes).filter(|(_, sent)| sent.is_ok()).map(|(number, _)| *number),
            );
            if !context.pause(600 * u64::from(context.slowness)).await {
                break;
            }
        }
    };
    let finish = async {
        let reroute =
            OptionFuture::from((!is_steady).then(|| rerouter.keep_rerouting(client.clone(), name, 3000)));
        tokio::join!(publish, reroute);
        drain(&client, name).await
    };
    let stuck: Option<Finding> = tokio::select! {
        biased;
        stuck = finish => stuck,
        never = work(first, (name, "first"), &record) => never,
        never = work(second, (name, "second"), &record) => never,
    };
    let dead = dead_letters(&client, name).await;
    let mut record = std::mem::take(&mut *record.lock());
    record.findings.extend(stuck);
    record.findings.extend(check(name, &confirmed, &record.handled, &dead));
    Report { messages: confirmed.len(), seen: format!("{:?}", record.handled), findings: record.findings }
}

fn check(name: &str, confirmed: &BTreeSet<u64>, handled: &[u64], dead: &[Failure]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for letter in dead {
        let number = number(&letter.message);
        if !is_poison(number) && (letter.reason == POISON || letter.attempts < MAX_ATTEMPTS) {
            let cause = format!("{} attempts and {:?}", letter.attempts, letter.reason);
            findings.push((Wrong::Lost, format!("{name}: the good message {number} is dead after {cause}")));
        }
    }
    let dead: BTreeSet<u64> = dead.iter().map(|letter| number(&letter.message)).collect();
    let mut first_handled = BTreeMap::new();
    for (position, number) in handled.iter().enumerate() {
        first_handled.entry(*number).or_insert(position);
    }
    let mut last_of_key = BTreeMap::new();
    for number in confirmed.difference(&dead) {
        let Some(&position) = first_handled.get(number) else {
            findings.push((Wrong::Lost, format!("{name}: {number} was not handled, and is no dead letter")));
            continue;
        };
        if let Some((earlier, at)) = last_of_key.insert(number % KEYS, (*number, position))
            && at > position
        {
            findings.push((Wrong::OutOfOrder, format!("{name}: {number} was handled before {earlier}")));
        }
    }
    findings
}

fn is_poison(number: u64) -> bool {
    number % 29 == 7
}

/// Runs one worker after another, each with other options. Once the faults have ended, the last one stays.
async fn work<T>(mut context: Context, (name, member): (&str, &str), record: &Arc<Mutex<Record>>) -> T {
    let subscription = context.client().await.subscription(name);
    loop {
        let (stop, random) = (CancellationToken::new(), &mut context.random);
        let options =
            WorkOptions::default().concurrency(random.usize(1..4)).member(member).until(stop.clone());
        let batches = BatchOptions::default()
            .max_messages(random.usize(2..20))
            .max_wait(Duration::from_millis(random.u64(..100).saturating_sub(40)));
        let handler = Handler {
            record: record.clone(),
            names_failures: random.bool(),
            takes: Duration::from_millis(random.u64(..20)),
        };
        let working =
            persist(async || subscription.work_in_batches(options.clone(), batches, handler.clone()).await);
        let stopping = async {
            if context.pause(20_000).await {
                stop.cancel();
            }
        };
        tokio::join!(working, stopping);
    }
}

#[derive(Clone)]
struct Handler {
    record: Arc<Mutex<Record>>,
    /// Otherwise it fails the whole batch.
    names_failures: bool,
    takes: Duration,
}

impl BatchHandler for Handler {
    async fn handle(&self, batch: LeasedBatch) -> BatchVerdict {
        sleep(self.takes).await;
        let numbers: Vec<u64> = batch.messages.iter().map(|leased| number(&leased.message)).collect();
        let (mut record, failed) = (self.record.lock(), Verdict::Nack { delay: None, reason: POISON.into() });
        if numbers.len() > 1 && batch.messages.iter().any(|leased| leased.attempt > 1) {
            record.findings.push((Wrong::TwoOut, format!("a failed message came in a batch of {numbers:?}")));
        }
        if !self.names_failures && numbers.iter().any(|number| is_poison(*number)) {
            return BatchVerdict::Split { alone: failed };
        }
        let reached = numbers.iter().copied().take_while(|number| !(batch.in_order && is_poison(*number)));
        record.handled.extend(reached.filter(|number| !is_poison(*number)));
        let verdict = |number: u64| if is_poison(number) { failed.clone() } else { Verdict::Ack };
        BatchVerdict::Each(numbers.into_iter().map(verdict).collect())
    }
}

async fn dead_letters(client: &Client, name: &str) -> Vec<Failure> {
    let (subscription, mut options, mut letters) =
        (client.subscription(name), ListOptions::default(), Vec::new());
    loop {
        let page = persist(async || subscription.dead_letters(&options).await).await;
        letters.extend(page.messages);
        if page.cursor.is_none() {
            return letters;
        }
        options.cursor = page.cursor;
    }
}
