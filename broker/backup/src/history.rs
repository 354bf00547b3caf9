//! The backups that a place has, and which of them to restore or to keep.

use std::collections::{BTreeMap, BTreeSet};

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use millrace_api::excerpt;

use crate::{Error, Manifest, Place, Result, place::Object};

const READS_AT_ONCE: usize = 16;

#[derive(Debug, Default)]
pub struct History {
    url: String,
    /// Oldest first.
    pub backups: Vec<Manifest>,
    /// Those whose manifest is damaged or unreadable.
    pub unread: Vec<Unread>,
}

#[derive(Debug)]
pub struct Unread {
    pub cluster: String,
    pub id: String,
    pub error: Error,
}

impl History {
    /// Fails if the place has backups, and none of them is for this key or this release.
    pub async fn read(place: &Place) -> Result<Self> {
        let is_cluster =
            |name: &String| name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut manifests = Vec::new();
        for cluster in place.folders().await?.into_iter().filter(is_cluster) {
            manifests.extend(
                Self::manifests(place, &cluster).await?.into_iter().map(|object| (cluster.clone(), object)),
            );
        }
        let reads =
            manifests.iter().map(|found| Manifest::read(place, &found.1.path).map(move |read| (found, read)));
        let mut reads = stream::iter(Vec::from_iter(reads)).buffered(READS_AT_ONCE);
        let mut history = Self { url: place.url().into(), ..Self::default() };
        while let Some(((cluster, object), read)) = reads.next().await {
            match read {
                Ok(manifest) => history.backups.push(manifest),
                // A prune has just removed it.
                Err(Error::Missing { .. }) => {}
                Err(error @ (Error::Damaged { .. } | Error::Unreadable { .. })) => {
                    history.unread.push(Unread { cluster: cluster.clone(), id: object.name().into(), error });
                }
                Err(error) => return Err(error),
            }
        }
        history.backups.sort_by_key(|backup| backup.time);
        match history.unread.iter().rfind(|unread| !unread.error.is_damage()) {
            Some(unread) if history.backups.is_empty() => Err(unread.error.clone()),
            _ => Ok(history),
        }
    }

    /// Passes over files that a file manager or an editor may have left.
    pub(crate) async fn manifests(place: &Place, cluster: &str) -> Result<Vec<Object>> {
        let mut objects = place.list(&Manifest::folder(cluster)).await?;
        objects
            .retain(|object| object.name().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'));
        Ok(objects)
    }

    /// The other places to which the backups before `newest` have saved erasure keys. `newest` has taken no forgotten
    /// key out of those.
    pub fn other_places_of_keys(&self, newest: &Manifest) -> BTreeSet<&str> {
        let is_related = |backup: &&Manifest| {
            backup.cluster == newest.cluster
                || newest.predecessors.iter().any(|one| one.cluster == backup.cluster)
        };
        let has_keys = |backup: &&Manifest| backup.topics.iter().any(|topic| topic.key_folder.is_some());
        let places =
            self.backups.iter().filter(is_related).filter(has_keys).filter_map(|backup| backup.keys.as_ref());
        places.filter(|place| Some(*place) != newest.keys.as_ref()).map(|place| &*place.url).collect()
    }

    pub fn get(&self, id: &str) -> Result<&Manifest> {
        self.backups.iter().find(|backup| backup.id == id).ok_or_else(|| {
            self.unread.iter().find(|unread| unread.id == id).map_or_else(
                || {
                    Error::Refused(format!(
                        "{} has no backup {:?}: see `millrace backup list`",
                        self.url,
                        excerpt(id)
                    ))
                },
                |unread| unread.error.clone(),
            )
        })
    }

    /// The newest backup that has all of `topics`, for a restore onto `own` cluster. Without topics, it is the newest of
    /// every topic if there is one. It never chooses between unrelated clusters, or passes over a damaged manifest.
    pub fn latest(&self, topics: &[String], own: &str) -> Result<&Manifest> {
        let has_all = |backup: &&Manifest| {
            topics.iter().all(|name| backup.topics.iter().any(|topic| topic.name == *name))
        };
        let mut candidates = Vec::from_iter(self.backups.iter().filter(has_all));
        let mut prefer = |is_better: &dyn Fn(&Manifest) -> bool| {
            if candidates.iter().any(|backup| is_better(backup)) {
                candidates.retain(|backup| is_better(backup));
            }
        };
        let succeeded = self.succeeded();
        prefer(&|backup| !backup.topics.is_empty());
        prefer(&|backup| backup.cluster == own);
        prefer(&|backup| !succeeded.contains_key(&*backup.cluster));
        prefer(&|backup| !backup.partial || !topics.is_empty());
        let clusters = BTreeSet::from_iter(candidates.iter().map(|backup| &*backup.cluster));
        let newest = candidates.last().copied();
        let is_newer = |unread: &&Unread| {
            newest.is_none_or(|newest| {
                unread.cluster == newest.cluster && unread.id.split('-').next() >= newest.id.split('-').next()
            })
        };
        let url = &self.url;
        Err(Error::Refused(match (newest, self.unread.iter().rfind(is_newer)) {
            (_, Some(unread)) => {
                format!("{}. It may be the latest backup: choose another with --backup", unread.error)
            }
            (Some(newest), _) if clusters.len() == 1 => return Ok(newest),
            (Some(_), _) => format!(
                "{url} has the backups of {} clusters: choose one with --backup, from `millrace backup list`",
                clusters.len()
            ),
            (None, _) if self.backups.is_empty() => format!("{url} has no backups"),
            (None, _) => {
                format!("no backup in {url} has {}: see `millrace backup list -o json`", topics.join(" and "))
            }
        }))
    }

    /// The clusters that have made no backup since another was restored from them, each with that successor. A copy of
    /// only some of their topics, or one under other names, is no successor.
    pub(crate) fn succeeded(&self) -> BTreeMap<&str, &str> {
        let newest = BTreeMap::from_iter(self.backups.iter().map(|backup| (&*backup.cluster, backup)));
        let pairs = self
            .backups
            .iter()
            .flat_map(|backup| backup.predecessors.iter().map(move |earlier| (earlier, backup)));
        pairs
            .filter(|(earlier, later)| {
                newest
                    .get(&*earlier.cluster)
                    .is_some_and(|last| last.time < earlier.restored_at && has_topics_of(later, last))
            })
            .map(|(earlier, backup)| (&*earlier.cluster, &*backup.cluster))
            .collect()
    }

    /// The ids of the backups from before `cutoff`. A cluster's newest backup is never among them, nor the newest of each
    /// choice of topics, unless a later backup of the cluster or of its successor has taken its place.
    pub(crate) fn expired(&self, cutoff: Timestamp) -> BTreeSet<&str> {
        let succeeded = self.succeeded();
        let replaces = |later: &Manifest, earlier: &Manifest| {
            let has_all = || has_topics_of(later, earlier);
            match later.cluster == earlier.cluster {
                true => !later.partial || (earlier.partial && has_all()),
                false => succeeded.get(&*earlier.cluster) == Some(&&*later.cluster) && has_all(),
            }
        };
        let old = self.backups.iter().enumerate().filter(|(_, backup)| backup.time < cutoff);
        old.filter(|(index, backup)| self.backups[index + 1..].iter().any(|later| replaces(later, backup)))
            .map(|(_, backup)| &*backup.id)
            .collect()
    }
}

fn has_topics_of(backup: &Manifest, other: &Manifest) -> bool {
    other.topics.iter().all(|wanted| backup.topics.iter().any(|topic| topic.name == wanted.name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{TopicEntry, manifest::Predecessor};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Its id is its cluster and its time.
    fn backup(cluster: &str, second: i64, topics: &[&str]) -> Manifest {
        let topic = |name: &&str| TopicEntry {
            name: (*name).into(),
            id: 1,
            bytes: 0,
            has_erasure: false,
            key_folder: None,
        };
        Manifest {
            id: format!("{cluster}{second}"),
            cluster: cluster.into(),
            time: at(second),
            format: 2,
            partial: false,
            bytes: 0,
            new_bytes: 0,
            keys: None,
            predecessors: Vec::new(),
            topics: topics.iter().map(topic).collect(),
        }
    }

    fn restored(from: &str, second: i64, backup: Manifest) -> Manifest {
        Manifest {
            predecessors: vec![Predecessor { cluster: from.into(), restored_at: at(second) }],
            ..backup
        }
    }

    fn history(backups: impl Into<Vec<Manifest>>) -> History {
        History { backups: backups.into(), ..History::default() }
    }

    fn latest(history: &History, topics: &[String], own: &str) -> Result<String, String> {
        history.latest(topics, own).map(|backup| backup.id.clone()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_latest_backup_is_never_a_guess_between_unrelated_clusters() {
        let shared = history([backup("a", 1, &["x"]), backup("b", 2, &["y"])]);
        assert!(latest(&shared, &[], "new").unwrap_err().contains("2 clusters"));
        assert_eq!(latest(&shared, &[], "a").unwrap(), "a1");
        assert_eq!(latest(&shared, &["x".into()], "new").unwrap(), "a1");

        let moved = [backup("a", 1, &["x"]), restored("a", 2, backup("b", 3, &["x"]))];
        assert_eq!(latest(&history(moved.clone()), &[], "new").unwrap(), "b3");
        let forked = history([&moved[..], &[backup("a", 4, &["x"])]].concat());
        assert!(latest(&forked, &[], "new").is_err());
    }

    #[test]
    fn neither_a_copy_under_other_names_nor_an_empty_cluster_has_the_latest_backup() {
        let copied = history([backup("a", 1, &["x"]), restored("a", 2, backup("b", 3, &["copy"]))]);
        assert!(copied.succeeded().is_empty() && latest(&copied, &[], "new").is_err());
        assert_eq!(latest(&history([backup("a", 1, &["x"]), backup("b", 2, &[])]), &[], "b").unwrap(), "a1");
    }

    #[test]
    fn a_backup_of_some_topics_does_not_stand_for_one_of_all() {
        let some = |second| Manifest { partial: true, ..backup("a", second, &["x"]) };
        let history = history([backup("a", 1, &["x", "y"]), backup("a", 2, &["x", "y"]), some(3), some(4)]);
        assert_eq!(latest(&history, &[], "new").unwrap(), "a2");
        assert_eq!(latest(&history, &["x".into()], "new").unwrap(), "a4");
        assert_eq!(history.expired(at(9)), ["a1", "a3"].into());
        assert_eq!(history.expired(at(2)), ["a1"].into());
    }

    #[test]
    fn a_clusters_last_backup_expires_only_once_a_successor_has_its_topics() {
        let old = backup("a", 1, &["x", "y"]);
        let expired = |later| history([old.clone(), later]).expired(at(9)).len();
        assert_eq!(expired(backup("b", 3, &["x", "y"])), 0);
        assert_eq!(expired(restored("a", 2, backup("b", 3, &["x"]))), 0);
        assert_eq!(expired(restored("a", 2, backup("b", 3, &["x", "y"]))), 1);
    }
}
