//! Copying a topic's erasure keys out of the key store, and into it.

use bytes::Bytes;
use millrace_api::{
    Digest, Error, ErrorKind, Result, TopicId, limits,
    proto::broker::{
        DroppedKey, ErasureKey, ExportKeysRequest, ExportKeysResponse, ImportKeysRequest,
        ListDroppedKeysResponse,
    },
};
use millrace_core::partition::{Command, DataKey, KeyChange, KeyStore};
use millrace_format::GroupId;

use crate::partition::{Partitions, key_store};

const KEYS_PER_PAGE: usize = 8192;

pub async fn export(partitions: &Partitions, request: ExportKeysRequest) -> Result<ExportKeysResponse> {
    let (topic, from, time) =
        (TopicId(request.topic), Digest(exactly(&request.from)?), partitions.clock.time());
    let replica = key_store::replica_for(partitions, topic).await?;
    replica.raft.confirm_leadership().await?;
    let mut keys =
        replica.tables.store.read(|| KeyStore(&replica.tables).keys(topic, from, KEYS_PER_PAGE + 1)).await?;
    // A purge drops the topic's keys too. A backup must not take those for forgotten.
    partitions.catalog.sync().await?;
    let catalog = partitions.catalog.current();
    catalog.topic_by_id(topic).ok_or_else(|| ErrorKind::Gone.because("a topic has been purged"))?;
    // The same goes for the rows of a replica that has been erased meanwhile.
    replica.raft.confirm_leadership().await?;

    let bytes = |digest: Digest| Bytes::copy_from_slice(&digest.0);
    let next = keys.drain(KEYS_PER_PAGE.min(keys.len())..).next().map(|(subject, _)| bytes(subject));
    let export = |(subject, DataKey { id, secret, tenant })| ErasureKey {
        subject: bytes(subject),
        id,
        secret: Bytes::copy_from_slice(&secret),
        tenant: tenant.map(bytes),
        saved_at_ms: 0,
    };
    let keys = keys.into_iter().map(export).collect();
    Ok(ExportKeysResponse { keys, next, time_ms: time.0, key_store: catalog.key_store_generation() })
}

pub async fn list_dropped(partitions: &Partitions, from: &[u8]) -> Result<ListDroppedKeysResponse> {
    let replica = partitions.get(GroupId::KEY_STORE)?;
    replica.raft.confirm_leadership().await?;
    let mut notes =
        replica.tables.store.read(|| KeyStore(&replica.tables).dropped(from, KEYS_PER_PAGE + 1)).await?;
    let next = notes.drain(KEYS_PER_PAGE.min(notes.len())..).next().map(|(row, ..)| row.into());
    let keys = notes
        .iter()
        .map(|(_, topic, key)| DroppedKey { topic: topic.0, fingerprint: Bytes::copy_from_slice(&key.0) });
    Ok(ListDroppedKeysResponse { keys: keys.collect(), next })
}

pub async fn import(partitions: &Partitions, request: ImportKeysRequest) -> Result<()> {
    let topic = TopicId(request.topic);
    if request.keys.len() > limits::REQUEST_MESSAGES
        || !request.keys.is_sorted_by(|a, b| a.subject < b.subject)
    {
        return Err(Error::invalid("give up to 10000 keys, in the order of their subjects"));
    }
    let parse = |key: &ErasureKey| {
        let tenant = key.tenant.as_deref().map(exactly).transpose()?.map(Digest);
        Ok((Digest(exactly(&key.subject)?), DataKey { id: key.id, secret: exactly(&key.secret)?, tenant }))
    };
    let keys = request.keys.iter().map(parse).collect::<Result<_>>()?;
    super::restore::hidden(&partitions.catalog, topic).await?;
    let replica = key_store::replica_for(partitions, topic).await?;
    if request.replace {
        replica.propose(Command::Keys(topic, KeyChange::ForgetAll)).await?;
    }
    replica.propose(Command::Keys(topic, KeyChange::Issue(keys))).await.map(drop)
}

fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| Error::invalid("a subject or an erasure key has the wrong length"))
}
