//! A caller's way to topics and subscriptions. No route has any other, so none can forget to ask.

use std::{ops::Deref, sync::Arc};

use axum::http::Extensions;
use futures::future::BoxFuture;
use millrace_api::{Caller, Error, ErrorKind, Name, Result, Right, proto::v1::ListRequest};
use millrace_client::{
    Client, GroupSummary, Listing, Subscription, SubscriptionSummary, Topic, TopicSummary,
};
use prometheus_client::registry::Registry;

/// What the API needs of the broker in its own process. Its client has every right there, so the API must
/// ask for its callers. A sidecar's client has only its token's.
pub trait LocalBroker: Send + Sync + 'static {
    /// `is_broker`: the connection has shown the brokers' own certificate.
    fn identify(&self, token: Option<&str>, is_broker: bool) -> Result<Caller>;

    fn authorize<'a>(&'a self, caller: &'a Caller, right: Right, name: &'a Name)
    -> BoxFuture<'a, Result<()>>;

    /// Resolves once a caller that had the right has it no longer.
    fn revoked<'a>(&'a self, caller: &'a Caller, right: Right, name: &'a Name) -> BoxFuture<'a, Error>;

    fn metrics(&self) -> BoxFuture<'_, Registry>;
}

/// A cheap handle.
#[derive(Clone)]
pub struct Sessions {
    client: Client,
    broker: Option<Arc<dyn LocalBroker>>,
}

#[derive(Clone)]
pub struct Session(Sessions, Caller);

/// A topic or a subscription that the caller may use as it asked.
pub struct Permitted<T> {
    handle: T,
    pub name: Name,
    right: Right,
    session: Session,
}

impl Sessions {
    pub fn new(client: Client, broker: Option<Arc<dyn LocalBroker>>) -> Self {
        Self { client, broker }
    }

    /// For the caller of the request with these extensions.
    pub fn open(&self, extensions: &Extensions) -> Result<Session> {
        let caller = extensions.get().cloned();
        Ok(Session(
            self.clone(),
            caller.ok_or_else(|| ErrorKind::Unauthenticated.because("the caller is not known"))?,
        ))
    }
}

impl Session {
    /// An empty `namespace` is the caller's own.
    pub async fn topic(&self, namespace: &str, name: &str, right: Right) -> Result<Permitted<Topic>> {
        self.permit(namespace, name, right, Client::topic).await
    }

    pub async fn subscription(
        &self,
        namespace: &str,
        name: &str,
        right: Right,
    ) -> Result<Permitted<Subscription>> {
        self.permit(namespace, name, right, Client::subscription).await
    }

    pub async fn topics(&self, request: ListRequest) -> Result<Vec<TopicSummary>> {
        let (client, listing) = self.listing(request)?;
        let mut topics = client.topics(&listing).await?;
        for topic in topics.iter_mut().filter(|topic| topic.status.is_some()) {
            if let Err(refusal) = self.topic(&topic.namespace, &topic.name, Right::DescribeTopic).await {
                (topic.status, topic.problem) = (None, Some(refusal.message));
            }
        }
        Ok(topics)
    }

    pub async fn subscriptions(&self, request: ListRequest) -> Result<Vec<SubscriptionSummary>> {
        let (client, listing) = self.listing(request)?;
        let mut subscriptions = client.subscriptions(&listing).await?;
        for one in subscriptions.iter_mut().filter(|one| one.status.is_some()) {
            if let Err(refusal) =
                self.subscription(&one.namespace, &one.name, Right::DescribeSubscription).await
            {
                (one.status, one.problem) = (None, Some(refusal.message));
                (one.key_attribute, one.tenant_attribute) = Default::default();
            }
        }
        Ok(subscriptions)
    }

    pub async fn groups(&self, request: ListRequest) -> Result<Vec<GroupSummary>> {
        let (client, listing) = self.listing(request)?;
        let mut groups = client.groups(&listing).await?;
        for group in groups.iter_mut().filter(|group| group.workers.is_some()) {
            if self
                .subscription(&group.namespace, &group.subscription, Right::DescribeSubscription)
                .await
                .is_err()
            {
                group.workers = None;
            }
        }
        Ok(groups)
    }

    /// An account sees the names of its own namespace, and of no other.
    fn listing(
        &self,
        ListRequest { namespace, all_namespaces, name }: ListRequest,
    ) -> Result<(Client, Listing)> {
        let Self(Sessions { client, broker }, caller) = self;
        let meant = if namespace.is_empty() { caller.namespace() } else { &namespace };
        Name::check_namespace(meant)?;
        caller.check_own_namespace(meant)?;
        let mut listing = Listing::default();
        (listing.all_namespaces, listing.name) = (all_namespaces && caller.limited().is_none(), name);
        Ok((
            if broker.is_none() && namespace.is_empty() {
                client.clone()
            } else {
                client.in_namespace(meant)
            },
            listing,
        ))
    }

    async fn permit<T>(
        &self,
        namespace: &str,
        name: &str,
        right: Right,
        open: fn(&Client, &str) -> T,
    ) -> Result<Permitted<T>> {
        let Self(Sessions { client, broker }, caller) = self;
        let full = Name::new(if namespace.is_empty() { caller.namespace() } else { namespace }, name)?;
        if let Some(broker) = broker {
            broker.authorize(caller, right, &full).await?;
        }
        let handle = match broker {
            None if namespace.is_empty() => open(client, name),
            _ => open(&client.in_namespace(&full.namespace), name),
        };
        Ok(Permitted { handle, name: full, right, session: self.clone() })
    }
}

impl<T> Permitted<T> {
    /// Runs `work`, which may wait long, until the caller has lost the right.
    pub async fn while_permitted<U>(&self, work: impl Future<Output = Result<U>>) -> Result<U> {
        let Session(Sessions { broker: Some(broker), .. }, caller) = &self.session else { return work.await };
        tokio::select! {
            biased;
            refusal = broker.revoked(caller, self.right, &self.name) => Err(refusal),
            outcome = work => outcome,
        }
    }
}

impl<T> Deref for Permitted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.handle
    }
}
