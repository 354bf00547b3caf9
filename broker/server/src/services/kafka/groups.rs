//! The catalog's leader as the coordinator of classic groups.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use millrace_api::{
    Caller, ErrorKind, Name, Result, Right,
    proto::{
        admin::Delivery,
        kafka::{
            self as proto, CoordinateRequest, CoordinateResponse, FindSubscriptionsResponse, Identity,
            ListGroupsResponse, Verdict, coordinate_request::Call,
        },
    },
};
use millrace_core::{
    catalog::{Object, Subscription},
    coordinator::Coordinator,
};
use prost::Message;

use super::{KafkaService, check_is_program};

/// Shorter than a client waits for an answer.
const WAIT_FOR_REBALANCE: Duration = Duration::from_secs(3);
/// How often a waiting member looks again, since nothing notifies it when a session or a rebalance times out.
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl KafkaService {
    pub(super) async fn coordinate_group(
        &self,
        caller: &Caller,
        name: &Name,
        request: CoordinateRequest,
    ) -> Result<CoordinateResponse> {
        let (replica, deadline) = (&self.partitions.catalog, Instant::now() + WAIT_FOR_REBALANCE);
        let (mut who, mut call) =
            (request.member.unwrap_or_default(), request.call.unwrap_or(Call::Describe(true)));
        let catalog = replica.current();
        let subscriptions = Vec::from_iter(catalog.subscriptions_of_kafka_group(name));
        if call != Call::Describe(true) {
            check_is_program(caller, "take part in a group")?;
            for subscription in &subscriptions {
                self.access.authorize(caller, Right::Consume, Object::Subscription(subscription.id)).await?;
            }
        }
        match call {
            Call::Join(_) | Call::CheckCommit(_) => {
                subscriptions.iter().try_for_each(|one| self.check_takes_kafka(one))?
            }
            Call::Delete(_) if !subscriptions.is_empty() => {
                return Err(ErrorKind::Conflict
                    .because(format!("the subscription {} declares the group", subscriptions[0].name)));
            }
            _ => {}
        }
        if let Some(halted) =
            subscriptions.iter().find(|one| one.config.paused && matches!(call, Call::Join(_)))
        {
            return Err(ErrorKind::Unavailable.because(format!("the subscription {} is paused", halted.name)));
        }
        loop {
            // A member that waits must not bring back the fence from before a seek.
            let (rebalanced, catalog) = (self.rebalanced.notified(), replica.current());
            let subscriptions = Vec::from_iter(catalog.subscriptions_of_kafka_group(name));
            let is_first = !matches!(call, Call::AwaitJoin(_));
            let outcome = replica.with_coordinator(|coordinator| {
                let turn = Turn {
                    name,
                    who: &mut who,
                    generation: request.generation,
                    fence: fence(&subscriptions),
                    now: Instant::now(),
                };
                turn.take(coordinator, &mut call)
            })?;
            let is_waiting = outcome == Err(Verdict::Waiting);
            if matches!(call, Call::AwaitJoin(_) | Call::Sync(_) | Call::Leave(_))
                && (!is_waiting || (is_first && !matches!(call, Call::Sync(_))))
            {
                self.rebalanced.notify_waiters();
            }
            if !is_waiting || Instant::now() >= deadline {
                let mut response = outcome.unwrap_or_else(|verdict| CoordinateResponse {
                    verdict: verdict.into(),
                    ..Default::default()
                });
                match (&call, &mut response.group) {
                    (Call::CheckCommit(_), _) => {
                        response.seeks =
                            subscriptions.iter().map(|one| (one.topic.0, one.generation.0)).collect()
                    }
                    (Call::Describe(_), group @ None) => {
                        *group = Some(idle(name, subscriptions.first().copied()))
                    }
                    _ => {}
                }
                return Ok(response);
            }
            let _ = tokio::time::timeout(LOOK_EVERY, rebalanced).await;
        }
    }

    pub(super) async fn subscriptions(&self, group: &Name) -> Result<FindSubscriptionsResponse> {
        let replica = &self.partitions.catalog;
        if replica.current().subscriptions_of_kafka_group(group).next().is_none() {
            replica.sync().await?;
        }
        let describe = |one: &Arc<Subscription>| proto::Subscription {
            name: one.name.name.clone(),
            topic: one.topic.0,
            delivery: one.config.delivery,
            ack_deadline_ms: one.config.ack_deadline_ms,
        };
        Ok(FindSubscriptionsResponse {
            subscriptions: replica.current().subscriptions_of_kafka_group(group).map(describe).collect(),
        })
    }

    /// The groups that the coordinator knows, and those that subscriptions declare.
    pub(super) fn groups(&self, namespace: &str) -> Result<ListGroupsResponse> {
        let (replica, mut groups) = (&self.partitions.catalog, BTreeMap::new());
        for one in replica
            .current()
            .subscriptions_in(namespace)
            .filter(|one| one.config.delivery() != Delivery::Exclusive)
        {
            let name =
                Name { namespace: namespace.into(), name: one.config.kafka_group_of(&one.name).into() };
            groups.insert(name.name.clone(), idle(&name, Some(one)));
        }
        replica.with_coordinator(|coordinator| {
            for name in Vec::from_iter(coordinator.names(namespace).cloned()) {
                let described = coordinator.get(&name, Instant::now()).map(|group| group.describe(false));
                groups.extend(
                    described.map(|group| (name.name.clone(), proto::Group { id: name.name, ..group })),
                );
            }
        })?;
        Ok(ListGroupsResponse { groups: groups.into_values().collect() })
    }

    fn check_takes_kafka(&self, subscription: &Subscription) -> Result<()> {
        check_classic(subscription)?;
        match self.partitions.catalog.has_members(subscription.id)? {
            true => Err(ErrorKind::Conflict.because(format!(
                "the subscription {} has members that do not speak Kafka's protocol",
                subscription.name
            ))),
            false => Ok(()),
        }
    }
}

/// Fails unless a classic group can stand for the subscription.
pub(super) fn check_classic(Subscription { name, config, .. }: &Subscription) -> Result<()> {
    let cause = match config.delivery() {
        Delivery::Partitioned if config.has_filter() => "has a filter, which only a share group can follow",
        Delivery::Partitioned => return Ok(()),
        _ => "is not Partitioned, as that of a classic Kafka group must be",
    };
    Err(ErrorKind::Conflict.because(format!("the subscription {name} {cause}")))
}

/// One try of one member's call.
struct Turn<'a> {
    name: &'a Name,
    who: &'a mut Identity,
    generation: i32,
    fence: u64,
    now: Instant,
}

impl Turn<'_> {
    /// A `join` that is taken becomes an `await_join`.
    fn take(self, coordinator: &mut Coordinator, call: &mut Call) -> Result<CoordinateResponse, Verdict> {
        let (Self { name, who, generation, fence, now }, mut response) =
            (self, CoordinateResponse::default());
        let group = match call {
            Call::Join(join) => coordinator.get_with_room(name, join.encoded_len(), now)?,
            Call::Sync(sync) if !sync.assignments.is_empty() => {
                coordinator.get_with_room(name, sync.encoded_len(), now)?
            }
            // A group that only commits is listed too.
            Call::CheckCommit(_) if generation < 0 && coordinator.get(name, now).is_none() => {
                coordinator.get_with_room(name, 0, now)?
            }
            Call::Describe(_) | Call::Delete(_) if coordinator.get(name, now).is_none() => {
                return Ok(response);
            }
            _ => coordinator.get(name, now).ok_or(Verdict::UnknownMemberId)?,
        };
        group.fence(fence, now);
        if let Call::Join(join) = call {
            // Copies, so that the group does not keep the connection's buffer.
            join.protocols
                .iter_mut()
                .for_each(|protocol| protocol.metadata = Bytes::copy_from_slice(&protocol.metadata));
            who.id = group.join(who, std::mem::take(join), now)?;
            *call = Call::AwaitJoin(true);
        }
        match call {
            Call::Join(_) | Call::AwaitJoin(_) => response.group = Some(group.await_join(who, now)?),
            Call::Sync(sync) => {
                response.assignment = group.sync(who, generation, &sync.assignments, now)?;
                response.group = Some(group.describe(false));
            }
            Call::Heartbeat(_) => group.heartbeat(who, generation, now)?,
            Call::Leave(_) => group.leave(who, now)?,
            Call::CheckCommit(_) => group.check_commit(who, generation, now)?,
            Call::Describe(_) => response.group = Some(group.describe(true)),
            Call::Delete(_) => {
                group.empty_for(now).ok_or(Verdict::NonEmptyGroup)?;
                response.group = Some(group.describe(false));
                coordinator.remove(name);
            }
        }
        Ok(response)
    }
}

/// Changes whenever the members must let go of their positions.
fn fence(subscriptions: &[&Arc<Subscription>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    // A seek counts from when it is asked for, so that its completion fences nobody a second time.
    subscriptions.iter().for_each(|one| {
        (one.id, one.generation.0 + one.seeks.len() as u64, one.config.paused, one.config.has_filter())
            .hash(&mut hasher)
    });
    hasher.finish()
}

/// A group that the coordinator does not know.
fn idle(name: &Name, declared: Option<&Arc<Subscription>>) -> proto::Group {
    let is_shared = declared.is_some_and(|one| !one.config.delivery().follows_log());
    let (state, protocol_type) = match declared {
        None => ("Dead", ""),
        Some(_) => ("Empty", if is_shared { "share" } else { "consumer" }),
    };
    proto::Group {
        id: name.name.clone(),
        state: state.into(),
        protocol_type: protocol_type.into(),
        is_shared,
        ..Default::default()
    }
}
