use std::{ops::Range, time::Duration};

use fastrand::Rng;
use millrace_api::{AttributesBuilder, MemberId, Message, SubscriptionId};

use super::*;

const WAIT: Duration = Duration::from_millis(50);
const MAX_BYTES: usize = 1000;
const MAX_ATTEMPTS: u32 = 3;

fn planner(concurrency: usize, max_messages: usize) -> Planner {
    let options = BatchOptions::default().max_messages(max_messages).max_bytes(MAX_BYTES).max_wait(WAIT);
    Planner::new(concurrency, options)
}

fn leased(partition: u32, offset: u64, attempt: u32) -> Leased {
    let receipt = Receipt {
        subscription: SubscriptionId(1),
        partition: PartitionId(partition),
        offset: Offset(offset),
        handout: attempt,
        member: MemberId::NONE,
    };
    let message = Message::new(AttributesBuilder::default().fill_in(), "").unwrap();
    Leased { receipt, attempt, version: None, message, stored_at: None, lost: None }
}

fn run(offsets: Range<u64>, attempt: u32) -> Vec<(usize, Leased)> {
    offsets.map(|offset| (1, leased(0, offset, attempt))).collect()
}

fn offsets(planned: &Planned) -> Vec<u64> {
    planned.messages.iter().map(|leased| leased.receipt.offset.0).collect()
}

fn released(planner: &mut Planner) -> Vec<u64> {
    let verdicts = planner.poll_verdicts().into_iter().filter(|(_, verdict)| *verdict == RELEASE);
    let mut offsets: Vec<_> = verdicts.map(|(receipt, _)| receipt.offset.0).collect();
    offsets.sort_unstable();
    offsets
}

fn nack() -> Verdict {
    Verdict::Nack { delay: None, reason: "bad".into() }
}

#[test]
fn a_full_batch_goes_at_once_and_the_rest_after_max_wait() {
    let (mut planner, now) = (planner(2, 3), Instant::now());
    planner.handle_leased(run(0..4, 1), now);
    assert_eq!(offsets(&planner.poll_batch(now, |_| true).unwrap()), [0, 1, 2]);
    planner.handle_leased(run(4..5, 1), now + WAIT / 2);
    assert!(planner.poll_batch(now + WAIT / 2, |_| true).is_none());
    assert_eq!((planner.poll_timeout(), planner.room(false)), (Some(now + WAIT), 1));
    assert_eq!(offsets(&planner.poll_batch(now + WAIT, |_| true).unwrap()), [3, 4]);
    assert_eq!((planner.poll_timeout(), planner.room(false)), (None, 0));
}

#[test]
fn failed_messages_do_not_wait_for_a_slot() {
    let (mut planner, now) = (planner(1, 10), Instant::now());
    planner.handle_leased(run(0..3, 2), now);
    assert_eq!(released(&mut planner), [1, 2]);
    let first = planner.poll_batch(now, |_| true).unwrap();
    planner.handle_verdict(first, &BatchVerdict::All(Verdict::Ack));
    assert_eq!(planner.room(false), 1);
    planner.handle_leased(Vec::new(), now);
    assert_eq!(planner.room(false), 10);
}

#[test]
fn messages_that_were_released_in_the_search_for_a_cause_return_alone() {
    let (mut planner, now) = (planner(1, 4), Instant::now());
    planner.handle_leased(run(0..4, 1), now);
    let untried = BatchVerdict::All(RELEASE);
    for verdict in [BatchVerdict::Split { alone: nack() }, untried.clone(), untried] {
        let planned = planner.poll_batch(now, |_| true).unwrap();
        planner.handle_verdict(planned, &verdict);
    }
    assert_eq!(released(&mut planner), [0, 1, 2, 3]);
    planner.handle_leased(run(0..4, 1), now);
    assert_eq!(offsets(&planner.poll_batch(now, |_| true).unwrap()), [0]);
}

#[test]
fn a_lost_lease_is_left_out_and_in_order_takes_the_rest_with_it() {
    let (mut planner, now) = (planner(2, 3), Instant::now());
    let is_running = |receipt: &Receipt| receipt.offset != Offset(1);
    planner.handle_leased(run(0..3, 1), now);
    assert_eq!(offsets(&planner.poll_batch(now, is_running).unwrap()), [0, 2]);
    assert_eq!(released(&mut planner), [1]);

    planner.handle_leased_in_order(run(0..5, 1));
    assert!(planner.poll_batch(now, is_running).is_none());
    assert_eq!(released(&mut planner), [0, 1, 2, 3, 4]);
}

#[test]
fn newer_leases_of_a_partition_wait_for_its_batch_and_replace_the_older() {
    let (mut planner, now) = (planner(2, 2), Instant::now());
    planner.handle_leased_in_order(run(0..4, 1));
    let first = planner.poll_batch(now, |_| true).unwrap();
    planner.handle_leased_in_order(run(0..1, 2));
    assert!(planner.poll_batch(now, |_| true).is_none());
    assert_eq!(released(&mut planner), [2, 3]);
    planner.handle_verdict(first, &BatchVerdict::Split { alone: nack() });
    assert!(planner.poll_batch(now, |_| true).is_none());
}

#[test]
fn stopping_releases_all_that_has_not_started() {
    let (mut planner, now) = (planner(1, 2), Instant::now());
    planner.handle_leased(run(0..5, 1), now);
    planner.poll_batch(now, |_| true).unwrap();
    planner.handle_stop();
    assert_eq!(released(&mut planner), [2, 3, 4]);
}

/// A message at the broker.
struct Stored {
    size: usize,
    is_bad: bool,
    failures: u32,
    is_out: bool,
    is_settled: bool,
}

/// Each partition's messages.
struct Broker(Vec<Vec<Stored>>);

impl Broker {
    fn new(random: &mut Rng) -> Self {
        let mut partitions = Vec::new();
        for _ in 0..random.usize(1..4) {
            let stored = |_| Stored {
                size: if random.u8(..20) == 0 { random.usize(..2 * MAX_BYTES) } else { random.usize(..100) },
                is_bad: random.u8(..15) == 0,
                failures: 0,
                is_out: false,
                is_settled: false,
            };
            partitions.push((0..60).map(stored).collect());
        }
        Self(partitions)
    }

    fn at(&mut self, receipt: Receipt) -> &mut Stored {
        &mut self.0[receipt.partition.0 as usize][receipt.offset.0 as usize]
    }

    fn lease(&mut self, max: usize, in_order: bool) -> Vec<(usize, Leased)> {
        let mut taken = Vec::new();
        for (partition, messages) in (0..).zip(&mut self.0) {
            if in_order && messages.iter().any(|stored| stored.is_out) {
                continue;
            }
            for (offset, stored) in (0..).zip(messages) {
                if taken.len() < max && !stored.is_out && !stored.is_settled {
                    stored.is_out = true;
                    taken.push((stored.size, leased(partition, offset, stored.failures + 1)));
                }
            }
        }
        taken
    }

    fn settle(&mut self, receipt: Receipt, verdict: &Verdict) {
        let stored = self.at(receipt);
        assert!(mem::take(&mut stored.is_out), "a lease has one verdict");
        match verdict {
            Verdict::Ack => {
                assert!(!stored.is_bad);
                stored.is_settled = true;
            }
            Verdict::Nack { .. } => {
                assert!(stored.is_bad, "a good message was charged");
                stored.failures += 1;
                stored.is_settled = stored.failures == MAX_ATTEMPTS;
            }
            _ => {}
        }
    }

    fn check(&mut self, planned: &Planned, max_messages: usize) {
        let messages = &planned.messages;
        let bytes: usize = messages.iter().map(|leased| self.at(leased.receipt).size).sum();
        assert!((1..=max_messages).contains(&messages.len()));
        assert!(messages.len() == 1 || (bytes <= MAX_BYTES && messages.iter().all(|one| one.attempt == 1)));
        if let Some(partition) = planned.partition {
            let stored = (0..).zip(&self.0[partition.0 as usize]);
            let unsettled = stored.filter(|(_, stored)| !stored.is_settled).map(|(offset, _)| offset);
            assert_eq!(offsets(planned), unsettled.take(messages.len()).collect::<Vec<u64>>());
        }
    }

    fn answer(&mut self, planned: &Planned, random: &mut Rng) -> BatchVerdict {
        let verdict = |leased: &Leased| if self.at(leased.receipt).is_bad { nack() } else { Verdict::Ack };
        let verdicts: Vec<_> = planned.messages.iter().map(verdict).collect();
        match random.u8(..10) {
            0 => BatchVerdict::All(RELEASE),
            1..6 if verdicts.contains(&nack()) => BatchVerdict::Split { alone: nack() },
            _ => BatchVerdict::Each(verdicts),
        }
    }
}

#[test]
fn batches_keep_their_bounds_and_their_order_and_only_bad_messages_are_charged() {
    let mut halves = 0;
    for seed in 0..200 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let (concurrency, max_messages, in_order) = (random.usize(1..5), random.usize(1..30), random.bool());
        let (mut planner, mut broker) = (planner(concurrency, max_messages), Broker::new(&mut random));
        let (mut now, mut running, mut steps) = (Instant::now(), Vec::<Planned>::new(), 0);
        while broker.0.iter().flatten().any(|stored| !stored.is_settled) {
            steps += 1;
            assert!(steps < 100_000, "the worker is stuck");
            match random.u8(..3) {
                0 if planner.room(in_order) == 0 => {}
                0 if in_order => {
                    let max = planner.wanted_in_order(broker.0.len());
                    planner.handle_leased_in_order(broker.lease(random.usize(1..=max), true));
                }
                0 => {
                    let max = planner.room(false);
                    planner.handle_leased(broker.lease(random.usize(1..=max), false), now);
                }
                1 if !running.is_empty() => {
                    let planned = running.swap_remove(random.usize(..running.len()));
                    let verdict = broker.answer(&planned, &mut random);
                    planner.handle_verdict(planned, &verdict);
                }
                _ => now += WAIT / 3,
            }
            for (receipt, verdict) in planner.poll_verdicts() {
                broker.settle(receipt, &verdict);
            }
            while let Some(planned) = planner.poll_batch(now, |_| true) {
                broker.check(&planned, max_messages);
                assert!(!in_order || running.iter().all(|other| other.partition != planned.partition));
                halves += usize::from(planned.is_half);
                running.push(planned);
            }
            assert!(running.len() <= concurrency);
            assert!(planner.poll_timeout().is_none_or(|due| now < due && due <= now + WAIT));
        }
    }
    assert!(halves > 100, "only {halves} halves were tried");
}
