//! Formats 1 and 2 are released: their bytes, and what their commands do, must never change.

mod commands;
mod format2;
mod protobuf;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use millrace_api::Format;
use millrace_core::{
    catalog::{Group, Node, Pool, Restores, SavedTopic, Schema, Subscription, Topic},
    codec::encode,
};
use millrace_specimens::{assert_all_frozen, assert_frozen, hex, lines, lines_in};
use world::World;

const SEEDS: u64 = 60;
const COMMANDS: usize = 600;
const SEEDS_OF_FORMAT_2: u64 = 30;

#[test]
fn the_catalogs_rows_are_stored_as_in_format_1() {
    let rows = [
        lines::<Node, _>("node", encode),
        lines::<Pool, _>("pool", encode),
        lines::<Topic, _>("topic", encode),
        lines::<Subscription, _>("subscription", encode),
        lines::<Group, _>("group", encode),
    ];
    assert_frozen("1/catalog-rows.txt", &rows.concat());
}

/// A replica of 0.1 may apply the same entries, and must come to the same rows. The first row of each kind is
/// kept as an example, which also shows that the runs reach every kind.
#[test]
fn commands_of_format_1_write_the_rows_that_they_always_have() {
    let (mut digests, mut examples) = (String::new(), BTreeMap::new());
    for seed in 0..SEEDS {
        let mut world = World::new(seed);
        (0..COMMANDS).for_each(|_| world.step());
        digests += &format!("seed {seed} {:016x}\n", world.digest());
        world.examples.into_iter().for_each(|(kind, row)| _ = examples.entry(kind).or_insert(row));
    }
    assert_all_frozen(&[("1/keys.txt", listed(&examples).as_str()), ("1/effects.txt", digests.as_str())]);
}

#[test]
fn the_catalogs_rows_are_stored_as_in_format_2() {
    let rows = [
        lines_in::<Node>(Format::V2, "node"),
        lines_in::<Pool>(Format::V2, "pool"),
        lines_in::<Topic>(Format::V2, "topic"),
        lines_in::<Subscription>(Format::V2, "subscription"),
        lines_in::<Group>(Format::V2, "group"),
        lines_in::<Schema>(Format::V2, "schema"),
        lines_in::<Restores>(Format::V2, "restores"),
        lines_in::<Format>(Format::V2, "format"),
        lines_in::<SavedTopic>(Format::V2, "saved-topic"),
    ];
    assert_frozen("2/catalog-rows.txt", &rows.concat());
}

/// A replica of 0.2 may apply the same entries, and must come to the same rows.
#[test]
fn commands_of_format_2_write_the_rows_that_they_always_have() {
    let (mut digests, mut examples, mut effective) =
        (String::new(), BTreeMap::new(), BTreeSet::<&str>::new());
    let seeded = (0..SEEDS_OF_FORMAT_2).map(|seed| (format!("seed {seed}"), format2::run(seed, COMMANDS)));
    for (name, world) in seeded.chain([("backlog".to_owned(), format2::run_backlog())]) {
        digests += &format!("{name} {:016x}\n", world.digest());
        effective.extend(world.effective);
        world.examples.into_iter().for_each(|(kind, row)| _ = examples.entry(kind).or_insert(row));
    }
    let idle = Vec::from_iter(format2::KINDS.iter().filter(|kind| !effective.contains(**kind)));
    assert!(idle.is_empty(), "these kinds of command never changed a row: {idle:?}");
    assert_all_frozen(&[("2/keys.txt", listed(&examples).as_str()), ("2/effects.txt", digests.as_str())]);
}

fn listed(examples: &BTreeMap<String, [Vec<u8>; 2]>) -> String {
    examples.iter().map(|(kind, [key, value])| format!("{kind} {} {}\n", hex(key), hex(value))).collect()
}
