//! One tenant that is paused and resumed, and another whose backlog is skipped, while routes change.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use millrace_api::proto::admin::{TopicType, resource::Config};
use millrace_client::{Question, ReadOptions, ReceiveOptions, Sought, Subscription, TenantOptions, Verdict};
use millrace_workload::{Finding, TENANTS, Wrong, drain};

use super::{Context, Report, apply, message, number, persist, subscription, tenant, topic};

const NAME: &str = "tenants";
const KEYS: u64 = 2 * TENANTS as u64;
/// The numbers of the two tenants.
const PAUSED: u32 = 0;
const SKIPPED: u32 = 1;

/// Each set has messages by their numbers.
#[derive(Debug, Default)]
struct Record {
    confirmed: BTreeSet<u64>,
    delivered: BTreeSet<u64>,
    /// Published while their tenant is sure to be paused. Emptied before it is resumed.
    held: BTreeSet<u64>,
    /// Confirmed before a skip began that then succeeded.
    skipped: BTreeSet<u64>,
    /// Each key's last confirmed message that was delivered.
    last: BTreeMap<u32, u64>,
    findings: Vec<Finding>,
}

pub async fn run(mut context: Context) -> Report {
    let (client, record) = (context.client().await, RefCell::<Record>::default());
    apply(&client, NAME, Config::Topic(topic(TopicType::Queue, 2))).await;
    apply(&client, NAME, Config::Subscription(subscription(NAME))).await;
    let (subscription, is_paused, sent) = (client.subscription(NAME), Cell::new(false), Cell::new(0));
    let [mut pauser, mut skipper, mut seeker, worker, rerouter] = std::array::from_fn(|_| context.fork());
    let publish = async {
        while context.pace().await {
            let number = sent.replace(sent.get() + 1);
            record
                .borrow_mut()
                .held
                .extend((is_paused.get() && key(number) % TENANTS == PAUSED).then_some(number));
            if client.topic(NAME).publish(message(key(number), number)).await.is_ok() {
                record.borrow_mut().confirmed.insert(number);
            }
        }
    };
    let pause = async {
        while pauser.pause(4000).await {
            is_paused.set(subscription.pause_tenant(&tenant(PAUSED)).await.is_ok());
            pauser.pause(8000).await;
            is_paused.set(false);
            record.borrow_mut().held.clear();
            persist(async || subscription.resume_tenant(&tenant(PAUSED)).await).await;
        }
    };
    let skip = async {
        while skipper.pause(5000).await {
            let present = Vec::from_iter(
                record.borrow().confirmed.iter().copied().filter(|n| key(*n) % TENANTS == SKIPPED),
            );
            if subscription.skip_tenant(&tenant(SKIPPED)).await.is_ok() {
                record.borrow_mut().skipped.extend(present);
            }
        }
    };
    // What these answer changes from moment to moment. They must only neither hang nor fail for a cause of their own.
    let look = async {
        let mut newest = ReadOptions::default();
        newest.newest_first = true;
        while seeker.pause(6000).await {
            let question = Question::from(Sought::Id(seeker.random.u64(..=sent.get()).to_string()));
            persist(async || subscription.why(&question).await).await;
            persist(async || subscription.tenants(&TenantOptions::default()).await).await;
            persist(async || client.topic(NAME).read(&newest).await).await;
        }
    };
    let finish = async {
        tokio::join!(publish, pause, skip, look, rerouter.keep_rerouting(client.clone(), NAME, 3000));
        // A pause whose outcome was unknown may have been committed after the last resume was sent.
        persist(async || subscription.resume_tenant(&tenant(PAUSED)).await).await;
        drain(&client, NAME).await
    };
    let stuck = tokio::select! {
        stuck = finish => stuck,
        never = work(worker, &subscription, &record) => never,
    };
    let Record { confirmed, delivered, mut findings, .. } = record.take();
    let lost = confirmed.difference(&delivered).filter(|number| key(**number) % TENANTS != SKIPPED);
    findings.extend(
        lost.map(|number| (Wrong::Lost, format!("{NAME}: {number} was never delivered"))).chain(stuck),
    );
    Report { messages: confirmed.len(), seen: format!("{delivered:?}"), findings }
}

fn key(number: u64) -> u32 {
    (number % KEYS) as u32
}

async fn work<T>(mut context: Context, subscription: &Subscription, record: &RefCell<Record>) -> T {
    let mut options = ReceiveOptions::default();
    (options.max, options.wait) = (50, Duration::from_secs(1));
    loop {
        // Lets a backlog build up.
        context.pause(1500).await;
        let skipped = record.borrow().skipped.clone();
        let leased = persist(async || subscription.receive(&options).await).await;
        for number in leased.iter().map(|one| number(&one.message)) {
            record.borrow_mut().deliver(number, skipped.contains(&number));
        }
        // If this fails, the messages come again.
        let _ =
            subscription.settle(&Vec::from_iter(leased.iter().map(|one| one.receipt)), &Verdict::Ack).await;
    }
}

impl Record {
    fn deliver(&mut self, number: u64, was_skipped: bool) {
        let is_confirmed = self.confirmed.contains(&number);
        let last = is_confirmed.then(|| self.last.insert(key(number), number)).flatten();
        let faults = [
            (was_skipped, "after it was skipped"),
            (self.held.contains(&number), "while its tenant was paused"),
            (last > Some(number), "after a later message of its key"),
        ];
        for (_, when) in faults.into_iter().filter(|(has_happened, _)| *has_happened) {
            self.findings.push((Wrong::Invented, format!("{NAME}: {number} was delivered {when}")));
        }
        self.delivered.insert(number);
    }
}
