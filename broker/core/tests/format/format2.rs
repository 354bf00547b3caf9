//! Making up the commands that format 2 adds, and mixing them with those of format 1.

use std::{collections::BTreeMap, iter, time::Duration};

use millrace_api::{
    AttributesBuilder, Batch, Digest, Epoch, Format, Message, Offset, PartitionId, ProducerId, TenantHash,
    Time, TopicId,
    kafka::{self, RecordSet},
    proto::{
        admin::{
            HandlerBatch, Kind, NamespaceQuota, PoolConfig, SchemaConfig, SchemaVersion, SubscriptionConfig,
            TenantQuota, TopicConfig, TopicType,
        },
        broker::{self, Row},
    },
};
use millrace_core::{
    catalog::{
        self, Declared, DeclaredSchema, NodeId, Origin, Pause, Pool, RestoreChange, RestoreId, TopicToRestore,
    },
    partition::{
        Append, AppendAndLease, Command, Committed, Committer, Cutoffs, DataKey, DelayedChange, Discard, Due,
        Expiry, Import, Imported, KeptChange, KeyChange, Log, Miss, OffsetChange, Pass, Redrive, Release,
        Segments, Slot, Verdict,
    },
    tables::Table,
};

use crate::{
    commands::{self, TOPICS, batch, name},
    world::{Dice, Replica, World},
};

/// The kinds of command that must each change a row in some run.
pub const KINDS: &[&str] = &[
    "finalize",
    "pause",
    "declare schema",
    "delete schema",
    "declare topic",
    "declare subscription",
    "declare group",
    "declare pool",
    "hold",
    "begin restore",
    "finish restore",
    "cancel restore",
    "import",
    "append delayed",
    "append records",
    "append and lease",
    "release",
    "pack parcel",
    "receive parcel",
    "close parcel",
    "cancel delayed",
    "advance horizon",
    "settle expired",
    "expire lease",
    "discard",
    "pass",
    "review kept",
    "expire kept",
    "shed kept",
    "sweep",
    "rewind",
    "clean up until",
    "commit offset",
    "touch offset",
    "forget offset",
    "issue key",
    "forget keys",
];

/// More messages than one command takes out of a Queue's log.
const BACKLOG: usize = 17_000;

type Place = (TopicId, PartitionId);
/// A command, with the name of its kind.
type Named<C> = (&'static str, C);

/// Finalizes a cluster, which is either new or has run in format 1, and gives it `steps` commands of both formats.
pub fn run(seed: u64, steps: usize) -> World {
    let mut world = World::new(seed);
    if world.dice.one_in(2) {
        (0..200).for_each(|_| world.step());
    }
    world.try_catalog(("finalize", catalog::Command::Finalize(Format::V2)));
    for is_awaited in [true, false] {
        world.try_catalog(("hold", catalog::Command::Restore(RestoreChange::Hold(is_awaited))));
    }
    for _ in 0..40 {
        if let Some(command) = world.catalog_command() {
            world.tell_catalog(command);
        }
    }
    (0..steps).for_each(|_| world.step_in_format_2());
    world
}

/// Takes one Queue through what made-up commands seldom or never reach: a sweep, and each fate of a kept message.
pub fn run_backlog() -> World {
    let mut world = World::new(0);
    let node = commands::record(NodeId(1), Format::V2, &mut world.dice);
    let topic = TopicConfig {
        r#type: TopicType::Queue.into(),
        partitions: 1,
        replication_factor: Some(1),
        tiers: Vec::new(),
        ..commands::topic("stream", &mut world.dice)
    };
    let filtered = |expression: &str| {
        let config = SubscriptionConfig {
            start: "earliest".into(),
            filter_expression: expression.into(),
            ..commands::subscription("queue", 0, &mut World::new(0).dice)
        };
        apply(Declared::Subscription(name("queue-0"), config))
    };
    world.tell_catalog(catalog::Command::Finalize(Format::V2));
    world.tell_catalog(catalog::Command::Register(node));
    assert!(world.tell_catalog(apply(Declared::Topic(name("queue"), topic))), "the topic is created");
    assert!(world.tell_catalog(filtered("true")), "the subscription is created");

    let topic = &world.catalog.topics[&name("queue")];
    let (place, epoch) = ((topic.id, PartitionId(0)), Epoch(topic.routes.epoch));
    let subscription = world.catalog.subscriptions[&name("queue-0")].id;
    let revision = |world: &World| {
        world.replicas[&place].partition.progress(subscription).expect("it is subscribed").revision()
    };
    let append = |sequence: u64, count: usize| {
        Command::Append(Append::checked(
            ProducerId([0; 16]),
            sequence,
            Some(epoch),
            empty_records("0", count),
        ))
    };
    let end = Offset(BACKLOG as u64);
    world.tell_partition(place, append(1, BACKLOG));
    let ranges = Vec::from_iter(iter::once(Offset(0)..end));
    let discard = Discard { subscription, revision: revision(&world), ranges };
    world.tell_partition(place, Command::Discard(discard));
    world.try_partition(place, ("sweep", Command::Sweep(())));

    world.tell_partition(place, append(2, 4));
    let ranges = vec![(end..end.plus(4), Miss::Unmatched)];
    let pass = Pass { subscription, revision: revision(&world), ranges };
    world.tell_partition(place, Command::Pass(pass));
    world.tell_catalog(filtered("false"));
    let (refused, copied) = (vec![end, end.plus(1), end.plus(2)], vec![end.plus(3)]);
    let reviewed = KeptChange::Reviewed { subscription, revision: revision(&world), refused, copied };
    let (shed, expire) = (KeptChange::Shed(end.plus(1)), KeptChange::Expire(world.now));
    for (kind, change) in [("review kept", reviewed), ("shed kept", shed), ("expire kept", expire)] {
        world.try_partition(place, (kind, Command::Kept(change)));
    }
    world
}

impl World {
    fn step_in_format_2(&mut self) {
        if self.dice.one_in(2) {
            self.step();
            return;
        }
        self.now = self.now + Duration::from_millis(self.dice.below(3000));
        // Each of these gives `None` if the state has nothing for it to act on.
        _ = match self.dice.below(100) {
            0 => self.restore(),
            1..3 => self.rewind(),
            3..8 => self.hand_over(),
            8..20 => self.new_catalog_command().map(|command| self.try_catalog(command)),
            _ => self.new_partition_step(),
        };
    }

    fn try_catalog(&mut self, (kind, command): Named<catalog::Command>) {
        if self.tell_catalog(command) {
            self.effective.insert(kind);
        }
    }

    fn try_partition(&mut self, place: Place, (kind, command): Named<Command>) {
        if self.tell_partition(place, command) {
            self.effective.insert(kind);
        }
    }

    /// A few partitions get most of the commands, and so come further.
    fn pick_place(&mut self) -> Option<Place> {
        let any = self.dice.one_in(4);
        self.dice.pick(self.replicas.keys().copied().filter(|(_, partition)| any || partition.0 == 0))
    }

    fn new_catalog_command(&mut self) -> Option<Named<catalog::Command>> {
        let dice = &mut self.dice;
        let (kind, number) = (dice.pick(TOPICS)?, dice.below(2));
        let (subscription_name, schema_name) = (name(&format!("{kind}-{number}")), name(kind));
        Some(match dice.below(12) {
            0 | 1 => {
                let subscription = self.catalog.subscriptions.get(&subscription_name)?.id;
                let pause =
                    Pause { subscription, tenant: dice.below(2).to_string(), paused: !dice.one_in(3) };
                ("pause", catalog::Command::Pause(pause))
            }
            2 | 3 => {
                let version =
                    SchemaVersion { name: "v1".into(), json_schema: "{}".into(), retired: dice.one_in(2) };
                let config = SchemaConfig {
                    topic: kind.into(),
                    r#type: "order.placed".into(),
                    versions: vec![version],
                    ..SchemaConfig::default()
                };
                ("declare schema", apply(Declared::Schema(DeclaredSchema(schema_name, config))))
            }
            4 => (
                "delete schema",
                catalog::Command::Delete { kind: Kind::Schema, name: schema_name, purge: None },
            ),
            5 => {
                let config = TopicConfig {
                    unmatched_for_ms: (kind == "queue").then_some(20_000 * dice.below(3)),
                    refuse_unknown_types: dice.one_in(2),
                    tenant_quota: Some(TenantQuota { per_second: Some(100), bytes_per_second: None }),
                    kafka_name: format!("kafka.{}", dice.below(4)),
                    ..commands::topic(kind, dice)
                };
                ("declare topic", apply(Declared::Topic(name(kind), config)))
            }
            6 => {
                let config = TopicConfig {
                    client_partitioner: true,
                    created_by_kafka: true,
                    tiers: Vec::new(),
                    ..commands::topic("stream", dice)
                };
                ("declare topic", apply(Declared::Topic(name("by-client"), config)))
            }
            7..10 => {
                let config = SubscriptionConfig {
                    dead_letter_expired: dice.one_in(2),
                    kafka_group: format!("group.{}", dice.below(4)),
                    ..commands::subscription(kind, number, dice)
                };
                ("declare subscription", apply(Declared::Subscription(subscription_name, config)))
            }
            10 => {
                let mut config = commands::group(subscription_name, dice);
                config.handler.as_mut()?.batch = Some(HandlerBatch { max_messages: 10, max_wait_ms: 50 });
                ("declare group", apply(Declared::Group(name("group"), config)))
            }
            _ => {
                let quota = NamespaceQuota {
                    namespace: "shop".into(),
                    max_bytes: Some(1 << 30),
                    ..NamespaceQuota::default()
                };
                let config = PoolConfig { size: 3, namespace_quotas: vec![quota], ..PoolConfig::default() };
                ("declare pool", catalog::Command::DeclarePool(Pool { name: "default".into(), config }))
            }
        })
    }

    fn new_partition_step(&mut self) -> Option<()> {
        let place = self.pick_place()?;
        let (replica, dice, now) = (&self.replicas[&place], &mut self.dice, self.now);
        let command = match dice.below(10) {
            _ if place.0 == catalog::KEY_STORE => key_command(dice),
            0..2 => append_command(replica, now, dice)?,
            2..4 => delayed_command(replica, dice)?,
            4 => offset_command(replica, now, dice)?,
            _ => subscription_command(replica, now, dice)?,
        };
        self.try_partition(place, command);
        Some(())
    }

    /// Appends under a clock that is an hour ahead, and then corrects the stored times.
    fn rewind(&mut self) -> Option<()> {
        let (place, now) = (self.pick_place().filter(|place| place.0 != catalog::KEY_STORE)?, self.now);
        let append = append(&self.replicas[&place], now, &mut self.dice)?;
        self.now = now + Duration::from_secs(3600);
        self.tell_partition(place, Command::Append(append));
        self.now = now;
        self.try_partition(place, ("rewind", Command::Rewind(())));
        Some(())
    }

    /// Offers an open parcel to another partition of its topic. The parcel stays open, so it may be offered again.
    fn hand_over(&mut self) -> Option<()> {
        let parcels = self.replicas.iter().flat_map(|(place, replica)| {
            replica.partition.delayed().parcels().values().map(move |parcel| (*place, replica, parcel))
        });
        let (source, replica, parcel) = self.dice.pick(parcels)?;
        let handover = parcel.open(source.1, Log(&replica.tables)).expect("the rows are whole")?;
        let others = self.replicas.keys().copied().filter(|place| place.0 == source.0 && *place != source);
        let target = self.dice.pick(others)?;
        self.try_partition(target, ("receive parcel", delayed(DelayedChange::Receive(handover))));
        Some(())
    }

    /// Backs a topic up, and restores it under its name or cancels that. No hidden topic is left.
    fn restore(&mut self) -> Option<()> {
        let topic_name = name(self.dice.pick(TOPICS)?);
        let topic = self.catalog.topics.get(&topic_name)?;
        let saved = self.catalog.save(topic);
        let rows = topic.in_use().map(|placement| {
            (placement.id, backed_up(&self.replicas[&(topic.id, placement.id)], placement.id))
        });
        let rows = BTreeMap::from_iter(rows);
        if self.dice.one_in(2) {
            let (kind, name) = (Kind::Topic, topic_name.clone());
            self.tell_catalog(catalog::Command::Delete { kind, name, purge: Some(true) });
        }

        let id = RestoreId { backup: "nightly".into(), once: format!("once-{}", self.dice.below(2)) };
        let origin = Origin(broker::Origin {
            cluster: "former".into(),
            backed_up_at_ms: self.now.0 - self.dice.below(100_000),
            key_folder: "keys".into(),
            ..broker::Origin::default()
        });
        let begin = RestoreChange::Begin(id.clone(), vec![TopicToRestore { saved, origin }]);
        self.try_catalog(("begin restore", catalog::Command::Restore(begin)));
        let hidden = self.catalog.hidden_topic(&topic_name)?;
        let (topic, ids) = (hidden.id, hidden.restoring.as_ref()?.renumbering.clone());
        for (partition, mut first) in rows {
            let second = first.split_off(first.len() / 2);
            for (before, rows) in [(0, first), (1, second)] {
                let import = Import::new(before, Imported { count: before + 1, total: 2 }, rows, &ids);
                let import = Command::Import(import.expect("the rows are a partition's"));
                self.try_partition((topic, partition), ("import", import));
            }
        }
        if !self.dice.one_in(3) {
            let finish = RestoreChange::Finish(id, vec![topic]);
            self.try_catalog(("finish restore", catalog::Command::Restore(finish)));
        }
        self.try_catalog(("cancel restore", catalog::Command::Restore(RestoreChange::Cancel(vec![topic]))));
        Some(())
    }
}

fn key_command(dice: &mut Dice) -> Named<Command> {
    let subjects = [0, 1, 2].map(|subject: u8| Digest::of_subject("", &subject.to_string()));
    let number = dice.below(3) as usize;
    if dice.one_in(3) {
        return (
            "forget keys",
            Command::Keys(TopicId(1), KeyChange::ForgetEach(subjects[number..].to_vec())),
        );
    }
    let id = dice.below(99) as u32;
    let key = DataKey { id, secret: [id as u8; 32], tenant: Some(Digest::of_text("tenant")) };
    ("issue key", Command::Keys(TopicId(1), KeyChange::Issue(vec![(subjects[number], key)])))
}

fn append_command(replica: &Replica, now: Time, dice: &mut Dice) -> Option<Named<Command>> {
    let (config, mut append) = (replica.partition.config()?, append(replica, now, dice)?);
    Some(match dice.below(4) {
        0 => {
            let mut records = RecordSet::default();
            let first = 2 * dice.below(3) as usize;
            (first..first + 4).for_each(|index| records.insert(index));
            (append.producer, append.sequence) = (ProducerId([9; 16]), 8 * dice.below(8));
            append.batch = empty_records(&dice.below(30).to_string(), 4);
            append.conditions.records = Some(records);
            ("append records", Command::Append(append))
        }
        1 => {
            let revised = |id| Some((id, replica.partition.progress(id)?.revision()));
            let subscriptions = config.subscriptions.keys().copied().filter_map(revised).collect();
            let command = AppendAndLease { append, first: replica.partition.end(), subscriptions };
            ("append and lease", Command::AppendAndLease(Box::new(command)))
        }
        _ if config.topic.entity_streams => return None,
        _ => {
            for index in 0..3 {
                let time = now + Duration::from_secs(dice.below(20));
                append.conditions.due.push(Due { index, time, must_wait: !dice.one_in(4) });
            }
            ("append delayed", Command::Append(append))
        }
    })
}

fn delayed_command(replica: &Replica, dice: &mut Dice) -> Option<Named<Command>> {
    let epoch = Epoch(replica.partition.config()?.routes.epoch);
    let slots = Vec::from_iter(slots(replica).into_iter().filter(|_| dice.one_in(2)));
    let (kind, change) = match dice.below(4) {
        0 => ("release", DelayedChange::Release(Release { epoch, here: slots, away: Vec::new() })),
        1 => {
            let away = vec![(PartitionId(1 + dice.below(2) as u32), slots)];
            ("pack parcel", DelayedChange::Release(Release { epoch, here: Vec::new(), away }))
        }
        2 => {
            let (&target, parcel) = dice.pick(replica.partition.delayed().parcels())?;
            ("close parcel", DelayedChange::Close { target, number: parcel.number, taken: !dice.one_in(3) })
        }
        _ => ("cancel delayed", DelayedChange::Cancel { id: dice.below(3), slots }),
    };
    // A partition without delayed messages would only store its empty summary.
    (replica.partition.delayed().count() > 0).then_some((kind, delayed(change)))
}

fn offset_command(replica: &Replica, now: Time, dice: &mut Dice) -> Option<Named<Command>> {
    let declared = dice.pick(&replica.partition.config()?.subscriptions).filter(|_| dice.one_in(2));
    let committer = Committer {
        group: format!("shop/group-{}", dice.below(2)),
        subscription: declared.map(|(id, settings)| (*id, settings.generation)),
        idle_before: now - Duration::from_secs(3600),
    };
    let offset = Offset(replica.partition.end().0.saturating_sub(dice.below(12)));
    let (kind, change) = match dice.below(4) {
        0 => ("touch offset", OffsetChange::Touch),
        1 => ("forget offset", OffsetChange::Forget),
        _ => ("commit offset", OffsetChange::Commit(Committed { offset, metadata: "note".into() })),
    };
    Some((kind, Command::GroupOffset(Box::new((committer, change)))))
}

fn subscription_command(replica: &Replica, now: Time, dice: &mut Dice) -> Option<Named<Command>> {
    let (config, end) = (replica.partition.config()?, replica.partition.end());
    let subscription = dice.pick(config.subscriptions.keys().copied())?;
    let progress = replica.partition.progress(subscription)?;
    let unsettled = progress.unsettled(Offset(0)..end).flat_map(|run| run.start.0..run.end.0);
    let ranges =
        Vec::from_iter(unsettled.take(6).filter(|_| !dice.one_in(3)).map(|at| Offset(at)..Offset(at + 1)));
    let (revision, mut owed) = (progress.revision(), Vec::from_iter(progress.owed().take(4)));
    let earlier = now - Duration::from_secs(dice.below(60));
    Some(match dice.below(14) {
        0 => ("advance horizon", Command::Expire(Expiry::Advance(subscription))),
        1 => {
            let expiry = Expiry::Settle { subscription, revision, ranges, dead_letter: dice.one_in(2) };
            ("settle expired", Command::Expire(expiry))
        }
        2 => {
            let leases = replica.leases.iter().rev().take(6).copied().collect();
            ("expire lease", Command::Settle { subscription, verdict: Verdict::Expire(()), leases })
        }
        3 => ("discard", Command::Discard(Discard { subscription, revision, ranges })),
        4..9 => {
            let miss =
                dice.pick([Miss::Unmatched, Miss::Unmatched, Miss::Former, Miss::TakenOut, Miss::Early])?;
            let ranges = ranges.into_iter().map(|range| (range, miss)).collect();
            ("pass", Command::Pass(Pass { subscription, revision, ranges }))
        }
        9 => {
            let copied = owed.split_off(owed.len() / 2);
            (
                "review kept",
                Command::Kept(KeptChange::Reviewed { subscription, revision, refused: owed, copied }),
            )
        }
        10 => {
            let redrive = Redrive {
                subscription,
                epoch: Epoch(config.routes.epoch),
                source: Redrive::kept_source(config.partition),
                numbers: vec![owed.first()?.0],
                batch: batch(dice),
            };
            ("copy kept", Command::Redrive(redrive))
        }
        11 => ("expire kept", Command::Kept(KeptChange::Expire(earlier))),
        12 => ("shed kept", Command::Kept(KeptChange::Shed(Offset(dice.below(end.0))))),
        _ => ("clean up until", Command::CleanUpUntil(Cutoffs::new(&config.topic, |age| earlier - age))),
    })
}

fn append(replica: &Replica, now: Time, dice: &mut Dice) -> Option<Append> {
    let config = replica.partition.config()?;
    let (producer, epoch) = (ProducerId([dice.below(3) as u8; 16]), Epoch(config.routes.epoch));
    let mut append = Append::checked(producer, now.0 / 500, Some(epoch), batch(dice));
    append.conditions.sealed = config.topic.has_erasure();
    Some(append)
}

/// Equal messages, each a Kafka record with an empty value.
fn empty_records(id: &str, count: usize) -> Batch {
    let attributes =
        [("id", id), ("key", "0"), ("tenant", "0"), ("time", "2027-01-15T08:00:00Z"), (kafka::EMPTY, "true")];
    let attributes =
        attributes.into_iter().fold(AttributesBuilder::default(), |all, (name, value)| all.with(name, value));
    let message = Message::new(attributes.fill_in(), Vec::<u8>::new()).expect("it is valid");
    iter::repeat_n(&message, count).collect()
}

/// The slots of the delayed messages, from the keys of their rows.
fn slots(replica: &Replica) -> Vec<Slot> {
    let mut slots = Vec::new();
    for (table, key, _) in replica.tables.iter() {
        if table == Table::State && key.0.starts_with(b"ym") {
            let (numbers, _) = key.0[2..].as_chunks::<8>();
            let [tenant, due, number] = [0, 1, 2].map(|index: usize| u64::from_be_bytes(numbers[index]));
            slots.push(Slot { tenant: TenantHash(tenant), due: Time(due), number });
        }
    }
    slots
}

/// The rows that a backup takes of the partition.
fn backed_up(replica: &Replica, partition: PartitionId) -> Vec<Row> {
    let segments = Segments(&replica.tables);
    let page = segments.list(partition, &[]).expect("the rows are whole");
    page.segments
        .iter()
        .flat_map(|segment| segments.read(segment).expect("the rows are whole").rows)
        .collect()
}

fn apply(resource: Declared) -> catalog::Command {
    catalog::Command::Apply { resources: vec![resource], away: Vec::new() }
}

fn delayed(change: DelayedChange) -> Command {
    Command::Delayed(Box::new(change))
}
