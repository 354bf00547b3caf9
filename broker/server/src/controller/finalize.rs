//! Finalizing an upgrade: raising the cluster's format, on command or when its time has come.
//!
//! The point of no return is the moment at which the catalog's leader stores the `Finalize` entry, since that
//! raises its directory's format. If the entry is then lost with its leader, the format still spreads from
//! every node that has it: by greetings, and by [`Finalizer::spread_format`].

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{join_all, try_join_all};
use millrace_api::{ErrorKind, FinalizeAfter, Format, Result, proto::admin::FinalizeResponse};
use millrace_core::catalog::{self, Command, Present};
use millrace_format::StorageError;
use millrace_storage::Store;
use tokio::time::{sleep, timeout};

use crate::{
    catalog::CatalogReplica,
    options::Options,
    protocol::{Report, Request},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const WAIT_FOR_PARTITIONS: Duration = Duration::from_secs(4);
/// A restart loses at most this much of the time that the node has run.
const SAVE_EVERY: Duration = Duration::from_secs(10);
const RUN_TIME: &[u8] = b"run time";

pub struct Finalizer {
    catalog: Arc<CatalogReplica>,
    after: FinalizeAfter,
    /// Names this node in errors.
    address: String,
    run_time: RunTime,
}

/// How long this node has run its release, summed over restarts. Monotonic, so no wall clock can hasten finalizing.
struct RunTime {
    earlier: Duration,
    started: Instant,
}

impl RunTime {
    /// `last_registered` is the newest format of the release under which the node last registered. The run time
    /// restarts from zero if that was an older release.
    async fn load(store: &Store, last_registered: Option<Format>) -> Result<Self, StorageError> {
        let mut time = Self { earlier: Duration::ZERO, started: Instant::now() };
        match store.load(RUN_TIME)? {
            Some(saved) if last_registered == Some(Format::NEWEST) => time.earlier = saved,
            Some(_) => time.save(store).await?,
            None => {}
        }
        Ok(time)
    }

    fn get(&self) -> Duration {
        self.earlier + self.started.elapsed()
    }

    async fn save(&self, store: &Store) -> Result<(), StorageError> {
        store.save(RUN_TIME, &self.get()).await
    }
}

impl Finalizer {
    /// To be called before the node registers under this release.
    pub async fn load(catalog: Arc<CatalogReplica>, options: &Options) -> Result<Self, StorageError> {
        let last_registered =
            catalog.current().nodes.get(&catalog.peers.own).map(|record| Format(record.format));
        let run_time = RunTime::load(catalog.store(), last_registered).await?;
        Ok(Self { catalog, after: options.finalize_after, address: options.address.clone(), run_time })
    }

    /// Raises the cluster to the newest format. Only the catalog's leader may. Succeeds once every broker has raised
    /// its directory's format, so that an older release can no longer open it.
    pub async fn finalize(&self) -> Result<FinalizeResponse> {
        self.catalog.raft.confirm_leadership().await?;
        let raised = self.catalog.stored_format() < Format::NEWEST;
        if raised {
            self.catalog.current().check_finalize(Format::NEWEST, &self.present().await)?;
        }
        if self.catalog.current().format < Format::NEWEST {
            self.catalog.propose(Command::Finalize(Format::NEWEST)).await?;
        }
        let confirm = async |node: Arc<catalog::Node>| {
            self.catalog.peers.ask::<()>(node.id, Request::RaiseFormat(Format::NEWEST)).await.map_err(|_| {
                ErrorKind::Pending.because(format!(
                    "the cluster is finalized, but the broker {} has not confirmed it: do not roll that one back",
                    node.address
                ))
            })
        };
        let catalog = self.catalog.current();
        let members = catalog.nodes.values().filter(|node| node.state.is_member()).cloned();
        try_join_all(members.map(confirm).collect::<Vec<_>>()).await?;
        // Partitions learn the format with their next step. A leaderless partition learns it once it has a leader.
        let mut catalogs = self.catalog.watch();
        let stepped =
            catalogs.wait_for(|catalog| catalog.topics.values().all(|topic| topic.confirmed >= topic.step));
        let _ = timeout(WAIT_FOR_PARTITIONS, stepped).await;
        Ok(FinalizeResponse { format: Format::NEWEST.0.into(), raised })
    }

    /// A duty of the catalog's leader: finalizes once every broker's `--finalize-after` has passed. Returns once the
    /// cluster is at the newest format.
    pub async fn finalize_when_due(&self) {
        let mut last_obstacle = None;
        while self.catalog.stored_format() < Format::NEWEST {
            sleep(LOOK_EVERY).await;
            if self.check_due(Format::NEWEST).is_ok()
                && let Err(error) = self.finalize_if_all_are_due().await
                && last_obstacle.replace(error.clone()).as_ref() != Some(&error)
            {
                tracing::info!(cause = error.message, "finalizing has to wait");
            }
        }
    }

    pub fn check_due(&self, format: Format) -> Result<()> {
        let cause = match self.after {
            _ if format > Format::NEWEST => "runs an older release",
            FinalizeAfter::Never => "has --finalize-after never",
            FinalizeAfter::Time(time) if self.run_time.get() < time => "has not run for its --finalize-after",
            FinalizeAfter::Time(_) => return Ok(()),
        };
        Err(ErrorKind::Conflict.because(format!("the broker {} {cause}", self.address)))
    }

    pub async fn count_run_time(&self) -> Result<(), StorageError> {
        let mut saves = tokio::time::interval(SAVE_EVERY);
        saves.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while self.catalog.stored_format() < Format::NEWEST {
            self.run_time.save(self.catalog.store()).await?;
            saves.tick().await;
        }
        Ok(())
    }

    /// Once this node's store has the newest format, has the catalog record that format, which brings it to every node.
    pub async fn spread_format(&self) -> Result<(), StorageError> {
        self.catalog.store().format().exceeds(Format(Format::NEWEST.0 - 1)).await;
        loop {
            // Usually the entry that raised the format is about to be applied, and nothing needs proposing.
            sleep(LOOK_EVERY).await;
            if self.catalog.current().format >= Format::NEWEST {
                return Ok(());
            }
            if let Err(error) = self.catalog.submit(Command::Finalize(Format::NEWEST), true).await {
                tracing::debug!(%error, "recording the format has to wait");
            }
        }
    }

    async fn finalize_if_all_are_due(&self) -> Result<()> {
        let present = self.present().await;
        self.catalog.current().check_finalize(Format::NEWEST, &present)?;
        let ask = |broker: &Present| {
            self.catalog.peers.ask::<()>(broker.id, Request::IsDueToFinalize(Format::NEWEST))
        };
        try_join_all(present.iter().map(ask).collect::<Vec<_>>()).await?;
        self.finalize().await.map(drop)
    }

    /// The brokers that answer now. Stopping brokers are left out, since they may come back with any release.
    async fn present(&self) -> Vec<Present> {
        let ask = async |id| {
            let answer =
                timeout(ANSWER_WITHIN, self.catalog.peers.ask(id, Request::Report { seen: 0 })).await;
            let report: Report = answer.ok()?.ok()?;
            let release = self.catalog.peers.release(id).filter(|_| !report.stopping)?;
            Some(Present { id, address: report.address, release: release.version, newest: release.newest })
        };
        let answers = join_all(self.catalog.peers.reports().0.into_keys().map(ask).collect::<Vec<_>>()).await;
        answers.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn run_time_adds_up_over_restarts_and_begins_again_after_a_rollback() {
        let (dir, hour) = (tempfile::tempdir().unwrap(), Duration::from_secs(3600));
        let store = Store::open(Arc::new(millrace_storage::Directory(dir.path().into())), 64 << 20).unwrap();
        RunTime { earlier: hour, started: Instant::now() }.save(&store).await.unwrap();
        let after_start = async |registered| RunTime::load(&store, Some(registered)).await.unwrap().get();
        assert!(after_start(Format::NEWEST).await >= hour);
        assert!(after_start(Format::V1).await < hour);
        assert!(after_start(Format::NEWEST).await < hour);
    }
}
