//! Going on without a majority. This sets Raft's guarantees aside, so only a person may ask for it.

use millrace_api::{Result, Time};
use millrace_format::{GroupId, Replica, StorageError, codec::format2};
use openraft::{
    EntryPayload, RaftLogReader, async_runtime::WatchReceiver, raft::AppendEntriesRequest,
    storage::RaftLogStorage,
};
use serde::{Deserialize, Serialize};

use super::{Raft, members::replica};
use crate::{
    Application,
    application::Types,
    stored::{self, RaftVote},
};

/// How many Raft terms a takeover skips, to get beyond any term that the lost replicas can have reached.
const TERMS_AHEAD: u64 = 1 << 16;
/// How many of the log's last entries are searched for a time. Raft's own entries carry none.
const ENTRIES_FOR_TIME: u64 = 8;

/// The state of one node's replica of a group, as reported to a recovery.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remains {
    pub group: GroupId,
    pub replica: Replica,
    /// The replica's last log entry. The replica with the greatest is the best to rebuild from.
    pub last: Option<stored::LogId>,
    pub last_time: Option<Time>,
    /// The group's voters: one set, or two during a change of members. An election needs a majority of each.
    pub voters: Vec<Vec<Replica>>,
    /// Whether the replica's store has lost synced writes, which keeps the replica from voting.
    #[serde(with = "format2::field")]
    pub in_doubt: bool,
}

impl<A: Application> Raft<A> {
    pub async fn remains(&self) -> Result<Remains, StorageError> {
        let last = self.raft.data_metrics().borrow_watched().last_log;
        let end = last.map_or(0, |id| id.index + 1);
        let entries =
            self.shared.log.clone().try_get_log_entries(end.saturating_sub(ENTRIES_FOR_TIME)..end).await;
        let times =
            entries.map_err(|error| StorageError::Io(error.to_string()))?.into_iter().filter_map(|entry| {
                if let EntryPayload::Normal(proposal) = entry.payload { Some(proposal.time) } else { None }
            });
        let membership = self.raft.server_metrics().borrow_watched().membership_config.clone();
        let set = |ids: &std::collections::BTreeSet<u64>| {
            membership.nodes().filter(|(id, _)| ids.contains(id)).map(replica).collect()
        };
        Ok(Remains {
            group: self.group,
            replica: self.replica(),
            last: last.map(Into::into),
            last_time: times.max(),
            voters: membership.membership().get_joint_config().iter().map(set).collect(),
            in_doubt: self.is_in_doubt(),
        })
    }

    /// Founds a group with this replica as its only voter. Does nothing if the replica already has a log.
    pub async fn found(&self) -> Result<()> {
        let log = self.shared.log.clone().get_log_state().await.map_err(|_| self.stopped())?;
        if log.last_log_id.is_none() { self.impose(1).await } else { Ok(()) }
    }

    /// Makes this replica the only voter, with all of its log committed, by faking an append from a
    /// leader of a much later Raft term.
    pub async fn take_over(&self) -> Result<()> {
        self.impose(TERMS_AHEAD).await
    }

    async fn impose(&self, terms_ahead: u64) -> Result<()> {
        let term = self.raft.server_metrics().borrow_watched().vote.leader_id.term;
        let last = self.raft.data_metrics().borrow_watched().last_log;
        let id = stored::LogId {
            term: term + terms_ahead,
            leader: 0,
            index: last.map_or(0, |last| last.index + 1),
        };
        let request = AppendEntriesRequest::<Types<A>> {
            vote: RaftVote::new_committed(id.term, id.leader),
            prev_log_id: last,
            entries: vec![stored::Entry::of_voters(id, &[self.replica()]).into_raft()?],
            leader_commit: Some(id.into()),
        };
        if self.raft.append_entries(request).await.map_err(|_| self.stopped())?.is_err() {
            return Err(self.not_leader());
        }
        self.raft.trigger().elect(false).await.map_err(|_| self.stopped())
    }
}
