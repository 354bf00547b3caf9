//! How busy brokers are.

use std::time::Duration;

use millrace_tests::Cluster;
use tokio::time::sleep;

/// Waits for `period`, and gives the percentage of a core that each broker used meanwhile.
pub async fn percent_of_a_core(cluster: &mut Cluster, period: Duration) -> Vec<f64> {
    let before: Vec<_> = cluster.nodes.iter_mut().map(|node| node.process().processor_time()).collect();
    sleep(period).await;
    let nodes = cluster.nodes.iter_mut().zip(before);
    nodes
        .map(|(node, before)| 100.0 * (node.process().processor_time() - before).div_duration_f64(period))
        .collect()
}
