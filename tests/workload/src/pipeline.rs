//! Workers that consume one topic and publish to the next, and the check that a restore of them skips no work.
//!
//! ```text
//!  publishers ─▶ stage-a (Stream) ─▶ workers ─▶ stage-b (Queue) ─▶ workers ─▶ stage-c (Stream)
//! ```
//!
//! Each key counts up from 0. A worker acks a number only once the next topic has confirmed it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use millrace_client::{
    AttributesBuilder, Client, Leased, Message, ReadFrom, ReadOptions, ReceiveOptions, Result, Verdict,
    WorkOptions,
};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Finding, TENANTS, Wrong};

/// The first two each have a `Keyed` subscription of the same name.
pub const STAGES: [&str; 3] = ["stage-a", "stage-b", "stage-c"];
const KEYS: u32 = 6;
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// A cheap handle.
#[derive(Clone, Default)]
pub struct Pipeline(Arc<Mutex<Confirmed>>);

/// How many numbers of each key the first topic has confirmed.
#[derive(Clone, Debug, Default)]
pub struct Confirmed(BTreeMap<u32, u64>);

/// Each key's numbers, in the order in which they came.
type Numbers = BTreeMap<u32, Vec<u64>>;

impl Pipeline {
    /// Publishes with a `pause` between the numbers of a key, and works, until `stop`.
    pub async fn run(self, client: Client, pause: Duration, stop: CancellationToken) {
        let count_up = async |key: u32| {
            for number in 0.. {
                publish(&client, STAGES[0], message(key, number)).await;
                self.0.lock().0.insert(key, number + 1);
                sleep(pause).await;
            }
        };
        let work = async |stage: usize| {
            let next = client.clone();
            let pass_on = move |leased: Leased| {
                let (next, (key, number)) = (next.clone(), parse(&leased.message));
                async move {
                    publish(&next, STAGES[stage + 1], message(key, number)).await;
                    Verdict::Ack
                }
            };
            loop {
                let options = WorkOptions::default().concurrency(KEYS as usize);
                let _ = client.subscription(STAGES[stage]).work(options, pass_on.clone()).await;
                sleep(RETRY_AFTER).await;
            }
        };
        stop.run_until_cancelled(async { tokio::join!(join_all((0..KEYS).map(count_up)), work(0), work(1)) })
            .await;
    }

    pub fn confirmed(&self) -> Confirmed {
        self.0.lock().clone()
    }
}

impl Confirmed {
    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// Checks the restore of a backup that began after these were confirmed, and drains its subscriptions. `names` has
    /// the topic and the subscription of each stage.
    pub async fn check(
        &self,
        client: &Client,
        names: impl Fn(&str) -> (String, String),
    ) -> Result<Vec<Finding>> {
        let [(first, of_first), (_, of_second), (last, _)] = STAGES.map(names);
        let (log, done) = (read(client, &first).await?, read(client, &last).await?);
        let backlogs = [take(client, &of_first).await?, take(client, &of_second).await?];
        let mut findings = Vec::new();
        for key in 0..KEYS {
            let of = |numbers: &Numbers| numbers.get(&key).cloned().unwrap_or_default();
            // A publish of unknown outcome is repeated.
            let mut history = of(&log);
            history.dedup();
            if !history.iter().copied().eq(0..history.len() as u64) || !of(&backlogs[0]).is_sorted() {
                findings.push((
                    Wrong::OutOfOrder,
                    format!("{first} has no prefix of key {key}: {history:?}, {:?}", of(&backlogs[0])),
                ));
            }
            let present = BTreeSet::from_iter([&backlogs[0], &backlogs[1], &done].into_iter().flat_map(of));
            let end = self.0.get(&key).copied().unwrap_or(0).max(history.len() as u64);
            if let Some(skipped) =
                (0..end).find(|number| !present.contains(number) || !history.contains(number))
            {
                findings.push((Wrong::Lost, format!("the restore of {first} skips {skipped} of key {key}")));
            }
        }
        Ok(findings)
    }
}

async fn publish(client: &Client, topic: &str, message: Message) {
    while client.topic(topic).publish(message.clone()).await.is_err() {
        sleep(RETRY_AFTER).await;
    }
}

async fn read(client: &Client, topic: &str) -> Result<Numbers> {
    let (mut options, mut numbers) = (ReadOptions::default(), Numbers::new());
    options.limit = 10_000;
    loop {
        let page = client.topic(topic).read(&options).await?;
        page.messages.iter().for_each(|stored| note(&mut numbers, &stored.message));
        if page.caught_up {
            return Ok(numbers);
        }
        options.from = ReadFrom::Cursor(page.cursor);
    }
}

async fn take(client: &Client, subscription: &str) -> Result<Numbers> {
    let (subscription, mut options, mut numbers) =
        (client.subscription(subscription), ReceiveOptions::default(), Numbers::new());
    (options.max, options.wait) = (KEYS, Duration::from_secs(1));
    while subscription.status().await?.backlog > 0 {
        let leased = subscription.receive(&options).await?;
        leased.iter().for_each(|leased| note(&mut numbers, &leased.message));
        subscription
            .settle(&Vec::from_iter(leased.iter().map(|leased| leased.receipt)), &Verdict::Ack)
            .await?;
    }
    Ok(numbers)
}

fn note(numbers: &mut Numbers, message: &Message) {
    let (key, number) = parse(message);
    numbers.entry(key).or_default().push(number);
}

fn message(key: u32, number: u64) -> Message {
    let attributes = AttributesBuilder::default()
        .with("id", &format!("{key}-{number}"))
        .with("partitionkey", &key.to_string())
        .with("tenant", &format!("tenant-{}", key % TENANTS));
    Message::new(attributes.fill_in(), "").unwrap()
}

fn parse(message: &Message) -> (u32, u64) {
    let (key, number) = message.id().split_once('-').unwrap();
    (key.parse().unwrap(), number.parse().unwrap())
}
