//! Refusing new topology that does not fit the brokers' memory.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use millrace_api::Result;
use millrace_core::catalog::{Catalog, Memory};
use millrace_format::NodeId;
use tokio::time::timeout;

use crate::protocol::{Peers, Request};

const ANSWER_WITHIN: Duration = Duration::from_millis(500);

/// Each broker's `--memory`, as it last reported it. A broker of release 0.1 reports none.
#[derive(Default)]
pub struct Memories(BTreeMap<NodeId, Memory>);

/// Asks the brokers that are in contact.
pub async fn ask(peers: &Peers) -> Memories {
    let ask =
        async |id| Some((id, timeout(ANSWER_WITHIN, peers.ask(id, Request::Memory(()))).await.ok()?.ok()?));
    let answers = join_all(peers.reports().0.into_keys().map(ask).collect::<Vec<_>>()).await;
    Memories(answers.into_iter().flatten().collect())
}

impl Memories {
    pub fn learn(&mut self, newer: Self) -> &Self {
        self.0.extend(newer.0);
        self
    }

    /// Fails if the change from `before` to `after` takes a broker past its memory.
    pub fn check(&self, before: &Catalog, after: &Catalog) -> Result<()> {
        after.check_fit(before, &self.0)
    }
}
