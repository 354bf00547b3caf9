//! NATS JetStream: a stream in files with a pull consumer. It syncs only if told to, and then for each message.

use std::{fs, net::SocketAddr, path::Path, pin::pin, sync::Arc};

use anyhow::{Context as _, anyhow, ensure};
use async_nats::{
    Client, Subject,
    jetstream::{
        self, Context,
        consumer::{AckPolicy, PullConsumer, pull},
        stream::{self, ClusterInfo, RetentionPolicy, StorageType},
    },
};
use futures::{StreamExt, TryStreamExt};
use jetstream_extra::batch_publish_fast::FastPublishExt;

use super::{Arrivals, NAME, Payloads, Peer};
use crate::{
    process::{self, Process, free_addresses},
    systems::{Counts, IN_FLIGHT, Server, WORKERS},
    wait::{self, PATIENCE},
};

/// The most that the client allows.
const UNCONFIRMED_PARTS: u16 = 3;

pub struct Nats {
    server: Server,
    jetstream: Context,
    /// Clients connect to the leaders, which saves them a hop.
    stream_leader: SocketAddr,
    consumer_leader: SocketAddr,
}

impl Nats {
    pub async fn start(folder: &Path, replicas: usize, syncs: bool) -> anyhow::Result<Self> {
        let (addresses, routes) = (free_addresses(replicas)?, free_addresses(replicas)?);
        let mut nodes = Vec::new();
        for (index, address) in addresses.iter().enumerate() {
            let name = format!("nats-{index}");
            let sync = if syncs { ", sync_interval: always" } else { "" };
            let mut config = format!(
                "server_name: \"{address}\"\nlisten: \"{address}\"\njetstream {{store_dir: \"{name}\"{sync}}}\n"
            );
            if replicas > 1 {
                let urls: Vec<_> = routes.iter().map(|route| format!("nats://{route}")).collect();
                config +=
                    &format!("cluster {{name: {NAME}, listen: \"{}\", routes: {urls:?}}}\n", routes[index]);
            }
            let file = format!("{name}.conf");
            fs::write(folder.join(&file), config)?;
            let mut command = process::command("nats-server");
            nodes.push(Process::spawn(command.args(["--config", &file]).current_dir(folder), folder, &name)?);
        }

        let client = wait::until("NATS to listen", || connect(addresses[0])).await?;
        let server = Server { version: client.server_info().version, nodes };
        let jetstream = jetstream::new(client);
        let (stream_leader, consumer_leader) =
            wait::until("JetStream to have leaders", || create(&jetstream, &addresses)).await?;
        Ok(Self { server, jetstream, stream_leader, consumer_leader })
    }
}

impl Peer for Nats {
    type Publisher = Context;
    type Worker = (Client, PullConsumer);

    const PUBLISHERS: usize = 1;

    fn server(&self) -> &Server {
        &self.server
    }

    async fn publisher(&self) -> anyhow::Result<Context> {
        let mut jetstream = jetstream::new(connect(self.stream_leader).await?);
        jetstream.set_timeout(PATIENCE);
        Ok(jetstream)
    }

    async fn worker(&self) -> anyhow::Result<Self::Worker> {
        let client = connect(self.consumer_leader).await?;
        let consumer = jetstream::new(client.clone()).get_consumer_from_stream(NAME, NAME).await?;
        Ok((client, consumer))
    }

    async fn counts(&self) -> anyhow::Result<Counts> {
        let stream = self.jetstream.get_stream(NAME).await?;
        let consumer = stream.consumer_info(NAME).await?;
        let waiting = consumer.num_pending + consumer.num_ack_pending as u64;
        Ok(Counts { stored: Some(stream.cached_info().state.messages), waiting })
    }

    async fn send(jetstream: Context, payloads: Payloads, in_flight: usize) -> anyhow::Result<u64> {
        let jetstream = &jetstream;
        let publish = |payload| async move {
            anyhow::Ok(jetstream.publish(Subject::from_static(NAME), payload).await?.await?)
        };
        payloads.map(publish).buffer_unordered(in_flight).try_fold(0, async |count, _| Ok(count + 1)).await
    }

    /// One fast batch, which the server confirms in parts.
    async fn send_in_bulk(
        jetstream: Context,
        mut payloads: Payloads,
        in_flight: usize,
    ) -> anyhow::Result<u64> {
        let per_part = u16::try_from(in_flight)? / UNCONFIRMED_PARTS;
        let mut batch =
            jetstream.fast_publish().flow(per_part).max_outstanding_acks(UNCONFIRMED_PARTS).build()?;
        while let Some(payload) = payloads.next().await {
            batch.add(Subject::from_static(NAME), payload).await?;
        }
        let count = batch.size();
        batch.close().await?;
        Ok(count)
    }

    async fn work((client, consumer): Self::Worker, arrivals: Arc<Arrivals>) -> anyhow::Result<()> {
        let messages = consumer.stream().max_messages_per_batch(IN_FLIGHT).messages().await?;
        let mut messages = pin!(messages.take_until(arrivals.completion()));
        while let Some(message) = messages.try_next().await? {
            arrivals.note(&message.payload);
            message.ack().await.map_err(|error| anyhow!(error))?;
        }
        Ok(client.flush().await?)
    }
}

async fn connect(address: SocketAddr) -> anyhow::Result<Client> {
    Ok(async_nats::connect(address.to_string()).await?)
}

/// Gives the leaders of the stream and of the consumer. It may be repeated.
async fn create(jetstream: &Context, nodes: &[SocketAddr]) -> anyhow::Result<(SocketAddr, SocketAddr)> {
    let stream = stream::Config {
        name: NAME.into(),
        storage: StorageType::File,
        // It drains faster than under `WorkQueue`, and keeps messages as a Millrace Stream does.
        retention: RetentionPolicy::Limits,
        num_replicas: nodes.len(),
        allow_batch_publish: true,
        ..Default::default()
    };
    let consumer = pull::Config {
        durable_name: Some(NAME.into()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: PATIENCE,
        max_ack_pending: (WORKERS * IN_FLIGHT) as i64,
        ..Default::default()
    };
    let mut stream = jetstream.create_stream(stream).await?;
    let mut consumer = stream.create_consumer(consumer).await?;
    Ok((leader(&stream.info().await?.cluster, nodes)?, leader(&consumer.info().await?.cluster, nodes)?))
}

/// Fails until every follower has caught up. A server's name is its address.
fn leader(group: &Option<ClusterInfo>, nodes: &[SocketAddr]) -> anyhow::Result<SocketAddr> {
    if let [only] = nodes {
        return Ok(*only);
    }
    let group = group.as_ref().context("the server is in no cluster")?;
    let followers = group.replicas.iter().filter(|replica| replica.current).count();
    ensure!(followers + 1 == nodes.len(), "only {followers} followers have caught up");
    Ok(group.leader.as_ref().context("there is no leader")?.parse()?)
}
