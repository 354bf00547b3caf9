//! The shell that a server puts around a partition, with a queue in place of Raft.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use millrace_api::{
    AttributesBuilder, Batch, Epoch, MemberId, Message, Offset, PartitionId, ProducerId, SubscriptionId,
    Time,
    proto::{
        admin::{Delivery, SubscriptionConfig, TopicConfig, TopicType},
        broker::Routes,
    },
};
use millrace_core::{
    dispatch::{Budget, Now, Scanner, Schedule, Worker},
    partition::{
        self, Append, AppendAndLease, Command, Config, Discard, Lease, Log, Outcome, Partition, Position,
        Redrive, Step, Verdict,
    },
    tables::{MemoryTables, Table},
};

use crate::model::{Model, Sent, State};

pub const MAX_ATTEMPTS: u32 = 3;

const SUBSCRIPTION: SubscriptionId = SubscriptionId(1);

#[derive(Clone, Copy, Debug)]
pub struct SubscriptionSettings {
    pub delivery: Delivery,
    pub queue: bool,
    pub keep_retrying: bool,
    pub memory: usize,
}

#[derive(Clone, Debug)]
pub enum Action {
    Publish(Vec<Sent>),
    /// Publishes the same batch so many times.
    Burst(Vec<Sent>, usize),
    /// Proposes a batch with its leases, if the schedule reserves it for a worker. Another may overtake it.
    PublishToWaiting(Vec<Sent>),
    /// Reads one chunk into the schedule.
    Scan,
    Take {
        member: u64,
        max: usize,
    },
    /// Answers one of the latest leases, which may have ended.
    Settle {
        lease: usize,
        verdict: u8,
    },
    /// Applies the oldest proposal.
    Commit,
    Wait(u64),
    /// These three name an offset by its remainder.
    Seek(usize),
    /// Applies retention.
    Remove(usize),
    GiveUp(usize),
    /// Redrives every dead letter, twice over.
    Redrive,
    /// Proposes to skip the tenant's present backlog.
    Skip(u8),
    Pause {
        tenant: u8,
        paused: bool,
    },
    /// Lets the leader finish all that it has to do, and compares it with the model.
    Quiesce,
    /// A new leader starts from the stored rows. Only some proposals outlive the old one.
    Fail {
        surviving: usize,
    },
}

pub struct Leader {
    settings: SubscriptionSettings,
    tables: MemoryTables,
    partition: Partition,
    budget: Budget,
    schedule: Schedule,
    proposals: VecDeque<Command>,
    now: Now,
    leases: Vec<Lease>,
    batches: u64,
    /// The messages of the batch that was last reserved.
    reserved: Vec<Sent>,
    model: Model,
}

impl Leader {
    pub fn new(settings: SubscriptionSettings) -> Self {
        let (budget, now) = (Budget::new(settings.memory), Now { wall: Time(1), steady: Instant::now() });
        let mut leader = Self {
            settings,
            tables: MemoryTables::default(),
            partition: Partition::default(),
            schedule: Schedule::new(&Partition::default(), budget.clone(), now),
            budget,
            proposals: VecDeque::new(),
            now,
            leases: Vec::new(),
            batches: 0,
            reserved: Vec::new(),
            model: Model::new(settings),
        };
        leader.apply(Command::Configure(config(settings).into()));
        leader
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Publish(sent) => self.publish(&sent),
            Action::Burst(sent, batches) => (0..batches).for_each(|_| self.publish(&sent)),
            Action::PublishToWaiting(sent) => self.publish_to_waiting(sent),
            Action::Scan => drop(self.scan()),
            Action::Take { member, max } => {
                let progress = self.partition.progress(SUBSCRIPTION).expect("it is configured");
                let dispatcher = self.schedule.dispatcher(SUBSCRIPTION).expect("it is configured");
                let picks = dispatcher.pick(
                    Worker { member: MemberId(member), ..Worker::default() },
                    max,
                    &mut { usize::MAX },
                    progress,
                    self.now,
                );
                self.proposals.extend((!picks.is_empty()).then(|| picks.into_command(SUBSCRIPTION)));
            }
            Action::Settle { lease, verdict } => {
                let latest = self.leases.iter().rev().nth(lease % self.leases.len().clamp(1, 6));
                self.proposals.extend(latest.map(|lease| settle(*lease, verdict)));
            }
            Action::Commit => drop(self.commit()),
            Action::Wait(millis) => {
                let time = Duration::from_millis(millis);
                self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
                self.proposals.extend(self.schedule.poll_commands(&self.partition, self.now));
            }
            Action::Quiesce => self.quiesce(),
            Action::Seek(to) => self.seek(self.offset(to)),
            Action::Remove(before) => {
                // What the filter refuses is then settled, and not counted as removed.
                self.quiesce();
                self.proposals.push_back(Command::Remove { before: self.offset(before) });
            }
            Action::GiveUp(offset) => {
                self.proposals.push_back(Command::GiveUp {
                    subscription: SUBSCRIPTION,
                    offsets: vec![self.offset(offset)],
                });
            }
            Action::Redrive => self.redrive(),
            Action::Skip(tenant) => {
                let ranges = self.model.backlog_of(tenant).map(|offset| offset..offset.plus(1)).collect();
                let revision = self.partition.progress(SUBSCRIPTION).expect("it is configured").revision();
                self.proposals.push_back(Command::Discard(Discard {
                    subscription: SUBSCRIPTION,
                    revision,
                    ranges,
                }));
            }
            Action::Pause { .. } if self.settings.delivery.follows_log() => {}
            Action::Pause { tenant, paused } => {
                // What has been picked may still go out.
                while self.commit() {}
                self.model.paused[usize::from(tenant)] = paused;
                let names = (0..3)
                    .filter(|tenant| self.model.paused[*tenant])
                    .map(|tenant| tenant.to_string())
                    .collect();
                self.reconfigure(|settings| settings.paused_tenants = names);
            }
            Action::Fail { surviving } => {
                self.proposals.truncate(surviving);
                while self.commit() {}
                self.partition = Partition::load(&self.tables).expect("the rows are whole");
                self.schedule = Schedule::new(&self.partition, self.budget.clone(), self.now);
            }
        }
    }

    /// With workers that ack everything, every message must end up settled.
    pub fn drain(mut self) {
        (0..3).for_each(|tenant| self.act(Action::Pause { tenant, paused: false }));
        for _ in 0..=2 * self.model.entries.len() + 2 {
            self.act(Action::Wait(5000));
            self.quiesce();
            self.leases.clear();
            self.act(Action::Take { member: 1, max: 100 });
            while self.commit() {}
            self.proposals.extend(self.leases.drain(..).map(|lease| settle(lease, 0)));
            self.quiesce();
            if self.model.count(|entry| entry.is_open()) == 0 {
                break;
            }
        }
        assert_eq!(self.model.count(|entry| entry.is_open()), 0, "{:#?}", self.model.entries);
        assert_eq!(self.budget.used(), 0, "a line has kept its memory");
        if self.settings.queue {
            assert_eq!((self.partition.messages(), self.partition.bytes()), (0, 0));
            assert_eq!(self.tables.rows(Table::Data), self.model.dead_letters.len());
        }
    }

    fn quiesce(&mut self) {
        loop {
            let scanned = self.scan();
            self.proposals.extend(self.schedule.poll_commands(&self.partition, self.now));
            if !self.commit() && !scanned {
                break;
            }
        }
        let progress = self.partition.progress(SUBSCRIPTION).expect("it is configured");
        let dispatcher = self.schedule.dispatcher(SUBSCRIPTION).expect("it is configured");
        let status = dispatcher.status(progress, self.partition.end());
        let out = self.model.count(|entry| matches!(entry.state, State::Out { .. }));

        let open = self.model.count(|entry| entry.is_open());
        assert_eq!((status.backlog, status.removed), (open, self.model.removed));
        assert_eq!(status.in_flight, out);
        assert_eq!(status.dead_letters, self.model.dead_letters.len() as u64);

        // Nothing that could go out is held back.
        let ready =
            dispatcher.offer(Worker { member: MemberId(1), ..Worker::default() }, self.now.steady).ready;
        let deliverable = self.model.deliverable(self.now.wall).count();
        if self.partition.config().is_some_and(|config| !config.delivers_to(SUBSCRIPTION)) {
            assert_eq!(ready, 0);
        } else if !self.settings.delivery.follows_log() && self.settings.memory >= 1 << 30 {
            // It is an estimate, which includes the messages of paused tenants.
            assert!(
                ready == deliverable
                    || (ready > deliverable && deliverable > 0 && self.model.paused.contains(&true))
            );
        } else if !self.settings.delivery.follows_log() || out == 0 {
            assert_eq!(ready > 0, deliverable > 0);
        }
    }

    fn offset(&self, number: usize) -> Offset {
        Offset((number % (self.model.entries.len() + 1)) as u64)
    }

    /// As the catalog does it: a pause, a wait for the leases to end, and a new generation.
    fn seek(&mut self, to: Offset) {
        self.reconfigure(|settings| settings.seeking = true);
        while self.commit() {}
        self.act(Action::Wait(5000));
        self.quiesce();
        self.act(Action::Wait(5000));
        self.quiesce();
        assert_eq!(self.partition.progress(SUBSCRIPTION).expect("it is configured").leases(), 0);
        self.reconfigure(|settings| {
            (settings.seeking, settings.position) = (false, Some(Position::One(PartitionId(0), to)));
            settings.generation.0 += 1;
        });
        self.model.seek(to.0 as usize);
    }

    fn reconfigure(&mut self, change: impl FnOnce(&mut partition::SubscriptionSettings)) {
        let mut config = Config::clone(self.partition.config().expect("it is configured"));
        config.step.0 += 1;
        change(config.subscriptions.get_mut(&SUBSCRIPTION).expect("it is configured"));
        self.apply(Command::Configure(config.into()));
    }

    fn redrive(&mut self) {
        let (log, subscription) = (Log(&self.tables), SUBSCRIPTION);
        let (letters, _) = log.dead_letters(subscription, 0, 10_000).expect("the rows are whole");
        let numbers: Vec<_> = letters.iter().map(|letter| letter.number).collect();
        let data = |number| log.dead_letter_data(subscription, number).ok().flatten().expect("it is there");
        let messages =
            letters.into_iter().map(|letter| Message::from_stored(letter.attributes, data(letter.number)));
        let batch = messages.collect::<Vec<_>>().iter().collect();
        let redrive = Redrive {
            subscription,
            epoch: Epoch(1),
            source: PartitionId(0),
            numbers: numbers.clone(),
            batch,
        };
        for _ in 0..2 {
            self.apply(Command::Redrive(redrive.clone()));
        }
        self.apply(Command::Purge { subscription, numbers });
        std::mem::take(&mut self.model.dead_letters)
            .into_iter()
            .for_each(|sent| self.model.publish(sent, true));
    }

    /// How many leases have been granted.
    pub fn granted(&self) -> usize {
        self.leases.len()
    }

    /// The bytes that the schedule's lines take.
    pub fn memory(&self) -> usize {
        self.budget.used()
    }

    fn publish_to_waiting(&mut self, sent: Vec<Sent>) {
        if self.proposals.iter().any(|command| matches!(command, Command::AppendAndLease(_))) {
            return;
        }
        let (first, batch) = (self.partition.end(), batch_of(&sent));
        let progress = self.partition.progress(SUBSCRIPTION).expect("it is configured");
        let dispatcher = self.schedule.dispatcher(SUBSCRIPTION).expect("it is configured");
        if let Some(revision) =
            dispatcher.reserve(Worker::default(), (first, &batch), progress, self.now.steady)
        {
            self.batches += 1;
            let append = Append::checked(ProducerId([1; 16]), self.batches, Some(Epoch(1)), batch);
            let command = AppendAndLease { append, first, subscriptions: vec![(SUBSCRIPTION, revision)] };
            self.proposals.push_back(Command::AppendAndLease(command.into()));
            self.reserved = sent;
        }
    }

    fn publish(&mut self, sent: &[Sent]) {
        let batch = batch_of(sent);
        self.batches += 1;
        let append = Append::checked(ProducerId([0; 16]), self.batches, Some(Epoch(1)), batch);
        let stored = self.apply(Command::Append(append.clone()));
        assert_eq!(self.apply(Command::Append(append)), stored, "a retry must store nothing");
        sent.iter().for_each(|sent| self.model.publish(*sent, false));
    }

    fn scan(&mut self) -> bool {
        let scans = self.schedule.poll_scans(&self.partition, self.partition.end());
        let any = !scans.is_empty();
        for scan in scans {
            if let Some(scanned) = Scanner::new(Log(&self.tables)).run(scan).expect("the rows are whole") {
                self.schedule.handle_scanned(&self.partition, scanned, self.now);
            }
        }
        any
    }

    fn commit(&mut self) -> bool {
        let Some(command) = self.proposals.pop_front() else { return false };
        if let Command::Settle { verdict, leases, .. } = &command {
            let mut leases = leases.clone();
            leases.sort_by_key(|lease| lease.offset);
            leases.into_iter().for_each(|lease| self.model.settle(lease, verdict, self.now.wall));
        }
        match &command {
            Command::Remove { before } => self.model.remove(before.0 as usize),
            Command::GiveUp { offsets, .. } => self.model.give_up(offsets[0].0 as usize),
            Command::Discard(Discard { revision, ranges, .. })
                if Some(*revision)
                    == self.partition.progress(SUBSCRIPTION).map(|progress| progress.revision()) =>
            {
                ranges.iter().for_each(|range| self.model.skip(range.start.0 as usize))
            }
            Command::AppendAndLease(_) => {
                self.reserved.iter().for_each(|sent| self.model.publish(*sent, false))
            }
            _ => {}
        }
        let grants = match self.apply(command) {
            Outcome::Leased(grants) => grants,
            Outcome::AppendedAndLeased(_, grants, _) => grants.concat(),
            _ => Vec::new(),
        };
        for grant in grants {
            self.model.grant(grant, self.now.wall);
            self.leases.push(grant.lease);
        }
        true
    }

    fn apply(&mut self, command: Command) -> Outcome {
        let applied = self.partition.apply(self.now.wall, command, &self.tables).expect("the rows are whole");
        self.tables.write(applied.changes);
        self.schedule.observe(&self.partition, &applied.touched, self.now);
        applied.outcome
    }
}

fn batch_of(sent: &[Sent]) -> Batch {
    let message = |sent: &Sent| {
        let attributes = AttributesBuilder::default()
            .with("type", if sent.matches { "wanted" } else { "other" })
            .with("tenant", &sent.tenant.to_string())
            .with("priority", &sent.priority.to_string())
            .with("partitionkey", &sent.key.map(|key| key.to_string()).unwrap_or_default());
        Message::new(attributes.fill_in(), "data").expect("the message is valid")
    };
    sent.iter().map(message).collect::<Vec<_>>().iter().collect()
}

fn settle(lease: Lease, verdict: u8) -> Command {
    let verdict = match verdict {
        0 | 1 => Verdict::Ack,
        2 => Verdict::Nack { delay: Some(Duration::from_millis(400)), reason: "failed".into() },
        3 => Verdict::Nack { delay: None, reason: "failed".into() },
        4 => Verdict::Release { delay: Duration::from_millis(100) },
        _ => Verdict::Reject { reason: "wrong".into() },
    };
    Command::Settle { subscription: SUBSCRIPTION, verdict, leases: vec![lease] }
}

fn config(settings: SubscriptionSettings) -> Config {
    let topic = TopicConfig {
        r#type: if settings.queue { TopicType::Queue } else { TopicType::Stream }.into(),
        key_attribute: "partitionkey".into(),
        tenant_attribute: "tenant".into(),
        // The model keeps nothing that the filter refuses.
        unmatched_for_ms: Some(0),
        ..Default::default()
    };
    let config = SubscriptionConfig {
        delivery: settings.delivery.into(),
        filter_types: vec!["wanted".into()],
        ack_deadline_ms: 2000,
        max_attempts: MAX_ATTEMPTS,
        // Jitter would hide from the model when a retry is due.
        backoff_ms: 0,
        keep_retrying: settings.keep_retrying,
        ..Default::default()
    };
    Config {
        step: Step(1),
        topic,
        routes: Routes { epoch: 1, shared: vec![0], ..Default::default() },

        subscriptions: BTreeMap::from([(
            SUBSCRIPTION,
            partition::SubscriptionSettings { config, ..Default::default() },
        )]),
        ..Default::default()
    }
}
