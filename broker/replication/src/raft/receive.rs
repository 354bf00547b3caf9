//! The replica's side of a [snapshot's transfer](crate::transfer).

use std::time::{Duration, Instant};

use millrace_api::{ErrorKind, Result};
use millrace_format::StorageError;
use millrace_probes::RarePath;
use millrace_storage::blocking;
use openraft::{Snapshot, async_runtime::WatchReceiver, raft::AppendEntriesRequest};

use super::Raft;
use crate::{
    Answer, Application,
    call::Part,
    staging::{Intake, Staging},
    stored::{LogId, RaftVote},
};

/// How long staged rows are kept for a transfer that has stopped. The longer time applies while another is likely to
/// resume from them.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
const RESUMABLE_FOR: Duration = Duration::from_secs(600);

/// What the replica knows of the snapshot that it is being sent.
#[derive(Default)]
pub struct Incoming {
    /// The transfer under way, with its id.
    transfer: Option<(u64, Intake)>,
    /// When a part last arrived, or the replica started with rows staged. `None` while nothing is staged.
    last_part: Option<Instant>,
}

impl Incoming {
    pub fn at_start(staging: &Staging) -> Result<Self, StorageError> {
        Ok(Self { transfer: None, last_part: staging.is_resumable()?.then(Instant::now) })
    }
}

impl<A: Application> Raft<A> {
    pub(super) async fn receive(&self, transfer: u64, part: Part) -> Result<Answer> {
        // On a task of its own, so that the lock is held to the end even if the connection breaks.
        let raft = self.clone();
        tokio::spawn(async move { raft.take(transfer, part).await })
            .await
            .unwrap_or_else(|_| Err(self.stopped()))
    }

    /// Discards the staged rows of a transfer that nobody has gone on with.
    pub(super) async fn drop_abandoned_transfer(&self) -> Result<(), StorageError> {
        let Ok(mut incoming) = self.shared.incoming.try_lock() else { return Ok(()) };
        let silence = incoming.last_part.map_or(Duration::ZERO, |last| last.elapsed());
        if silence > ABANDONED_AFTER
            && (silence > RESUMABLE_FOR || self.is_up_to_date() || !self.stage(Staging::is_resumable).await?)
        {
            *incoming = Incoming::default();
            self.stage(Staging::discard).await?;
        }
        Ok(())
    }

    /// Whether this replica has all that it knows to be committed, and so needs no snapshot.
    fn is_up_to_date(&self) -> bool {
        let applied = self.raft.data_metrics().borrow_watched().last_applied.map(|id| id.index);
        self.is_leader() || self.shared.heard.lock().is_some_and(|heard| applied >= heard.last_commit)
    }

    async fn take(&self, transfer: u64, part: Part) -> Result<Answer> {
        let mut incoming = self.shared.incoming.lock().await;
        if self.shared.stopped.is_cancelled() {
            return Err(self.stopped());
        }
        let mut intake = if let Part::Begin { vote } = part {
            let own = self.raft.server_metrics().borrow_watched().vote;
            if own > RaftVote::from(vote) {
                return Ok(Answer::Vote(own.into()));
            }
            self.stage(Staging::begin).await?
        } else {
            // Put back only if the part is taken, so that no transfer goes on after a gap.
            let current = incoming.transfer.take_if(|(current, _)| *current == transfer);
            current.ok_or_else(|| ErrorKind::Conflict.because("the transfer has ended"))?.1
        };
        incoming.last_part = Some(Instant::now());
        let (answer, intake) = match part {
            Part::Begin { .. } => (Answer::Done, intake),
            Part::Offer(rows) => {
                self.stage(|staging| Ok((Answer::Lacks(staging.offer(&mut intake, rows)?), intake))).await?
            }
            Part::Content(rows) => {
                let bytes = rows.iter().map(|(.., value)| value.len()).sum();
                self.host.store.disk().admit(bytes, u64::MAX).await?;
                self.stage(|staging| staging.content(&mut intake, rows).map(|()| (Answer::Done, intake)))
                    .await?
            }
            Part::Install { vote, mark } => {
                let resumed_rows = intake.resumed_rows;
                self.stage(move |staging| staging.complete(&mut intake)).await?;
                self.drop_contradicted(vote.into(), mark.applied).await?;
                let snapshot = Snapshot { meta: mark.try_into()?, snapshot: () };
                let response = self
                    .raft
                    .install_full_snapshot(vote.into(), snapshot)
                    .await
                    .map_err(|_| self.stopped())?;
                // Raft ignores a snapshot that the log has overtaken, which would leave its rows staged.
                self.stage(Staging::discard).await?;
                *incoming = Incoming::default();
                RarePath::SnapshotInstalled.reached();
                tracing::info!(resumed_rows, "took a snapshot of {}", self.group);
                return Ok(Answer::Vote(response.vote.into()));
            }
        };
        incoming.transfer = Some((transfer, intake));
        Ok(answer)
    }

    /// Drops the entries from a snapshot's `last` on, if this replica has another entry there.
    ///
    /// Raft would otherwise drop every entry that it does not know to be committed, before the snapshot is on disk. After
    /// a crash in between, this replica would lack entries that it has acknowledged, and could vote for one that does too.
    async fn drop_contradicted(&self, vote: RaftVote, last: Option<LogId>) -> Result<()> {
        let prev_log_id = last.map(Into::into);
        let probe = AppendEntriesRequest { vote, prev_log_id, entries: Vec::new(), leader_commit: None };
        self.raft.append_entries(probe).await.map(drop).map_err(|_| self.stopped())
    }

    async fn stage<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Staging) -> Result<T, StorageError> + Send + 'static,
    ) -> Result<T, StorageError> {
        let staging = self.shared.staging.clone();
        blocking(move || work(&staging)).await.map_err(|error| self.host.store.fail(error))
    }
}
