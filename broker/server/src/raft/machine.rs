//! Applying committed entries to a group's [`Machine`], and writing what they change.

use std::{io, sync::Arc};

use futures::{Stream, StreamExt};
use millrace_core::{
    codec,
    tables::{Change, Key, StorageError, Table},
};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, Snapshot,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf},
};

use super::{
    Command, Machine, Proposal, Reply, Types,
    format::{self, Mark},
    gate,
    log::LogStore,
    snapshot::staging::Staging,
};
use crate::store::{Column, Frozen, GroupTables, blocking};

/// A machine's own keys start with a small letter, and Raft's with a capital.
pub const FIRST_KEY: &[u8] = b"a";
const APPLIED: u8 = b'A';
const MEMBERSHIP: u8 = b'M';

const ENTRIES_PER_TURN: usize = 16;

#[derive(Clone)]
pub struct StateMachine {
    pub tables: GroupTables,
    pub machine: Arc<dyn Machine>,
    pub log: LogStore,
    pub staging: Staging,
}

/// The last entry whose effects would survive a power failure.
pub fn flushed_index(tables: &GroupTables) -> Result<Option<u64>, StorageError> {
    let value = tables.store.get_flushed(Column::Table(Table::State), &tables.group.key(&[APPLIED]))?;
    Ok(value.map(|value| codec::decode::<format::LogId>(&value)).transpose()?.map(|id| id.index))
}

/// How far the stored state has come.
pub fn mark(rows: &Frozen<'_>) -> Result<Mark, StorageError> {
    Ok(Mark {
        applied: rows.get(Table::State, &[APPLIED])?.map(|value| codec::decode(&value)).transpose()?,
        membership: rows.get(Table::State, &[MEMBERSHIP])?.map(|value| codec::decode(&value)).transpose()?,
    })
}

pub fn set_mark(mark: &Mark) -> Vec<Change> {
    let applied = mark.applied.as_ref().map(|id| put(APPLIED, id));
    applied.into_iter().chain(mark.membership.as_ref().map(|members| put(MEMBERSHIP, members))).collect()
}

fn put(name: u8, value: &impl serde::Serialize) -> Change {
    Change::Put(Table::State, Key::new(name), codec::encode(value))
}

impl StateMachine {
    /// Each entry is one write, together with its id, so a flush never cuts one in two.
    fn apply_now(&self, entries: Vec<EntryResponder<Types>>) -> Result<(), StorageError> {
        let Some(_applying) = self.staging.hold_still() else { return Ok(()) };
        let mut answers = Vec::new();
        for (entry, responder) in entries {
            let (reply, mut changes) = match entry.payload {
                EntryPayload::Blank | EntryPayload::Normal(Proposal { command: Command::Barrier, .. }) => {
                    (Reply::None, Vec::new())
                }
                EntryPayload::Normal(proposal) => {
                    let allowed = gate::row_format(&self.tables.store, &proposal.command);
                    let (reply, changes) = self.machine.apply(proposal, &self.tables)?;
                    gate::check_rows(allowed, &changes)?;
                    (reply, changes.0)
                }
                EntryPayload::Membership(members) => {
                    let membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                    (Reply::None, vec![put(MEMBERSHIP, &format::Membership::from(&membership))])
                }
            };
            changes.push(put(APPLIED, &format::LogId::from(entry.log_id)));
            self.tables.write(changes)?;
            self.log.applied(entry.log_id.index);
            answers.extend(responder.map(|responder| (responder, reply)));
        }
        self.machine.written();
        answers.into_iter().for_each(|(responder, reply)| responder.send(reply));
        Ok(())
    }

    fn meta(&self) -> io::Result<SnapshotMetaOf<Types>> {
        mark(&self.tables.freeze()).and_then(TryInto::try_into).map_err(|error| self.fail(error))
    }

    fn fail(&self, error: StorageError) -> io::Error {
        io::Error::other(self.tables.store.fail(error))
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        self.meta().map(|meta| (meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut turns = entries.ready_chunks(ENTRIES_PER_TURN);
        while let Some(entries) = turns.next().await {
            let entries = entries.into_iter().collect::<io::Result<_>>()?;
            self.tables.store.work(|| self.apply_now(entries)).await.map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    /// The snapshot's rows have been staged.
    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        let (this, mark) = (self.clone(), Mark::from(meta));
        let install = move || {
            let Some(_applying) = this.staging.hold_still() else { return Ok(()) };
            this.staging.install(&mark).and_then(|()| this.machine.load(&this.tables))
        };
        blocking(install).await.map_err(|error| self.fail(error))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(Some(self.build_snapshot().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        Ok(Snapshot { meta: self.meta()?, snapshot: () })
    }
}
