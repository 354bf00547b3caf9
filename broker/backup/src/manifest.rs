//! What a backup says of itself and of each topic. These types are part of the backups' format.

use bytes::Bytes;
use jiff::Timestamp;
use millrace_api::Time;
use serde::{Deserialize, Serialize};

use crate::{Place, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// Begins with the time, so that ids sort by it.
    pub id: String,
    pub cluster: String,
    /// When its cut was taken, by the brokers' clock.
    pub time: Timestamp,
    /// The format of the cluster, and so of the stored rows and records.
    pub format: u32,
    /// Whether only some topics were asked for.
    pub partial: bool,
    /// The size of all that it refers to, including what earlier backups uploaded.
    pub bytes: u64,
    /// The size of what it uploaded itself.
    pub new_bytes: u64,
    /// Where its erasure keys went.
    pub keys: Option<KeysEntry>,
    /// The other clusters whose backups this one was restored from.
    pub predecessors: Vec<Predecessor>,
    pub topics: Vec<TopicEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicEntry {
    /// As namespace/name.
    pub name: String,
    pub id: u64,
    pub bytes: u64,
    pub has_erasure: bool,
    /// The folder of its erasure keys, if they were saved.
    pub key_folder: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeysEntry {
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Predecessor {
    pub cluster: String,
    pub restored_at: Timestamp,
}

/// One topic in one backup.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Contents {
    /// The catalog's records of the topic and its subscriptions, schemas and groups, in the brokers' encoding.
    #[prost(bytes = "bytes", tag = "1")]
    pub records: Bytes,
    /// The names of the packs that its segments lie in.
    #[prost(string, repeated, tag = "2")]
    pub packs: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<PartitionContents>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PartitionContents {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    /// The offset at which its log ends.
    #[prost(uint64, tag = "2")]
    pub end: u64,
    #[prost(message, repeated, tag = "3")]
    pub segments: Vec<Location>,
}

/// Where a segment's block lies.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Location {
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    /// An index into a list of packs. 0 in a pack's own list.
    #[prost(uint32, tag = "2")]
    pub pack: u32,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(uint64, tag = "4")]
    pub length: u64,
    /// About the size of its rows.
    #[prost(uint64, tag = "5")]
    pub plain_bytes: u64,
}

/// The folder of one topic of one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TopicFolder(pub String);

impl Manifest {
    pub(crate) fn new_id(time: Time) -> String {
        format!("{}-{:08x}", timestamp(time).strftime("%Y%m%dT%H%M%SZ"), fastrand::u32(..))
    }

    pub(crate) fn folder(cluster: &str) -> String {
        format!("{cluster}/backups")
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", Self::folder(&self.cluster), self.id)
    }

    pub(crate) async fn read(place: &Place, path: &str) -> Result<Self> {
        serde_json::from_slice(&place.read(path).await?).map_err(|error| place.damaged(path, error))
    }

    pub(crate) async fn write(&self, place: &Place) -> Result<()> {
        let json = serde_json::to_vec(self).expect("a manifest has only text, numbers and lists");
        place.write(&self.path(), &json).await.map(drop)
    }

    pub(crate) fn folder_of(&self, topic: &TopicEntry) -> TopicFolder {
        TopicFolder::new(&self.cluster, topic.id)
    }

    pub(crate) async fn contents(&self, place: &Place, topic: &TopicEntry) -> Result<Contents> {
        self.folder_of(topic).read_contents(place, &self.id).await
    }
}

impl TopicFolder {
    pub fn all(cluster: &str) -> String {
        format!("{cluster}/topics")
    }

    pub fn new(cluster: &str, topic: u64) -> Self {
        Self(format!("{}/{topic}", Self::all(cluster)))
    }

    pub fn contents(&self, backup: &str) -> String {
        format!("{}/contents/{backup}", self.0)
    }

    pub fn pack(&self, name: &str) -> String {
        format!("{}/packs/{name}", self.0)
    }

    /// Every location in the result names one of its packs.
    pub async fn read_contents(&self, place: &Place, backup: &str) -> Result<Contents> {
        let contents: Contents = place.read_message(&self.contents(backup)).await?;
        if contents.segments().any(|segment| segment.pack as usize >= contents.packs.len()) {
            return Err(place.damaged(&self.contents(backup), "a segment is in no pack"));
        }
        Ok(contents)
    }
}

impl Contents {
    pub fn segments(&self) -> impl Iterator<Item = &Location> {
        self.partitions.iter().flat_map(|partition| &partition.segments)
    }
}

impl Location {
    pub fn range(&self) -> std::ops::Range<u64> {
        self.offset..self.offset.saturating_add(self.length)
    }
}

pub(crate) fn timestamp(time: Time) -> Timestamp {
    i64::try_from(time.0)
        .ok()
        .and_then(|millis| Timestamp::from_millisecond(millis).ok())
        .unwrap_or(Timestamp::MAX)
}
