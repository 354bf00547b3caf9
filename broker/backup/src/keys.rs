//! The place of erasure keys. All backups of a topic share one set of keys, so a key that leaves it is gone from all.
//!
//! | Object | Holds |
//! |---|---|
//! | `FOLDER/SHARD/TIME` | The keys whose subject's digest begins with that hexadecimal digit. Only the newest counts |
//! | `FOLDER/claims/CLAIMANT` | That a place has backups which need the folder |
//!
//! A shard is replaced by writing a new object and then deleting the older ones. Its name has the time at which the keys
//! were read, so a slow backup cannot bring back a key that a later one has found forgotten.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use millrace_api::{
    Digest, ErrorKind,
    proto::broker::{ErasureKey, ExportKeysRequest, ListDroppedKeysRequest, SavedTopic},
};
use millrace_client::Client;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Error, Place, Result,
    brokers::{at_node, describe_restores},
    error::unless_damaged,
};

/// Only one shard is in memory at a time.
pub(crate) const SHARDS: u8 = 16;
/// A backup may replace a shard between listing and reading it.
const READ_TRIES: usize = 3;

/// What a command is told about erasure keys.
#[derive(Clone)]
pub enum KeyPlace {
    /// Nothing, which is refused where a topic has keys.
    Unnamed,
    /// To leave them out.
    Without,
    At(Place),
}

#[derive(Clone, PartialEq, prost::Message)]
struct Shard {
    /// In the order of their subjects.
    #[prost(message, repeated, tag = "1")]
    keys: Vec<ErasureKey>,
}

/// The brokers' keys of one topic.
pub(crate) struct Source<'a> {
    pub client: &'a Client,
    pub topic: &'a SavedTopic,
    pub key_store: u64,
}

impl KeyPlace {
    pub(crate) fn place(&self) -> Option<&Place> {
        if let Self::At(place) = self { Some(place) } else { None }
    }
}

/// The folder of a topic's keys. A recovery that loses the keys changes `key_store`, and so the folder. Otherwise the
/// next backup would take the lost keys for forgotten, and delete them.
pub(crate) fn folder(cluster: &str, topic: u64, key_store: u64) -> String {
    format!("{cluster}-{topic}-{key_store}")
}

/// The name under which the place `backups` claims folders of keys.
pub(crate) fn claimant(backups: &Place) -> String {
    format!("{:016x}", xxh3_64(backups.url().as_bytes()))
}

/// Makes `folder` hold just the keys that the topic has now, and takes its forgotten keys out of the folders that it
/// was restored from. Returns the bytes written.
pub(crate) async fn save(place: &Place, folder: &str, claimant: &str, source: Source<'_>) -> Result<u64> {
    place.put(&format!("{folder}/claims/{claimant}"), Bytes::new()).await?;
    let (leader, mut written) = (describe_restores(source.client).await?.keys_leader, 0);
    for shard in 0..SHARDS {
        let stored = unless_damaged(newest(place, folder, shard).await)?.flatten();
        let (mut keys, read_at) = source.read(&leader, shard).await?;
        let saved_at = stored.iter().flat_map(|(_, keys)| keys).map(|key| (identity(key), key.saved_at_ms));
        let saved_at = HashMap::<_, _>::from_iter(saved_at);
        keys.iter_mut()
            .for_each(|key| key.saved_at_ms = saved_at.get(&identity(key)).copied().unwrap_or(read_at));
        // The new version must sort last, even if the brokers' clock has stepped back.
        let time = stored.as_ref().map_or(read_at, |(time, _)| read_at.max(time + 1));
        if stored.is_none_or(|(_, stored)| stored != keys) {
            written += write(place, folder, shard, time, keys.clone()).await?;
        }
        drop_older(place, folder, shard).await?;

        for origin in source.topic.origins.iter().filter(|origin| !origin.key_folder.is_empty()) {
            let Some((time, _)) = versions(place, &origin.key_folder, shard).await?.pop() else { continue };
            // A damaged shard may still give a forgotten key away. The topic's own keys take its place.
            let Some((time, mut inherited)) =
                unless_damaged(newest(place, &origin.key_folder, shard).await)?.flatten()
            else {
                written += write(place, &origin.key_folder, shard, time + 1, keys.clone()).await?;
                drop_older(place, &origin.key_folder, shard).await?;
                continue;
            };
            let (count, is_kept) = (inherited.len(), |key: &ErasureKey| {
                keys.binary_search_by_key(&identity(key), identity).is_ok()
            });
            // The topic never had the keys that its origin saved after the restore.
            inherited.retain(|key| key.saved_at_ms > origin.restored_at_ms || is_kept(key));
            if inherited.len() < count {
                written += write(place, &origin.key_folder, shard, time + 1, inherited).await?;
            }
            drop_older(place, &origin.key_folder, shard).await?;
        }
    }
    Ok(written)
}

/// Takes the forgotten keys out of the folders of `cluster`'s other topics than the `saved` ones: those that a backup
/// leaves out, and those that are purged. Returns the bytes written.
pub(crate) async fn forget_elsewhere(
    place: &Place,
    client: &Client,
    cluster: &str,
    saved: &[&str],
) -> Result<u64> {
    let topic_of = |folder: &str| folder.strip_prefix(cluster)?.split('-').nth(1)?.parse::<u64>().ok();
    let others = place.folders().await?.into_iter().filter(|folder| !saved.contains(&&**folder));
    let others = Vec::from_iter(others.filter_map(|folder| Some((topic_of(&folder)?, folder))));
    if others.is_empty() {
        return Ok(0);
    }
    let leader = describe_restores(client).await?.keys_leader;
    let (mut dropped, mut next) = (HashMap::<u64, HashSet<Vec<u8>>>::new(), Some(Bytes::new()));
    while let Some(from) = next {
        let page = at_node(client, &leader, |mut to| async move {
            to.list_dropped_keys(ListDroppedKeysRequest { from }).await
        })
        .await?;
        for key in page.keys.iter().filter(|key| others.iter().any(|(topic, _)| *topic == key.topic)) {
            dropped.entry(key.topic).or_default().insert(key.fingerprint.to_vec());
        }
        next = page.next;
    }
    let mut written = 0;
    for (topic, folder) in &others {
        let Some(dropped) = dropped.get(topic) else { continue };
        for shard in 0..SHARDS {
            let Some((time, mut keys)) = unless_damaged(newest(place, folder, shard).await)?.flatten() else {
                continue;
            };
            let count = keys.len();
            keys.retain(|key| !dropped.contains(&Digest::of_secret(&key.secret).0[..]));
            if keys.len() < count {
                written += write(place, folder, shard, time + 1, keys).await?;
            }
            drop_older(place, folder, shard).await?;
        }
    }
    Ok(written)
}

/// The keys of a shard, in the order of their subjects.
pub(crate) async fn load(place: &Place, folder: &str, shard: u8) -> Result<Vec<ErasureKey>> {
    let missing = || Error::Missing { object: place.url_of(&shard_folder(folder, shard)) };
    Ok(newest(place, folder, shard).await?.ok_or_else(missing)?.1)
}

/// Gives up a claim on `folder`, and deletes its keys if that was the last. Returns whether it did.
pub(crate) async fn release(place: &Place, folder: &str, claimant: &str) -> Result<bool> {
    let (claims, own) = (format!("{folder}/claims/"), format!("{folder}/claims/{claimant}"));
    let paths = Vec::from_iter(place.list(folder).await?.into_iter().map(|object| object.path));
    if !paths.contains(&own) {
        return Ok(false);
    }
    let is_needed = paths.iter().any(|path| path.starts_with(&claims) && *path != own);
    if !is_needed {
        place.delete_abandoned(folder).await?;
    }
    // The claim goes last, so that a prune which is killed can be run again.
    place.delete(Vec::from_iter(paths.iter().filter(|path| !is_needed && **path != own))).await?;
    place.delete([own]).await.map(|()| !is_needed)
}

impl Source<'_> {
    /// The keys of a shard, and the brokers' time before they were read.
    async fn read(&self, leader: &str, shard: u8) -> Result<(Vec<ErasureKey>, u64)> {
        let is_own = |subject: &Bytes| subject.first().is_some_and(|first| first >> 4 == shard);
        let first = std::array::from_fn::<u8, 16, _>(|index| if index == 0 { shard << 4 } else { 0 });
        let (mut keys, mut read_at, mut next) = (Vec::new(), None, Some(Bytes::copy_from_slice(&first)));
        while let Some(from) = next.filter(is_own) {
            let request = ExportKeysRequest { topic: self.topic.id, from };
            let page =
                at_node(self.client, leader, |mut to| async move { to.export_keys(request).await }).await?;
            if page.key_store != self.key_store {
                return Err(ErrorKind::Gone.because("a recovery has emptied the erasure keys").into());
            }
            read_at.get_or_insert(page.time_ms);
            keys.extend(page.keys.into_iter().filter(|key| is_own(&key.subject)));
            next = page.next;
        }
        Ok((keys, read_at.unwrap_or_default()))
    }
}

/// The time and the keys of a shard, if it has ever been written.
async fn newest(place: &Place, folder: &str, shard: u8) -> Result<Option<(u64, Vec<ErasureKey>)>> {
    let mut tries = 1..READ_TRIES;
    loop {
        let Some((time, path)) = versions(place, folder, shard).await?.pop() else { return Ok(None) };
        match place.read_message::<Shard>(&path).await {
            Err(Error::Missing { .. }) if tries.next().is_some() => {}
            read => return Ok(Some((time, read?.keys))),
        }
    }
}

async fn write(place: &Place, folder: &str, shard: u8, time: u64, keys: Vec<ErasureKey>) -> Result<u64> {
    place.write(&format!("{}/{time:016}", shard_folder(folder, shard)), &Shard { keys }.encode_to_vec()).await
}

/// Deletes all but the newest version of a shard. A half-written one goes too, since it may hold a forgotten key.
async fn drop_older(place: &Place, folder: &str, shard: u8) -> Result<()> {
    place.delete_abandoned(&shard_folder(folder, shard)).await?;
    let mut versions = versions(place, folder, shard).await?;
    versions.pop();
    place.delete(Vec::from_iter(versions.into_iter().map(|(_, path)| path))).await
}

/// The time and the path of each version of a shard, oldest first.
async fn versions(place: &Place, folder: &str, shard: u8) -> Result<Vec<(u64, String)>> {
    let objects = place.list(&shard_folder(folder, shard)).await?;
    Ok(objects.into_iter().filter_map(|object| Some((object.name().parse().ok()?, object.path))).collect())
}

fn shard_folder(folder: &str, shard: u8) -> String {
    format!("{folder}/{shard:x}")
}

fn identity(key: &ErasureKey) -> (Bytes, u32) {
    (key.subject.clone(), key.id)
}
