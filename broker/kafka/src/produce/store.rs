//! Storing one batch once, in the partitions that its records belong to.
//!
//! Each partition remembers which of the batch's records it has. Under the same routes a retry is divided in the same
//! way, and each part is known again. Under other routes, the partitions are first asked what they have.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use millrace_api::{
    Batch, BatchBuilder, Error, ErrorKind, Owner, PartitionId, Result,
    kafka::RecordSet,
    proto::{
        broker::{AppendRequest, AppendResponse, CheckRequest, Refusal},
        kafka::FindStoredRequest,
    },
};
use millrace_client::kafka::{Cluster, Retry, TopicView};
use tokio::time::{Instant, sleep_until};

use crate::{records::Messages, session::topics::Topic};

/// One batch of a producer, unpacked and ready to be stored.
pub struct Shipment {
    pub topic: Arc<Topic>,
    /// The partition that the producer sent it to.
    pub chosen: u32,
    pub messages: Messages,
    pub stream: Bytes,
    pub sequence: u32,
    /// The routes' epoch when the batch arrived. While it is queued, its producer may store it by another connection,
    /// under those routes.
    pub epoch: u64,
}

/// The records that go to one partition.
struct Part {
    partition: u32,
    records: RecordSet,
    batch: Batch,
}

/// What the tries so far have shown.
#[derive(Default)]
struct Progress {
    stored: RecordSet,
    /// The epoch of the routes by which parts have last been sent.
    sent_by: Option<u64>,
    /// A partition may have records that `stored` lacks, and that would now go elsewhere.
    must_ask: bool,
}

impl Shipment {
    /// Tries until `deadline`. A batch `may_be_repeat` if it may have been sent before.
    pub async fn store(&self, may_be_repeat: bool, deadline: Instant) -> Result<Option<u64>> {
        let (cached, mut progress, mut retry) = (self.topic.cached(), Progress::default(), Retry::patient());
        // An earlier try may have gone by later routes than this listener knows.
        let mut view = if may_be_repeat { cached.refresh().await } else { cached.get().await };
        loop {
            let attempt = async {
                let view = view?;
                self.topic.check(&view)?;
                progress.must_ask |= progress.sent_by.unwrap_or(self.epoch) != view.routes.epoch
                    || (progress.sent_by.is_none() && may_be_repeat && view.was_rerouted);
                self.attempt(&cached.cluster, &view, &mut progress).await
            };
            let error = match attempt.await {
                Err(error) if error.kind.is_transient() || error.kind == ErrorKind::OverQuota => error,
                outcome => return outcome,
            };
            if Instant::now() >= deadline {
                return Err(error);
            }
            let pause = error.retry_after.unwrap_or_else(|| retry.next_pause());
            sleep_until(deadline.min(Instant::now() + pause)).await;
            view = cached.refresh().await;
        }
    }

    async fn attempt(
        &self,
        cluster: &Cluster,
        view: &TopicView,
        progress: &mut Progress,
    ) -> Result<Option<u64>> {
        if progress.must_ask {
            progress.stored.add(&self.find_stored(cluster, view).await?);
            progress.must_ask = false;
        }
        let parts = self.divide(view, &progress.stored)?;
        let is_whole = progress.stored.is_empty() && parts.len() == 1 && parts[0].partition == self.chosen;
        let is_checked = parts.len() > 1 && (view.checks_data || view.has_quotas || self.messages.has_times);
        if is_checked && progress.stored.is_empty() {
            self.check_whole_batch(cluster, view, parts[0].partition).await?;
        }
        progress.sent_by = Some(view.routes.epoch);
        let answers =
            join_all(Vec::from_iter(parts.iter().map(|part| self.append(cluster, view, part, is_checked))))
                .await;
        let mut outcome = Ok(None);
        for (part, answer) in parts.iter().zip(answers) {
            match answer {
                Ok(AppendResponse { first_offset: Some(first), notes, .. }) => {
                    progress.stored.add(&part.records);
                    let is_in_one_piece =
                        notes.iter().all(|note| !note.duplicate && note.deliver_at_ms.is_none());
                    outcome = outcome.map(|_| (is_whole && is_in_one_piece).then_some(first));
                }
                Ok(AppendResponse { mut refusals, .. }) if !refusals.is_empty() => {
                    let mut indexes = (0..self.messages.count).filter(|index| part.records.contains(*index));
                    let refusal = refusals.swap_remove(0);
                    outcome = Err(refused(indexes.nth(refusal.index as usize).unwrap_or(0), refusal));
                }
                Ok(_) => {
                    progress.must_ask = true;
                    outcome = outcome.and(Err(ErrorKind::Moved.because("the topic's routes have changed")));
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// Groups the records that are not `stored` by partition. Fails while some record's key is moving to another.
    fn divide(&self, view: &TopicView, stored: &RecordSet) -> Result<Vec<Part>> {
        let (batch, routes, chosen) = (&self.messages.batch, &view.routes, PartitionId(self.chosen));
        let route = |owner: Owner<'_>| match owner {
            _ if routes.by_client => routes.allows(owner, chosen).then_some(chosen),
            Owner { tenant: "", key: None } => routes.route_again(owner, chosen, self.chosen.into()),
            _ => routes.route(owner, self.chosen.into()),
        };
        let sole = if routes.by_client { route(Owner::new(None, None)) } else { routes.sole_partition() };
        if let Some(PartitionId(partition)) = sole.filter(|_| stored.is_empty()) {
            return Ok(vec![Part {
                partition,
                records: RecordSet::first(self.messages.count),
                batch: batch.clone(),
            }]);
        }
        let mut parts = BTreeMap::<_, (RecordSet, BatchBuilder)>::new();
        for (index, row) in
            Batch::rows(&batch.attributes).enumerate().filter(|(index, _)| !stored.contains(*index))
        {
            let partition = route(view.config.routed_as(row.attributes));
            let (records, part) = parts
                .entry(
                    partition
                        .ok_or_else(|| ErrorKind::Unavailable.because("the topic's routes are changing"))?,
                )
                .or_default();
            records.insert(index);
            part.push_parts(row.attributes.encoded(), &batch.data[row.data]);
        }
        Ok(parts
            .into_iter()
            .map(|(partition, (records, part))| Part { partition: partition.0, records, batch: part.build() })
            .collect())
    }

    async fn append(
        &self,
        cluster: &Cluster,
        view: &TopicView,
        part: &Part,
        is_checked: bool,
    ) -> Result<AppendResponse> {
        let request = AppendRequest {
            topic: view.id,
            partition: part.partition,
            epoch: view.routes.epoch,
            producer: self.stream.clone(),
            sequence: self.sequence.into(),
            attributes: part.batch.attributes.clone(),
            data: part.batch.data.clone(),
            expectations: Vec::new(),
            takes_refusals: true,
            checked: if is_checked { (0..part.records.len() as u32).collect() } else { Vec::new() },
            records: part.records.0.clone().into(),
        };
        cluster
            .call(view.leader(part.partition), Duration::ZERO, |to| async {
                to.broker().append(request).await
            })
            .await
    }

    /// Has the leader of the partition `at` check all records before any part is sent. Otherwise one partition could
    /// refuse its part while others store theirs, and the producer would hear that nothing was stored.
    async fn check_whole_batch(&self, cluster: &Cluster, view: &TopicView, at: u32) -> Result<()> {
        let Batch { attributes, data } = self.messages.batch.clone();
        let quotas_only = !view.checks_data && !self.messages.has_times;
        let request = CheckRequest {
            topic: view.id,
            attributes,
            data: if quotas_only { Bytes::new() } else { data },
            quotas_only,
        };
        let mut answer = cluster
            .call(view.leader(at), Duration::ZERO, |to| async { to.broker().check(request).await })
            .await?;
        answer.refusals.pop().map_or(Ok(()), |refusal| Err(refused(refusal.index as usize, refusal)))
    }

    async fn find_stored(&self, cluster: &Cluster, view: &TopicView) -> Result<RecordSet> {
        let mut calls = Vec::new();
        for (leader, partitions) in view.by_leader(view.partitions()) {
            let (producer, sequence) = (self.stream.clone(), self.sequence.into());
            let request = FindStoredRequest {
                topic: view.id,
                partitions,
                epoch: view.routes.epoch,
                producer,
                sequence,
            };
            calls.push(
                cluster.call(leader, Duration::ZERO, |to| async { to.kafka().find_stored(request).await }),
            );
        }
        let mut stored = RecordSet::default();
        try_join_all(calls).await?.into_iter().for_each(|found| stored.add(&RecordSet(found.records.into())));
        Ok(stored)
    }
}

fn refused(index: usize, refusal: Refusal) -> Error {
    Error::from(refusal).about(format_args!("record {index}"))
}
