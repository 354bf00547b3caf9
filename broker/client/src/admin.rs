//! Declaring resources, and asking what has been declared.

use std::time::Duration;

use futures::{Stream, TryStreamExt};
use millrace_api::{
    ErrorKind, Result, Versioned,
    proto::{
        admin::{
            ApplyRequest, ApplyResponse, Change, ClusterStatus, DeclarePoolRequest, DeleteRequest,
            DeletionPolicy, Demand, DescribeClusterRequest, DescribeGroupsRequest, DrainRequest, GroupConfig,
            Kind, PoolConfig, RecoverRequest, RecoverResponse, Resource, SidecarTrouble,
            TrustTokenKeysRequest, WatchDemandRequest,
        },
        broker::{ClusterView, ReportTroubleRequest},
    },
};

use crate::{Client, connection::Connection};

const RECOVER_WITHIN: Duration = Duration::from_secs(120);

/// For the command line and the operator. Other programs use the gRPC package `millrace.admin.v1`.
#[doc(hidden)]
impl Client {
    /// Takes all of the resources or none, and returns once they are in force. A resource without a
    /// namespace gets the client's.
    pub async fn apply(&self, resources: Vec<Resource>, dry_run: bool) -> Result<Vec<Change>> {
        Ok(self.apply_with_remarks(resources, dry_run).await?.changes().collect())
    }

    /// Like [`Self::apply`], with the brokers' whole answer.
    pub async fn apply_with_remarks(
        &self,
        mut resources: Vec<Resource>,
        dry_run: bool,
    ) -> Result<ApplyResponse> {
        for resource in resources.iter_mut().filter(|resource| resource.namespace.is_empty()) {
            resource.namespace = self.namespace.to_string();
        }
        for resource in &resources {
            let Some(config) = &resource.config else { continue };
            let about = || format!("{} {}/{}", config.kind().noun(), resource.namespace, resource.name);
            self.check_format(config.need()).await.map_err(|error| error.about(about()))?;
        }
        let request = ApplyRequest { resources, dry_run };
        let call = |to: Connection| async { to.admin().apply(request.clone()).await };
        self.reach().await?;
        self.cluster.retry().of_write().run(|| self.cluster.call_catalog(call)).await
    }

    /// Without a `policy`, the one that was last applied decides whether the data stays.
    pub async fn delete(&self, kind: Kind, name: &str, policy: Option<DeletionPolicy>) -> Result<Change> {
        let request = DeleteRequest {
            kind: kind.into(),
            namespace: self.namespace.to_string(),
            name: name.to_owned(),
            policy: policy.map(Into::into),
        };
        let call = |to: Connection| async { to.admin().delete(request.clone()).await };
        self.reach().await?;
        let (mut retry, mut maybe_done) = (self.cluster.retry().of_write(), false);
        loop {
            match self.cluster.call_catalog(call).await {
                Ok(response) => return Ok(response.change()),
                Err(error) if error.kind == ErrorKind::NotFound && maybe_done => return Ok(Change::Deleted),
                Err(error) => {
                    maybe_done |= error.kind == ErrorKind::UnknownOutcome;
                    retry.after(error).await?;
                }
            }
        }
    }

    pub async fn group(&self, name: &str) -> Result<GroupConfig> {
        let call = |to: Connection| async { to.broker().lookup_group(self.name(name)).await };
        self.cluster.retry().run(|| self.cluster.lookup(call, |_| None)).await
    }

    /// The brokers, and what each holds.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let call =
            |to: Connection| async { to.admin().describe_cluster(DescribeClusterRequest::default()).await };
        let status = self.cluster.retry().run(|| self.cluster.lookup(call, |_| None)).await?;
        Ok(self.with_releases(status).await)
    }

    /// Like [`Self::cluster_status`], as the catalog's leader sees it, and with how far behind each broker is.
    pub async fn check_replicas(&self) -> Result<ClusterStatus> {
        let call = |to: Connection| async {
            to.admin().describe_cluster(DescribeClusterRequest { check_replicas: true }).await
        };
        let status = self.cluster.retry().run(|| self.cluster.call_catalog(call)).await?;
        Ok(self.with_releases(status).await)
    }

    /// Without a `config`, the brokers forget what they were told of the pool.
    pub async fn declare_pool(&self, name: &str, config: Option<PoolConfig>) -> Result<()> {
        self.check_format(config.as_ref().and_then(Versioned::need)).await?;
        let request = DeclarePoolRequest { name: name.to_owned(), config };
        let call = |to: Connection| async { to.admin().declare_pool(request.clone()).await };
        self.cluster.retry().run(|| self.cluster.call_catalog(call)).await.map(drop)
    }

    /// Has the brokers verify tokens with this JSON Web Key Set, and no longer with the last.
    pub async fn trust_token_keys(&self, keys: &str) -> Result<()> {
        let call = |to: Connection| async {
            to.admin().trust_token_keys(TrustTokenKeysRequest { keys: keys.into() }).await
        };
        self.cluster.retry().run(|| self.cluster.call_catalog(call)).await.map(drop)
    }

    /// The work of every group that is scaled, in all namespaces. It ends when its broker stops.
    pub async fn watch_demand(&self) -> Result<impl Stream<Item = Result<Demand>> + use<>> {
        let call = |to: Connection| async { to.admin().watch_demand(WatchDemandRequest {}).await };
        Ok(self.cluster.call_catalog(call).await?.map_err(Into::into))
    }

    /// The work of every group, in all namespaces, and what keeps its sidecars from it.
    pub async fn describe_groups(&self) -> Result<Demand> {
        let call = |to: Connection| async { to.admin().describe_groups(DescribeGroupsRequest {}).await };
        self.cluster.call_catalog(call).await
    }

    /// Tells the operator why this pod has taken no messages for `group` for so long. Outside a pod it does nothing.
    pub async fn report_trouble(&self, group: &str, cause: String, lasted: Duration) -> Result<()> {
        let Some(pod) = self.cluster.pod.get().cloned() else { return Ok(()) };
        let trouble = Some(SidecarTrouble { pod, cause, seconds: lasted.as_secs() as u32 });
        let request =
            ReportTroubleRequest { namespace: self.namespace.to_string(), group: group.to_owned(), trouble };
        self.cluster
            .call_catalog(|to: Connection| async { to.broker().report_trouble(request).await })
            .await
            .map(drop)
    }

    /// Begins to move the replicas off the broker with this address or id, and gives its id.
    pub async fn drain(&self, node: &str, undo: bool) -> Result<String> {
        let call =
            |to: Connection| async { to.admin().drain(DrainRequest { node: node.to_owned(), undo }).await };
        self.reach().await?;
        Ok(self.cluster.retry().of_write().run(|| self.cluster.call_catalog(call)).await?.id)
    }

    /// Gives up the brokers without which a partition or the catalog has no majority. Confirmed
    /// messages may be lost by that.
    pub async fn recover(&self, dry_run: bool) -> Result<RecoverResponse> {
        self.reach().await?;
        self.cluster
            .call_seed(
                RECOVER_WITHIN,
                |to| async move { to.admin().recover(RecoverRequest { dry_run }).await },
            )
            .await
    }

    /// The brokers, as the first one that answers sees them.
    pub async fn reach(&self) -> Result<ClusterView> {
        self.cluster.retry().run(|| self.cluster.refresh()).await
    }
}
