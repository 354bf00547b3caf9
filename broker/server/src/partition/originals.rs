//! Deduplication across a change of routes: for one window, a key's new partition asks its earlier ones.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use millrace_api::{Batch, Digest, Epoch, ErrorKind, Result, TenantHash};
use millrace_core::{
    history::Close,
    partition::{Append, Config, Log, Original},
};
use millrace_format::GroupId;
use millrace_probes::RarePath;
use millrace_storage::blocking;

use super::PartitionReplica;
use crate::protocol::{Peers, Request};

impl PartitionReplica {
    /// Finds the messages of `batch` that other partitions have already stored, each with its index in the batch. The
    /// answer stays valid as long as the routes of `config`, since those partitions take no more of these keys.
    pub async fn stored_elsewhere(
        &self,
        peers: &Peers,
        config: &Config,
        batch: &Batch,
    ) -> Result<Vec<(u32, Original)>> {
        let Some(since) = config.history.first_within(config.topic.deduplication_window(), self.now().wall)
        else {
            return Ok(Vec::new());
        };
        let (lineage, epoch) =
            (self.as_leader(|_, leader, _| leader.schedule.lineage())?, Epoch(config.routes.epoch));
        let mut questions = BTreeMap::<Close, (Vec<u32>, Vec<Digest>)>::new();
        for (index, row) in (0..).zip(Batch::rows(&batch.attributes)) {
            let owner = config.topic.routed_as(row.attributes);
            lineage.find(Some(TenantHash::of(owner.tenant)), owner.key_hash(), epoch, |close| {
                if close.epoch >= since {
                    questions
                        .entry(close)
                        .or_default()
                        .extend([(index, config.topic.identity(row.attributes))]);
                }
                close.epoch < since
            });
        }
        let ask = async |(close, (indexes, identities)): (Close, (Vec<u32>, _))| {
            let group = GroupId { topic: self.group().topic, partition: close.partition };
            let request = Request::Originals { group, epoch: close.epoch, identities };
            let found: Vec<Option<Original>> = peers.ask_leader(group, request).await.map_err(|_| {
                ErrorKind::Unavailable
                    .because(format!("{group}, which may have these messages, does not answer"))
            })?;
            let found = indexes.into_iter().zip(found).filter_map(|(index, found)| Some((index, found?)));
            Result::<Vec<_>>::Ok(found.inspect(|_| RarePath::DuplicateElsewhere.reached()).collect())
        };
        let found: BTreeMap<_, _> =
            try_join_all(questions.into_iter().map(ask)).await?.into_iter().flatten().collect();
        Ok(found.into_iter().collect())
    }

    /// Whether every message of `append` has been stored before, so that it would take no room.
    pub async fn repeats_all(&self, config: &Config, append: &Append) -> Result<bool> {
        let elsewhere =
            |index| append.conditions.elsewhere.binary_search_by_key(&index, |(index, _)| *index).is_ok();
        let identities =
            (0..).zip(Batch::rows(&append.batch.attributes)).filter(|(index, _)| !elsewhere(*index));
        let identities = identities.map(|(_, row)| config.topic.identity(row.attributes));
        if config.topic.deduplication_window_ms == 0 {
            return Ok(false);
        }
        Ok(self.originals(Epoch(0), identities.collect()).await?.iter().all(Option::is_some))
    }

    /// Looks up where this partition stored each of `identities`. `epoch` is that of the Close
    /// which moved their keys away.
    pub async fn originals(&self, epoch: Epoch, identities: Vec<Digest>) -> Result<Vec<Option<Original>>> {
        let (config, tables, now) = (self.config()?, self.tables.clone(), self.now().wall);
        if config.routes.epoch < epoch.0 {
            return Err(ErrorKind::Unavailable.because("the partition has other routes"));
        }
        let find = move |identity| Log(&tables).original(identity, &config.topic, now);
        Ok(blocking(move || identities.into_iter().map(find).collect()).await?)
    }
}
