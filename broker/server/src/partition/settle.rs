//! Ending leases, and giving messages up, in entries that are bounded in bytes.
//!
//! An entry names only offsets, but applying it copies each message that becomes a dead letter, on every
//! replica. So the leader proposes as many entries as those messages' sizes ask for.

use std::ops::Range;

use millrace_api::{Error, ErrorKind, Offset, Result, SubscriptionId, limits};
use millrace_core::partition::{Command, Expiry, Lease, Outcome, Partition, Verdict};
use millrace_replication::Leadership;

use super::PartitionReplica;

/// The bytes that one entry may copy to the dead letters. The message that exceeds this is the entry's last.
const ENTRY_BYTES: usize = 4 << 20;
/// Charged for each copied message on top of its size, since copying it reads its whole chunk.
const BYTES_PER_COPY: usize = 16 << 10;
/// An entry that copies no more than this needs no `copying` permit.
const LIGHT_BYTES: usize = 256 << 10;

impl PartitionReplica {
    /// Ends `leases` with `verdict`. Returns the indexes of the leases that were stale.
    pub async fn settle(
        &self,
        subscription: SubscriptionId,
        verdict: Verdict,
        leases: Vec<Lease>,
    ) -> Result<Vec<u32>> {
        let leadership = self.as_leader(|_, leader, _| leader.leadership.clone())?;
        self.settle_in(&leadership, subscription, verdict, leases).await
    }

    /// Turns failing messages into dead letters, and returns how many it turned.
    pub async fn give_up(&self, subscription: SubscriptionId, offsets: &[Offset]) -> Result<u64> {
        let leadership = self.as_leader(|_, leader, _| leader.leadership.clone())?;
        let is_failing = |partition: &Partition, offset| {
            partition.progress(subscription).is_some_and(|p| p.failure(offset).is_some())
        };
        let command = |part: Range<usize>| Command::GiveUp { subscription, offsets: offsets[part].to_vec() };
        let outcomes = self.in_parts(&leadership, subscription, offsets, is_failing, command).await?;
        Ok(outcomes
            .into_iter()
            .map(|(_, outcome)| if let Outcome::Counted(count) = outcome { count } else { 0 })
            .sum())
    }

    /// Proposes one of the schedule's commands.
    pub(super) async fn carry_out(&self, leadership: Leadership, command: Command) -> Result<()> {
        match command {
            Command::Settle { subscription, verdict, leases } => {
                self.settle_in(&leadership, subscription, verdict, leases).await.map(drop)
            }
            Command::Expire(Expiry::Advance(_)) if self.clock().sure_time().is_none() => Ok(()),
            Command::Expire(Expiry::Settle { dead_letter: true, .. }) => {
                let _turn = self.copying.acquire().await;
                self.propose_in(leadership, command).await.map(drop)
            }
            command => self.propose_in(leadership, command).await.map(drop),
        }
    }

    async fn settle_in(
        &self,
        leadership: &Leadership,
        subscription: SubscriptionId,
        verdict: Verdict,
        leases: Vec<Lease>,
    ) -> Result<Vec<u32>> {
        let stale_of = |outcome| if let Outcome::Settled(stale) = outcome { stale } else { Vec::new() };
        if verdict == Verdict::Ack {
            return self
                .propose_in(leadership.clone(), Command::Settle { subscription, verdict, leases })
                .await
                .map(stale_of);
        }
        // In the log's order, as within one entry: a failure recalls the leases behind it before they are charged.
        let mut sorted: Vec<(u32, Lease)> = (0..).zip(leases).collect();
        sorted.sort_by_key(|(_, lease)| lease.offset);
        let offsets: Vec<_> = sorted.iter().map(|(_, lease)| lease.offset).collect();
        let copies =
            |partition: &Partition, offset| partition.may_dead_letter(subscription, offset, &verdict);
        let command = |part: Range<usize>| {
            let leases = sorted[part].iter().map(|(_, lease)| *lease).collect();
            Command::Settle { subscription, verdict: verdict.clone(), leases }
        };
        let mut stale = Vec::new();
        for (first, outcome) in self.in_parts(leadership, subscription, &offsets, copies, command).await? {
            stale.extend(stale_of(outcome).into_iter().map(|index| sorted[first + index as usize].0));
        }
        Ok(stale)
    }

    /// Splits `offsets` into parts of bounded size, and proposes a `command` for each in turn. Returns each outcome
    /// with the index in `offsets` at which its part began.
    async fn in_parts(
        &self,
        leadership: &Leadership,
        subscription: SubscriptionId,
        offsets: &[Offset],
        copies: impl Fn(&Partition, Offset) -> bool,
        command: impl Fn(Range<usize>) -> Command,
    ) -> Result<Vec<(usize, Outcome)>> {
        let (mut outcomes, mut first) = (Vec::new(), 0);
        while first < offsets.len() {
            let partly = |error: Error| match first {
                0 => error,
                _ => ErrorKind::UnknownOutcome
                    .because(format!("it is done for only some of the messages: {error}")),
            };
            let (count, bytes) = self.next_part(subscription, &offsets[first..], &copies).map_err(partly)?;
            let _turn = if bytes > LIGHT_BYTES { self.copying.acquire().await.ok() } else { None };
            let outcome =
                self.propose_in(leadership.clone(), command(first..first + count)).await.map_err(partly)?;
            outcomes.push((first, outcome));
            first += count;
        }
        Ok(outcomes)
    }

    /// How many of `offsets` fit into one entry, and an upper bound on the bytes that the entry copies.
    fn next_part(
        &self,
        subscription: SubscriptionId,
        offsets: &[Offset],
        copies: impl Fn(&Partition, Offset) -> bool,
    ) -> Result<(usize, usize)> {
        self.as_leader(|partition, leader, _| {
            let (dispatcher, mut bytes) = (leader.schedule.dispatcher(subscription).map(|known| &*known), 0);
            let size =
                |offset| dispatcher.and_then(|known| known.size_of(offset)).unwrap_or(limits::DATA_BYTES);
            let fitting = offsets.iter().take_while(|offset| {
                let fits = bytes < ENTRY_BYTES;
                if fits && copies(partition, **offset) {
                    bytes += size(**offset) + BYTES_PER_COPY;
                }
                fits
            });
            (fitting.count(), bytes)
        })
    }
}
