//! What is known of one other node: where it is, the connections to it, and what it last reported.

use std::{net::IpAddr, sync::Arc, time::Instant};

use millrace_format::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{Link, Protocol, Release, Report};

pub struct Peer<P: Protocol> {
    pub id: NodeId,
    pub address: Mutex<String>,
    /// Where it last called from. A restarted pod's name may go on resolving to its old IP for a while.
    pub last_ip: Mutex<Option<IpAddr>>,
    /// What it ran when it last greeted this node.
    pub release: Mutex<Option<Release>>,
    pub presence: Mutex<Presence<P>>,
    /// Cuts the pause before the next dial short.
    pub heard_of: Notify,
    /// Held for a moment by each call that is repeated after a failure.
    pub retrying: tokio::sync::Mutex<()>,
    pub forgotten: CancellationToken,
}

#[derive(Clone)]
pub enum Presence<P: Protocol> {
    Up(Contact<P>),
    SilentSince(Instant),
}

#[derive(Clone)]
pub struct Contact<P: Protocol> {
    /// For what is small and urgent: heartbeats, votes, reports.
    pub control: Arc<Link<P>>,
    /// For entries, behind which a heartbeat must not wait.
    pub bulk: Arc<Link<P>>,
    pub report: Arc<Report<P::Details>>,
    /// When the connections were made. The node has not restarted since.
    pub since: Instant,
}

impl<P: Protocol> Peer<P> {
    pub fn contact(&self) -> Option<Contact<P>> {
        match &*self.presence.lock() {
            Presence::Up(contact) => Some(contact.clone()),
            Presence::SilentSince(_) => None,
        }
    }
}
