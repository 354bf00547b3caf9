//! Which leased messages go to a batch handler together, and when. There is no I/O here.
//!
//! ```text
//!  leased ─▶ forming ─full, or maxWait─▶ waiting ─a free slot─▶ running ─▶ verdicts
//!                                           ▲─────── halves ───────┘
//! ```
//!
//! Every message gets exactly one verdict. The worker asks for more only while it has a free slot, so it holds
//! no more than a batch for each slot, and what its last calls have brought.
//!
//! In the log's order, a partition's verdicts may reach the broker in any order: it leases nothing behind a
//! message that is out or backing off, and what follows a failure is only ever released.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
};

use millrace_api::{Offset, PartitionId, Receipt, limits};
use tokio::time::Instant;

use super::{BatchOptions, BatchVerdict, RELEASE};
use crate::{Leased, Verdict};

/// A call's messages are shared among the partitions that have work, so it asks for a batch for each. One
/// partition may give them all, and this bounds how long the others then wait.
const MOST_BATCHES_IN_ORDER: usize = 32;
const MOST_SUSPECTS: usize = 4 * limits::REQUEST_MESSAGES;

/// A batch that is waiting for a slot, or running.
pub struct Planned {
    pub messages: Vec<Leased>,
    /// The partition whose order it keeps, if it must keep one.
    pub partition: Option<PartitionId>,
    /// Whether it is half of a batch that failed.
    is_half: bool,
}

pub struct Planner {
    concurrency: usize,
    options: BatchOptions,
    forming: Forming,
    /// When the first message of `forming` has waited `max_wait`.
    due: Option<Instant>,
    waiting: VecDeque<Planned>,
    running: usize,
    /// The partitions with a batch running in order, and whether each has given newer leases meanwhile.
    superseded: BTreeMap<PartitionId, bool>,
    /// Messages of a failed batch that were released before the cause was found. They go alone if they come
    /// again. Otherwise a message that takes the handler down would return in a full batch for ever.
    suspects: BTreeSet<(PartitionId, Offset)>,
    /// Messages that have failed are coming in numbers, and each needs a slot to itself.
    is_retrying: bool,
    verdicts: Vec<(Receipt, Verdict)>,
}

impl Planner {
    pub fn new(concurrency: usize, options: BatchOptions) -> Self {
        Self {
            concurrency,
            options,
            forming: Forming::default(),
            due: None,
            waiting: VecDeque::new(),
            running: 0,
            superseded: BTreeMap::new(),
            suspects: BTreeSet::new(),
            is_retrying: false,
            verdicts: Vec::new(),
        }
    }

    /// The messages in a full batch for every slot.
    pub fn capacity(&self) -> usize {
        self.concurrency * self.options.max_messages
    }

    /// How many more messages the free slots can take, once [`Self::poll_batch`] has given all that it has.
    pub fn room(&self, in_order: bool) -> usize {
        let free = self.concurrency - self.running;
        if self.is_retrying && !in_order {
            return free;
        }
        (free * self.options.max_messages).saturating_sub(self.forming.messages.len())
    }

    /// How many messages to ask for, from so many partitions that are delivered in the log's order.
    pub fn wanted_in_order(&self, partitions: usize) -> usize {
        partitions.saturating_sub(self.running).clamp(1, MOST_BATCHES_IN_ORDER) * self.options.max_messages
    }

    /// Takes messages that may run in any order, each with its size.
    pub fn handle_leased(&mut self, taken: Vec<(usize, Leased)>, now: Instant) {
        let (free, mut failed) = (self.concurrency - self.running, 0);
        for (size, leased) in taken {
            if leased.attempt > 1 {
                failed += 1;
                if failed <= free {
                    self.waiting.push_front(Planned::new(vec![leased], None));
                } else {
                    // If it waited here, every crash that another message causes would cost it an attempt.
                    self.release([leased]);
                }
            } else if self.is_suspect(&leased) {
                self.waiting.push_back(Planned::new(vec![leased], None));
            } else {
                let full = self.forming.add(leased, size, &self.options);
                self.waiting.extend(full.map(|messages| Planned::new(messages, None)));
                match self.forming.messages.len() {
                    0 => self.due = None,
                    1 => self.due = Some(now + self.options.max_wait),
                    _ => {}
                }
            }
        }
        self.is_retrying = failed > free || (self.is_retrying && failed > 0);
    }

    /// Has the batch that is forming go by `latest`.
    pub fn hurry(&mut self, latest: Instant) {
        self.due = self.due.map(|due| due.min(latest));
    }

    /// Takes messages that must keep their partition's order, each with its size.
    pub fn handle_leased_in_order(&mut self, taken: Vec<(usize, Leased)>) {
        let mut runs = BTreeMap::<PartitionId, Vec<(usize, Leased)>>::new();
        for (size, leased) in taken {
            runs.entry(leased.receipt.partition).or_default().push((size, leased));
        }
        for (partition, run) in runs {
            // A partition gives more only when its earlier leases have ended or been recalled.
            self.release_waiting(partition);
            self.superseded.entry(partition).and_modify(|superseded| *superseded = true);
            let (mut run, mut forming, mut batches) = (run.into_iter(), Forming::default(), Vec::new());
            for (size, leased) in run.by_ref() {
                let has_failed = leased.attempt > 1;
                if has_failed || self.is_suspect(&leased) {
                    batches.extend(forming.close());
                    batches.push(vec![leased]);
                } else {
                    batches.extend(forming.add(leased, size, &self.options));
                }
                // A crash charges the first unsettled message, so its verdict is stored before the rest run.
                if has_failed {
                    break;
                }
            }
            batches.extend(forming.close());
            self.waiting.extend(batches.into_iter().map(|messages| Planned::new(messages, Some(partition))));
            self.release(run.map(|(_, leased)| leased));
        }
    }

    /// Takes what became of a batch that [`Self::poll_batch`] gave.
    pub fn handle_verdict(&mut self, planned: Planned, verdict: &BatchVerdict) {
        let Planned { mut messages, partition, is_half } = planned;
        self.running -= 1;
        let is_superseded = partition.and_then(|partition| self.superseded.remove(&partition)) == Some(true);
        let Some(verdicts) = verdict.per_message(messages.len(), partition.is_some()) else {
            if is_superseded {
                return self.give_back(messages, partition);
            }
            let second = messages.split_off(messages.len() / 2);
            for messages in [second, messages] {
                self.waiting.push_front(Planned { messages, partition, is_half: true });
            }
            return;
        };
        if is_half && verdicts.iter().all(|verdict| matches!(verdict, Verdict::Release { .. })) {
            self.suspects.extend(messages.iter().map(place));
            while self.suspects.len() > MOST_SUSPECTS {
                self.suspects.pop_first();
            }
        }
        if let Some(partition) = partition
            && verdicts.iter().any(|verdict| *verdict != Verdict::Ack)
        {
            self.release_waiting(partition);
        }
        for (leased, verdict) in messages.iter().zip(verdicts) {
            if !matches!(verdict, Verdict::Release { .. }) {
                self.suspects.remove(&place(leased));
            }
            self.verdicts.push((leased.receipt, verdict));
        }
    }

    /// Releases every message that is not running.
    pub fn handle_stop(&mut self) {
        let forming = self.close_forming();
        for planned in mem::take(&mut self.waiting).into_iter().chain(forming) {
            self.release(planned.messages);
        }
    }

    /// The next batch to start. A message whose lease is not running may be another worker's, and is left out.
    pub fn poll_batch(&mut self, now: Instant, is_running: impl Fn(&Receipt) -> bool) -> Option<Planned> {
        while self.running < self.concurrency {
            let may_start =
                |planned: &Planned| planned.partition.is_none_or(|id| !self.superseded.contains_key(&id));
            let next = self.waiting.iter().position(may_start);
            let mut planned = match next {
                Some(index) => self.waiting.remove(index)?,
                None if self.is_retrying || self.due.is_some_and(|due| due <= now) => self.close_forming()?,
                None => return None,
            };
            let is_lost = |leased: &Leased| !is_running(&leased.receipt);
            if planned.partition.is_some() && planned.messages.iter().any(is_lost) {
                self.give_back(planned.messages, planned.partition);
                continue;
            }
            self.release(planned.messages.extract_if(.., |leased| !is_running(&leased.receipt)));
            if !planned.messages.is_empty() {
                self.running += 1;
                self.superseded.extend(planned.partition.map(|partition| (partition, false)));
                return Some(planned);
            }
        }
        None
    }

    pub fn poll_verdicts(&mut self) -> Vec<(Receipt, Verdict)> {
        mem::take(&mut self.verdicts)
    }

    /// When [`Self::poll_batch`] next has a batch, if nothing else happens.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.due.filter(|_| self.running < self.concurrency)
    }

    fn is_suspect(&self, leased: &Leased) -> bool {
        self.suspects.contains(&place(leased))
    }

    fn close_forming(&mut self) -> Option<Planned> {
        self.due = None;
        self.forming.close().map(|messages| Planned::new(messages, None))
    }

    /// Releases the messages, and all that wait behind them in `partition`.
    fn give_back(&mut self, messages: Vec<Leased>, partition: Option<PartitionId>) {
        self.release(messages);
        if let Some(partition) = partition {
            self.release_waiting(partition);
        }
    }

    fn release_waiting(&mut self, partition: PartitionId) {
        for planned in mem::take(&mut self.waiting) {
            if planned.partition == Some(partition) {
                self.release(planned.messages);
            } else {
                self.waiting.push_back(planned);
            }
        }
    }

    fn release(&mut self, messages: impl IntoIterator<Item = Leased>) {
        self.verdicts.extend(messages.into_iter().map(|leased| (leased.receipt, RELEASE)));
    }
}

impl Planned {
    fn new(messages: Vec<Leased>, partition: Option<PartitionId>) -> Self {
        Self { messages, partition, is_half: false }
    }
}

/// A batch that has room for more.
#[derive(Default)]
struct Forming {
    messages: Vec<Leased>,
    bytes: usize,
}

impl Forming {
    /// Gives the batches that are now complete: one that had no room for the message, and one that it filled.
    fn add(
        &mut self,
        leased: Leased,
        size: usize,
        options: &BatchOptions,
    ) -> impl Iterator<Item = Vec<Leased>> + use<> {
        let before = if self.bytes.saturating_add(size) > options.max_bytes { self.close() } else { None };
        self.messages.push(leased);
        self.bytes += size;
        let is_full = self.messages.len() >= options.max_messages || self.bytes >= options.max_bytes;
        before.into_iter().chain(if is_full { self.close() } else { None })
    }

    fn close(&mut self) -> Option<Vec<Leased>> {
        Some(mem::take(self).messages).filter(|messages| !messages.is_empty())
    }
}

fn place(leased: &Leased) -> (PartitionId, Offset) {
    (leased.receipt.partition, leased.receipt.offset)
}
