//! Applying committed entries to a group's [`Machine`], and writing what they change.

use std::{io, sync::Arc};

use futures::{Stream, StreamExt};
use millrace_format::StorageError;
use millrace_storage::{GroupTables, blocking};
use openraft::{
    EntryPayload, RaftSnapshotBuilder, Snapshot,
    storage::{EntryResponder, RaftStateMachine},
};

use crate::{
    Application, Machine,
    application::Types,
    gate,
    log::LogStore,
    mark,
    staging::Staging,
    stored::{Mark, RaftLogId, RaftMembership, RaftSnapshot, SnapshotMeta},
};

/// The most entries that a group applies before it gives its thread back.
const ENTRIES_PER_TURN: usize = 16;

#[derive(Clone)]
pub struct StateMachine<A: Application> {
    pub tables: GroupTables,
    pub machine: Arc<dyn Machine<A>>,
    pub log: LogStore<A>,
    pub staging: Staging,
}

impl<A: Application> StateMachine<A> {
    /// Writes each entry's changes and its log id as one batch, so that a flush never holds half an entry.
    fn apply_now(&self, entries: Vec<EntryResponder<Types<A>>>) -> Result<(), StorageError> {
        let Some(_applying) = self.staging.lock_for_writing() else { return Ok(()) };
        let mut answers = Vec::new();
        for (entry, responder) in entries {
            let (reply, mut changes) = match entry.payload {
                EntryPayload::Blank => Default::default(),
                EntryPayload::Normal(proposal) if A::is_barrier(&proposal.command) => Default::default(),
                EntryPayload::Normal(proposal) => {
                    let allowed = gate::row_format(&self.tables.store, &proposal.command);
                    let (reply, changes) = self.machine.apply(proposal, &self.tables)?;
                    gate::check_rows(allowed, &changes)?;
                    (reply, changes.0)
                }
                EntryPayload::Membership(members) => {
                    let membership = RaftMembership::new(Some(entry.log_id), members);
                    (A::Reply::default(), vec![mark::set_membership(&(&membership).into())])
                }
            };
            changes.push(mark::set_applied(entry.log_id.into()));
            self.tables.write(changes)?;
            self.log.applied(entry.log_id.index);
            answers.extend(responder.map(|responder| (responder, reply)));
        }
        self.machine.written();
        answers.into_iter().for_each(|(responder, reply)| responder.send(reply));
        Ok(())
    }

    fn meta(&self) -> io::Result<SnapshotMeta> {
        mark::read(&self.tables.pin()).and_then(TryInto::try_into).map_err(|error| self.fail(error))
    }

    fn fail(&self, error: StorageError) -> io::Error {
        io::Error::other(self.tables.store.fail(error))
    }
}

impl<A: Application> RaftStateMachine<Types<A>> for StateMachine<A> {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<RaftLogId>, RaftMembership)> {
        self.meta().map(|meta| (meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types<A>>>> + Unpin + Send,
    {
        let mut turns = entries.ready_chunks(ENTRIES_PER_TURN);
        while let Some(entries) = turns.next().await {
            let entries: Vec<_> = entries.into_iter().collect::<io::Result<_>>()?;
            let is_brief = entries.iter().all(|(entry, _)| {
                matches!(&entry.payload, EntryPayload::Normal(proposal) if A::is_brief(&proposal.command))
            });
            let applied = self.tables.store.work_briefly_if(is_brief, || self.apply_now(entries)).await;
            applied.map_err(|error| self.fail(error))?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    /// The snapshot carries no data, because the transfer has already staged its rows.
    async fn install_snapshot(&mut self, meta: &SnapshotMeta, (): ()) -> io::Result<()> {
        let (this, mark) = (self.clone(), Mark::from(meta));
        let install = move || {
            let Some(_applying) = this.staging.lock_for_writing() else { return Ok(()) };
            this.staging.install(&mark).and_then(|()| this.machine.load(&this.tables))
        };
        blocking(install).await.map_err(|error| self.fail(error))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<RaftSnapshot>> {
        Ok(Some(self.build_snapshot().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl<A: Application> RaftSnapshotBuilder<Types<A>> for StateMachine<A> {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<RaftSnapshot> {
        Ok(Snapshot { meta: self.meta()?, snapshot: () })
    }
}
