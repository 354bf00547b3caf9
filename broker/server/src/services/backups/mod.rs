//! `millrace.broker.v1.Backups`.

mod export;
mod keys;
mod restore;

use std::{collections::BTreeMap, sync::Arc};

use millrace_api::{
    PartitionId, Result, TopicId,
    proto::broker::{self as proto, backups_server::Backups},
};
use millrace_core::{catalog::Topic, partition::Step};
use millrace_format::GroupId;
use tonic::{Request, Response, Status};

use super::{AdminService, Publisher, caller::administrator};
use crate::{catalog::CatalogReplica, cuts::Cuts, partition::Partitions};

type Answer<T> = Result<Response<T>, Status>;

pub struct BackupService {
    pub partitions: Arc<Partitions>,
    pub cuts: Arc<Cuts>,
    pub admin: Arc<AdminService>,
    pub publisher: Arc<Publisher>,
}

#[tonic::async_trait]
impl Backups for BackupService {
    async fn describe_topics(
        &self,
        request: Request<proto::DescribeTopicsRequest>,
    ) -> Answer<proto::DescribeTopicsResponse> {
        Ok(export::describe(&self.partitions.catalog, &open(request)?.names).await?.into())
    }

    async fn hold(&self, request: Request<proto::HoldRequest>) -> Answer<proto::HoldResponse> {
        let proto::HoldRequest { cut, partitions, total } = open(request)?;
        let held = partitions.into_iter().map(|proto::HeldPartition { topic, partition, step }| {
            Ok((self.partitions.get(group(topic, partition))?, Step(step)))
        });
        self.cuts.hold(cut, held.collect::<Result<_>>()?, total)?;
        Ok(proto::HoldResponse {}.into())
    }

    async fn pin(&self, request: Request<proto::Cut>) -> Answer<proto::PinResponse> {
        Ok(proto::PinResponse {
            bytes: self.cuts.pin(open(request)?.id, self.partitions.catalog.store()).await?,
        }
        .into())
    }

    async fn renew(&self, request: Request<proto::Cut>) -> Answer<proto::RenewResponse> {
        self.cuts.renew(open(request)?.id)?;
        Ok(proto::RenewResponse {}.into())
    }

    async fn release(&self, request: Request<proto::Cut>) -> Answer<proto::ReleaseResponse> {
        self.cuts.release(open(request)?.id);
        Ok(proto::ReleaseResponse {}.into())
    }

    async fn list_segments(
        &self,
        request: Request<proto::ListSegmentsRequest>,
    ) -> Answer<proto::ListSegmentsResponse> {
        Ok(export::list(&self.cuts, self.partitions.catalog.store(), open(request)?).await?.into())
    }

    async fn read_segments(
        &self,
        request: Request<proto::ReadSegmentsRequest>,
    ) -> Answer<proto::ReadSegmentsResponse> {
        Ok(export::read(&self.cuts, self.partitions.catalog.store(), open(request)?).await?.into())
    }

    async fn list_dropped_keys(
        &self,
        request: Request<proto::ListDroppedKeysRequest>,
    ) -> Answer<proto::ListDroppedKeysResponse> {
        Ok(keys::list_dropped(&self.partitions, &open(request)?.from).await?.into())
    }

    async fn export_keys(
        &self,
        request: Request<proto::ExportKeysRequest>,
    ) -> Answer<proto::ExportKeysResponse> {
        Ok(keys::export(&self.partitions, open(request)?).await?.into())
    }

    async fn import_keys(
        &self,
        request: Request<proto::ImportKeysRequest>,
    ) -> Answer<proto::ImportKeysResponse> {
        keys::import(&self.partitions, open(request)?).await?;
        Ok(proto::ImportKeysResponse {}.into())
    }

    async fn describe_restores(
        &self,
        request: Request<proto::DescribeRestoresRequest>,
    ) -> Answer<proto::DescribeRestoresResponse> {
        open(request)?;
        Ok(restore::describe(&self.partitions.catalog).await?.into())
    }

    async fn begin_restore(
        &self,
        request: Request<proto::BeginRestoreRequest>,
    ) -> Answer<proto::BeginRestoreResponse> {
        Ok(restore::begin(&self.admin, open(request)?).await?.into())
    }

    async fn finish_restore(
        &self,
        request: Request<proto::FinishRestoreRequest>,
    ) -> Answer<proto::FinishRestoreResponse> {
        restore::finish(&self.admin, open(request)?).await?;
        Ok(proto::FinishRestoreResponse {}.into())
    }

    async fn cancel_restores(
        &self,
        request: Request<proto::CancelRestoresRequest>,
    ) -> Answer<proto::CancelRestoresResponse> {
        open(request)?;
        Ok(proto::CancelRestoresResponse { names: restore::cancel(&self.partitions.catalog).await? }.into())
    }

    async fn import(&self, request: Request<proto::ImportRequest>) -> Answer<proto::ImportResponse> {
        Ok(proto::ImportResponse {
            imported: restore::import(&self.partitions, &self.publisher, open(request)?).await?,
        }
        .into())
    }
}

fn open<T>(request: Request<T>) -> Result<T> {
    administrator(request).map(Request::into_inner)
}

fn group(topic: u64, partition: u32) -> GroupId {
    GroupId { topic: TopicId(topic), partition: PartitionId(partition) }
}

/// Returns a lookup of the leaders of a topic's partitions.
fn leaders(replica: &CatalogReplica) -> impl Fn(&Topic) -> BTreeMap<u32, String> {
    let reports = replica.peers.reports();
    move |topic| topic.in_use().map(|p| (p.id.0, reports.leader_address(group(topic.id.0, p.id.0)))).collect()
}
