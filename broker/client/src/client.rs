//! The entry point.

use std::{collections::HashMap, sync::Arc};

use http::{HeaderValue, Request, Response};
use millrace_api::{
    Result,
    proto::{NAMESPACE_HEADER, broker::LookupRequest},
};
use millrace_trust::Tls;
use parking_lot::Mutex;
use tonic::{Status, body::Body, service::Routes};

use crate::{
    Subscription, Topic,
    cluster::Cluster,
    connection::Connection,
    dialer::{ConnectOptions, Dialer, parse_url},
};

/// Past this many handles of one kind, those that nobody uses are dropped.
const HANDLES: usize = 4096;

/// The entry point: a connection to a Millrace cluster, which gives out [`Topic`] and [`Subscription`] handles.
///
/// Cloning is cheap. Clones share their connections and their batches, so make one client per process.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    /// Empty for the caller's own namespace.
    pub(crate) namespace: Arc<str>,
    handles: Arc<Handles>,
}

#[derive(Default)]
struct Handles {
    topics: Mutex<HashMap<LookupRequest, Topic>>,
    subscriptions: Mutex<HashMap<LookupRequest, Subscription>>,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

impl Client {
    /// A client of the broker or sidecar at `url`. It connects at the first call.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn connect(url: &str) -> Result<Self> {
        Self::connect_with(url, &ConnectOptions::default())
    }

    /// Like [`Self::connect`], for brokers that have TLS or ask for a token. A sidecar does neither.
    pub fn connect_with(url: &str, options: &ConnectOptions) -> Result<Self> {
        let dialer = Dialer::new(&parse_url(url)?, options)?;
        Ok(Self::with_seed(url, Connection::lazy(url, &dialer)?, dialer))
    }

    /// A client that has the brokers' own certificate.
    #[doc(hidden)]
    pub fn administering(url: &str, tls: Tls) -> Result<Self> {
        let dialer = Dialer::of_broker(Some(tls));
        Ok(Self::with_seed(url, Connection::lazy(url, &dialer)?, dialer))
    }

    /// A client of the broker in this process.
    #[doc(hidden)]
    pub fn embedded(routes: Routes, tls: Option<Tls>) -> Self {
        Self::with_seed("this broker", Connection::local(routes), Dialer::of_broker(tls))
    }

    /// The same client, for the resources of another namespace.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// A handle to the topic `name`. Whether the topic exists is checked when the handle is used.
    pub fn topic(&self, name: &str) -> Topic {
        let make = |name| Topic::new(self.cluster.clone(), name);
        handle(&mut self.handles.topics.lock(), self.name(name), make, Topic::is_in_use)
    }

    /// A handle to the subscription `name`. Whether the subscription exists is checked when the handle is used.
    pub fn subscription(&self, name: &str) -> Subscription {
        let make = |name| Subscription::new(self.cluster.clone(), name);
        handle(&mut self.handles.subscriptions.lock(), self.name(name), make, Subscription::is_in_use)
    }

    /// Names the pod that this process runs in, so that it is among the last to be scaled away while it has
    /// messages. Only the first call counts.
    #[doc(hidden)]
    pub fn set_pod(&self, name: &str) {
        self.cluster.pod.get_or_init(|| name.to_owned());
    }

    /// Sets how long a call is retried during an outage, for a person who is waiting. Publishes keep their own limit.
    /// Only the first value that is set counts.
    #[doc(hidden)]
    pub fn set_patience(&self, patience: std::time::Duration) {
        self.cluster.patience.get_or_init(|| patience);
    }

    /// From now on, `receive` and `read` wait for messages no longer than a second. For shutting down.
    #[doc(hidden)]
    pub fn end_waits(&self) {
        self.cluster.waits_ended.cancel();
    }

    /// Passes a call of another Rust client on to the node that it is for.
    #[doc(hidden)]
    pub async fn relay(&self, mut request: Request<Body>) -> Response<Body> {
        if let Some(namespace) =
            HeaderValue::from_str(&self.namespace).ok().filter(|namespace| !namespace.is_empty())
        {
            request.headers_mut().insert(NAMESPACE_HEADER, namespace);
        }
        self.cluster.relay(request).await.unwrap_or_else(|error| Status::from(error).into_http())
    }

    pub(crate) fn name(&self, name: &str) -> LookupRequest {
        LookupRequest {
            namespace: self.namespace.to_string(),
            name: name.to_owned(),
            ..LookupRequest::default()
        }
    }

    pub(crate) fn with_seed(url: &str, seed: Connection, dialer: Dialer) -> Self {
        Self::on(Cluster::new(url, seed, dialer))
    }

    pub(crate) fn on(cluster: Cluster) -> Self {
        Self { cluster: Arc::new(cluster), namespace: "".into(), handles: Arc::default() }
    }
}

fn handle<H: Clone>(
    handles: &mut HashMap<LookupRequest, H>,
    name: LookupRequest,
    make: impl FnOnce(LookupRequest) -> H,
    in_use: impl Fn(&H) -> bool,
) -> H {
    if handles.len() >= HANDLES && !handles.contains_key(&name) {
        handles.retain(|_, handle| in_use(handle));
    }
    handles.entry(name).or_insert_with_key(|name| make(name.clone())).clone()
}
