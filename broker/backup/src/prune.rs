//! Removing old backups, and then all that no other refers to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use millrace_api::Time;

use crate::{
    Error, History, Manifest, Place, Result, keys,
    lock::{Lock, Work},
    manifest::{TopicFolder, timestamp},
};

const DELETES_AT_ONCE: usize = 1000;

pub struct Prune<'a> {
    pub place: &'a Place,
    /// Backups from before this may go.
    pub cutoff: Time,
    /// Only the backups of this cluster, and of those that it has succeeded.
    pub cluster: Option<&'a str>,
    /// Opens the place of erasure keys that a backup names by this URL.
    pub open_keys: &'a (dyn Fn(&str) -> Result<Place> + Sync),
}

#[derive(Debug, Default)]
pub struct Pruned {
    /// The ids of the removed backups.
    pub removed: Vec<String>,
    pub kept: usize,
    pub freed_bytes: u64,
    /// How many topics' erasure keys were removed.
    pub key_sets: usize,
    /// Why some objects had to stay.
    pub notes: Vec<String>,
}

pub async fn prune(prune: &Prune<'_>) -> Result<Pruned> {
    let history = History::read(prune.place).await?;
    let (succeeded, mut pruned) = (history.succeeded(), Pruned::default());
    let is_wanted = |cluster: &&str| {
        prune.cluster.is_none_or(|own| own == *cluster || succeeded.get(cluster) == Some(&own))
    };
    let clusters = BTreeSet::from_iter(history.backups.iter().map(|backup| &*backup.cluster));
    for cluster in clusters.into_iter().filter(is_wanted) {
        let lock = Lock::take(prune.place, cluster, Work::Prune).await?;
        let outcome = pruned.prune_cluster(prune, cluster, &lock).await;
        lock.release().await;
        outcome?;
    }
    Ok(pruned)
}

impl Pruned {
    async fn prune_cluster(&mut self, prune: &Prune<'_>, cluster: &str, lock: &Lock) -> Result<()> {
        // In this order: a backup writes its manifest before it releases its lock.
        let is_backing_up = lock.is_under_way(Work::Backup).await?;
        let history = History::read(prune.place).await?;
        let expired = history.expired(timestamp(prune.cutoff));
        let own = history.backups.iter().filter(|backup| backup.cluster == cluster);
        let (mut removed, mut kept): (Vec<_>, Vec<_>) = own.partition(|backup| expired.contains(&*backup.id));
        if let Some(unread) = history.unread.iter().find(|unread| unread.cluster == cluster) {
            return Err(Error::Refused(format!(
                "{}. What it needs is not known, so nothing is pruned until you delete it",
                unread.error
            )));
        }
        if let Some(damage) = damage_of_newest(prune.place, &kept).await?.filter(|_| !removed.is_empty()) {
            self.notes.push(format!("{damage}, so the older backups of the cluster {cluster} stay"));
            kept.append(&mut removed);
        }
        if is_backing_up {
            // The backup under way may need any folder of keys, so the last backups that name a folder stay.
            let needed = needed_folders(&kept);
            kept.extend(
                removed
                    .extract_if(.., |backup| key_folders(backup).any(|(_, folder)| !needed.contains(folder))),
            );
        }
        // Keys are released before the manifests are deleted, since only those say where the keys are.
        self.release_keys(prune, &removed, &kept).await?;
        prune.place.delete(Vec::from_iter(removed.iter().map(|backup| backup.path()))).await?;
        self.removed.extend(removed.iter().map(|backup| backup.id.clone()));
        self.kept += kept.len();
        if is_backing_up {
            self.notes.push(format!("a backup of the cluster {cluster} is under way, or has just died: a later prune frees the space"));
            return Ok(());
        }
        self.sweep(prune.place, cluster, &kept, lock).await
    }

    async fn release_keys(
        &mut self,
        prune: &Prune<'_>,
        removed: &[&Manifest],
        kept: &[&Manifest],
    ) -> Result<()> {
        // The claimant follows from this place's URL, so pruning a copy leaves the original's claim alone.
        let (needed, claimant) = (needed_folders(kept), keys::claimant(prune.place));
        let unneeded = removed
            .iter()
            .flat_map(|backup| key_folders(backup))
            .filter(|(_, folder)| !needed.contains(folder));
        for (url, folder) in BTreeSet::from_iter(unneeded) {
            self.key_sets += usize::from(keys::release(&(prune.open_keys)(url)?, folder, &claimant).await?);
        }
        Ok(())
    }

    /// Deletes the cluster's contents and packs that none of the `kept` backups needs, and half-written files.
    async fn sweep(&mut self, place: &Place, cluster: &str, kept: &[&Manifest], lock: &Lock) -> Result<()> {
        let objects = place.list(&TopicFolder::all(cluster)).await?;
        let mut unneeded = BTreeMap::from_iter(objects.into_iter().map(|object| (object.path, object.bytes)));
        for (backup, topic) in kept
            .iter()
            .flat_map(|backup| backup.topics.iter().map(move |topic| (backup, topic)))
            .collect::<Vec<_>>()
        {
            let folder = backup.folder_of(topic);
            match backup.contents(place, topic).await {
                Ok(contents) => {
                    unneeded.remove(&folder.contents(&backup.id));
                    contents.packs.iter().for_each(|name| _ = unneeded.remove(&folder.pack(name)));
                }
                Err(error) if error.is_damage() => {
                    self.notes.push(format!("{error}, so nothing of the topic {} is freed", topic.name));
                    unneeded.retain(|path, _| !path.starts_with(&format!("{}/", folder.0)));
                }
                Err(error) => return Err(error),
            }
        }
        for paths in Vec::from_iter(unneeded.keys()).chunks(DELETES_AT_ONCE) {
            lock.check()?;
            place.delete(paths).await?;
        }
        self.freed_bytes += unneeded.values().sum::<u64>();
        self.freed_bytes += place.delete_abandoned(cluster).await?;
        Ok(())
    }
}

async fn damage_of_newest(place: &Place, kept: &[&Manifest]) -> Result<Option<Error>> {
    let Some(newest) = kept.last() else { return Ok(None) };
    for topic in &newest.topics {
        match newest.contents(place, topic).await {
            Err(error) if error.is_damage() => return Ok(Some(error)),
            read => drop(read?),
        }
    }
    Ok(None)
}

fn needed_folders<'a>(kept: &[&'a Manifest]) -> HashSet<&'a str> {
    kept.iter().flat_map(|backup| key_folders(backup)).map(|(_, folder)| folder).collect()
}

/// The URL of the keys' place and the folder, for each topic whose keys the backup has saved.
fn key_folders(backup: &Manifest) -> impl Iterator<Item = (&str, &str)> {
    let folders = backup.topics.iter().filter_map(|topic| topic.key_folder.as_deref());
    folders.filter_map(|folder| backup.keys.as_ref().map(|keys| (&*keys.url, folder)))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use prost::Message;

    use super::*;
    use crate::{
        TopicEntry,
        manifest::{Contents, KeysEntry},
    };

    const CLUSTER: &str = "00000000000000c1";

    #[derive(Clone)]
    struct Places {
        backups: Place,
        keys: Place,
    }

    impl Places {
        fn new() -> Self {
            Self { backups: Place::in_memory("backups"), keys: Place::in_memory("keys") }
        }

        /// Stores a backup of one topic with erasure, which has one pack of its own. Its id is its `time`.
        async fn back_up(&self, time: u64, topic: u64) -> Manifest {
            let (id, folder) = (time.to_string(), TopicFolder::new(CLUSTER, topic));
            let contents = Contents { packs: vec![id.clone()], ..Contents::default() };
            self.backups.put(&folder.pack(&id), Bytes::from_static(b"pack")).await.unwrap();
            self.backups.write(&folder.contents(&id), &contents.encode_to_vec()).await.unwrap();

            let (key_folder, claimant) = (keys::folder(CLUSTER, topic, 0), keys::claimant(&self.backups));
            for path in [format!("{key_folder}/claims/{claimant}"), format!("{key_folder}/0/1")] {
                self.keys.put(&path, Bytes::new()).await.unwrap();
            }
            let entry = TopicEntry {
                name: format!("default/t{topic}"),
                id: topic,
                bytes: 0,
                has_erasure: true,
                key_folder: Some(key_folder),
            };
            let manifest = Manifest {
                id,
                cluster: CLUSTER.into(),
                time: timestamp(Time(time)),
                format: 2,
                partial: false,
                bytes: 0,
                new_bytes: 0,
                keys: Some(KeysEntry { url: self.keys.url().into() }),
                predecessors: Vec::new(),
                topics: vec![entry],
            };
            manifest.write(&self.backups).await.unwrap();
            manifest
        }

        /// With a cutoff that is later than every backup.
        async fn prune_all(&self) -> Result<Pruned> {
            let open_keys = |_: &str| -> Result<Place> { Ok(self.keys.clone()) };
            prune(&Prune { place: &self.backups, cutoff: Time(1000), cluster: None, open_keys: &open_keys })
                .await
        }

        async fn has_keys(&self, topic: u64) -> bool {
            self.keys.get(&format!("{}/0/1", keys::folder(CLUSTER, topic, 0))).await.is_ok()
        }

        async fn has_pack_of(&self, backup: &Manifest) -> bool {
            self.backups.get(&backup.folder_of(&backup.topics[0]).pack(&backup.id)).await.is_ok()
        }
    }

    #[tokio::test]
    async fn pruning_a_copy_leaves_the_keys_that_the_original_needs() {
        let original = Places::new();
        original.back_up(1, 7).await;
        original.back_up(2, 8).await;
        let copy = Places { backups: Place::in_memory("copy"), ..original.clone() };
        for object in original.backups.list(CLUSTER).await.unwrap() {
            copy.backups.put(&object.path, original.backups.get(&object.path).await.unwrap()).await.unwrap();
        }

        assert_eq!(copy.prune_all().await.unwrap().removed, ["1"]);
        assert!(original.has_keys(7).await);
        assert_eq!(original.prune_all().await.unwrap().removed, ["1"]);
        assert!(!original.has_keys(7).await && original.has_keys(8).await);
    }

    #[tokio::test]
    async fn older_backups_stay_while_the_newest_is_damaged() {
        let places = Places::new();
        let older = places.back_up(1, 7).await;
        let newest = places.back_up(2, 8).await;
        let contents = newest.folder_of(&newest.topics[0]).contents(&newest.id);
        places.backups.put(&contents, Bytes::from_static(b"damaged")).await.unwrap();

        let pruned = places.prune_all().await.unwrap();
        assert!(pruned.removed.is_empty() && pruned.notes[0].contains("the older backups"), "{pruned:?}");
        assert!(places.has_pack_of(&older).await && places.has_pack_of(&newest).await);
        assert!(places.has_keys(7).await);

        places.back_up(3, 8).await;
        assert_eq!(places.prune_all().await.unwrap().removed, ["1", "2"]);
    }

    #[tokio::test]
    async fn nothing_is_pruned_while_a_manifest_is_damaged() {
        let places = Places::new();
        let oldest = places.back_up(1, 7).await;
        places.back_up(2, 7).await;
        let newest = places.back_up(3, 7).await;
        places.backups.put(&newest.path(), Bytes::from_static(b"damaged")).await.unwrap();

        let refusal = places.prune_all().await.unwrap_err().to_string();
        assert!(refusal.contains("nothing is pruned"), "{refusal}");
        assert!(places.has_pack_of(&oldest).await && places.has_pack_of(&newest).await);
    }

    #[tokio::test]
    async fn packs_and_keys_stay_while_a_backup_is_under_way() {
        let places = Places::new();
        places.back_up(1, 7).await;
        let replaced = places.back_up(2, 8).await;
        places.back_up(3, 8).await;
        let lock = Lock::take(&places.backups, CLUSTER, Work::Backup).await.unwrap();

        // The first backup stays, because no other says where its topic's keys are.
        let pruned = places.prune_all().await.unwrap();
        assert!(pruned.removed == ["2"] && pruned.notes[0].contains("under way"), "{pruned:?}");
        assert!(places.has_pack_of(&replaced).await && places.has_keys(7).await);

        lock.release().await;
        assert_eq!(places.prune_all().await.unwrap().removed, ["1"]);
        assert!(!places.has_pack_of(&replaced).await && !places.has_keys(7).await);
    }
}
