//! What a BackupPlan does next. There is no I/O here.
//!
//! ```text
//!  Jobs, pods, Events ─▶ progress ─▶ planner ─▶ a Job to start, Jobs to remove, the status ─▶ metrics
//! ```
//!
//! A plan's Jobs are numbered, and its status has the number of the last one that ended. The next Job's
//! name follows from that number, so a repeated reconcile or a new leader starts no Job twice.

pub mod metrics;
pub mod planner;
pub mod progress;

use millrace_crds::RunTask;
use serde::{Deserialize, Serialize};

/// What a Job is for. The Job carries this in an annotation, since the spec may change while it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub number: u64,
    /// The plan's generation.
    pub generation: i64,
    /// The id of the restore. A backup has none.
    pub restore: Option<String>,
}

impl Run {
    pub fn task(&self) -> RunTask {
        if self.restore.is_some() { RunTask::Restore } else { RunTask::Backup }
    }
}
