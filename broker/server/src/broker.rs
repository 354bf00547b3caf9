//! Putting a broker together, and stopping it. Only this file sees all of its parts.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use millrace_api::{Caller, Error, Name, Result, Right};
use millrace_core::catalog::Object;
use millrace_format::StorageError;
use millrace_replication::CopyLimit;
use millrace_storage::blocking;
use prometheus_client::registry::Registry;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;

use crate::{
    access::Access,
    catalog::CatalogReplica,
    clock::NodeClock,
    controller::{self, Finalizer},
    cuts::Cuts,
    gauges,
    node::{
        answer::PeerService,
        hosting, housekeeping,
        membership::{self, Membership},
        readiness::Readiness,
        recover::Recoverer,
        scrub,
        stores::Stores,
        timekeeping,
    },
    options::{Environment, Options},
    partition::Partitions,
    protocol::{Host, Raft},
    services::{self, AdminService, BackupService, BrokerService, KafkaService, Publisher, Troubles},
};

const HAND_OVER_WITHIN: Duration = Duration::from_secs(10);
const HANDOVERS_AT_ONCE: usize = 128;
/// Time for the other nodes to hear that this node is stopping, so that they hand no leadership back to it.
const NOTICE: Duration = Duration::from_millis(50);

/// A running broker. A cheap handle. It does not listen for clients itself: mount [`Broker::routes`] on a server.
#[derive(Clone)]
pub struct Broker(Arc<Parts>);

struct Parts {
    options: Arc<Options>,
    stores: Arc<Stores>,
    partitions: Arc<Partitions>,
    cuts: Arc<Cuts>,
    membership: Arc<Membership>,
    access: Access,
    routes: Routes,
    /// Keeps the service alive, since the transport holds only a weak reference.
    _peer_service: Arc<PeerService>,
    /// Held during a scrape, so that scrapes do not pile up.
    scraping: tokio::sync::Mutex<()>,
    stopping: CancellationToken,
    duties: TaskTracker,
}

impl Broker {
    pub async fn start(options: Options, environment: Environment) -> Result<Self, StorageError> {
        let (Environment { volume, dialer, listener, wall_clock, resident_bytes }, options) =
            (environment, Arc::new(options));
        let stores = Arc::new(Stores::open(volume, &options).await?);
        let store = stores.main.clone();
        let peers = membership::identify(&store, &options, dialer).await?;
        let clock = Arc::new(NodeClock::load(&store, wall_clock.clone()).await?);
        let stamping = clock.clone();
        let host = Host {
            store: store.clone(),
            peers: peers.clone(),
            copy_limit: Arc::new(CopyLimit::new(options.copy_bytes_per_second)),
            time: Arc::new(move || stamping.time()),
        };
        let catalog = CatalogReplica::start(host.clone(), clock).await?;
        let partitions = Partitions::new(catalog.clone(), options.memory);
        let finalizer = Arc::new(Finalizer::load(catalog.clone(), &options).await?);
        let peer_service =
            Arc::new(PeerService { partitions: partitions.clone(), finalizer: finalizer.clone() });
        peers.serve(&peer_service);
        housekeeping::report_disk(&store, &peers);
        let membership = Arc::new(Membership::new(options.clone(), catalog.clone())?);

        let access = Access {
            token_keys: options.token_keys.clone(),
            admin_namespace: options.admin_namespace.clone(),
            catalog: catalog.clone(),
            wall_clock,
        };
        let troubles = Arc::<Troubles>::default();
        let (cuts, awaits_restore) = (Arc::<Cuts>::default(), options.awaits_restore);
        let publisher = Arc::new(Publisher::new(partitions.clone(), options.memory));
        let admin = Arc::new(AdminService {
            awaits_restore,
            catalog: catalog.clone(),
            finalizer: finalizer.clone(),
            recoverer: Arc::new(Recoverer::new(membership.clone(), catalog.clone())),
            checks_tokens: options.token_keys.is_some(),
            memories: Default::default(),
            troubles: troubles.clone(),
        });
        let kafka = KafkaService {
            access: access.clone(),
            partitions: partitions.clone(),
            admin: admin.clone(),
            creates_topics: options.kafka_creates_topics,
            rebalanced: Default::default(),
            changing: Default::default(),
        };
        let broker = Self(Arc::new(Parts {
            routes: services::routes(
                BrokerService::new(access.clone(), partitions.clone(), publisher.clone(), troubles),
                admin.clone(),
                BackupService { partitions: partitions.clone(), cuts: cuts.clone(), admin, publisher },
                kafka,
            ),
            cuts: cuts.clone(),
            options,
            stores: stores.clone(),
            partitions: partitions.clone(),
            membership: membership.clone(),
            access,
            _peer_service: peer_service,
            scraping: Default::default(),
            stopping: CancellationToken::new(),
            duties: TaskTracker::new(),
        }));

        if let Some(listener) = listener {
            broker.spawn(millrace_transport::listen(listener, peers.clone()).map(Ok));
        }
        broker.spawn(timekeeping::keep_time(catalog.clone()));
        broker.spawn(async move { membership.belong().await });
        broker.spawn(async move {
            let lead = catalog.raft.while_leading(|leadership| {
                controller::lead(&catalog, &finalizer, awaits_restore, leadership)
            });
            tokio::try_join!(lead.map(Ok), finalizer.count_run_time(), finalizer.spread_format()).map(drop)
        });
        broker.spawn(hosting::host_replicas(partitions.clone(), stores.clone(), host));
        broker.spawn(housekeeping::watch_disk(store.clone(), peers));
        broker.spawn(housekeeping::watch_memory(partitions.clone(), resident_bytes));
        broker.spawn(housekeeping::share_quotas(partitions.clone()));
        broker.spawn(housekeeping::pace_groups(partitions.clone()));
        broker.spawn(housekeeping::succeed_lost_leaders(partitions.clone()));
        broker.spawn(housekeeping::trim_logs(partitions.clone()));
        broker.spawn(housekeeping::sweep(store, partitions.clone()));
        broker.spawn(cuts.expire());
        broker.spawn(scrub::keep_scrubbed(partitions, stores));
        Ok(broker)
    }

    /// The gRPC packages `millrace.broker.v1`, `millrace.admin.v1` and `millrace.kafka.v1`.
    pub fn routes(&self) -> Routes {
        self.0.routes.clone()
    }

    /// Identifies a caller by its token, and by whether its connection showed a broker's certificate. Every request for
    /// [`Self::routes`] must carry the resulting [`Caller`] as an extension.
    pub fn identify(&self, token: Option<&str>, is_broker: bool) -> Result<Caller> {
        self.0.access.identify(token, is_broker)
    }

    pub async fn authorize(&self, caller: &Caller, right: Right, name: &Name) -> Result<()> {
        self.0.access.authorize(caller, right, Object::Named(name)).await
    }

    /// Resolves with the refusal once `caller` no longer has `right` on the resource `name`.
    pub async fn revoked(&self, caller: &Caller, right: Right, name: &Name) -> Error {
        self.0.access.revoked(caller, right, Object::Named(name)).await
    }

    pub async fn metrics(&self) -> Registry {
        let _alone = self.0.scraping.lock().await;
        gauges::scrape(&self.0.partitions, &self.0.cuts, self.0.options.tls.as_ref()).await
    }

    /// Resolves once the node has joined, votes where it should, and has caught up. Until then it tells
    /// `waiting_for` what is missing.
    pub async fn ready(&self, waiting_for: impl FnMut(&str)) {
        let Parts { membership, stores, partitions, .. } = &*self.0;
        let Partitions { catalog, peers, .. } = &**partitions;
        Readiness { membership, stores, peers, catalog, partitions }.wait(waiting_for).await;
    }

    /// Resolves when storage has failed. The process must then exit: what it holds in memory may
    /// not be on disk.
    pub async fn failed(&self) -> StorageError {
        self.0.stores.main.failed().await
    }

    /// Hands each group that this node leads to another voter, where one can take over. The node keeps answering calls.
    pub async fn hand_over(&self) {
        let partitions = &self.0.partitions;
        partitions.peers.announce(|report| report.stopping = true);
        let hand_over = async {
            // Twice, since a handover to this node may have been under way.
            for _ in 0..2 {
                tokio::time::sleep(NOTICE).await;
                let led: Vec<_> = partitions.rafts().into_iter().filter(Raft::retire).collect();
                stream::iter(led)
                    .for_each_concurrent(HANDOVERS_AT_ONCE, async |raft| drop(raft.step_aside().await))
                    .await;
            }
        };
        let _ = tokio::time::timeout(HAND_OVER_WITHIN, hand_over).await;
    }

    /// Stops every replica and flushes, so that the next start has nothing to replay.
    pub async fn stop(&self) {
        let Parts { partitions, cuts, stores, stopping, duties, .. } = &*self.0;
        stopping.cancel();
        duties.close();
        duties.wait().await;
        cuts.clear();
        let replicas = partitions.all();
        tokio::join!(
            join_all(replicas.iter().map(|replica| partitions.stop(replica.group()))),
            partitions.catalog.raft.stop()
        );
        partitions.peers.close();
        let store = stores.main.clone();
        if let Err(error) = blocking(move || store.flush()).await {
            tracing::warn!(%error, "could not flush; the next start will replay the log");
        }
    }

    /// Runs a background duty until the node stops. If the duty fails, [`Self::failed`] resolves with its error.
    fn spawn(&self, duty: impl Future<Output = Result<(), StorageError>> + Send + 'static) {
        let (stopping, store) = (self.0.stopping.clone(), self.0.stores.main.clone());
        self.0.duties.spawn(async move {
            if let Some(Err(error)) = stopping.run_until_cancelled(duty).await {
                store.fail(error);
            }
        });
    }
}
