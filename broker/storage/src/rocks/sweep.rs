//! Giving the space of deleted rows back. RocksDB does that by itself only as more is written.

use millrace_format::{StorageError, tables::Table};
use rocksdb::{BottommostLevelCompaction, CompactOptions};

use super::{
    database::{Database, space},
    errors::classify,
};
use crate::Column;

impl Database {
    /// The bytes in memtables.
    pub fn unflushed(&self) -> u64 {
        Column::ALL.iter().map(|column| self.property(*column, "rocksdb.cur-size-all-mem-tables")).sum()
    }

    /// About what messages and logs take on disk, counting memtables for their WAL. Indexes do not count.
    pub fn size(&self) -> u64 {
        let files =
            |column| self.property(column, "rocksdb.total-sst-files-size") + self.property(column, BLOBS);
        Column::ALL
            .into_iter()
            .filter(|column| *column != Column::Table(Table::State))
            .map(files)
            .sum::<u64>()
            + self.unflushed()
    }

    /// Flushes and compacts everything. Blocks.
    pub fn sweep(&self) -> Result<(), StorageError> {
        self.flush()?;
        for column in Column::ALL {
            let (rocks, family, mut options) = (&self.rocks, self.column(column), CompactOptions::default());
            options.set_exclusive_manual_compaction(false);
            rocks.compact_range_cf_opt(family, None::<&[u8]>, None::<&[u8]>, &options);

            // One stuck message must not keep a whole blob file of settled ones. Moving the live blobs
            // out of the oldest files takes room before it gives any, so it goes only as far as is safe.
            let (all, garbage) = (self.property(column, BLOBS), self.property(column, GARBAGE));
            if garbage > all / 3 {
                let share =
                    (space(rocks.path())?.available as f64 / 2.0 / all.saturating_sub(garbage).max(1) as f64)
                        .min(1.0);
                let collect = |share: f64| {
                    let set = rocks.set_options_cf(
                        family,
                        &[("blob_garbage_collection_age_cutoff", &share.to_string())],
                    );
                    set.map_err(classify)
                };
                collect(share)?;
                options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
                rocks.compact_range_cf_opt(family, None::<&[u8]>, None::<&[u8]>, &options);
                collect(0.0)?;
            }
        }
        Ok(())
    }

    /// Writes every file anew, and says whether that has left nothing of what was deleted. Blocks.
    pub fn rewrite(&self) -> Result<bool, StorageError> {
        // A snapshot that is being sent keeps what it has seen.
        let unpinned = self.property(Column::Node, "rocksdb.num-snapshots") == 0;
        self.flush()?;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        for column in Column::ALL {
            self.rocks.compact_range_cf_opt(self.column(column), None::<&[u8]>, None::<&[u8]>, &options);
        }
        // A compaction's failure shows only in the next write.
        self.flush().map(|()| unpinned && self.property(Column::Node, "rocksdb.background-errors") == 0)
    }

    fn property(&self, column: Column, name: &str) -> u64 {
        self.rocks.property_int_value_cf(self.column(column), name).ok().flatten().unwrap_or(0)
    }
}

const BLOBS: &str = "rocksdb.live-blob-file-size";
const GARBAGE: &str = "rocksdb.live-blob-file-garbage-size";
