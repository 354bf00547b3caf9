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
    staging::Staging,
    stored::{LogId, RaftVote},
};

const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// The id of the transfer under way, and when its last part arrived.
pub type Incoming = Option<(u64, Instant)>;

impl<A: Application> Raft<A> {
    pub(super) async fn receive(&self, transfer: u64, part: Part) -> Result<Answer> {
        // On a task of its own, so that the lock is held to the end even if the connection breaks.
        let raft = self.clone();
        tokio::spawn(async move { raft.take(transfer, part).await })
            .await
            .unwrap_or_else(|_| Err(self.stopped()))
    }

    /// Discards the staged rows of a transfer whose sender has been silent for `ABANDONED_AFTER`.
    pub(super) async fn drop_abandoned_transfer(&self) -> Result<(), StorageError> {
        let Ok(mut incoming) = self.shared.incoming.try_lock() else { return Ok(()) };
        match incoming.take_if(|(_, last)| last.elapsed() > ABANDONED_AFTER) {
            Some(_) => self.stage(Staging::discard).await,
            None => Ok(()),
        }
    }

    async fn take(&self, transfer: u64, part: Part) -> Result<Answer> {
        let mut incoming = self.shared.incoming.lock().await;
        if self.shared.stopped.is_cancelled() {
            return Err(self.stopped());
        }
        if let Part::Begin { vote } = part {
            let own = self.raft.server_metrics().borrow_watched().vote;
            if own > RaftVote::from(vote) {
                return Ok(Answer::Vote(own.into()));
            }
        } else if incoming.is_none_or(|(current, _)| current != transfer) {
            return Err(ErrorKind::Conflict.because("another transfer has begun"));
        }
        *incoming = Some((transfer, Instant::now()));
        match part {
            Part::Begin { .. } => self.stage(Staging::discard).await?,
            Part::Offer(rows) => return Ok(Answer::Lacks(self.stage(|staging| staging.offer(rows)).await?)),
            Part::Content(rows) => {
                self.host
                    .store
                    .disk()
                    .admit(rows.iter().map(|(.., value)| value.len()).sum(), u64::MAX)
                    .await?;
                self.stage(|staging| staging.content(rows)).await?
            }
            Part::Install { vote, mark } => {
                self.drop_contradicted(vote.into(), mark.applied).await?;
                let snapshot = Snapshot { meta: mark.try_into()?, snapshot: () };
                let response = self
                    .raft
                    .install_full_snapshot(vote.into(), snapshot)
                    .await
                    .map_err(|_| self.stopped())?;
                // Raft ignores a snapshot that the log has overtaken, which would leave its rows staged.
                self.stage(Staging::discard).await?;
                *incoming = None;
                RarePath::SnapshotInstalled.reached();
                tracing::info!("took a snapshot of {}", self.group);
                return Ok(Answer::Vote(response.vote.into()));
            }
        }
        Ok(Answer::Done)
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
