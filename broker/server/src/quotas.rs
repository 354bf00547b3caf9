//! This node's part in the [quotas](millrace_core::quota): admitting batches, and the exchange with the other nodes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use millrace_api::{Error, Result, TopicId, proto::admin::TopicConfig};
use millrace_core::{
    catalog::Catalog,
    quota::{Bill, Holding, Ledger, Rates, Usage},
};
use millrace_format::NodeId;
use millrace_probes::RarePath;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    catalog::CatalogReplica,
    protocol::{Request, Spending},
};

const TELL_EVERY: Duration = Duration::from_millis(50);
/// The namespaces' stored bytes are measured once in this many rounds of `TELL_EVERY`.
const ROUNDS_PER_MEASURE: u32 = 5;

pub struct Quotas {
    catalog: Arc<CatalogReplica>,
    rates: Mutex<BTreeMap<TopicId, Arc<Rates>>>,
    ledger: Mutex<Ledger>,
    usage: Mutex<Usage>,
}

impl Quotas {
    pub fn new(catalog: Arc<CatalogReplica>) -> Self {
        Self { catalog, rates: Mutex::default(), ledger: Mutex::default(), usage: Mutex::default() }
    }

    /// The messages whose quota is in debt, by index. `attributes` is [`Batch::attributes`](millrace_api::Batch), and
    /// `checked` has the indexes of the messages whose call has passed a check already.
    pub fn refusals(
        &self,
        topic: (TopicId, &TopicConfig),
        attributes: &[u8],
        checked: &[u32],
    ) -> Vec<(u32, Error)> {
        let refusals =
            self.with_bill(topic, attributes, |bill, ledger| bill.refusals(ledger, checked, Instant::now()));
        refusals
            .filter(|refusals| !refusals.is_empty())
            .inspect(|_| RarePath::OverQuota.reached())
            .unwrap_or_default()
    }

    pub fn charge(&self, topic: (TopicId, &TopicConfig), attributes: &[u8]) {
        self.with_bill(topic, attributes, |bill, ledger| bill.pay(ledger, Instant::now()));
    }

    /// Fails if the topic's namespace has reached its `maxBytes` in the pool that `pool` gives.
    pub fn admit_bytes(&self, topic: TopicId, pool: impl FnOnce() -> String, bytes: usize) -> Result<()> {
        let catalog = self.catalog.current();
        let Some(rates) = catalog.has_namespace_quotas().then(|| self.rates_of(&catalog, topic)).flatten()
        else {
            return Ok(());
        };
        let more =
            Holding { pool: pool(), namespace: rates.topic.name.namespace.clone(), bytes: bytes as u64 };
        let Some(limit) = catalog.max_bytes_of(&more.pool, &more.namespace) else { return Ok(()) };
        self.usage.lock().admit(self.catalog.peers.own, more, limit)
    }

    pub fn hear(&self, Spending { node, spent, holdings }: Spending) {
        let (mut ledger, now) = (self.ledger.lock(), Instant::now());
        spent.into_iter().for_each(|(meter, amount)| ledger.handle_spent(meter, amount, now));
        holdings.into_iter().for_each(|holdings| self.usage.lock().handle_report(node, holdings));
    }

    /// While there are quotas, tells the other nodes what this one admits and holds. `sizes` gives the stored bytes of
    /// each partition that it leads, with its topic and pool. Never returns.
    pub async fn share(&self, sizes: impl Fn() -> Vec<(TopicId, String, u64)>) {
        let mut catalogs = self.catalog.watch();
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            self.rates.lock().retain(|_, rates| is_current(rates, &catalog));
            if !catalog.has_namespace_quotas()
                && !catalog.topics.values().any(|topic| topic.config.has_tenant_quota())
            {
                (*self.ledger.lock(), *self.usage.lock()) = Default::default();
                let _ = catalogs.changed().await;
                continue;
            }
            let mut holdings = catalog.has_namespace_quotas().then(|| holdings(&catalog, sizes()));
            for _ in 0..ROUNDS_PER_MEASURE {
                // A node that is slow to answer must not hold up the next round.
                let _ = tokio::join!(timeout(TELL_EVERY, self.tell(holdings.take())), sleep(TELL_EVERY));
            }
        }
    }

    async fn tell(&self, holdings: Option<Vec<Holding>>) {
        let (peers, spent) = (&self.catalog.peers, self.ledger.lock().poll_spent(Instant::now()));
        if let Some(holdings) = &holdings {
            let mut usage = self.usage.lock();
            usage.keep_nodes(|node| peers.report(node).is_some());
            usage.handle_report(peers.own, holdings.clone());
        } else if spent.is_empty() {
            return;
        }
        let request = Request::Spending(Spending { node: peers.own, spent, holdings });
        let others: Vec<NodeId> = peers.reports().0.into_keys().filter(|node| *node != peers.own).collect();
        join_all(others.into_iter().map(|node| peers.call(node, &request)).collect::<Vec<_>>()).await;
    }

    /// `None` if no rate limits the topic.
    fn with_bill<T>(
        &self,
        (id, config): (TopicId, &TopicConfig),
        attributes: &[u8],
        work: impl FnOnce(Bill<'_>, &mut Ledger) -> T,
    ) -> Option<T> {
        let catalog = self.catalog.current();
        let may_limit = config.has_tenant_quota() || catalog.has_namespace_quotas();
        let rates = may_limit
            .then(|| self.rates_of(&catalog, id))?
            .filter(|rates| catalog.limits_rate_of(&rates.topic))?;
        let bill = rates.bill(&catalog, attributes);
        Some(work(bill, &mut self.ledger.lock()))
    }

    fn rates_of(&self, catalog: &Catalog, id: TopicId) -> Option<Arc<Rates>> {
        let known = self.rates.lock().get(&id).cloned();
        known.filter(|rates| is_current(rates, catalog)).or_else(|| {
            let rates = Arc::new(Rates::new(catalog.topic_by_id(id)?.clone()));
            self.rates.lock().insert(id, rates.clone());
            Some(rates)
        })
    }
}

fn is_current(rates: &Rates, catalog: &Catalog) -> bool {
    catalog.topics.get(&rates.topic.name).is_some_and(|topic| Arc::ptr_eq(topic, &rates.topic))
}

fn holdings(catalog: &Catalog, sizes: Vec<(TopicId, String, u64)>) -> Vec<Holding> {
    let namespaces: BTreeMap<_, _> =
        catalog.declared_topics().map(|topic| (topic.id, &topic.name.namespace)).collect();
    let mut sums = BTreeMap::<_, u64>::new();
    for (topic, pool, bytes) in sizes {
        if let Some(namespace) = namespaces.get(&topic) {
            *sums.entry((pool, *namespace)).or_default() += bytes;
        }
    }
    sums.into_iter()
        .map(|((pool, namespace), bytes)| Holding { pool, namespace: namespace.clone(), bytes })
        .collect()
}
