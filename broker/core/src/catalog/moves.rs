//! Giving a partition its replicas, and changing them.
//!
//! A move only records the goal. The partition's leader changes the group's members, and then reports back.
//! Until then, every replica that the group may still count on stays on its node.

use std::{collections::BTreeSet, sync::Arc};

use millrace_api::{Offset, PartitionId, Time, TopicId};

use super::{
    Catalog, Home, Move, NodeId, NodeState, Phase, Placement, PlacementVersion, Recovery, Replica, ReplicaId,
    Stage, Topic,
    placement::Spread,
    placer::{Choice, Placer},
};

/// More ids and steps than a lost catalog can have given out beyond its best survivor's copy.
pub(super) const LEAP: u64 = 1 << 24;

impl Catalog {
    /// Places new partitions, each on as many nodes of its pool as there are, up to its factor.
    pub(super) fn place(
        &mut self,
        topic: &Topic,
        wanted: Vec<(PartitionId, Home, String)>,
        placer: &mut Placer<'_>,
    ) -> Vec<Placement> {
        let mut spread = Spread::new(self);
        let choose = |(id, home, pool): (_, _, String)| {
            (id, home, placer.choose(self, &mut spread, topic, id, &pool), pool)
        };
        let chosen: Vec<_> = wanted.into_iter().map(choose).collect();
        let placement = |(id, home, Choice { factor, nodes }, pool)| Placement {
            id,
            home,
            stage: Stage::Prepared,
            pool,
            factor,
            replicas: nodes.into_iter().map(|node| self.new_replica(node)).collect(),
            leaving: Vec::new(),
            version: PlacementVersion(self.issue_id()),
            phase: Phase::Founding,
            first_offset: Offset(0),
        };
        chosen.into_iter().map(placement).collect()
    }

    pub(super) fn begin_move(&mut self, planned: &Move) {
        let current =
            self.placement(planned.topic, planned.partition).filter(|now| now.version == planned.version);
        let Some(current) = current.cloned() else { return };
        if planned.nodes.is_empty() || !planned.nodes.iter().all(|node| self.nodes.contains_key(node)) {
            return;
        }
        let replica = |node: &NodeId| current.on(*node).unwrap_or_else(|| self.new_replica(*node));
        let replicas: Vec<_> = planned.nodes.iter().map(replica).collect();
        let leaving = current.all().filter(|replica| !replicas.contains(replica)).collect();
        let topic = self.topic_by_id(planned.topic);
        let factor =
            topic.map_or(current.factor, |topic| self.factor(&topic.config, &current.pool, current.factor));
        let next = Placement {
            replicas,
            leaving,
            factor,
            version: PlacementVersion(self.issue_id()),
            phase: Phase::Moving,
            ..current
        };
        self.set_placement(planned.topic, next);
    }

    pub(super) fn end_move(&mut self, topic: TopicId, partition: PartitionId, version: PlacementVersion) {
        if let Some(current) = self.placement(topic, partition).filter(|now| now.version == version).cloned()
        {
            self.set_placement(topic, Placement { leaving: Vec::new(), phase: Phase::Settled, ..current });
        }
    }

    pub(super) fn recover(&mut self, recovery: &Recovery, now: Time, placer: &mut Placer<'_>) {
        let lost: BTreeSet<_> = recovery.lost.iter().collect();
        for node in self.nodes.values_mut().filter(|node| lost.contains(&node.id)) {
            Arc::make_mut(node).state = NodeState::Lost;
        }
        if recovery.catalog {
            // Clients and partitions may know of ids and steps that this copy of the catalog has never seen.
            // If the copy is empty, only the time is sure to be beyond them.
            self.last_id = if self.topics.is_empty() { now.0.max(self.last_id) } else { self.last_id } + LEAP;
            for topic in self.topics.values_mut().map(Arc::make_mut) {
                topic.step.0 += LEAP;
                topic.routes.epoch += LEAP;
            }
        }
        for &(topic, partition, survivor) in &recovery.partitions {
            let Some((owner, current)) =
                self.topic_by_id(topic).cloned().zip(self.placement(topic, partition).cloned())
            else {
                continue;
            };
            let next = match survivor {
                Some(survivor) => {
                    let others =
                        current.replicas.iter().filter(|r| **r != survivor && !lost.contains(&r.node));
                    let replicas: Vec<_> = [survivor].iter().chain(others).copied().collect();
                    let leaving = current.all().filter(|replica| !replicas.contains(replica)).collect();
                    Placement {
                        replicas,
                        leaving,
                        version: PlacementVersion(self.issue_id()),
                        phase: Phase::Moving,
                        ..current
                    }
                }
                // The new log begins beyond any offset of the lost one, so that no old receipt or cursor fits
                // a new message.
                None => {
                    let wanted =
                        (partition, current.home.clone(), self.pool_for(&owner, &current).to_owned());
                    let fresh = self.place(&owner, vec![wanted], placer).remove(0);
                    Placement { first_offset: Offset(now.0 << 10), stage: current.stage, ..fresh }
                }
            };
            if !next.replicas.is_empty() {
                self.set_placement(topic, next);
                self.take_step(topic);
            }
        }
    }

    fn new_replica(&mut self, node: NodeId) -> Replica {
        Replica { id: ReplicaId(self.issue_id()), node }
    }

    fn set_placement(&mut self, topic: TopicId, placement: Placement) {
        let partitions = self.topic_mut(topic).into_iter().flat_map(|topic| &mut topic.partitions);
        if let Some(place) = partitions.into_iter().find(|place| place.id == placement.id) {
            *place = placement;
        }
    }
}
