//! The first frame in each direction, by which two nodes learn who the other is and what it reads.
//!
//! The frame is in the format of the sender's cluster, so a release that is too old for that cluster
//! cannot decode it, and says so. The sender's [`Release`] follows the fields that 0.1 knows, which
//! ignores the bytes after them.

use std::io;

use millrace_api::Format;
use millrace_format::{ClusterId, NodeId, codec};
use serde::{Deserialize, Serialize};

use crate::frame::Frame;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub node: NodeId,
    /// `None` while the node belongs to no cluster.
    pub cluster: Option<ClusterId>,
    pub peer_address: String,
    /// The hash of the first of its `--peers`, who alone may found a cluster.
    pub founder: u64,
    /// In an answer: a recovery has given the caller up.
    pub given_up: bool,
    /// The format of the node's cluster, as far as the node knows.
    #[serde(skip)]
    pub format: Format,
    #[serde(skip, default = "Release::first")]
    pub release: Release,
}

/// What a node runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub version: String,
    /// The newest format that it reads.
    pub newest: Format,
}

impl Release {
    pub fn own() -> Self {
        Self { version: env!("CARGO_PKG_VERSION").into(), newest: Format::NEWEST }
    }

    /// The only release that does not name itself.
    pub fn first() -> Self {
        Self { version: millrace_api::FIRST_RELEASE.into(), newest: Format::V1 }
    }
}

impl Hello {
    pub(crate) fn to_frame(&self) -> Frame {
        Frame { call: 0, body: codec::encode_at_least(self.format, &(self, &self.release)) }
    }

    pub(crate) fn from_frame(frame: &Frame) -> io::Result<Self> {
        let named = frame.decode().map(|(hello, release)| Self { release, ..hello });
        let hello = named.or_else(|_| frame.decode())?;
        Ok(Self { format: frame.format(), ..hello })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hello(format: Format) -> Hello {
        let (cluster, peer_address, release) = (Some(ClusterId(2)), "a:1".into(), Release::own());
        Hello { node: NodeId(1), cluster, peer_address, founder: 3, given_up: false, format, release }
    }

    #[test]
    fn the_release_and_the_clusters_format_reach_the_other_end() {
        for format in [Format::V1, Format::V2] {
            let heard = Hello::from_frame(&hello(format).to_frame()).unwrap();
            assert_eq!((heard.format, heard.release), (format, Release::own()));
        }
    }

    #[test]
    fn a_greeting_without_a_release_is_the_first_releases() {
        let first = Frame::new(0, &hello(Format::V1));
        assert_eq!(Hello::from_frame(&first).unwrap().release, Release::first());
        assert!(hello(Format::V1).to_frame().body.starts_with(&first.body));
    }
}
