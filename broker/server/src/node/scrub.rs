//! Taking dropped erasure keys out of this node's files.
//!
//! A key is in the key store's rows, and in the Raft entry that issued it. So the rows are flushed, the log is purged
//! up to the flushed entry, and then the keys' RocksDB is rewritten without the deleted data.

use std::{sync::Arc, time::Duration};

use millrace_core::partition::KeyStore;
use millrace_format::{GroupId, StorageError};
use millrace_replication::stored_replicas;
use millrace_storage::{Store, blocking};
use tokio::time::sleep;

use super::stores::Stores;
use crate::partition::Partitions;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const PURGED_WITHIN: Duration = Duration::from_secs(30);
const CACHE_IDLE_FOR: Duration = Duration::from_secs(120);

/// Scrubs the store of keys whenever keys have been dropped, and once after each start, since progress is not stored.
pub async fn keep_scrubbed(partitions: Arc<Partitions>, stores: Arc<Stores>) -> Result<(), StorageError> {
    let mut scrubbed = None;
    loop {
        sleep(LOOK_EVERY).await;
        partitions.keyring.drop_if_idle(CACHE_IDLE_FOR);
        let Some(store) = stores.keys() else { continue };
        if let Some(fault) = store.fault() {
            return Err(fault);
        }
        // Erasing this node's replica drops keys too, so the replica's id and the count of replicas are compared.
        let replica = partitions.get(GroupId::KEY_STORE).ok();
        let erasures = replica.as_ref().map(|replica| KeyStore(&replica.tables).erasures()).transpose()?;
        let state =
            Some((replica.as_ref().map(|replica| replica.raft.id), erasures, stored_replicas(store)?.len()));
        if state == scrubbed {
            continue;
        }
        on(store, Store::flush).await?;
        let flushed = replica.as_ref().map(|replica| replica.raft.flushed()).transpose()?.flatten();
        let purged = async {
            while replica.as_ref().is_some_and(|replica| replica.raft.purged() < flushed) {
                sleep(LOOK_EVERY / 10).await;
            }
        };
        if tokio::time::timeout(PURGED_WITHIN, purged).await.is_ok() {
            // An empty commit waits for the purge's write, which is queued before it.
            store.commit(Vec::new()).await?;
            if on(store, Store::rewrite).await? {
                scrubbed = state;
            }
        }
    }
}

async fn on<T: Send + 'static>(
    store: &Store,
    work: fn(&Store) -> Result<T, StorageError>,
) -> Result<T, StorageError> {
    let store = store.clone();
    blocking(move || work(&store)).await
}
