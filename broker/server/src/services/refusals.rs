//! Finding the messages of a batch that their topic does not take, for their times, their data or a quota.
//!
//! A batch may hold the messages of many callers. So these are named one by one, and the client sends the others again.

use std::{sync::Arc, time::Duration};

use millrace_api::{
    Batch, Error, ErrorKind, Format, Result, TIMES, TopicId, limits,
    proto::{admin::TopicConfig, broker::CheckRequest},
};
use millrace_core::{catalog::Catalog, partition::Step, publish::Timed};
use tokio::time::timeout;

use super::room;
use crate::{partition::Partitions, schemas::Findings};

const WAIT_FOR_CATALOG: Duration = Duration::from_secs(1);
/// A larger batch is checked on a thread that may take long.
const BRIEF_BYTES: usize = 16 << 10;

/// What a topic asks of messages, as a partition or the catalog knows it.
pub struct Demands<'a> {
    pub id: TopicId,
    pub config: &'a TopicConfig,
    pub format: Format,
    pub schemas_step: Step,
}

impl Demands<'_> {
    /// The messages that are refused for their delay or expiry. With `has_room`, the delayed messages that the topic
    /// already holds do not count against its limit.
    pub fn check_times(
        &self,
        partitions: &Partitions,
        timed: &Timed,
        has_room: bool,
    ) -> Result<Vec<(u32, Error)>> {
        if timed.indexes.is_empty() {
            return Ok(Vec::new());
        }
        if let Err(error) = partitions.catalog.stored_format().permit(TIMES) {
            return Ok(timed.indexes.iter().map(|index| (*index, error.clone())).collect());
        }
        if self.format < TIMES.format {
            return Err(
                ErrorKind::Unavailable.because("the partition has yet to hear that the upgrade is finalized")
            );
        }
        if timed.due.is_empty() {
            return Ok(Vec::new());
        }
        let unsure =
            || ErrorKind::Unavailable.because("the broker has yet to agree on the time with most others");
        let held = if has_room || self.config.max_bytes.is_none() {
            0
        } else {
            room::delayed_bytes(partitions, self.id)
        };
        Ok(timed.refusals(self.config, held, partitions.clock.sure_time().ok_or_else(unsure)?))
    }

    pub async fn check_data(&self, partitions: &Partitions, batch: &Batch) -> Result<Findings> {
        if self.schemas_step == Step(0) && !self.config.refuse_unknown_types {
            return Ok(Findings::default());
        }
        let catalog = self.catalog(partitions).await?;
        let topic = catalog.topic_by_id(self.id).ok_or_else(gone)?;
        let (schemas, store) = (partitions.schemas.of(&catalog, topic), partitions.catalog.store());
        store
            .work_briefly_if(batch.size() <= BRIEF_BYTES, || schemas.check(&topic.name, self.config, batch))
            .await
    }

    /// This node's copy of the catalog, once it has the schemas that are in force. It may lag, since `apply` waits only
    /// for the partitions.
    async fn catalog(&self, partitions: &Partitions) -> Result<Arc<Catalog>> {
        let has_them = |catalog: &Arc<Catalog>| {
            catalog.topic_by_id(self.id).is_none_or(|topic| topic.schemas_step >= self.schemas_step)
        };
        let mut catalogs = partitions.catalog.watch();
        let current = timeout(WAIT_FOR_CATALOG, catalogs.wait_for(has_them)).await;
        let current = current.ok().and_then(Result::ok).map(|catalog| catalog.clone());
        current.ok_or_else(|| {
            ErrorKind::Unavailable.because("the broker has yet to hear of the topic's schemas")
        })
    }
}

/// What the partitions would refuse of a batch, by this node's copy of the catalog.
pub async fn foresee(partitions: &Partitions, request: CheckRequest) -> Result<Vec<(u32, Error)>> {
    let (catalog, batch) =
        (partitions.catalog.current(), Batch { attributes: request.attributes, data: request.data });
    let topic = catalog.topic_by_id(TopicId(request.topic)).ok_or_else(gone)?;
    let demands = Demands {
        id: topic.id,
        config: &topic.config,
        format: catalog.format,
        schemas_step: topic.schemas_step,
    };
    if Batch::rows(&batch.attributes).nth(limits::REQUEST_MESSAGES).is_some() {
        return Err(Error::invalid("give up to 10000 messages"));
    }
    let mut refused = partitions.quotas.refusals((topic.id, &topic.config), &batch.attributes, &[]);
    // Only a partition can tell a duplicate, which needs no room.
    if refused.is_empty() && !request.quotas_only {
        refused =
            demands.check_times(partitions, &Timed::of(&batch)?, topic.config.deduplication_window_ms > 0)?;
    }
    if refused.is_empty() && !request.quotas_only {
        refused = demands.check_data(partitions, &batch).await?.refused;
    }
    partitions.counters.count_refusals(topic.id, &refused, 0);
    Ok(refused)
}

fn gone() -> Error {
    ErrorKind::Moved.because("this broker does not know the topic")
}
