//! The other nodes: where they are, whether they answer, and what each reports of itself.
//!
//! A node is its id. An address is only a guess at where it is, from the catalog or from the last
//! greeting, and every connection checks it. So nodes find each other without a quorum, wherever
//! they have moved.

mod contact;
mod frame;
mod hello;
mod link;
mod listen;
mod message;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

pub use contact::Contact;
use contact::{Peer, Presence};
use futures::future::join_all;
pub use hello::{Hello, Release};
pub use link::Link;
pub use listen::listen;
pub use message::{PartitionLoad, Report, Request, Response};
use millrace_api::{ErrorKind, PartitionId, Result, TopicId};
use millrace_core::{
    catalog::{Catalog, NodeId, NodeState},
    retention::Profile,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    ClusterId, Options,
    store::{FormatFile, GroupId},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// How long a node that the catalog does not have is still dialled.
const STRANGERS_KEPT_FOR: Duration = Duration::from_secs(30);
const LOG_REFUSALS_EVERY: Duration = Duration::from_secs(30);

pub struct Peers {
    pub own: NodeId,
    pub cluster: OnceLock<ClusterId>,
    /// Cancelled when another node says that a recovery has given this one up.
    pub given_up: CancellationToken,
    format: Arc<FormatFile>,
    founder: u64,
    tls: Option<millrace_trust::Tls>,
    /// The cluster of the last node to greet this one while it had none.
    invitation: Mutex<Option<ClusterId>>,
    /// When this node last logged that it refused one with too old a release.
    last_refusal: Mutex<Option<Instant>>,
    own_address: String,
    own_report: watch::Sender<Arc<Report>>,
    known: RwLock<BTreeMap<NodeId, Arc<Peer>>>,
    lost: RwLock<BTreeSet<NodeId>>,
    changed: watch::Sender<()>,
    closed: CancellationToken,
}

impl Peers {
    pub fn new(own: NodeId, options: &Options, format: Arc<FormatFile>) -> Arc<Self> {
        Arc::new(Self {
            own,
            cluster: OnceLock::new(),
            given_up: CancellationToken::new(),
            format,
            founder: xxhash_rust::xxh3::xxh3_64(options.peers.first().map_or(b"", String::as_bytes)),
            tls: options.tls.clone(),
            invitation: Mutex::new(None),
            last_refusal: Mutex::new(None),
            own_address: options.peer_address.clone(),
            own_report: watch::Sender::new(Arc::new(Report {
                serial: 1,
                address: options.address.clone(),
                ..Report::default()
            })),
            known: RwLock::default(),
            lost: RwLock::default(),
            changed: watch::Sender::new(()),
            closed: CancellationToken::new(),
        })
    }

    pub fn close(&self) {
        self.closed.cancel();
        self.known.write().clear();
    }

    pub fn contact(&self, node: NodeId) -> Result<Contact> {
        let contact = self.known.read().get(&node).and_then(|peer| peer.contact());
        contact.ok_or_else(|| ErrorKind::Unavailable.because("a broker cannot be reached"))
    }

    pub async fn call(&self, node: NodeId, request: &Request) -> Result<Response> {
        let answer = tokio::time::timeout(ANSWER_WITHIN, self.contact(node)?.control.call(request)).await;
        match answer {
            Ok(Err(error)) if error.kind.is_transient() && request.has_effect() => {
                Err(ErrorKind::UnknownOutcome.because(error.message))
            }
            Ok(answer) => answer,
            Err(_) => Err(ErrorKind::UnknownOutcome.because("a broker does not answer")),
        }
    }

    /// A connection of its own, for a transfer that should hold up nothing else.
    pub async fn open(self: &Arc<Self>, node: NodeId) -> io::Result<Link> {
        let peer = self.known.read().get(&node).cloned();
        self.dial(&*peer.ok_or(io::ErrorKind::NotFound)?).await
    }

    /// The latest report of a node that is in contact, or of this one.
    pub fn report(&self, node: NodeId) -> Option<Arc<Report>> {
        if node == self.own {
            Some(self.own_report.borrow().clone())
        } else {
            Some(self.contact(node).ok()?.report)
        }
    }

    /// What the node ran when it last greeted this one.
    pub fn release(&self, node: NodeId) -> Option<Release> {
        if node == self.own {
            Some(Release::own())
        } else {
            self.known.read().get(&node)?.release.lock().clone()
        }
    }

    /// Every node that is in contact, and this one.
    pub fn reports(&self) -> Reports {
        let known = self.known.read();
        let others = known.values().filter_map(|peer| Some((peer.id, peer.contact()?.report)));
        Reports(others.chain([(self.own, self.own_report.borrow().clone())]).collect())
    }

    /// The client addresses that share their name with a peer address, each with the IP that answers there.
    pub fn resolved(&self) -> BTreeMap<String, String> {
        let resolve = |peer: &Arc<Peer>| {
            let Contact { control, report, .. } = peer.contact()?;
            let same_host = report.address.rsplit_once(':')?.0 == peer.address.lock().rsplit_once(':')?.0;
            Some((report.address.clone(), with_ip(&report.address, control.ip).filter(|_| same_host)?))
        };
        self.known.read().values().filter_map(resolve).collect()
    }

    /// Zero for a node that is in contact, or has only just been heard of.
    pub fn silence(&self, node: NodeId) -> Duration {
        match self.known.read().get(&node).map(|peer| peer.presence.lock().clone()) {
            Some(Presence::SilentSince(since)) => since.elapsed(),
            _ => Duration::ZERO,
        }
    }

    /// Wakes whenever a report has changed, or a node has come or gone.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Changes what this node reports.
    pub fn announce(&self, change: impl FnOnce(&mut Report)) {
        let changed = self.own_report.send_if_modified(|report| {
            let mut next = Report::clone(report);
            change(&mut next);
            let changed = next != **report;
            next.serial += u64::from(changed);
            *report = Arc::new(next);
            changed
        });
        if changed {
            self.changed.send_replace(());
        }
    }

    pub async fn next_report(&self, seen: u64) -> Report {
        let mut reports = self.own_report.subscribe();
        // The sender lives as long as `self`.
        let _ = reports.wait_for(|report| report.serial != seen).await;
        Report::clone(&reports.borrow())
    }

    /// Greets whoever is at each address, and keeps in touch with those of this cluster.
    pub async fn greet(self: &Arc<Self>, addresses: &[String]) -> Vec<io::Result<Hello>> {
        join_all(addresses.iter().map(async |address| Ok(self.connect(address).await?.1))).await
    }

    /// Keeps in touch with the catalog's nodes. `earlier` is the copy that it was last given.
    pub fn follow(self: &Arc<Self>, catalog: &Catalog, earlier: &Catalog) {
        let lost = catalog.nodes.values().filter(|node| node.state == NodeState::Lost);
        *self.lost.write() = lost.map(|node| node.id).collect();
        for node in catalog.nodes.values().filter(|node| node.id != self.own && node.state != NodeState::Lost)
        {
            let moved = earlier.nodes.get(&node.id).is_some_and(|old| old.peer_address != node.peer_address);
            if moved || !self.known.read().contains_key(&node.id) {
                self.locate(node.id, &node.peer_address);
            }
        }
        let gone = |id: &NodeId| {
            self.is_given_up(*id)
                || (!catalog.nodes.contains_key(id) && self.silence(*id) > STRANGERS_KEPT_FOR)
        };
        let ids: Vec<_> = self.known.read().keys().copied().collect();
        for id in ids.into_iter().filter(gone) {
            self.known.write().remove(&id).inspect(|peer| peer.forgotten.cancel());
        }
    }

    pub fn invitation(&self) -> Option<ClusterId> {
        *self.invitation.lock()
    }

    pub fn hello(&self) -> Hello {
        let cluster = self.cluster.get().copied();
        Hello {
            node: self.own,
            cluster,
            peer_address: self.own_address.clone(),
            founder: self.founder,
            given_up: false,
            format: self.format.get(),
            release: Release::own(),
        }
    }

    fn is_given_up(&self, node: NodeId) -> bool {
        self.lost.read().contains(&node)
    }

    /// Says whether the node belongs to this cluster and reads its format, and if so notes where it is.
    fn meet(self: &Arc<Self>, other: &Hello, address: &str) -> bool {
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

    fn locate(self: &Arc<Self>, id: NodeId, address: &str) {
        let mut known = self.known.write();
        let peer = known.entry(id).or_insert_with(|| {
            let peer = Arc::new(Peer {
                id,
                address: Mutex::new(address.to_owned()),
                presence: Mutex::new(Presence::SilentSince(Instant::now())),
                last_ip: Mutex::new(None),
                release: Mutex::new(None),
                heard_of: Notify::new(),
                forgotten: self.closed.child_token(),
            });
            tokio::spawn(
                peer.forgotten.clone().run_until_cancelled_owned(peer.clone().keep_in_touch(self.clone())),
            );
            peer
        });
        if peer.contact().is_none() {
            address.clone_into(&mut peer.address.lock());
            peer.heard_of.notify_waiters();
        }
    }

    fn called_from(&self, node: NodeId, ip: IpAddr) {
        self.known.read().get(&node).inspect(|peer| *peer.last_ip.lock() = Some(ip));
    }

    async fn dial(self: &Arc<Self>, peer: &Peer) -> io::Result<Link> {
        let address = peer.address.lock().clone();
        let direct = peer.last_ip.lock().and_then(|ip| with_ip(&address, ip));
        let is_peer = |(_, other): &(Link, Hello)| {
            other.node == peer.id
                && other.cluster.as_ref() == self.cluster.get()
                && !other.given_up
                && self.meet(other, &address)
        };
        if let Some(direct) = direct
            && let Some((link, _)) =
                Link::open(&direct, &self.hello(), self.tls.as_ref()).await.ok().filter(is_peer)
        {
            return Ok(link);
        }
        *peer.last_ip.lock() = None;
        let opened = Some(self.connect(&address).await?).filter(is_peer);
        opened.map(|(link, _)| link).ok_or_else(|| io::Error::other("another node has its address"))
    }

    async fn connect(self: &Arc<Self>, address: &str) -> io::Result<(Link, Hello)> {
        let (link, other) = Link::open(address, &self.hello(), self.tls.as_ref()).await?;
        // A node that has missed a finalizing may have "recovered" from brokers that only refused it.
        if self.meet(&other, address) && other.given_up && other.format >= self.format.get() {
            self.given_up.cancel();
        }
        Ok((link, other))
    }
}

/// `address` with `ip` in place of its name. `None` if it has none.
fn with_ip(address: &str, ip: IpAddr) -> Option<String> {
    let port = address.rsplit_once(':')?.1.parse().ok()?;
    address.parse::<SocketAddr>().is_err().then(|| SocketAddr::new(ip, port).to_string())
}

/// The reports of one moment.
pub struct Reports(pub BTreeMap<NodeId, Arc<Report>>);

impl Reports {
    /// Of the nodes that say they lead the group, the one with the latest term.
    pub fn leader(&self, group: GroupId) -> Option<NodeId> {
        let claim = |(node, report): (&NodeId, &Arc<Report>)| {
            let index = report.leads.binary_search_by_key(&group, |(group, _)| *group).ok()?;
            Some((report.leads[index].1, *node))
        };
        self.0.iter().filter_map(claim).max().map(|(_, node)| node)
    }

    /// What the leaders of a topic's partitions say of their size.
    pub fn profiles(&self, topic: TopicId) -> BTreeMap<PartitionId, Profile> {
        let all = self.0.values().flat_map(|report| report.profiles.range(GroupId::of(topic)));
        all.map(|(group, profile)| (group.partition, profile.clone())).collect()
    }

    /// Where clients reach the group's leader. Empty while there is none.
    pub fn leader_address(&self, group: GroupId) -> String {
        self.leader(group).map(|node| self.0[&node].address.clone()).unwrap_or_default()
    }
}
