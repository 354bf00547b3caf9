//! The bytes of a partition's rows in each released format.

use millrace_api::{Format, Offset, SubscriptionId, TopicId};
use millrace_specimens::{assert_frozen, lines, lines_in};

use super::{
    Ceilings, Chunk, CleanupQueue, Config, DataKey, Delayed, Head, Held, Imported, Markers, Note, Original,
    Slot, cleanup,
    dead_letters::DeadLetter,
    kept, offsets, passed,
    producers::LastBatch,
    progress::{Tally, Tries},
    sequences,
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

#[test]
fn rows_are_stored_as_in_format_2() {
    let rows = [
        lines_in::<Config>(Format::V2, "config"),
        lines_in::<Head>(Format::V2, "head"),
        lines_in::<Markers>(Format::V2, "markers"),
        lines_in::<Chunk>(Format::V2, "chunk"),
        lines_in::<LastBatch>(Format::V2, "producer"),
        lines_in::<Vec<Note>>(Format::V2, "notes"),
        lines_in::<Tally>(Format::V2, "tally"),
        lines_in::<Vec<(Offset, Tries)>>(Format::V2, "tries"),
        lines_in::<DeadLetter>(Format::V2, "dead-letter"),
        lines_in::<(Offset, SubscriptionId)>(Format::V2, "copies"),
        lines_in::<CleanupQueue>(Format::V2, "cleanup-queue"),
        lines_in::<cleanup::Row>(Format::V2, "cleanup-row"),
        lines_in::<Original>(Format::V2, "identity"),
        lines_in::<DataKey>(Format::V2, "data-key"),
        lines_in::<TopicId>(Format::V2, "dropped-key"),
        lines_in::<Delayed>(Format::V2, "delayed-summary"),
        lines_in::<Held>(Format::V2, "delayed-message"),
        lines_in::<Slot>(Format::V2, "lane"),
        lines_in::<(u64, bool)>(Format::V2, "last-parcel"),
        lines_in::<kept::Counts>(Format::V2, "kept-counts"),
        lines_in::<kept::Arrival>(Format::V2, "arrival"),
        lines_in::<passed::Bounds>(Format::V2, "passed-bounds"),
        lines_in::<Ceilings>(Format::V2, "ceilings"),
        lines_in::<Imported>(Format::V2, "imported"),
        lines_in::<Vec<sequences::Stored>>(Format::V2, "sequences"),
        lines_in::<offsets::Row>(Format::V2, "group-offset"),
    ];
    assert_frozen("2/partition-rows.txt", &rows.concat());
}
