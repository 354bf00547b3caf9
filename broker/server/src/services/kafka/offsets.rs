//! Committing and fetching a classic group's offsets.

use std::sync::Arc;

use futures::future::try_join_all;
use millrace_api::{
    Caller, Error, ErrorKind, Name, Offset, Result, Right, TopicId,
    proto::kafka::{
        self as proto, CommitOffsetsRequest, CommitOffsetsResponse, FetchOffsetsRequest, FetchOffsetsResponse,
    },
};
use millrace_core::{
    catalog::{Object, Subscription},
    partition::{Command, Committed, Generation, OffsetChange, Outcome},
};

use super::{KafkaService, check_is_program, gone, groups::check_classic};

/// As in Kafka.
const METADATA_BYTES: usize = 4096;

impl KafkaService {
    pub(super) async fn commit(
        &self,
        caller: &Caller,
        group: &Name,
        request: CommitOffsetsRequest,
    ) -> Result<CommitOffsetsResponse> {
        check_is_program(caller, "commit offsets")?;
        let subscription =
            self.subscription_on(caller, group, request.topic, [Right::Consume, Right::Read]).await?;
        subscription.iter().try_for_each(|subscription| check_classic(subscription))?;
        if request.offsets.iter().any(|committed| committed.metadata.len() > METADATA_BYTES) {
            return Err(ErrorKind::TooLarge
                .because(format!("an offset's metadata may have up to {METADATA_BYTES} bytes")));
        }
        let replicas =
            self.replicas(request.topic, request.offsets.iter().map(|committed| committed.partition))?;
        let (declared, forget) =
            (subscription.map(|subscription| (subscription.id, Generation(request.seeks))), request.forget);
        let commits = replicas.into_iter().zip(request.offsets).map(
            |(replica, proto::Committed { offset, metadata, .. })| async move {
                let committer = replica.committer(group.to_string(), declared)?;
                let change = match offset {
                    Some(offset) => OffsetChange::Commit(Committed { offset: Offset(offset), metadata }),
                    // Most partitions have never heard of the group.
                    None if declared.is_some() || replica.committed(&committer).await?.is_none() => {
                        return Ok(Outcome::Counted(0));
                    }
                    None if forget => OffsetChange::Forget,
                    None => OffsetChange::Touch,
                };
                replica.propose(Command::GroupOffset((committer, change).into())).await
            },
        );
        let outcomes = try_join_all(Vec::from_iter(commits)).await?;
        let known = outcomes.iter().filter(|outcome| **outcome == Outcome::Counted(1)).count() as u32;
        Ok(CommitOffsetsResponse { is_fenced: outcomes.contains(&Outcome::TurnedAway), known })
    }

    pub(super) async fn committed(
        &self,
        caller: &Caller,
        group: &Name,
        request: &FetchOffsetsRequest,
    ) -> Result<FetchOffsetsResponse> {
        // A copy of the catalog that lacks the subscription, or its last seek, would give an old offset.
        self.partitions.catalog.sync().await?;
        let rights = [Right::DescribeSubscription, Right::DescribeTopic];
        let subscription = self.subscription_on(caller, group, request.topic, rights).await?;
        if subscription.as_ref().is_some_and(|subscription| !subscription.seeks.is_empty()) {
            return Err(ErrorKind::Unavailable.because("the subscription is seeking"));
        }
        let declared = subscription.map(|subscription| (subscription.id, subscription.generation));
        let replicas = self.replicas(request.topic, request.partitions.iter().copied())?;
        let lookups = replicas.into_iter().map(|replica| async move {
            let committed = replica.committed(&replica.committer(group.to_string(), declared)?).await?;
            let (offset, metadata) =
                committed.map(|committed| (committed.offset.0, committed.metadata)).unzip();
            Result::<_>::Ok(proto::Committed {
                partition: replica.group().partition.0,
                offset,
                metadata: metadata.unwrap_or_default(),
            })
        });
        Ok(FetchOffsetsResponse { offsets: try_join_all(Vec::from_iter(lookups)).await? })
    }

    /// The subscription that stands for `group` on `topic`, if there is one. The caller needs the right `declared` on
    /// that subscription, or the right `undeclared` on the topic if there is none.
    async fn subscription_on(
        &self,
        caller: &Caller,
        group: &Name,
        topic: u64,
        [declared, undeclared]: [Right; 2],
    ) -> Result<Option<Arc<Subscription>>> {
        let (catalog, topic) = (self.partitions.catalog.current(), TopicId(topic));
        if let Some(subscription) = catalog.subscriptions_of_kafka_group(group).find(|one| one.topic == topic)
        {
            self.access.authorize(caller, declared, Object::Subscription(subscription.id)).await?;
            return Ok(Some(subscription.clone()));
        }
        self.access.authorize(caller, undeclared, Object::Topic(topic)).await?;
        let topic = catalog.topic_by_id(topic).ok_or_else(gone)?;
        if topic.config.is_queue() {
            return Err(Error::invalid(format!(
                "topic {} is a Queue, so the Kafka group {:?} needs a Partitioned Subscription",
                topic.name,
                millrace_api::excerpt(&group.name)
            )));
        }
        Ok(None)
    }
}
