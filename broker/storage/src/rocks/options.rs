//! RocksDB's options, each with its reason.

use std::path::Path;

use millrace_format::{StorageError, tables::Table};
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamilyDescriptor, DB, DBCompressionType, DBRecoveryMode, Options,
    WriteBufferManager,
};

use super::errors::{classify, is_corruption};
use crate::{Column, Content, Tuning};

const MIB: usize = 1 << 20;

/// The column family's name, which is part of the stored format.
pub fn name(column: Column) -> &'static str {
    match column {
        Column::Node => rocksdb::DEFAULT_COLUMN_FAMILY_NAME,
        Column::Raft => "raft",
        Column::Table(Table::State) => "state",
        Column::Table(Table::Attributes) => "attributes",
        Column::Table(Table::Data) => "data",
    }
}

/// One cache holds blocks and blobs and is charged for the memtables, so that it bounds them all. The rest of the
/// memory is for schedules, for requests under way, and for what the allocator wastes.
pub struct Caches {
    cache: Cache,
    memtables: WriteBufferManager,
    reserve: u64,
}

impl Caches {
    pub fn new(Tuning { memory, reserve, .. }: Tuning) -> Self {
        let cache = Cache::new_lru_cache(cache_bytes(memory));
        let bytes = memtable_bytes(memory, reserve);
        let memtables = WriteBufferManager::new_write_buffer_manager_with_cache(bytes, false, cache.clone());
        Self { cache, memtables, reserve }
    }

    pub fn resize(&self, memory: u64) {
        self.cache.clone().set_capacity(cache_bytes(memory));
        self.memtables.set_buffer_size(memtable_bytes(memory, self.reserve));
    }
}

fn cache_bytes(memory: u64) -> usize {
    memory as usize / 4
}

/// On a small volume, neither the WAL nor a flush may take more than the reserve.
fn memtable_bytes(memory: u64, reserve: u64) -> usize {
    (memory / 6).min(reserve / 2) as usize
}

/// A write-ahead log with a damaged record is cut there only if what comes before it `is_whole`.
pub fn open(
    dir: &Path,
    Tuning { memory, reserve, content }: Tuning,
    Caches { cache, memtables, .. }: &Caches,
    is_whole: impl Fn(&DB) -> Result<bool, StorageError>,
) -> Result<DB, StorageError> {
    let write_buffers = memtable_bytes(memory, reserve);
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_write_buffer_manager(memtables);
    // State skips the WAL, so only this keeps its column families consistent with each other.
    options.set_atomic_flush(true);
    // The default would silently drop everything behind a damaged record, confirmed or not.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    // Notices a WAL file that has gone missing.
    options.set_track_and_verify_wals_in_manifest(true);
    // Bounds what a restart has to replay.
    options.set_max_total_wal_size(2 * write_buffers as u64);
    // Writes files out as they grow, so that a commit's sync never queues behind a whole file.
    options.set_bytes_per_sync(MIB as u64);
    options.set_max_background_jobs(4);
    // Stays below the usual limit of 1,024 descriptors, with room for connections.
    options.set_max_open_files(512);
    // RocksDB's own text log must not fill the volume.
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(4 * MIB);
    options.set_stats_dump_period_sec(0);

    let columns = || {
        Column::ALL.map(|column| {
            let mut options = column_options(column, cache, write_buffers);
            if content == Content::Keys {
                // Compaction would not rewrite blob files. Without compression, a search of the files can show
                // that a key is gone.
                options.set_enable_blob_files(false);
                options.set_compression_type(DBCompressionType::None);
            }
            // A compaction needs room for its output until it ends.
            options.set_max_compaction_bytes(reserve / 2);
            options.set_target_file_size_base(reserve / 16);
            ColumnFamilyDescriptor::new(name(column), options)
        })
    };
    let mut opened = DB::open_cf_descriptors(&options, dir, columns());
    if opened.as_ref().is_err_and(is_corruption) {
        // A power failure can leave any bytes in a record that was never synced. Looking changes no file.
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        let before_damage = DB::open_cf_descriptors_read_only(&options, dir, columns(), false);
        if before_damage.map_or(Ok(false), |rocks| is_whole(&rocks))? {
            tracing::warn!(
                "the write-ahead log ends in a damaged record that was never confirmed; it is dropped"
            );
            opened = DB::open_cf_descriptors(&options, dir, columns());
        }
    }
    opened.map_err(classify)
}

fn column_options(column: Column, cache: &Cache, write_buffers: usize) -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(cache);
    // Otherwise indexes grow outside the cache, with the amount stored.
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    if column == Column::Table(Table::State) {
        // Most of what an index is asked for is not there.
        table.set_bloom_filter(10.0, false);
        // In pieces, since a filter that is too large for its shard of the cache would be read for every lookup.
        table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_partition_filters(true);
    }

    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    options.set_write_buffer_size((write_buffers / 4).clamp(MIB, 64 * MIB));
    // Lets writes go on while one flush runs and another waits.
    options.set_max_write_buffer_number(4);
    options.set_compression_type(DBCompressionType::Lz4);
    if matches!(column, Column::Raft | Column::Table(Table::Attributes | Table::Data)) {
        // Large values go to blob files, which compaction does not rewrite.
        options.set_enable_blob_files(true);
        options.set_min_blob_size(4096);
        options.set_blob_cache(cache);
        // Collecting as part of every compaction would rewrite the oldest blobs again and again. A sweep
        // raises the cutoff for as long as it runs.
        options.set_enable_blob_gc(true);
        options.set_blob_gc_age_cutoff(0.0);
    }
    match column {
        // Entries are purged soon after they are flushed: compressing them would be wasted.
        Column::Raft => options.set_compression_type(DBCompressionType::None),
        Column::Table(Table::Attributes | Table::Data) => {
            options.set_blob_compression_type(DBCompressionType::Lz4);
        }
        Column::Table(Table::State) => {
            // Spares a search of the memtables for each new message of a topic that deduplicates.
            options.set_memtable_whole_key_filtering(true);
            options.set_memtable_prefix_bloom_ratio(0.02);
        }
        Column::Node => {}
    }
    options
}
