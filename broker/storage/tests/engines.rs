//! The store on RocksDB, and the model of it that the simulation relies on.

use std::{ops::ControlFlow, sync::Arc};

use bytes::Bytes;
use fastrand::Rng;
use millrace_format::tables::Table;
use millrace_storage::{Column, Directory, Logged, MemoryVolume, Store, Volume, Write};
use tempfile::TempDir;

const STATE: Column = Column::Table(Table::State);

fn open(volume: impl Volume) -> Store {
    Store::open(Arc::new(volume), 64 << 20).expect("the store opens")
}

fn memory() -> MemoryVolume {
    MemoryVolume::new(1 << 30, u64::MAX, Rng::with_seed(1))
}

fn put(column: Column, key: &str, value: &'static str) -> Vec<Write> {
    vec![Write::Put(column, key.into(), value.into())]
}

fn rows(store: &Store, column: Column, prefix: &[u8], from: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    let mut add = |key: &[u8], value: &[u8]| {
        rows.push((key.to_vec(), value.to_vec()));
        Ok(ControlFlow::Continue(()))
    };
    store.scan(column, prefix, from, &mut add).expect("the store can be read");
    rows
}

#[tokio::test]
async fn the_model_reads_like_rocksdb_after_any_writes_and_flushes() {
    let dir = TempDir::new().unwrap();
    let (stores, mut random) = ([open(Directory(dir.path().into())), open(memory())], Rng::with_seed(7));
    let mut flushes = 0;
    for _ in 0..400 {
        let [key, other] = [(); 2].map(|()| vec![random.u8(..3), random.u8(..6)]);
        let is_raft = random.bool();
        let column = if is_raft { Column::Raft } else { STATE };
        let write = match random.u8(..8) {
            0 => Write::DeleteRange(column, key.clone().min(other.clone()), key.clone().max(other.clone())),
            1 | 2 => Write::Delete(column, key.clone()),
            _ => Write::Put(column, key.clone(), Bytes::from(vec![1, random.u8(..)])),
        };
        let flush = random.u8(..40) == 0;
        flushes += usize::from(flush);
        let mut seen = Vec::new();
        for store in &stores {
            match is_raft {
                true => store.commit(vec![write.clone()]).await.unwrap(),
                false => store.write(vec![write.clone()], Logged::No).unwrap(),
            }
            if flush {
                store.flush().unwrap();
            }
            seen.push((
                store.get(column, &other).unwrap(),
                store.get_flushed(STATE, &other).unwrap(),
                store.last(column, &key[..1]).unwrap(),
                rows(store, column, &key[..1], &key),
            ));
        }
        assert_eq!(seen[0], seen[1], "after {write:?}");
    }
    assert!(flushes > 3);
}

/// Each read is first tried without the disk, and a scan then goes on from where that ended.
#[tokio::test(flavor = "multi_thread")]
async fn rows_read_the_same_whichever_of_them_are_cached() {
    let (dir, data) = (TempDir::new().unwrap(), Column::Table(Table::Data));
    // Some values are large enough for a blob file.
    let row = |number: u16| {
        (
            number.to_be_bytes().to_vec(),
            [1, number as u8].repeat(if number.is_multiple_of(50) { 4000 } else { 100 }),
        )
    };
    let all: Vec<_> = (0..1000).map(row).collect();
    for column in [STATE, data] {
        let store = open(Directory(dir.path().into()));
        let puts = all.iter().map(|(key, value)| Write::Put(column, key.clone(), value.clone().into()));
        store.write(puts.collect(), Logged::No).unwrap();
        store.flush().unwrap();
        drop(store);

        let store = open(Directory(dir.path().into()));
        for (key, value) in [&all[0], &all[500], &all[999]] {
            assert_eq!(store.get(column, key).unwrap().as_ref(), Some(value));
        }
        assert_eq!(rows(&store, column, &[], &all[700].0), all[700..]);
        assert_eq!(rows(&store, column, &[], &[]), all);
    }
}

#[tokio::test]
async fn the_model_keeps_what_is_synced_or_flushed_and_loses_the_rest() {
    let volume = memory();
    let keys =
        || Vec::from_iter(rows(&open(volume.clone()), STATE, &[], &[]).into_iter().map(|(key, _)| key));
    let store = open(volume.clone());
    store.write(put(STATE, "flushed", "\x01"), Logged::No).unwrap();
    store.flush().unwrap();
    store.write(put(STATE, "unlogged", "\x01"), Logged::No).unwrap();
    store.commit(put(STATE, "synced", "\x01")).await.unwrap();
    store.write(put(STATE, "logged", "\x01"), Logged::Yes).unwrap();
    assert_eq!(keys(), [&b"flushed"[..], b"logged", b"synced"], "after a crash");

    let survives = |_| {
        let store = open(volume.clone());
        store.write(vec![Write::Delete(STATE, "logged".into())], Logged::No).unwrap();
        store.flush().unwrap();
        store.write(put(STATE, "logged", "\x01"), Logged::Yes).unwrap();
        volume.lose_power();
        keys().len()
    };
    let counts: std::collections::BTreeSet<_> = (0..20).map(survives).collect();
    assert_eq!(counts, [2, 3].into(), "after a power failure");
}

#[tokio::test]
async fn the_directory_names_a_format_before_it_holds_a_row_of_it() {
    let dir = TempDir::new().unwrap();
    let store = open(Directory(dir.path().into()));
    let named = || std::fs::read_to_string(dir.path().join("FORMAT")).unwrap();
    let put = |value| store.write(put(STATE, "x", value), Logged::No);
    put("\x01state").unwrap();
    assert_eq!(named(), "1\n");

    // The file is written as a draft first, which a directory of that name prevents.
    let obstacle = dir.path().join("FORMAT.new");
    std::fs::create_dir(&obstacle).unwrap();
    assert!(put("\x02state").is_err());
    assert_eq!(store.get(STATE, b"x").unwrap().unwrap(), b"\x01state");

    std::fs::remove_dir(&obstacle).unwrap();
    put("\x02state").unwrap();
    assert_eq!(named(), "2\n");
}

#[test]
fn many_keys_are_read_at_once_from_files_that_are_not_cached() {
    let dir = TempDir::new().unwrap();
    let store = open(Directory(dir.path().into()));
    let keys = Vec::from_iter((0..2000u32).map(|number| number.to_be_bytes().to_vec()));
    let value = |number: usize| number.is_multiple_of(2).then(|| Bytes::from(format!("\x01{number}")));
    let put = |(number, key): (usize, &Vec<u8>)| Some(Write::Put(STATE, key.clone(), value(number)?));
    store.write(keys.iter().enumerate().filter_map(put).collect(), Logged::No).unwrap();
    store.flush().unwrap();
    assert_eq!(store.get_sorted(STATE, &keys).unwrap(), Vec::from_iter((0..2000).map(value)));
}
