//! The fault harness: publishers and workers record a history while faults strike a cluster. Then the
//! faults stop, everything must drain, and the history is checked.
//!
//! A seed fixes the faults and what each client does. It cannot fix how the processes interleave.

mod fault;

use std::time::Duration;

use fastrand::Rng;
pub use fault::Fault;
use millrace_client::Client;
use millrace_workload::{
    ACK_DEADLINE, Consumption, Recorder, Torrent,
    accounting::{Accounts, WANTED},
    check, drain, reroute,
};
pub use millrace_workload::{Finding, Wrong, entity};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{Cluster, eventually, manifest};

/// The Queue whose messages are counted.
const COUNTED: &str = "counted";
const TORRENT: &str = "torrent";
const ENTITY_PAUSE: Duration = Duration::from_secs(8);
const PUBLISHERS_PER_TOPIC: u32 = 2;
const WORKERS_PER_SUBSCRIPTION: usize = 2;

/// Each one's name and delivery.
type Subscriptions = &'static [(&'static str, &'static str)];

/// Each topic's name, spec and subscriptions.
const TOPICS: [(&str, &str, Subscriptions); 2] = [
    (
        "stream",
        "partitions: 3, retention: {maxAge: 7d}",
        &[("keyed", "Keyed"), ("partitioned", "Partitioned"), ("exclusive", "Exclusive")],
    ),
    (
        "queue",
        "type: Queue, partitions: 2, retention: {maxAge: 7d}, deduplicationWindow: 20s, erasure: {subjectAttribute: partitionkey}",
        &[("competing", "Competing"), ("jobs", "Keyed")],
    ),
];

pub struct Trial {
    pub cluster: Cluster,
    pub random: Rng,
    recorders: Vec<Recorder>,
    race: entity::Race,
    accounts: Accounts,
    torrent: Option<Torrent>,
    publishers: JoinSet<()>,
    workers: JoinSet<()>,
    changes: JoinSet<()>,
    administrator: Client,
    calm: CancellationToken,
}

#[derive(Debug)]
pub struct Verdict {
    pub confirmed: usize,
    /// The publishes that were refused, or whose outcome is unknown.
    pub unconfirmed: usize,
    pub deliveries: usize,
    /// Of the Stream's routes. Each change makes two.
    pub epochs: u64,
    pub findings: Vec<Finding>,
}

impl Trial {
    /// Returns once messages flow through `cluster`, which is ready.
    pub async fn begin(cluster: Cluster, seed: u64) -> Self {
        let ((recorders, publishers, workers, changes, calm), administrator) =
            (Default::default(), cluster[0].client());
        administrator.reach().await.unwrap();
        let mut trial = Self {
            cluster,
            random: Rng::with_seed(seed),
            race: entity::Race::default(),
            accounts: Accounts::new(COUNTED),
            torrent: None,
            recorders,
            publishers,
            workers,
            changes,
            administrator,
            calm,
        };

        for (topic, spec, subscriptions) in TOPICS {
            let declare = |(name, _): &(&str, &str)| subscription(name, "");
            trial.cluster[0]
                .apply(
                    &(manifest::topic(topic, spec) + &subscriptions.iter().map(declare).collect::<String>()),
                )
                .await;
            let recorder = Recorder::new(topic);
            for &(name, delivery) in subscriptions {
                let consumption = Consumption { ordered: delivery != "Competing", ..Consumption::default() };
                recorder.history.lock().subscriptions.insert(name.into(), consumption);
                let (follows_log, mut groups) = (
                    matches!(delivery, "Partitioned" | "Exclusive"),
                    vec![String::new(); WORKERS_PER_SUBSCRIPTION],
                );
                if !follows_log {
                    trial.cluster[0].apply(&manifest::group(name, name, "tier: gold")).await;
                    groups.push(name.into());
                }
                for group in groups {
                    let client = trial.client().await;
                    trial.workers.spawn(recorder.clone().work(
                        client,
                        name,
                        group,
                        follows_log,
                        trial.random.fork(),
                        trial.calm.clone(),
                    ));
                }
            }
            for number in 0..PUBLISHERS_PER_TOPIC {
                let client = trial.client().await;
                trial.publishers.spawn(recorder.clone().publish(
                    client,
                    number,
                    trial.random.fork(),
                    trial.calm.clone(),
                ));
            }
            trial.recorders.push(recorder);
        }
        trial.cluster[0].apply(&manifest::topic("ledger", entity::MANIFEST_SPEC)).await;
        let clients = [trial.client().await, trial.client().await];
        for client in clients.into_iter().cycle().take(entity::WRITERS) {
            trial.publishers.spawn(trial.race.clone().write(
                client,
                trial.random.fork(),
                ENTITY_PAUSE,
                trial.calm.clone(),
            ));
        }
        trial.begin_accounting(Rng::with_seed(!seed)).await;
        trial.await_progress().await;
        trial
    }

    /// Adds a Queue that carries up to `rate` messages a second.
    pub async fn add_torrent(&mut self, rate: u32) -> Torrent {
        const PUBLISHERS: u32 = 4;
        let spec = format!(
            "ackDeadline: {}s, retry: {{backoff: 10ms, onExhausted: KeepRetrying}}",
            ACK_DEADLINE.as_secs()
        );
        let manifests = manifest::topic(TORRENT, "type: Queue, partitions: 3")
            + &manifest::subscription(TORRENT, TORRENT, &spec);
        self.cluster[0].apply(&manifests).await;
        let torrent = Torrent::new(TORRENT);
        for number in 0..PUBLISHERS {
            let client = self.client().await;
            self.publishers.spawn(torrent.clone().publish(
                client.clone(),
                number,
                rate / PUBLISHERS,
                self.calm.clone(),
            ));
            self.workers.spawn(torrent.clone().work(client));
        }
        self.torrent.insert(torrent).clone()
    }

    /// Begins to change the topics' tiers and partitions.
    pub fn reroute(&mut self) {
        for topic in TOPICS.iter().map(|(topic, ..)| *topic).chain(self.torrent.as_ref().map(|_| TORRENT)) {
            self.changes.spawn(reroute(self.administrator.clone(), topic, self.random.fork()));
        }
    }

    /// Has `fault` befall a random node for a random time. Half of the time that is while the routes are
    /// changing, and half of the time the next comes before the cluster has got over it.
    pub async fn strike(&mut self, fault: Fault) {
        let node = self.random.usize(..self.cluster.nodes.len());
        let time = Duration::from_millis(self.random.u64(200..4500));
        if self.random.bool() {
            self.reroute();
            sleep(Duration::from_millis(self.random.u64(..150))).await;
        }
        fault.strike(&mut self.cluster, node, time, &mut self.random).await;
        if self.random.bool() {
            self.await_progress().await;
        }
        sleep(Duration::from_millis(self.random.u64(..1000))).await;
    }

    /// Waits until each topic has confirmed some more.
    pub async fn await_progress(&self) {
        for recorder in &self.recorders {
            let confirmed = || recorder.history.lock().confirmed().count();
            let before = confirmed();
            eventually(
                &format!("{} takes messages", recorder.topic),
                async || confirmed(),
                |now| *now > before + 10,
            )
            .await;
        }
    }

    /// Stops publishing, lets the workers drain what they can, and checks the history.
    pub async fn end(&mut self) -> Verdict {
        std::mem::take(&mut self.changes).join_all().await;
        self.calm.cancel();
        std::mem::take(&mut self.publishers).join_all().await;
        let (client, mut findings) = (self.client().await, Vec::new());
        let names = TOPICS.iter().flat_map(|(.., subscriptions)| *subscriptions).map(|(name, _)| *name);
        for name in names {
            findings.extend(drain(&client, name).await);
            if let Some(status) =
                client.subscription(name).status().await.ok().filter(|status| status.removed > 0)
            {
                findings.push((Wrong::Lost, format!("{name}: no rule was due, yet {:?}", status.removed_by)));
            }
        }
        if let Some(torrent) = &self.torrent {
            findings.extend(drain(&client, TORRENT).await.into_iter().chain(torrent.check()));
        }
        findings.extend(self.accounts.check(&client).await);
        assert!(self.workers.try_join_next().is_none(), "a worker has failed");
        self.workers.shutdown().await;
        findings.extend(self.race.check(&client).await);
        let epochs = self.recorders[0].read(&client, &self.calm).await;

        let mut verdict = Verdict { confirmed: 0, unconfirmed: 0, deliveries: 0, epochs, findings };
        for recorder in &self.recorders {
            let history = recorder.history.lock();
            let confirmed = history.confirmed().count();
            verdict.confirmed += confirmed;
            verdict.unconfirmed += history.published.len() - confirmed;
            verdict.deliveries += history.subscriptions.values().map(|s| s.deliveries.len()).sum::<usize>();
            verdict.findings.extend(check(&history));
        }
        verdict
    }

    async fn begin_accounting(&mut self, mut random: Rng) {
        self.cluster[0].apply(&manifest::topic(COUNTED, "type: Queue, partitions: 2")).await;
        let (client, accounts, calm) = (self.cluster[0].client(), self.accounts.clone(), self.calm.clone());
        client.reach().await.unwrap();
        accounts.declare(&client, WANTED).await.unwrap();
        self.publishers.spawn(accounts.clone().publish(client.clone(), random.fork(), calm.clone()));
        self.publishers.spawn(accounts.clone().meddle(client.clone(), random.fork(), calm.clone()));
        self.workers.spawn(accounts.work(client, random.fork(), calm));
    }

    /// A client of its own, through a random node that is ready.
    async fn client(&mut self) -> Client {
        let start = self.random.usize(..self.cluster.nodes.len());
        for node in self.cluster.nodes.iter().cycle().skip(start).take(self.cluster.nodes.len()) {
            if node.is_ready().await {
                let client = node.client();
                client.reach().await.unwrap();
                return client;
            }
        }
        panic!("no node is ready");
    }
}

/// The manifest of one of a trial's subscriptions, with `more` in its spec.
pub fn subscription(name: &str, more: &str) -> String {
    let mut all =
        TOPICS.iter().flat_map(|(topic, _, subscriptions)| subscriptions.iter().map(move |s| (topic, s)));
    let (topic, (_, delivery)) = all.find(|(_, (known, _))| *known == name).expect("the trial has it");
    let retry = "retry: {backoff: 10ms, maxBackoff: 50ms, onExhausted: KeepRetrying}";
    manifest::subscription(
        name,
        topic,
        &format!("delivery: {delivery}, ackDeadline: {}s, {retry}, {more}", ACK_DEADLINE.as_secs()),
    )
}

impl Verdict {
    #[track_caller]
    pub fn assert_clean(&self) {
        let first = &self.findings[..self.findings.len().min(10)];
        assert!(first.is_empty(), "{} findings, of which the first are {first:#?}", self.findings.len());
    }

    pub fn found(&self, wrong: Wrong) -> bool {
        self.findings.iter().any(|(kind, _)| *kind == wrong)
    }
}
