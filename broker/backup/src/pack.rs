//! Packs: objects of some MiB, so that a backup needs few requests.
//!
//! A pack has its segments' blocks, then a document that lists them, then that document's length in four bytes. From the
//! list, a backup learns what an earlier one had uploaded before it was killed.

use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use object_store::PutPayload;
use prost::Message;

use crate::{
    Place, Result,
    error::{spawn, unless_damaged},
    manifest::{Location, TopicFolder},
    place::Object,
};

/// A pack ends with the segment that takes it past this.
const PACK_BYTES: u64 = 8 << 20;
const UPLOADS_AT_ONCE: usize = 3;
const LISTS_AT_ONCE: usize = 16;

#[derive(Clone, PartialEq, prost::Message)]
struct List {
    #[prost(message, repeated, tag = "1")]
    segments: Vec<Location>,
}

/// The segments that a topic's folder has, and the packs that are being filled for it.
pub(crate) struct Packs {
    place: Place,
    folder: TopicFolder,
    /// The start of each new pack's name.
    prefix: String,
    /// The names of the packs, which `Location::pack` indexes.
    names: Vec<String>,
    known: HashMap<Bytes, Location>,
    /// The packs being filled: one for short-lived segments, and one for those that later backups will refer to. They
    /// are kept apart because a pack cannot be pruned while any of its segments is needed.
    open: [Option<Open>; 2],
    uploads: VecDeque<BoxFuture<'static, Result<()>>>,
    pub written_bytes: u64,
}

struct Open {
    index: u32,
    blocks: Vec<Bytes>,
    list: List,
    bytes: u64,
}

impl Packs {
    /// Learns of the segments of the topic's newest backup, and of all that has been uploaded since it began. Whatever
    /// cannot be read or is cut short is simply copied again.
    pub async fn survey(place: &Place, folder: TopicFolder, backup: &str) -> Result<Self> {
        let objects = place.list(&folder.0).await?;
        let packs = objects.iter().filter(|object| object.path == folder.pack(object.name()));
        let mut packs = BTreeMap::from_iter(packs.map(|object| (object.name(), object)));
        let newest = objects.iter().filter(|object| object.path == folder.contents(object.name()));
        let newest = newest.max_by_key(|object| object.written_at).map(Object::name);
        let mut this = Self {
            place: place.clone(),
            // The random part keeps apart the packs of one backup's several cuts.
            prefix: format!("{backup}-{:08x}", fastrand::u32(..)),
            folder: folder.clone(),
            names: Vec::new(),
            known: HashMap::new(),
            open: [None, None],
            uploads: VecDeque::new(),
            written_bytes: 0,
        };
        if let Some(newest) = newest
            && let Some(contents) = unless_damaged(folder.read_contents(place, newest).await)?
        {
            let sizes = Vec::from_iter(
                contents.packs.iter().map(|name| packs.remove(&**name).map_or(0, |pack| pack.bytes)),
            );
            let whole =
                contents.segments().filter(|segment| segment.range().end < sizes[segment.pack as usize]);
            this.known = whole.map(|segment| (segment.id.clone(), segment.clone())).collect();
            this.names = contents.packs;
            // Ids begin with their time, up to the dash.
            let began = newest.split('-').next().unwrap_or_default();
            packs.retain(|name, _| *name >= began);
        }
        let lists = Vec::from_iter(
            packs.into_values().map(|pack| read_list(place, pack).map(move |list| (pack, list))),
        );
        let mut lists = stream::iter(lists).buffered(LISTS_AT_ONCE);
        while let Some((pack, list)) = lists.next().await {
            for segment in unless_damaged(list)?.unwrap_or_default() {
                this.known
                    .entry(segment.id.clone())
                    .or_insert(Location { pack: this.names.len() as u32, ..segment });
            }
            this.names.push(pack.name().into());
        }
        Ok(this)
    }

    pub fn has(&self, id: &Bytes) -> bool {
        self.known.contains_key(id)
    }

    pub async fn add(&mut self, id: Bytes, block: Bytes, plain_bytes: u64, is_lasting: bool) -> Result<()> {
        let (names, prefix) = (&mut self.names, &self.prefix);
        let slot = &mut self.open[usize::from(is_lasting)];
        let open = slot.get_or_insert_with(|| {
            names.push(format!("{prefix}-{}", names.len()));
            Open { index: names.len() as u32 - 1, blocks: Vec::new(), list: List::default(), bytes: 0 }
        });
        let location =
            Location { id: id.clone(), pack: 0, offset: open.bytes, length: block.len() as u64, plain_bytes };
        open.bytes += location.length;
        open.blocks.push(block);
        open.list.segments.push(location.clone());
        self.known.insert(id, Location { pack: open.index, ..location });
        match slot.take_if(|open| open.bytes >= PACK_BYTES) {
            Some(full) => self.upload(full).await,
            None => Ok(()),
        }
    }

    /// Returns once all that was added is stored.
    pub async fn flush(&mut self) -> Result<()> {
        for open in std::mem::take(&mut self.open).into_iter().flatten() {
            self.upload(open).await?;
        }
        while let Some(upload) = self.uploads.pop_front() {
            upload.await?;
        }
        Ok(())
    }

    /// The locations of each partition's segments, and the names of the packs that those index. Panics for a segment
    /// that it does not [have](Self::has).
    pub fn locate(&self, partitions: &[Vec<Bytes>]) -> (Vec<Vec<Location>>, Vec<String>) {
        let (mut indexes, mut names) = (HashMap::new(), Vec::new());
        let mut locate = |id: &Bytes| {
            let location = &self.known[id];
            let pack = *indexes.entry(location.pack).or_insert_with(|| {
                names.push(self.names[location.pack as usize].clone());
                names.len() as u32 - 1
            });
            Location { pack, ..location.clone() }
        };
        (partitions.iter().map(|ids| ids.iter().map(&mut locate).collect()).collect(), names)
    }

    async fn upload(&mut self, Open { index, mut blocks, list, .. }: Open) -> Result<()> {
        let (place, path) = (self.place.clone(), self.folder.pack(&self.names[index as usize]));
        let list = place.cipher.seal_document(&path, &list.encode_to_vec())?;
        blocks.extend([list.clone(), Bytes::copy_from_slice(&(list.len() as u32).to_be_bytes())]);
        let payload = PutPayload::from_iter(blocks);
        self.written_bytes += payload.content_length() as u64;
        let is_full = self.uploads.len() == UPLOADS_AT_ONCE;
        if let Some(oldest) = self.uploads.pop_front_if(|_| is_full) {
            oldest.await?;
        }
        self.uploads.push_back(spawn(async move { place.put(&path, payload).await }).boxed());
        Ok(())
    }
}

/// The rows of `segments`, which all lie in the pack at `path`.
pub(crate) async fn read(place: &Place, path: &str, segments: &[Location]) -> Result<Vec<Bytes>> {
    let blocks = place.get_ranges(path, &Vec::from_iter(segments.iter().map(Location::range))).await?;
    segments.iter().zip(blocks).map(|(segment, block)| open(place, path, segment, &block)).collect()
}

/// Reads and checks every byte of a pack, and returns its segments.
pub(crate) async fn check(place: &Place, path: &str) -> Result<Vec<Location>> {
    let pack = place.get(path).await?;
    let length = pack.slice(pack.len().saturating_sub(4)..);
    let list =
        list_range(&length, pack.len() as u64).ok_or_else(|| place.damaged(path, "it is cut short"))?;
    let segments = open_list(place, path, &pack[list.start as usize..list.end as usize])?;
    for segment in &segments {
        let block = pack.get(segment.range().start as usize..segment.range().end as usize);
        open(place, path, segment, block.unwrap_or_default())?;
    }
    Ok(segments)
}

async fn read_list(place: &Place, Object { path, bytes, .. }: &Object) -> Result<Vec<Location>> {
    let cut_short = || place.damaged(path, "it is cut short");
    let read = async |range| Result::<_>::Ok(place.get_ranges(path, &[range]).await?.concat());
    let length = read(bytes.checked_sub(4).ok_or_else(cut_short)?..*bytes).await?;
    open_list(place, path, &read(list_range(&length, *bytes).ok_or_else(cut_short)?).await?)
}

/// Where the list lies in a pack of so many `bytes` that ends with `length`.
fn list_range(length: &[u8], bytes: u64) -> Option<std::ops::Range<u64>> {
    let (length, end) = (u32::from_be_bytes(length.try_into().ok()?), bytes.checked_sub(4)?);
    Some(end.checked_sub(length.into())?..end).filter(|range| !range.is_empty())
}

fn open_list(place: &Place, path: &str, document: &[u8]) -> Result<Vec<Location>> {
    let plain = place.cipher.open_document(path, document).map_err(|flaw| flaw.of(place.url_of(path)))?;
    List::decode(plain).map(|list| list.segments).map_err(|error| place.damaged(path, error))
}

fn open(place: &Place, path: &str, segment: &Location, block: &[u8]) -> Result<Bytes> {
    place.cipher.open(&segment.id, block).map_err(|flaw| flaw.of(place.url_of(path)))
}
