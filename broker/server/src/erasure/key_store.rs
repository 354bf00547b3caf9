//! The leader of the partition that holds the keys.

use std::{sync::Arc, time::Duration};

use millrace_api::{Digest, ErrorKind, Result, TopicId};
use millrace_core::{
    catalog::ReplicaId,
    partition::{Command, DataKey, KeyChange, KeyStore},
};
use serde::{Deserialize, Serialize};

use crate::{catalog::CatalogReplica, partition::PartitionReplica, store::blocking};

const LOOK_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub topic: TopicId,
    /// None is named twice.
    pub subjects: Vec<Digest>,
    /// A subject that has no key gets one.
    pub issue: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    /// The count as it was before the keys were read.
    pub erasures: u64,
    pub keys: Vec<Option<DataKey>>,
}

pub async fn fetch(replica: &PartitionReplica, Fetch { topic, subjects, issue }: Fetch) -> Result<Fetched> {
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
    let new = subjects.iter().zip(&fetched.keys).filter(|(_, key)| issue && key.is_none());
    let new = new.map(|(subject, _)| Ok((*subject, generate()?))).collect::<Result<Vec<_>>>()?;
    if new.is_empty() {
        return Ok(fetched);
    }
    replica.propose(Command::Keys(topic, KeyChange::Issue(new))).await?;
    let fetched = Some(read().await?).filter(|fetched| fetched.keys.iter().all(Option::is_some));
    fetched.ok_or_else(|| ErrorKind::Unavailable.because("a subject is being forgotten"))
}

/// Drops the keys of the topics that are gone. Runs until it is dropped.
pub async fn follow_topics(replica: &PartitionReplica, catalog: &CatalogReplica) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let (tables, catalog) = (replica.tables.clone(), catalog.current());
        for topic in blocking(move || KeyStore(&tables).topics()).await.unwrap_or_default() {
            // Topics and replicas take their ids from one sequence.
            if catalog.has_issued(ReplicaId(topic.0)) && catalog.topic_by_id(topic).is_none() {
                let _ = replica.propose(Command::Keys(topic, KeyChange::ForgetAll)).await;
            }
        }
    }
}

fn generate() -> Result<DataKey> {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret).map_err(super::failed)?;
    Ok(DataKey { id: fastrand::u32(..), secret })
}
