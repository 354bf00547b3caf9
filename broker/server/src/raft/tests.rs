//! openraft's storage suite, and a snapshot's staging, on a real store.

use bytes::Bytes;
use millrace_api::{PartitionId, TopicId};
use millrace_core::tables::{Change, Key, Table};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{format::Mark, log::LogStore, machine::StateMachine, *};

/// A value in format 1.
const STATE: &str = "\x01state";

struct Inert;

impl Machine for Inert {
    fn load(&self, _: &dyn Tables) -> Result<(), StorageError> {
        Ok(())
    }

    fn apply(&self, _: Proposal, _: &dyn Tables) -> Result<(Reply, Changes), StorageError> {
        Ok((Reply::None, Changes::default()))
    }

    fn written(&self) {}
}

fn tables(dir: &TempDir) -> GroupTables {
    let store = Store::open(dir.path(), 64 << 20).expect("the store opens");
    GroupTables { store, group: GroupId { topic: TopicId(1), partition: PartitionId(0) } }
}

struct Builder;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for Builder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), openraft::StorageError<Types>> {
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

#[tokio::test]
async fn the_directory_names_a_format_before_it_holds_a_row_of_it() {
    let dir = TempDir::new().unwrap();
    let (tables, named) = (tables(&dir), || std::fs::read_to_string(dir.path().join("FORMAT")).unwrap());
    let put =
        |value: &'static str| tables.write(vec![Change::Put(Table::State, Key::new(b'x'), value.into())]);
    put(STATE).unwrap();
    assert_eq!(named(), "1\n");

    // The file is written as a draft first, which a directory of that name prevents.
    let obstacle = dir.path().join("FORMAT.new");
    std::fs::create_dir(&obstacle).unwrap();
    assert!(put("\x02state").is_err());
    assert_eq!(tables.get(Table::State, &Key::new(b'x')).unwrap().unwrap(), STATE);

    std::fs::remove_dir(&obstacle).unwrap();
    put("\x02state").unwrap();
    assert_eq!(named(), "2\n");
}
