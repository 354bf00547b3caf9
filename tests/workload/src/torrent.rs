//! Tens of thousands of messages a second, through a Queue with `Keyed` delivery. A history of them all would not fit
//! into memory, so each delivery is checked as it comes, against what its key has had.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_client::{AttributesBuilder, Client, Leased, Message, ReceiveOptions, Verdict};
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Fate, Finding, TENANTS, Wrong,
    history::{Id, Place},
};

/// Each call publishes one message for each of a publisher's keys.
const KEYS_PER_PUBLISHER: u32 = 1000;
/// Publishers pause while this many confirmed messages have not been delivered.
const MOST_BEHIND: u64 = 300_000;
const MOST_FINDINGS: usize = 100;

/// A cheap handle.
#[derive(Clone)]
pub struct Torrent {
    /// Of both the topic and its subscription.
    name: &'static str,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    keys: BTreeMap<u32, Key>,
    /// The messages that were not confirmed.
    doubtful: BTreeMap<Id, Fate>,
    /// The messages that a later one of their key has overtaken, or that never came.
    skipped: BTreeSet<Id>,
    confirmed: u64,
    delivered: u64,
    findings: Vec<Finding>,
}

/// Serials count from 1.
#[derive(Default)]
struct Key {
    sent: u32,
    /// The highest serial that was delivered, and where it is stored.
    delivered: (u32, Place),
    /// The highest serial whose ack has counted, and when that was heard.
    acked: Option<(u32, Instant)>,
}

impl Torrent {
    pub fn new(name: &'static str) -> Self {
        Self { name, ledger: Arc::default() }
    }

    /// Publishes up to `rate` messages a second, on keys of its own.
    pub async fn publish(self, client: Client, number: u32, rate: u32, stop: CancellationToken) {
        let mut ticks = interval(Duration::from_secs(1) * KEYS_PER_PUBLISHER / rate);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for serial in (1..).take_while(|_| !stop.is_cancelled()) {
            ticks.tick().await;
            while self.ledger.lock().behind() > MOST_BEHIND && !stop.is_cancelled() {
                sleep(Duration::from_millis(10)).await;
            }
            let keys = number * KEYS_PER_PUBLISHER..(number + 1) * KEYS_PER_PUBLISHER;
            let ids = Vec::from_iter(keys.map(|key| Id { key, serial }));
            let results = match client.topic(self.name).send(ids.iter().copied().map(message).collect()).await
            {
                Ok(confirmations) => confirmations.await,
                Err(error) => vec![Err(error); ids.len()],
            };
            let mut ledger = self.ledger.lock();
            ids.into_iter().zip(&results).for_each(|(id, result)| ledger.sent(id, Fate::of(result)));
        }
    }

    /// Acks all that it gets. Never returns.
    pub async fn work(self, client: Client) {
        let (subscription, mut options) = (client.subscription(self.name), ReceiveOptions::default());
        (options.max, options.wait) = (1000, Duration::from_millis(300));
        loop {
            let asked = Instant::now();
            let leased = match subscription.receive(&options).await {
                Ok(leased) => leased,
                Err(error) if error.kind.is_transient() => continue,
                Err(error) => panic!("{} cannot receive: {error}", self.name),
            };
            let ids = Vec::from_iter(leased.iter().map(|leased| id_of(&leased.message)));
            for (Leased { receipt, .. }, id) in leased.iter().zip(&ids) {
                self.ledger.lock().delivered(*id, (receipt.partition.0, receipt.offset.0), asked);
            }
            let receipts = Vec::from_iter(leased.iter().map(|leased| leased.receipt));
            if subscription.settle(&receipts, &Verdict::Ack).await.is_ok_and(|stale| stale.is_empty()) {
                let (mut ledger, now) = (self.ledger.lock(), Instant::now());
                ids.into_iter().flatten().for_each(|id| ledger.acked(id, now));
            }
        }
    }

    pub fn confirmed(&self) -> u64 {
        self.ledger.lock().confirmed
    }

    /// To be called once publishing has ended and the backlog has drained.
    pub fn check(&self) -> Vec<Finding> {
        self.ledger.lock().close()
    }
}

impl Ledger {
    fn behind(&self) -> u64 {
        self.confirmed.saturating_sub(self.delivered)
    }

    fn sent(&mut self, id: Id, fate: Fate) {
        self.keys.entry(id.key).or_default().sent = id.serial;
        match fate {
            Fate::Confirmed => self.confirmed += 1,
            _ => drop(self.doubtful.insert(id, fate)),
        }
    }

    fn delivered(&mut self, id: Option<Id>, place: Place, asked: Instant) {
        let Some(id) = id else {
            return self
                .find(Wrong::Invented, format!("the message at {place:?} was never stored like this"));
        };
        let key = self.keys.entry(id.key).or_default();
        let (latest, stored_at) = key.delivered;
        if id.serial > latest {
            self.skipped.extend((latest + 1..id.serial).map(|serial| Id { serial, ..id }));
            key.delivered = (id.serial, place);
            self.delivered += 1;
        } else if self.skipped.contains(&id) {
            self.find(Wrong::OutOfOrder, format!("{id} came after a later one of its key"));
        } else if id.serial == latest && place != stored_at {
            self.find(Wrong::Duplicated, format!("{id} is at {stored_at:?} and at {place:?}"));
        } else if key.acked.is_some_and(|(serial, heard)| serial >= id.serial && heard < asked) {
            self.find(Wrong::AckCameBack, format!("{id} at {place:?}"));
        }
    }

    fn acked(&mut self, id: Id, now: Instant) {
        let acked = &mut self.keys.entry(id.key).or_default().acked;
        if acked.is_none_or(|(serial, _)| serial < id.serial) {
            *acked = Some((id.serial, now));
        }
    }

    fn close(&mut self) -> Vec<Finding> {
        for (&key, Key { sent, delivered: (latest, _), .. }) in &self.keys {
            self.skipped.extend((latest + 1..=*sent).map(|serial| Id { key, serial }));
        }
        let lost = self.skipped.iter().filter(|id| !self.doubtful.contains_key(id));
        let lost = lost.map(|id| (Wrong::Lost, format!("{id} was not delivered in its turn")));
        let refused =
            self.doubtful.iter().filter(|(id, fate)| **fate == Fate::Refused && !self.skipped.contains(id));
        let invented = refused.map(|(id, _)| (Wrong::Invented, format!("{id} was refused, and delivered")));
        self.findings.iter().cloned().chain(lost).chain(invented).take(MOST_FINDINGS).collect()
    }

    fn find(&mut self, wrong: Wrong, detail: String) {
        if self.findings.len() < MOST_FINDINGS {
            self.findings.push((wrong, detail));
        }
    }
}

fn message(id: Id) -> Message {
    let attributes = AttributesBuilder::default()
        .with("id", &id.to_string())
        .with("partitionkey", &id.key.to_string())
        .with("tenant", &format!("tenant-{}", id.key % TENANTS));
    Message::new(attributes.fill_in(), id.to_string()).unwrap()
}

fn id_of(message: &Message) -> Option<Id> {
    let (key, serial) = message.id().split_once('-').filter(|_| message.data() == message.id())?;
    Some(Id { key: key.parse().ok()?, serial: serial.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One key's messages met these fates. They were delivered as these serials and offsets, each acked at once.
    fn found(fates: &[Fate], deliveries: &[(u32, u64)]) -> Vec<Wrong> {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        (1..).zip(fates).for_each(|(serial, fate)| ledger.sent(Id { key: 0, serial }, *fate));
        for (second, &(serial, offset)) in (0..).zip(deliveries) {
            let (id, now) = (Id { key: 0, serial }, start + Duration::from_secs(second));
            ledger.delivered(Some(id), (0, offset), now);
            ledger.acked(id, now);
        }
        ledger.close().into_iter().map(|(wrong, _)| wrong).collect()
    }

    #[test]
    fn each_kind_of_fault_is_found_and_a_clean_run_has_none() {
        use Fate::{Confirmed, Refused, Unknown};
        assert_eq!(found(&[Confirmed, Unknown, Refused, Unknown, Confirmed], &[(1, 0), (4, 1), (5, 2)]), []);
        assert_eq!(found(&[Confirmed; 2], &[(1, 0)]), [Wrong::Lost]);
        assert_eq!(found(&[Confirmed; 2], &[(2, 1)]), [Wrong::Lost]);
        assert_eq!(found(&[Unknown, Confirmed], &[(2, 0), (1, 1)]), [Wrong::OutOfOrder]);
        assert_eq!(found(&[Confirmed], &[(1, 0), (1, 1)]), [Wrong::Duplicated]);
        assert_eq!(found(&[Confirmed], &[(1, 0), (1, 0)]), [Wrong::AckCameBack]);
        assert_eq!(found(&[Refused], &[(1, 0)]), [Wrong::Invented]);
    }
}
