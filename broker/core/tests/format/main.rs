//! Format 1 is released: its bytes, and what its commands do, must never change.

mod commands;
mod protobuf;
mod world;

use std::collections::BTreeMap;

use millrace_core::{
    catalog::{Group, Node, Pool, Subscription, Topic},
    codec::encode,
};
use millrace_specimens::{assert_frozen, hex, lines};
use world::World;

const SEEDS: u64 = 60;
const COMMANDS: usize = 600;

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
    let examples: String =
        examples.iter().map(|(kind, [key, value])| format!("{kind} {} {}\n", hex(key), hex(value))).collect();
    assert_frozen("1/keys.txt", &examples);
    assert_frozen("1/effects.txt", &digests);
}
