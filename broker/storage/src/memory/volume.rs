//! A volume in memory, and what can happen to it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use fastrand::Rng;
use millrace_api::Format;
use millrace_format::StorageError;
use parking_lot::Mutex;

use super::{
    engine::MemoryEngine,
    files::{Device, Files, Syncs},
};
use crate::{Column, Engine, Space, Tuning, Volume};

/// A cheap handle. Opening its store again is a restart after a crash.
#[derive(Clone)]
pub struct MemoryVolume {
    device: Arc<Mutex<Device>>,
    folder: String,
}

impl MemoryVolume {
    /// An empty volume of `size` bytes, whose stores flush after every `flush_bytes`.
    pub fn new(size: u64, flush_bytes: u64, random: Rng) -> Self {
        let (syncs, stores) = (Syncs::Within(Duration::ZERO), Default::default());
        let device = Device { size, foreign_bytes: 0, syncs, flush_bytes, random, stores };
        Self { device: Arc::new(Mutex::new(device)), folder: String::new() }
    }

    pub fn set_syncs(&self, syncs: Syncs) {
        self.device.lock().syncs = syncs;
    }

    /// Has something else take `bytes` of the volume.
    pub fn set_foreign_bytes(&self, bytes: u64) {
        self.device.lock().foreign_bytes = bytes;
    }

    /// Loses a random part of what has not been synced. Open stores can write no more.
    pub fn lose_power(&self) {
        let Device { stores, random, .. } = &mut *self.device.lock();
        stores.values_mut().for_each(|files| files.lose_power(random));
    }

    /// Like [`Self::lose_power`] on a disk that has only pretended to do its last `count` syncs.
    pub fn lose_syncs(&self, count: usize) {
        self.device.lock().stores.values_mut().for_each(|files| files.lose_syncs(count));
    }

    /// The keys and values in `column` of every store on the volume, as their process reads them.
    pub fn rows(&self, column: Column) -> Vec<(Vec<u8>, Bytes)> {
        let device = self.device.lock();
        let rows = device.stores.values().flat_map(|files| files.current.range(column, &[], &[]));
        rows.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn with<T>(&self, work: impl FnOnce(&mut Files) -> T) -> T {
        work(self.device.lock().stores.entry(self.folder.clone()).or_default())
    }
}

impl Volume for MemoryVolume {
    fn read_format(&self) -> Result<Option<Format>, StorageError> {
        Ok(self.with(|files| files.format))
    }

    fn write_format(&self, format: Format) -> Result<(), StorageError> {
        self.with(|files| files.format = Some(format));
        Ok(())
    }

    fn space(&self) -> Result<Space, StorageError> {
        let device = self.device.lock();
        let used: u64 =
            device.stores.values().map(|files| files.flushed.bytes() + files.unflushed_bytes).sum();
        Ok(Space { available: device.size.saturating_sub(used + device.foreign_bytes), total: device.size })
    }

    /// It has none, since its writes never fail for lack of space.
    fn set_ballast(&self, _: u64) {}

    fn has_store(&self) -> bool {
        self.with(|files| files.has_store)
    }

    fn open(&self, _: Tuning) -> Result<Box<dyn Engine>, StorageError> {
        Ok(Box::new(MemoryEngine::open(self.device.clone(), self.folder.clone())))
    }

    fn folder(&self, name: &str) -> Arc<dyn Volume> {
        Arc::new(Self { device: self.device.clone(), folder: format!("{}/{name}", self.folder) })
    }
}
