//! Backups in an object store. All copying is done here, as a client of the brokers, so they hold no credentials.
//!
//! ```text
//!  create ─▶ cut ─▶ brokers          restore ─▶ brokers          verify, prune
//!     │                                 ▲                             │
//!     ▼                                 │                             ▼
//!  manifest, pack, keys, lock ───────── the same ──────────────── the same
//!     │
//!     ▼
//!  place (the store) ─▶ seal (compression, checksums, encryption)
//! ```
//!
//! | Object | Holds |
//! |---|---|
//! | `CLUSTER/backups/ID` | A backup's manifest. It is written last, so a backup without one does not exist |
//! | `CLUSTER/topics/TOPIC/contents/ID` | The topic's records, and where each segment of its partitions lies |
//! | `CLUSTER/topics/TOPIC/packs/ID-NUMBER` | Segments, and a list of them. Later backups refer to these too |
//! | `CLUSTER/locks/…` | That a backup or a prune is under way |
//!
//! No object is ever changed, and no cluster refers to another's. Erasure keys have a place of their own: see `keys`.

mod brokers;
mod create;
mod cut;
mod error;
mod history;
mod keys;
mod lock;
mod manifest;
mod pack;
mod place;
mod progress;
mod prune;
mod restore;
mod seal;
mod staging;
mod verify;

pub use create::{Backup, create};
pub use error::{Error, Result};
pub use history::History;
pub use keys::KeyPlace;
pub use manifest::{Manifest, TopicEntry};
pub use place::Place;
pub use progress::Progress;
pub use prune::{Prune, Pruned, prune};
pub use restore::{Restore, Restored, Wanted, cancel_restores, restore};
pub use seal::Cipher;
pub use verify::{Fault, Verified, verify};
