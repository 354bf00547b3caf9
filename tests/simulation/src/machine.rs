//! One simulated machine: its volume, its wall clock, and the broker's process.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use fastrand::Rng;
use millrace_api::{DEFAULT_POOL, FinalizeAfter, Time};
use millrace_server::{Broker, Environment, Options, StorageError};
use millrace_storage::{MemoryVolume, Syncs};
use tokio_util::sync::CancellationToken;

use crate::{
    conditions::Conditions,
    network::{self, CLIENT_PORT, PEER_PORT, PeerDialer, PeerListener},
};

/// The machines that every broker names as its `--peers`.
pub const SEEDS: [&str; 3] = ["a", "b", "c"];
pub const VOLUME_BYTES: u64 = 1 << 30;
/// The true time at which every run begins.
const START: Time = Time(1_800_000_000_000);

pub struct Machine {
    pub name: &'static str,
    /// Whether the machine is meant to run a broker. The broker may be down all the same.
    pub is_member: Cell<bool>,
    pub volume: RefCell<MemoryVolume>,
    /// By how many milliseconds the machine's wall clock is ahead of the true time.
    pub clock_offset: Arc<AtomicI64>,
    /// What the broker waits for. `None` once it is ready.
    pub awaited: RefCell<Option<String>>,
    /// Cancelling this token sends the broker the equivalent of SIGTERM.
    pub terminate: RefCell<CancellationToken>,
    pub is_running: Cell<bool>,
    /// While this is set, the broker is right to stop with an I/O error.
    pub disk_fails: Cell<bool>,
    conditions: Conditions,
}

impl Machine {
    pub fn new(name: &'static str, is_member: bool, conditions: Conditions) -> Self {
        Self {
            name,
            is_member: is_member.into(),
            volume: empty_volume(&conditions).into(),
            clock_offset: Arc::default(),
            awaited: Some("its start".into()).into(),
            terminate: RefCell::default(),
            is_running: false.into(),
            disk_fails: false.into(),
            conditions,
        }
    }

    pub fn address(&self) -> String {
        format!("{}:{CLIENT_PORT}", self.name)
    }

    pub fn is_ready(&self) -> bool {
        self.awaited.borrow().is_none()
    }

    pub fn wipe(&self) {
        self.volume.replace(empty_volume(&self.conditions));
    }

    /// Runs the broker as `millrace serve` does. Returns when the process would exit.
    pub async fn serve(&self) {
        match self.run_broker().await {
            Ok(()) => {}
            Err(StorageError::Io(_)) if self.disk_fails.get() => {}
            Err(error) => panic!("the broker {} has stopped: {error}", self.name),
        }
    }

    async fn run_broker(&self) -> Result<(), StorageError> {
        let (terminate, offset) = (self.terminate.borrow().clone(), self.clock_offset.clone());
        let wall_clock = move || {
            Time(
                (START + turmoil::sim_elapsed().unwrap_or_default())
                    .0
                    .saturating_add_signed(offset.load(Relaxed)),
            )
        };
        let volume = Arc::new(self.volume.borrow().clone());
        let environment = Environment {
            volume,
            dialer: Arc::new(PeerDialer),
            listener: Some(Box::new(PeerListener(network::bind(PEER_PORT).await))),
            wall_clock: Arc::new(wall_clock),
            resident_bytes: || None,
        };
        let broker = Broker::start(self.options(), environment).await?;
        let server = tokio::spawn(network::serve(broker.routes()));
        let life = async {
            let ready = broker.ready(|awaited| drop(self.awaited.replace(Some(awaited.into()))));
            if terminate.run_until_cancelled(ready).await.is_some() {
                self.awaited.take();
                terminate.cancelled().await;
            }
            broker.hand_over().await;
            server.abort();
            broker.stop().await;
        };
        tokio::select! {
            () = life => Ok(()),
            fault = broker.failed() => Err(fault),
        }
    }

    fn options(&self) -> Options {
        Options {
            address: self.address(),
            memory: 64 << 20,
            peer_address: format!("{}:{PEER_PORT}", self.name),
            peers: SEEDS.map(|name| format!("{name}:{PEER_PORT}")).into(),
            cluster: None,
            pool: DEFAULT_POOL.into(),
            pool_size: SEEDS.len() as u32,
            zone: String::new(),
            host: self.name.into(),
            zone_file: None,
            copy_bytes_per_second: 4 << 20,
            finalize_after: FinalizeAfter::Never,
            awaits_restore: false,
            kafka_creates_topics: false,
            founding_format: self.conditions.format,
            tls: None,
            token_keys: None,
            admin_namespace: None,
        }
    }
}

fn empty_volume(conditions: &Conditions) -> MemoryVolume {
    let volume = MemoryVolume::new(VOLUME_BYTES, conditions.flush_bytes, Rng::with_seed(fastrand::u64(..)));
    volume.set_syncs(Syncs::Within(conditions.sync_time));
    volume
}
