//! The format of a volume's data, which is also the node's knowledge of its cluster's format.
//!
//! Only a finalized cluster writes anything in a newer format. So the node raises its volume's format when it
//! first meets such a value, and before it stores that. From then on an older release refuses the volume.

use std::sync::Arc;

use millrace_api::Format;
use millrace_format::StorageError;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Volume, threads::in_place};

pub struct StoredFormat {
    /// Locked while the format is written.
    volume: Mutex<Arc<dyn Volume>>,
    /// Never ahead of the volume.
    current: watch::Sender<Format>,
}

impl StoredFormat {
    /// An empty volume begins at format 1, since its node may join any cluster.
    pub(crate) fn open(volume: Arc<dyn Volume>) -> Result<Self, StorageError> {
        let format = match volume.read_format()? {
            Some(format) if format > Format::NEWEST => return Err(StorageError::Newer(format.0)),
            Some(format) => format,
            None => volume.write_format(Format::V1).map(|()| Format::V1)?,
        };
        Ok(Self { volume: Mutex::new(volume), current: watch::Sender::new(format) })
    }

    pub fn get(&self) -> Format {
        *self.current.borrow()
    }

    /// Blocks for a sync, unless the volume has `format` already.
    pub fn raise(&self, format: Format) -> Result<(), StorageError> {
        if format > Format::NEWEST {
            return Err(StorageError::Newer(format.0));
        }
        if format <= self.get() {
            return Ok(());
        }
        in_place(|| {
            let volume = self.volume.lock();
            if format > self.get() {
                volume.write_format(format)?;
                self.current.send_replace(format);
                tracing::info!("the cluster is at format {format}");
            }
            Ok(())
        })
    }

    /// Resolves once the format is higher than `format`.
    pub async fn exceeds(&self, format: Format) {
        // The sender lives as long as `self`.
        let _ = self.current.subscribe().wait_for(|current| *current > format).await;
    }
}
