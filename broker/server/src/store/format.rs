//! The file that names a data directory's format. It is read before RocksDB opens anything, since RocksDB
//! might take a later release's files for damage.
//!
//! The file is also the node's knowledge of its cluster's format. Only a finalized cluster writes anything
//! in a newer format, so the node raises the file on the first such thing that it meets, and before it
//! stores that. From then on an older release refuses the directory.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use millrace_api::Format;
use millrace_core::tables::StorageError;
use parking_lot::Mutex;
use tokio::sync::watch;

const FILE: &str = "FORMAT";

pub struct FormatFile {
    /// Locked while the file is written.
    dir: Mutex<PathBuf>,
    /// Never ahead of the file.
    current: watch::Sender<Format>,
}

impl FormatFile {
    /// Makes the directory, if there is none. That begins at format 1, since it may join any cluster.
    pub fn open(dir: &Path) -> Result<Self, StorageError> {
        let format = match fs::read(dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                write(dir, Format::V1).map(|()| Format::V1)
            }
            Err(error) => Err(error),
            Ok(text) => Ok(parse(&text)?),
        };
        Ok(Self { dir: Mutex::new(dir.to_owned()), current: watch::Sender::new(format.map_err(failed)?) })
    }

    pub fn get(&self) -> Format {
        *self.current.borrow()
    }

    /// Blocks for a sync, unless the directory has `format` already.
    pub fn raise(&self, format: Format) -> Result<(), StorageError> {
        if format > Format::NEWEST {
            return Err(StorageError::Newer(format.0));
        }
        if format > self.get() {
            let dir = self.dir.lock();
            if format > self.get() {
                write(&dir, format).map_err(failed)?;
                self.current.send_replace(format);
                tracing::info!("the cluster is at format {format}");
            }
        }
        Ok(())
    }

    /// Resolves once the format is higher than `format`.
    pub async fn exceeds(&self, format: Format) {
        // The sender lives as long as `self`.
        let _ = self.current.subscribe().wait_for(|current| *current > format).await;
    }
}

fn parse(text: &[u8]) -> Result<Format, StorageError> {
    match String::from_utf8_lossy(text).trim().parse().map(Format) {
        Ok(format) if format > Format::NEWEST => Err(StorageError::Newer(format.0)),
        Ok(format) if format >= Format::V1 => Ok(format),
        _ => Err(StorageError::Damaged(format!("{FILE} names no format"))),
    }
}

fn write(dir: &Path, format: Format) -> io::Result<()> {
    let missing: Vec<_> =
        path::absolute(dir)?.ancestors().take_while(|dir| !dir.exists()).map(Path::to_owned).collect();
    fs::create_dir_all(dir)?;
    // A new directory survives a power failure only once the one that lists it is synced.
    missing.iter().filter_map(|dir| dir.parent()).try_for_each(|parent| File::open(parent)?.sync_all())?;
    let draft = dir.join(FILE).with_extension("new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{format}")?;
    file.sync_all()?;
    fs::rename(draft, dir.join(FILE))?;
    File::open(dir)?.sync_all()
}

fn failed(error: io::Error) -> StorageError {
    StorageError::Io(error.to_string())
}
