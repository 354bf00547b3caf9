//! The work that clients do while faults strike. Each scenario has topics of its own, and checks its own promises
//! once the faults have ended.

mod backups;
mod batches;
mod counted;
mod deletions;
mod delivery;
mod log;
mod quotas;
mod records;
mod schemas;
mod second_chances;
mod tenants;
mod time;

use std::time::Duration;

use fastrand::Rng;
use millrace_api::{
    DEFAULT_POOL,
    proto::admin::{Resource, SubscriptionConfig, TopicConfig, TopicType, resource::Config},
};
use millrace_client::{AttributesBuilder, Client, ErrorKind, Message, ReadFrom, ReadOptions, Result};
use millrace_workload::{ACK_DEADLINE, Finding, TENANTS, reroute};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{conditions::REPLICAS, machine::SEEDS, network};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scenario {
    Stream,
    Queue,
    Limits,
    Trickle,
    Handoffs,
    Bulk,
    FilterEdits,
    Retention,
    Redrives,
    Replays,
    Deletions,
    Deduplication,
    Compaction,
    Erasure,
    Entities,
    Delays,
    Expiry,
    Schemas,
    Quotas,
    Batches,
    Steady,
    Tenants,
    Backups,
}

#[derive(Default)]
pub struct Report {
    /// How many publishes were confirmed.
    pub messages: usize,
    /// What the clients saw, for the digest.
    pub seen: String,
    pub findings: Vec<Finding>,
}

pub struct Context {
    pub random: Rng,
    /// Cancelled once the faults have ended, and every broker is ready.
    pub calm: CancellationToken,
    pub slowness: u32,
    /// The brokers' time keeps to the simulation's.
    pub steady_clocks: bool,
}

impl Scenario {
    pub const ALL: [Self; 23] = [
        Self::Stream,
        Self::Queue,
        Self::Limits,
        Self::Trickle,
        Self::Handoffs,
        Self::Bulk,
        Self::FilterEdits,
        Self::Retention,
        Self::Redrives,
        Self::Replays,
        Self::Deletions,
        Self::Deduplication,
        Self::Compaction,
        Self::Erasure,
        Self::Entities,
        Self::Delays,
        Self::Expiry,
        Self::Schemas,
        Self::Quotas,
        Self::Batches,
        Self::Steady,
        Self::Tenants,
        Self::Backups,
    ];

    pub fn needs_newest_format(self) -> bool {
        matches!(
            self,
            Self::Delays | Self::Expiry | Self::Schemas | Self::Quotas | Self::Tenants | Self::Backups
        )
    }

    pub async fn run(self, context: Context) -> Report {
        match self {
            Self::Stream => delivery::stream(context).await,
            Self::Queue => delivery::queue(context).await,
            Self::Limits => delivery::limits(context).await,
            Self::Trickle => delivery::trickle(context).await,
            Self::Handoffs => log::handoffs(context).await,
            Self::Bulk => log::bulk(context).await,
            Self::FilterEdits => counted::filter_edits(context).await,
            Self::Retention => counted::retention(context).await,
            Self::Redrives => second_chances::redrives(context).await,
            Self::Replays => second_chances::replays(context).await,
            Self::Deletions => deletions::run(context).await,
            Self::Deduplication => records::deduplication(context).await,
            Self::Compaction => records::compaction(context).await,
            Self::Erasure => records::erasure(context).await,
            Self::Entities => records::entities(context).await,
            Self::Delays => time::delays(context).await,
            Self::Expiry => time::expiry(context).await,
            Self::Schemas => schemas::run(context).await,
            Self::Quotas => quotas::run(context).await,
            Self::Tenants => tenants::run(context).await,
            Self::Backups => backups::run(context).await,
            Self::Batches | Self::Steady => batches::run(context, self == Self::Steady).await,
        }
    }
}

impl Context {
    /// A context for another task, with a random generator of its own.
    fn fork(&mut self) -> Self {
        Self { random: self.random.fork(), calm: self.calm.clone(), ..*self }
    }

    async fn client(&mut self) -> Client {
        network::client(self.random.choice(SEEDS).unwrap()).await
    }

    /// Sleeps for a random time of up to `millis`. Returns `false` once the faults have ended.
    async fn pause(&mut self, millis: u64) -> bool {
        self.calm.run_until_cancelled(sleep(Duration::from_millis(self.random.u64(..millis)))).await.is_some()
    }

    /// Pauses between two publishes. Returns `false` once the faults have ended.
    async fn pace(&mut self) -> bool {
        self.pause(150 * u64::from(self.slowness)).await
    }

    /// Changes the topic's tiers and partitions at pauses of up to `millis` times the slowness, until the faults end.
    async fn keep_rerouting(mut self, client: Client, topic: &str, millis: u64) {
        while self.pause(millis * u64::from(self.slowness)).await {
            reroute(client.clone(), topic, self.random.fork()).await;
        }
    }
}

/// Returns once every topic has taken a message for each of many keys.
pub async fn publish_everywhere(client: &Client) {
    let resources = persist(async || client.list().await).await.into_iter().filter(|listed| !listed.retained);
    for resource in resources.filter_map(|listed| listed.resource) {
        let Some(Config::Topic(config)) = resource.config else { continue };
        // A Queue with a `maxBytes` has room for only a few.
        for key in 0..if config.max_bytes.is_some() { 3 } else { 24 } {
            let message = message(1000 + key, u64::MAX - u64::from(key));
            persist(async || client.topic(&resource.name).publish(message.clone()).await).await;
        }
    }
}

fn topic(kind: TopicType, partitions: u32) -> TopicConfig {
    TopicConfig {
        r#type: kind.into(),
        partitions,
        replication_factor: Some(REPLICAS),
        pool: DEFAULT_POOL.into(),
        key_attribute: "partitionkey".into(),
        tenant_attribute: "tenant".into(),
        max_message_bytes: 1 << 20,
        ..Default::default()
    }
}

/// A subscription with `Keyed` delivery that retries for ever.
fn subscription(topic: &str) -> SubscriptionConfig {
    SubscriptionConfig {
        topic: topic.into(),
        ack_deadline_ms: ACK_DEADLINE.as_millis() as u64,
        max_attempts: 5,
        backoff_ms: 10,
        max_backoff_ms: 50,
        keep_retrying: true,
        ..Default::default()
    }
}

/// Applies a resource, retrying until it is in force.
async fn apply(client: &Client, name: &str, config: Config) {
    let resource = Resource { name: name.into(), config: Some(config), ..Default::default() };
    persist(async || client.apply(vec![resource.clone()], false).await).await;
}

/// Retries `attempt` until it succeeds. Panics on an error that no fault explains, which ends the run.
async fn persist<T>(attempt: impl AsyncFn() -> Result<T>) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error)
                if error.kind.is_transient()
                    || matches!(error.kind, ErrorKind::Pending | ErrorKind::Full | ErrorKind::OverQuota) =>
            {
                sleep(Duration::from_millis(200)).await;
            }
            Err(error) => panic!("{error}"),
        }
    }
}

/// A message of `key` whose id and data are both `number`.
fn message(key: u32, number: u64) -> Message {
    message_with(key, number, number.to_string())
}

fn message_with(key: u32, number: u64, data: String) -> Message {
    let attributes = AttributesBuilder::default()
        .with("id", &number.to_string())
        .with("source", "simulation")
        .with("partitionkey", &key.to_string())
        .with("tenant", &tenant(key));
    Message::new(attributes.fill_in(), data).unwrap()
}

fn tenant(key: u32) -> String {
    format!("tenant-{}", key % TENANTS)
}

fn number(message: &Message) -> u64 {
    message.id().parse().unwrap()
}

async fn read_all(client: &Client, topic: &str) -> Result<Vec<Message>> {
    let (mut options, mut messages) = (ReadOptions::default(), Vec::new());
    options.limit = 10_000;
    loop {
        let page = client.topic(topic).read(&options).await?;
        messages.extend(page.messages.into_iter().map(|stored| stored.message));
        if page.caught_up {
            return Ok(messages);
        }
        options.from = ReadFrom::Cursor(page.cursor);
    }
}
