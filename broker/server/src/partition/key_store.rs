//! What the leader of the erasure keys' partition does: issuing, fetching and dropping keys.

use std::{sync::Arc, time::Duration};

use millrace_api::{Digest, ErrorKind, Result, TopicId};
use millrace_core::partition::{Command, KeyChange, KeyStore, Outcome};
use millrace_format::{GroupId, ReplicaId};
use millrace_storage::blocking;

use super::{PartitionReplica, Partitions};
use crate::{
    catalog::CatalogReplica,
    erasure::generate_key,
    protocol::{Dropped, Fetch, Fetched, Subjects},
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
pub(super) const KEYS_PER_PAGE: usize = 4096;

/// This node's replica of the key store, for a call about `topic`.
///
/// In format 1 the key store goes with the last topic that has erasure, and the next makes a new one under the same group id. The
/// old one may still be running then, and must not answer for the new: its keys are about to be erased.
pub async fn replica_for(partitions: &Partitions, topic: TopicId) -> Result<Arc<PartitionReplica>> {
    let (catalog, group) = (&partitions.catalog, GroupId::KEY_STORE);
    // A catalog in which the topic has erasure also has the key store that goes with that.
    if !catalog.current().topic_by_id(topic).is_some_and(|topic| topic.config.has_erasure()) {
        catalog.sync().await?;
    }
    let replica = partitions.get(group)?;
    let placed =
        catalog.current().placement(group.topic, group.partition).and_then(|p| p.on(catalog.peers.own));
    match placed == Some(replica.raft.replica()) {
        true => Ok(replica),
        false => Err(replica.raft.not_leader()),
    }
}

pub async fn fetch(
    replica: &PartitionReplica,
    Fetch { topic, subjects, issue, tenants }: Fetch,
) -> Result<Fetched> {
    replica.raft.confirm_leadership().await?;
    let subjects = Arc::new(subjects);
    let read = async || {
        let (tables, subjects) = (replica.tables.clone(), subjects.clone());
        let read = move || {
            let key_store = KeyStore(&tables);
            let erasures = key_store.erasures()?;
            Ok(Fetched {
                erasures,
                keys: subjects
                    .iter()
                    .map(|subject| key_store.key(topic, *subject))
                    .collect::<Result<_, _>>()?,
            })
        };
        blocking(read).await
    };
    let fetched = read().await?;
    let new = subjects.iter().zip(&fetched.keys).enumerate().filter(|(_, (_, key))| issue && key.is_none());
    let new = new
        .map(|(index, (subject, _))| Ok((*subject, generate_key(tenants.get(index).copied())?)))
        .collect::<Result<Vec<_>>>()?;
    if new.is_empty() {
        return Ok(fetched);
    }
    replica.propose(Command::Keys(topic, KeyChange::Issue(new))).await?;
    let fetched = Some(read().await?).filter(|fetched| fetched.keys.iter().all(Option::is_some));
    fetched.ok_or_else(|| ErrorKind::Unavailable.because("a subject is being forgotten"))
}

/// Drops the subject's key, and returns whether it had one.
pub async fn forget(replica: &PartitionReplica, topic: TopicId, subject: Digest) -> Result<bool> {
    Ok(replica.propose(Command::Keys(topic, KeyChange::Forget(subject))).await? == Outcome::Counted(1))
}

pub async fn forget_many(replica: &PartitionReplica, topic: TopicId, subjects: Subjects) -> Result<Dropped> {
    replica.raft.confirm_leadership().await?;
    let mut dropped = Dropped { count: 0, next: None, has_unnamed: false };
    let find = || match subjects {
        Subjects::OfTenant { tenant, from } => {
            let mut keys = KeyStore(&replica.tables).keys(topic, from, KEYS_PER_PAGE + 1)?;
            dropped.next = keys.drain(KEYS_PER_PAGE.min(keys.len())..).next().map(|(subject, _)| subject);
            dropped.has_unnamed = keys.iter().any(|(_, key)| key.tenant.is_none());
            Ok(keys
                .into_iter()
                .filter(|(_, key)| key.tenant == Some(tenant))
                .map(|(subject, _)| subject)
                .collect())
        }
        Subjects::Unnamed(subjects) => {
            let mut unnamed = Vec::new();
            for subject in subjects {
                let key = KeyStore(&replica.tables).key(topic, subject)?;
                unnamed.extend(key.filter(|key| key.tenant.is_none()).map(|_| subject));
            }
            Ok(unnamed)
        }
    };
    let doomed = replica.tables.store.read(find).await?;
    if !doomed.is_empty()
        && let Outcome::Counted(count) =
            replica.propose(Command::Keys(topic, KeyChange::ForgetEach(doomed))).await?
    {
        dropped.count = count;
    }
    Ok(dropped)
}

/// Periodically drops the keys of deleted topics. Never returns.
pub async fn follow_topics(replica: &PartitionReplica, catalog: &CatalogReplica) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let (tables, catalog) = (replica.tables.clone(), catalog.current());
        for topic in blocking(move || KeyStore(&tables).topics()).await.unwrap_or_default() {
            // Topics and replicas take their ids from one sequence, so this skips topics newer than our catalog.
            if catalog.has_issued(ReplicaId(topic.0)) && catalog.topic_by_id(topic).is_none() {
                let _ = replica.propose(Command::Keys(topic, KeyChange::ForgetAll)).await;
            }
        }
    }
}
