//! Ending and extending leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::{join, join_all};
use millrace_api::{
    Error, PartitionId, Receipt, Result, duration, limits,
    proto::broker::{Action, SettleRequest},
};

use super::Subscription;
use crate::{connection::Connection, retry::all_parts, view::SubscriptionView};

/// How a lease ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Verdict {
    /// The message is done.
    Ack,
    /// A failed attempt. Without a delay, the subscription's backoff applies.
    Nack { delay: Option<Duration>, reason: String },
    /// The message was not tried, so it costs no attempt. It is ready again after `delay`.
    Release { delay: Duration },
    /// The handler is busy: like `Release`, with the delay kept within `backoff` and `maxBackoff`.
    Postpone { delay: Duration },
    /// The message becomes a dead letter at once.
    Reject { reason: String },
}

impl Subscription {
    /// Ends leases with `verdict`. Returns the receipts that are stale, because their messages have gone out again.
    pub async fn settle(&self, receipts: &[Receipt], verdict: &Verdict) -> Result<Vec<Receipt>> {
        self.send_verdict(receipts, verdict, false).await
    }

    /// A `patient` ack may be answered some milliseconds later, which saves the broker a commit.
    pub(crate) async fn send_verdict(
        &self,
        receipts: &[Receipt],
        verdict: &Verdict,
        patient: bool,
    ) -> Result<Vec<Receipt>> {
        let config = &self.view.current().await?.config;
        let (action, delay_ms, reason) = match verdict {
            Verdict::Ack => (Action::Ack, None, ""),
            Verdict::Nack { delay, reason } => (Action::Nack, delay.map(duration::millis), reason.as_str()),
            Verdict::Release { delay } => (Action::Release, Some(duration::millis(*delay)), ""),
            Verdict::Postpone { delay } => (
                Action::Release,
                Some(duration::millis(*delay).max(config.backoff_ms).min(config.max_backoff_ms)),
                "",
            ),
            Verdict::Reject { reason } => (Action::Reject, None, reason.as_str()),
        };
        let reason = reason[..reason.floor_char_boundary(limits::REASON_BYTES)].to_owned();
        self.act(
            receipts,
            SettleRequest { action: action.into(), delay_ms, reason, patient, ..Default::default() },
        )
        .await
    }

    /// Extends each lease to one `ackDeadline` from now. Returns the receipts of the leases that had already ended.
    pub async fn extend(&self, receipts: &[Receipt]) -> Result<Vec<Receipt>> {
        self.act(receipts, SettleRequest { action: Action::Extend.into(), ..Default::default() }).await
    }

    async fn act(&self, receipts: &[Receipt], template: SettleRequest) -> Result<Vec<Receipt>> {
        if receipts.len() > limits::REQUEST_MESSAGES {
            let cause = format!(
                "the request has {} receipts, over the limit of {}",
                receipts.len(),
                limits::REQUEST_MESSAGES
            );
            return Err(millrace_api::ErrorKind::TooLarge.because(cause));
        }
        let mut view = self.view.current().await?;
        let foreign =
            |view: &SubscriptionView| receipts.iter().any(|receipt| receipt.subscription.0 != view.id);
        if foreign(&view)
            || receipts.iter().any(|receipt| !view.topic.partitions.contains_key(&receipt.partition.0))
        {
            view = self.view.refresh().await?;
            if foreign(&view) {
                return Err(Error::invalid(
                    "a receipt belongs to another subscription, or to an earlier one of this name",
                ));
            }
        }
        let mut partitions = BTreeMap::<_, Vec<_>>::new();
        receipts.iter().for_each(|receipt| partitions.entry(receipt.partition).or_default().push(*receipt));
        let calls =
            partitions.into_iter().map(|(partition, receipts)| self.act_at(partition, receipts, &template));
        // Any call of a member shows that it is still there.
        let members: BTreeSet<_> = receipts
            .iter()
            .map(|receipt| receipt.member)
            .filter(|_| view.config.delivery().follows_log())
            .collect();
        let attendance = members.into_iter().map(|member| self.attend(&view, member));
        let (stale, _) =
            join(join_all(calls.collect::<Vec<_>>()), join_all(attendance.collect::<Vec<_>>())).await;
        Ok(all_parts(stale)?.concat())
    }

    async fn act_at(
        &self,
        partition: PartitionId,
        receipts: Vec<Receipt>,
        template: &SettleRequest,
    ) -> Result<Vec<Receipt>> {
        let (cluster, receipts) = (&self.view.cluster, &receipts);
        let settle = |view: Arc<SubscriptionView>| async move {
            if receipts.iter().any(|receipt| receipt.subscription.0 != view.id) {
                return Ok(receipts.clone());
            }
            let request = SettleRequest {
                topic: view.topic.id,
                partition: partition.0,
                subscription: view.id,
                offsets: receipts.iter().map(|receipt| receipt.offset.0).collect(),
                handouts: receipts.iter().map(|receipt| receipt.handout).collect(),
                ..template.clone()
            };
            let call = |to: Connection| async { to.broker().settle(request).await };
            let Some(response) = view.topic.call_leader(cluster, partition.0, call).await? else {
                return Ok(receipts.clone());
            };
            Ok(response.stale.into_iter().filter_map(|index| receipts.get(index as usize).copied()).collect())
        };
        self.view.run(cluster.retry().of_write(), settle).await
    }
}
