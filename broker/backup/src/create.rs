//! Making a backup.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use millrace_api::{
    Name, Time,
    proto::broker::{
        DescribeTopicsRequest, DescribeTopicsResponse, ListSegmentsRequest, ReadSegmentsRequest, SavedTopic,
        Segment,
    },
};
use millrace_client::Client;
use prost::Message;

use crate::{
    Cipher, Error, History, KeyPlace, Manifest, Place, Progress, Result, TopicEntry,
    brokers::{Patience, at_catalog, at_node, batches},
    cut::Cut,
    error::{spawn, unless_damaged},
    keys,
    lock::{Lock, Work},
    manifest::{Contents, KeysEntry, PartitionContents, Predecessor, TopicFolder, timestamp},
    pack::Packs,
};

const READ_BYTES: u64 = 2 << 20;
const READS_AT_ONCE: usize = 4;
const LISTS_AT_ONCE: usize = 8;

pub struct Backup {
    pub to: Place,
    pub keys: KeyPlace,
    /// Empty: every topic.
    pub topics: Vec<Name>,
}

/// One backup, through all the cuts that it needs.
struct Run<'a> {
    client: &'a Client,
    backup: &'a Backup,
    progress: &'a Progress,
    id: String,
    cluster: String,
    new_bytes: u64,
}

/// One partition in a cut: all its segments, its leader, and the offset at which its log ends.
struct Listed {
    request: ReadSegmentsRequest,
    leader: String,
    end: u64,
}

/// Makes a backup. If a broker loses its part of the cut, as by a restart, this takes a new cut and reuses what it has
/// uploaded.
pub async fn create(client: &Client, backup: &Backup, progress: &Progress) -> Result<Manifest> {
    if backup.keys.place().is_some_and(|keys| keys.lies_in(&backup.to)) {
        return Err(Error::Refused(
            "erasure keys need a place of their own: give --keys-to a URL outside that of --to".into(),
        ));
    }
    let first = describe(client, backup).await?;
    [&backup.to].into_iter().chain(backup.keys.place()).try_for_each(Place::create_private_folder)?;
    if let Some(newest) = History::manifests(&backup.to, &first.cluster).await?.last() {
        // A prune must be able to read all of a cluster's backups, so they share one key.
        unless_damaged(Manifest::read(&backup.to, &newest.path).await).map_err(|error| match error {
            Error::Unreadable { .. } => {
                Error::Refused(format!("{error}. To change the encryption, back up to another URL"))
            }
            error => error,
        })?;
    }
    let lock = Lock::take(&backup.to, &first.cluster, Work::Backup).await?;
    let id = Manifest::new_id(Time(first.time_ms));
    let mut run = Run { client, backup, progress, id, cluster: first.cluster, new_bytes: 0 };
    let outcome = run.complete(&lock).await;
    lock.release().await;
    outcome
}

async fn describe(client: &Client, backup: &Backup) -> Result<DescribeTopicsResponse> {
    let names = BTreeSet::from_iter(backup.topics.iter().map(Name::to_string));
    let request = &DescribeTopicsRequest { names: names.into_iter().collect() };
    let described =
        at_catalog(client, |mut to| async move { to.describe_topics(request.clone()).await }).await?;
    match described.topics.iter().find(|topic| topic.has_erasure) {
        Some(topic) if matches!(backup.keys, KeyPlace::Unnamed) => Err(Error::Refused(format!(
            "topic {} has erasure, so its data cannot be restored without its keys: give them a place with --keys-to, \
             or leave them out with --without-keys",
            topic.name
        ))),
        _ => Ok(described),
    }
}

impl Run<'_> {
    async fn complete(&mut self, lock: &Lock) -> Result<Manifest> {
        lock.wait_for_end_of(Work::Prune).await?;
        let mut patience = Patience::new();
        let manifest = loop {
            match self.attempt().await {
                Ok(manifest) => break manifest,
                Err(error) => patience.after(error, self.progress.get().0).await?,
            }
        };
        // Both fail if the lock has lapsed. The second goes by the store's clock, which also runs while this machine
        // is suspended.
        lock.check()?;
        lock.is_under_way(Work::Prune).await?;
        manifest.write(&self.backup.to).await.map(|()| manifest)
    }

    async fn attempt(&mut self) -> Result<Manifest> {
        let described = describe(self.client, self.backup).await?;
        if described.cluster != self.cluster {
            return Err(Error::Refused("another cluster answers at the brokers' address now".into()));
        }
        let cuts = Cut::take_all(self.client, &described.topics).await?;
        self.progress.begin(cuts.iter().map(|cut| cut.bytes).sum());
        let copied = self.copy_topics(&described.topics, &cuts).await;
        for cut in cuts {
            cut.release().await;
        }
        let mut topics = copied?;
        // After the cut, so that every message in it has its key.
        let keys = self.save_keys(&described, &mut topics).await?;

        let origins = described.topics.iter().flat_map(|topic| &topic.origins);
        let predecessors =
            origins.filter(|origin| origin.cluster != self.cluster).map(|origin| Predecessor {
                cluster: origin.cluster.clone(),
                restored_at: timestamp(Time(origin.restored_at_ms)),
            });
        Ok(Manifest {
            id: self.id.clone(),
            cluster: self.cluster.clone(),
            time: timestamp(Time(described.time_ms)),
            format: described.format,
            partial: !self.backup.topics.is_empty() || described.is_partial,
            bytes: topics.iter().map(|topic| topic.bytes).sum(),
            new_bytes: self.new_bytes,
            keys,
            predecessors: BTreeSet::from_iter(predecessors).into_iter().collect(),
            topics,
        })
    }

    async fn copy_topics(&mut self, topics: &[SavedTopic], cuts: &[Cut]) -> Result<Vec<TopicEntry>> {
        let mut entries = Vec::new();
        for (topic, cut) in topics.iter().zip(cuts.iter().cycle()) {
            let bytes = self.copy_topic(topic, cut.id).await?;
            let SavedTopic { id, has_erasure, .. } = *topic;
            entries.push(TopicEntry { name: topic.name.clone(), id, bytes, has_erasure, key_folder: None });
        }
        Ok(entries)
    }

    /// Returns the size of all that the topic's contents refer to.
    async fn copy_topic(&mut self, topic: &SavedTopic, cut: u64) -> Result<u64> {
        let (place, folder) = (&self.backup.to, TopicFolder::new(&self.cluster, topic.id));
        let lists = topic.leaders.iter().map(|(&partition, leader)| {
            list(
                self.client,
                leader,
                ListSegmentsRequest { cut, topic: topic.id, partition, from: Bytes::new() },
            )
        });
        let lists = stream::iter(Vec::from_iter(lists)).buffered(LISTS_AT_ONCE).try_collect::<Vec<_>>();
        let (listed, mut packs) = tokio::try_join!(lists, Packs::survey(place, folder.clone(), &self.id))?;

        let copied = self.copy_segments(&listed, &mut packs).await;
        // The packs are uploaded even if the cut was lost, since the next cut has most of the same segments.
        if !matches!(copied, Err(Error::Store { .. })) {
            packs.flush().await?;
        }
        self.new_bytes += packs.written_bytes;
        copied?;

        let ids =
            listed.iter().map(|one| one.request.segments.iter().map(|segment| segment.id.clone()).collect());
        let (segments, names) = packs.locate(&Vec::from_iter(ids));
        let partitions = listed.iter().zip(segments).map(|(one, segments)| PartitionContents {
            id: one.request.partition,
            end: one.end,
            segments,
        });
        let contents =
            Contents { records: topic.records.clone(), packs: names, partitions: partitions.collect() };
        let own_bytes = place.write(&folder.contents(&self.id), &contents.encode_to_vec()).await?;
        self.new_bytes += own_bytes;
        Ok(own_bytes + contents.segments().map(|segment| segment.length).sum::<u64>())
    }

    async fn copy_segments(&self, listed: &[Listed], packs: &mut Packs) -> Result<()> {
        let mut requests = Vec::new();
        for Listed { request, leader, .. } in listed {
            let (known, new): (Vec<_>, Vec<_>) =
                request.segments.iter().cloned().partition(|segment| packs.has(&segment.id));
            self.progress.advance(known.iter().map(|segment| segment.bytes).sum());
            let ReadSegmentsRequest { cut, topic, partition, .. } = *request;
            let batches = batches(&new, READ_BYTES, |segment| segment.bytes);
            requests.extend(batches.map(|batch| {
                (leader.clone(), ReadSegmentsRequest { cut, topic, partition, segments: batch.into() })
            }));
        }
        let (client, cipher) = (self.client.clone(), self.backup.to.cipher.clone());
        let reads = stream::iter(requests)
            .map(move |(leader, request)| spawn(read(client.clone(), leader, request, cipher.clone())));
        let mut reads = reads.buffered(READS_AT_ONCE).boxed();
        while let Some(blocks) = reads.try_next().await? {
            for (Segment { id, bytes, is_lasting, .. }, block) in blocks {
                packs.add(id, block, bytes, is_lasting).await?;
                self.progress.advance(bytes);
            }
        }
        Ok(())
    }

    async fn save_keys(
        &mut self,
        described: &DescribeTopicsResponse,
        entries: &mut [TopicEntry],
    ) -> Result<Option<KeysEntry>> {
        let Some(place) = self.backup.keys.place() else { return Ok(None) };
        let claimant = keys::claimant(&self.backup.to);
        let topics =
            Vec::from_iter(described.topics.iter().zip(&mut *entries).filter(|(topic, _)| topic.has_erasure));
        for (topic, entry) in topics {
            let folder = keys::folder(&self.cluster, topic.id, described.key_store);
            let source = keys::Source { client: self.client, topic, key_store: described.key_store };
            self.new_bytes += keys::save(place, &folder, &claimant, source).await?;
            entry.key_folder = Some(folder);
        }
        let saved = Vec::from_iter(entries.iter().filter_map(|entry| entry.key_folder.as_deref()));
        if described.notes_dropped_keys {
            self.new_bytes += keys::forget_elsewhere(place, self.client, &self.cluster, &saved).await?;
        }
        Ok(Some(KeysEntry { url: place.url().into() }))
    }
}

async fn list(client: &Client, leader: &str, mut request: ListSegmentsRequest) -> Result<Listed> {
    let (ListSegmentsRequest { cut, topic, partition, .. }, mut segments) = (request.clone(), Vec::new());
    loop {
        let asked = request.clone();
        let page = at_node(client, leader, |mut to| async move { to.list_segments(asked).await }).await?;
        segments.extend(page.segments);
        let Some(next) = page.next else {
            return Ok(Listed {
                request: ReadSegmentsRequest { cut, topic, partition, segments },
                leader: leader.into(),
                end: page.end,
            });
        };
        request.from = next;
    }
}

/// Reads segments from a partition's leader, and returns each with its rows compressed and sealed.
async fn read(
    client: Client,
    leader: String,
    request: ReadSegmentsRequest,
    cipher: Cipher,
) -> Result<Vec<(Segment, Bytes)>> {
    let segments = request.segments.clone();
    let answer = at_node(&client, &leader, |mut to| async move { to.read_segments(request).await }).await?;
    if answer.rows.len() != segments.len() {
        return Err(millrace_api::ErrorKind::Internal.because("a broker has left out some segments").into());
    }
    let seal =
        |(segment, rows): (Segment, Bytes)| cipher.seal(&segment.id, &rows).map(|block| (segment, block));
    segments.into_iter().zip(answer.rows).map(seal).collect()
}
