//! Copying a group's state to a replica that the log can no longer bring up to date: the leader's side.
//!
//! The leader offers its state rows page by page. For each row that the replica lacks, it also sends the rows of the
//! same key in the other tables: a chunk's attributes and data. No such row is missed, since each exists only beside a
//! state row, and never changes.
//!
//! The replica [stages](crate::staging) what it gets, and its own state stays whole until all has arrived. A transfer
//! that follows an interrupted one begins with the first row again, but the replica no longer lacks what it has staged.

use std::collections::VecDeque;

use bytes::Bytes;
use millrace_api::{ErrorKind, Result};
use millrace_format::{
    GroupId, Replica, StorageError,
    tables::{Key, Table, Tables},
};
use millrace_probes::Bug;
use millrace_storage::{Pinned, PinnedTables};
use millrace_transport::{Link, unexpected_answer};

use crate::{
    Answer, Application, Call, Host,
    call::{Part, Row},
    mark,
    staging::key_after,
    stored::RaftVote,
};

const PART_BYTES: usize = 1 << 20;
const PARTS_UNANSWERED: usize = 4;

/// Sends the group's state to the replica `to`. Returns that replica's vote once it has installed
/// or refused the snapshot.
pub async fn send<A: Application>(
    host: &Host<A>,
    group: GroupId,
    to: Replica,
    vote: RaftVote,
) -> Result<RaftVote> {
    host.peers.contact(to.node)?;
    let _turn = host.copy_limit.turns.acquire().await;
    let link =
        host.peers.open(to.node).await.map_err(|error| ErrorKind::Unavailable.because(error.to_string()))?;
    Transfer { host, group, to, link, id: fastrand::u64(..) }.run(vote).await
}

struct Transfer<'a, A: Application> {
    host: &'a Host<A>,
    group: GroupId,
    to: Replica,
    /// A connection of its own, so that the transfer holds up no other group.
    link: Link<A>,
    id: u64,
}

impl<A: Application> Transfer<'_, A> {
    async fn run(&self, vote: RaftVote) -> Result<RaftVote> {
        if let Answer::Vote(higher) = self.send(Part::Begin { vote: vote.into() }, 0).await?.await? {
            return Ok(higher.into());
        }
        let store = &self.host.store;
        let pinned = Pinned::new(store.clone()).of(self.group);
        let mark = store.work(|| mark::read(&pinned)).await?;
        if mark.applied.is_some_and(|id| (id.term, id.leader) > (vote.leader_id.term, vote.leader_id.node_id))
        {
            return Err(ErrorKind::Moved.because("another replica leads now"));
        }
        let mut from = mark::FIRST_KEY.to_vec();
        loop {
            let rows = store.work(|| pinned.page(&[], &from, PART_BYTES)).await?;
            let Some((last, _)) = rows.last() else { break };
            from = key_after(last);
            let bytes = rows.iter().map(|(key, value)| key.len() + value.len()).sum();
            let Answer::Lacks(lacks) = self.send(Part::Offer(rows.clone()), bytes).await?.await? else {
                return Err(unexpected_answer());
            };
            let lacking = lacks.iter().filter_map(|index| rows.get(*index as usize).cloned());
            self.send_content(&pinned, lacking.filter(|_| !Bug::HollowSnapshot.is_planted()).collect())
                .await?;
        }
        drop(pinned);
        match self.send(Part::Install { vote: vote.into(), mark }, 0).await?.await? {
            Answer::Vote(vote) => Ok(vote.into()),
            _ => Err(unexpected_answer()),
        }
    }

    /// Sends the attributes and data that belong to these state rows.
    async fn send_content(&self, pinned: &PinnedTables, mut rows: VecDeque<Row>) -> Result<()> {
        let mut unanswered = VecDeque::new();
        while !rows.is_empty() {
            let content = self.host.store.work(|| take_content(pinned, &mut rows)).await?;
            let bytes = content.iter().map(|(.., value)| value.len()).sum();
            // Spawned, so that the answer frees its room on the connection even before this loop awaits it.
            unanswered.push_back(tokio::spawn(self.send(Part::Content(content), bytes).await?));
            let keep = if rows.is_empty() { 0 } else { PARTS_UNANSWERED };
            for answer in unanswered.drain(..unanswered.len().saturating_sub(keep)) {
                answer.await.map_err(|error| ErrorKind::Unavailable.because(error.to_string()))??;
            }
        }
        Ok(())
    }

    async fn send(&self, part: Part, bytes: usize) -> Result<impl Future<Output = Result<Answer>> + use<A>> {
        self.host.copy_limit.pace(bytes).await;
        let call = Call::Snapshot { transfer: self.id, part };
        let response = self.link.send(&A::raft_request(self.group, self.to.id, call)).await?;
        Ok(async { A::raft_answer_in(response.await?).ok_or_else(unexpected_answer) })
    }
}

/// Takes state rows from the front of `rows` until their attributes and data fill one part.
fn take_content(
    pinned: &PinnedTables,
    rows: &mut VecDeque<Row>,
) -> Result<Vec<(Table, Bytes, Bytes)>, StorageError> {
    let (mut content, mut bytes) = (Vec::new(), 0);
    while let Some((key, _)) = rows.pop_front_if(|_| bytes < PART_BYTES) {
        for table in [Table::Attributes, Table::Data] {
            if let Some(value) = pinned.get(table, &Key(key.to_vec()))? {
                bytes += value.len();
                content.push((table, key.clone(), value));
            }
        }
    }
    Ok(content)
}
