//! openraft's storage suite, and a snapshot's staging, on a real store.

use std::sync::Arc;

use bytes::Bytes;
use millrace_api::{Error, PartitionId, Result, TopicId};
use millrace_format::{
    GroupId, ReplicaId, StorageError,
    tables::{Change, Changes, Key, Table, Tables},
};
use millrace_storage::{Directory, GroupTables, Store};
use millrace_transport::{Protocol, Report};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use crate::{
    Answer, Application, Call, Machine, Proposal, application::Types, log::LogStore, machine::StateMachine,
    staging::Staging, stored::Mark,
};

/// A value in format 1.
const STATE: &str = "\x01state";

/// An application whose commands do nothing, and that is never called by another node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Inert;

impl Protocol for Inert {
    type Request = ();
    type Response = ();
    type Details = ();

    fn ask_for_report(_: u64) {}

    fn report_in((): ()) -> Option<Report<()>> {
        None
    }

    fn failure(_: Error) {}

    fn into_result((): ()) -> Result<()> {
        Ok(())
    }

    fn has_effect((): &()) -> bool {
        false
    }
}

impl Application for Inert {
    type Command = ();
    type Reply = ();

    fn barrier() {}

    fn is_barrier((): &()) -> bool {
        false
    }

    fn raises_format((): &()) -> bool {
        false
    }

    fn raft_request(_: GroupId, _: ReplicaId, _: Call<()>) {}

    fn raft_answer_in((): ()) -> Option<Answer> {
        None
    }
}

impl Machine<Self> for Inert {
    fn load(&self, _: &dyn Tables) -> Result<(), StorageError> {
        Ok(())
    }

    fn apply(&self, _: Proposal<()>, _: &dyn Tables) -> Result<((), Changes), StorageError> {
        Ok(Default::default())
    }

    fn written(&self) {}
}

fn tables(dir: &TempDir) -> GroupTables {
    let store = Store::open(Arc::new(Directory(dir.path().into())), 64 << 20).expect("the store opens");
    GroupTables::new(store, GroupId { topic: TopicId(1), partition: PartitionId(0) })
}

struct Builder;

impl StoreBuilder<Types<Inert>, LogStore<Inert>, StateMachine<Inert>, TempDir> for Builder {
    async fn build(
        &self,
    ) -> Result<(TempDir, LogStore<Inert>, StateMachine<Inert>), openraft::StorageError<Types<Inert>>> {
        let dir = TempDir::new().expect("there is a temporary folder");
        let tables = tables(&dir);
        let log = LogStore::open(tables.clone()).expect("the log opens");
        let staging = Staging::open(tables.clone()).expect("nothing is staged");
        Ok((dir, log.clone(), StateMachine { tables, machine: Arc::new(Inert), log, staging }))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_suite() {
    Suite::test_all(Builder).await.unwrap();
}

#[test]
fn a_crash_leaves_the_old_state_or_the_snapshots_and_no_stray_data() {
    let row = |key: &'static str| (Bytes::from(key), Bytes::from(STATE));
    let keys = |tables: &GroupTables, table| -> Vec<_> {
        ["kept", "new", "old"]
            .into_iter()
            .filter(|k| tables.get(table, &Key((*k).into())).unwrap().is_some())
            .collect()
    };
    for (installing, expected) in [(false, ["kept", "old"]), (true, ["kept", "new"])] {
        let dir = TempDir::new().unwrap();
        let tables = tables(&dir);
        let put =
            |key: &str| [Table::State, Table::Data].map(|t| Change::Put(t, Key(key.into()), STATE.into()));
        tables.write([put("kept"), put("old")].concat()).unwrap();

        let staging = Staging::open(tables.clone()).unwrap();
        assert_eq!(staging.offer(vec![row("kept"), row("new")]).unwrap(), [1]);
        staging.content(vec![(Table::Data, "new".into(), "data".into())]).unwrap();
        if installing {
            staging.begin_install(&Mark { applied: None, membership: None }).unwrap();
        }

        Staging::open(tables.clone()).unwrap();
        assert_eq!([keys(&tables, Table::State), keys(&tables, Table::Data)], [expected; 2]);
    }
}
