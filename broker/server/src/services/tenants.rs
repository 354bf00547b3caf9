//! The calls that concern one tenant of a subscription or a topic.

use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use millrace_api::{
    Digest, ErrorKind, Need, Result, SubscriptionId, TenantHash, TopicId,
    proto::{
        broker::{ForgetStoredRequest, ForgetTenantRequest, ForgetTenantResponse, PauseTenantRequest},
        v1::{TenantPage, TenantStatus},
    },
};
use millrace_core::catalog::{Catalog, Command, Pause};

use crate::{
    catalog::CatalogReplica,
    partition::{PartitionReplica, Partitions},
    protocol::{Dropped, Subjects},
};

/// Shorter than a client's timeout, so that the client gets the error that says what is still awaited.
const WAIT_FOR_PARTITIONS: Duration = Duration::from_secs(8);

/// Returns once every partition knows.
pub async fn pause(replica: &CatalogReplica, request: PauseTenantRequest) -> Result<()> {
    let PauseTenantRequest { subscription, tenant, paused } = request;
    let subscription = SubscriptionId(subscription);
    replica.raft.confirm_leadership().await?;
    replica.stored_format().permit(Need::PAUSE)?;
    replica.propose(Command::Pause(Pause { subscription, tenant, paused })).await?;
    let topic = |catalog: &Catalog| {
        let topic = catalog.topic_by_id(catalog.subscription_by_id(subscription)?.topic)?;
        Some((topic.step, topic.confirmed))
    };
    let step = topic(&replica.current()).unwrap_or_default().0;
    let (mut catalogs, is_done) =
        (replica.watch(), |catalog: &Catalog| topic(catalog).is_none_or(|(_, known)| known >= step));
    match tokio::time::timeout(WAIT_FOR_PARTITIONS, catalogs.wait_for(|catalog| is_done(catalog))).await {
        Ok(_) => Ok(()),
        Err(_) => {
            Err(ErrorKind::Pending.because("that is recorded, and waits for a partition that has no leader"))
        }
    }
}

pub async fn describe(
    replicas: &[Arc<PartitionReplica>],
    subscription: SubscriptionId,
    tenants: &[TenantHash],
) -> Result<TenantPage> {
    let mut page = TenantPage::default();
    page.tenants = vec![TenantStatus::default(); tenants.len()];
    // A few at a time, since each answer is as large as the page.
    for replicas in replicas.chunks(8) {
        for part in
            try_join_all(replicas.iter().map(|replica| replica.describe_tenants(subscription, tenants)))
                .await?
        {
            page.tenants.iter_mut().zip(part).for_each(|(sum, part)| sum.absorb(part));
        }
    }
    Ok(page)
}

pub async fn forget(partitions: &Partitions, request: ForgetTenantRequest) -> Result<ForgetTenantResponse> {
    partitions.catalog.stored_format().permit(Need::FORGET_TENANT)?;
    let from = Digest(request.from.first_chunk().copied().unwrap_or_default());
    let subjects = Subjects::OfTenant { tenant: Digest::of_text(&request.tenant), from };
    let Dropped { count, next, has_unnamed } =
        partitions.keyring.forget_many(TopicId(request.topic), subjects).await?;
    Ok(ForgetTenantResponse { count, next: next.map(|subject| subject.0.to_vec().into()), has_unnamed })
}

pub async fn forget_stored(
    partitions: &Partitions,
    replica: &PartitionReplica,
    request: ForgetStoredRequest,
) -> Result<ForgetTenantResponse> {
    partitions.catalog.stored_format().permit(Need::FORGET_TENANT)?;
    let (subjects, next) = replica.subjects(&request.tenant, request.area(), &request.from).await?;
    let count = match subjects.is_empty() {
        true => 0,
        false => {
            partitions.keyring.forget_many(TopicId(request.topic), Subjects::Unnamed(subjects)).await?.count
        }
    };
    Ok(ForgetTenantResponse { count, next, has_unnamed: false })
}
