//! Topics by their Kafka names and ids.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use millrace_api::{
    Digest, Error, ErrorKind, Result,
    proto::{
        admin::TopicConfig,
        kafka::{self as proto, FindTopicsRequest},
    },
};
use millrace_client::{
    Client,
    kafka::{self, Answer, Cached, Connection, Retry, TopicView},
};
use uuid::Uuid;

use super::{PATIENCE, Session};

/// For how long a connection takes a name to mean the same topic.
const KNOWN_FOR: Duration = Duration::from_secs(5);
const KNOWN_TOPICS: usize = 4096;

/// The topics that one connection has used.
#[derive(Default)]
pub struct Directory(HashMap<String, (Arc<Topic>, Instant)>);

pub struct Topic {
    pub kafka_name: String,
    pub id: u64,
    /// Its id to Kafka's clients.
    pub uuid: Uuid,
    /// Every id below this counts as a partition. One that is gone is empty.
    pub partitions: u32,
    pub config: TopicConfig,
    client: Client,
    name: String,
}

pub struct Found {
    pub cluster: String,
    pub topics: Vec<Result<Arc<Topic>>>,
}

impl Session {
    /// Asks a broker. Without `names`, it gives every topic that the caller may see.
    pub async fn find_topics(&self, names: Option<Vec<String>>) -> Result<Found> {
        let request = &FindTopicsRequest {
            namespace: self.namespace(),
            all: names.is_none(),
            names: names.unwrap_or_default(),
        };
        let found = self.ask_any(|to| async { to.kafka().find_topics(request.clone()).await }).await?;
        let (client, cluster) =
            (self.client(), Uuid::from_bytes(Digest::of_text(&found.cluster).0).as_u64_pair().0);
        let topic =
            |proto::Topic { kafka_name, refusal, id, namespace, name, partitions, config }| match refusal {
                Some(refusal) => Err(self.logged(refusal.into())),
                None => Ok(Arc::new(Topic {
                    kafka_name,
                    id,
                    uuid: Uuid::from_u64_pair(cluster, id),
                    partitions,
                    config: config.unwrap_or_default(),
                    client: client.in_namespace(&namespace),
                    name,
                })),
            };
        Ok(Found { topics: found.topics.into_iter().map(topic).collect(), cluster: found.cluster })
    }

    pub async fn all_topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.find_topics(None).await?.topics.into_iter().collect()
    }

    pub async fn find_topic(&self, name: &str) -> Result<Arc<Topic>> {
        let found = self.find_topics(Some(vec![name.to_owned()])).await?.topics.pop();
        found.unwrap_or_else(|| Err(ErrorKind::Internal.because("a broker has left a topic out")))
    }

    /// The topic, and a view of it that knows of `partitions` if they exist.
    pub async fn topic(
        &self,
        name: &str,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<(Arc<Topic>, Arc<TopicView>)> {
        let highest = partitions.into_iter().max().unwrap_or(0).max(0) as u32;
        let known = self.topics.lock().0.get(name).cloned();
        if let Some((topic, _)) =
            known.filter(|(topic, since)| highest < topic.partitions && since.elapsed() < KNOWN_FOR)
            && let Ok(view) = topic.view(highest).await
        {
            return Ok((topic, view));
        }
        let topic = self.find_topic(name).await?;
        let view = Retry::brief().run(|| topic.view(highest)).await?;
        let mut directory = self.topics.lock();
        if directory.0.len() >= KNOWN_TOPICS {
            directory.0.clear();
        }
        directory.0.insert(name.to_owned(), (topic.clone(), Instant::now()));
        Ok((topic, view))
    }
}

impl Topic {
    pub fn cached(&self) -> Arc<Cached<TopicView>> {
        kafka::view(&self.client.topic(&self.name))
    }

    pub fn partition(&self, index: i32) -> Result<u32> {
        let known = u32::try_from(index).ok().filter(|partition| *partition < self.partitions);
        known.ok_or_else(|| ErrorKind::NotFound.because(format!("the topic has no partition {index}")))
    }

    /// Fails if `view` is of another topic of the same name.
    pub fn check(&self, view: &TopicView) -> Result<()> {
        if view.id == self.id { Ok(()) } else { Err(ErrorKind::Moved.because("the topic has been replaced")) }
    }

    /// Calls the leader of each of `partitions` with those that it leads, until all have answered. Those that are gone
    /// are left out.
    pub async fn ask_leaders<T, F>(
        &self,
        partitions: &[u32],
        call: impl Fn(Connection, Vec<u32>) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Answer<T>>,
    {
        let (cached, call) = (self.cached(), &call);
        let cluster = &cached.cluster;
        let attempt = |view: Arc<TopicView>| async move {
            self.check(&view)?;
            let mut calls = Vec::new();
            for (leader, led) in
                view.by_leader(partitions.iter().copied().filter(|id| view.partitions.contains_key(id)))
            {
                calls.push(cluster.call(leader, Duration::ZERO, move |to| call(to, led)));
            }
            try_join_all(calls).await
        };
        cached.run(Retry::within(PATIENCE), attempt).await
    }

    /// Ids only rise, so a view that knows of `highest` or a later one is right about which partitions are gone.
    async fn view(&self, highest: u32) -> Result<Arc<TopicView>, Error> {
        let cached = self.cached();
        let mut view = cached.get().await?;
        let knows =
            view.partitions.range(highest..).next().is_some() || view.ended.range(highest..).next().is_some();
        if view.id != self.id || !knows {
            view = cached.refresh().await?;
        }
        self.check(&view).map(|()| view)
    }
}

/// Where a partition that is gone begins and ends. `None` for one that is there.
pub fn end_if_gone(view: &TopicView, partition: u32) -> Option<u64> {
    (!view.partitions.contains_key(&partition)).then(|| view.ended.get(&partition).copied().unwrap_or(0))
}
