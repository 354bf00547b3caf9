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
            // That backup may need the keys which only these name.
            let needed = needed_folders(&kept);
            kept.extend(
                removed
                    .extract_if(.., |backup| key_folders(backup).any(|(_, folder)| !needed.contains(folder))),
            );
        }
        // Before the manifests, which alone say where the keys are.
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
        // Not the claim of the place that these backups may have been copied from.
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

    /// Deletes the cluster's contents and packs that none of the `kept` backups needs.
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
