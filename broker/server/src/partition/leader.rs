//! The duties of a partition's leader: scanning new messages into the schedule, asking about gates, and acting on the
//! schedule's timeouts.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_api::Result;
use millrace_core::{
    catalog::Placement,
    dispatch::{Clearance, Question, Scan, Scanner, Schedule},
    partition::Log,
};
use millrace_format::{GroupId, ReplicaId, StorageError};
use millrace_replication::Leadership;

use super::{
    LeaderState, PartitionReplica, Partitions, Waiters, ahead, cleanup, kept, key_store, reconciler, release,
    retention,
};
use crate::protocol::{Host, Request};

/// How long the scan goes on before the leader's other duties have their turn.
const SCAN_FOR: Duration = Duration::from_millis(5);
/// The scan waits while this many of the schedule's commands are uncommitted.
const PROPOSALS: usize = 64;
/// Bounds a sleep, since retries are due by the node's time, which may step meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

impl Partitions {
    /// Starts a replica, which does a leader's work whenever it is elected. All of a topic's replicas on this node
    /// must be given the same `waiters`.
    pub async fn start(
        self: &Arc<Self>,
        host: Host,
        ids: (GroupId, ReplicaId),
        placement: &Placement,
        waiters: Arc<Waiters>,
    ) -> Result<(), StorageError> {
        let (replica, partitions) = (self.insert(host, ids, placement, waiters).await?, self.clone());
        tokio::spawn(async move {
            replica.raft.while_leading(|leadership| lead(&replica, &partitions, leadership)).await
        });
        Ok(())
    }
}

/// Runs all duties of a partition's leader. The future is dropped when the leadership ends. Each duty boxes its
/// rounds, so that an idle partition does not hold the room for them.
async fn lead(replica: &Arc<PartitionReplica>, partitions: &Partitions, leadership: Leadership) {
    let _guard = LeaderGuard::take(replica, partitions, leadership.clone());
    tokio::select! {
        ended = run(replica, partitions, leadership) => tracing::debug!(?ended, "stopped leading {}", replica.group()),
        () = reconciler::look_after(replica, &partitions.catalog) => {}
        () = retention::apply(replica, &partitions.peers) => {}
        () = kept::look_after(replica, partitions) => {}
        () = ahead::correct(replica) => {}
        () = release::when_due(replica, &partitions.peers) => {}
        () = release::hand_over(replica, &partitions.peers) => {}
        () = cleanup::keep_up(replica) => {}
        () = async { Box::pin(key_store::follow_topics(replica, &partitions.catalog)).await }, if replica.group() == GroupId::KEY_STORE => {}
    }
}

async fn run(replica: &Arc<PartitionReplica>, partitions: &Partitions, leadership: Leadership) -> Result<()> {
    let (mut proposals, mut answers) = (FuturesUnordered::new(), FuturesUnordered::new());
    loop {
        let scans = if proposals.len() < PROPOSALS { poll_scans(replica) } else { Vec::new() };
        let scanning = !scans.is_empty();
        if scanning {
            let store = &replica.tables.store;
            let scanned = store.work_briefly_if(Scan::are_brief(&scans), || scan(replica, scans)).await;
            scanned.map_err(|error| store.fail(error))?;
        }
        let (commands, questions, timeout, retry_fell_due) =
            replica.as_leader(|partition, LeaderState { schedule, .. }, _| {
                let now = replica.now();
                let due = schedule.poll_timeout(now) == Some(Duration::ZERO);
                (
                    schedule.poll_commands(partition, now),
                    schedule.poll_questions(partition, now),
                    schedule.poll_timeout(now),
                    due,
                )
            })?;
        if scanning || retry_fell_due {
            replica.news().notify_waiters();
        }
        proposals.extend(commands.into_iter().map(|command| replica.carry_out(leadership.clone(), command)));
        answers.extend(questions.into_iter().map(|question| ask(replica, partitions, question)));
        if scanning {
            // Lets the other duties run, since they share this task.
            tokio::task::yield_now().await;
        }
        tokio::select! {
            biased;
            // A command fails only when the leadership has ended or its subscription has gone.
            Some(_) = proposals.next() => {}
            Some((question, clearance)) = answers.next() => {
                replica.as_leader(|partition, leader, _| leader.schedule.handle_clearance(partition, question, clearance, replica.now()))?;
                replica.news().notify_waiters();
            }
            () = std::future::ready(()), if scanning => {}
            () = replica.machine.work.notified() => {}
            () = tokio::time::sleep(timeout.unwrap_or_default().min(LONGEST_SLEEP)), if timeout.is_some() => {}
        }
    }
}

async fn ask(
    replica: &PartitionReplica,
    partitions: &Partitions,
    question: Question,
) -> (Question, Clearance) {
    let topic = replica.group().topic;
    let group = GroupId { topic, partition: question.close.partition };
    let answer = partitions.peers.ask_leader(group, Request::Clearance { topic, question }).await;
    (question, answer.unwrap_or(Clearance::Nothing))
}

fn poll_scans(replica: &PartitionReplica) -> Vec<Scan> {
    replica.as_leader(|partition, leader, end| leader.schedule.poll_scans(partition, end)).unwrap_or_default()
}

fn scan(replica: &PartitionReplica, mut scans: Vec<Scan>) -> Result<(), StorageError> {
    let (start, mut scanner) = (Instant::now(), Scanner::new(Log(&replica.tables)));
    let was_brief = Scan::are_brief(&scans);
    while !scans.is_empty() {
        for scan in scans {
            if let Some(scanned) = scanner.run(scan)? {
                // If the leadership has ended, there is no schedule left to add to.
                let _ = replica.as_leader(|partition, leader, _| {
                    leader.schedule.handle_scanned(partition, scanned, replica.now())
                });
            }
        }
        scans = if start.elapsed() < SCAN_FOR { poll_scans(replica) } else { Vec::new() };
        if was_brief && !Scan::are_brief(&scans) {
            // The leader's loop polls them again, on a thread that may take long.
            break;
        }
    }
    Ok(())
}

/// Drops the schedule when the leadership ends.
struct LeaderGuard<'a>(&'a PartitionReplica);

impl<'a> LeaderGuard<'a> {
    fn take(replica: &'a PartitionReplica, partitions: &Partitions, leadership: Leadership) -> Self {
        let mut state = replica.machine.state.lock();
        let schedule = Schedule::new(&state.partition, partitions.budget.clone(), replica.now());
        state.leader = Some(LeaderState {
            leadership,
            schedule,
            cached: Arc::new(partitions.cache.section()),
            unmissed: Default::default(),
            full: None,
            holds: Vec::new(),
        });
        Self(replica)
    }
}

impl Drop for LeaderGuard<'_> {
    fn drop(&mut self) {
        self.0.machine.state.lock().leader = None;
        self.0.news().notify_waiters();
    }
}
