//! Dropping the entries that nobody needs any more.
//!
//! Entries are kept until their effects have been flushed, so that a replica which restarts seldom needs a snapshot. A
//! busy log is trimmed sooner, so that the flush writes its messages once, as chunks, and not also as entries.

use millrace_format::{Replica, StorageError};
use millrace_probes::RarePath;
use openraft::async_runtime::WatchReceiver;

use super::{Raft, members::replica};
use crate::Application;

impl<A: Application> Raft<A> {
    /// Drops the entries whose effects have been flushed. To be called about once a second.
    pub async fn tidy(&self) -> Result<(), StorageError> {
        self.drop_abandoned_transfer().await?;
        let (purged, applied, snapshot) = {
            let metrics = self.raft.data_metrics();
            let metrics = metrics.borrow_watched();
            (metrics.purged, metrics.last_applied, metrics.snapshot)
        };
        if purged < applied
            && let Some(upto) = self.unneeded(self.flushed()?)
        {
            self.purge(upto, snapshot.map(|id| id.index) < Some(upto)).await;
        }
        Ok(())
    }

    /// Purges the log's surplus at each milestone, provided that every member is in contact. Never returns.
    pub(super) async fn trim_while_busy(self) {
        loop {
            self.shared.log.grown.notified().await;
            if self.members().iter().all(|member| self.host.peers.report(member.node).is_some())
                && let Some(upto) = self.unneeded(self.shared.log.surplus())
            {
                RarePath::BusyLogTrimmed.reached();
                self.purge(upto, true).await;
            }
        }
    }

    /// The last index, at most `upto`, that no replica in contact still needs from this one. A full
    /// disk overrides their needs.
    fn unneeded(&self, upto: Option<u64>) -> Option<u64> {
        let progress = self.raft.data_metrics().borrow_watched().replication.clone();
        let Some(progress) = progress.filter(|_| !self.host.store.disk().is_full()) else { return upto };
        let in_contact =
            self.members().into_iter().filter(|member| self.host.peers.contact(member.node).is_ok());
        let matched = |member: Replica| progress.get(&member.id.0).copied().flatten().map(|id| id.index);
        in_contact.map(matched).fold(upto, Ord::min)
    }

    /// Purges the log up to `upto`, as far as a snapshot covers it. With `mark`, first triggers a new snapshot, which
    /// is built in the background and serves the next purge. It is cheap, since it copies no rows.
    async fn purge(&self, upto: u64, mark: bool) {
        // Both calls fail only once the replica has stopped.
        if mark {
            let _ = self.raft.trigger().snapshot().await;
        }
        if self.purged() < Some(upto) {
            let _ = self.raft.trigger().purge_log(upto).await;
        }
    }

    fn members(&self) -> Vec<Replica> {
        self.raft.server_metrics().borrow_watched().membership_config.nodes().map(replica).collect()
    }
}
