//! The bytes of each released format in Raft's logs and on the wire between nodes.

use std::time::Duration;

use millrace_api::Format;
use millrace_core::clock;
use millrace_format::{ClusterId, NodeId, ReplicaId, codec::encode};
use millrace_replication::stored::{Entry, LogId, Mark, Membership, Vote};
use millrace_specimens::{assert_frozen, lines, lines_in};
use millrace_transport::{Hello, Release};

use crate::protocol::{Command, Request, Response};

#[test]
fn logs_and_identities_are_stored_as_in_format_1() {
    let rows = [
        lines::<Entry<Command>, _>("entry", encode),
        lines::<Vote, _>("vote", encode),
        lines::<LogId, _>("log-id", encode),
        lines::<Membership, _>("membership", encode),
        lines::<Mark, _>("mark", encode),
        lines::<ReplicaId, _>("replica", encode),
        lines::<NodeId, _>("node", encode),
        lines::<ClusterId, _>("cluster", encode),
    ];
    assert_frozen("1/raft-rows.txt", &rows.concat());
}

#[test]
fn peers_speak_as_in_format_1() {
    let frames = [
        lines::<Hello, _>("hello", encode),
        lines::<Request, _>("request", encode),
        lines::<Response, _>("response", encode),
    ];
    assert_frozen("1/peer-frames.txt", &frames.concat());
}

#[test]
fn logs_and_identities_are_stored_as_in_format_2() {
    let rows = [
        lines_in::<Entry<Command>>(Format::V2, "entry"),
        lines_in::<Vote>(Format::V2, "vote"),
        lines_in::<LogId>(Format::V2, "log-id"),
        lines_in::<Membership>(Format::V2, "membership"),
        lines_in::<Mark>(Format::V2, "mark"),
        lines_in::<ReplicaId>(Format::V2, "replica"),
        lines_in::<NodeId>(Format::V2, "node"),
        lines_in::<ClusterId>(Format::V2, "cluster"),
        lines_in::<clock::Record>(Format::V2, "clock"),
        lines_in::<Duration>(Format::V2, "run-time"),
    ];
    assert_frozen("2/raft-rows.txt", &rows.concat());
}

#[test]
fn peers_speak_as_in_format_2() {
    let frames = [
        lines_in::<(Hello, Release)>(Format::V2, "hello"),
        lines_in::<Request>(Format::V2, "request"),
        lines_in::<Response>(Format::V2, "response"),
    ];
    assert_frozen("2/peer-frames.txt", &frames.concat());
}
