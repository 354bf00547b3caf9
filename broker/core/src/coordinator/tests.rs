use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use bytes::Bytes;
use millrace_api::{
    Name,
    proto::kafka::{Identity, Join, Protocol, Verdict},
};

use super::{Coordinator, Group};

const TICK: Duration = Duration::from_millis(100);

/// A consumer, as Kafka's clients behave.
#[derive(Default)]
struct Consumer {
    who: Identity,
    step: Step,
    generation: i32,
    /// Who the leader of its generation says are the members.
    assignment: Option<Bytes>,
}

#[derive(Default)]
enum Step {
    #[default]
    Join,
    AwaitJoin,
    Sync(BTreeMap<String, Bytes>),
    Heartbeat,
}

fn request(new_id: String) -> Join {
    let protocols = vec![Protocol { name: "range".into(), metadata: Bytes::new() }];
    let (session_timeout_ms, rebalance_timeout_ms, confirms_id) = (6000, 10_000, true);
    Join {
        protocol_type: "consumer".into(),
        protocols,
        session_timeout_ms,
        rebalance_timeout_ms,
        new_id,
        confirms_id,
        ..Join::default()
    }
}

impl Consumer {
    fn new(instance: Option<String>) -> Self {
        Self { who: Identity { id: String::new(), instance }, ..Self::default() }
    }

    fn act(&mut self, group: &mut Group, new_id: String, now: Instant) {
        let outcome = match &self.step {
            Step::Join => group
                .join(&self.who, request(new_id.clone()), now)
                .map(|id| (self.who.id, self.step) = (id, Step::AwaitJoin)),
            Step::AwaitJoin => group.await_join(&self.who, now).map(|joined| {
                let ids =
                    Vec::from_iter(joined.members.into_iter().map(|member| member.identity.unwrap().id));
                assert_eq!(joined.leader == self.who.id, !ids.is_empty());
                let assignments = ids
                    .iter()
                    .map(|id| (id.clone(), Bytes::from(format!("{} {}", joined.generation, ids.len()))));
                (self.generation, self.step) = (joined.generation, Step::Sync(assignments.collect()));
            }),
            Step::Sync(assignments) => {
                group.sync(&self.who, self.generation, assignments, now).map(|assignment| {
                    assert!(
                        assignment.starts_with(format!("{} ", self.generation).as_bytes()),
                        "{assignment:?}"
                    );
                    (self.assignment, self.step) = (Some(assignment), Step::Heartbeat);
                })
            }
            Step::Heartbeat => group.heartbeat(&self.who, self.generation, now),
        };
        match outcome {
            Ok(()) | Err(Verdict::Waiting) => return,
            Err(Verdict::MemberIdRequired) => self.who.id = new_id,
            Err(Verdict::UnknownMemberId) => self.who.id.clear(),
            Err(Verdict::RebalanceInProgress | Verdict::IllegalGeneration) => {}
            Err(other) => panic!("{other:?}"),
        }
        (self.step, self.assignment) = (Step::Join, None);
    }
}

struct World {
    coordinator: Coordinator,
    consumers: Vec<Consumer>,
    now: Instant,
    ids: u64,
}

impl World {
    fn new(consumers: impl IntoIterator<Item = Consumer>) -> Self {
        let now = Instant::now();
        Self {
            coordinator: Coordinator::new(now, false),
            consumers: consumers.into_iter().collect(),
            now,
            ids: 0,
        }
    }

    fn group(&mut self) -> &mut Group {
        self.coordinator.get_with_room(&Name::default(), 0, self.now).unwrap()
    }

    fn act(&mut self, index: usize) {
        self.ids += 1;
        let group = self.coordinator.get_with_room(&Name::default(), 0, self.now).unwrap();
        self.consumers[index].act(group, self.ids.to_string(), self.now);
    }

    fn run(&mut self, time: Duration) {
        for _ in 0..time.div_duration_f64(TICK) as u32 {
            self.now += TICK;
            (0..self.consumers.len()).for_each(|index| self.act(index));
        }
    }

    /// The consumers that may commit.
    fn committers(&mut self) -> Vec<(i32, Option<Bytes>)> {
        let group = self.coordinator.get_with_room(&Name::default(), 0, self.now).unwrap();
        let may_commit = self
            .consumers
            .iter()
            .filter(|one| group.check_commit(&one.who, one.generation, self.now).is_ok());
        may_commit.map(|one| (one.generation, one.assignment.clone())).collect()
    }
}

#[test]
fn only_one_generation_may_commit_and_the_group_settles_once_its_members_do() {
    for seed in 0..200 {
        let (mut world, mut random) = (World::new([]), fastrand::Rng::with_seed(seed));
        for step in 0..300 {
            let index = random.usize(..world.consumers.len().max(1));
            match random.u8(..40) {
                _ if world.consumers.is_empty() => world.consumers.push(Consumer::new(None)),
                0 | 1 => world.consumers.push(Consumer::new(random.bool().then(|| step.to_string()))),
                2 => drop(world.consumers.swap_remove(index)),
                3 => {
                    let (gone, now) = (world.consumers.swap_remove(index), world.now);
                    let _ = world.group().leave(&gone.who, now);
                }
                4 => world.consumers[index] = Consumer::new(world.consumers[index].who.instance.take()),
                5 if random.u8(..4) == 0 => world.coordinator = Coordinator::new(world.now, true),
                6..10 => world.now += TICK * random.u32(..30),
                _ => world.act(index),
            }
            let generations =
                BTreeSet::from_iter(world.committers().into_iter().map(|(generation, _)| generation));
            assert!(generations.len() <= 1, "seed {seed}");
        }
        world.run(Duration::from_secs(30));
        let (count, committers) = (world.consumers.len(), world.committers());
        let is_whole = |(generation, assignment): &(i32, Option<Bytes>)| {
            *assignment == Some(format!("{generation} {count}").into())
        };
        assert!(committers.len() == count && committers.iter().all(is_whole), "seed {seed}: {committers:?}");
    }
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_former_self() {
    let mut world = World::new(["a", "b"].map(|instance| Consumer::new(Some(instance.into()))));
    world.run(Duration::from_secs(2));
    let before = world.committers();
    let former = std::mem::replace(&mut world.consumers[0], Consumer::new(Some("a".into())));
    world.run(Duration::from_secs(2));
    assert_eq!((before.len(), world.committers()), (2, before));
    let now = world.now;
    assert_eq!(world.group().heartbeat(&former.who, former.generation, now), Err(Verdict::FencedInstanceId));
}

#[test]
fn a_fence_ends_every_members_right_to_commit() {
    let mut world = World::new([Consumer::new(None)]);
    world.run(Duration::from_secs(2));
    let now = world.now;
    assert_eq!(world.group().check_commit(&Identity::default(), -1, now), Err(Verdict::UnknownMemberId));
    world.group().fence(1, now);
    assert_eq!(world.committers(), []);
    // aiokafka forgets its id, and commits once more.
    assert_eq!(world.group().check_commit(&Identity::default(), -1, now), Err(Verdict::UnknownMemberId));
    assert_eq!(world.group().check_commit(&Identity::default(), -1, now + Duration::from_secs(3600)), Ok(()));
}

#[test]
fn one_namespace_cannot_take_all_of_the_coordinators_memory() {
    let (now, name) = (Instant::now(), |namespace: &str, id: usize| Name {
        namespace: namespace.into(),
        name: id.to_string(),
    });
    let mut coordinator = Coordinator::new(now, false);
    let large = Join { client_id: "x".repeat(1 << 20), confirms_id: false, ..request("id".into()) };
    let mut join =
        |name| coordinator.get_with_room(&name, 1 << 20, now)?.join(&Identity::default(), large.clone(), now);
    assert_eq!((0..32).find_map(|id| join(name("greedy", id)).err()), Some(Verdict::GroupMaxSizeReached));
    assert!(join(name("other", 0)).is_ok());
}
