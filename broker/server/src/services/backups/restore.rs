//! Beginning and finishing a restore, and importing its rows.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use millrace_api::{
    Error, ErrorKind, Format, Name, Need, Result, TopicId,
    proto::broker::{
        self as proto, BeginRestoreRequest, BeginRestoreResponse, DescribeRestoresResponse,
        FinishRestoreRequest, HiddenTopic, ImportRequest, Rows,
    },
};
use millrace_core::{
    catalog::{Catalog, Command, Origin, RestoreChange, RestoreId, SavedTopic, Topic, TopicToRestore},
    partition::{self, Import, Imported, Outcome},
    quota::check_partitions,
};
use millrace_format::{GroupId, codec};
use prost::Message;

use super::{group, leaders};
use crate::{
    catalog::CatalogReplica,
    partition::Partitions,
    protocol::{Contents, Request},
    services::{AdminService, Publisher, fit},
};

const QUESTIONS_AT_ONCE: usize = 64;
const ID_BYTES: usize = 253;

pub async fn describe(replica: &CatalogReplica) -> Result<DescribeRestoresResponse> {
    replica.raft.confirm_leadership().await?;
    let (catalog, leaders) = (replica.current(), leaders(replica));
    let topics = catalog.hidden_topics().map(|(topic, restoring)| HiddenTopic {
        id: topic.id.0,
        name: restoring.name.to_string(),
        backup: restoring.id.backup.clone(),
        once: restoring.id.once.clone(),
        leaders: leaders(topic),
    });
    Ok(DescribeRestoresResponse {
        cluster: replica.cluster_id(),
        topics: topics.collect(),
        completed: catalog.restores.completed.iter().map(|id| (id.once.clone(), id.backup.clone())).collect(),
        keys_leader: replica.peers.reports().leader_address(GroupId::KEY_STORE),
    })
}

pub async fn begin(admin: &AdminService, request: BeginRestoreRequest) -> Result<BeginRestoreResponse> {
    let (replica, id) = (&*admin.catalog, restore_id(request.backup, request.once)?);
    replica.stored_format().permit(Need::RESTORE)?;
    replica
        .stored_format()
        .permit(Need { format: Format::reported(request.format), feature: "this backup" })?;
    let mut topics = request.topics.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
    let names = Vec::from_iter(topics.iter().map(|wanted| wanted.saved.topic.name.clone()));
    if BTreeSet::from_iter(&names).len() < names.len() {
        return Err(Error::invalid("two topics cannot be restored under one name"));
    }
    replica.raft.confirm_leadership().await?;
    // First without stopping their publishes, so that a mistaken restore disturbs no topic that is in use.
    check_unwritten(replica, &names).await?;

    let asked = fit::ask(&replica.peers).await;
    let mut memories = admin.memories.lock().await;
    let (before, now) = (replica.current(), replica.clock.time());
    let notes = topics.iter_mut().flat_map(|wanted| before.fit(&mut wanted.saved)).collect();
    let command = Command::Restore(RestoreChange::Begin(id.clone(), topics));
    let (begun, _) = before.apply(now, &command.clone().into())?;
    let finish = Command::Restore(RestoreChange::Finish(id, hidden_ids(&begun, &names)));
    let (finished, _) = begun.apply(now, &finish.into())?;
    check_partitions(&before, &finished, names.iter())?;
    memories.learn(asked).check(&before, &begun)?;
    memories.check(&before, &finished)?;
    replica.propose(command).await?;
    drop(memories);

    check_unwritten_or_cancel(admin, &names).await?;
    Ok(BeginRestoreResponse {
        topics: hidden_ids(&replica.current(), &names).iter().map(|id| id.0).collect(),
        notes,
    })
}

pub async fn finish(admin: &AdminService, request: FinishRestoreRequest) -> Result<()> {
    let (replica, ids) = (&*admin.catalog, Vec::from_iter(request.topics.into_iter().map(TopicId)));
    replica.stored_format().permit(Need::RESTORE)?;
    replica.raft.confirm_leadership().await?;
    let catalog = replica.current();
    let hidden = Vec::from_iter(catalog.hidden_topics().filter(|(topic, _)| ids.contains(&topic.id)));
    for (topic, restoring) in &hidden {
        if contents(replica, topic).await?.iter().any(|contents| *contents != Contents::Imported) {
            let cause =
                format!("topic {} has lost some of what was restored: run the restore again", restoring.name);
            return Err(ErrorKind::Conflict.because(cause));
        }
    }
    check_unwritten_or_cancel(
        admin,
        &Vec::from_iter(hidden.iter().map(|(_, restoring)| restoring.name.clone())),
    )
    .await?;

    let changing = admin.memories.lock().await;
    replica
        .propose(Command::Restore(RestoreChange::Finish(restore_id(request.backup, request.once)?, ids)))
        .await?;
    drop(changing);
    // Every topic, since the restore may have ended a hold.
    let catalog = replica.current();
    let stepped = catalog.topics.values().filter(|topic| topic.confirmed < topic.step);
    // The restore is complete, even if a partition is slow to hear of it.
    let _ = admin.in_force(stepped.cloned().collect()).await;
    Ok(())
}

/// Returns the names that the cancelled topics were to have.
pub async fn cancel(replica: &CatalogReplica) -> Result<Vec<String>> {
    replica.raft.confirm_leadership().await?;
    let catalog = replica.current();
    let (ids, names): (Vec<_>, _) =
        catalog.hidden_topics().map(|(topic, to)| (topic.id, to.name.to_string())).unzip();
    if !ids.is_empty() {
        replica.propose(Command::Restore(RestoreChange::Cancel(ids))).await?;
    }
    Ok(names)
}

/// Returns how many segments the partition has imported.
pub async fn import(partitions: &Partitions, publisher: &Publisher, request: ImportRequest) -> Result<u64> {
    let topic = hidden(&partitions.catalog, TopicId(request.topic)).await?;
    let replica = partitions.get(group(request.topic, request.partition))?;
    let after =
        Imported { count: request.first.saturating_add(request.rows.len() as u64), total: request.total };
    let (mut rows, bytes) = (Rows::default(), request.rows.iter().map(|rows| rows.len()).sum());
    for segment in request.rows {
        rows.merge(segment).map_err(|error| Error::invalid(format!("a segment of the backup: {error}")))?;
    }
    let renumbering =
        topic.restoring.as_ref().map(|restoring| restoring.renumbering.clone()).unwrap_or_default();
    let import = Import::new(request.first, after, rows.rows, &renumbering)?;
    match publisher.store(replica, partition::Command::Import(import), bytes).await? {
        Outcome::Counted(count) => Ok(count),
        _ => Err(ended()),
    }
}

/// The topic with this id, if it is still being restored.
pub async fn hidden(replica: &CatalogReplica, id: TopicId) -> Result<Arc<Topic>> {
    let find = || replica.current().topic_by_id(id).filter(|topic| topic.restoring.is_some()).cloned();
    if find().is_none() {
        replica.sync().await?;
    }
    find().ok_or_else(ended)
}

fn parse(
    proto::TopicToRestore { records, new_name, origin }: proto::TopicToRestore,
) -> Result<TopicToRestore> {
    let mut saved: SavedTopic =
        codec::decode(&records).map_err(|error| Error::invalid(format!("the backup's records: {error}")))?;
    if !new_name.is_empty() && new_name != saved.topic.name.name {
        saved.rename(&new_name)?;
    }
    Ok(TopicToRestore { saved, origin: Origin(origin.unwrap_or_default()) })
}

fn restore_id(backup: String, once: String) -> Result<RestoreId> {
    if backup.len().max(once.len()) > ID_BYTES {
        return Err(Error::invalid(format!(
            "the id of a backup or of a restore has at most {ID_BYTES} bytes"
        )));
    }
    Ok(RestoreId { backup, once })
}

fn hidden_ids(catalog: &Catalog, names: &[Name]) -> Vec<TopicId> {
    names.iter().filter_map(|name| Some(catalog.hidden_topic(name)?.id)).collect()
}

/// Like [`check_unwritten`], once the topics have stopped taking publishes. If a publish came first, the restore is
/// cancelled, so that the topics take publishes again.
async fn check_unwritten_or_cancel(admin: &AdminService, names: &[Name]) -> Result<()> {
    let (replica, catalog) = (&*admin.catalog, admin.catalog.current());
    admin.in_force(names.iter().filter_map(|name| catalog.topics.get(name).cloned()).collect()).await?;
    let checked = check_unwritten(replica, names).await;
    if checked.as_ref().is_err_and(|error| !error.kind.is_transient()) {
        replica.propose(Command::Restore(RestoreChange::Cancel(hidden_ids(&catalog, names)))).await?;
    }
    checked
}

/// Fails if a topic with one of these names has ever taken a message.
async fn check_unwritten(replica: &CatalogReplica, names: &[Name]) -> Result<()> {
    let catalog = replica.current();
    for topic in names.iter().filter_map(|name| catalog.topics.get(name)) {
        let contents = contents(replica, topic).await?;
        let Name { namespace, name } = &topic.name;
        if !topic.ended.is_empty() || contents.contains(&Contents::Written) {
            return Err(ErrorKind::Conflict.because(format!(
                "topic {namespace}/{name} has been written to, and a restore never overwrites. Restore it beside that \
                 one with `--topic {namespace}/{name} --as NAME`, or give up its data with \
                 `millrace delete topic {name} --purge -n {namespace}`"
            )));
        } else if contents.iter().any(|contents| *contents != Contents::Unwritten) {
            return Err(ErrorKind::Unavailable.because(format!("topic {} is still being set up", topic.name)));
        }
    }
    Ok(())
}

async fn contents(replica: &CatalogReplica, topic: &Topic) -> Result<Vec<Contents>> {
    let groups = Vec::from_iter(topic.in_use().map(|placement| group(topic.id.0, placement.id.0)));
    let answers = stream::iter(groups)
        .map(|group| replica.peers.ask_leader::<Contents>(group, Request::Contents(group)));
    answers.buffer_unordered(QUESTIONS_AT_ONCE).try_collect().await
}

fn ended() -> Error {
    ErrorKind::Conflict.because("the restore was cancelled, or another has taken its place")
}
