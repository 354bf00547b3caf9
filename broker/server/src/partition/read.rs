//! Reading without a subscription, from the partitions that this node leads.

use std::{sync::Arc, time::Duration};

use millrace_api::{
    PartitionId, Result,
    proto::broker::{ReadResponse, position::At},
};
use millrace_core::{
    partition::Log,
    reader::{Query, Reader, Source, State, read_page},
};
use tokio::time::{Instant, timeout_at};

use super::PartitionReplica;

/// A replica as the source of a read, for as long as it leads.
pub(super) struct Led<'a>(pub &'a PartitionReplica);

/// Reads one page from the given positions. Waits for up to `wait` while there is nothing to read.
pub async fn read(
    from: &[(Arc<PartitionReplica>, At)],
    query: Query,
    wait: Duration,
) -> Result<ReadResponse> {
    let Some((first, _)) = from.first() else {
        return Ok(ReadResponse { caught_up: true, remaining: Some(0), ..Default::default() });
    };
    let config = first.config()?;
    for (replica, _) in from {
        replica.raft.confirm_leadership().await?;
    }
    let deadline = Instant::now() + wait;
    let mut readers: Vec<_> = from.iter().map(|(replica, at)| Reader::new(Led(replica), *at)).collect();
    loop {
        let changed = first.news().notified();
        let mut read = || read_page(&mut readers, &query, &config.topic);
        let page = match query.is_search() {
            true => first.search(read).await?,
            false => first.tables.store.read(|| Ok(read())).await??,
        };
        if !page.records.is_empty()
            || query.limit == 0
            || page.held_back.is_some()
            || Instant::now() >= deadline
            || (page.caught_up && timeout_at(deadline, changed).await.is_err())
        {
            return Ok(page);
        }
    }
}

impl Source for Led<'_> {
    fn id(&self) -> PartitionId {
        self.0.group().partition
    }

    fn log(&self) -> Log<'_> {
        Log(&self.0.tables)
    }

    fn look<T>(&self, look: impl FnOnce(State<'_>) -> T) -> Result<T> {
        self.0.as_leader(|partition, leader, end| look(State { partition, end, unmissed: &leader.unmissed }))
    }
}
