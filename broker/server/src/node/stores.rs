//! A node's two stores: one for everything, and one for erasure keys, which can be rewritten on its own.

use std::sync::{Arc, OnceLock};

use millrace_format::{GroupId, StorageError};
use millrace_storage::{Store, Volume, WITNESS_FILE, blocking};

use crate::options::Options;

const KEYS_FOLDER: &str = "keys";
/// A row of the main store that says the store of keys has been made.
const HAS_KEYS: &[u8] = b"vault";

pub struct Stores {
    pub main: Store,
    /// The store of erasure keys. Opened only once this node has had a replica of the keys' group.
    keys: OnceLock<Store>,
    volume: Arc<dyn Volume>,
    memory: u64,
    has_peers: bool,
}

impl Stores {
    pub async fn open(volume: Arc<dyn Volume>, options: &Options) -> Result<Self, StorageError> {
        let (memory, has_peers, opened) = (options.memory, !options.peer_address.is_empty(), volume.clone());
        let main = blocking(move || Store::open(opened, memory)).await?;
        let stores = Self { main, keys: OnceLock::new(), volume, memory, has_peers };
        stores.check_whole(&stores.main, "").map(|()| stores)
    }

    pub fn keys(&self) -> Option<&Store> {
        self.keys.get()
    }

    /// The main store, and the store of keys if it is open.
    pub fn all(&self) -> impl Iterator<Item = &Store> {
        [&self.main].into_iter().chain(self.keys())
    }

    /// Opens the store of keys, if this node has had one.
    pub async fn reopen_keys(&self) -> Result<(), StorageError> {
        if self.main.load::<()>(HAS_KEYS)?.is_none() {
            return Ok(());
        }
        // With an empty store in its place, the replica could vote a second time under the same id.
        if !self.volume.folder(KEYS_FOLDER).has_store() {
            return Err(StorageError::Damaged(format!(
                "the store of erasure keys in {KEYS_FOLDER}/ is missing"
            )));
        }
        self.of(GroupId::KEY_STORE).await.map(drop)
    }

    /// The store that holds `group`. The store of keys is created on first use, so calls for its
    /// group must not overlap.
    pub async fn of(&self, group: GroupId) -> Result<Store, StorageError> {
        if group != GroupId::KEY_STORE {
            return Ok(self.main.clone());
        }
        if let Some(store) = self.keys() {
            return Ok(store.clone());
        }
        let (main, folder, memory) = (self.main.clone(), self.volume.folder(KEYS_FOLDER), self.memory / 4);
        let store = blocking(move || main.open_keys(folder, memory)).await?;
        self.check_whole(&store, &format!("{KEYS_FOLDER}/"))?;
        self.main.save(HAS_KEYS, &()).await?;
        Ok(self.keys.get_or_init(|| store).clone())
    }

    /// Fails if `store` has lost synced writes and the node has no peers to restore them from. `folder` is the store's
    /// path within the volume, for the error message.
    fn check_whole(&self, store: &Store, folder: &str) -> Result<(), StorageError> {
        match store.shortfall() {
            Some(shortfall) if !self.has_peers => Err(StorageError::Foreign(format!(
                "{shortfall}, so messages that were confirmed then may be missing. Restore the directory from a \
             backup, or delete {folder}{WITNESS_FILE} from it to go on without them"
            ))),
            Some(shortfall) => {
                tracing::warn!(
                    "{shortfall}. This broker does not vote until the others have brought it up to date"
                );
                Ok(())
            }
            None => Ok(()),
        }
    }
}
