//! The run itself: what happens when, and what the network carries.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use millrace_api::{Batch, Epoch, Name, PartitionId, ProducerId, SubscriptionId, Time};
use millrace_client::routing::{Fate, Outbox, Shipment, TopicView};
use millrace_core::{
    catalog::{self, Catalog, Topic},
    dispatch::{Budget, Clearance, Now, Question},
    partition::{Append, Command, Config, Lease, Outcome, Redrive, Step},
};

use crate::{
    ledger::{Check, Ledger},
    replica::Replica,
};

const STEPS: usize = 400;
const ROUNDS_TO_DRAIN: usize = 400;

/// A broken protocol, which the checks must notice.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    OpenBeforeClose,
    NoGate,
}

#[derive(Clone)]
pub enum Packet {
    Configure(Box<Config>),
    Taken(PartitionId, Step),
    /// With the epoch of the sender's routes.
    Append(PartitionId, Append),
    Appended {
        producer: ProducerId,
        sequence: u64,
        outcome: Outcome,
    },
    Redrive(PartitionId, Redrive),
    /// From a partition, in one of its terms.
    Question(PartitionId, u32, Question),
    Answer(PartitionId, u32, Question, Clearance),
}

pub struct Producer {
    pub outbox: Outbox,
    pub out: Vec<Shipment>,
}

pub struct World {
    pub random: Rng,
    pub flaw: Option<Flaw>,
    pub now: Now,
    pub catalog: Catalog,
    /// Every view that a client could have been given, oldest first.
    pub views: Vec<Arc<TopicView>>,
    /// What the catalog's leader has heard.
    pub taken: BTreeSet<(Step, PartitionId)>,
    /// The subscriptions that are not Ready yet, each with its step.
    pub unready: Vec<(SubscriptionId, Step)>,
    pub replicas: BTreeMap<PartitionId, Replica>,
    pub producers: Vec<Producer>,
    pub published: u64,
    pub leases: Vec<(PartitionId, SubscriptionId, Lease)>,
    /// The one that is under way, with its target.
    pub redrive: Option<(PartitionId, Redrive)>,
    pub network: Vec<Packet>,
    pub ledger: Ledger,
    /// It does not hear the catalog's leader.
    deaf: Option<PartitionId>,
    budget: Budget,
}

impl World {
    /// First safety under faults, then progress without them. Gives the last epoch.
    pub fn run(seed: u64, flaw: Option<Flaw>) -> Result<u64, String> {
        fastrand::seed(seed);
        let mut world = Self::new(Rng::with_seed(seed), flaw);
        world.begin();
        for _ in 0..STEPS {
            world.step()?;
        }
        for _ in 0..ROUNDS_TO_DRAIN {
            world.calm_round()?;
            if world.is_drained() {
                return world.ledger.close(world.published).map(|()| world.topic().routes.epoch);
            }
        }
        Err("it does not drain".into())
    }

    pub fn topic(&self) -> Arc<Topic> {
        self.catalog.topics[&name("t")].clone()
    }

    /// One that the catalog refuses does nothing.
    pub fn command(&mut self, command: catalog::Command) {
        let entry = self.catalog.decide(self.now.wall, command, &[]);
        let Ok((catalog, _)) = self.catalog.apply(self.now.wall, &entry) else { return };
        self.catalog = catalog;
        let topic = self.topic();
        self.replicas.retain(|id, _| topic.partitions.iter().any(|placement| placement.id == *id));
        for placement in &topic.partitions {
            self.replicas.entry(placement.id).or_insert_with(|| Replica::new(self.budget.clone(), self.now));
        }
        if self.views.last().is_none_or(|view| view.routes.epoch != topic.routes.epoch) {
            let (config, routes) = (topic.config.clone(), topic.routes.clone().into());
            self.views.push(Arc::new(TopicView { config, routes, ..TopicView::default() }));
        }
        for (id, _) in self.unready.extract_if(.., |(_, step)| *step <= topic.confirmed) {
            self.ledger.owed_from.insert(id, self.ledger.len());
        }
    }

    pub fn some_partition(&mut self) -> PartitionId {
        *self.random.choice(self.replicas.keys()).expect("a topic has partitions")
    }

    fn new(mut random: Rng, flaw: Option<Flaw>) -> Self {
        // With no memory at all, every line spills and only one message of each lane is up.
        let budget = Budget::new([0, 20_000, 1 << 30][random.usize(..3)]);
        let node = catalog::Command::Register(catalog::Node { format: 2, ..Default::default() });
        let (catalog, _) = Catalog::default().apply(Time(1), &node.into()).expect("it may join");
        let (views, taken, unready, replicas, producers, published, leases, redrive, network, ledger) =
            Default::default();
        let now = Now { wall: Time(1), steady: Instant::now() };
        Self {
            random,
            flaw,
            now,
            catalog,
            views,
            taken,
            unready,
            replicas,
            producers,
            published,
            leases,
            redrive,
            network,
            ledger,
            deaf: None,
            budget,
        }
    }

    fn step(&mut self) -> Check {
        let partition = self.some_partition();
        match self.random.u32(..200) {
            0..70 => (0..=self.network.len() / 2).try_for_each(|_| self.carry(false))?,
            70..76 => self.deaf = self.random.bool().then_some(partition),
            76..90 => self.lead_catalog(),
            90..100 => self.commit(partition)?,
            100..118 => self.lead(partition),
            118..136 => self.take(partition),
            136..150 => self.settle(false),
            150..162 => self.publish(),
            162..172 => self.produce(),
            172..184 => self.lead_catalog(),
            184..190 => self.reconfigure(),
            190..192 => self.pass(Duration::from_secs(1)),
            192 => self.pass(Duration::from_secs(50)),
            193..195 => self.fail_over(partition)?,
            195 => self.taken.clear(),
            196 => self.seek(partition),
            197 => self.subscribe(),
            198 => self.begin_redrive(partition),
            _ => self.tidy(),
        }
        self.pass(Duration::from_millis(5));
        Ok(())
    }

    fn calm_round(&mut self) -> Check {
        self.lead_catalog();
        self.produce();
        self.pass(Duration::from_millis(300));
        for partition in self.replicas.keys().copied().collect::<Vec<_>>() {
            self.lead(partition);
            (0..3).for_each(|_| self.take(partition));
        }
        while !self.network.is_empty()
            || !self.leases.is_empty()
            || self.replicas.values().any(|r| !r.proposals.is_empty())
        {
            self.carry(true)?;
            self.settle(true);
            self.replicas
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|partition| self.commit(partition))?;
        }
        Ok(())
    }

    fn is_drained(&self) -> bool {
        let topic = self.topic();
        let settled = |replica: &Replica| {
            let mut progress = self.catalog.subscriptions.values().map(|s| replica.partition.progress(s.id));
            progress.all(|progress| {
                progress.is_some_and(|progress| progress.unsettled_count(replica.partition.end()) == 0)
            })
        };
        (topic.confirmed, topic.is_changing(), topic.unmet) == (topic.step, false, false)
            && self.catalog.subscriptions.values().all(|subscription| subscription.seeks.is_empty())
            && self
                .producers
                .iter()
                .all(|producer| producer.out.is_empty() && !producer.outbox.awaits_routes())
            && self.replicas.values().all(settled)
            && self.ledger.len() as u64 >= self.published
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
    }

    /// Only some proposals outlive the leader.
    fn fail_over(&mut self, partition: PartitionId) -> Check {
        let (surviving, now) = (self.random.usize(..3), self.now);
        self.replicas.entry(partition).and_modify(|replica| replica.proposals.truncate(surviving));
        self.commit(partition)?;
        self.replicas.entry(partition).and_modify(|replica| replica.fail_over(now));
        Ok(())
    }

    /// Delivers any one packet. Unless it is `calm`, that may be lost, or arrive again later.
    fn carry(&mut self, calm: bool) -> Check {
        let Some(index) = self.random.choice(0..self.network.len()) else { return Ok(()) };
        let packet = self.network.swap_remove(index);
        match (self.random.u32(..20), packet) {
            // Its call times out.
            (0, Packet::Question(from, term, question) | Packet::Answer(from, term, question, _))
                if !calm =>
            {
                self.network.push(Packet::Answer(from, term, question, Clearance::Nothing));
            }
            (0, _) if !calm => {}
            (_, Packet::Configure(config)) if !calm && self.deaf == Some(config.partition) => {}
            (1, packet) if !calm => {
                self.network.push(packet.clone());
                self.deliver(packet)?;
            }
            (_, packet) => self.deliver(packet)?,
        }
        Ok(())
    }

    fn deliver(&mut self, packet: Packet) -> Check {
        match packet {
            Packet::Configure(config) => {
                let partition = config.partition;
                self.replicas
                    .entry(partition)
                    .and_modify(|replica| replica.proposals.push_back(Command::Configure(config)));
                return self.commit(partition);
            }
            Packet::Taken(partition, step) => _ = self.taken.insert((step, partition)),
            Packet::Append(to, Append { producer, sequence, epoch, batch, .. }) => {
                return self.propose(to, &batch.clone(), epoch, |epoch| {
                    Command::Append(Append::checked(producer, sequence, epoch, batch))
                });
            }
            Packet::Redrive(to, redrive) => {
                let (batch, epoch) = (redrive.batch.clone(), redrive.epoch);
                return self.propose(to, &batch, epoch, |epoch| {
                    Command::Redrive(Redrive { epoch: epoch.unwrap_or_default(), ..redrive })
                });
            }
            Packet::Appended { producer, sequence, outcome } => {
                let view = self.some_view();
                let producer = &mut self.producers[usize::from(producer.0[0])];
                if let Some(shipment) = producer.out.extract_if(.., |out| out.sequence == sequence).next() {
                    let fate = if let Outcome::Stored(first) = outcome {
                        Fate::Stored(first)
                    } else {
                        Fate::TurnedAway(view)
                    };
                    producer.outbox.handle_fate(shipment, fate);
                }
            }
            Packet::Question(from, term, question) => {
                let clearance = match self.replicas.get(&question.close.partition) {
                    _ if self.flaw == Some(Flaw::NoGate) => Clearance::Everything,
                    Some(replica) => replica.schedule.clearance(&replica.partition, question),
                    None => Clearance::Nothing,
                };
                self.network.push(Packet::Answer(from, term, question, clearance));
            }
            Packet::Answer(to, term, question, clearance) => {
                if let Some(replica) = self.replicas.get_mut(&to).filter(|replica| replica.term == term) {
                    replica.schedule.handle_clearance(&replica.partition, question, clearance, self.now);
                }
            }
        }
        Ok(())
    }

    /// Checks a batch as a leader does. Half of the time, other things happen before it is committed.
    fn propose(
        &mut self,
        to: PartitionId,
        batch: &Batch,
        senders: Epoch,
        command: impl FnOnce(Option<Epoch>) -> Command,
    ) -> Check {
        let Some(replica) = self.replicas.get_mut(&to) else { return Ok(()) };
        let Some(config) = replica.partition.config() else { return Ok(()) };
        let belongs =
            Batch::rows(&batch.attributes).all(|row| config.takes(config.topic.owner(row.attributes)));
        replica.proposals.extend(config.verdict(belongs, senders).map(command));
        if self.random.bool() { self.commit(to) } else { Ok(()) }
    }

    fn commit(&mut self, id: PartitionId) -> Check {
        while let Some(replica) = self.replicas.get_mut(&id)
            && let Some(command) = replica.proposals.pop_front()
        {
            let (first, outcome) = (replica.partition.end(), replica.apply(command.clone(), self.now));
            let stored = replica.partition.end() > first;
            let mut record = |batch: &Batch, copy_for| {
                let mut rows = (0..).zip(Batch::rows(&batch.attributes)).filter(|_| stored);
                rows.try_for_each(|(index, row)| {
                    self.ledger.store(row.attributes, (id, first.plus(index)), copy_for)
                })
            };
            match (command, outcome) {
                (_, Outcome::Refused(_)) => {}
                (Command::Configure(config), _) => self.network.push(Packet::Taken(id, config.step)),
                (Command::Append(Append { producer, sequence, batch, .. }), outcome) => {
                    record(&batch, None)?;
                    self.network.push(Packet::Appended { producer, sequence, outcome });
                }
                (Command::Redrive(redrive), outcome) => {
                    record(&redrive.batch, Some(redrive.subscription))?;
                    self.end_redrive(id, &redrive, outcome == Outcome::Done);
                }
                (Command::Lease { subscription, .. }, Outcome::Leased(grants)) => {
                    for grant in grants {
                        self.ledger.hand_out(subscription, (id, grant.lease.offset), &self.replicas)?;
                        self.leases.push((id, subscription, grant.lease));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn name(name: &str) -> Name {
    Name { namespace: "default".into(), name: name.into() }
}
