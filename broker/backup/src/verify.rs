//! Reading all that backups refer to, each object once.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::{StreamExt, stream};

use crate::{
    Error, History, Manifest, Place, Progress, Result, TopicEntry, error::spawn, keys, manifest::TopicFolder,
    pack,
};

const PACKS_AT_ONCE: usize = 4;

#[derive(Debug, Default)]
pub struct Verified {
    /// The ids of the backups that were checked, oldest first.
    pub backups: Vec<String>,
    pub faults: Vec<Fault>,
    /// The places of erasure keys that were not checked, because none was given.
    pub unchecked_keys: BTreeSet<String>,
}

/// An object that is damaged or missing.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    /// `None` for a manifest.
    pub topic: Option<String>,
    /// The ids of the backups that need it.
    pub backups: Vec<String>,
}

/// Checks the backup `only`, or all in the place that can be read with its key.
pub async fn verify(
    place: &Place,
    key_place: Option<&Place>,
    history: &History,
    only: Option<&str>,
    progress: &Progress,
) -> Result<Verified> {
    let mut verified = Verified::default();
    for unread in history
        .unread
        .iter()
        .filter(|unread| unread.error.is_damage() && only.is_none_or(|id| id == unread.id))
    {
        verified.backups.push(unread.id.clone());
        verified.faults.push(Fault {
            error: unread.error.clone(),
            topic: None,
            backups: vec![unread.id.clone()],
        });
    }
    let backups = match only {
        None => history.backups.iter().collect(),
        Some(id) if verified.faults.is_empty() => vec![history.get(id)?],
        Some(_) => Vec::new(),
    };
    verified.backups.extend(backups.iter().map(|backup| backup.id.clone()));
    verified.backups.sort();

    let (mut topics, mut key_folders) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (backup, topic) in
        backups.iter().flat_map(|backup| backup.topics.iter().map(move |topic| (*backup, topic)))
    {
        topics.entry(backup.folder_of(topic)).or_default().push((backup, topic));
        match (&topic.key_folder, key_place) {
            (Some(folder), Some(_)) => key_folders.entry(folder).or_default().push((backup, topic)),
            (Some(_), None) => {
                verified.unchecked_keys.extend(backup.keys.iter().map(|keys| keys.url.clone()))
            }
            (None, _) => {}
        }
    }
    let first_bytes = topics.values().map(|uses| uses[0].1.bytes).sum::<u64>();
    let later = backups.iter().skip(1).map(|backup| backup.new_bytes);
    progress.begin(first_bytes + later.sum::<u64>());
    for (folder, uses) in &topics {
        verified.check_topic(place, folder, uses, progress).await?;
    }
    for ((folder, uses), key_place) in key_folders.iter().zip(key_place.iter().cycle()) {
        for shard in 0..keys::SHARDS {
            if let Err(error) = keys::load(key_place, folder, shard).await {
                verified.note(error, uses[0].1, uses.iter().map(|(backup, _)| *backup))?;
            }
        }
    }
    Ok(verified)
}

impl Verified {
    /// `uses` has the topic's entry in each backup.
    async fn check_topic(
        &mut self,
        place: &Place,
        folder: &TopicFolder,
        uses: &[(&Manifest, &TopicEntry)],
        progress: &Progress,
    ) -> Result<()> {
        // Each pack with the backups and the segments that refer to it.
        let mut packs = BTreeMap::<String, (Vec<&Manifest>, HashSet<_>)>::new();
        for &(backup, topic) in uses {
            match backup.contents(place, topic).await {
                Err(error) => self.note(error, topic, [backup])?,
                Ok(contents) => {
                    contents
                        .packs
                        .iter()
                        .for_each(|name| packs.entry(name.clone()).or_default().0.push(backup));
                    for segment in contents.segments() {
                        let (_, wanted) =
                            packs.entry(contents.packs[segment.pack as usize].clone()).or_default();
                        wanted.insert((segment.id.to_vec(), segment.range()));
                    }
                }
            }
        }
        let checks = packs.keys().map(|name| (place.clone(), folder.pack(name)));
        let checks =
            Vec::from_iter(checks.map(|(place, path)| async move { pack::check(&place, &path).await }));
        let mut checks = stream::iter(checks).map(spawn).buffered(PACKS_AT_ONCE).boxed();
        for (name, (backups, mut wanted)) in packs {
            let checked = checks.next().await.unwrap_or(Ok(Vec::new())).and_then(|segments| {
                progress.advance(segments.iter().map(|segment| segment.length).sum());
                segments
                    .iter()
                    .for_each(|segment| _ = wanted.remove(&(segment.id.to_vec(), segment.range())));
                if wanted.is_empty() {
                    Ok(())
                } else {
                    Err(place.damaged(&folder.pack(&name), "it lacks a segment"))
                }
            });
            if let Err(error) = checked {
                self.note(error, uses[0].1, backups)?;
            }
        }
        Ok(())
    }

    /// Passes on an error that says nothing about the backups, such as that of a store which does not answer.
    fn note<'a>(
        &mut self,
        error: Error,
        topic: &TopicEntry,
        backups: impl IntoIterator<Item = &'a Manifest>,
    ) -> Result<()> {
        if !error.is_damage() {
            return Err(error);
        }
        let backups = backups.into_iter().map(|backup| backup.id.clone()).collect();
        self.faults.push(Fault { error, topic: Some(topic.name.clone()), backups });
        Ok(())
    }
}
