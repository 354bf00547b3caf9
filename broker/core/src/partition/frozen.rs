//! The bytes of a partition's rows in format 1.

use millrace_api::{Offset, SubscriptionId};
use millrace_specimens::{assert_frozen, lines};

use super::{
    Chunk, CleanupQueue, Config, DataKey, Head, Markers, Note, Original, cleanup,
    dead_letters::DeadLetter,
    producers::LastBatch,
    progress::{Tally, Tries},
};
use crate::codec::encode;

#[test]
fn rows_are_stored_as_in_format_1() {
    let rows = [
        lines::<Config, _>("config", encode),
        lines::<Head, _>("head", encode),
        lines::<Markers, _>("markers", encode),
        lines::<Chunk, _>("chunk", encode),
        lines::<LastBatch, _>("producer", encode),
        lines::<Vec<Note>, _>("notes", encode),
        lines::<Tally, _>("tally", encode),
        lines::<Vec<(Offset, Tries)>, _>("tries", encode),
        lines::<DeadLetter, _>("dead-letter", encode),
        lines::<(Offset, SubscriptionId), _>("copies", encode),
        lines::<CleanupQueue, _>("cleanup-queue", encode),
        lines::<cleanup::Row, _>("cleanup-row", encode),
        lines::<Original, _>("identity", encode),
        lines::<DataKey, _>("data-key", encode),
    ];
    assert_frozen("1/partition-rows.txt", &rows.concat());
}
