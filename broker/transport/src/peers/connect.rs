//! Making and keeping the connections to other nodes, and checking who is at their other end.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_format::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Peers;
use crate::{
    Contact, Hello, Link, Protocol,
    contact::{Peer, Presence},
    unexpected_answer,
};

/// Short, so that a connection which was only reset is back before the node's partitions elect other leaders.
const FIRST_REDIAL_AFTER: Duration = Duration::from_millis(20);
const DIAL_EVERY: Duration = Duration::from_millis(200);
/// Lets a burst of changes, as in a failover of many groups, travel as a few reports.
const PAUSE_BETWEEN_REPORTS: Duration = Duration::from_millis(10);
const LOG_REFUSALS_EVERY: Duration = Duration::from_secs(30);

impl<P: Protocol> Peers<P> {
    pub(crate) fn is_given_up(&self, node: NodeId) -> bool {
        self.directory.read().lost.contains(&node)
    }

    /// Says whether the node belongs to this cluster and reads its format, and if so notes where it is.
    pub(crate) fn meet(self: &Arc<Self>, other: &Hello, address: &str) -> bool {
        if self.cluster.get().is_none() && other.cluster.is_some() {
            *self.invitation.lock() = other.cluster;
        }
        let ours = other.cluster.is_some() && other.cluster.as_ref() == self.cluster.get();
        if !ours || other.node == self.own || self.is_given_up(other.node) {
            return false;
        }
        let welcome = self.agree_on_format(other);
        if welcome {
            self.locate(other.node, address);
        }
        self.known.read().get(&other.node).inspect(|peer| *peer.release.lock() = Some(other.release.clone()));
        welcome
    }

    /// Takes the cluster's format from a node that knows a higher one. Says whether that node reads ours.
    fn agree_on_format(&self, other: &Hello) -> bool {
        let cause = match self.format.raise(other.format) {
            Ok(()) if other.release.newest >= self.format.get() => return true,
            Ok(()) => format!(
                "it runs {}, and the cluster has been finalized at format {}: upgrade it",
                other.release.version,
                self.format.get()
            ),
            Err(error) => error.to_string(),
        };
        let mut last = self.last_refusal.lock();
        if last.is_none_or(|time| time.elapsed() > LOG_REFUSALS_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!(peer = other.peer_address, cause, "refused a broker");
        }
        false
    }

    /// Notes where the node may be, and begins to keep in touch with it.
    pub(super) fn locate(self: &Arc<Self>, id: NodeId, address: &str) {
        let mut known = self.known.write();
        let peer = known.entry(id).or_insert_with(|| {
            let peer = Arc::new(Peer {
                id,
                address: Mutex::new(address.to_owned()),
                presence: Mutex::new(Presence::SilentSince(Instant::now())),
                last_ip: Mutex::new(None),
                release: Mutex::new(None),
                heard_of: Notify::new(),
                retrying: Default::default(),
                forgotten: self.closed.child_token(),
            });
            tokio::spawn(
                peer.forgotten.clone().run_until_cancelled_owned(self.clone().keep_in_touch(peer.clone())),
            );
            peer
        });
        if peer.contact().is_none() {
            address.clone_into(&mut peer.address.lock());
            peer.heard_of.notify_waiters();
        }
    }

    pub(crate) fn called_from(&self, node: NodeId, ip: IpAddr) {
        self.known.read().get(&node).inspect(|peer| *peer.last_ip.lock() = Some(ip));
    }

    /// Tries the IP from which the peer last called, and then its address.
    pub(super) async fn dial(self: &Arc<Self>, peer: &Peer<P>) -> io::Result<Link<P>> {
        let address = peer.address.lock().clone();
        let direct = peer.last_ip.lock().and_then(|ip| with_ip(&address, ip));
        let is_peer = |(_, other): &(Link<P>, Hello)| {
            other.node == peer.id
                && other.cluster.as_ref() == self.cluster.get()
                && !other.given_up
                && self.meet(other, &address)
        };
        if let Some(direct) = direct
            && let Some((link, _)) =
                Link::open(&*self.dialer, &direct, &self.hello()).await.ok().filter(is_peer)
        {
            return Ok(link);
        }
        *peer.last_ip.lock() = None;
        let opened = Some(self.connect(&address).await?).filter(is_peer);
        opened.map(|(link, _)| link).ok_or_else(|| io::Error::other("another node has its address"))
    }

    pub(super) async fn connect(self: &Arc<Self>, address: &str) -> io::Result<(Link<P>, Hello)> {
        let (link, other) = Link::open(&*self.dialer, address, &self.hello()).await?;
        // A node that has missed a finalizing may have "recovered" from brokers that only refused it.
        if self.meet(&other, address) && other.given_up && other.format >= self.format.get() {
            self.given_up.cancel();
        }
        Ok((link, other))
    }

    async fn keep_in_touch(self: Arc<Self>, peer: Arc<Peer<P>>) {
        loop {
            let cause = match tokio::try_join!(self.dial(&peer), self.dial(&peer)) {
                Ok((control, bulk)) => self.take_reports(&peer, control.into(), bulk.into()).await,
                Err(error) => error,
            };
            let was_in_contact = peer.contact().is_some();
            if was_in_contact {
                *peer.presence.lock() = Presence::SilentSince(Instant::now());
                self.changed.send_replace(());
                self.lost_contact.send_replace(());
                tracing::info!(peer = *peer.address.lock(), %cause, "lost contact");
            }
            let pause = if was_in_contact { FIRST_REDIAL_AFTER } else { DIAL_EVERY };
            let _ = tokio::time::timeout(pause, peer.heard_of.notified()).await;
        }
    }

    /// Runs until a connection breaks, and gives the cause.
    async fn take_reports(&self, peer: &Peer<P>, control: Arc<Link<P>>, bulk: Arc<Link<P>>) -> io::Error {
        let (mut request, since) = (P::ask_for_report(0), Instant::now());
        loop {
            let report = tokio::select! {
                answer = control.call(&request) => match answer.map(P::report_in) {
                    Ok(Some(report)) => Arc::new(report),
                    Ok(None) => return io::Error::other(unexpected_answer()),
                    Err(error) => return io::Error::other(error),
                },
                () = bulk.broken() => return io::ErrorKind::BrokenPipe.into(),
                () = self.format.exceeds(control.release.newest) => {
                    return io::Error::other("its release cannot read the cluster's format");
                }
            };
            request = P::ask_for_report(report.serial);
            let contact = Contact { control: control.clone(), bulk: bulk.clone(), report, since };
            if let Presence::SilentSince(_) =
                std::mem::replace(&mut *peer.presence.lock(), Presence::Up(contact))
            {
                tracing::info!(peer = *peer.address.lock(), "in contact");
            }
            self.changed.send_replace(());
            tokio::time::sleep(PAUSE_BETWEEN_REPORTS).await;
        }
    }
}

/// `address` with `ip` in place of its name. `None` if it has none.
pub(super) fn with_ip(address: &str, ip: IpAddr) -> Option<String> {
    let port = address.rsplit_once(':')?.1.parse().ok()?;
    address.parse::<SocketAddr>().is_err().then(|| SocketAddr::new(ip, port).to_string())
}
