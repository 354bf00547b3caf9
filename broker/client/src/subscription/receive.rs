//! Leasing messages.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_api::{
    Error, MemberId, Message, Offset, PartitionId, Receipt, Result, SubscriptionId, Time, duration, limits,
    proto::broker::{LeaseRequest, LeaseResponse, LookupRequest, Record},
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Subscription;
use crate::{connection::Connection, view::SubscriptionView};

/// A long wait is made of short calls, each with the leaders and the partitions of its moment.
const WAIT_PER_CALL: Duration = Duration::from_secs(1);
/// Once one broker has work, the others have this long to say that they have too.
const WAIT_FOR_OFFERS: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReceiveOptions {
    /// From 1 to 10,000.
    pub max: u32,
    /// How long to wait for a first message.
    pub wait: Duration,
    /// Required for `Exclusive` and `Partitioned` delivery.
    pub member: String,
    /// The caller's ConsumerGroup, which decides the tenants that it serves. Empty: like a group without a tier.
    pub group: String,
    /// The caller starts all that it gets at once, so it must get at most one message of a
    /// partition that is delivered in the log's order.
    pub concurrent: bool,
    /// Only from these partitions.
    #[doc(hidden)]
    pub partitions: Option<std::collections::BTreeSet<u32>>,
}

impl Default for ReceiveOptions {
    fn default() -> Self {
        Self {
            max: 1,
            wait: Duration::ZERO,
            member: String::new(),
            group: String::new(),
            concurrent: false,
            partitions: None,
        }
    }
}

/// A message that is the caller's until it is settled or its `ackDeadline` has passed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Leased {
    /// Also names the partition and the offset.
    pub receipt: Receipt,
    /// From 1.
    pub attempt: u32,
    /// In entity streams.
    pub version: Option<u64>,
    pub message: Message,
    /// `None` from a broker of 0.1.
    pub stored_at: Option<Time>,
    /// Set where a worker renews the lease.
    pub(crate) lost: Option<CancellationToken>,
}

impl Leased {
    /// Resolves once the message may go to another worker: the brokers have ended the lease, or have not confirmed it for
    /// a whole `ackDeadline`. A handler that must not overlap with the key's next delivery stops then.
    ///
    /// It never resolves for a message from [`Subscription::receive`], whose lease is the caller's to watch.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.lost.clone().unwrap_or_default().cancelled_owned()
    }

    /// Whether [`Self::lost`] has resolved.
    pub fn is_lost(&self) -> bool {
        self.lost.as_ref().is_some_and(CancellationToken::is_cancelled)
    }
}

impl Subscription {
    /// Answers as soon as there is a message. Nothing renews these leases: see [`Self::work`].
    pub async fn receive(&self, options: &ReceiveOptions) -> Result<Vec<Leased>> {
        if !(1..=limits::REQUEST_MESSAGES).contains(&(options.max as usize)) {
            return Err(Error::invalid(format!("max must be from 1 to {}", limits::REQUEST_MESSAGES)));
        }
        let deadline = Instant::now() + options.wait.min(limits::WAIT);
        self.check_group(&options.group).await?;
        loop {
            let leased = self
                .view
                .run(self.view.cluster.retry(), |view| self.try_receive(view, options, deadline, None))
                .await?;
            if !leased.is_empty()
                || Instant::now() >= deadline
                || self.view.cluster.waits_ended.is_cancelled()
            {
                return Ok(leased);
            }
        }
    }

    /// One try of one call, to the partitions that `leader` leads.
    pub(crate) async fn receive_at(&self, leader: &str, options: &ReceiveOptions) -> Result<Vec<Leased>> {
        self.try_receive(self.view.get().await?, options, Instant::now() + options.wait, Some(leader)).await
    }

    async fn check_group(&self, group: &str) -> Result<()> {
        if self.view.current().await?.groups.contains_key(group) || group.is_empty() {
            return Ok(());
        }
        // Only the group's own lookup makes sure of the broker's copy of the catalog.
        let name = LookupRequest { name: group.to_owned(), ..self.view.name.clone() };
        let call = |to: Connection| async { to.broker().lookup_group(name.clone()).await };
        let cluster = &self.view.cluster;
        if cluster.retry().run(|| cluster.lookup(call, |_| None)).await?.subscription != self.view.name.name {
            return Err(Error::invalid(format!("group {group} belongs to another subscription")));
        }
        self.view.invalidate();
        Ok(())
    }

    async fn try_receive(
        &self,
        view: Arc<SubscriptionView>,
        options: &ReceiveOptions,
        deadline: Instant,
        only_at: Option<&str>,
    ) -> Result<Vec<Leased>> {
        let member = MemberId::of(&options.member);
        let mut wait = deadline.saturating_duration_since(Instant::now()).min(WAIT_PER_CALL);
        if view.config.delivery().follows_log() {
            if member == MemberId::NONE {
                return Err(Error::invalid(
                    "Exclusive and Partitioned delivery need a `member`: any name that stays the same",
                ));
            }
            wait = wait.min(view.join_interval());
        }
        let tier = match view.groups.get(&options.group) {
            Some(tier) => tier.as_str(),
            None if options.group.is_empty() => "",
            None => {
                self.check_group(&options.group).await?;
                return Err(millrace_api::ErrorKind::Moved.because("the broker's catalog is behind"));
            }
        };
        let request = |partitions, max, wait| LeaseRequest {
            tier: tier.to_owned(),
            holder: self.view.cluster.pod.get().map_or(0, |pod| MemberId::of(pod).0),
            epoch: view.topic.routes.epoch,
            topic: view.topic.id,
            subscription: view.id,
            partitions,
            max,
            wait_ms: duration::millis_rounded_up(wait),
            member: member.0,
            concurrent: options.concurrent,
        };
        let is_wanted =
            |partition: &u32| options.partitions.as_ref().is_none_or(|only| only.contains(partition));
        let mut leaders =
            view.topic.by_leader(self.attend(&view, member).await?.into_iter().filter(is_wanted));
        leaders.retain(|(leader, _)| only_at.is_none_or(|only| only == *leader));
        let (leader, request) = match leaders.len() {
            0 if only_at.is_some() => return Ok(Vec::new()),
            0 => {
                tokio::time::sleep(wait).await;
                return Ok(Vec::new());
            }
            1 => (leaders[0].0, request(leaders.remove(0).1, options.max, wait)),
            _ => {
                let probes = leaders
                    .iter()
                    .map(|(leader, partitions)| (*leader, request(partitions.clone(), 0, wait)));
                let Some(chosen) = self.choose(probes.collect()).await? else { return Ok(Vec::new()) };
                let (leader, partitions) = leaders.swap_remove(chosen);
                (leader, request(partitions, options.max, Duration::ZERO))
            }
        };
        let leased = |record: Record| {
            let (message, version) = Message::received(record.attributes, record.data);
            Leased {
                receipt: Receipt {
                    subscription: SubscriptionId(view.id),
                    partition: PartitionId(record.partition),
                    offset: Offset(record.offset),
                    handout: record.handout,
                    member,
                },
                attempt: record.attempt,
                version,
                message,
                stored_at: (record.stored_at_ms > 0).then_some(Time(record.stored_at_ms)),
                lost: None,
            }
        };
        Ok(self.lease(leader, request).await?.records.into_iter().map(leased).collect())
    }

    /// Waits until a broker has work, and picks one in proportion to the weight of that. A broker
    /// that fails holds up none of the others.
    async fn choose(&self, probes: Vec<(&str, LeaseRequest)>) -> Result<Option<usize>> {
        let count = probes.len();
        let mut answers = FuturesUnordered::new();
        for (index, (leader, request)) in probes.into_iter().enumerate() {
            answers.push(async move { (index, self.lease(leader, request).await) });
        }
        let mut deadline = Instant::now() + 2 * WAIT_PER_CALL;
        let (mut chosen, mut total, mut errors) = (None, 0, Vec::new());
        while let Ok(Some((index, answer))) = tokio::time::timeout_at(deadline, answers.next()).await {
            match answer {
                Ok(LeaseResponse { weight: 0, .. }) => {}
                Ok(LeaseResponse { weight, .. }) => {
                    total += weight;
                    if fastrand::u64(..total) < weight {
                        chosen = Some(index);
                    }
                    deadline = deadline.min(Instant::now() + WAIT_FOR_OFFERS);
                }
                Err(error) => errors.push(error),
            }
        }
        if !errors.is_empty() || (chosen.is_none() && !answers.is_empty()) {
            self.view.invalidate();
        }
        if errors.len() == count { Err(errors.swap_remove(0)) } else { Ok(chosen) }
    }

    async fn lease(&self, leader: &str, request: LeaseRequest) -> Result<LeaseResponse> {
        let wait = Duration::from_millis(request.wait_ms);
        let response =
            self.view.cluster.call(leader, wait, |to| async { to.broker().lease(request).await }).await?;
        if response.moved {
            self.view.invalidate();
            if response.records.is_empty() && response.weight == 0 {
                return Err(millrace_api::ErrorKind::Moved.because("a partition has a new leader"));
            }
        }
        Ok(response)
    }
}
