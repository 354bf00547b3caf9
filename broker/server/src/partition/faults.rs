//! A partition's deliberate [faults](crate::faults).

use std::sync::Arc;

use millrace_core::partition::{Command, Outcome};

use super::PartitionReplica;
use crate::raft::Leadership;

/// Under `early-lease`, answers a lease without waiting for it to be committed.
pub fn lease_early(replica: &Arc<PartitionReplica>, term: &Leadership, command: &Command) -> Option<Outcome> {
    let (true, Command::Lease { subscription, offsets, .. }) = (crate::faults::is("early-lease"), command)
    else {
        return None;
    };
    let grants = replica.as_leader(|partition, _, _| {
        let progress = partition.progress(*subscription)?;
        Some(offsets.iter().map(|offset| progress.next_grant(*offset)).collect())
    });
    let outcome = Outcome::Leased(grants.ok()??);
    let (replica, term, command) = (replica.clone(), term.clone(), command.clone());
    tokio::spawn(async move { replica.propose_in(term, command).await });
    Some(outcome)
}
