//! `millrace sidecar`.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use millrace_api::Name;
use millrace_client::Client;
use millrace_kafka::Kafka;
use millrace_sidecar::{Api, Listener, Metrics, Readiness, Role};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::kafka;
use crate::{global::Global, process, telemetry::Export};

const REACH_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// For the app's HTTP and gRPC calls
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    listen: String,
    /// Push to this ConsumerGroup's handler
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// The name of its pod, by which the autoscaler tells the busy pods from the idle
    #[arg(long, value_name = "NAME", env = "MILLRACE_POD")]
    pod: Option<String>,
    /// Also serve /metrics, and nothing else, here
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// Listen beyond loopback: whoever reaches the port acts with this sidecar's token
    #[arg(long)]
    insecure: bool,
    #[command(flatten)]
    kafka: kafka::Args,
    /// The members of Kafka's share groups serve the tier of this ConsumerGroup
    #[arg(
        long,
        value_name = "NAME",
        env = "MILLRACE_KAFKA_TIER_OF",
        requires = "kafka_listen",
        help_heading = "Kafka options"
    )]
    kafka_tier_of: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    args.groups.iter().chain(&args.kafka_tier_of).try_for_each(|group| Name::check(group))?;
    let client = global.client()?;
    args.pod.inspect(|pod| client.set_pod(pod));
    process::allow_more_files();
    let stop = process::stop_signal()?;
    let listener = process::bind(&args.listen).await?;
    let own = listener.local_addr()?;
    let kafka_listener = args.kafka.bind().await?;
    for listener in [&listener].into_iter().chain(&kafka_listener) {
        let address = listener.local_addr()?;
        ensure!(
            args.insecure || process::is_loopback(address),
            "{address} is beyond loopback, and a sidecar lends its token to every caller: add --insecure if that is meant"
        );
    }
    let server =
        global.server.trim_start_matches("http://").trim_end_matches('/').replace("localhost", "127.0.0.1");
    let itself = server == own.to_string()
        || (own.ip().is_unspecified() && server == format!("127.0.0.1:{}", own.port()));
    ensure!(!itself, "--server is this sidecar's own address: point it at a broker");

    let (drain, close) = (stop.child_token(), CancellationToken::new());
    let readiness = Readiness::waiting_for("a broker to answer");
    let (export, metrics, memory) =
        (Export::start("millrace-sidecar")?, Metrics::default(), process::default_memory());
    if let Some(address) = &args.metrics_listen {
        let listener = Listener { socket: process::bind(address).await?, tls: None, memory: 0 };
        tokio::spawn(listener.serve(metrics.clone().into_router(None), close.clone()));
    }
    let api = Api {
        client: client.clone(),
        role: Role::Sidecar { drain: drain.clone() },
        readiness: readiness.clone(),
        metrics: metrics.clone(),
        memory,
        checks_host: !args.insecure,
    };
    process::announce("http", &listener)?;
    let mut servers = JoinSet::new();
    servers.spawn(Listener { socket: listener, tls: None, memory }.serve(api.into_router(), close.clone()));
    if let Some(socket) = kafka_listener {
        kafka::announce(&socket)?;
        let kafka = Kafka {
            client: client.clone(),
            guard: None,
            readiness: readiness.clone(),
            advertise: args.kafka.kafka_advertise,
            auto_create: None,
            tier_of: args.kafka_tier_of.unwrap_or_default(),
        };
        servers.spawn(kafka.serve(Listener { socket, tls: None, memory }, close.clone()));
    }
    tokio::spawn(reach(client.clone(), readiness));

    // The API outlives the workers, since a handler that is finishing may still publish.
    join_all(
        args.groups
            .into_iter()
            .map(|group| millrace_sidecar::push(client.clone(), group, metrics.clone(), drain.clone())),
    )
    .await;
    stop.cancelled().await;
    client.end_waits();
    close.cancel();
    servers.join_all().await;
    export.finish().await;
    Ok(())
}

async fn reach(client: Client, readiness: Readiness) {
    while let Err(error) = client.reach().await {
        readiness.wait_for(&format!("a broker to answer: {error}"));
        tokio::time::sleep(REACH_EVERY).await;
    }
    readiness.set_ready();
}
