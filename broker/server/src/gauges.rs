//! The metrics that are looked up for each scrape. A broker reports only the partitions that it leads, so each
//! partition counts once in a cluster.

use std::{collections::BTreeMap, sync::atomic::AtomicU64};

use millrace_api::proto::v1::TopicStatus;
use millrace_core::catalog::{Catalog, Subscription};
use millrace_format::GroupId;
use millrace_storage::Space;
use millrace_trust::Tls;
use prometheus_client::{
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use tokio::runtime::Handle;

use crate::{
    counters::{Labels, labels},
    cuts::Cuts,
    partition::{Backlog, Partitions},
};

/// Collects all of a broker's metrics. `tls` supplies the certificate whose expiry is reported.
pub async fn scrape(partitions: &Partitions, cuts: &Cuts, tls: Option<&Tls>) -> Registry {
    let (catalog, mut registry) = (partitions.catalog.current(), Registry::with_prefix("millrace"));
    partitions.counters.register(&catalog, &mut registry);
    of_node(partitions, tls, &catalog, &mut registry);
    let help = "Backups for which this broker keeps rows as they were";
    registry.register("backups_under_way", help, ConstGauge::new(cuts.count() as f64));
    let help = "Topics whose restore has begun and is not complete";
    registry.register("topics_restoring", help, ConstGauge::new(catalog.hidden_topics().count() as f64));
    of_resources(partitions, &catalog, &mut registry).await;
    registry
}

async fn of_resources(partitions: &Partitions, catalog: &Catalog, registry: &mut Registry) {
    let mut gauges = Gauges { registry, families: BTreeMap::new() };
    for topic in catalog.declared_topics() {
        let (mut size, replicas) = (TopicStatus::default(), partitions.of(topic.id));
        replicas.iter().filter_map(|replica| replica.size_now().ok()).for_each(|one| size.absorb(one));
        let overdue = replicas.iter().filter_map(|replica| replica.overdue()).max().unwrap_or_default();
        let help = "How long the first delayed message has been due";
        gauges.set("topic_overdue_seconds", help, &labels("topic", &topic.name), overdue.as_secs_f64());
        for (name, help, value) in [
            ("topic_messages", "Messages in the log", size.messages),
            ("topic_bytes", "Their size on one replica", size.bytes),
            ("topic_delayed_messages", "Messages that wait for their time", size.delayed),
            ("topic_delayed_bytes", "Their size on one replica", size.delayed_bytes),
            (
                "topic_unmatched_messages",
                "Messages that a Queue keeps although no subscription matches them",
                size.unmatched,
            ),
            (
                "topic_unmatched_dropped_messages",
                "Such messages that it has given up",
                size.unmatched_dropped,
            ),
        ] {
            gauges.set(name, help, &labels("topic", &topic.name), value as f64);
        }
    }
    for subscription in catalog.subscriptions.values().filter(|known| known.retained_until.is_none()) {
        of_subscription(partitions, catalog, subscription, &mut gauges).await;
    }
}

fn of_node(partitions: &Partitions, tls: Option<&Tls>, catalog: &Catalog, registry: &mut Registry) {
    let store = partitions.catalog.store();
    registry.register("sync_duration_seconds", "Writing and syncing one commit", store.syncs());
    let (reports, disk) = (partitions.peers.reports(), store.disk());
    let groups = catalog.placements().map(|(topic, p)| GroupId { topic: topic.id, partition: p.id });
    let leaders: Vec<_> = groups.map(|group| reports.leader(group)).collect();
    let led_by = |leader| leaders.iter().filter(|found| **found == leader).count() as u64;
    let silent =
        catalog.nodes.values().filter(|other| other.state.is_member() && !reports.0.contains_key(&other.id));
    let behind = partitions.rafts().iter().map(|raft| raft.replicas_behind(&reports) as u64).sum();
    let (available, size) =
        disk.space().map(|Space { available, total }| (available, total)).unwrap_or_default();
    let expiry = tls.and_then(Tls::certificate).map(|own| own.expires.0 / 1000);
    for (name, help, value) in [
        ("partitions_led", "Partitions that this broker leads", Some(led_by(Some(partitions.peers.own)))),
        ("partitions_leaderless", "Partitions of the cluster without a leader", Some(led_by(None))),
        ("replicas_behind", "Voters that are silent or far behind, where this broker leads", Some(behind)),
        ("brokers_unreachable", "Brokers that this one does not hear", Some(silent.count() as u64)),
        ("disk_available_bytes", "What is free on the volume", Some(available)),
        ("disk_size_bytes", "The volume's size", Some(size)),
        ("disk_full", "1 while publishes are refused for lack of room", Some(disk.is_full().into())),
        (
            "tasks",
            "Tasks that this broker has running",
            Some(Handle::current().metrics().num_alive_tasks() as u64),
        ),
        ("certificate_expiry_timestamp_seconds", "When this broker's certificate ends", expiry),
    ] {
        value.inspect(|value| registry.register(name, help, ConstGauge::new(*value as f64)));
    }
    let help = "How far the machine's clock is ahead of the time that this broker goes by";
    registry.register("clock_offset_seconds", help, ConstGauge::new(partitions.clock.offset()));
}

async fn of_subscription(
    partitions: &Partitions,
    catalog: &Catalog,
    subscription: &Subscription,
    gauges: &mut Gauges<'_>,
) {
    let Some(topic) = catalog.topic_by_id(subscription.topic) else { return };
    let tiers = topic.config.tiers.iter().map(|tier| tier.name.clone()).chain([String::new()]);
    let mut tiers: BTreeMap<_, _> = tiers.map(|tier| (tier, Backlog::default())).collect();
    let (mut total, mut counts) = (Backlog::default(), [0; 5]);
    for replica in partitions.of(topic.id) {
        let Some(figures) = replica.figures(subscription.id).await else { continue };
        total.absorb(figures.backlog);
        let more =
            [figures.in_flight, figures.failing, figures.dead_letters, figures.removed, figures.expired];
        counts.iter_mut().zip(more).for_each(|(count, more)| *count += more);
        figures.tiers.into_iter().for_each(|(tier, backlog)| tiers.entry(tier).or_default().absorb(backlog));
    }

    let labels = labels("subscription", &subscription.name);
    let paused = subscription.config.paused.into();
    for (name, help, value) in [
        ("subscription_in_flight_messages", "Messages that workers hold", counts[0]),
        ("subscription_failing_messages", "Messages that have failed and will be tried again", counts[1]),
        ("subscription_dead_letters", "Dead letters", counts[2]),
        ("subscription_removed_messages", "Messages that a rule removed unsettled", counts[3]),
        ("subscription_expired_messages", "Those of them that had expired", counts[4]),
        ("subscription_paused", "1 while it is paused", paused),
    ] {
        gauges.set(name, help, &labels, value as f64);
    }
    let mut show =
        |[size, age]: [&'static str; 2], more: Option<(&'static str, &String)>, backlog: Backlog| {
            let labels =
                labels.iter().cloned().chain(more.map(|(label, value)| (label, value.clone()))).collect();
            gauges.set(size, "Matching messages that are not settled", &labels, backlog.messages as f64);
            gauges.set(age, "How long ago the oldest of them was stored", &labels, backlog.age.as_secs_f64());
        };
    show(["subscription_backlog_messages", "subscription_backlog_age_seconds"], None, total);
    for (tier, backlog) in &tiers {
        show(["tier_backlog_messages", "tier_backlog_age_seconds"], Some(("tier", tier)), *backlog);
    }
    let is_claimed =
        |tier: &str| !tier.is_empty() && catalog.groups_of(subscription).any(|g| g.config.tier == tier);
    for group in catalog.groups_of(subscription) {
        let (own, mut served) = (&group.config.tier, Backlog::default());
        let serves = |tier: &String| if own.is_empty() { !is_claimed(tier) } else { tier == own };
        tiers.iter().filter(|(tier, _)| serves(tier)).for_each(|(_, backlog)| served.absorb(*backlog));
        show(
            ["group_backlog_messages", "group_backlog_age_seconds"],
            Some(("group", &group.name.name)),
            served,
        );
    }
}

struct Gauges<'a> {
    registry: &'a mut Registry,
    families: BTreeMap<&'static str, Family<Labels, Gauge<f64, AtomicU64>>>,
}

impl Gauges<'_> {
    fn set(&mut self, name: &'static str, help: &str, labels: &Labels, value: f64) {
        let family = self.families.entry(name).or_insert_with(|| {
            let family = Family::default();
            self.registry.register(name, help, family.clone());
            family
        });
        // An empty sum of floats is -0, which adding 0.0 turns into 0.
        family.get_or_create(labels).set(value + 0.0);
    }
}
