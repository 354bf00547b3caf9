//! A partition of format 2 with its leader, and the books of what each subscription should account for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use millrace_api::{
    AttributesBuilder, Epoch, Format, Message, Offset, PartitionId, ProducerId, SubscriptionId, Time,
    proto::{
        admin::{SubscriptionConfig, TopicConfig, TopicType},
        broker::Routes,
    },
};
use millrace_core::{
    dispatch::{Budget, Now, Reviewed, Scanner, Schedule, Worker},
    partition::{
        Append, Command, Config, KeptChange, Lease, Log, Outcome, Partition, Position, Redrive,
        SubscriptionSettings, Verdict,
    },
    tables::{MemoryTables, Table},
};

const WHOLE: &str = "the rows are whole";

#[derive(Clone, Copy)]
pub struct Setup {
    pub queue: bool,
    pub unmatched_for_ms: Option<u64>,
    /// The scan catches up before anything changes a backlog. Otherwise it is open which filter a message meets.
    pub scans_first: bool,
}

/// Subscriptions are numbered from 0 to 2, and offsets go by their remainder.
#[derive(Clone, Debug)]
pub enum Action {
    /// Each with its type and its key.
    Publish(Vec<(u8, u8)>),
    /// The leader does one thing.
    Step,
    Take {
        subscription: u64,
        max: usize,
    },
    Settle {
        lease: usize,
        verdict: u8,
    },
    /// `types` has a bit for each type that the filter lists.
    Declare {
        subscription: u64,
        types: u8,
        start: &'static str,
    },
    Purge(u64),
    Seek {
        subscription: u64,
        to: u64,
    },
    Remove(u64),
    Shed(u64),
    WaitHours(u64),
    /// The time steps back by this many hours.
    Rewind(u64),
    Failover,
}

/// Messages go by their number.
#[derive(Debug, Default)]
struct Books {
    types: u8,
    entered: BTreeSet<u64>,
    /// Acked, or a dead letter.
    handled: BTreeSet<u64>,
}

pub struct World {
    pub partition: Partition,
    setup: Setup,
    config: Config,
    tables: MemoryTables,
    schedule: Schedule,
    proposals: VecDeque<Command>,
    now: Now,
    /// The type and the key of each message.
    published: Vec<(u8, u8)>,
    books: BTreeMap<SubscriptionId, Books>,
    /// The running leases, each with its message.
    out: Vec<(SubscriptionId, Lease, u64)>,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let topic = TopicConfig {
            r#type: if setup.queue { TopicType::Queue } else { TopicType::Stream }.into(),
            key_attribute: "key".into(),
            unmatched_for_ms: setup.unmatched_for_ms,
            ..Default::default()
        };
        let routes = Routes { epoch: 1, shared: vec![0], ..Default::default() };
        let config = Config { topic, routes, format: Format::V2, ..Default::default() };
        let now = Now { wall: Time(1 << 40), steady: Instant::now() };
        let (partition, tables, proposals, published, books, out) = Default::default();
        let schedule = Schedule::new(&partition, Budget::new(1 << 30), now);
        let mut world =
            Self { partition, setup, config, tables, schedule, proposals, now, published, books, out };
        world.configure();
        world
    }

    pub fn act(&mut self, action: Action) {
        if self.setup.scans_first
            && !matches!(action, Action::Step | Action::Take { .. } | Action::Publish(_))
        {
            while self.step() {}
        }
        let offset = |number: u64| Offset(number % (self.partition.end().0 + 1));
        match action {
            Action::Publish(sent) => self.publish(sent),
            Action::Step => drop(self.step()),
            Action::Take { subscription, max } => self.take(SubscriptionId(subscription), max),
            Action::Settle { lease, verdict } => self.settle(lease, verdict),
            Action::Declare { subscription, types, start } => {
                self.declare(SubscriptionId(subscription), types, start)
            }
            Action::Purge(subscription) => {
                self.out.retain(|(id, ..)| id.0 != subscription);
                self.books.remove(&SubscriptionId(subscription));
                self.config.subscriptions.remove(&SubscriptionId(subscription));
                self.configure();
            }
            Action::Seek { subscription, to } => {
                // The books allow only for seeks forward.
                let to = if self.setup.queue { offset(to) } else { self.partition.end() };
                self.seek(SubscriptionId(subscription), Position::One(PartitionId(0), to));
            }
            Action::Remove(before) => drop(self.apply(Command::Remove { before: offset(before) })),
            Action::Shed(before) => drop(self.apply(Command::Kept(KeptChange::Shed(offset(before))))),
            Action::WaitHours(hours) => self.now.wall = self.now.wall + Duration::from_secs(3600 * hours),
            Action::Rewind(hours) => {
                self.now.wall = self.now.wall - Duration::from_secs(3600 * hours);
                self.apply(Command::Rewind(()));
            }
            Action::Failover => {
                self.proposals.clear();
                self.partition = Partition::load(&self.tables).expect(WHOLE);
                self.schedule = Schedule::new(&self.partition, Budget::new(1 << 30), self.now);
            }
        }
    }

    pub fn now(&self) -> Time {
        self.now.wall
    }

    pub fn drain(&mut self) {
        loop {
            while self.step() {}
            let ids: Vec<_> = self.books.keys().copied().collect();
            ids.into_iter().for_each(|id| self.take(id, 100));
            if self.out.is_empty() && !self.step() {
                return;
            }
            while !self.out.is_empty() {
                self.settle(0, 0);
            }
        }
    }

    pub fn assert_balanced(&self) {
        for (id, books) in &self.books {
            let progress = self.partition.progress(*id).expect("it is configured");
            assert!(books.handled.is_subset(&books.entered), "{books:?}");
            assert_eq!(
                books.entered.len() as u64,
                books.handled.len() as u64 + progress.removed(),
                "{books:?}"
            );
            let causes = progress.causes().describe(0, &self.config.topic);
            assert_eq!(causes.retention + causes.seek + causes.filter, progress.removed());
        }
        if self.setup.queue && !self.books.is_empty() {
            let dead: u64 = self
                .books
                .keys()
                .filter_map(|id| self.partition.progress(*id))
                .map(|p| p.dead_letters())
                .sum();
            assert_eq!((self.partition.unmatched(), self.partition.bytes()), (0, 0));
            assert_eq!(self.tables.rows(Table::Data) as u64, dead);
        }
    }

    pub fn assert_nothing_is_lost(&self) {
        for books in self.books.values() {
            assert!(books.entered.is_subset(&books.handled), "{books:?}");
        }
        let handled: BTreeSet<_> = self.books.values().flat_map(|books| &books.handled).collect();
        assert_eq!((handled.len(), self.partition.messages()), (self.published.len(), 0));
    }

    fn publish(&mut self, sent: Vec<(u8, u8)>) {
        let mut messages = Vec::new();
        for (r#type, key) in sent {
            let number = self.published.len() as u64;
            self.published.push((r#type, key));
            let matching = self.books.values_mut().filter(|books| books.types & (1 << r#type) != 0);
            matching.for_each(|books| _ = books.entered.insert(number));
            let attributes = [("id", number), ("type", r#type.into()), ("key", key.into())];
            let attributes = attributes
                .iter()
                .fold(AttributesBuilder::default(), |all, (name, value)| all.with(name, &value.to_string()));
            messages.push(Message::new(attributes.fill_in(), "data").expect("it is valid"));
        }
        let sequence = self.published.len() as u64;
        self.apply(Command::Append(Append::checked(
            ProducerId([0; 16]),
            sequence,
            Some(Epoch(1)),
            messages.iter().collect(),
        )));
    }

    fn declare(&mut self, id: SubscriptionId, types: u8, start: &str) {
        let mut filter_types: Vec<_> =
            (0..3).filter(|bit| types & (1 << bit) != 0).map(|bit| bit.to_string()).collect();
        filter_types.push("none".into());
        let new = SubscriptionConfig {
            start: start.into(),
            max_attempts: 2,
            ack_deadline_ms: 1000,
            ..Default::default()
        };
        let settings = self
            .config
            .subscriptions
            .entry(id)
            .or_insert(SubscriptionSettings { config: new, ..Default::default() });
        settings.config.filter_types = filter_types;
        self.configure();
        // Whatever is unsettled and matches is in the backlog from now on.
        let progress = self.partition.progress(id).expect("it is configured");
        let unsettled =
            progress.unsettled(Offset(0)..self.partition.end()).flat_map(|run| run.start.0..run.end.0);
        let numbers: Vec<_> = unsettled.map(|offset| self.number_at(Offset(offset))).collect();
        let books = self.books.entry(id).or_default();
        books.types = types;
        let matches = |number: &u64| types & (1 << self.published[*number as usize].0) != 0;
        books.entered.extend(numbers.into_iter().filter(matches).filter(|_| self.setup.scans_first));
    }

    /// Only once no lease is out.
    pub fn seek(&mut self, id: SubscriptionId, to: Position) {
        let Some(settings) = self.config.subscriptions.get_mut(&id) else { return };
        if self.out.iter().all(|(holder, ..)| *holder != id) {
            (settings.position, settings.generation.0) = (Some(to), settings.generation.0 + 1);
            self.configure();
        }
    }

    fn take(&mut self, id: SubscriptionId, max: usize) {
        let Some((progress, dispatcher)) = self.partition.progress(id).zip(self.schedule.dispatcher(id))
        else {
            return;
        };
        let picks = dispatcher.pick(Worker::default(), max, &mut { usize::MAX }, progress, self.now);
        let waits = |world: &mut Self| {
            let both = world.schedule.dispatcher(id).zip(world.partition.progress(id));
            both.is_some_and(|(dispatcher, progress)| dispatcher.awaits_misses(&picks, progress))
        };
        while waits(self) {
            assert!(self.step(), "the picks wait for nothing");
        }
        let Outcome::Leased(grants) = self.apply(picks.into_command(id)) else { return };
        for grant in grants {
            let number = self.number_at(grant.lease.offset);
            let key = |number: u64| self.published[number as usize].1;
            assert!(self.out.iter().all(|(holder, _, other)| (*holder, key(*other)) != (id, key(number))));
            assert!(!self.books[&id].handled.contains(&number), "{number} has come again");
            self.out.push((id, grant.lease, number));
        }
    }

    fn settle(&mut self, lease: usize, verdict: u8) {
        if self.out.is_empty() {
            return;
        }
        let (subscription, lease, number) = self.out.remove(lease % self.out.len());
        let verdict = match verdict {
            0 | 1 => Verdict::Ack,
            2 => Verdict::Nack { delay: None, reason: "failed".into() },
            _ => Verdict::Reject { reason: "wrong".into() },
        };
        let dead_letters = |world: &Self| world.partition.progress(subscription).map(|p| p.dead_letters());
        let (acks, before) = (verdict == Verdict::Ack, dead_letters(self));
        self.apply(Command::Settle { subscription, verdict, leases: vec![lease] });
        if acks || dead_letters(self) > before {
            self.books.entry(subscription).or_default().handled.insert(number);
        }
    }

    /// Says whether there was anything to do.
    fn step(&mut self) -> bool {
        self.proposals.extend(self.schedule.poll_commands(&self.partition, self.now));
        let scans = self.schedule.poll_scans(&self.partition, self.partition.end());
        let (scanned, before) = (!scans.is_empty(), self.now.wall - self.config.topic.unmatched_for());
        for scanned in
            scans.into_iter().filter_map(|scan| Scanner::new(Log(&self.tables)).run(scan).expect(WHOLE))
        {
            self.schedule.handle_scanned(&self.partition, scanned, self.now);
        }
        let is_owed =
            |id: &&SubscriptionId| self.partition.progress(**id).is_some_and(|p| p.first_owed().is_some());
        if let Some(command) = self.proposals.pop_front() {
            self.apply(command);
        } else if self.partition.needs_sweep() {
            self.apply(Command::Sweep(()));
        } else if let Some(&id) = self.books.keys().find(is_owed) {
            self.review(id);
        } else if self
            .partition
            .kept_age()
            .is_some_and(|age| age.is_due(before, self.now.wall, &self.tables).expect(WHOLE))
        {
            self.apply(Command::Kept(KeptChange::Expire(before)));
        } else {
            return scanned;
        }
        true
    }

    fn review(&mut self, subscription: SubscriptionId) {
        let progress = self.partition.progress(subscription).expect("it is configured");
        let review = self
            .schedule
            .dispatcher(subscription)
            .expect("it is configured")
            .review(progress, self.partition.end());
        let Reviewed { revision, refused, matched } = review.run(Log(&self.tables)).expect(WHOLE);
        let (copied, messages): (Vec<_>, Vec<_>) = matched.into_iter().unzip();
        self.books.entry(subscription).or_default().entered.extend(messages.iter().map(number_of));
        let (numbers, batch) = (copied.iter().map(|offset| offset.0).collect(), messages.iter().collect());
        self.apply(Command::Redrive(Redrive {
            subscription,
            epoch: Epoch(1),
            source: Redrive::kept_source(self.config.partition),
            numbers,
            batch,
        }));
        // Otherwise the leader is deposed between the two entries.
        if copied.len().is_multiple_of(2) {
            self.apply(Command::Kept(KeptChange::Reviewed { subscription, revision, refused, copied }));
        }
    }

    fn number_at(&self, offset: Offset) -> u64 {
        number_of(&Log(&self.tables).messages(&[offset]).expect(WHOLE).remove(0).expect("the log holds it"))
    }

    fn configure(&mut self) {
        self.config.step.0 += 1;
        let mut config = self.config.clone();
        self.partition.adapt(&mut config, self.now.wall);
        self.apply(Command::Configure(config.into()));
    }

    fn apply(&mut self, command: Command) -> Outcome {
        let applied = self.partition.apply(self.now.wall, command, &self.tables).expect(WHOLE);
        self.tables.write(applied.changes);
        self.schedule.observe(&self.partition, &applied.touched, self.now);
        applied.outcome
    }
}

fn number_of(message: &Message) -> u64 {
    message.id().parse().expect("its id is its number")
}
