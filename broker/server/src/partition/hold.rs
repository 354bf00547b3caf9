//! Keeping all but publishes out of a partition's log for a moment, while a backup takes its cut.

use std::{sync::Arc, time::Duration};

use millrace_api::{ErrorKind, Result};
use millrace_core::partition::{Command, Step};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::PartitionReplica;

/// Keeps every command but appends from being proposed. It ends by itself, so that a backup which dies cannot stop
/// delivery.
pub struct Hold {
    until: Instant,
    released: CancellationToken,
}

impl Hold {
    pub fn new(longest: Duration) -> Arc<Self> {
        Arc::new(Self { until: Instant::now() + longest, released: CancellationToken::new() })
    }

    pub fn release(&self) {
        self.released.cancel();
    }

    fn is_on(&self) -> bool {
        !self.released.is_cancelled() && Instant::now() < self.until
    }
}

impl PartitionReplica {
    /// Fails unless this node leads, and the partition is at `step` of its topic.
    pub fn begin_hold(&self, hold: &Arc<Hold>, step: Step) -> Result<()> {
        self.as_leader(|_, leader, _| {
            leader.holds.retain(|earlier| earlier.is_on());
            leader.holds.push(hold.clone());
        })?;
        self.check_hold(hold, step)
    }

    /// Fails unless `hold` has been in force without a break since it began, and the partition is still at `step`.
    pub fn check_hold(&self, hold: &Arc<Hold>, step: Step) -> Result<()> {
        let is_known =
            self.as_leader(|_, leader, _| leader.holds.iter().any(|own| Arc::ptr_eq(own, hold)))?;
        let cause = if !is_known || !self.raft.is_leader() {
            "its leader has changed"
        } else if self.config()?.step != step {
            "its topic is being changed"
        } else if !hold.is_on() {
            "the brokers took too long to answer"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Unavailable.because(format!("{}: {cause}", self.group())))
    }

    pub(super) fn current_hold(&self) -> Option<Arc<Hold>> {
        self.as_leader(|_, leader, _| leader.holds.iter().find(|hold| hold.is_on()).cloned()).ok()?
    }

    /// Waits until `command` may be proposed.
    pub(super) async fn outwait_holds(&self, command: &Command) {
        if matches!(command, Command::Append(_) | Command::AppendAndLease(_)) {
            return;
        }
        while let Some(hold) = self.current_hold() {
            millrace_probes::RarePath::HeldForBackup.reached();
            let _ = Box::pin(timeout_at(hold.until, hold.released.cancelled())).await;
        }
    }
}
