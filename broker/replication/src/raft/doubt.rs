//! A replica whose store has lost synced writes is *in doubt*: it may lack entries that it has acknowledged. A
//! candidate that lacks them too would win with its vote, so it neither votes nor stands until a leader has
//! brought it up to date.

use std::sync::atomic::Ordering::Relaxed;

use millrace_probes::RarePath;
use openraft::async_runtime::WatchReceiver;

use super::Raft;
use crate::Application;

impl<A: Application> Raft<A> {
    pub fn is_in_doubt(&self) -> bool {
        self.shared.in_doubt.load(Relaxed)
    }

    /// Ends the doubt once this replica has applied every committed entry. That must include an entry of the leader's
    /// own term, since until one commits the leader may not know the commit index.
    pub(super) fn reconsider_doubt(&self) {
        if !self.is_in_doubt() {
            return;
        }
        let term = self.raft.server_metrics().borrow_watched().vote.leader_id.term;
        let applied = self.raft.data_metrics().borrow_watched().last_applied;
        if self.has_caught_up() && applied.is_some_and(|id| id.leader_id.term == term) {
            RarePath::DoubtEnded.reached();
            self.shared.in_doubt.store(false, Relaxed);
        }
    }
}
