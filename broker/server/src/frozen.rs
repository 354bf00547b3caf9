//! The bytes of format 1 in Raft's logs and on the wire between nodes.

use millrace_format::{ClusterId, NodeId, ReplicaId, codec::encode};
use millrace_replication::stored::{Entry, LogId, Mark, Membership, Vote};
use millrace_specimens::{assert_frozen, lines};
use millrace_transport::Hello;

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
