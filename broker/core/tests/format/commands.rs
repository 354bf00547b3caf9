//! Making up commands of format 1, most of which fit the state that they meet.

use std::time::Duration;

use millrace_api::{
    AttributesBuilder, Batch, Digest, Epoch, Format, Message, Name, Offset, PartitionId, ProducerId, TopicId,
    proto::admin::{
        Grant, Grants, GroupConfig, Handler, Kind, PoolConfig, SubscriptionConfig, Tier, TopicConfig,
        TopicType,
    },
};
use millrace_core::{
    catalog::{self, Declared, Move, Node, NodeId, Pool, Recovery, Seek},
    partition::{self, Append, DataKey, Expectation, KeyChange, Position, Redrive, Verdict},
};

use crate::world::{Dice, World};

const NODES: u64 = 6;
/// Each has other options.
pub const TOPICS: [&str; 4] = ["stream", "queue", "compacted", "entities"];

impl World {
    pub fn catalog_command(&mut self) -> Option<catalog::Command> {
        use catalog::Command::*;
        let (dice, catalog) = (&mut self.dice, &self.catalog);
        let node = NodeId(dice.below(NODES));
        if catalog.nodes.len() < 4 {
            return Some(Register(record(node, catalog.format, dice)));
        }
        let (kind, number) = (dice.pick(TOPICS)?, dice.below(2));
        let (topic_name, subscription_name) = (name(kind), name(&format!("{kind}-{number}")));
        let away = Vec::from_iter(dice.one_in(2).then_some(node));
        let Some(topic) = catalog.topics.get(&topic_name).filter(|_| !dice.one_in(6)) else {
            return Some(Apply { resources: vec![Declared::Topic(topic_name, topic(kind, dice))], away });
        };
        let Some(subscription) = catalog.subscriptions.get(&subscription_name).filter(|_| !dice.one_in(8))
        else {
            let config = subscription(kind, number, dice);
            return Some(Apply { resources: vec![Declared::Subscription(subscription_name, config)], away });
        };
        let (placement, step) = (dice.pick(&topic.partitions)?, topic.step);
        let (partition, version) = (placement.id, placement.version);
        Some(match dice.below(24) {
            0 => Register(record(node, catalog.format, dice)),
            1 => Apply {
                resources: vec![Declared::Group(name("group"), group(subscription_name, dice))],
                away,
            },
            2 => {
                let kinds = [
                    (Kind::Topic, topic_name),
                    (Kind::Subscription, subscription_name),
                    (Kind::Group, name("group")),
                ];
                let (kind, name) = dice.pick(kinds)?;
                Delete { kind, name, purge: dice.pick([None, Some(false), Some(true)])? }
            }
            3 => Expire,
            4 => catalog::Command::Move(vec![self::Move {
                topic: topic.id,
                partition,
                version,
                nodes: vec![node],
            }]),
            5 => Moved { topic: topic.id, partition, version },
            6 => Drain { node, drain: dice.one_in(3) },
            7 => Forget(node),
            8 => {
                let survivor = placement.replicas.first().copied().filter(|_| dice.one_in(2));
                let lost = Vec::from_iter(dice.one_in(4).then_some(node));
                Recover(Recovery {
                    lost,
                    catalog: dice.one_in(4),
                    partitions: vec![(topic.id, partition, survivor)],
                })
            }
            9 | 10 => {
                let (offset, time) = (Offset(dice.below(20)), self.now + Duration::from_secs(dice.below(2)));
                let to = dice.pick([
                    Position::Earliest,
                    Position::Latest,
                    Position::At(time),
                    Position::Each([(partition, offset)].into()),
                    Position::One(partition, offset),
                    Position::LatestAsOf(self.now),
                ])?;
                catalog::Command::Seek {
                    subscription: subscription.id,
                    seek: self::Seek { id: dice.below(50), to },
                }
            }
            11 => {
                let config = PoolConfig {
                    namespace_quotas: Vec::new(),
                    size: 3,
                    restricted: dice.one_in(2),
                    allowed_namespaces: vec!["shop".into()],
                };
                DeclarePool(Pool { name: "default".into(), config })
            }
            12 => ForgetPool("default".into()),
            13 => TrustTokenKeys("{}".into()),
            14 | 15 => {
                let summary = |id| (id, self.replicas[&(topic.id, id)].partition.summary());
                topic.plan_tidy(topic.in_use().map(|placement| summary(placement.id)).collect(), self.now)?
            }
            _ if topic.is_changing() => Advance { topic: topic.id, step },
            _ if topic.confirmed < step => Confirm { topic: topic.id, step },
            _ => Reset { subscription: subscription.id, step },
        })
    }

    pub fn partition_command(&mut self) -> Option<((TopicId, PartitionId), partition::Command)> {
        use partition::Command::*;
        let dice = &mut self.dice;
        // A few partitions get most of the commands, and so come further.
        let few = self.replicas.iter().filter(|((_, partition), _)| partition.0 == 0);
        let (&place, replica) = if dice.one_in(4) { dice.pick(&self.replicas) } else { dice.pick(few) }?;
        let (config, end) = (replica.partition.config()?, replica.partition.end());
        let epoch = Epoch(config.routes.epoch);
        if place.0 == catalog::KEY_STORE {
            let subject = Digest::of_subject("", &dice.below(3).to_string());
            let issue = KeyChange::Issue(vec![(
                subject,
                DataKey { id: dice.below(99) as u32, secret: [7; 32], tenant: None },
            )]);
            let change = dice.pick([issue, KeyChange::Forget(subject), KeyChange::ForgetAll])?;
            return Some((place, Keys(TopicId(1), change)));
        }
        let subscription = dice.pick(config.subscriptions.keys().copied());
        let Some(subscription) = subscription.filter(|_| !dice.one_in(5)) else {
            let (producer, sequence) = (ProducerId([dice.below(3) as u8; 16]), self.now.0 / 500);
            let mut append =
                self::Append::checked(producer, sequence, (!dice.one_in(20)).then_some(epoch), batch(dice));
            append.conditions.sealed = config.topic.has_erasure();
            let expected = Expectation { first: 0, count: 1, version: dice.below(2) };
            append
                .conditions
                .expectations
                .extend((config.topic.entity_streams && dice.one_in(3)).then_some(expected));
            return Some((place, partition::Command::Append(append)));
        };
        let progress = replica.partition.progress(subscription)?;
        let unsettled = progress.unsettled(Offset(0)..end).flat_map(|run| run.start.0..run.end.0);
        let offsets: Vec<_> = unsettled.take(8).filter(|_| dice.one_in(2)).map(Offset).collect();
        let (revision, reason) = (progress.revision(), format!("reason {}", dice.below(2)));
        let command = match dice.below(20) {
            0..6 => Lease { subscription, revision, offsets },
            6..12 => {
                let delay = Duration::from_secs(dice.below(3));
                let verdict = dice.pick([
                    Verdict::Ack,
                    Verdict::Nack { delay: None, reason: reason.clone() },
                    Verdict::Nack { delay: Some(delay), reason: reason.clone() },
                    Verdict::Release { delay },
                    Verdict::Reject { reason },
                    Verdict::Remove,
                ])?;
                let leases =
                    replica.leases.iter().rev().take(6).filter(|_| dice.one_in(2)).copied().collect();
                Settle { subscription, verdict, leases }
            }
            12 => Skip { subscription, revision, ranges: offsets.iter().map(|at| *at..at.plus(1)).collect() },
            13 => FilterFailed { subscription, revision, offset: *offsets.first()?, reason },
            14 if !config.topic.entity_streams => {
                Remove { before: Offset(end.0.saturating_sub(dice.below(30))) }
            }
            15 => GiveUp { subscription, offsets },
            16 => Purge { subscription, numbers: vec![dice.below(4), dice.below(4)] },
            17 => {
                let (source, numbers) = (PartitionId(0), vec![dice.below(4)]);
                partition::Command::Redrive(self::Redrive {
                    subscription,
                    epoch,
                    source,
                    numbers,
                    batch: batch(dice),
                })
            }
            _ => CleanUp,
        };
        Some((place, command))
    }
}

pub fn name(name: &str) -> Name {
    Name { namespace: "shop".into(), name: name.into() }
}

pub fn record(id: NodeId, format: Format, dice: &mut Dice) -> Node {
    let address = if dice.one_in(10) { dice.below(NODES) } else { id.0 };
    Node {
        id,
        address: format!("node-{address}:7070"),
        peer_address: format!("node-{address}:7071"),
        pool: if id.0 == 0 { "gold" } else { "default" }.into(),
        pool_size: if id.0 == 0 { 1 } else { 3 },
        zone: format!("zone-{}", id.0 % 2),
        host: format!("host-{}", id.0 % 3),
        format: format.0,
        ..Node::default()
    }
}

pub fn topic(kind: &str, dice: &mut Dice) -> TopicConfig {
    let moves_keys = matches!(kind, "stream" | "queue");
    let grants = |account: Option<&str>| Grants {
        grants: vec![Grant { namespace: "shop".into(), service_account: account.map(Into::into) }],
    };
    let partitions = dice.below(3) as u32;
    let tier = Tier {
        tenant_quota: None,
        name: "gold".into(),
        tenants: vec![format!("tenant-{}", dice.below(2))],
        weight: 10,
        partitions_per_tenant: partitions % 2,
        partitions: partitions / 2,
        pool: if partitions > 0 && dice.one_in(2) { "gold" } else { "" }.into(),
    };
    TopicConfig {
        r#type: if kind == "queue" { TopicType::Queue } else { TopicType::Stream }.into(),
        partitions: if moves_keys { 1 + dice.below(3) as u32 } else { 1 },
        replication_factor: dice.one_in(3).then_some(1),
        pool: "default".into(),
        key_attribute: "key".into(),
        tenant_attribute: "tenant".into(),
        max_message_bytes: 1 << 20,
        deletion_policy: dice.below(2) as i32,
        max_age_ms: moves_keys.then_some(60_000),
        max_bytes: moves_keys.then_some(1 << 30),
        tiers: Vec::from_iter((moves_keys && dice.one_in(2)).then_some(tier)),
        publishers: Some(grants(Some("checkout"))),
        subscribers: Some(grants(None)),
        admins: Some(Grants::default()),
        deduplication_window_ms: if kind == "stream" { 0 } else { 30_000 },
        compaction: kind == "compacted",
        entity_streams: kind == "entities",
        subject_attribute: if kind == "queue" { "key" } else { "" }.into(),
        ..TopicConfig::default()
    }
}

pub fn subscription(topic: &str, number: u64, dice: &mut Dice) -> SubscriptionConfig {
    let replays = topic != "queue" && dice.one_in(3);
    SubscriptionConfig {
        topic_namespace: "shop".into(),
        topic: topic.into(),
        delivery: (2 * number as i32) + i32::from(topic == "queue"),
        start: dice.pick(["", "earliest", "latest", "2027-01-15T08:03:00Z"]).unwrap_or_default().into(),
        filter_types: Vec::from_iter(dice.one_in(2).then(|| "order.placed".into())),
        filter_expression: "true".into(),
        ack_deadline_ms: 30_000,
        max_attempts: 2,
        backoff_ms: 1000,
        max_backoff_ms: 5000,
        keep_retrying: dice.one_in(5),
        paused: dice.one_in(10),
        deletion_policy: dice.below(2) as i32,
        retain_for_ms: 20_000,
        per_second: 100,
        per_tenant_per_second: 10,
        in_flight_per_tenant: 5,
        replay_id: if replays { dice.below(3).to_string() } else { String::new() },
        replay_from: if replays { "earliest" } else { "" }.into(),
        dead_letter_expired: false,
        kafka_group: String::new(),
    }
}

pub fn group(subscription: Name, dice: &mut Dice) -> GroupConfig {
    let handler = Handler {
        port: 8080,
        path: "/events".into(),
        concurrency: 8,
        timeout_ms: 60_000,
        structured: true,
        reject_on: vec![400],
        batch: None,
    };
    let tier = if dice.one_in(2) { "gold" } else { "" }.into();
    GroupConfig { subscription: subscription.name, handler: Some(handler), tier, scaled: true }
}

pub fn batch(dice: &mut Dice) -> Batch {
    let message = |_| {
        let attributes = [("id", 30), ("key", 4), ("tenant", 2), ("source", 1), ("type", 1), ("time", 0)];
        let attributes =
            attributes.into_iter().fold(AttributesBuilder::default(), |all, (name, values)| match values {
                0 => all.with(name, "2027-01-15T08:00:00Z"),
                _ => all.with(name, &dice.below(values).to_string()),
            });
        let size = if dice.one_in(40) { 20_000 } else { 5 * dice.below(4) };
        Message::new(attributes.fill_in(), vec![b'x'; size as usize]).expect("it is valid")
    };
    Vec::from_iter([0; 4].into_iter().map(message)).iter().collect()
}
