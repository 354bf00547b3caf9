//! The systems under measurement, and the work that all of them can do.

mod load;
pub mod millrace;
mod peers;

use std::{fmt, path::Path, time::Duration};

use anyhow::ensure;
use async_trait::async_trait;
use serde::Serialize;

pub use self::load::{Extent, Noise};
use self::{
    millrace::Millrace,
    peers::{Nats, RabbitMq, Valkey},
};
use crate::{process::Process, wait};

/// Unconfirmed publishes in all, and unacknowledged messages of each worker.
const IN_FLIGHT: usize = 1000;
const WORKERS: usize = 4;
/// Messages per second while latency is measured.
const LATENCY_RATE: u32 = 1000;
pub const SMALL: usize = 128;
pub const LARGE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Millrace,
    /// The binary that `--previous` names
    Previous,
    Valkey,
    Nats,
    NatsSyncing,
    #[value(name = "rabbitmq")]
    #[serde(rename = "rabbitmq")]
    RabbitMq,
}

/// Where a run's servers come from, and where they keep their data and logs.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub millrace: &'a Path,
    pub folder: &'a Path,
}

impl System {
    pub async fn start(self, site: Site<'_>, replicas: usize) -> anyhow::Result<Box<dyn Broker>> {
        Ok(match self {
            Self::Millrace | Self::Previous => {
                Box::new(Millrace::start(site, replicas, &millrace::Topology::default()).await?)
            }
            Self::Valkey => Box::new(Valkey::start(site.folder, replicas).await?),
            Self::Nats => Box::new(Nats::start(site.folder, replicas, false).await?),
            Self::NatsSyncing => Box::new(Nats::start(site.folder, replicas, true).await?),
            Self::RabbitMq => Box::new(RabbitMq::start(site.folder, replicas).await?),
        })
    }
}

impl fmt::Display for System {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Millrace => "Millrace",
            Self::Previous => "Millrace, previous",
            Self::Valkey => "Valkey",
            Self::Nats => "NATS, no fsync",
            Self::NatsSyncing => "NATS, fsync",
            Self::RabbitMq => "RabbitMQ",
        })
    }
}

/// A system that is up, with one empty topic and one subscription, or what it has in their place.
#[async_trait(?Send)]
pub trait Broker {
    fn server(&self) -> &Server;

    async fn publish(&self, size: usize, extent: Extent) -> anyhow::Result<Throughput>;

    /// Takes `count` messages, and acknowledges each.
    async fn drain(&self, count: u64) -> anyhow::Result<Throughput>;

    /// Publishes `count` messages at a steady rate, and times each from when it was due until a worker has it.
    async fn latency(&self, count: u64) -> anyhow::Result<Latency>;

    async fn counts(&self) -> anyhow::Result<Counts>;

    /// Fails unless the server agrees that it got `published` messages, and acks for all but `waiting`.
    async fn verify(&self, published: u64, waiting: u64) -> anyhow::Result<()> {
        // The peers do not confirm every ack, so the last may still be on their way.
        wait::until("the server's counts to match the client's", || async {
            let counts = self.counts().await?;
            ensure!(
                counts.stored.is_none_or(|stored| stored == published) && counts.waiting == waiting,
                "{published} were published and {waiting} should be waiting, but the server has {counts:?}"
            );
            Ok(())
        })
        .await
    }
}

pub struct Server {
    pub version: String,
    /// One for each replica.
    pub nodes: Vec<Process>,
}

#[derive(Debug)]
pub struct Counts {
    /// `None` where an ack deletes the message.
    stored: Option<u64>,
    /// Not acknowledged, whether delivered or not.
    waiting: u64,
}

#[derive(Clone, Copy, serde::Deserialize)]
pub struct Throughput {
    pub messages: u64,
    pub seconds: f64,
}

impl Throughput {
    pub fn per_second(self) -> f64 {
        self.messages as f64 / self.seconds
    }
}

#[derive(serde::Deserialize)]
pub struct Latency {
    #[serde(rename = "latencyP50Ms")]
    pub p50_ms: f64,
    #[serde(rename = "latencyP99Ms")]
    pub p99_ms: f64,
}

/// How many messages are due in `duration` while latency is measured.
pub fn due_in(duration: Duration) -> u64 {
    (duration * LATENCY_RATE).as_secs()
}
