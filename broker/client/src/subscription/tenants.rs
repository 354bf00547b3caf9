//! A subscription's tenants: listing them, and pausing or skipping one.
//!
//! A list takes two rounds. The first brings every tenant's hash and backlog from each leader, since one that is spread
//! thin may be the largest in no partition. The second brings the names and figures of those on the page.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::try_join_all;
use millrace_api::{
    Error, ErrorKind, Need, Result, TenantCursor, TenantHash, limits,
    proto::{
        broker::{
            CountDeadLettersRequest, MeasureRequest, PauseTenantRequest, RankTenantsResponse,
            SkipTenantRequest,
        },
        v1::{TenantPage, TenantStatus},
    },
};

use super::Subscription;
use crate::{cluster::Answer, connection::Connection, retry::unknown_outcome, view::SubscriptionView};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TenantOptions {
    /// From 1 to 1,000.
    pub limit: u32,
    /// That of an earlier page. A tenant whose backlog has changed since may be listed twice, or missed.
    pub cursor: Option<TenantCursor>,
    pub tenant: Option<String>,
}

impl Default for TenantOptions {
    fn default() -> Self {
        Self { limit: 100, cursor: None, tenant: None }
    }
}

/// The order of the list.
type Rank = (Reverse<u64>, TenantHash);

/// The tenants that may be on one page, and one more.
struct Candidates<'a> {
    options: &'a TenantOptions,
    backlogs: foldhash::HashMap<TenantHash, u64>,
    rows: BTreeMap<Rank, TenantStatus>,
}

impl Subscription {
    /// Those that have a backlog or dead letters or are paused, largest backlog first.
    pub async fn tenants(&self, options: &TenantOptions) -> Result<TenantPage> {
        if !(1..=limits::MEASURED_TENANTS).contains(&(options.limit as usize)) {
            return Err(Error::invalid(format!("limit must be from 1 to {}", limits::MEASURED_TENANTS)));
        }
        let rankings = self.rank(options.tenant.as_deref()).await?;
        let (mut page, mut candidates) = (TenantPage::default(), Candidates::new(options, &rankings));
        page.unlisted = Some(rankings.iter().map(|ranking| ranking.unlisted).sum()).filter(|sum| *sum > 0);
        rankings.iter().flat_map(|ranking| &ranking.paused).for_each(|name| candidates.note(name, 0));
        for &partition in rankings.iter().flat_map(|ranking| &ranking.with_dead_letters) {
            self.count_dead_letters(partition, &mut candidates).await?;
        }
        let mut rows = candidates.rows;
        if rows.len() > options.limit as usize {
            rows.pop_last();
            let cursor = |&(Reverse(backlog), tenant)| TenantCursor { backlog, tenant }.to_string();
            page.cursor = rows.keys().next_back().map(cursor);
        }
        let described = self.describe(rows.keys().map(|(_, hash)| *hash).collect()).await?;
        for (((Reverse(backlog), hash), mut row), figures) in rows.into_iter().zip(described) {
            row.absorb(figures);
            row.backlog = backlog;
            // Nobody knows the name of a tenant whose last message was settled between the rounds.
            page.tenants.extend((TenantHash::of(&row.tenant) == hash).then_some(row));
        }
        Ok(page)
    }

    /// Hands out none of the tenant's messages until it is resumed. Those that are out may finish. Gives its backlog.
    pub async fn pause_tenant(&self, tenant: &str) -> Result<u64> {
        self.set_paused(tenant, true).await
    }

    /// Gives the tenant's backlog.
    pub async fn resume_tenant(&self, tenant: &str) -> Result<u64> {
        self.set_paused(tenant, false).await
    }

    /// Settles the backlog that the tenant has when the call begins, undelivered, and gives how many messages that were.
    /// One that is out is not counted: it may finish, and is not tried again.
    pub async fn skip_tenant(&self, tenant: &str) -> Result<u64> {
        check_tenant(tenant)?;
        self.fresh_view().await?.topic.format.permit(Need::SKIP)?;
        let mut count = 0;
        match self.skip_stretches(tenant, &mut count).await {
            Err(error) if count > 0 => {
                Err(unknown_outcome(error, &format!("{count} were skipped: repeat the call")))
            }
            outcome => outcome.map(|()| count),
        }
    }

    /// The figures of these tenants, in the order given. Leaves `dead_letters` at 0.
    pub(super) async fn describe(&self, tenants: Vec<TenantHash>) -> Result<Vec<TenantStatus>> {
        let hashes = Vec::from_iter(tenants.iter().map(|hash| hash.0));
        let call = |to: Connection, request: MeasureRequest| async move {
            to.broker().describe_tenants(request).await
        };
        let mut sums = vec![TenantStatus::default(); tenants.len()];
        for part in self.ask_leaders(&hashes, call).await? {
            sums.iter_mut().zip(part.tenants).for_each(|(sum, part)| sum.absorb(part));
        }
        Ok(sums)
    }

    async fn rank(&self, only: Option<&str>) -> Result<Vec<RankTenantsResponse>> {
        let hashes = Vec::from_iter(only.map(|name| TenantHash::of(name).0));
        let call =
            |to: Connection, request: MeasureRequest| async move { to.broker().rank_tenants(request).await };
        self.ask_leaders(&hashes, call).await
    }

    /// A call about the tenants with these hashes to each broker that leads partitions, with retries.
    async fn ask_leaders<T, F>(
        &self,
        hashes: &[u64],
        call: impl Fn(Connection, MeasureRequest) -> F,
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Answer<T>>,
    {
        let call = &call;
        let once = |view: Arc<SubscriptionView>| async move {
            let ask =
                |to: Connection, partitions| call(to, view.measure_request(partitions, hashes.to_vec()));
            self.at_leaders(&view, ask).await
        };
        self.view.run(self.view.cluster.retry(), once).await
    }

    async fn count_dead_letters(&self, partition: u32, candidates: &mut Candidates<'_>) -> Result<()> {
        let mut next = Some(0);
        while let Some(from) = next {
            let call = |to: Connection, view: Arc<SubscriptionView>| async move {
                let request =
                    CountDeadLettersRequest { topic: view.topic.id, partition, subscription: view.id, from };
                to.broker().count_dead_letters(request).await
            };
            let page = self.at_partition(partition, self.view.cluster.retry(), call).await?;
            page.tenants.iter().for_each(|tally| candidates.note(&tally.value, tally.count));
            next = page.next;
        }
        Ok(())
    }

    async fn set_paused(&self, tenant: &str, paused: bool) -> Result<u64> {
        check_tenant(tenant)?;
        let (view, cluster) = (self.fresh_view().await?, &self.view.cluster);
        view.topic.format.permit(Need::PAUSE)?;
        let request = PauseTenantRequest { subscription: view.id, tenant: tenant.into(), paused };
        let call = |to: Connection| async { to.broker().pause_tenant(request.clone()).await };
        cluster.retry().of_write().run(|| cluster.call_catalog(call)).await?;
        let rankings = self.rank(Some(tenant)).await;
        let rankings =
            rankings.map_err(|error| unknown_outcome(error, "that is done, but the backlog is not known"))?;
        Ok(rankings.iter().flat_map(|ranking| &ranking.backlogs).sum())
    }

    async fn skip_stretches(&self, tenant: &str, count: &mut u64) -> Result<()> {
        let cluster = &self.view.cluster;
        let request = |view: &SubscriptionView, partition| SkipTenantRequest {
            topic: view.topic.id,
            partition,
            subscription: view.id,
            epoch: view.topic.routes.epoch,
            tenant: tenant.into(),
            from: 0,
            end: None,
        };
        // Every end is fixed first, so that nothing is skipped which is published meanwhile.
        let find_ends = |view: Arc<SubscriptionView>| async move {
            let view = &view;
            let end_of = |partition| async move {
                let call =
                    |to: Connection| async move { to.broker().skip_tenant(request(view, partition)).await };
                cluster
                    .call(view.topic.leader(partition), Duration::ZERO, call)
                    .await
                    .map(|answer| (partition, answer.end))
            };
            try_join_all(Vec::from_iter(view.topic.partitions().map(end_of))).await
        };
        for (partition, end) in self.view.run(cluster.retry(), find_ends).await? {
            let mut next = Some(0);
            while let Some(from) = next {
                let call = |to: Connection, view: Arc<SubscriptionView>| async move {
                    to.broker()
                        .skip_tenant(SkipTenantRequest { from, end: Some(end), ..request(&view, partition) })
                        .await
                };
                let stretch = self.at_partition(partition, cluster.retry().of_write(), call).await?;
                (*count, next) = (*count + stretch.count, stretch.next);
            }
        }
        Ok(())
    }
}

impl<'a> Candidates<'a> {
    fn new(options: &'a TenantOptions, rankings: &[RankTenantsResponse]) -> Self {
        let mut candidates = Self { options, backlogs: Default::default(), rows: BTreeMap::new() };
        for (hash, backlog) in
            rankings.iter().flat_map(|ranking| ranking.tenants.iter().zip(&ranking.backlogs))
        {
            *candidates.backlogs.entry(TenantHash(*hash)).or_default() += backlog;
        }
        for rank in
            Vec::from_iter(candidates.backlogs.iter().map(|(hash, backlog)| (Reverse(*backlog), *hash)))
        {
            candidates.row(rank);
        }
        candidates
    }

    /// Takes note of a tenant by its name, with further dead letters of it.
    fn note(&mut self, name: &str, dead_letters: u64) {
        let hash = TenantHash::of(name);
        if self.options.tenant.as_deref().is_none_or(|only| only == name)
            && let Some(row) = self.row((Reverse(self.backlogs.get(&hash).copied().unwrap_or(0)), hash))
        {
            (row.tenant, row.dead_letters) = (name.into(), row.dead_letters + dead_letters);
        }
    }

    /// The row of the tenant with this rank, if that may be on the page. One that has been pushed off never returns.
    fn row(&mut self, rank: Rank) -> Option<&mut TenantStatus> {
        if self.options.cursor.is_some_and(|cursor| rank <= (Reverse(cursor.backlog), cursor.tenant)) {
            return None;
        }
        if self.rows.len() > self.options.limit as usize && !self.rows.contains_key(&rank) {
            self.rows.last_entry().filter(|last| rank < *last.key())?.remove();
        }
        Some(self.rows.entry(rank).or_default())
    }
}

pub fn check_tenant(tenant: &str) -> Result<()> {
    match tenant.len() {
        ..=limits::KEY_BYTES => Ok(()),
        _ => Err(ErrorKind::TooLarge.because(format!("a tenant has at most {} bytes", limits::KEY_BYTES))),
    }
}
