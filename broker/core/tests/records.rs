//! Compaction and deduplication against a model, with messages out, retention and a restart at any time.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use millrace_api::{
    AttributesBuilder, Epoch, Message, Offset, ProducerId, SubscriptionId, Time,
    proto::{admin::TopicConfig, broker::Routes},
};
use millrace_core::{
    partition::{
        Append, Command, Config, DELETIONS_STAY_FOR, DeliveryState, Lease, Log, Note, Outcome, Partition,
        SUPERSEDED_STAY_FOR, Step, SubscriptionSettings, Verdict,
    },
    tables::{MemoryTables, Table},
};

const SUBSCRIPTION: SubscriptionId = SubscriptionId(1);
const WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
struct World {
    partition: Partition,
    tables: MemoryTables,
    now: Time,
    stored: BTreeMap<Offset, (Message, Time)>,
    /// By id and key.
    seen: HashMap<(u8, u8), (Offset, Time)>,
    leases: Vec<Lease>,
    acked: u64,
}

impl World {
    fn apply(&mut self, command: Command) -> Outcome {
        let applied = self.partition.apply(self.now, command, &self.tables).expect("the rows are whole");
        self.tables.write(applied.changes);
        applied.outcome
    }

    fn publish(&mut self, sequence: u64, random: &mut fastrand::Rng) {
        let names: Vec<_> = (0..random.usize(1..30)).map(|_| (random.u8(..20), random.u8(..8))).collect();
        let message = |(id, key): &(u8, u8)| {
            let attributes =
                AttributesBuilder::default().with("id", &id.to_string()).with("key", &key.to_string());
            Message::new(attributes.fill_in(), vec![*id; [0, 10, 10, 3000][random.usize(..4)]])
                .expect("it is valid")
        };
        let messages: Vec<_> = names.iter().map(message).collect();
        let append = Command::Append(Append::checked(
            ProducerId([0; 16]),
            sequence,
            Some(Epoch(1)),
            messages.iter().collect(),
        ));
        let outcome = self.apply(append.clone());
        assert_eq!(self.apply(append), outcome, "a retry hears the same");
        let Outcome::Noted(mut next, notes) = outcome else { panic!("{outcome:?}") };
        for ((name, message), note) in names.into_iter().zip(messages).zip(notes) {
            match (self.seen.get(&name).filter(|(_, time)| self.now.since(*time) < WINDOW), note) {
                (Some((offset, _)), Note::Duplicate(original)) => assert_eq!(original.offset, *offset),
                (None, Note::Stored(None)) => {
                    self.seen.insert(name, (next, self.now));
                    self.stored.insert(next, (message, self.now));
                    next = next.plus(1);
                }
                wrong => panic!("{wrong:?}"),
            }
        }
    }

    fn lease(&mut self, offsets: Vec<Offset>) {
        let revision = self.partition.progress(SUBSCRIPTION).expect("it is there").revision();
        if let Outcome::Leased(grants) =
            self.apply(Command::Lease { subscription: SUBSCRIPTION, revision, offsets })
        {
            self.leases.extend(grants.iter().map(|grant| grant.lease));
        }
    }

    fn ack_all(&mut self) {
        let leases = std::mem::take(&mut self.leases);
        self.acked += leases.len() as u64;
        self.apply(Command::Settle { subscription: SUBSCRIPTION, verdict: Verdict::Ack, leases });
    }

    fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        while self
            .partition
            .cleanup_queue()
            .is_due(
                &topic(),
                self.now,
                millrace_core::partition::Cutoffs::new(&topic(), |age| self.now - age),
                &self.tables,
            )
            .expect("the rows are whole")
        {
            self.apply(Command::CleanUp);
        }
    }

    /// Whatever is held is whole, and whatever is not had a reason to go. Gives the keys that are held.
    fn check(&self) -> Vec<&str> {
        let (end, progress) =
            (self.partition.end(), self.partition.progress(SUBSCRIPTION).expect("it is there"));
        let (mut followed, mut keys) = (HashMap::new(), Vec::new());
        for (offset, (message, time)) in self.stored.iter().rev() {
            let key = message.attributes().get("key").unwrap_or_default();
            let superseded =
                followed.insert(key, *time).is_some_and(|since| self.now.since(since) >= SUPERSEDED_STAY_FOR);
            let expired = message.data().is_empty() && self.now.since(*time) >= DELETIONS_STAY_FOR;
            if self.partition.held(*offset..offset.plus(1)).next().is_some() {
                assert_eq!(Log(&self.tables).messages(&[*offset]), Ok(vec![Some(message.clone())]));
                keys.push(key);
            } else {
                assert!(superseded || expired || *offset < self.partition.floor(), "{offset} is gone");
                assert_eq!(progress.delivery_state(*offset), DeliveryState::Settled);
            }
        }
        assert_eq!(self.acked + progress.removed() + progress.unsettled_count(end), end.0);
        keys
    }
}

fn topic() -> TopicConfig {
    let deduplication_window_ms = WINDOW.as_millis() as u64;
    TopicConfig {
        key_attribute: "key".into(),
        compaction: true,
        deduplication_window_ms,
        ..TopicConfig::default()
    }
}

#[test]
fn the_newest_of_each_key_stays_repeats_do_not_come_and_every_index_expires() {
    for seed in 0..150 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::default());
        world.apply(Command::Configure(Box::new(Config {
            step: Step(1),
            topic: topic(),
            routes: Routes { epoch: 1, ..Routes::default() },
            subscriptions: [(SUBSCRIPTION, SubscriptionSettings::default())].into(),
            ..Config::default()
        })));
        for sequence in 0..40 {
            let any = Offset(random.u64(..=world.partition.end().0));
            match random.u8(..20) {
                0..8 => world.publish(sequence, &mut random),
                8..11 => world.lease(world.stored.range(any..).map(|(offset, _)| *offset).take(5).collect()),
                11..13 => world.ack_all(),
                13 => world.partition = Partition::load(&world.tables).expect("the rows are whole"),
                14 => _ = world.apply(Command::Remove { before: Offset(any.0 / 2) }),
                15 => world.pass(DELETIONS_STAY_FOR),
                _ => world.pass(Duration::from_secs(random.u64(..25))),
            }
            world.check();
        }

        world.lease(world.stored.keys().copied().collect());
        world.ack_all();
        world.pass(DELETIONS_STAY_FOR);
        let keys = world.check();
        assert_eq!(std::collections::BTreeSet::from_iter(&keys).len(), keys.len(), "seed {seed}");
        assert!(world.partition.cleanup_queue().is_empty());
        world.apply(Command::Remove { before: world.partition.end() });
        assert_eq!((world.partition.bytes(), world.tables.rows(Table::Data)), (0, 0));
        assert!(world.tables.rows(Table::State) <= 9, "seed {seed} leaves {:?}", world.tables);
    }
}
