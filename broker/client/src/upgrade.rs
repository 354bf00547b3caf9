//! Working with a cluster that is being upgraded, some of whose brokers know nothing of formats.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use millrace_api::{
    BrokerState, ErrorKind, FIRST_RELEASE, Format, Need, Result,
    proto::admin::{ClusterStatus, DescribeClusterRequest, FinalizeRequest, FinalizeResponse},
};

use crate::{Client, connection::Connection};

const SECOND_OPINION_WITHIN: Duration = Duration::from_secs(2);

#[doc(hidden)]
impl Client {
    /// Raises the cluster's format, after which no broker can go back to an earlier release.
    pub async fn finalize(&self) -> Result<FinalizeResponse> {
        let call = |to: Connection| async { to.admin().finalize(FinalizeRequest {}).await };
        self.reach().await?;
        match self.cluster.retry().of_write().run(|| self.cluster.call_catalog(call)).await {
            // The catalog's leader is itself too old.
            Err(error) if error.kind == ErrorKind::Unsupported => {
                let nodes = self.cluster_status().await?.nodes.into_iter();
                let older = nodes.filter(|node| node.release == FIRST_RELEASE);
                let obstacles: Vec<_> = older
                    .map(|node| format!("the broker {} runs {FIRST_RELEASE}: upgrade it", node.address))
                    .collect();
                if obstacles.is_empty() {
                    return Err(error);
                }
                Err(ErrorKind::Conflict.because(format!("cannot finalize: {}", obstacles.join("; "))))
            }
            outcome => outcome,
        }
    }

    /// Fails unless the cluster's format meets the need. An older broker would drop what it does not know,
    /// and report success.
    pub(crate) async fn check_format(&self, need: Option<Need>) -> Result<()> {
        match need {
            Some(need) => Format::reported(self.reach().await?.format).permit(need),
            None => Ok(()),
        }
    }

    /// Adds the format and the releases, if the broker that gave `status` is too old to know of them.
    pub(crate) async fn with_releases(&self, mut status: ClusterStatus) -> ClusterStatus {
        if status.format != 0 {
            return status;
        }
        let newer = tokio::time::timeout(SECOND_OPINION_WITHIN, self.ask_newer_broker(&status)).await;
        let newer = newer.ok().flatten();
        status.format = newer.as_ref().map_or(Format::V1.0.into(), |newer| newer.format);
        for node in &mut status.nodes {
            let known = newer.iter().flat_map(|newer| &newer.nodes).find(|known| known.id == node.id);
            (node.release, node.newest_format) = match known {
                Some(known) => (known.release.clone(), known.newest_format),
                None if node.state() == BrokerState::Down => (String::new(), Format::V1.0.into()),
                None => (FIRST_RELEASE.into(), Format::V1.0.into()),
            };
        }
        status
    }

    async fn ask_newer_broker(&self, status: &ClusterStatus) -> Option<ClusterStatus> {
        self.cluster.refresh().await.ok()?;
        let call =
            |to: Connection| async { to.admin().describe_cluster(DescribeClusterRequest::default()).await };
        let answering = status.nodes.iter().filter(|node| {
            !matches!(node.state(), BrokerState::Down | BrokerState::Lost | BrokerState::Replaced)
        });
        let ask = async |address: String| match self.cluster.call(&address, Duration::ZERO, call).await {
            // After a failure to connect, the next call goes through the seed.
            Err(_) => self.cluster.call(&address, Duration::ZERO, call).await,
            answer => answer,
        };
        let addresses: Vec<_> = answering.map(|node| node.address.clone()).collect();
        let mut answers: FuturesUnordered<_> = addresses.into_iter().map(ask).collect();
        loop {
            if let Some(status) = answers.next().await?.ok().filter(|status| status.format != 0) {
                return Some(status);
            }
        }
    }
}
