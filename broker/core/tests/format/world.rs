//! A catalog and its partitions, which apply made-up commands and digest all that those do.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_api::{Format, PartitionId, Time, TopicId};
use millrace_core::{
    catalog::{self, Catalog},
    codec,
    partition::{self, Lease, Outcome, Partition},
    tables::{Change, Changes, MemoryTables, Table, Tables},
};
use xxhash_rust::xxh3::{Xxh3, xxh3_64_with_seed};

/// Unlike a library's generator, its numbers are sure to stay the same.
pub struct Dice(u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = xxh3_64_with_seed(b"dice", self.0);
        self.0 % bound.max(1)
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T>(&mut self, all: impl IntoIterator<Item = T>) -> Option<T> {
        let all = Vec::from_iter(all);
        let index = self.below(all.len() as u64);
        all.into_iter().nth(index as usize)
    }
}

#[derive(Default)]
pub struct Replica {
    pub partition: Partition,
    /// Those that have been granted, stale ones too.
    pub leases: Vec<Lease>,
    pub tables: MemoryTables,
}

pub struct World {
    pub dice: Dice,
    pub now: Time,
    pub catalog: Catalog,
    pub replicas: BTreeMap<(TopicId, PartitionId), Replica>,
    /// The first key and value of each kind of row.
    pub examples: BTreeMap<String, [Vec<u8>; 2]>,
    /// The kinds of command of format 2 that have changed a row.
    pub effective: BTreeSet<&'static str>,
    catalog_tables: MemoryTables,
    digest: Xxh3,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (catalog, replicas, examples, catalog_tables, digest) = Default::default();
        Self {
            dice: Dice(seed),
            now: Time(1_800_000_000_000),
            catalog,
            replicas,
            examples,
            effective: BTreeSet::new(),
            catalog_tables,
            digest,
        }
    }

    pub fn digest(&self) -> u64 {
        self.digest.digest()
    }

    pub fn step(&mut self) {
        let longest = if self.dice.one_in(100) { 100_000_000 } else { 3000 };
        self.now = self.now + Duration::from_millis(self.dice.below(longest));
        if self.replicas.is_empty() || self.dice.one_in(5) {
            self.catalog_command().into_iter().for_each(|command| _ = self.tell_catalog(command));
        } else if let Some((place, command)) = self.partition_command() {
            self.tell_partition(place, command);
        }
    }

    /// Returns whether the catalog has changed.
    pub fn tell_catalog(&mut self, command: catalog::Command) -> bool {
        let entry = match self.catalog.format >= Format::V2 {
            true => self.catalog.decide(self.now, command.clone(), &[]),
            false => catalog::Entry::from(command.clone()),
        };
        self.digest.update(&codec::encode(&entry));
        let outcome = self.catalog.apply(self.now, &entry);
        self.check_decided(command, outcome.as_ref().ok().map(|(next, _)| next));
        let Ok((next, _)) = outcome else { return false };
        let has_changed = next != self.catalog;
        let changes = next.changes_since(&self.catalog);
        note_examples("catalog", &changes, &mut self.examples);
        self.catalog_tables.write(changes);
        digest_rows(&self.catalog_tables, &mut self.digest);
        self.catalog = next;

        self.replicas.retain(|(topic, partition), _| self.catalog.placement(*topic, *partition).is_some());
        let catalog = self.catalog.clone();
        for (topic, placement) in catalog.placements() {
            let config = catalog.partition_config(topic, placement.id);
            let replica = self.replicas.entry((topic.id, placement.id)).or_default();
            if replica.partition.config().is_none_or(|known| known.step < config.step) {
                self.tell_partition((topic.id, placement.id), partition::Command::Configure(config.into()));
            }
        }
        has_changed
    }

    /// A command that places partitions must be known to, or its entry in format 2 would lack the choices.
    fn check_decided(&self, command: catalog::Command, undecided: Option<&Catalog>) {
        let entry = self.catalog.decide(self.now, command, &[]);
        assert_eq!(self.catalog.apply(self.now, &entry).is_ok(), undecided.is_some(), "{entry:?}");
    }

    /// Returns whether a row other than the head has changed.
    pub fn tell_partition(&mut self, place: (TopicId, PartitionId), command: partition::Command) -> bool {
        self.digest.update(&codec::encode(&command));
        let Replica { partition, leases, tables } = self.replicas.entry(place).or_default();
        let applied = partition.apply(self.now, command, tables).expect("the rows are whole");
        let grants = match applied.outcome {
            Outcome::Leased(grants) => grants,
            Outcome::AppendedAndLeased(_, grants, _) => grants.concat(),
            _ => Vec::new(),
        };
        leases.extend(grants.iter().map(|grant| grant.lease));
        let has_changed = applied.changes.0.iter().any(|change| alters(change, tables));
        note_examples("partition", &applied.changes, &mut self.examples);
        tables.write(applied.changes);
        digest_rows(tables, &mut self.digest);
        has_changed
    }
}

/// The head does not count, because in format 2 any command may store its time there.
fn alters(change: &Change, tables: &MemoryTables) -> bool {
    match change {
        Change::Put(table, key, value) => {
            key.0 != b"h" && tables.get(*table, key).expect("memory is readable").as_ref() != Some(value)
        }
        Change::Delete(table, key) => tables.get(*table, key).expect("memory is readable").is_some(),
        Change::DeletePrefix(..) => true,
    }
}

fn digest_rows(tables: &MemoryTables, digest: &mut Xxh3) {
    for (table, key, value) in tables.iter() {
        [&[table as u8][..], &key.0, value].iter().for_each(|part| digest.update(part));
    }
}

/// A row's kind is its table and its first letter, and in a partition also the letters that divide those rows:
/// the ones after a subscription's id, and the second one of kept and of delayed messages.
fn note_examples(machine: &str, changes: &Changes, examples: &mut BTreeMap<String, [Vec<u8>; 2]>) {
    for change in &changes.0 {
        let Change::Put(table, key, value) = change else { continue };
        let further = match (machine, key.0[0]) {
            ("partition", b's') if key.0[9] == b'p' => &key.0[9..11],
            ("partition", b's') => &key.0[9..10],
            ("partition", b'u' | b'y') => &key.0[1..2],
            _ => &key.0[..0],
        };
        let letters: String = key.0[..1].iter().chain(further).map(|letter| char::from(*letter)).collect();
        let shown = if *table == Table::Data { &value[..value.len().min(16)] } else { value };
        examples
            .entry(format!("{machine} {table:?} {letters}"))
            .or_insert_with(|| [key.0.clone(), shown.into()]);
    }
}
