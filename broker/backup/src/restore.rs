//! Restoring a backup. The brokers keep its topics hidden until all are complete, and know how far each has come.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_api::{
    ErrorKind, Name,
    proto::broker::{
        BeginRestoreRequest, CancelRestoresRequest, FinishRestoreRequest, ImportKeysRequest, ImportRequest,
        Origin, TopicToRestore,
    },
};
use millrace_client::Client;

use crate::{
    Error, History, KeyPlace, Manifest, Place, Progress, Result, TopicEntry,
    brokers::{Patience, at_catalog, at_node, batches, describe_restores},
    error::spawn,
    keys,
    manifest::{Contents, Location, PartitionContents, TopicFolder},
    pack,
};

/// About the size of one Raft entry.
const IMPORT_BYTES: u64 = 2 << 20;
const PARTITIONS_AT_ONCE: usize = 4;
const READS_AHEAD: usize = 3;
const KEYS_PER_CALL: usize = 4096;

pub struct Restore {
    pub from: Place,
    pub keys: KeyPlace,
    /// `None`: the latest.
    pub backup: Option<String>,
    /// Empty: all that the backup has.
    pub topics: Vec<Wanted>,
    /// An id under which the brokers remember the restore, so that repeating it does nothing.
    pub once: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Wanted {
    pub name: Name,
    /// The name to restore it under, in the same namespace.
    pub new_name: Option<String>,
}

#[derive(Debug)]
pub enum Restored {
    Now {
        /// With only the restored topics, under their new names.
        backup: Manifest,
        /// What differs from the backup.
        notes: Vec<String>,
    },
    /// A restore with this `once` had taken the backup with this id.
    Earlier(String),
}

struct Run<'a> {
    client: &'a Client,
    restore: &'a Restore,
    backup: &'a Manifest,
    progress: &'a Progress,
}

pub async fn restore(client: &Client, restore: &Restore, progress: &Progress) -> Result<Restored> {
    let (state, once) = (describe_restores(client).await?, restore.once.clone().unwrap_or_default());
    if let Some(backup) = state.completed.get(&once) {
        return Ok(Restored::Earlier(backup.clone()));
    }
    let history = History::read(&restore.from).await?;
    let begun =
        state.topics.iter().find(|topic| !once.is_empty() && topic.once == once).map(|topic| &topic.backup);
    let backup = match restore.backup.as_ref().or(begun) {
        Some(id) => history.get(id)?,
        None => history.latest(
            &Vec::from_iter(restore.topics.iter().map(|topic| topic.name.to_string())),
            &state.cluster,
        )?,
    };
    let (run, chosen) = (Run { client, restore, backup, progress }, choose(backup, &restore.topics)?);

    let (mut topics, mut notes) = (Vec::new(), Vec::new());
    for (topic, new_name) in &chosen {
        topics.push(run.prepare(topic, new_name.clone().unwrap_or_default(), &mut notes).await?);
    }
    let request =
        &BeginRestoreRequest { backup: backup.id.clone(), format: backup.format, once: once.clone(), topics };
    let begun = at_catalog(client, |mut to| async move { to.begin_restore(request.clone()).await }).await?;
    notes.extend(begun.notes);

    progress.begin(chosen.iter().map(|(topic, _)| topic.bytes).sum());
    let filled = async {
        for ((topic, _), &hidden) in chosen.iter().zip(&begun.topics) {
            run.import_keys(topic, hidden).await?;
            run.import_topic(topic, hidden).await?;
        }
        Ok(())
    };
    filled.await.map_err(|error: Error| match error.is_damage() {
        true => Error::Refused(format!(
            "{error}. Nothing is restored: choose another backup with --backup, or give up with `millrace restore --cancel`"
        )),
        false => error,
    })?;
    let request = &FinishRestoreRequest { topics: begun.topics, backup: backup.id.clone(), once };
    at_catalog(client, |mut to| async move { to.finish_restore(request.clone()).await }).await?;

    let renamed = |(topic, new_name): (&TopicEntry, Option<String>)| {
        let name = new_name
            .zip(topic.name.split_once('/'))
            .map(|(name, (namespace, _))| format!("{namespace}/{name}"));
        TopicEntry { name: name.unwrap_or_else(|| topic.name.clone()), ..topic.clone() }
    };
    let topics = Vec::from_iter(chosen.into_iter().map(renamed));
    Ok(Restored::Now {
        backup: Manifest { bytes: topics.iter().map(|topic| topic.bytes).sum(), topics, ..backup.clone() },
        notes,
    })
}

/// Drops what unfinished restores have imported, and returns the names that their topics were to have.
pub async fn cancel_restores(client: &Client) -> Result<Vec<String>> {
    Ok(at_catalog(client, |mut to| async move { to.cancel_restores(CancelRestoresRequest {}).await })
        .await?
        .names)
}

fn choose<'a>(backup: &'a Manifest, wanted: &[Wanted]) -> Result<Vec<(&'a TopicEntry, Option<String>)>> {
    if wanted.is_empty() {
        return Ok(backup.topics.iter().map(|topic| (topic, None)).collect());
    }
    let find = |Wanted { name, new_name }: &Wanted| {
        let topic = backup.topics.iter().find(|topic| topic.name == name.to_string());
        Ok((
            topic.ok_or_else(|| Error::Refused(format!("the backup {} has no topic {name}", backup.id)))?,
            new_name.clone(),
        ))
    };
    wanted.iter().map(find).collect()
}

impl Run<'_> {
    /// Fails, before the brokers are touched, if the topic's keys or its contents are not there.
    async fn prepare(
        &self,
        topic: &TopicEntry,
        new_name: String,
        notes: &mut Vec<String>,
    ) -> Result<TopicToRestore> {
        let name = &topic.name;
        match (self.keys_of(topic), &self.restore.keys, &self.backup.keys) {
            (Some((place, folder)), _, saved) => match (keys::load(place, folder, 0).await, saved) {
                (Err(Error::Missing { .. }), Some(saved)) if saved.url != place.url() => {
                    return Err(Error::Refused(format!(
                        "{} does not have the erasure keys of topic {name}, which went to {}",
                        place.url(),
                        saved.url
                    )));
                }
                (loaded, _) => drop(loaded?),
            },
            (None, KeyPlace::Unnamed, Some(saved)) if topic.key_folder.is_some() => {
                return Err(Error::Refused(format!(
                    "topic {name} has erasure, and its keys went to {}: give that with --keys-from, or restore its \
                     messages as erased with --without-keys",
                    saved.url
                )));
            }
            _ if topic.has_erasure => notes.push(format!(
                "topic {name} comes without its erasure keys, so its messages count as erased"
            )),
            _ => {}
        }
        let contents = self.backup.contents(&self.restore.from, topic).await?;
        let origin = Origin {
            cluster: self.backup.cluster.clone(),
            ends: contents.partitions.iter().map(|partition| (partition.id, partition.end)).collect(),
            backed_up_at_ms: self.backup.time.as_millisecond().try_into().unwrap_or_default(),
            key_folder: self.keys_of(topic).map(|(_, folder)| folder.into()).unwrap_or_default(),
            ..Origin::default()
        };
        // A copy, so that the rest of the contents can be freed.
        Ok(TopicToRestore {
            records: Bytes::copy_from_slice(&contents.records),
            new_name,
            origin: Some(origin),
        })
    }

    fn keys_of<'a>(&'a self, topic: &'a TopicEntry) -> Option<(&'a Place, &'a str)> {
        self.restore.keys.place().zip(topic.key_folder.as_deref())
    }

    async fn import_keys(&self, topic: &TopicEntry, hidden: u64) -> Result<()> {
        let Some((place, folder)) = self.keys_of(topic) else { return Ok(()) };
        let attempt = async || {
            let leader = describe_restores(self.client).await?.keys_leader;
            let send = async |replace, keys| {
                let request = ImportKeysRequest { topic: hidden, replace, keys };
                at_node(self.client, &leader, |mut to| async move { to.import_keys(request).await }).await
            };
            // An earlier run may have imported a key that has been forgotten since.
            send(true, Vec::new()).await?;
            for shard in 0..keys::SHARDS {
                for keys in keys::load(place, folder, shard).await?.chunks(KEYS_PER_CALL) {
                    send(false, keys.to_vec()).await?;
                }
            }
            Ok(())
        };
        let mut patience = Patience::new();
        while let Err(error) = attempt().await {
            patience.after(error, 0).await?;
        }
        Ok(())
    }

    async fn import_topic(&self, topic: &TopicEntry, hidden: u64) -> Result<()> {
        let contents = self.backup.contents(&self.restore.from, topic).await?;
        let (folder, leaders) = (self.backup.folder_of(topic), self.leaders(hidden).await?);
        let imports = contents.partitions.iter().map(|partition| {
            let leader = leaders.get(&partition.id).cloned().unwrap_or_default();
            self.import_partition(Import {
                hidden,
                folder: &folder,
                contents: &contents,
                partition,
                leader,
                imported: 0,
            })
        });
        stream::iter(Vec::from_iter(imports)).buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
    }

    async fn import_partition(&self, mut import: Import<'_>) -> Result<()> {
        let mut patience = Patience::new();
        while let Err(error) = self.resume(&mut import).await {
            patience.after(error, import.imported as u64).await?;
            import.leader =
                self.leaders(import.hidden).await?.remove(&import.partition.id).unwrap_or_default();
        }
        Ok(())
    }

    /// Asks the partition how far it has come, and sends it the rest.
    async fn resume(&self, import: &mut Import<'_>) -> Result<()> {
        // An import without rows only asks how far the partition is. It also completes one that has no segments.
        self.send(import, 0, Vec::new()).await?;
        let rest = import.partition.segments.get(import.imported..).unwrap_or_default();
        let reads = batches(rest, IMPORT_BYTES, |segment| segment.plain_bytes).map(|batch| {
            let runs = batch.chunk_by(|one, next| one.pack == next.pack);
            let runs = runs
                .map(|run| (import.folder.pack(&import.contents.packs[run[0].pack as usize]), run.to_vec()));
            read(self.restore.from.clone(), runs.collect())
        });
        let mut reads = stream::iter(Vec::from_iter(reads)).map(spawn).buffered(READS_AHEAD).boxed();
        while let Some(rows) = reads.try_next().await? {
            let (first, count) = (import.imported, rows.len());
            self.send(import, first, rows).await?;
            if import.imported != first + count {
                return Err(ErrorKind::Moved.because("another restore is filling the same partition").into());
            }
        }
        Ok(())
    }

    async fn send(&self, import: &mut Import<'_>, first: usize, rows: Vec<Bytes>) -> Result<()> {
        let PartitionContents { id, segments, .. } = import.partition;
        let request = ImportRequest {
            topic: import.hidden,
            partition: *id,
            first: first as u64,
            rows,
            total: segments.len() as u64,
        };
        let answer =
            at_node(self.client, &import.leader, |mut to| async move { to.import(request).await }).await?;
        let new = segments.get(import.imported..answer.imported as usize).unwrap_or_default();
        self.progress.advance(new.iter().map(|segment| segment.length).sum());
        import.imported = answer.imported as usize;
        Ok(())
    }

    async fn leaders(&self, hidden: u64) -> Result<BTreeMap<u32, String>> {
        let topic = describe_restores(self.client).await?.topics.into_iter().find(|topic| topic.id == hidden);
        let ended = || Error::Refused("the restore was cancelled, or another has taken its place".into());
        topic.map(|topic| topic.leaders).ok_or_else(ended)
    }
}

/// One partition that is being filled.
struct Import<'a> {
    /// The id of the topic, which the brokers hide until the restore is complete.
    hidden: u64,
    folder: &'a TopicFolder,
    contents: &'a Contents,
    partition: &'a PartitionContents,
    leader: String,
    /// How many segments it had at its last answer.
    imported: usize,
}

/// The rows of the segments in each pack, by its path.
async fn read(place: Place, packs: Vec<(String, Vec<Location>)>) -> Result<Vec<Bytes>> {
    let mut rows = Vec::new();
    for (path, segments) in packs {
        rows.extend(pack::read(&place, &path, &segments).await?);
    }
    Ok(rows)
}
