//! Delayed messages against a model: two partitions between which all keys move, with cancels, parcels that are offered
//! more than once, and a restart at any time.

use std::{collections::BTreeMap, time::Duration};

use millrace_api::{
    AttributesBuilder, DELIVER_AT, Epoch, Message, Offset, PartitionId, ProducerId, Time,
    proto::{admin::TopicConfig, broker::Routes},
};
use millrace_core::{
    history::Lineage,
    partition::{
        Append, Command, Config, DelayedChange, Due, Handover, Heads, Log, Outcome, Partition, Selection,
        Step,
    },
    tables::{Key, MemoryTables, Table},
};

#[derive(Default)]
struct Replica {
    partition: Partition,
    tables: MemoryTables,
}

#[derive(Default)]
struct World {
    replicas: [Replica; 2],
    now: Time,
    epoch: u64,
    /// By id: the due time, the partition that accepted it, and whether a cancel counted it.
    sent: BTreeMap<u64, (Time, usize, bool)>,
    /// Offers that are still on their way, each with its target.
    late: Vec<(usize, Handover)>,
    turned_away: usize,
}

impl World {
    fn apply(&mut self, index: usize, command: Command) -> Outcome {
        let Replica { partition, tables } = &mut self.replicas[index];
        let applied = partition.apply(self.now, command, tables).expect("the rows are whole");
        tables.write(applied.changes);
        applied.outcome
    }

    fn change(&mut self, index: usize, change: DelayedChange) -> Outcome {
        self.apply(index, Command::Delayed(change.into()))
    }

    fn owner(&self) -> usize {
        self.epoch as usize % 2
    }

    fn reroute(&mut self) {
        self.epoch += 1;
        for index in 0..2 {
            let config = Config {
                partition: PartitionId(index as u32),
                step: Step(self.epoch),
                topic: TopicConfig {
                    key_attribute: "key".into(),
                    tenant_attribute: "tenant".into(),
                    ..Default::default()
                },
                routes: Routes { epoch: self.epoch, shared: vec![self.owner() as u32], ..Default::default() },
                ..Default::default()
            };
            self.apply(index, Command::Configure(config.into()));
        }
    }

    fn publish(&mut self, random: &mut fastrand::Rng) {
        let (mut messages, mut due) = (Vec::new(), Vec::new());
        for index in 0..random.u32(1..20) {
            let (id, time) = (self.sent.len() as u64, Time((self.now.0 / 100 + random.u64(1..6)) * 100));
            let attributes =
                AttributesBuilder::default().with("id", &id.to_string()).with(DELIVER_AT, &time.rfc3339());
            let attributes =
                attributes.with("tenant", &(id % 3).to_string()).with("key", &(id % 6).to_string());
            messages.push(Message::new(attributes.fill_in(), id.to_string()).expect("it is valid"));
            due.push(Due { index, time, must_wait: true });
            self.sent.insert(id, (time, self.owner(), false));
        }
        let mut append = Append::checked(
            ProducerId([0; 16]),
            self.sent.len() as u64,
            Some(Epoch(self.epoch)),
            messages.iter().collect(),
        );
        append.conditions.due = due;
        let outcome = self.apply(self.owner(), Command::Append(append.clone()));
        assert_eq!(self.apply(self.owner(), Command::Append(append)), outcome, "a retry hears the same");
    }

    fn config(&self, index: usize) -> Config {
        Config::clone(self.replicas[index].partition.config().expect("it is configured"))
    }

    /// Between choosing and applying, a cancel may come first.
    fn release(&mut self, index: usize, random: &mut fastrand::Rng) {
        let Replica { partition, tables } = &self.replicas[index];
        let round = partition.delayed().round(
            (None, self.now),
            &self.config(index),
            &Lineage::default(),
            Log(tables),
        );
        if let Some(release) = round.expect("the rows are whole").release(&Heads::new()) {
            if random.bool() {
                self.cancel(random);
            }
            self.change(index, DelayedChange::Release(release));
        }
    }

    fn offer(&mut self, source: usize, closes: bool) {
        let (Replica { partition, tables }, target) = (&self.replicas[source], 1 - source);
        let Some(parcel) = partition.delayed().parcels().values().next().cloned() else { return };
        let handover = parcel
            .open(PartitionId(source as u32), Log(tables))
            .expect("the rows are whole")
            .expect("it is open");
        let taken = self.change(target, DelayedChange::Receive(handover.clone())) == Outcome::Done;
        self.turned_away += usize::from(!taken);
        self.late.push((target, handover));
        if closes {
            self.change(
                source,
                DelayedChange::Close { target: PartitionId(target as u32), number: parcel.number, taken },
            );
        }
    }

    fn cancel(&mut self, random: &mut fastrand::Rng) {
        let id = (self.sent.len() as u64).saturating_sub(random.u64(1..60));
        let Some(&(_, index, _)) = self.sent.get(&id) else { return };
        let selection = Selection { ids: [id.to_string()].into(), ..Selection::default() };
        let found = selection.find(
            (Key::default(), 10),
            |_| 0,
            &self.config(index).topic,
            Log(&self.replicas[index].tables),
        );
        let slots = found.expect("the rows are whole").messages.into_iter().map(|(slot, _)| slot).collect();
        let cancel = DelayedChange::Cancel { id: random.u64(..), slots };
        let outcome = self.change(index, cancel.clone());
        assert_eq!(self.change(index, cancel), outcome, "a retry hears the same");
        self.sent.entry(id).and_modify(|(.., cancelled)| *cancelled |= outcome == Outcome::Counted(1));
    }

    fn log(&self, index: usize) -> Vec<u64> {
        let Replica { partition, tables } = &self.replicas[index];
        let messages = Log(tables)
            .messages(&Vec::from_iter((0..partition.end().0).map(Offset)))
            .expect("the rows are whole");
        let id = |message: Message| {
            assert_eq!(message.id(), message.data());
            message.id().parse().expect("it is a number")
        };
        messages.into_iter().flatten().map(id).collect()
    }
}

#[test]
fn each_message_is_appended_once_in_order_and_never_early_unless_a_cancel_counted_it() {
    let (mut turned_away, mut cancelled) = (0, 0);
    for seed in 0..60 {
        let (random, mut world) = (&mut fastrand::Rng::with_seed(seed), World::default());
        world.reroute();
        for _ in 0..300 {
            match (random.u8(..20), random.usize(..2)) {
                (0..4, _) => world.publish(random),
                (4..9, index) => world.release(index, random),
                (9..12, index) => world.offer(index, random.bool()),
                (12..14, _) => world.cancel(random),
                (14, _) => world.reroute(),
                (15, index) => {
                    world.replicas[index].partition =
                        Partition::load(&world.replicas[index].tables).expect("it opens")
                }
                (16, _) if !world.late.is_empty() => {
                    let (target, handover) = world.late.swap_remove(random.usize(..world.late.len()));
                    world.change(target, DelayedChange::Receive(handover));
                }
                _ => {
                    assert!(
                        [0, 1]
                            .map(|index| world.log(index))
                            .concat()
                            .iter()
                            .all(|id| world.sent[id].0 <= world.now),
                        "seed {seed}"
                    );
                    world.now = world.now + Duration::from_millis(random.u64(..150));
                }
            }
        }
        world.now = world.now + Duration::from_secs(1);
        for index in [0, 1].repeat(6) {
            world.offer(index, true);
            world.release(index, random);
        }

        let logs = [0, 1].map(|index| world.log(index));
        for log in &logs {
            // These partitions have no history, by which each would wait for the other.
            let mut last = BTreeMap::new();
            assert!(
                log.iter().all(|id| last.insert((id % 6, world.sent[id].0, world.sent[id].1), id) < Some(id)),
                "seed {seed}"
            );
        }
        let (mut appended, owed) =
            (logs.concat(), world.sent.iter().filter(|(_, (.., cancelled))| !cancelled));
        appended.sort_unstable();
        assert_eq!(appended, Vec::from_iter(owed.map(|(id, _)| *id)), "seed {seed}");
        for Replica { partition, tables } in &world.replicas {
            let delayed = partition.delayed();
            assert_eq!((delayed.count(), delayed.bytes(), delayed.first_due()), (0, 0, None), "seed {seed}");
            assert_eq!(tables.rows(Table::Data), tables.rows(Table::Attributes), "seed {seed}");
            let is_of_a_message = |key: &Key| key.0[0] == b'y' && b"mikld".contains(&key.0[1]);
            assert!(!tables.iter().any(|(_, key, _)| is_of_a_message(key)), "seed {seed}");
        }
        turned_away += world.turned_away;
        cancelled += world.sent.len() - appended.len();
    }
    assert!(turned_away > 50 && cancelled > 500, "{turned_away} {cancelled}");
}
