//! A data directory, and Millrace's own files in it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use millrace_api::Format;
use millrace_format::StorageError;

use super::{database, engine::Rocks};
use crate::{Engine, Space, Tuning, Volume};

/// Read before RocksDB opens anything, since RocksDB might take a later release's files for damage.
const FORMAT: &str = "FORMAT";
const BALLAST: &str = "BALLAST";

/// Made with the first write, if it does not exist.
pub struct Directory(pub PathBuf);

impl Volume for Directory {
    fn read_format(&self) -> Result<Option<Format>, StorageError> {
        let text = match fs::read(self.0.join(FORMAT)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(failed)?,
        };
        match String::from_utf8_lossy(&text).trim().parse().map(Format) {
            Ok(format) if format >= Format::V1 => Ok(Some(format)),
            _ => Err(StorageError::Damaged(format!("{FORMAT} names no format"))),
        }
    }

    fn write_format(&self, format: Format) -> Result<(), StorageError> {
        let write = || {
            create_durably(&self.0)?;
            let draft = self.0.join(FORMAT).with_extension("new");
            let mut file = File::create(&draft)?;
            writeln!(file, "{format}")?;
            file.sync_all()?;
            fs::rename(draft, self.0.join(FORMAT))?;
            File::open(&self.0)?.sync_all()
        };
        write().map_err(failed)
    }

    fn space(&self) -> Result<Space, StorageError> {
        database::space(&self.0)
    }

    fn set_ballast(&self, bytes: u64) {
        let path = self.0.join(BALLAST);
        if bytes == 0 {
            let _ = fs::remove_file(path);
        } else if !path.exists() {
            let _ = File::create(path).and_then(|mut file| {
                rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes)
                    .or_else(|_| file.write_all(&vec![0; bytes as usize]))
            });
        }
    }

    fn has_store(&self) -> bool {
        self.0.join("CURRENT").exists()
    }

    fn open(&self, tuning: Tuning) -> Result<Box<dyn Engine>, StorageError> {
        Ok(Box::new(Rocks::open(&self.0, tuning)?))
    }

    fn folder(&self, name: &str) -> Arc<dyn Volume> {
        Arc::new(Self(self.0.join(name)))
    }
}

/// A new directory survives a power failure only once the one that lists it is synced.
fn create_durably(dir: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path::absolute(dir)?.ancestors().take_while(|dir| !dir.exists()).map(Path::to_owned).collect();
    fs::create_dir_all(dir)?;
    missing.iter().filter_map(|dir| dir.parent()).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn failed(error: io::Error) -> StorageError {
    StorageError::Io(error.to_string())
}
