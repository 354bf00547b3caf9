//! A partition's leader corrects the timestamps and retry times that a fast clock has left in the future.

use std::time::Duration;

use millrace_api::{Format, Result, Time};
use millrace_core::{
    clock::SLACK,
    partition::{Command, Log},
};

use super::PartitionReplica;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Looks for times in the future once every `LOOK_EVERY`, and corrects them. Never returns.
pub async fn correct(replica: &PartitionReplica) {
    let ceilings = replica.tables.store.work(|| Log(&replica.tables).ceilings()).await;
    let (corrected, mut mended) = (ceilings.map(|ceilings| ceilings.highest).unwrap_or_default(), Time(0));
    loop {
        let this_round = replica.begin_round();
        // A round fails only when the leadership ends.
        let _ = Box::pin(round(replica, corrected, &mut mended)).await;
        this_round.pause(LOOK_EVERY, LOOK_EVERY).await;
    }
}

/// Corrects future retries and timestamps once. `corrected` is the latest timestamp that an earlier leader corrected,
/// and `mended` the time up to which this leader has corrected retries.
async fn round(replica: &PartitionReplica, corrected: Time, mended: &mut Time) -> Result<()> {
    let (clock, now) = (replica.clock(), replica.now());
    let rewinds = replica.as_leader(|partition, leader, _| {
        let ahead = partition.last_stored_at().max(corrected).max(clock.highest());
        if ahead > (now.wall + SLACK).max(*mended) {
            *mended = ahead;
            leader.schedule.mend_retries(partition, ahead, now);
            replica.news().notify_waiters();
        }
        partition.format() >= Format::V2 && partition.last_stored_at() > now.wall + SLACK
    })?;
    // Rewind only by an agreed time: a clock that is wrongly behind would make every message look old.
    if rewinds && clock.is_agreed() {
        tracing::warn!("{} has stamps in the future, and takes its messages as stored now", replica.group());
        replica.propose(Command::Rewind(())).await?;
    }
    Ok(())
}
