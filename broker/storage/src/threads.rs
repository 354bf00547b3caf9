//! Where work that may wait for the disk runs.
//!
//! A broker has a multi-threaded runtime, which such work must not hold up. On a single-threaded one, as in the
//! simulation, the work stays on that thread, so that nothing but the runtime orders it.

use millrace_format::StorageError;
use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` on a thread that may block. It goes on if the caller is dropped.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StorageError> + Send + 'static,
) -> Result<T, StorageError> {
    let task = if has_threads() { tokio::task::spawn_blocking(work) } else { tokio::spawn(async { work() }) };
    task.await.unwrap_or_else(|error| Err(StorageError::Io(error.to_string())))
}

/// Runs work that is mostly quick without the two changes of thread that [`blocking`] costs. Other tasks move to
/// another thread meanwhile; the rest of the caller's own task waits.
pub fn in_place<T>(work: impl FnOnce() -> T) -> T {
    if has_threads() { tokio::task::block_in_place(work) } else { work() }
}

fn has_threads() -> bool {
    Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() != RuntimeFlavor::CurrentThread)
}
