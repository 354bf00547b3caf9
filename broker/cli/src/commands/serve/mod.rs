//! `millrace serve`.

mod ephemeral;
mod reapply;
mod security;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use futures::future::join_all;
use millrace_api::{DEFAULT_POOL, ErrorKind, FinalizeAfter, Format, Name, proto::admin::resource::Config};
use millrace_client::Client;
use millrace_crds::{Quantity, manifest::Manifests};
use millrace_kafka::Kafka;
use millrace_server::{Broker, ClusterId, Environment, Options, StorageError};
use millrace_sidecar::{Api, Listener, LocalBroker, Metrics, Readiness, Role};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{apply, kafka};
use crate::{global::Global, output, process, telemetry::Export};

const LEAST_MEMORY: u64 = 64 << 20;

/// How long a stopping broker keeps its port open, so that clients and a Service can turn elsewhere.
const LINGER: Duration = Duration::from_secs(1);
const SAY_WHY_EVERY: Duration = Duration::from_secs(5);
const APPLY_AGAIN_AFTER: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Manifests to apply at the start: a file, a directory, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the messages are stored
    #[arg(long, value_name = "DIR", default_value = "millrace-data")]
    data_dir: PathBuf,
    /// Store them in a temporary folder, which is deleted when the broker stops. For tests
    #[arg(long, conflicts_with_all = ["data_dir", "peer_listen"])]
    ephemeral: bool,
    /// For HTTP and gRPC
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    listen: String,
    /// The host:port at which clients reach this broker [default: --listen]
    #[arg(long, value_name = "ADDR", value_parser = host_and_port)]
    advertise: Option<String>,
    /// Clients that call this broker by one of these hosts reach no other, and send all their calls through it
    #[arg(long, value_name = "HOST,HOST", env = "MILLRACE_EXTERNAL_HOSTS", value_delimiter = ',')]
    external_hosts: Vec<String>,
    /// The memory to stay within [default: 1Gi, or the cgroup's limit if that is lower]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Quantity>,
    /// Push to this ConsumerGroup's handler, as a sidecar would
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// Finalize an upgrade once every broker has run the new release for this long, or `never`
    #[arg(long, value_name = "DURATION", env = "MILLRACE_FINALIZE_AFTER", default_value = "24h")]
    finalize_after: FinalizeAfter,
    /// In a new cluster, take no publishes until `millrace restore` has completed
    #[arg(long, env = "MILLRACE_RESTORE_HOLD")]
    restore_hold: bool,
    #[command(flatten)]
    kafka: kafka::Args,
    /// Let Kafka's clients create topics, and change or delete those that no resource declares
    #[arg(long, env = "MILLRACE_KAFKA_CREATE_TOPICS", help_heading = "Kafka options")]
    kafka_create_topics: bool,
    /// Create a topic with this many partitions as soon as a Kafka client asks for it
    #[arg(long, value_name = "N", requires = "kafka_create_topics", help_heading = "Kafka options")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=millrace_api::limits::OPEN_PARTITIONS as i64))]
    kafka_auto_create: Option<u32>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    security: security::Args,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster options")]
struct ClusterArgs {
    /// For the other brokers
    #[arg(long, value_name = "ADDR", requires = "peers")]
    peer_listen: Option<String>,
    /// The peer addresses of the default pool's first brokers, in the same order on every broker
    #[arg(long, value_name = "ADDR,ADDR,ADDR", env = "MILLRACE_PEERS", value_delimiter = ',')]
    #[arg(requires = "peer_listen", value_parser = host_and_port)]
    peers: Vec<String>,
    /// The host:port at which the other brokers reach this one [default: --peer-listen]
    #[arg(long, value_name = "ADDR", requires = "peer_listen", value_parser = host_and_port)]
    peer_advertise: Option<String>,
    /// Join this cluster and no other, and never found one
    #[arg(long, value_name = "ID", env = "MILLRACE_CLUSTER_ID", requires = "peer_listen")]
    cluster_id: Option<ClusterId>,
    /// The pool that this broker belongs to
    #[arg(long, value_name = "NAME", default_value = DEFAULT_POOL)]
    pool: String,
    /// How many brokers the pool is meant to have [default: as many as --peers, in the default pool]
    #[arg(long, value_name = "N")]
    pool_size: Option<u32>,
    /// A partition's replicas are kept in different zones where they can be
    #[arg(long, value_name = "NAME", env = "MILLRACE_ZONE")]
    zone: Option<String>,
    /// A file that names the zone in place of --zone. It may be filled after the start
    #[arg(long, value_name = "FILE", env = "MILLRACE_ZONE_FILE")]
    zone_file: Option<PathBuf>,
    /// Replicas are also kept on different hosts
    #[arg(long, value_name = "NAME", env = "MILLRACE_HOST")]
    host: Option<String>,
    /// The most that this broker sends each second to replicas that are new or far behind
    #[arg(long, value_name = "SIZE", default_value = "100Mi")]
    copy_rate: Quantity,
}

pub async fn run(mut args: Args, global: &Global) -> anyhow::Result<()> {
    let temporary = args.ephemeral.then(ephemeral::Ephemeral::create).transpose();
    let temporary = temporary.context("--ephemeral: cannot make a temporary folder")?;
    temporary.iter().for_each(|folder| args.data_dir = folder.data_dir());
    let manifests = apply::read(&args.files)?;
    if !args.files.is_empty() && manifests.resources().is_empty() {
        output::note(format!("note: {}", apply::NOTHING_DECLARED));
    }
    for resource in manifests.resources().iter().filter(|_| args.groups.is_empty()) {
        if matches!(&resource.config, Some(Config::Group(group)) if group.handler.is_some()) {
            output::note(format!(
                "note: the handler of {0} gets messages from a sidecar, or from here with --group {0}",
                resource.name
            ));
        }
    }
    process::allow_more_files();
    let stop = process::stop_signal()?;
    let listener = process::bind(&args.listen).await?;
    let peer_listener = match &args.cluster.peer_listen {
        Some(address) => Some(process::bind(address).await?),
        None => None,
    };
    let kafka_listener = args.kafka.bind().await?;
    let address = |listener: &Option<TcpListener>| listener.as_ref().map(TcpListener::local_addr).transpose();
    let options =
        args.options(global, listener.local_addr()?, address(&peer_listener)?, address(&kafka_listener)?)?;
    let asks_for_tokens = options.token_keys.is_some();
    let (tls, memory) = (options.tls.clone(), options.memory);
    let checks_host = !asks_for_tokens && !args.security.insecure;
    let (export, metrics) = (Export::start("millrace-broker")?, Metrics::default());
    let clustered = peer_listener.is_some();
    let advise = |fault| advise(&fault, &args.data_dir, clustered);
    let environment = Environment::of_machine(args.data_dir.clone(), peer_listener, tls.clone());
    let broker = Broker::start(options, environment).await.map_err(advise)?;

    let client = Client::embedded(broker.routes(), tls.clone());
    let readiness = Readiness::waiting_for("the broker to start");
    let behind: Arc<dyn LocalBroker> = Arc::new(security::Behind(broker.clone()));
    let api = Api {
        client: client.clone(),
        role: Role::Broker { broker: behind.clone(), external_hosts: args.external_hosts.clone() },
        readiness: readiness.clone(),
        metrics: metrics.clone(),
        memory,
        checks_host,
    };
    let close = CancellationToken::new();
    process::announce(if tls.is_some() { "https" } else { "http" }, &listener)?;
    let mut servers = JoinSet::new();
    servers.spawn(
        Listener { socket: listener, tls: tls.clone(), memory }.serve(api.into_router(), close.clone()),
    );

    let client = global.scoped(&client);
    if let Some(socket) = kafka_listener {
        kafka::announce(&socket)?;
        let kafka = Kafka {
            client: client.clone(),
            guard: asks_for_tokens.then_some(behind),
            readiness: readiness.clone(),
            advertise: args.kafka.kafka_advertise.clone(),
            auto_create: args.kafka_auto_create,
            tier_of: String::new(),
        };
        servers.spawn(kafka.serve(Listener { socket, tls, memory }, close.clone()));
    }
    let work = async {
        let Some(started) =
            stop.run_until_cancelled(start(&broker, &client, &manifests, &args, &readiness)).await
        else {
            return Ok(());
        };
        started?;
        join_all(args.groups.iter().map(|group| {
            millrace_sidecar::push(client.clone(), group.clone(), metrics.clone(), stop.clone())
        }))
        .await;
        stop.cancelled().await;
        anyhow::Ok(())
    };
    let work_and_stop = async {
        let outcome = work.await;
        readiness.set_stopping();
        client.end_waits();
        if clustered {
            broker.hand_over().await;
            tokio::time::sleep(LINGER).await;
        }
        close.cancel();
        servers.join_all().await;
        tokio::join!(broker.stop(), export.finish());
        outcome
    };
    tokio::select! {
        outcome = work_and_stop => outcome,
        fault = broker.failed() => Err(advise(fault)),
    }
}

async fn start(
    broker: &Broker,
    client: &Client,
    manifests: &Manifests,
    args: &Args,
    readiness: &Readiness,
) -> anyhow::Result<()> {
    let mut said = Instant::now();
    let mut waiting_for = |what: &str| {
        readiness.wait_for(what);
        if said.elapsed() > SAY_WHY_EVERY {
            said = Instant::now();
            tracing::info!("waiting for {what}");
        }
    };
    broker.ready(&mut waiting_for).await;
    if !manifests.resources().is_empty() {
        waiting_for("the manifests to be in force");
        while let Err(error) = reapply::apply(client, manifests.resources()).await {
            // Its pool's brokers may be the next to start, and only a running broker can be finalized.
            let early = error.kind == ErrorKind::NotFinalized
                || (error.kind == ErrorKind::NotFound && error.message.contains(": pool: "));
            if error.kind == ErrorKind::Pending {
                // Publishing goes on under the routes that there are.
                tracing::warn!("{error}");
                break;
            }
            if !error.kind.is_transient() && !early {
                return Err(apply::locate(manifests, error));
            }
            waiting_for(&format!("the manifests to be in force: {error}"));
            tokio::time::sleep(APPLY_AGAIN_AFTER).await;
        }
        for group in &args.groups {
            let config = client.group(group).await.with_context(|| format!("--group {group}"))?;
            ensure!(config.handler.is_some(), "--group {group}: the group has no handler to push to");
        }
    }
    readiness.set_ready();
    tracing::info!("ready");
    Ok(())
}

impl Args {
    fn options(
        &self,
        global: &Global,
        listen: SocketAddr,
        peer_listen: Option<SocketAddr>,
        kafka_listen: Option<SocketAddr>,
    ) -> anyhow::Result<Options> {
        let cluster = &self.cluster;
        let (tls, token_keys) =
            self.security.resolve(global, [listen].into_iter().chain(peer_listen).chain(kafka_listen))?;
        let memory = self.memory.as_ref().map_or_else(process::default_memory, Quantity::whole);
        ensure!(
            memory >= LEAST_MEMORY,
            "a broker needs at least 64Mi of memory, and has {memory} bytes: see --memory"
        );
        ensure!(cluster.copy_rate.whole() >= 1 << 20, "--copy-rate must be at least 1Mi");
        Name::check(&cluster.pool).context("--pool")?;
        ensure!(
            cluster.peer_advertise.is_some()
                || peer_listen.is_none_or(|address| !address.ip().is_unspecified()),
            "--peer-listen names every interface: give --peer-advertise, at which the other brokers reach this one"
        );
        let peer_address =
            cluster.peer_advertise.clone().or(peer_listen.map(|a| a.to_string())).unwrap_or_default();
        let address = match peer_address.rsplit_once(':') {
            Some((host, _)) if listen.ip().is_unspecified() => format!("{host}:{}", listen.port()),
            _ => listen.to_string(),
        };
        let in_default_pool = if cluster.pool == DEFAULT_POOL { cluster.peers.len() as u32 } else { 0 };
        Ok(Options {
            address: self.advertise.clone().unwrap_or(address),
            memory,
            peer_address,
            peers: cluster.peers.clone(),
            cluster: cluster.cluster_id,
            pool: cluster.pool.clone(),
            pool_size: cluster.pool_size.unwrap_or(in_default_pool),
            zone: cluster.zone.clone().unwrap_or_default(),
            host: cluster.host.clone().unwrap_or_default(),
            zone_file: cluster.zone_file.clone(),
            copy_bytes_per_second: cluster.copy_rate.whole(),
            finalize_after: self.finalize_after,
            awaits_restore: self.restore_hold,
            kafka_creates_topics: self.kafka_create_topics,
            founding_format: Format::NEWEST,
            tls,
            token_keys,
            admin_namespace: self.security.admin_namespace.clone(),
        })
    }
}

/// Says what to do about a fault of the data directory.
fn advise(fault: &StorageError, dir: &Path, clustered: bool) -> anyhow::Error {
    let advice = match fault {
        StorageError::Damaged(_) if clustered => {
            "\nDelete that directory, or its volume, and start the broker again: it joins as a new one and copies \
             its replicas from the others. Topics with one replica then need `millrace recover`."
        }
        StorageError::Damaged(_) => "\nRestore that directory from a backup, or move it away to start empty.",
        StorageError::Io(cause) if cause.contains("No space left") => {
            "\nNothing that was confirmed is lost. Free some of the volume or grow it, and start the broker again."
        }
        StorageError::Io(cause) if cause.contains("IO error") => {
            "\nNothing more is confirmed, since it might not be on disk. Check the disk, and start the broker again."
        }
        _ => "",
    };
    anyhow!("{}: {fault}{advice}", dir.display())
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    process::split_address(text).map(|_| text.trim().to_owned())
}
