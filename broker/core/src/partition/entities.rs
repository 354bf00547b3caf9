//! Entity streams: each key's last version, and the offsets of its messages.

use std::ops::ControlFlow;

use millrace_api::{Offset, Owner};

use super::{Log, keys};
use crate::{
    codec,
    tables::{Key, StorageError, Table},
};

impl Log<'_> {
    /// The key's last version, or 0 for a key that has no message.
    pub fn version(&self, owner: Owner<'_>) -> Result<u64, StorageError> {
        Ok(self.0.load(&keys::version(owner))?.unwrap_or(0))
    }

    /// Up to `limit` of the key's offsets from `from` on, leaving out the versions below `from_version`.
    pub fn offsets_of(
        &self,
        owner: Owner<'_>,
        from: Offset,
        from_version: u64,
        limit: usize,
    ) -> Result<Vec<Offset>, StorageError> {
        let (stream, mut offsets) = (keys::stream(owner), Vec::new());
        self.0.scan(Table::State, &stream, &stream.clone().number(from.0), &mut |key, version| {
            if offsets.len() == limit {
                return Ok(ControlFlow::Break(()));
            }
            if codec::decode::<u64>(version)? >= from_version {
                offsets.push(Offset(Key::last_number(key)?));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(offsets)
    }
}
