//! `millrace nodes`, `millrace drain` and `millrace finalize`.

use std::time::Duration;

use millrace_api::{BrokerState, proto::admin::NodeStatus};

use crate::{
    global::{Format, Global},
    output,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct DrainArgs {
    /// The broker's address or id, as `millrace nodes` shows it
    node: String,
    /// Let it have replicas again
    #[arg(long)]
    undo: bool,
}

pub async fn list(global: &Global) -> anyhow::Result<()> {
    let cluster = global.client()?.cluster_status().await?;
    if global.output == Format::Json {
        return Ok(output::json(&cluster)?);
    }
    anyhow::ensure!(!cluster.id.is_empty(), "this broker belongs to no cluster yet: its /readyz says why");
    let known = |text: String| if text.is_empty() { "-".into() } else { text };
    let cells = |n: NodeStatus| {
        let [replicas, leaders] = [n.replicas, n.leaders].map(|count| count.to_string());
        [n.address, n.id, n.pool, known(n.zone), n.state, n.catalog, replicas, leaders, known(n.release)]
    };
    let heading = ["ADDRESS", "ID", "POOL", "ZONE", "STATE", "CATALOG", "REPLICAS", "LEADERS", "RELEASE"];
    let unfinalized = match cluster.nodes.iter().any(|node| node.newest_format > cluster.format) {
        false => "",
        true if cluster.nodes.iter().any(|node| node.state() == BrokerState::Down) => {
            ", as far as the brokers that answer know"
        }
        true => ", which can still be rolled back: `millrace finalize` ends the upgrade",
    };
    let table = output::table(heading, cluster.nodes.into_iter().map(cells).collect());
    let moving = output::count(cluster.moving.into(), "partition");
    Ok(output::line(format!(
        "{table}\n\ncluster {}: {moving} moving, {} without a leader\nformat {}{unfinalized}",
        cluster.id, cluster.leaderless, cluster.format
    ))?)
}

pub async fn finalize(global: &Global) -> anyhow::Result<()> {
    let outcome = global.client()?.finalize().await?;
    Ok(match global.output {
        Format::Json => output::json(&outcome),
        Format::Text if outcome.raised => {
            output::line(format!("finalized: the cluster is at format {}", outcome.format))
        }
        Format::Text => output::line(format!("the cluster is at format {} already", outcome.format)),
    }?)
}

/// Returns once the broker holds nothing.
pub async fn drain(args: DrainArgs, global: &Global) -> anyhow::Result<()> {
    let client = global.client()?;
    let id = client.drain(&args.node, args.undo).await?;
    let mut left = None;
    while !args.undo
        && let Some(node) = client.cluster_status().await?.nodes.into_iter().find(|node| node.id == id)
        && node.state() != BrokerState::Drained
    {
        if left.replace(node.replicas) != Some(node.replicas) {
            output::note(format!("{} left", output::count(node.replicas.into(), "replica")));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(match global.output {
        Format::Json => output::json(&serde_json::json!({"id": id, "drained": !args.undo})),
        Format::Text if args.undo => output::line(format!("{} takes replicas again", args.node)),
        Format::Text => output::line(format!("{} is drained, and can be stopped", args.node)),
    }?)
}
