//! A subscription whose filter is mistyped and reverted, and which seeks, while its worker acks and rejects.
//! Whatever the subscription does not get must be counted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use millrace_api::proto::admin::{Resource, SubscriptionConfig, resource::Config};
use millrace_client::{AttributesBuilder, Client, Message, ReadFrom, ReceiveOptions, SeekTo, Start, Verdict};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Finding, Wrong, drain, history::Fate};

pub const WANTED: &str = "wanted";

/// Of a topic, and of its subscription of the same name. A cheap handle.
#[derive(Clone)]
pub struct Accounts {
    name: &'static str,
    /// A message may be counted although it was handled: retention has removed it while it was leased, or it was
    /// copied to another partition just before a failover.
    pub may_overcount: bool,
    books: Arc<Mutex<Books>>,
}

/// By each message's number.
#[derive(Clone, Default)]
struct Books {
    /// The partitions are at format 2. Format 1 drops unmatched messages uncounted.
    is_counting: bool,
    published: BTreeMap<u64, Fate>,
    /// Those for which a verdict was sent, and those for which one was confirmed.
    answered: BTreeSet<u64>,
    settled: BTreeSet<u64>,
}

impl Accounts {
    pub fn new(name: &'static str) -> Self {
        Self { name, may_overcount: false, books: Arc::default() }
    }

    pub fn confirmed(&self) -> usize {
        self.books.lock().published.values().filter(|fate| **fate == Fate::Confirmed).count()
    }

    pub async fn publish(self, client: Client, mut random: Rng, stop: CancellationToken) {
        for number in (0u64..).take_while(|_| !stop.is_cancelled()) {
            let matches = random.u8(..4) > 0 || !self.books.lock().is_counting;
            let attributes = AttributesBuilder::default()
                .with("id", &number.to_string())
                .with("type", if matches { WANTED } else { "other" });
            let fate = Fate::of(
                &client.topic(self.name).publish(Message::new(attributes.fill_in(), "x").unwrap()).await,
            );
            self.books.lock().published.insert(number, fate);
            sleep(Duration::from_millis(random.u64(..300))).await;
        }
    }

    /// It is slow until `calm`, so that there is a backlog to lose.
    pub async fn work(self, client: Client, mut random: Rng, calm: CancellationToken) {
        let (subscription, mut options) = (client.subscription(self.name), ReceiveOptions::default());
        (options.max, options.wait) = (10, Duration::from_millis(500));
        loop {
            calm.run_until_cancelled(sleep(Duration::from_millis(random.u64(..2000)))).await;
            let Ok(leased) = subscription.receive(&options).await else { continue };
            let numbers = leased.iter().map(|leased| leased.message.id().parse::<u64>().unwrap());
            let receipts: Vec<_> = leased.iter().map(|leased| leased.receipt).collect();
            let verdict =
                if random.u8(..5) > 0 { Verdict::Ack } else { Verdict::Reject { reason: "no".into() } };
            self.books.lock().answered.extend(numbers.clone());
            if subscription
                .settle(&receipts, &verdict)
                .await
                .is_ok_and(|stale| stale.is_empty() && !self.may_overcount)
            {
                self.books.lock().settled.extend(numbers);
            }
        }
    }

    /// Ends with the right filter. Format 1 counts neither an edit nor a seek, so there it does nothing.
    pub async fn meddle(self, client: Client, mut random: Rng, calm: CancellationToken) {
        while calm.run_until_cancelled(sleep(Duration::from_millis(random.u64(..6000)))).await.is_some() {
            if !client.reach().await.is_ok_and(|cluster| cluster.format >= 2) {
                continue;
            }
            // A fault may keep either from being recorded, or from being confirmed.
            match random.u8(..5) {
                0 => drop(
                    client.subscription(self.name).seek(&SeekTo::All(ReadFrom::Start(Start::Latest))).await,
                ),
                1 | 2 => {
                    let is_in_force = self.declare(&client, "wnated").await.is_ok();
                    self.books.lock().is_counting |= is_in_force;
                }
                _ => drop(self.declare(&client, WANTED).await),
            }
        }
        let revert = async {
            while self.declare(&client, WANTED).await.is_err() {
                sleep(Duration::from_millis(200)).await;
            }
        };
        timeout(Duration::from_secs(120), revert).await.expect("the filter is reverted once the faults end");
    }

    /// Waits for the backlog to drain, and then compares the counts.
    pub async fn check(&self, client: &Client) -> Vec<Finding> {
        if let Some(stuck) = drain(client, self.name).await {
            return vec![stuck];
        }
        let removed = client.subscription(self.name).status().await.unwrap().removed;
        let topic = client.topic(self.name).status().await.unwrap();
        let findings = self.books.lock().check(removed, topic.unmatched + topic.unmatched_dropped);
        findings.into_iter().map(|(wrong, detail)| (wrong, format!("{}: {detail}", self.name))).collect()
    }

    /// Applies the subscription, with a filter for this type.
    pub async fn declare(&self, client: &Client, r#type: &str) -> millrace_client::Result<()> {
        let config = SubscriptionConfig {
            topic: self.name.into(),
            filter_types: vec![r#type.into()],
            ack_deadline_ms: 2000,
            max_attempts: u32::MAX,
            ..Default::default()
        };
        let resource = Resource {
            name: self.name.into(),
            config: Some(Config::Subscription(config)),
            ..Resource::default()
        };
        client.apply(vec![resource], false).await.map(drop)
    }
}

impl Books {
    /// A message that an edit has taken out may be in both counts.
    fn check(&self, removed: u64, unmatched: u64) -> Vec<Finding> {
        let count = |wanted: &dyn Fn(&u64, Fate) -> bool| {
            self.published.iter().filter(|(number, fate)| wanted(number, **fate)).count() as u64
        };
        let least = count(&|number, fate| fate == Fate::Confirmed && !self.answered.contains(number));
        let most = count(&|number, fate| fate != Fate::Refused && !self.settled.contains(number));
        let counted = format!("{removed} are removed and {unmatched} unmatched");
        let lost = (removed + unmatched < least)
            .then(|| (Wrong::Lost, format!("{counted}, but {least} never came")));
        let invented =
            (removed.max(unmatched) > most).then(|| (Wrong::Invented, format!("{counted}, of {most}")));
        lost.into_iter().chain(invented).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_is_too_low_or_too_high_is_found() {
        let published = (0..3).map(|number| (number, Fate::Confirmed)).collect();
        let books = Books { published, is_counting: true, answered: [0].into(), settled: [0].into() };
        let found = |removed| books.check(removed, 1).first().map(|(wrong, _)| *wrong);
        assert_eq!([0, 1, 3].map(found), [Some(Wrong::Lost), None, Some(Wrong::Invented)]);
    }
}
