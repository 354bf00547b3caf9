//! What has been declared, with its figures.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use millrace_api::{
    ErrorKind, Name, Result,
    proto::{
        admin::{GroupConfig, Kind, Resource, SubscriptionConfig, TopicConfig, resource::Config},
        broker::{ListRequest, ListResponse, Listed},
        v1::{GroupSummary, SubscriptionSummary, TopicSummary},
    },
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{Client, connection::Connection, old_brokers::too_old};

const CALLS_AT_ONCE: usize = 32;
/// The time limits for one resource's figures, and for the whole list's. A partition without a leader must not hide the
/// other rows.
const EACH_WITHIN: Duration = Duration::from_secs(3);
const ALL_WITHIN: Duration = Duration::from_secs(20);
const NO_ANSWER: &str = "the leader of one of the topic's partitions does not answer: see `millrace nodes`";

/// Which resources to list.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// Lists every namespace that the caller may see, and not only the client's.
    pub all_namespaces: bool,
    /// Lists only the resources with this name.
    pub name: Option<String>,
}

/// The time that is left for one list's figures.
struct Patience {
    deadline: Instant,
    /// The topics that have kept a call waiting.
    silent: Mutex<BTreeSet<(String, String)>>,
}

impl Client {
    /// Lists topics with their status. A topic whose status cannot be fetched has a `problem` instead.
    pub async fn topics(&self, listing: &Listing) -> Result<Vec<TopicSummary>> {
        let (listed, patience) = (self.declared(listing).await?, &Patience::new());
        let topics = listed.into_iter().filter_map(|Listed { resource, retained, .. }| match resource? {
            Resource { namespace, name, config: Some(Config::Topic(config)) } => {
                Some(self.summarize_topic((namespace, name), config, retained, patience))
            }
            _ => None,
        });
        Ok(stream::iter(Vec::from_iter(topics)).buffered(CALLS_AT_ONCE).collect().await)
    }

    /// Lists subscriptions with their status. A subscription whose status cannot be fetched has a `problem` instead.
    pub async fn subscriptions(&self, listing: &Listing) -> Result<Vec<SubscriptionSummary>> {
        Ok(self.summarize_subscriptions(self.declared(listing).await?).await)
    }

    /// Lists consumer groups, with their workers' figures where those are known.
    pub async fn groups(&self, listing: &Listing) -> Result<Vec<GroupSummary>> {
        let mut listed = self.declared(&Listing { name: None, ..listing.clone() }).await?;
        let group = |listed: &Listed| match listed.resource.clone()? {
            Resource { namespace, name, config: Some(Config::Group(config)) } => {
                Some(summarize_group(namespace, name, config))
            }
            _ => None,
        };
        let is_wanted = |group: &GroupSummary| listing.name.as_ref().is_none_or(|name| *name == group.name);
        let mut groups = Vec::from_iter(listed.iter().filter_map(group).filter(is_wanted));
        let served = BTreeSet::from_iter(groups.iter().map(|group| (&group.namespace, &group.subscription)));
        listed.retain(|listed| {
            listed.resource.as_ref().is_some_and(|r| served.contains(&(&r.namespace, &r.name)))
        });
        let subscriptions = self.summarize_subscriptions(listed).await;
        let statuses = BTreeMap::from_iter(
            subscriptions.into_iter().filter_map(|s| Some(((s.namespace, s.name), s.status?))),
        );
        for group in &mut groups {
            let status = statuses.get(&(group.namespace.clone(), group.subscription.clone()));
            let mut workers = status.into_iter().flat_map(|status| &status.workers);
            group.workers =
                workers.find(|workers| workers.tier == group.tier.as_deref().unwrap_or_default()).cloned();
        }
        Ok(groups)
    }

    /// The namespace's topics, subscriptions, groups and schemas. Topics come without their tiers.
    #[doc(hidden)]
    pub async fn list(&self) -> Result<Vec<Listed>> {
        self.declared(&Listing::default()).await
    }

    /// Like [`Self::list`], for any `listing`. With a name, topics include their tiers and schemas their documents.
    #[doc(hidden)]
    pub async fn declared(&self, listing: &Listing) -> Result<Vec<Listed>> {
        let answer = self.ask_for_list(listing).await?;
        match answer.namespace.is_empty() && (listing.all_namespaces || listing.name.is_some()) {
            true => Err(too_old("listing by name, or in all namespaces")),
            false => Ok(answer.resources),
        }
    }

    /// The namespace that the brokers take this client's calls to mean.
    #[doc(hidden)]
    pub async fn own_namespace(&self) -> Result<String> {
        let namespace = self.ask_for_list(&Listing::default()).await?.namespace;
        Some(namespace).filter(|namespace| !namespace.is_empty()).ok_or_else(|| too_old("this command"))
    }

    /// One resource, whole, as the brokers have it.
    #[doc(hidden)]
    pub async fn resource(&self, kind: Kind, name: &str) -> Result<Resource> {
        let listed = self.declared(&Listing { all_namespaces: false, name: Some(name.into()) }).await?;
        let mut resources = listed.into_iter().filter_map(|listed| listed.resource);
        let found = resources.find(|resource| resource.config.as_ref().map(Config::kind) == Some(kind));
        found.ok_or_else(|| {
            ErrorKind::NotFound.because(format!("this namespace has no {} {name}", kind.noun()))
        })
    }

    async fn ask_for_list(&self, Listing { all_namespaces, name }: &Listing) -> Result<ListResponse> {
        name.as_deref().map(Name::check).transpose()?;
        let (namespace, all_namespaces) = (self.namespace.to_string(), *all_namespaces);
        let request = ListRequest { namespace, all_namespaces, name: name.clone() };
        let call = |to: Connection| async { to.broker().list(request.clone()).await };
        self.cluster.retry().run(|| self.cluster.lookup(call, |_| None)).await
    }

    async fn summarize_topic(
        &self,
        (namespace, name): (String, String),
        config: TopicConfig,
        retained: bool,
        patience: &Patience,
    ) -> TopicSummary {
        let mut summary = TopicSummary::default();
        if !retained {
            let topic = self.in_namespace(&namespace).topic(&name);
            match patience.wait_for((&namespace, &name), topic.status()).await {
                Ok(status) => summary.status = Some(status),
                Err(problem) => summary.problem = Some(problem),
            }
        }
        (summary.r#type, summary.state) =
            (format!("{:?}", config.r#type()), if retained { "retained" } else { "active" }.into());
        (summary.key_attribute, summary.tenant_attribute) = (config.key_attribute, config.tenant_attribute);
        (summary.namespace, summary.name) = (namespace, name);
        summary
    }

    async fn summarize_subscriptions(&self, listed: Vec<Listed>) -> Vec<SubscriptionSummary> {
        let patience = &Patience::new();
        let subscriptions =
            listed.into_iter().filter_map(|Listed { resource, retained, .. }| match resource? {
                Resource { namespace, name, config: Some(Config::Subscription(config)) } => {
                    Some(self.summarize_subscription((namespace, name), config, retained, patience))
                }
                _ => None,
            });
        stream::iter(Vec::from_iter(subscriptions)).buffered(CALLS_AT_ONCE).collect().await
    }

    async fn summarize_subscription(
        &self,
        (namespace, name): (String, String),
        config: SubscriptionConfig,
        retained: bool,
        patience: &Patience,
    ) -> SubscriptionSummary {
        let mut summary = SubscriptionSummary::default();
        if !retained {
            let subscription = self.in_namespace(&namespace).subscription(&name);
            let figures = async { Ok((subscription.status().await?, subscription.topic_config().await?)) };
            match patience.wait_for((&config.topic_namespace, &config.topic), figures).await {
                Ok((status, TopicConfig { key_attribute, tenant_attribute, .. })) => {
                    (summary.key_attribute, summary.tenant_attribute) = (key_attribute, tenant_attribute);
                    summary.status = Some(status);
                }
                Err(problem) => summary.problem = Some(problem),
            }
        }
        let state = if config.paused { "paused" } else { "active" };
        (summary.delivery, summary.state) =
            (format!("{:?}", config.delivery()), if retained { "retained" } else { state }.into());
        (summary.topic_namespace, summary.topic) = (config.topic_namespace, config.topic);
        (summary.namespace, summary.name) = (namespace, name);
        summary
    }
}

impl Patience {
    fn new() -> Self {
        Self { deadline: Instant::now() + ALL_WITHIN, silent: Mutex::default() }
    }

    /// The `figures` of something that lives in the topic's partitions, or why there are none.
    async fn wait_for<T>(
        &self,
        (namespace, topic): (&str, &str),
        figures: impl Future<Output = Result<T>>,
    ) -> Result<T, String> {
        let topic = (namespace.to_owned(), topic.to_owned());
        if self.silent.lock().contains(&topic) {
            return Err(NO_ANSWER.into());
        }
        match timeout_at(self.deadline.min(Instant::now() + EACH_WITHIN), figures).await {
            Ok(answer) => answer.map_err(|error| error.message),
            Err(_) if Instant::now() >= self.deadline => {
                Err("the list has run out of time: ask for this one alone".into())
            }
            Err(_) => {
                self.silent.lock().insert(topic);
                Err(NO_ANSWER.into())
            }
        }
    }
}

fn summarize_group(namespace: String, name: String, config: GroupConfig) -> GroupSummary {
    let mut summary = GroupSummary::default();
    (summary.namespace, summary.name, summary.subscription) = (namespace, name, config.subscription);
    summary.tier = Some(config.tier).filter(|tier| !tier.is_empty());
    summary.handler = config.handler.map(|handler| format!(":{}{}", handler.port, handler.path));
    summary
}
