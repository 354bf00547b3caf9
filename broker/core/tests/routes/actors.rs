//! What people, clients and leaders do.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{
    AttributesBuilder, Epoch, MemberId, Message, Offset, PartitionId, ProducerId,
    proto::admin::{Delivery, GroupConfig, SubscriptionConfig, Tier, TopicConfig, TopicType},
};
use millrace_client::routing::{Outbox, Ticket, TopicView};
use millrace_core::{
    catalog::{self, ChangeProgress, Declared, Seek},
    dispatch::Worker,
    partition::{Append, Command, Log, Position, Redrive, Verdict},
};

use crate::world::{Flaw, Packet, Producer, World, name};

const TENANTS: [&str; 4] = ["a", "b", "c", "d"];

impl World {
    pub fn begin(&mut self) {
        self.reconfigure();
        self.subscribe();
        self.producers
            .extend((0..2).map(|_| Producer { outbox: Outbox::new(self.views[0].clone()), out: Vec::new() }));
    }

    /// Applies a topic with any partitions and tiers.
    pub fn reconfigure(&mut self) {
        let random = &mut self.random;
        let earlier = self.catalog.topics.get(&name("t")).map(|topic| topic.config.r#type);
        let r#type =
            earlier.unwrap_or(if random.bool() { TopicType::Queue } else { TopicType::Stream }.into());
        let tier = |name: &str| {
            let (partitions_per_tenant, partitions) =
                [(0, 0), (1, 0), (2, 0), (0, 1), (0, 2)][random.usize(..5)];
            let tenants = TENANTS.into_iter().filter(|_| random.u32(..3) == 0).map(Into::into).collect();
            Tier {
                name: name.into(),
                tenants,
                weight: random.u32(1..4),
                partitions_per_tenant,
                partitions,
                pool: String::new(),
            }
        };
        let config = TopicConfig {
            r#type,
            tiers: ["gold", "silver"].map(tier).into(),
            partitions: random.u32(1..4),
            key_attribute: "partitionkey".into(),
            tenant_attribute: "tenant".into(),
            max_message_bytes: 100,
            ..Default::default()
        };
        self.declare(vec![Declared::Topic(name("t"), config)]);
    }

    /// Adds a subscription, up to the second. It is owed what is published once it is Ready.
    pub fn subscribe(&mut self) {
        let own = name(["first", "second"][self.catalog.subscriptions.len().min(1)]);
        if self.catalog.subscriptions.contains_key(&own) {
            return;
        }
        let delivery = [Delivery::Keyed, Delivery::Keyed, Delivery::Partitioned][self.random.usize(..3)];
        let config = SubscriptionConfig {
            topic_namespace: "default".into(),
            topic: "t".into(),
            delivery: delivery.into(),
            start: "latest".into(),
            ack_deadline_ms: 2000,
            max_attempts: 2,
            ..Default::default()
        };
        let group = GroupConfig { subscription: own.name.clone(), tier: "gold".into(), ..Default::default() };
        let group = (delivery == Delivery::Keyed).then(|| Declared::Group(own.clone(), group));
        self.declare([Declared::Subscription(own.clone(), config)].into_iter().chain(group).collect());
        self.unready.push((self.catalog.subscriptions[&own].id, self.topic().step));
    }

    pub fn seek(&mut self, partition: PartitionId) {
        let to = if self.random.bool() { Position::Earliest } else { Position::One(partition, Offset(0)) };
        let subscription = self.catalog.subscriptions[&name("first")].id;
        let seek = Seek { id: self.random.u64(..), to };
        self.command(catalog::Command::Seek { subscription, seek });
    }

    /// The catalog's leader goes on with what it has heard, and sends the step to those that it has not heard from.
    pub fn lead_catalog(&mut self) {
        let topic = self.topic();
        let has_taken = |partition: &PartitionId| self.taken.contains(&(topic.step, *partition));
        let may_advance = match topic.change_under_way() {
            Some(ChangeProgress::Closing(_)) if self.flaw == Some(Flaw::OpenBeforeClose) => true,
            progress => progress
                .and_then(ChangeProgress::awaited)
                .is_some_and(|awaited| awaited.iter().all(has_taken)),
        };
        let quiet = |id| {
            self.replicas
                .values()
                .all(|r| r.partition.progress(id).is_none_or(|progress| progress.leases() == 0))
        };
        let seeking =
            self.catalog.subscriptions.values().find(|s| !s.seeks.is_empty() && quiet(s.id)).map(|s| s.id);
        if may_advance {
            self.command(catalog::Command::Advance { topic: topic.id, step: topic.step });
        } else if topic.confirmed < topic.step && topic.in_use().all(|placement| has_taken(&placement.id)) {
            self.command(catalog::Command::Confirm { topic: topic.id, step: topic.step });
        } else if let Some(subscription) = seeking {
            self.command(catalog::Command::Reset { subscription, step: topic.step });
        }
        let topic = self.topic();
        for placement in
            topic.partitions.iter().filter(|placement| !self.taken.contains(&(topic.step, placement.id)))
        {
            self.network.push(Packet::Configure(self.catalog.partition_config(&topic, placement.id).into()));
        }
    }

    /// A partition that a client still asks is not removed: the real one waits out the clients' patience.
    pub fn tidy(&mut self) {
        let topic = self.topic();
        let summary = |id| {
            let partition = &self.replicas[&id].partition;
            (partition.config()?.routes.epoch == topic.routes.epoch).then(|| (id, partition.summary()))
        };
        let summaries = topic.in_use().map(|placement| summary(placement.id)).collect::<Option<Vec<_>>>();
        if self.redrive.is_none() && self.producers.iter().all(|producer| producer.out.is_empty()) {
            let view = self.views.last().expect("there is a topic");
            self.producers.iter_mut().for_each(|producer| producer.outbox.handle_view(view.clone()));
            summaries
                .and_then(|all| topic.plan_tidy(all, self.now.wall))
                .into_iter()
                .for_each(|tidy| self.command(tidy));
        }
    }

    /// A partition's leader does what it has to.
    pub fn lead(&mut self, id: PartitionId) {
        let replica = self.replicas.get_mut(&id).expect("it exists");
        while replica.scan(self.now) && self.random.u32(..8) > 0 {}
        replica.proposals.extend(replica.schedule.poll_commands(&replica.partition, self.now));
        let questions = replica.schedule.poll_questions(&replica.partition, self.now);
        self.network
            .extend(questions.into_iter().map(|question| Packet::Question(id, replica.term, question)));
    }

    /// The producers share their keys.
    pub fn publish(&mut self) {
        let (source, count) = (self.random.usize(..2), self.random.usize(1..5));
        let message = |_| {
            self.published += 1;
            let attributes = AttributesBuilder::default()
                .with("id", &self.published.to_string())
                .with("source", &source.to_string())
                .with("tenant", TENANTS[self.random.usize(..TENANTS.len())]);
            let key = Some(self.random.u32(..4)).filter(|key| *key > 0 || self.random.bool());
            let attributes =
                key.into_iter().fold(attributes, |all, key| all.with("partitionkey", &key.to_string()));
            Message::new(attributes.fill_in(), "").expect("it is valid")
        };
        let messages = (0..count).map(message).collect();
        self.producers[source].outbox.push(Ticket::new(count, None).0, messages);
        self.produce();
    }

    /// Clients send what is new, and again whatever has not been answered.
    pub fn produce(&mut self) {
        for index in 0..self.producers.len() {
            let view = self.some_view();
            let Producer { outbox, out } = &mut self.producers[index];
            if outbox.awaits_routes() || self.random.u32(..8) == 0 {
                outbox.handle_view(view);
            }
            out.extend(std::iter::from_fn(|| outbox.poll_shipment(Instant::now())));
            for shipment in out {
                let (producer, epoch) = (ProducerId([index as u8; 16]), Epoch(shipment.view.routes.epoch));
                let append = Append::checked(producer, shipment.sequence, Some(epoch), shipment.batch());
                self.network.push(Packet::Append(shipment.partition, append));
            }
        }
        self.network.extend(self.redrive.clone().map(|(to, redrive)| Packet::Redrive(to, redrive)));
    }

    /// Mostly the latest, but a broker's copy of the catalog may be behind.
    pub fn some_view(&mut self) -> Arc<TopicView> {
        self.views[self.views.len().saturating_sub(if self.random.u32(..4) == 0 { 2 } else { 1 })].clone()
    }

    pub fn take(&mut self, id: PartitionId) {
        let replica = self.replicas.get_mut(&id).expect("it exists");
        for (subscription, tier) in
            self.catalog.subscriptions.values().flat_map(|s| [(s.id, ""), (s.id, "gold")])
        {
            if let Some((dispatcher, progress)) =
                replica.schedule.dispatcher(subscription).zip(replica.partition.progress(subscription))
            {
                let worker = Worker { member: MemberId(1), tier, ..Worker::default() };
                let picks =
                    dispatcher.pick(worker, self.random.usize(1..4), &mut { usize::MAX }, progress, self.now);
                replica.proposals.extend((!picks.is_empty()).then(|| picks.into_command(subscription)));
            }
        }
    }

    /// Workers answer some leases. Unless it is `calm`, they also fail and abandon them.
    pub fn settle(&mut self, calm: bool) {
        for (partition, subscription, lease) in self.leases.extract_if(.., |_| calm || fastrand::bool()) {
            let verdict = match self.random.u32(..12) {
                0 if !calm => continue,
                1 if !calm => {
                    Verdict::Nack { delay: Some(Duration::from_millis(500)), reason: String::new() }
                }
                2 if !calm => Verdict::Reject { reason: String::new() },
                _ => Verdict::Ack,
            };
            let settle = Command::Settle { subscription, verdict, leases: vec![lease] };
            self.replicas.entry(partition).and_modify(|replica| replica.proposals.push_back(settle));
        }
    }

    /// Of the partition's oldest dead letter.
    pub fn begin_redrive(&mut self, source: PartitionId) {
        let (subscription, view) =
            (self.catalog.subscriptions[&name("first")].id, self.views.last().expect("there is a topic"));
        let log = Log(&self.replicas[&source].tables);
        let numbers = log.dead_letter_numbers(subscription, 0, 1).expect("the rows are whole");
        if self.redrive.is_none()
            && let Some((_, message)) =
                numbers.first().and_then(|number| log.dead_letter(subscription, *number).ok()?)
            && let Some(target) = view.routes.route(view.config.owner(message.attributes()), 0)
        {
            let (epoch, batch) = (Epoch(view.routes.epoch), [&message].into_iter().collect());
            self.redrive = Some((target, Redrive { subscription, epoch, source, numbers, batch }));
        }
    }

    /// Its answer may be lost.
    pub fn end_redrive(&mut self, target: PartitionId, answered: &Redrive, copied: bool) {
        let same = |(to, redrive): &mut (_, Redrive)| {
            (*to, redrive.source, &redrive.numbers) == (target, answered.source, &answered.numbers)
        };
        if let Some((_, Redrive { subscription, source, numbers, .. })) =
            self.redrive.take_if(|redrive| same(redrive) && self.random.bool())
            && copied
        {
            self.replicas
                .entry(source)
                .and_modify(|replica| replica.proposals.push_back(Command::Purge { subscription, numbers }));
        }
    }

    fn declare(&mut self, resources: Vec<Declared>) {
        self.command(catalog::Command::Apply { resources, away: Vec::new() });
    }
}
