//! Noticing that the write-ahead log has lost writes that were synced, and so may have been confirmed.
//!
//! RocksDB takes a newest log that is cut short, or gone, for a crash. So every commit carries a [`Mark`] in a
//! row, and after its sync the same mark goes into the file `SYNCED`. A store whose row is behind its file has
//! lost commits. The file itself is not synced with each commit: after a power failure it may be behind, which
//! proves nothing and so raises no alarm.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use millrace_api::Time;
use millrace_format::{StorageError, codec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::shortfall::{Mark, Shortfall};

pub const FILE: &str = "SYNCED";
pub(super) const ROW: &[u8] = b"synced";
/// The file is always written whole, and lies within one sector.
const FILE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Record {
    last: Mark,
    /// Kept over restarts, until the replicas have been mended.
    shortfall: Option<Shortfall>,
}

pub(super) struct Witness {
    file: File,
    /// `None` while there is no file, or its last write was torn.
    record: Mutex<Option<Record>>,
}

impl Witness {
    pub fn open(dir: &Path) -> Result<Self, StorageError> {
        let open = || {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(dir.join(FILE))?;
            let mut bytes = Vec::new();
            (&file).take(FILE_BYTES as u64).read_to_end(&mut bytes)?;
            let whole =
                bytes.split_first_chunk().filter(|(sum, body)| u64::from_be_bytes(**sum) == xxh3_64(body));
            Ok(Self { record: Mutex::new(whole.and_then(|(_, body)| codec::decode(body).ok())), file })
        };
        open().map_err(failed)
    }

    /// Whether the file vouches that a store whose row is `stored` has lost nothing.
    pub fn vouches_for(&self, stored: Mark) -> bool {
        self.record.lock().is_some_and(|record| record.last.commits <= stored.commits)
    }

    /// Continues from `stored`, the mark in the store's row, and notes a shortfall if the file is ahead of it.
    pub fn resume(&self, stored: Mark) -> Result<(), StorageError> {
        let Record { last, shortfall } = self.record.lock().unwrap_or_default();
        let lost =
            (last.commits > stored.commits).then_some(Shortfall { last_kept: stored, last_synced: last });
        self.update(|record| *record = Record { last: stored, shortfall: shortfall.or(lost) })?;
        self.sync()
    }

    /// Its time is the wall clock's, since it only tells a person which writes are missing.
    #[expect(clippy::disallowed_methods, reason = "the time is only shown to people")]
    pub fn next_mark(&self) -> Mark {
        Mark { commits: self.record.lock().unwrap_or_default().last.commits + 1, time: Time::now() }
    }

    /// Notes in the file that the commit with `mark` is synced.
    pub fn note(&self, mark: Mark) -> Result<(), StorageError> {
        self.update(|record| record.last = mark)
    }

    pub fn shortfall(&self) -> Option<Shortfall> {
        self.record.lock().and_then(|record| record.shortfall)
    }

    pub fn clear_shortfall(&self) -> Result<(), StorageError> {
        self.update(|record| record.shortfall = None)
    }

    pub fn sync(&self) -> Result<(), StorageError> {
        self.file.sync_data().map_err(failed)
    }

    fn update(&self, change: impl FnOnce(&mut Record)) -> Result<(), StorageError> {
        let mut record = self.record.lock();
        let record = record.get_or_insert_default();
        change(record);
        let mut body = codec::encode(record).to_vec();
        body.resize(FILE_BYTES - size_of::<u64>(), 0);
        self.file.write_all_at(&[&xxh3_64(&body).to_be_bytes()[..], &body].concat(), 0).map_err(failed)
    }
}

fn failed(error: io::Error) -> StorageError {
    StorageError::Io(format!("{FILE}: {error}"))
}

#[cfg(test)]
mod tests {
    use millrace_api::Format;
    use millrace_specimens::{assert_frozen, lines_in};

    use super::{Mark, Record};

    #[test]
    fn the_record_of_synced_writes_is_stored_as_in_format_2() {
        let rows =
            [lines_in::<Mark>(Format::V2, "synced-row"), lines_in::<Record>(Format::V2, "synced-file")];
        assert_frozen("2/store-rows.txt", &rows.concat());
    }
}
