//! Millrace at its defaults, driven as a user would: by `millrace bench` and over HTTP.

use std::{
    collections::BTreeSet,
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Broker, Counts, Extent, IN_FLIGHT, LATENCY_RATE, Latency, SMALL, Server, Site, Throughput, WORKERS,
};
use crate::{
    http,
    process::{self, Process, free_address, free_addresses},
    wait,
};

pub const TOPIC: &str = "bench";
pub const GROUP: &str = "bench";

pub struct Topology {
    pub topic_type: &'static str,
    pub partitions: usize,
    /// Further fields of the topic's `spec`, in YAML's flow style.
    pub topic_options: &'static str,
    pub delivery: &'static str,
    pub subscriptions: usize,
    /// Given to the first subscription, as [`GROUP`].
    pub handler: Option<Handler>,
    /// Where the first broker speaks Kafka's protocol.
    pub kafka: Option<SocketAddr>,
}

pub struct Handler {
    pub port: u16,
    pub concurrency: usize,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            topic_type: "Stream",
            partitions: 1,
            topic_options: "",
            delivery: "Competing",
            subscriptions: 1,
            handler: None,
            kafka: None,
        }
    }
}

impl Topology {
    fn manifests(&self) -> String {
        let resource = |kind, name: &str, spec: String| {
            format!(
                "---\napiVersion: millrace.dev/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
            )
        };
        let Self { topic_type, partitions, topic_options, .. } = self;
        let spec = format!("type: {topic_type}, partitions: {partitions}, {topic_options}");
        let mut manifests = resource("Topic", TOPIC, spec);
        for index in 0..self.subscriptions {
            let spec = format!("topicRef: {{name: {TOPIC}}}, delivery: {}", self.delivery);
            manifests += &resource("Subscription", &subscription(index), spec);
        }
        if let Some(Handler { port, concurrency }) = self.handler {
            let handler = format!("{{port: {port}, concurrency: {concurrency}}}");
            let spec = format!("subscriptionRef: {{name: {}}}, handler: {handler}", subscription(0));
            manifests += &resource("ConsumerGroup", GROUP, spec);
        }
        manifests
    }
}

pub struct Millrace {
    server: Server,
    binary: PathBuf,
    folder: PathBuf,
    address: SocketAddr,
    subscriptions: usize,
    is_queue: bool,
}

impl Millrace {
    pub async fn start(site: Site<'_>, replicas: usize, topology: &Topology) -> anyhow::Result<Self> {
        let (addresses, peers) = (free_addresses(replicas)?, free_addresses(replicas)?);
        let peers: Vec<_> = peers.iter().map(ToString::to_string).collect();
        let mut nodes = Vec::new();
        for (index, address) in addresses.iter().enumerate() {
            let (name, mut serve) = (node_name(index), process::command(site.millrace));
            serve
                .args(["serve", "--listen", &address.to_string(), "--data-dir"])
                .arg(site.folder.join(&name));
            if replicas > 1 {
                serve.args(["--peer-listen", &peers[index], "--peers", &peers.join(",")]);
            }
            if let Some(address) = topology.kafka.filter(|_| index == 0) {
                serve.args(["--kafka-listen", &address.to_string()]);
            }
            nodes.push(Process::spawn(&mut serve, site.folder, &name)?);
        }
        for &address in &addresses {
            wait::until("a broker to be ready", || http::get(address, "/readyz")).await?;
        }

        let version = output(process::command(site.millrace), &["--version"]).await?;
        let millrace = Self {
            server: Server { version: version.trim().trim_start_matches("millrace ").into(), nodes },
            binary: site.millrace.into(),
            folder: site.folder.into(),
            address: addresses[0],
            subscriptions: topology.subscriptions,
            is_queue: topology.topic_type == "Queue",
        };
        millrace.apply(topology).await?;
        Ok(millrace)
    }

    /// Of the first broker.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.join(node_name(0))
    }

    /// Starts a sidecar, and waits until it is ready.
    pub async fn sidecar(&self, name: &str, flags: &[&str]) -> anyhow::Result<(Process, SocketAddr)> {
        let (address, mut command) = (free_address()?, self.client());
        command.args(["sidecar", "--listen", &address.to_string()]).args(flags);
        let sidecar = Process::spawn(&mut command, &self.folder, name)?;
        wait::until("a sidecar to be ready", || http::get(address, "/readyz")).await?;
        Ok((sidecar, address))
    }

    /// `flags` are further ones of `millrace bench publish`.
    pub async fn publish_with(&self, size: usize, extent: Extent, flags: &str) -> anyhow::Result<Throughput> {
        self.publish_within(IN_FLIGHT, size, extent, flags).await
    }

    pub async fn publish_within(
        &self,
        in_flight: usize,
        size: usize,
        extent: Extent,
        flags: &str,
    ) -> anyhow::Result<Throughput> {
        let extent = match extent {
            Extent::Time(duration) => format!("--duration {}ms", duration.as_millis()),
            Extent::Count(count) => format!("--count {count}"),
        };
        self.bench(&format!("publish {TOPIC} --size {size} --in-flight {in_flight} {extent} {flags}")).await
    }

    pub async fn drain_subscription(&self, index: usize, count: u64) -> anyhow::Result<Throughput> {
        let name = subscription(index);
        self.bench(&format!("consume {name} --workers {WORKERS} --in-flight {IN_FLIGHT} --count {count}"))
            .await
    }

    async fn apply(&self, topology: &Topology) -> anyhow::Result<()> {
        let file = self.folder.join("topology.yaml");
        fs::write(&file, topology.manifests())?;
        output(self.client(), &["apply", "-f", &file.to_string_lossy()]).await?;
        wait::until("every broker to have a replica of each partition, and to lead its share", || async {
            let (topic, brokers) = (self.get(&format!("/v1/topics/{TOPIC}")).await?, self.server.nodes.len());
            let partitions = topic["partitions"].as_array().context("the topic has no partitions")?;
            let is_replicated =
                |partition: &Value| partition["replicas"].as_array().is_some_and(|all| all.len() == brokers);
            let leaders: BTreeSet<_> =
                partitions.iter().filter_map(|partition| partition["leader"].as_str()).collect();
            ensure!(
                partitions.iter().all(is_replicated) && leaders.len() == brokers.min(topology.partitions),
                "the topic is {topic}"
            );
            Ok(())
        })
        .await
    }

    async fn bench<T: DeserializeOwned>(&self, arguments: &str) -> anyhow::Result<T> {
        let line = format!("bench {arguments} -o json");
        let report = output(self.client(), &line.split_whitespace().collect::<Vec<_>>()).await?;
        serde_json::from_str(&report).with_context(|| format!("`millrace {line}` printed {report}"))
    }

    async fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&http::get(self.address, path).await?)?)
    }

    async fn count(&self, path: &str, field: &str) -> anyhow::Result<u64> {
        self.get(path).await?[field].as_u64().with_context(|| format!("{path} has no {field}"))
    }

    fn client(&self) -> Command {
        let mut command = process::command(&self.binary);
        command.env("MILLRACE_SERVER", format!("http://{}", self.address));
        command
    }
}

#[async_trait(?Send)]
impl Broker for Millrace {
    fn server(&self) -> &Server {
        &self.server
    }

    async fn publish(&self, size: usize, extent: Extent) -> anyhow::Result<Throughput> {
        self.publish_with(size, extent, "").await
    }

    async fn drain(&self, count: u64) -> anyhow::Result<Throughput> {
        self.drain_subscription(0, count).await
    }

    async fn latency(&self, count: u64) -> anyhow::Result<Latency> {
        let name = subscription(0);
        self.bench(&format!("latency {TOPIC} {name} --rate {LATENCY_RATE} --size {SMALL} --count {count}"))
            .await
    }

    async fn counts(&self) -> anyhow::Result<Counts> {
        let stored = self.count(&format!("/v1/topics/{TOPIC}"), "messages").await?;
        let mut waiting = 0;
        for name in (0..self.subscriptions).map(subscription) {
            // A message that left the backlog in any other way than by an ack must fail the run.
            for field in ["backlog", "deadLetters", "removed"] {
                waiting += self.count(&format!("/v1/subscriptions/{name}"), field).await?;
            }
        }
        Ok(Counts { stored: (!self.is_queue).then_some(stored), waiting })
    }
}

fn node_name(index: usize) -> String {
    format!("millrace-{index}")
}

pub fn subscription(index: usize) -> String {
    format!("bench-{index}")
}

/// Runs `millrace` to its end.
async fn output(millrace: Command, arguments: &[&str]) -> anyhow::Result<String> {
    let mut command = tokio::process::Command::from(millrace);
    let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`millrace {}` failed: {}", arguments.join(" "), complaint.trim());
    Ok(String::from_utf8(output.stdout)?)
}
