//! One other node: the connections to it, which are kept open, and what it last reported.

use std::{
    io,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_core::catalog::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Link, Peers, Release, Report, Request, Response};

const DIAL_EVERY: Duration = Duration::from_millis(200);
/// Lets a burst of changes, as in a failover of many groups, travel as a few reports.
const PAUSE_BETWEEN_REPORTS: Duration = Duration::from_millis(10);

pub(super) struct Peer {
    pub id: NodeId,
    pub address: Mutex<String>,
    /// Where it last called from. A restarted pod's name may go on resolving to its old IP for a while.
    pub last_ip: Mutex<Option<IpAddr>>,
    /// What it ran when it last greeted this node.
    pub release: Mutex<Option<Release>>,
    pub presence: Mutex<Presence>,
    /// Cuts the pause before the next dial short.
    pub heard_of: Notify,
    pub forgotten: CancellationToken,
}

#[derive(Clone)]
pub(super) enum Presence {
    Up(Contact),
    SilentSince(Instant),
}

#[derive(Clone)]
pub struct Contact {
    /// For what is small and urgent: heartbeats, votes, reports.
    pub control: Arc<Link>,
    /// For entries, behind which a heartbeat must not wait.
    pub bulk: Arc<Link>,
    pub report: Arc<Report>,
}

impl Peer {
    pub fn contact(&self) -> Option<Contact> {
        match &*self.presence.lock() {
            Presence::Up(contact) => Some(contact.clone()),
            Presence::SilentSince(_) => None,
        }
    }

    pub async fn keep_in_touch(self: Arc<Self>, peers: Arc<Peers>) {
        loop {
            let cause = match tokio::try_join!(peers.dial(&self), peers.dial(&self)) {
                Ok((control, bulk)) => self.follow(&peers, control.into(), bulk.into()).await,
                Err(error) => error,
            };
            if self.contact().is_some() {
                *self.presence.lock() = Presence::SilentSince(Instant::now());
                peers.changed.send_replace(());
                tracing::info!(peer = *self.address.lock(), %cause, "lost contact");
            }
            let _ = tokio::time::timeout(DIAL_EVERY, self.heard_of.notified()).await;
        }
    }

    /// Takes the peer's reports until a connection breaks.
    async fn follow(&self, peers: &Peers, control: Arc<Link>, bulk: Arc<Link>) -> io::Error {
        let mut request = Request::Report { seen: 0 };
        loop {
            let report = tokio::select! {
                answer = control.call(&request) => match answer {
                    Ok(Response::Report(report)) => Arc::new(report),
                    Ok(_) => return io::Error::other(Response::unexpected()),
                    Err(error) => return io::Error::other(error),
                },
                () = bulk.broken() => return io::ErrorKind::BrokenPipe.into(),
                () = peers.format.exceeds(control.release.newest) => {
                    return io::Error::other("its release cannot read the cluster's format");
                }
            };
            request = Request::Report { seen: report.serial };
            let contact = Contact { control: control.clone(), bulk: bulk.clone(), report };
            if let Presence::SilentSince(_) =
                std::mem::replace(&mut *self.presence.lock(), Presence::Up(contact))
            {
                tracing::info!(peer = *self.address.lock(), "in contact");
            }
            peers.changed.send_replace(());
            tokio::time::sleep(PAUSE_BETWEEN_REPORTS).await;
        }
    }
}
