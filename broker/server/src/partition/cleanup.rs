//! A partition's leader works off the cleanup queue: compaction, and the expiry of deduplication's identities.

use std::time::Duration;

use millrace_api::{Format, Result};
use millrace_core::partition::{Command, Cutoffs};
use millrace_storage::blocking;

use super::PartitionReplica;

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// The pause between rounds, per message of backlog. A subscription that loses messages to compaction scans its backlog
/// again, and the pause keeps those scans to a small share of the time.
const PAUSE_PER_MESSAGE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Runs cleanup rounds, with pauses that grow with the backlog. Never returns.
pub async fn keep_up(replica: &PartitionReplica) {
    loop {
        let this_round = replica.begin_round();
        let backlog = Box::pin(round(replica)).await.unwrap_or(0);
        let pause = PAUSE_PER_MESSAGE.mul_f64(backlog as f64).clamp(LOOK_EVERY, LONGEST_PAUSE);
        this_round.pause(pause, LOOK_EVERY).await;
    }
}

/// Proposes cleanups until nothing is due. Returns how many unsettled messages are likely to be scanned again.
async fn round(replica: &PartitionReplica) -> Result<u64> {
    let (config, start, mut backlog) = (replica.config()?, replica.now().wall, 0);
    let cutoffs = Cutoffs::new(&config.topic, |age| replica.cutoff(&config, age));
    let command = if config.format >= Format::V2 { Command::CleanUpUntil(cutoffs) } else { Command::CleanUp };
    loop {
        let (cleanup, tables, rules) = (
            replica.as_leader(|partition, _, _| partition.cleanup_queue())?,
            replica.tables.clone(),
            config.clone(),
        );
        let is_due = move || cleanup.is_due(&rules.topic, start, cutoffs, &tables);
        if cleanup.is_empty() || !blocking(is_due).await? {
            return Ok(backlog);
        }
        replica.propose(command.clone()).await?;
        backlog = replica.as_leader(|partition, _, end| {
            let all = config
                .subscriptions
                .keys()
                .filter(|_| config.topic.compaction)
                .filter_map(|id| partition.progress(*id));
            all.map(|progress| progress.unsettled_count(end)).sum()
        })?;
    }
}
