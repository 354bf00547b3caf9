//! A partition's leader corrects what a clock that was ahead has left: stamps and retries in the future.

use std::time::Duration;

use millrace_api::{Format, Result, Time};
use millrace_core::{
    clock::SLACK,
    partition::{Command, Log},
};

use super::PartitionReplica;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Runs until it is dropped.
pub async fn correct(replica: &PartitionReplica) {
    let ceilings = replica.tables.store.work(|| Log(&replica.tables).ceilings()).await;
    let (corrected, mut mended) = (ceilings.map(|ceilings| ceilings.highest).unwrap_or_default(), Time(0));
    loop {
        // It fails only when the leadership ends.
        let _ = round(replica, corrected, &mut mended).await;
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// An earlier leader has `corrected` stamps up to that time. This one has `mended` the retries up to that one.
async fn round(replica: &PartitionReplica, corrected: Time, mended: &mut Time) -> Result<()> {
    let (clock, now) = (replica.clock(), replica.now());
    let rewinds = replica.as_leader(|partition, leader, _| {
        let ahead = partition.last_stored_at().max(corrected).max(clock.highest());
        if ahead > (now.wall + SLACK).max(*mended) {
            *mended = ahead;
            leader.schedule.mend_retries(partition, ahead, now);
            replica.machine.news.notify_waiters();
        }
        partition.format() >= Format::V2 && partition.last_stored_at() > now.wall + SLACK
    })?;
    // A time that is wrongly behind would make every message look old.
    if rewinds && clock.is_agreed() {
        tracing::warn!("{} has stamps in the future, and takes its messages as stored now", replica.group());
        replica.propose(Command::Rewind(())).await?;
    }
    Ok(())
}
