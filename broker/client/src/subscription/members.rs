//! Telling the catalog's leader that a member is there, and hearing which partitions are its own.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use millrace_api::{ErrorKind, MemberId, Result, proto::broker::JoinRequest};
use parking_lot::Mutex;

use super::Subscription;
use crate::view::SubscriptionView;

const JOIN_EVERY: Duration = Duration::from_millis(250);
const JOIN_WITHIN: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Each member's partitions, and when it last tried to join.
#[derive(Default)]
pub struct Memberships(Mutex<HashMap<MemberId, (Vec<u32>, Instant)>>);

impl SubscriptionView {
    /// How long a member uses its last assignment of partitions before it asks again.
    pub(super) fn join_interval(&self) -> Duration {
        JOIN_EVERY.min(self.ack_deadline() / 4)
    }
}

impl Subscription {
    /// Hands the partitions of `member` to the other members at once, instead of after `ackDeadline`. For `Exclusive`
    /// and `Partitioned` delivery. A worker does this by itself when it stops.
    pub async fn leave(&self, member: &str) -> Result<()> {
        let member = MemberId::of(member);
        if self.memberships.0.lock().remove(&member).is_some() {
            self.join(&*self.view.get().await?, member, true).await?;
        }
        Ok(())
    }

    /// Keeps `member` present, and gives the partitions that it may lease from.
    pub(super) async fn attend(&self, view: &SubscriptionView, member: MemberId) -> Result<Vec<u32>> {
        if !view.config.delivery().follows_log() {
            return Ok(view.topic.partitions().collect());
        }
        let known = |mut partitions: Vec<u32>| {
            partitions.retain(|id| view.topic.partitions.contains_key(id));
            partitions
        };
        let last = self.memberships.0.lock().get(&member).cloned();
        let partitions = match last {
            Some((partitions, joined)) if joined.elapsed() < view.join_interval() => {
                return Ok(known(partitions));
            }
            // Messages flow while the catalog has no leader. Each partition itself sees to it that
            // two members never hold its leases at once.
            Some((partitions, _)) => self.join(view, member, false).await.unwrap_or(partitions),
            None => self.join(view, member, false).await?,
        };
        let mut memberships = self.memberships.0.lock();
        memberships.retain(|_, (_, joined)| joined.elapsed() < FORGET_AFTER);
        memberships.insert(member, (partitions.clone(), Instant::now()));
        if partitions.iter().any(|id| !view.topic.partitions.contains_key(id)) {
            self.view.invalidate();
        }
        Ok(known(partitions))
    }

    async fn join(&self, view: &SubscriptionView, member: MemberId, leave: bool) -> Result<Vec<u32>> {
        let partitions =
            self.memberships.0.lock().get(&member).map(|(own, _)| own.clone()).unwrap_or_default();
        let request = JoinRequest { subscription: view.id, member: member.0, leave, partitions };
        let call = self.view.cluster.call_catalog(|to| async move { to.broker().join(request).await });
        match tokio::time::timeout(JOIN_WITHIN, call).await {
            Ok(response) => Ok(response?.partitions),
            Err(_) => Err(ErrorKind::Unavailable.because("the catalog's leader does not answer")),
        }
    }
}
