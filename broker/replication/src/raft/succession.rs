//! Electing a successor at once when the connections to a leader's node have broken.
//!
//! Raft's followers neither stand nor vote until their leader has been silent for a second, and their timers take
//! longer still. A process that is killed has its connections reset, so its followers know much sooner.
//!
//! A false alarm deposes nobody: the election begins with a pre-vote, which a node refuses while it hears the leader.
//! No read relies on the followers' patience either, as each asks a majority. Release 0.1 did rely on it, so this
//! applies only from format 2 on.

use std::time::Duration;

use millrace_api::Format;
use millrace_format::{NodeId, Replica, ReplicaId};
use millrace_probes::RarePath;
use millrace_transport::Reports;
use openraft::{async_runtime::WatchReceiver, raft::TransferLeaderRequest};

use super::Raft;
use crate::Application;

/// The first follower stands after its leader's node has been out of contact for this long, the second after twice as
/// long, and so on. A connection that was only reset is back sooner.
pub const STAND_AFTER: Duration = Duration::from_millis(100);

impl<A: Application> Raft<A> {
    /// Stands for election if the leader's node is out of contact, and it is this replica's turn. Says whether it did.
    pub async fn succeed_lost_leader(&self, reports: &Reports<A::Details>) -> bool {
        if !self.may_stand() {
            return false;
        }
        let Some(leader) = self.give_up_lost_leader(reports).await else { return false };
        let mut followers = self.voters();
        followers.retain(|voter| reports.0.contains_key(&voter.node));
        let Some(index) = followers.iter().position(|voter| voter.id == self.id) else { return false };
        // Rotated by the group, so that the lost node's partitions are spread over the others.
        let rotation = self.group.topic.0 as usize % followers.len() + self.group.partition.0 as usize;
        let turn = (index + rotation) % followers.len() + 1;
        let stands = self.host.peers.silence(leader.node) >= STAND_AFTER * turn as u32;
        if stands {
            RarePath::LostLeaderSucceeded.reached();
            // It fails only once the replica has stopped.
            let _ = self.raft.trigger().elect(true).await;
        }
        stands
    }

    /// If this replica follows a leader whose node is out of contact, lets it vote for another, and returns that leader.
    pub(super) async fn give_up_lost_leader(&self, reports: &Reports<A::Details>) -> Option<Replica> {
        // A replica that has just started has had no time to reach the other nodes.
        let has_followed = self.shared.heard.lock().is_some();
        if !has_followed || reports.leader(self.group).is_some() || self.format() < Format::V2 {
            return None;
        }
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let id = metrics.current_leader?;
        let node = NodeId(*metrics.membership_config.membership().get_node(&id)?);
        if reports.0.contains_key(&node) {
            return None;
        }
        // Being told of a handover is Raft's one way to end a follower's lease. This one names no successor.
        let handover = TransferLeaderRequest::new(metrics.vote, id, None);
        self.raft.handle_transfer_leader(handover).await.ok()?.ok()?;
        Some(Replica { id: ReplicaId(id), node })
    }
}
