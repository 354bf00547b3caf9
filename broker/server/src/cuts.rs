//! The cuts that backups have taken of the partitions that this node led.
//!
//! Every leader first holds its partitions. Only when all have, each pins its rows. So an ack that is in the cut was
//! sent before the last hold began, and whatever had been published by then is in the cut too. The same goes for all
//! else that one partition does after another, such as purging a dead letter that has been redriven.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use millrace_api::{Error, ErrorKind, Result};
use millrace_core::partition::Step;
use millrace_format::{GroupId, StorageError};
use millrace_storage::{Pinned, PinnedTables, Store};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::partition::{Hold, PartitionReplica};

/// The longest hold: this, and more for each partition of the cut, up to `EXPIRES_AFTER`.
const HOLD_FOR: Duration = Duration::from_secs(2);
const HOLD_PER_PARTITION: Duration = Duration::from_millis(1);
/// A cut is dropped once its backup has not renewed it for this long.
const EXPIRES_AFTER: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A further cut takes the place of the one that was renewed longest ago.
const MOST_CUTS: usize = 8;
const CONFIRMATIONS_AT_ONCE: usize = 128;

#[derive(Default)]
pub struct Cuts(Mutex<BTreeMap<u64, Cut>>);

struct Cut {
    renewed: Instant,
    hold: Arc<Hold>,
    /// The held partitions, each with the step that it must stay at. Empty once their rows are pinned.
    held: Vec<(Arc<PartitionReplica>, Step)>,
    pinned: Option<(Pinned, BTreeSet<GroupId>)>,
}

impl Cuts {
    /// `total` counts the cut's partitions on all nodes.
    pub fn hold(&self, id: u64, held: Vec<(Arc<PartitionReplica>, Step)>, total: u32) -> Result<()> {
        let hold = Hold::new((HOLD_FOR + HOLD_PER_PARTITION * total).min(EXPIRES_AFTER));
        let cut = Cut { renewed: Instant::now(), hold, held, pinned: None };
        cut.held.iter().try_for_each(|(replica, step)| replica.begin_hold(&cut.hold, *step))?;
        let mut cuts = self.0.lock();
        let stalest = cuts.iter().min_by_key(|(_, cut)| cut.renewed).map(|(id, _)| *id);
        stalest.filter(|_| cuts.len() >= MOST_CUTS).and_then(|id| cuts.remove(&id));
        cuts.insert(id, cut);
        Ok(())
    }

    /// Pins the rows of the held partitions and ends the hold. Returns the size of their messages.
    pub async fn pin(&self, id: u64, store: &Store) -> Result<u64> {
        let mut cut = self.0.lock().remove(&id).filter(|cut| cut.pinned.is_none()).ok_or_else(lost)?;
        let held = std::mem::take(&mut cut.held);
        // A deposed leader may lack publishes that its successor has confirmed.
        let confirmations = Vec::from_iter(held.iter().map(|(replica, _)| replica.raft.confirm_leadership()));
        stream::iter(confirmations).buffer_unordered(CONFIRMATIONS_AT_ONCE).try_collect::<Vec<_>>().await?;
        let rows = Pinned::new(store.clone());
        held.iter().try_for_each(|(replica, step)| replica.check_hold(&cut.hold, *step))?;
        cut.hold.release();
        cut.pinned = Some((rows, held.iter().map(|(replica, _)| replica.group()).collect()));
        cut.renewed = Instant::now();
        self.0.lock().insert(id, cut);
        Ok(held.iter().map(|(replica, _)| replica.stored_bytes()).sum())
    }

    pub fn renew(&self, id: u64) -> Result<()> {
        self.0.lock().get_mut(&id).map(|cut| cut.renewed = Instant::now()).ok_or_else(lost)
    }

    pub fn release(&self, id: u64) {
        self.0.lock().remove(&id);
    }

    pub fn rows(&self, id: u64, group: GroupId) -> Result<PinnedTables> {
        let cuts = self.0.lock();
        let pinned =
            cuts.get(&id).and_then(|cut| cut.pinned.as_ref()).filter(|(_, groups)| groups.contains(&group));
        pinned.map(|(rows, _)| rows.of(group)).ok_or_else(lost)
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Drops the cuts of backups that have died. Never returns.
    pub async fn expire(self: Arc<Self>) -> Result<(), StorageError> {
        loop {
            sleep(LOOK_EVERY).await;
            self.0.lock().retain(|_, cut| cut.renewed.elapsed() < EXPIRES_AFTER);
        }
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        self.hold.release();
    }
}

fn lost() -> Error {
    ErrorKind::Gone.because("the broker has restarted, or the backup has been silent for too long")
}
