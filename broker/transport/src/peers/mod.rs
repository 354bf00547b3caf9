//! The other nodes: where they are, whether they answer, and what each reports of itself.
//!
//! A node is its id. An address is only a guess at where it is, from the catalog or from the last
//! greeting, and every connection checks it. So nodes find each other without a quorum, wherever
//! they have moved.

mod connect;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use connect::with_ip;
use futures::future::{BoxFuture, join_all};
use millrace_api::{ErrorKind, Result};
use millrace_format::{ClusterId, GroupId, NodeId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    Contact, Dialer, FormatStore, FromResponse, Hello, Link, Protocol, Release, Report, Reports, Service,
    contact::{Peer, Presence},
    unexpected_answer,
};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_millis(1);
/// How long a silent node that the directory does not list is still dialled.
const STRANGERS_KEPT_FOR: Duration = Duration::from_secs(30);

/// Who this node is.
pub struct Identity {
    pub node: NodeId,
    /// Where clients reach it.
    pub address: String,
    /// Where other nodes reach it.
    pub peer_address: String,
    /// The peer address of the node that alone may found the cluster. Empty for a node that stands alone.
    pub founder: String,
}

/// The nodes that the cluster has on record.
#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// Each with its peer address.
    pub nodes: BTreeMap<NodeId, String>,
    /// Those that a recovery has given up. They are refused, and told why.
    pub lost: BTreeSet<NodeId>,
}

pub struct Peers<P: Protocol> {
    pub own: NodeId,
    /// Unset until the node belongs to a cluster.
    pub cluster: OnceLock<ClusterId>,
    /// Cancelled when another node says that a recovery has given this one up.
    pub given_up: CancellationToken,
    pub(crate) format: Box<dyn FormatStore>,
    dialer: Arc<dyn Dialer>,
    /// Weak, since whatever answers calls also makes them.
    service: OnceLock<Weak<dyn Service<P>>>,
    /// The hash of [`Identity::founder`].
    founder: u64,
    /// The cluster of the last node to greet this one while it had none.
    invitation: Mutex<Option<ClusterId>>,
    /// When this node last logged that it refused one with too old a release.
    last_refusal: Mutex<Option<Instant>>,
    own_address: String,
    own_report: watch::Sender<Arc<Report<P::Details>>>,
    known: RwLock<BTreeMap<NodeId, Arc<Peer<P>>>>,
    directory: RwLock<Directory>,
    changed: watch::Sender<()>,
    lost_contact: watch::Sender<()>,
    closed: CancellationToken,
}

impl<P: Protocol> Peers<P> {
    pub fn new(identity: Identity, dialer: Arc<dyn Dialer>, format: Box<dyn FormatStore>) -> Arc<Self> {
        Arc::new(Self {
            own: identity.node,
            cluster: OnceLock::new(),
            given_up: CancellationToken::new(),
            format,
            dialer,
            service: OnceLock::new(),
            founder: xxhash_rust::xxh3::xxh3_64(identity.founder.as_bytes()),
            invitation: Mutex::new(None),
            last_refusal: Mutex::new(None),
            own_address: identity.peer_address,
            own_report: watch::Sender::new(Arc::new(Report::first(identity.address))),
            known: RwLock::default(),
            directory: RwLock::default(),
            changed: watch::Sender::new(()),
            lost_contact: watch::Sender::new(()),
            closed: CancellationToken::new(),
        })
    }

    /// Has `service` answer this node's calls, for as long as something else keeps it alive. Only the first counts.
    pub fn serve(&self, service: &Arc<impl Service<P>>) {
        self.service.get_or_init(|| Arc::downgrade(service) as Weak<dyn Service<P>>);
    }

    /// Calls any node, this one included.
    pub async fn ask<T: FromResponse<P>>(&self, node: NodeId, request: P::Request) -> Result<T> {
        let response =
            if node == self.own { self.answer(request).await } else { self.call(node, &request).await };
        T::from_response(response?).ok_or_else(unexpected_answer)
    }

    /// Calls whichever node leads `group`.
    pub async fn ask_leader<T: FromResponse<P>>(&self, group: GroupId, request: P::Request) -> Result<T> {
        let leader = self.reports().leader(group);
        self.ask(
            leader.ok_or_else(|| ErrorKind::Unavailable.because(format!("{group} has no leader")))?,
            request,
        )
        .await
    }

    /// Ends every connection that this node has made.
    pub fn close(&self) {
        self.closed.cancel();
        self.known.write().clear();
    }

    pub fn contact(&self, node: NodeId) -> Result<Contact<P>> {
        let contact = self.known.read().get(&node).and_then(|peer| peer.contact());
        contact.ok_or_else(|| ErrorKind::Unavailable.because("a broker cannot be reached"))
    }

    /// Calls another node, on the connection for what is small and urgent.
    pub async fn call(&self, node: NodeId, request: &P::Request) -> Result<P::Response> {
        let answer = tokio::time::timeout(ANSWER_WITHIN, self.contact(node)?.control.call(request)).await;
        match answer {
            Ok(Err(error)) if error.kind.is_transient() && P::has_effect(request) => {
                Err(ErrorKind::UnknownOutcome.because(error.message))
            }
            Ok(answer) => answer,
            Err(_) => Err(ErrorKind::UnknownOutcome.because("a broker does not answer")),
        }
    }

    /// Waits for a turn to repeat a call to `node`. Thousands of groups that each kept trying a node which is down or
    /// starting would take the processors of both.
    pub async fn await_retry(&self, node: NodeId) {
        let peer = self.known.read().get(&node).cloned();
        if let Some(peer) = peer {
            let _turn = peer.retrying.lock().await;
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }

    /// Calls another node on a connection of its own, since `request` is large.
    pub async fn ask_apart<T: FromResponse<P>>(
        self: &Arc<Self>,
        node: NodeId,
        request: &P::Request,
        within: Duration,
    ) -> Result<T> {
        let call = async {
            let link =
                self.open(node).await.map_err(|error| ErrorKind::Unavailable.because(error.to_string()))?;
            link.call(request).await
        };
        let answer = tokio::time::timeout(within, call).await;
        let response =
            answer.map_err(|_| ErrorKind::UnknownOutcome.because("a broker does not answer"))??;
        T::from_response(response).ok_or_else(unexpected_answer)
    }

    /// A connection of its own, for a transfer that should hold up nothing else.
    pub async fn open(self: &Arc<Self>, node: NodeId) -> io::Result<Link<P>> {
        let peer = self.known.read().get(&node).cloned();
        self.dial(&*peer.ok_or(io::ErrorKind::NotFound)?).await
    }

    /// The latest report of a node that is in contact, or of this one.
    pub fn report(&self, node: NodeId) -> Option<Arc<Report<P::Details>>> {
        if node == self.own {
            Some(self.own_report.borrow().clone())
        } else {
            Some(self.contact(node).ok()?.report)
        }
    }

    /// Where clients reach this node.
    pub fn address(&self) -> String {
        self.own_report.borrow().address.clone()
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
    pub fn reports(&self) -> Reports<P::Details> {
        let known = self.known.read();
        let others = known.values().filter_map(|peer| Some((peer.id, peer.contact()?.report)));
        Reports(others.chain([(self.own, self.own_report.borrow().clone())]).collect())
    }

    /// The client addresses that share their name with a peer address, each with the IP that answers there.
    pub fn resolved(&self) -> BTreeMap<String, String> {
        let resolve = |peer: &Arc<Peer<P>>| {
            let Contact { control, report, .. } = peer.contact()?;
            let same_host = report.address.rsplit_once(':')?.0 == peer.address.lock().rsplit_once(':')?.0;
            Some((report.address.clone(), with_ip(&report.address, control.ip).filter(|_| same_host)?))
        };
        self.known.read().values().filter_map(resolve).collect()
    }

    /// For how long the node has not been in contact. Zero for one that is, or that is not known.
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

    /// Wakes whenever a node has fallen out of contact.
    pub fn losses(&self) -> watch::Receiver<()> {
        self.lost_contact.subscribe()
    }

    /// Changes what this node reports.
    pub fn announce(&self, change: impl FnOnce(&mut Report<P::Details>)) {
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

    /// This node's report, once its serial is not `seen`.
    pub async fn next_report(&self, seen: u64) -> Report<P::Details> {
        let mut reports = self.own_report.subscribe();
        // The sender lives as long as `self`.
        let _ = reports.wait_for(|report| report.serial != seen).await;
        Report::clone(&reports.borrow())
    }

    /// Greets whoever is at each address, and keeps in touch with those of this cluster.
    pub async fn greet(self: &Arc<Self>, addresses: &[String]) -> Vec<io::Result<Hello>> {
        join_all(addresses.iter().map(async |address| Ok(self.connect(address).await?.1))).await
    }

    /// Keeps in touch with the nodes in `directory`, and lets go of those that have left it. To be called when it
    /// changes, and about once a second.
    pub fn follow(self: &Arc<Self>, directory: &Directory) {
        let earlier = std::mem::replace(&mut *self.directory.write(), directory.clone());
        for (id, address) in directory.nodes.iter().filter(|(id, _)| **id != self.own) {
            let moved = earlier.nodes.get(id).is_some_and(|old| old != address);
            if moved || !self.known.read().contains_key(id) {
                self.locate(*id, address);
            }
        }
        let gone = |id: &NodeId| {
            self.is_given_up(*id)
                || (!directory.nodes.contains_key(id) && self.silence(*id) > STRANGERS_KEPT_FOR)
        };
        let ids: Vec<_> = self.known.read().keys().copied().collect();
        for id in ids.into_iter().filter(gone) {
            self.known.write().remove(&id).inspect(|peer| peer.forgotten.cancel());
        }
    }

    /// The cluster of the last node to greet this one while it had none.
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

    pub(crate) fn answer(&self, request: P::Request) -> BoxFuture<'static, Result<P::Response>> {
        match self.service.get().and_then(Weak::upgrade) {
            Some(service) => service.answer(request),
            None => {
                Box::pin(async { Err(ErrorKind::Unavailable.because("the broker is starting or stopping")) })
            }
        }
    }
}
