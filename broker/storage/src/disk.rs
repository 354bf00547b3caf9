//! The room on the volume. Publishes stop while there is still enough for acks, deletes and votes.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use millrace_api::{ErrorKind, Result};
use millrace_format::StorageError;
use millrace_probes::RarePath;
use tokio::sync::Notify;

use crate::{Space, Volume};

const MIB: u64 = 1 << 20;
/// A published byte is written to the WAL, the Raft log and its chunk before any of them is deleted.
const WRITES_PER_BYTE: u64 = 4;

pub struct Disk {
    volume: Arc<dyn Volume>,
    /// The bytes that publishes must leave free.
    pub(crate) reserve: u64,
    /// The bytes that publishes could still take at the last measurement.
    spare: AtomicU64,
    /// The bytes that have been admitted since that measurement.
    admitted: AtomicU64,
    measured: Notify,
}

impl Disk {
    pub(crate) fn open(volume: Arc<dyn Volume>) -> Result<Self, StorageError> {
        let reserve = (volume.space()?.total / 8).clamp(8 * MIB, 512 * MIB);
        let (spare, admitted, measured) = Default::default();
        let disk = Self { volume, reserve, spare, admitted, measured };
        disk.measure(0).map(|()| disk)
    }

    pub fn space(&self) -> Result<Space, StorageError> {
        self.volume.space()
    }

    /// The bytes that can still be published before the reserve. An estimate.
    pub fn spare(&self) -> u64 {
        self.spare.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.spare() == 0
    }

    /// To be called several times a second. `unflushed` bytes will take room even if nothing more is published.
    pub fn measure(&self, unflushed: u64) -> Result<(), StorageError> {
        let available = self.space()?.available;
        self.trim_ballast(available);
        let spare = available.saturating_sub(self.reserve + unflushed);
        self.spare.store(if spare < 2 * MIB { 0 } else { spare }, Relaxed);
        self.admitted.store(0, Relaxed);
        self.measured.notify_waiters();
        Ok(())
    }

    /// Lets `bytes` more be stored, here and on replicas of which the fullest has `spare_elsewhere`.
    /// Close to the end it waits, so that nothing takes more between two measurements than there is.
    pub async fn admit(&self, bytes: usize, spare_elsewhere: u64) -> Result<()> {
        loop {
            let measured = self.measured.notified();
            let (bytes, spare) = (bytes as u64, self.spare().min(spare_elsewhere));
            if 2 * bytes > spare {
                RarePath::DiskFull.reached();
                return Err(ErrorKind::Full.because(
                    "a broker's disk is full: let a Queue's workers catch up, delete a topic, or grow the volume",
                ));
            }
            let before = self.admitted.fetch_add(bytes, Relaxed);
            if before == 0 || (before + bytes) * WRITES_PER_BYTE <= spare {
                return Ok(());
            }
            measured.await;
        }
    }

    /// Holds some of the reserve where nothing else on the volume can take it, and releases that when the
    /// rest runs out.
    fn trim_ballast(&self, available: u64) {
        let bytes = (self.reserve / 2).min(16 * MIB);
        if available < bytes / 2 {
            self.volume.set_ballast(0);
        } else if available > self.reserve + 2 * bytes {
            self.volume.set_ballast(bytes);
        }
    }
}
