//! The nodes that a client knows of, and which connection leads to each.
//!
//! The client starts from one URL, the seed. It dials other nodes itself where it can. Where it
//! cannot, or where the seed says so, as a sidecar and a broker's external address do, the seed passes its calls on.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use http::{Request, Response};
use millrace_api::{
    Error, ErrorKind, Result,
    proto::{
        NODE_HEADER, RELAY_HEADER,
        broker::{ClusterView, LookupClusterRequest},
    },
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use crate::{
    connection::{Connection, Principal},
    dialer::Dialer,
    retry::Retry,
};

/// How long a node may take to answer, on top of any wait that the call asks for.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const LOOKUP_WITHIN: Duration = Duration::from_secs(2);
/// The time limit for asking a further node, once one has answered but did not know every leader.
const SECOND_OPINION_WITHIN: Duration = Duration::from_millis(200);
const NODES_PER_LOOKUP: usize = 3;
/// How long a node that has not answered a lookup is the last to be asked.
const SHUNNED_FOR: Duration = Duration::from_secs(5);
/// How long calls go through the seed once their node could not be dialled.
const DETOUR_FOR: Duration = Duration::from_secs(10);
/// How old a broker's list of the nodes may be when it passes a call on.
const RELAY_FRESH_FOR: Duration = Duration::from_secs(1);

pub type Answer<T> = Result<tonic::Response<T>, Status>;

pub struct Cluster {
    /// The seed's URL, for error messages.
    url: String,
    seed: Connection,
    known: Arc<Mutex<Known>>,
    /// Cancelled when calls are to wait for messages no longer.
    pub waits_ended: CancellationToken,
    /// The name of this process's pod.
    pub pod: OnceLock<String>,
    /// For how long a call is tried again, if not for as long as usual.
    pub patience: OnceLock<Duration>,
}

#[derive(Default)]
struct Known {
    dialer: Dialer,
    /// `None` until the seed has answered.
    seed_node: Option<String>,
    seed_relays: bool,
    catalog_leader: String,
    nodes: HashMap<String, Node>,
    /// When a lookup last listed the nodes.
    learned: Option<Instant>,
    /// The nodes that have failed a lookup, each with the time of that failure. The seed has the empty address.
    shunned: HashMap<String, Instant>,
}

struct Node {
    connection: Connection,
    /// The address that `connection` dials.
    dialled: String,
    detour_until: Option<Instant>,
}

impl Cluster {
    pub fn new(url: &str, seed: Connection, dialer: Dialer) -> Self {
        Self {
            url: url.to_owned(),
            seed,
            known: Arc::new(Known { dialer, ..Known::default() }.into()),
            waits_ended: CancellationToken::new(),
            pod: OnceLock::new(),
            patience: OnceLock::new(),
        }
    }

    /// The same nodes and connections, for calls with the rights of `principal`.
    pub(crate) fn acting_for(&self, principal: Principal) -> Self {
        Self {
            url: self.url.clone(),
            seed: self.seed.acting_for(principal),
            known: self.known.clone(),
            waits_ended: self.waits_ended.clone(),
            pod: self.pod.clone(),
            patience: self.patience.clone(),
        }
    }

    /// A server that has never answered is more likely a wrong URL than an outage, and is not waited for.
    pub fn retry(&self) -> Retry {
        if self.seed.is_local() || self.known.lock().seed_node.is_some() {
            self.patience.get().copied().map_or_else(Retry::patient, Retry::within)
        } else {
            Retry::brief()
        }
    }

    /// Asks the seed, and others if that fails or does not know every leader. `view` finds the cluster in
    /// an answer, and says whether the answer is complete.
    pub async fn lookup<T, F>(
        &self,
        call: impl Fn(Connection) -> F,
        view: impl Fn(&T) -> Option<(&ClusterView, bool)>,
    ) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let mut outcome: Option<Result<T>> = None;
        for (address, connection, shunned) in self.informants() {
            let answered = matches!(outcome, Some(Ok(_)));
            if answered && shunned {
                break;
            }
            match within(if answered { SECOND_OPINION_WITHIN } else { LOOKUP_WITHIN }, call(connection)).await
            {
                Err(error) if error.kind.is_transient() => {
                    self.known.lock().shun(address);
                    outcome.get_or_insert_with(|| Err(error.about(&self.url)));
                }
                Err(error) => return Err(error),
                Ok(response) => {
                    let (metadata, answer, _) = response.into_parts();
                    let Some((cluster, complete)) = view(&answer) else { return Ok(answer) };
                    let mut known = self.known.lock();
                    if address.is_empty() {
                        known.seed_node = Some(cluster.answered_by.clone());
                        known.seed_relays = metadata.contains_key(RELAY_HEADER);
                    }
                    if complete || !answered {
                        known.learn(cluster);
                        outcome = Some(Ok(answer));
                    }
                    if complete {
                        break;
                    }
                }
            }
        }
        outcome.unwrap_or_else(|| Err(ErrorKind::Unavailable.because("no broker is known")))
    }

    /// One try of a call to the seed itself, which may take `wait` longer than usual.
    pub async fn call_seed<T, F>(&self, wait: Duration, call: impl FnOnce(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        within(ANSWER_WITHIN + wait, call(self.seed.clone())).await.map(tonic::Response::into_inner)
    }

    pub async fn refresh(&self) -> Result<ClusterView> {
        let call = |to: Connection| async { to.broker().lookup_cluster(LookupClusterRequest {}).await };
        self.lookup(call, |view| Some((view, !view.catalog_leader.is_empty()))).await
    }

    /// One try of a call to `node`, which may take `wait` longer than usual.
    pub async fn call<T, F>(
        &self,
        node: &str,
        wait: Duration,
        call: impl FnOnce(Connection) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let connection = self.connection_to(node)?;
        let answer = async {
            call(connection).await.inspect_err(|status| {
                if Error::is_failure_to_connect(status) {
                    self.switch_way_to(node);
                }
            })
        };
        within(ANSWER_WITHIN + wait, answer).await.map(tonic::Response::into_inner)
    }

    /// One try of a call to the catalog's leader.
    pub async fn call_catalog<T, F>(&self, call: impl FnOnce(Connection) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>>,
    {
        let known = self.known.lock().catalog_leader.clone();
        let leader = if known.is_empty() { self.refresh().await?.catalog_leader } else { known };
        if leader.is_empty() {
            return Err(ErrorKind::Unavailable.because("the brokers are electing a leader of the catalog"));
        }
        let answer = self.call(&leader, Duration::ZERO, call).await;
        if answer.as_ref().is_err_and(|error| error.kind.is_transient()) {
            self.known.lock().catalog_leader.clear();
        }
        answer
    }

    /// Passes another client's call on, but only ever to a node of this cluster.
    pub async fn relay(&self, request: Request<Body>) -> Result<Response<Body>> {
        let node =
            request.headers().get(NODE_HEADER).map(|node| node.to_str().unwrap_or_default().to_owned());
        let mut informant = None;
        let connection = match &node {
            // A broker answers for itself. A sidecar outlives its seed.
            None if self.seed.is_local() => self.seed.clone(),
            None => {
                let (address, connection, _) = self.informants().swap_remove(0);
                informant = Some(address);
                connection
            }
            Some(node) => self.relay_connection_to(node).await?,
        };
        connection.oneshot(request).await.map_err(|error| {
            let status = Status::from_error(error.into());
            if let Some(node) = node.filter(|_| Error::is_failure_to_connect(&status)) {
                self.switch_way_to(&node);
                // A sidecar that only relays makes no lookup that would correct the IP.
                self.known.lock().dial_by_name(&node);
            }
            self.known.lock().shunned.extend(informant.map(|address| (address, Instant::now())));
            status.into()
        })
    }

    /// A relay does not read the lookups that it passes on, so only its own tell it that a node has a new IP.
    /// They cost a broker no round trip.
    async fn relay_connection_to(&self, address: &str) -> Result<Connection> {
        let is_stale = self.seed.is_local()
            && self.known.lock().learned.is_none_or(|time| time.elapsed() > RELAY_FRESH_FOR);
        match self.connection_to(address) {
            Ok(connection) if !is_stale => Ok(connection),
            known => match self.refresh().await {
                Ok(_) => self.connection_to(address),
                Err(error) => known.or(Err(error)),
            },
        }
    }

    fn connection_to(&self, address: &str) -> Result<Connection> {
        if address.is_empty() {
            return Err(ErrorKind::Unavailable.because("the brokers are electing a leader"));
        }
        let known = self.known.lock();
        if known.seed_node.as_deref() == Some(address) {
            return Ok(self.seed.towards(address));
        }
        let node =
            known.nodes.get(address).ok_or_else(|| ErrorKind::Moved.because("no broker has that address"))?;
        let detour = known.seed_relays || node.detour_until.is_some_and(|until| Instant::now() < until);
        Ok(if detour { self.seed.towards(address) } else { node.connection.calling_as(&self.seed) })
    }

    /// Has calls go through the seed if they went to the node directly, and the other way round.
    fn switch_way_to(&self, address: &str) {
        if !self.seed.is_local()
            && let Some(node) = self.known.lock().nodes.get_mut(address)
        {
            let now = Instant::now();
            node.detour_until = node.detour_until.is_none_or(|until| until <= now).then(|| now + DETOUR_FOR);
        }
    }

    /// Whom to ask, in order, each with its address and whether it is shunned. There is always the seed.
    fn informants(&self) -> Vec<(String, Connection, bool)> {
        let mut known = self.known.lock();
        known.shunned.retain(|_, since| since.elapsed() < SHUNNED_FOR);
        let others = known
            .nodes
            .iter()
            .filter(|(address, _)| !known.seed_relays && Some(*address) != known.seed_node.as_ref());
        let mut all: Vec<_> = [("", &self.seed)]
            .into_iter()
            .chain(others.map(|(a, node)| (a.as_str(), &node.connection)))
            .collect();
        fastrand::shuffle(&mut all[1..]);
        all.sort_by_key(|(address, _)| known.shunned.contains_key(*address));
        let informant = |(address, connection): (&str, &Connection)| {
            (address.to_owned(), connection.calling_as(&self.seed), known.shunned.contains_key(address))
        };
        all.into_iter().take(NODES_PER_LOOKUP).map(informant).collect()
    }
}

impl Known {
    fn shun(&mut self, address: String) {
        self.dial_by_name(&address);
        self.shunned.insert(address, Instant::now());
    }

    /// Dials the node by its advertised name again, since the IP that the brokers gave for it may be stale.
    fn dial_by_name(&mut self, address: &str) {
        if let Some(node) = self.nodes.get_mut(address).filter(|node| node.dialled != address)
            && let Ok(connection) = Connection::lazy(address, &self.dialer)
        {
            (node.connection, node.dialled) = (connection, address.to_owned());
        }
    }

    fn learn(&mut self, view: &ClusterView) {
        self.learned = Some(Instant::now());
        self.catalog_leader.clone_from(&view.catalog_leader);
        self.nodes.retain(|address, _| view.nodes.contains(address));
        for address in &view.nodes {
            let known = self.nodes.get(address).map(|node| &node.dialled);
            let dialled = view.resolved.get(address).or(known).unwrap_or(address).clone();
            if known != Some(&dialled)
                && let Ok(connection) = Connection::lazy(&dialled, &self.dialer)
            {
                self.nodes.insert(address.clone(), Node { connection, dialled, detour_until: None });
            }
        }
    }
}

async fn within<T>(limit: Duration, call: impl Future<Output = Answer<T>>) -> Result<tonic::Response<T>> {
    match tokio::time::timeout(limit, call).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(ErrorKind::UnknownOutcome.because(format!("no answer within {} s", limit.as_secs()))),
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[tokio::test]
    async fn a_sidecar_that_cannot_relay_to_an_ip_tries_its_seed_and_then_the_nodes_name() {
        static DIALLED: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let dialer = Dialer::simulated(|to| {
            DIALLED.lock().extend(to.host().map(str::to_owned));
            Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) })
        });
        let cluster = Cluster::new("seed:7070", Connection::lazy("seed:7070", &dialer).unwrap(), dialer);
        cluster.known.lock().learn(&ClusterView {
            nodes: vec!["node:7070".into()],
            resolved: [("node:7070".into(), "192.0.2.1:7070".into())].into(),
            ..ClusterView::default()
        });
        for _ in 0..3 {
            let request = Request::builder().header(NODE_HEADER, "node:7070").body(Body::empty()).unwrap();
            cluster.relay(request).await.unwrap_err();
        }
        assert_eq!(*DIALLED.lock(), ["192.0.2.1", "seed", "node"]);
    }
}
