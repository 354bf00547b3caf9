//! Publishers and workers that record what they see.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use millrace_client::{
    AttributesBuilder, Client, Leased, Message, ReadFrom, ReadOptions, ReceiveOptions, Subscription, Verdict,
};
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use super::history::{Delivery, Fate, History, Id};

const KEYS_PER_PUBLISHER: u32 = 12;
pub const TENANTS: u32 = 3;
/// The answers that a worker may be handling at once, where delivery does not follow the log.
const ANSWERS_AT_ONCE: usize = 4;

/// Records one topic's history. A cheap handle.
#[derive(Clone)]
pub struct Recorder {
    pub topic: &'static str,
    pub history: Arc<Mutex<History>>,
    /// Publishers pause, and workers wait for messages, this many times as long.
    pub slowness: u32,
    start: Instant,
    calls: Arc<AtomicU64>,
}

impl Recorder {
    pub fn new(topic: &'static str) -> Self {
        Self { topic, history: Arc::default(), slowness: 1, start: Instant::now(), calls: Arc::default() }
    }

    /// Publishes small batches on keys of its own, and never sends a message twice.
    pub async fn publish(self, client: Client, number: u32, mut random: Rng, stop: CancellationToken) {
        let mut serials = [0; KEYS_PER_PUBLISHER as usize];
        while !stop.is_cancelled() {
            let count = random.usize(1..6);
            let next = |_| {
                let index = random.u32(..KEYS_PER_PUBLISHER);
                serials[index as usize] += 1;
                Id { key: number * KEYS_PER_PUBLISHER + index, serial: serials[index as usize] }
            };
            let ids: Vec<_> = (0..count).map(next).collect();
            let results = match client.topic(self.topic).send(ids.iter().map(message).collect()).await {
                Ok(confirmations) => confirmations.await,
                Err(error) => vec![Err(error); count],
            };
            let fates = results.iter().map(Fate::of);
            self.history.lock().published.extend(ids.into_iter().zip(fates));
            sleep(Duration::from_millis(random.u64(..150)) * self.slowness).await;
        }
    }

    /// Mostly acks. While `unruly` is not cancelled it also fails, releases and abandons messages.
    pub async fn work(
        self,
        client: Client,
        name: &'static str,
        group: String,
        follows_log: bool,
        mut random: Rng,
        unruly: CancellationToken,
    ) {
        let (subscription, mut options, mut handling) =
            (client.subscription(name), ReceiveOptions::default(), JoinSet::new());
        (options.max, options.wait, options.member) =
            (20, Duration::from_millis(300) * self.slowness.min(3), random.u64(..).to_string());
        options.group = group;
        loop {
            while handling.len() >= if follows_log { 1 } else { ANSWERS_AT_ONCE } {
                handling.join_next().await.unwrap().unwrap();
            }
            let asked = self.start.elapsed();
            let leased = match subscription.receive(&options).await {
                Ok(leased) if leased.is_empty() => continue,
                Ok(leased) => leased,
                Err(error) if error.kind.is_transient() => continue,
                Err(error) => panic!("{name} cannot receive: {error}"),
            };
            let first = self.record(name, &leased, asked);
            let verdict = match random.u32(..200) {
                _ if unruly.is_cancelled() => Some(Verdict::Ack),
                0 => None,
                1..10 => Some(Verdict::Nack { delay: None, reason: "on purpose".into() }),
                10..15 => Some(Verdict::Release { delay: Duration::ZERO }),
                _ => Some(Verdict::Ack),
            };
            let (this, subscription, pause) = (self.clone(), subscription.clone(), random.u64(..40));
            handling.spawn(async move {
                sleep(Duration::from_millis(pause)).await;
                if let Some(verdict) = verdict {
                    this.settle(&subscription, name, &leased, first, verdict).await;
                }
            });
        }
    }

    /// Reads the topic into the history, to its end once `complete` is cancelled. Gives the epoch that it has come to.
    pub async fn read(&self, client: &Client, complete: &CancellationToken) -> u64 {
        let (mut options, mut log) = (ReadOptions::default(), Vec::new());
        options.limit = 10_000;
        loop {
            let was_complete = complete.is_cancelled();
            let page = match client.topic(self.topic).read(&options).await {
                Err(error) if error.kind.is_transient() && !was_complete => continue,
                page => page.unwrap(),
            };
            log.extend(
                page.messages
                    .iter()
                    .map(|stored| (Id::of(&stored.message), (stored.partition.0, stored.offset.0))),
            );
            if page.caught_up && was_complete {
                self.history.lock().log = Some(log);
                return page.cursor.epoch.0;
            }
            if page.caught_up {
                complete.run_until_cancelled(sleep(Duration::from_secs(1))).await;
            }
            options.from = ReadFrom::Cursor(page.cursor);
        }
    }

    /// Gives the index of the first.
    fn record(&self, name: &str, leased: &[Leased], asked: Duration) -> usize {
        let (call, received) = (self.calls.fetch_add(1, Ordering::Relaxed), self.start.elapsed());
        let delivery = |Leased { receipt, message, .. }: &Leased| {
            let (id, place) = (Id::of(message), (receipt.partition.0, receipt.offset.0));
            Delivery {
                id,
                place,
                handout: receipt.handout,
                call,
                asked,
                received,
                settled: None,
                acked: None,
            }
        };
        self.with_deliveries(name, |deliveries| {
            deliveries.extend(leased.iter().map(delivery));
            deliveries.len() - leased.len()
        })
    }

    async fn settle(
        &self,
        subscription: &Subscription,
        name: &str,
        leased: &[Leased],
        first: usize,
        verdict: Verdict,
    ) {
        let (ack, range) = (verdict == Verdict::Ack, first..first + leased.len());
        let settled = Some((self.start.elapsed(), ack));
        self.with_deliveries(name, |all| {
            all[range.clone()].iter_mut().for_each(|delivery| delivery.settled = settled)
        });
        let receipts: Vec<_> = leased.iter().map(|leased| leased.receipt).collect();
        if let Some(stale) = subscription.settle(&receipts, &verdict).await.ok().filter(|_| ack) {
            self.with_deliveries(name, |all| {
                for (delivery, receipt) in all[range].iter_mut().zip(&receipts) {
                    delivery.acked = (!stale.contains(receipt)).then(|| self.start.elapsed());
                }
            });
        }
    }

    fn with_deliveries<T>(&self, name: &str, work: impl FnOnce(&mut Vec<Delivery>) -> T) -> T {
        work(&mut self.history.lock().subscriptions.get_mut(name).unwrap().deliveries)
    }
}

fn message(id: &Id) -> Message {
    let attributes = AttributesBuilder::default()
        .with("id", &id.to_string())
        .with("partitionkey", &id.key.to_string())
        .with("tenant", &format!("tenant-{}", id.key % TENANTS));
    Message::new(attributes.fill_in(), id.data()).unwrap()
}
