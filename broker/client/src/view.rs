//! The client's copy of what the catalog says of one topic or subscription.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{
    ErrorKind, Format, Result, Time,
    proto::{
        admin::{SubscriptionConfig, TopicConfig},
        broker::{self, LookupRequest, Origin, PartitionView, Routes},
        v1::TierStatus,
    },
};
use parking_lot::Mutex;

use crate::{
    cluster::{Answer, Cluster},
    connection::Connection,
    retry::Retry,
};

/// A copy that is older than this is still used, while a new one is fetched in the background.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A copy that is older than this is not used: the caller waits for a new one.
const USABLE_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct TopicView {
    pub id: u64,
    pub config: TopicConfig,
    pub routes: Arc<Routes>,
    pub partitions: BTreeMap<u32, PartitionView>,
    pub tiers: Vec<TierStatus>,
    pub change: Option<String>,
    /// The last partitions to have been removed, each with the offset at which it ended.
    pub ended: BTreeMap<u32, u64>,
    /// No partition with a lower id is still to come into use. 0 if the broker does not say.
    pub first_unused: u32,
    pub unmatched_dropped: u64,
    pub format: Format,
    /// Whether the topic's schemas may refuse a message.
    pub checks_data: bool,
    pub has_quotas: bool,
    /// A Kafka producer may still retry a batch that went by earlier routes.
    pub was_rerouted: bool,
    /// The topics that it was restored from.
    pub origins: Vec<Origin>,
    /// The brokers' time, and a moment no later than when they had it.
    pub time: Option<(Time, Instant)>,
}

pub struct SubscriptionView {
    /// The tier of each consumer group, by the group's name.
    pub groups: BTreeMap<String, String>,
    /// The messages that were removed unsettled, in partitions that no longer exist.
    pub removed: u64,
    pub removed_by: Option<millrace_api::proto::v1::RemovedBy>,
    pub id: u64,
    pub config: SubscriptionConfig,
    pub topic: TopicView,
}

impl TopicView {
    /// The address of the partition's leader. Empty while there is none, or if the view lacks the partition.
    pub fn leader(&self, partition: u32) -> &str {
        self.partitions.get(&partition).map_or("", |partition| &partition.leader)
    }

    /// The brokers' time. It errs toward later, by at most a round trip. `None` if the broker was not sure of it.
    pub fn now(&self) -> Option<Time> {
        // Both terms are rounded down.
        self.time.map(|(time, asked)| time + asked.elapsed() + Duration::from_millis(2))
    }

    pub fn is_newer_than(&self, other: &Self) -> bool {
        (self.id, self.routes.epoch) > (other.id, other.routes.epoch)
    }

    /// Whether the partition had messages, and has been removed.
    pub fn has_outlived(&self, partition: u32) -> bool {
        self.ended.contains_key(&partition)
    }

    /// Whether the partition has been removed, however long ago. Ids only grow, so a view that lacks one below its
    /// highest is not merely behind.
    fn is_gone(&self, partition: u32) -> bool {
        match self.partitions.range(partition..).next() {
            Some((next, _)) => *next != partition,
            None => partition < self.first_unused || self.has_outlived(partition),
        }
    }

    /// One try of a call to the partition's leader. `None` if the partition has been removed.
    pub async fn call_leader<T, F>(
        &self,
        cluster: &Cluster,
        partition: u32,
        call: impl FnOnce(Connection) -> F,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Answer<T>>,
    {
        if self.is_gone(partition) {
            return Ok(None);
        }
        cluster.call(self.leader(partition), Duration::ZERO, call).await.map(Some)
    }

    pub fn partitions(&self) -> impl Iterator<Item = u32> {
        self.partitions.keys().copied()
    }

    /// `partitions`, by the node that leads them.
    pub fn by_leader(&self, partitions: impl IntoIterator<Item = u32>) -> Vec<(&str, Vec<u32>)> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        partitions
            .into_iter()
            .for_each(|partition| groups.entry(self.leader(partition)).or_default().push(partition));
        groups.into_iter().collect()
    }
}

impl SubscriptionView {
    pub fn ack_deadline(&self) -> Duration {
        Duration::from_millis(self.config.ack_deadline_ms)
    }
}

pub trait Lookup: Sized + Send + Sync + 'static {
    /// Routes that `earlier` has are not sent again.
    fn lookup(
        cluster: &Cluster,
        name: &LookupRequest,
        earlier: Option<&Self>,
    ) -> impl Future<Output = Result<Self>> + Send;
}

impl Lookup for TopicView {
    async fn lookup(cluster: &Cluster, name: &LookupRequest, earlier: Option<&Self>) -> Result<Self> {
        let call = |to: Connection| async { to.broker().lookup_topic(request(name, earlier)).await };
        let (asked, view) = (Instant::now(), cluster.lookup(call, cluster_of).await?);
        Ok(Self {
            time: (view.time_ms > 0).then_some((Time(view.time_ms), asked)),
            ..Self::new(view, earlier)
        })
    }
}

impl Lookup for SubscriptionView {
    async fn lookup(cluster: &Cluster, name: &LookupRequest, earlier: Option<&Self>) -> Result<Self> {
        let earlier = earlier.map(|view| &view.topic);
        let call = |to: Connection| async { to.broker().lookup_subscription(request(name, earlier)).await };
        let view = cluster.lookup(call, |view| cluster_of(view.topic.as_ref()?)).await?;
        Ok(Self {
            id: view.id,
            config: view.config.unwrap_or_default(),
            topic: TopicView::new(view.topic.unwrap_or_default(), earlier),
            groups: view.groups,
            removed: view.removed,
            removed_by: view.removed_by,
        })
    }
}

fn request(name: &LookupRequest, known: Option<&TopicView>) -> LookupRequest {
    let (known_topic, known_epoch) = known.map(|view| (view.id, view.routes.epoch)).unwrap_or_default();
    LookupRequest { known_topic, known_epoch, ..name.clone() }
}

fn cluster_of(view: &broker::TopicView) -> Option<(&broker::ClusterView, bool)> {
    Some((view.cluster.as_ref()?, view.partitions.iter().all(|partition| !partition.leader.is_empty())))
}

impl TopicView {
    fn new(view: broker::TopicView, earlier: Option<&Self>) -> Self {
        Self {
            id: view.id,
            format: Format::reported(view.cluster.map_or(0, |cluster| cluster.format)),
            checks_data: view.checks_data,
            has_quotas: view.has_quotas,
            was_rerouted: view.was_rerouted,
            origins: view.origins,
            time: None,
            config: view.config.unwrap_or_default(),
            routes: view
                .routes
                .map(Arc::new)
                .or(earlier.map(|earlier| earlier.routes.clone()))
                .unwrap_or_default(),
            partitions: view.partitions.into_iter().map(|partition| (partition.id, partition)).collect(),
            tiers: view.tiers,
            change: view.change,
            ended: view.ended,
            first_unused: view.first_unused,
            unmatched_dropped: view.unmatched_dropped,
        }
    }
}

pub struct Cached<V> {
    pub cluster: Arc<Cluster>,
    pub name: LookupRequest,
    /// The last view, with the time at which its lookup began.
    copy: Mutex<Option<(Arc<V>, Instant)>>,
    /// Held during a lookup, so that many callers cause one.
    looking: Arc<tokio::sync::Mutex<()>>,
}

impl<V: Lookup> Cached<V> {
    pub fn new(cluster: Arc<Cluster>, name: LookupRequest) -> Arc<Self> {
        Arc::new(Self { cluster, name, copy: Mutex::new(None), looking: Arc::default() })
    }

    /// Like [`Self::get`], but waits out an outage.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<V>> {
        match self.get().await {
            Err(error) if error.kind.is_transient() => self.cluster.retry().run(|| self.get()).await,
            answer => answer,
        }
    }

    pub async fn get(self: &Arc<Self>) -> Result<Arc<V>> {
        let copy = self.copy.lock().clone();
        let Some((view, asked)) = copy.filter(|(_, asked)| asked.elapsed() < USABLE_FOR) else {
            return self.refresh().await;
        };
        if asked.elapsed() >= FRESH_FOR
            && let Ok(looking) = self.looking.clone().try_lock_owned()
        {
            let this = self.clone();
            tokio::spawn(async move { (this.fetch().await, looking) });
        }
        Ok(view)
    }

    /// A copy that was asked for no earlier than now.
    pub async fn refresh(&self) -> Result<Arc<V>> {
        let now = Instant::now();
        let looking = tokio::time::timeout(USABLE_FOR, self.looking.lock()).await;
        let _looking = looking.map_err(|_| ErrorKind::Unavailable.because("no broker answers"))?;
        let copy = self.copy.lock().clone();
        match copy {
            Some((view, asked)) if asked >= now => Ok(view),
            _ => self.fetch().await,
        }
    }

    /// Makes the next [`Self::get`] look the resource up.
    pub fn invalidate(&self) {
        *self.copy.lock() = None;
    }

    /// What [`Self::get`] would give without a lookup.
    pub fn peek(&self) -> Option<Arc<V>> {
        self.copy
            .lock()
            .as_ref()
            .filter(|(_, asked)| asked.elapsed() < USABLE_FOR)
            .map(|(view, _)| view.clone())
    }

    pub fn is_known(&self) -> bool {
        self.peek().is_some()
    }

    /// Tries `attempt` until it succeeds or patience ends, with a new copy after each failure.
    pub async fn run<T, F>(
        self: &Arc<Self>,
        mut retry: Retry,
        mut attempt: impl FnMut(Arc<V>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let error = match self.get().await {
                Ok(view) => match attempt(view).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            if error.kind.is_transient() {
                self.invalidate();
            }
            retry.after(error).await?;
        }
    }

    async fn fetch(&self) -> Result<Arc<V>> {
        let (asked, earlier) = (Instant::now(), self.copy.lock().clone());
        match V::lookup(&self.cluster, &self.name, earlier.as_ref().map(|(view, _)| &**view)).await {
            Ok(view) => Ok(self.copy.lock().insert((Arc::new(view), asked)).0.clone()),
            // A lookup changes nothing, so its failure leaves no doubt.
            Err(error) if error.kind.is_transient() => Err(error.into_kind(ErrorKind::Unavailable)),
            Err(error) => {
                self.invalidate();
                Err(error)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_gone_only_if_the_view_cannot_be_behind() {
        let view = TopicView {
            partitions: [0, 2].map(|id| (id, PartitionView::default())).into(),
            ended: [(4, 10)].into(),
            ..TopicView::default()
        };
        assert_eq!(Vec::from_iter((0..6).filter(|id| view.is_gone(*id))), [1, 4]);
        let told = TopicView { first_unused: 5, ..view };
        assert_eq!(Vec::from_iter((0..6).filter(|id| told.is_gone(*id))), [1, 3, 4]);
    }
}
