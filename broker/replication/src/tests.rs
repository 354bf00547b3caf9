//! openraft's storage suite, a snapshot's staging, and a replica on its own.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use millrace_api::{Error, Format, PartitionId, Result, Time, TopicId};
use millrace_format::{
    GroupId, NodeId, Replica, ReplicaId, StorageError,
    tables::{Change, Changes, Key, Table, Tables},
};
use millrace_storage::{Directory, GroupTables, Logged, MemoryVolume, Store, Syncs};
use millrace_transport::{FormatStore, Identity, Peers, Protocol, Report, Tcp};
use openraft::{
    RaftLogReader,
    storage::{RaftLogStorage, RaftLogStorageExt},
    testing::log::{StoreBuilder, Suite},
};
use tempfile::TempDir;

use crate::{
    Answer, Application, Call, CopyLimit, GroupOptions, Host, Machine, Proposal, Raft,
    application::Types,
    call::Part,
    log::LogStore,
    machine::StateMachine,
    staging::Staging,
    stored::{Entry, LogId, Mark, RaftVote},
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

impl FormatStore for Inert {
    fn get(&self) -> Format {
        Format::NEWEST
    }

    fn raise(&self, _: Format) -> Result<(), StorageError> {
        Ok(())
    }

    fn exceeds(&self, _: Format) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}

const OWN: Replica = Replica { id: ReplicaId(1), node: NodeId(1) };

async fn start(founders: &[Replica]) -> (Raft<Inert>, MemoryVolume) {
    let volume = MemoryVolume::new(1 << 30, 1 << 20, fastrand::Rng::with_seed(1));
    let (address, peer_address, founder) = Default::default();
    let identity = Identity { node: OWN.node, address, peer_address, founder };
    let host = Host {
        store: Store::open(Arc::new(volume.clone()), 64 << 20).unwrap(),
        peers: Peers::new(identity, Arc::new(Tcp { tls: None }), Box::new(Inert)),
        copy_limit: Arc::new(CopyLimit::new(1 << 20)),
        time: Arc::new(Time::default),
    };
    let options =
        GroupOptions { group: GroupId::CATALOG, id: OWN.id, founders, logged: Logged::No, quiesces: false };
    (Raft::start(host, options, Arc::new(Inert)).await.unwrap(), volume)
}

fn log_id(index: u64) -> LogId {
    LogId { term: 1, leader: 2, index }
}

fn entry(index: u64) -> Entry<()> {
    Entry::of_voters(log_id(index), &[Replica { id: ReplicaId(2), node: NodeId(2) }])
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

fn rows(keys: &[&'static str]) -> Vec<(Bytes, Bytes)> {
    keys.iter().map(|key| (Bytes::from(*key), Bytes::from(STATE))).collect()
}

fn data(keys: &[&'static str]) -> Vec<(Table, Bytes, Bytes)> {
    keys.iter().map(|key| (Table::Data, Bytes::from(*key), Bytes::from("data"))).collect()
}

fn keys(tables: &GroupTables, table: Table) -> Vec<String> {
    let mut keys = Vec::new();
    let mut visit = |key: &[u8], _: &[u8]| {
        keys.push(String::from_utf8(key.into()).unwrap());
        Ok(std::ops::ControlFlow::Continue(()))
    };
    tables.scan(table, &Key::default(), &Key::default(), &mut visit).unwrap();
    keys
}

const NO_MARK: Mark = Mark { applied: None, membership: None };

#[test]
fn a_crash_leaves_the_old_state_or_the_snapshots_and_no_stray_data() {
    for (installing, expected) in [(false, ["kept", "old"]), (true, ["kept", "new"])] {
        let dir = TempDir::new().unwrap();
        let tables = tables(&dir);
        let put =
            |key: &str| [Table::State, Table::Data].map(|t| Change::Put(t, Key(key.into()), STATE.into()));
        tables.write([put("kept"), put("old")].concat()).unwrap();

        let staging = Staging::open(tables.clone()).unwrap();
        let intake = &mut staging.begin().unwrap();
        assert_eq!(staging.offer(intake, rows(&["kept", "new"])).unwrap(), [1]);
        staging.content(intake, data(&["new"])).unwrap();
        if installing {
            staging.begin_install(&NO_MARK).unwrap();
        }

        Staging::open(tables.clone()).unwrap().discard().unwrap();
        assert_eq!([keys(&tables, Table::State), keys(&tables, Table::Data)], [expected; 2]);
    }
}

#[test]
fn a_transfer_after_a_crash_gets_only_what_has_not_arrived_and_drops_what_has_gone_since() {
    let dir = TempDir::new().unwrap();
    let tables = tables(&dir);
    let staging = Staging::open(tables.clone()).unwrap();
    let intake = &mut staging.begin().unwrap();
    staging.offer(intake, rows(&["a-gone", "b-came", "c-late", "d-came", "z-gone"])).unwrap();
    staging.content(intake, data(&["a-gone", "b-came", "d-came", "z-gone"])).unwrap();

    let staging = Staging::open(tables.clone()).unwrap();
    let intake = &mut staging.begin().unwrap();
    assert_eq!(staging.offer(intake, rows(&["b-came", "c-late"])).unwrap(), [1]);
    staging.content(intake, data(&["c-late"])).unwrap();
    assert_eq!(staging.offer(intake, rows(&["d-came", "e-bare"])).unwrap(), [1]);
    staging.complete(intake).unwrap();
    staging.install(&NO_MARK).unwrap();
    assert_eq!(keys(&tables, Table::State), ["b-came", "c-late", "d-came", "e-bare"]);
    assert_eq!(keys(&tables, Table::Data), ["b-came", "c-late", "d-came"]);
}

#[test]
fn rows_that_release_0_1_has_staged_are_not_resumed_from() {
    let dir = TempDir::new().unwrap();
    let tables = tables(&dir);
    tables.write(vec![Change::Put(Table::State, Key("Shollow".into()), STATE.into())]).unwrap();
    let staging = Staging::open(tables).unwrap();
    assert_eq!(staging.offer(&mut staging.begin().unwrap(), rows(&["hollow"])).unwrap(), [0]);
}

#[tokio::test]
async fn leading_ends_when_raft_stops_for_a_failed_disk() {
    let (raft, volume) = start(&[OWN]).await;
    let fail = async |leadership| {
        volume.set_syncs(Syncs::Failing);
        assert!(raft.propose(&leadership, ()).await.is_err());
    };
    tokio::time::timeout(Duration::from_secs(30), raft.while_leading(fail)).await.unwrap();
    assert!(raft.tables().store.fault().is_some());
}

#[tokio::test]
async fn a_read_for_sending_never_skips_purged_entries() {
    let dir = TempDir::new().unwrap();
    let mut log = LogStore::<Inert>::open(tables(&dir)).unwrap();
    log.blocking_append((0..6).map(|index| entry(index).into_raft().unwrap())).await.unwrap();
    log.purge(log_id(2).into()).await.unwrap();
    assert_eq!(log.limited_get_log_entries(3, 6).await.unwrap().len(), 3);
    assert_eq!(log.limited_get_log_entries(1, 6).await.unwrap().len(), 0);
}

#[tokio::test]
async fn entries_that_would_leave_a_hole_are_refused() {
    let (raft, _) = start(&[]).await;
    let append = |previous: Option<u64>, index| {
        let vote = RaftVote::new_committed(1, 2).into();
        raft.answer(Call::Append {
            vote,
            previous: previous.map(log_id),
            entries: vec![entry(index)],
            committed: None,
        })
    };
    assert!(matches!(append(None, 0).await, Ok(Answer::Done)));
    assert!(append(Some(0), 5).await.is_err());
    assert!(matches!(append(Some(0), 1).await, Ok(Answer::Done)));
}

/// Raft itself asserts that it never drops a change of members which a later one has shown to be committed.
#[tokio::test]
async fn a_snapshot_that_contradicts_the_last_entry_does_not_cut_the_earlier_ones_off() {
    let (raft, _) = start(&[]).await;
    let (vote, entries) = (RaftVote::new_committed(1, 2).into(), (0..5).map(entry).collect());
    raft.answer(Call::Append { vote, previous: None, entries, committed: None }).await.unwrap();

    let vote = RaftVote::new_committed(2, 3).into();
    let mark = Mark { applied: Some(LogId { term: 2, leader: 3, index: 4 }), membership: None };
    for part in [Part::Begin { vote }, Part::Install { vote, mark }] {
        raft.answer(Call::Snapshot { transfer: 1, part }).await.unwrap();
    }
    raft.await_applied(4).await.unwrap();
}

#[tokio::test]
async fn a_replica_that_has_stopped_does_not_claim_to_have_caught_up() {
    let (raft, _) = start(&[]).await;
    raft.stop().await;
    assert!(raft.await_applied(5).await.is_err());
}
