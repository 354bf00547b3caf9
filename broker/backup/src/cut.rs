//! Having the brokers pin one consistent state of some topics, and keeping it pinned.

use std::{collections::BTreeMap, time::Duration};

use futures::future::{join_all, try_join_all};
use millrace_api::{
    ErrorKind, Result,
    proto::broker::{self as proto, HeldPartition, HoldRequest, SavedTopic},
};
use millrace_client::{Client, backups};
use millrace_probes::Bug;
use tokio_util::task::AbortOnDropHandle;

use crate::brokers::at_node;

/// A broker drops a cut that is not renewed, so several renewals must fit within its timeout.
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RELEASE_WITHIN: Duration = Duration::from_secs(2);

pub(crate) struct Cut {
    client: Client,
    pub id: u64,
    /// About the size of its messages.
    pub bytes: u64,
    nodes: Vec<String>,
    renewals: Vec<AbortOnDropHandle<()>>,
}

impl Cut {
    /// One cut for all of `topics`. Only with the bug that the simulation plants is there one for each, taken last to
    /// first.
    pub async fn take_all(client: &Client, topics: &[SavedTopic]) -> Result<Vec<Self>> {
        if !Bug::PositionsLast.is_planted() {
            return Ok(vec![Self::take(client, topics).await?]);
        }
        let mut cuts = Vec::new();
        for topic in topics.rchunks(1) {
            cuts.insert(0, Self::take(client, topic).await?);
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        Ok(cuts)
    }

    async fn take(client: &Client, topics: &[SavedTopic]) -> Result<Self> {
        let mut led = BTreeMap::<&str, Vec<_>>::new();
        for topic in topics {
            for (&partition, leader) in &topic.leaders {
                if leader.is_empty() {
                    let cause = format!("partition {partition} of topic {} has no leader", topic.name);
                    return Err(ErrorKind::Unavailable.because(cause));
                }
                led.entry(leader).or_default().push(HeldPartition {
                    topic: topic.id,
                    partition,
                    step: topic.step,
                });
            }
        }
        let (id, total) = (fastrand::u64(..), led.values().map(Vec::len).sum::<usize>() as u32);
        let nodes = led.keys().map(|node| (*node).to_owned()).collect();
        let mut cut = Self { client: client.clone(), id, bytes: 0, nodes, renewals: Vec::new() };
        let holds = led.into_iter().map(|(node, partitions)| {
            at_node(client, node, move |mut to| async move {
                to.hold(HoldRequest { cut: id, partitions, total }).await
            })
        });
        let pins = cut
            .nodes
            .iter()
            .map(|node| at_node(client, node, move |mut to| async move { to.pin(proto::Cut { id }).await }));
        let (holds, pins) = (Vec::from_iter(holds), Vec::from_iter(pins));
        // The cut is consistent only if every broker holds its partitions still before any pins their state.
        let pinned = async {
            try_join_all(holds).await?;
            try_join_all(pins).await
        };
        match pinned.await {
            Ok(pins) => cut.bytes = pins.iter().map(|pin| pin.bytes).sum(),
            Err(error) => {
                cut.release().await;
                return Err(error);
            }
        }
        let renew =
            |node: &String| AbortOnDropHandle::new(tokio::spawn(renew(client.clone(), node.clone(), id)));
        cut.renewals = cut.nodes.iter().map(renew).collect();
        Ok(cut)
    }

    /// A failure is ignored, since the cut then expires.
    pub async fn release(self) {
        let Self { client, id, nodes, renewals, .. } = self;
        drop(renewals);
        let releases = nodes.iter().map(|node| {
            at_node(&client, node, move |mut to| async move { to.release(proto::Cut { id }).await })
        });
        let _ = tokio::time::timeout(RELEASE_WITHIN, join_all(Vec::from_iter(releases))).await;
    }
}

/// Keeps the cut pinned at `node`. Failures are ignored, since reading a lost cut fails too.
async fn renew(client: Client, node: String, id: u64) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let renewal = backups::call(&client, &node, Duration::ZERO, |mut to| async move {
            to.renew(proto::Cut { id }).await
        });
        let _ = tokio::time::timeout(RENEW_EVERY, renewal).await;
    }
}
