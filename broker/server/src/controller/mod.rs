//! The duties of the catalog's leader. They work from the catalog alone, so a new leader picks up where the last one
//! stopped.

mod finalize;
mod nodes;
mod seeks;
mod steps;
mod tidy;

pub use finalize::Finalizer;
use millrace_replication::Leadership;

use crate::catalog::CatalogReplica;

/// Runs all duties of the catalog's leader. The future is dropped when the leadership ends.
pub async fn lead(
    replica: &CatalogReplica,
    finalizer: &Finalizer,
    awaits_restore: bool,
    leadership: Leadership,
) {
    let _guard = replica.begin_leading(leadership);
    // A proposal that fails ends the leadership, and the next one tries again.
    let _ = replica.await_restore(awaits_restore).await;
    if replica.current().restores.is_awaited {
        tracing::warn!(
            "held for a restore: nothing is published or delivered until `millrace restore` has run"
        );
    }
    tokio::join!(
        steps::roll_out(replica),
        nodes::look_after(replica),
        seeks::carry_out(replica),
        tidy::keep_tidy(replica),
        finalizer.finalize_when_due(),
    );
}
