//! The leases that a worker holds, from their grant until their verdict is stored.
//!
//! Each partition has one call for verdicts and one for renewals out at a time, so a partition
//! without a leader holds up no other.

use std::{collections::BTreeMap, time::Duration};

use foldhash::{HashMap, HashSet};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::{self, FuturesUnordered},
};
use millrace_api::{PartitionId, Receipt, Result, limits};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{Leased, Subscription, Verdict};

/// A lease is renewed once it has used between one and two of this many parts of its deadline.
const PARTS_OF_DEADLINE: u32 = 5;
/// A shortened `ackDeadline` is noticed within this time.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// The most `Settle` calls in flight to one partition. Each reason takes a call, and one batch may fail for thousands
/// of reasons.
const SETTLES_AT_ONCE: usize = 256;

pub struct Leases {
    subscription: Subscription,
    ack_deadline: Duration,
    held: HashMap<Receipt, Held>,
    verdicts: BTreeMap<PartitionId, BTreeMap<Verdict, Vec<Receipt>>>,
    busy: HashSet<Call>,
    calls: FuturesUnordered<BoxFuture<'static, Answer>>,
    next_tick: Instant,
}

/// One lease. Both of its times start as the time of the grant.
struct Held {
    /// When the last renewal was sent.
    renewed: Instant,
    /// When the last renewal that succeeded was sent.
    confirmed: Instant,
    lost: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    Settle(PartitionId),
    Extend(PartitionId),
    Lookup,
}

enum Answer {
    Settled(PartitionId, Vec<(Verdict, Vec<Receipt>, Result<Vec<Receipt>>)>),
    /// For each call, the receipts that it had and those that have ended.
    Extended(PartitionId, Vec<(Vec<Receipt>, Result<Vec<Receipt>>)>),
    AckDeadline(Option<Duration>),
}

impl Leases {
    pub fn new(subscription: Subscription, ack_deadline: Duration) -> Self {
        Self {
            subscription,
            ack_deadline,
            held: HashMap::default(),
            verdicts: BTreeMap::new(),
            busy: HashSet::default(),
            calls: FuturesUnordered::new(),
            next_tick: Instant::now(),
        }
    }

    /// Whether every verdict has been stored, or given up.
    pub fn is_empty(&self) -> bool {
        self.verdicts.is_empty() && !self.busy.iter().any(|call| matches!(call, Call::Settle(_)))
    }

    pub fn hold(&mut self, leased: &mut Leased) {
        let (now, lost) = (Instant::now(), leased.lost.insert(CancellationToken::new()).clone());
        self.held.insert(leased.receipt, Held { renewed: now, confirmed: now, lost });
    }

    /// Whether the broker has granted or renewed the lease within its deadline, and has not said that it ended.
    pub fn is_running(&self, receipt: &Receipt, now: Instant) -> bool {
        self.held.get(receipt).is_some_and(|held| now < held.confirmed + self.ack_deadline)
    }

    pub fn settle(&mut self, receipt: Receipt, verdict: Verdict) {
        self.verdicts.entry(receipt.partition).or_default().entry(verdict).or_default().push(receipt);
    }

    /// Starts the calls that are due, and waits for one thing to happen. Safe to cancel.
    pub async fn advance(&mut self, stop: &CancellationToken) {
        self.send_verdicts();
        tokio::select! {
            Some(answer) = self.calls.next() => self.handle(answer, stop.is_cancelled()),
            () = tokio::time::sleep_until(self.next_tick) => self.renew(),
        }
    }

    fn send_verdicts(&mut self) {
        let busy = &mut self.busy;
        for (partition, verdicts) in
            self.verdicts.extract_if(.., |partition, _| busy.insert(Call::Settle(*partition)))
        {
            let mut calls = Vec::new();
            for (verdict, receipts) in verdicts {
                for receipts in receipts.chunks(limits::REQUEST_MESSAGES) {
                    let (subscription, verdict, receipts) =
                        (self.subscription.clone(), verdict.clone(), receipts.to_vec());
                    calls.push(async move {
                        let stale = subscription.send_verdict(&receipts, &verdict, true).await;
                        (verdict, receipts, stale)
                    });
                }
            }
            let answers = stream::iter(calls).buffer_unordered(SETTLES_AT_ONCE).collect::<Vec<_>>();
            self.calls.push(answers.map(move |answers| Answer::Settled(partition, answers)).boxed());
        }
    }

    fn renew(&mut self) {
        let (now, part) = (Instant::now(), self.ack_deadline / PARTS_OF_DEADLINE);
        self.next_tick = now + part.min(LONGEST_TICK);
        let mut due = BTreeMap::<PartitionId, Vec<Receipt>>::new();
        for (receipt, held) in &mut self.held {
            if now >= held.confirmed + self.ack_deadline {
                held.lost.cancel();
            }
            if now >= held.renewed + part && !self.busy.contains(&Call::Extend(receipt.partition)) {
                held.renewed = now;
                due.entry(receipt.partition).or_default().push(*receipt);
            }
        }
        for (partition, mut receipts) in due {
            self.busy.insert(Call::Extend(partition));
            // The map's order differs from run to run, and a simulation must replay.
            receipts.sort_unstable_by_key(|receipt| (receipt.offset, receipt.handout));
            let mut calls = Vec::new();
            for receipts in receipts.chunks(limits::REQUEST_MESSAGES) {
                let (subscription, receipts) = (self.subscription.clone(), receipts.to_vec());
                calls.push(async move {
                    let ended = subscription.extend(&receipts).await;
                    (receipts, ended)
                });
            }
            self.calls.push(join_all(calls).map(move |answers| Answer::Extended(partition, answers)).boxed());
        }
        if self.busy.insert(Call::Lookup) {
            let view = self.subscription.view.clone();
            self.calls.push(
                async move { Answer::AckDeadline(view.get().await.ok().map(|view| view.ack_deadline())) }
                    .boxed(),
            );
        }
    }

    fn handle(&mut self, answer: Answer, stopping: bool) {
        match answer {
            Answer::Settled(partition, answers) => {
                self.busy.remove(&Call::Settle(partition));
                for (verdict, receipts, stale) in answers {
                    match stale {
                        // A new leader grants a fresh deadline, so a verdict is worth sending however late.
                        Err(error) if error.kind.is_transient() && !stopping => {
                            receipts.into_iter().for_each(|receipt| self.settle(receipt, verdict.clone()));
                            continue;
                        }
                        Err(error) => {
                            tracing::warn!(%error, "could not settle {} messages; they will come again", receipts.len())
                        }
                        Ok(stale) if stale.is_empty() => {}
                        Ok(stale) => tracing::warn!(
                            "{} messages had gone out again before they were settled",
                            stale.len()
                        ),
                    }
                    for receipt in &receipts {
                        self.held.remove(receipt);
                    }
                }
            }
            Answer::Extended(partition, answers) => {
                self.busy.remove(&Call::Extend(partition));
                for (receipts, ended) in answers {
                    let Ok(ended) = ended else { continue };
                    for receipt in receipts {
                        self.held.entry(receipt).and_modify(|held| held.confirmed = held.renewed);
                    }
                    ended
                        .iter()
                        .filter_map(|receipt| self.held.remove(receipt))
                        .for_each(|held| held.lost.cancel());
                }
            }
            Answer::AckDeadline(ack_deadline) => {
                self.busy.remove(&Call::Lookup);
                self.ack_deadline = ack_deadline.unwrap_or(self.ack_deadline);
            }
        }
    }
}
