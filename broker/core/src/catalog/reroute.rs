//! Changing a topic's routes, with order kept. A topic has one change under way at a time.
//!
//! ```text
//!  Prepare ─▶ Close ─▶ Open
//! ```
//!
//! *Prepare* creates the new partitions, and a newer configuration may still cancel it. *Close* has the
//! partitions that lose keys refuse them. Only once all of those have committed that does *Open* have
//! others accept them. Close and Open each begin an epoch. No message is copied.

use std::collections::{BTreeMap, BTreeSet};

use millrace_api::{
    Epoch, Error, ErrorKind, Format, PartitionId, Result, TenantHash, Time, TopicId, limits,
    proto::broker::Routes,
};
use millrace_probes::Bug;

use super::{
    Catalog, Home, Phase, Placement, Placer, Stage, Topic,
    layout::{self, Layout},
    records::Prepared,
};
use crate::{history::Handover, partition::Step};

/// How far a change of routes has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The change cannot begin, for this reason.
    Blocked(Error),
    /// Like `Closing`, holds the partitions that must take the topic's step before the change goes on.
    Preparing(BTreeSet<PartitionId>),
    Closing(BTreeSet<PartitionId>),
}

impl Progress {
    pub fn awaited(self) -> Option<BTreeSet<PartitionId>> {
        match self {
            Self::Blocked(_) => None,
            Self::Preparing(partitions) | Self::Closing(partitions) => Some(partitions),
        }
    }
}

impl Catalog {
    /// How far the topic's change of routes has come. `None` if the routes are what the configuration asks for.
    pub fn change(&self, topic: &Topic) -> Option<Progress> {
        topic.change_under_way().or_else(|| {
            let unmet = topic.unmet.then(|| Layout::wanted(&topic.config))?;
            self.check_layout(topic, &unmet).err().map(Progress::Blocked)
        })
    }

    /// Gives a new topic its first routes. Its tiers follow later if one of their pools is not there.
    pub(super) fn found(&mut self, id: TopicId, placer: &mut Placer<'_>) {
        let Some(topic) = self.topic_by_id(id).cloned() else { return };
        let wanted =
            Some(Layout::wanted(&topic.config)).filter(|wanted| self.check_layout(&topic, wanted).is_ok());
        let unmet = wanted.is_none();
        let routes =
            self.lay_out(&topic, wanted.unwrap_or_else(|| Layout::shared_only(&topic.config)), placer);
        if let Some(topic) = self.topic_mut(id) {
            (topic.routes, topic.step, topic.unmet) = (Routes { epoch: 1, ..routes }, Step(1), unmet);
            topic.partitions.iter_mut().for_each(|placement| placement.stage = Stage::Open);
        }
    }

    /// Brings the topic's placements in line with a new configuration, and begins a change of routes if it needs one.
    pub(super) fn reconsider(&mut self, id: TopicId, placer: &mut Placer<'_>) {
        let Some(mut topic) = self.topic_by_id(id).map(|topic| Topic::clone(topic)) else { return };
        // A prepared change is cancelled, except under `partitioner: Client`, whose partition ids must have no holes.
        if !topic.config.client_partitioner && topic.prepared.take().is_some() {
            topic.partitions.retain(|placement| placement.stage != Stage::Prepared);
        }
        for placement in &mut topic.partitions {
            let declared = placement
                .home
                .tier
                .as_ref()
                .map_or(Some(&*topic.config.pool), |tier| topic.config.pool_of(tier));
            declared.inspect(|pool| placement.pool = (*pool).to_owned());
            placement.factor = self.factor(&topic.config, &placement.pool, placement.factor);
        }

        topic.unmet =
            Layout::wanted(&topic.config) != Layout::of(topic.next_routes().unwrap_or(&topic.routes));
        self.topics.insert(topic.name.clone(), topic.into());
        self.prepare(id, placer);
    }

    /// Begins the changes that were waiting for brokers.
    pub(super) fn prepare_all(&mut self, placer: &mut Placer<'_>) {
        let ids: Vec<_> = self.topics.values().map(|topic| topic.id).collect();
        ids.into_iter().for_each(|id| self.prepare(id, placer));
    }

    /// Begins a change, if one is needed and none is under way.
    pub(super) fn prepare(&mut self, id: TopicId, placer: &mut Placer<'_>) {
        let idle = self.topic_by_id(id).filter(|topic| topic.unmet && !topic.is_changing());
        let Some(topic) = idle.cloned() else { return };
        let wanted = Layout::wanted(&topic.config);
        if self.check_layout(&topic, &wanted).is_ok() {
            let routes = self.lay_out(&topic, wanted, placer);
            if let Some(topic) = self.topic_mut(id) {
                (topic.prepared, topic.unmet) = (Some(Prepared(routes)), false);
            }
            self.take_step(id);
        }
    }

    /// Moves a change of routes from Prepare to Close, or from Close to Open.
    pub(super) fn advance(&mut self, id: TopicId, step: Step, now: Time, placer: &mut Placer<'_>) {
        let notes_time = self.format >= Format::V2;
        let Some(topic) = self.topic_mut(id).filter(|topic| topic.step == step) else { return };
        let epoch = topic.routes.epoch + 1;
        if let Some(Prepared(next)) = topic.prepared.take() {
            let begun = topic
                .partitions
                .iter_mut()
                .filter(|p| (p.stage, p.phase) == (Stage::Prepared, Phase::Founding));
            begun.for_each(|placement| placement.phase = Phase::Settled);
            (topic.routes.epoch, topic.routes.next) = (epoch, Some(next.into()));
        } else if let Some(next) = topic.routes.next.take() {
            topic.history.extend(handovers(&topic.routes, &next, now));
            topic.routes = Routes { epoch, ..*next };
            let open: BTreeSet<_> = topic.routes.partitions().collect();
            for placement in &mut topic.partitions {
                placement.stage = match placement.stage {
                    _ if open.contains(&placement.id) => Stage::Open,
                    Stage::Sealed(since) => Stage::Sealed(since),
                    Stage::Open | Stage::Prepared => Stage::Sealed(now),
                };
            }
        } else {
            return;
        }
        topic.rerouted_at = notes_time.then_some(now);
        self.take_step(id);
        self.prepare(id, placer);
    }

    pub(super) fn check_layout(&self, topic: &Topic, wanted: &Layout) -> Result<()> {
        if topic.partitions.len() + topic.missing(wanted) > limits::PARTITIONS {
            return Err(ErrorKind::Conflict.because(format!(
                "with those that are sealed, the topic would have more than {} partitions: a retention empties sealed ones",
                limits::PARTITIONS
            )));
        }
        if topic.history.is_full() {
            return Err(ErrorKind::Conflict.because(
                "the topic remembers too many changes of routes: a retention lets it forget the oldest",
            ));
        }
        let pools: BTreeSet<_> = wanted.sizes.keys().map(|home| topic.pool_of(home)).collect();
        pools.into_iter().try_for_each(|pool| {
            self.check_room(pool, &topic.name.namespace, self.factor(&topic.config, pool, 0))
        })
    }

    /// The routes for `wanted`. Each set keeps its open partitions, then reopens its sealed ones, and only
    /// then gets new ones.
    fn lay_out(&mut self, topic: &Topic, wanted: Layout, placer: &mut Placer<'_>) -> Routes {
        let (current, mut next_id) = (layout::sets(&topic.routes), topic.next_partition);
        let (mut sets, mut new) = (BTreeMap::new(), Vec::new());
        for (home, &size) in &wanted.sizes {
            let sealed =
                topic.partitions.iter().filter(|p| p.home == *home && matches!(p.stage, Stage::Sealed(_)));
            let open = current.get(home).copied().unwrap_or_default().iter().copied();
            let mut set: Vec<_> = open.chain(sealed.map(|placement| placement.id.0)).take(size).collect();
            while set.len() < size {
                set.push(next_id.0);
                new.push((next_id, home.clone(), topic.pool_of(home).to_owned()));
                next_id.0 += 1;
            }
            sets.insert(home.clone(), set);
        }
        let placements = self.place(topic, new, placer);
        if let Some(topic) = self.topic_mut(topic.id) {
            topic.partitions.extend(placements);
            topic.next_partition = next_id;
        }
        Routes { by_client: topic.config.client_partitioner, ..wanted.into_routes(sets) }
    }
}

impl Topic {
    pub fn is_changing(&self) -> bool {
        self.next_routes().is_some()
    }

    /// The routes that the change under way leads to.
    pub(super) fn next_routes(&self) -> Option<&Routes> {
        self.routes.next.as_deref().or(self.prepared.as_ref().map(|prepared| &prepared.0))
    }

    /// The change of routes that has begun, if any. Prepare waits for every partition that the change
    /// concerns, so that one which is down cannot leave keys without a partition.
    pub fn change_under_way(&self) -> Option<Progress> {
        let next = self.next_routes()?;
        let handovers = handovers(&self.routes, next, Time::default());
        let losers = handovers.iter().flat_map(|handover| handover.closed.iter().copied());
        if self.prepared.is_none() {
            return Some(Progress::Closing(losers.filter(|_| !Bug::OpenBeforeClose.is_planted()).collect()));
        }
        let before: BTreeSet<_> = self.routes.partitions().collect();
        let opened = next.partitions().filter(|partition| !before.contains(partition));
        let moved = self
            .routes
            .tenants
            .keys()
            .chain(next.tenants.keys())
            .filter(|t| self.routes.set_of(t) != next.set_of(t));
        let gainers = moved.flat_map(|tenant| next.set_of(tenant)).copied().map(PartitionId);
        Some(Progress::Preparing(losers.chain(opened).chain(gainers).collect()))
    }

    /// Over how many partitions a tenant of `placement` is likely to have its backlog spread.
    pub(super) fn siblings(&self, placement: &Placement) -> u32 {
        let alike = self.in_use().filter(|other| other.home == placement.home);
        alike.filter(|other| other.stage == Stage::Open || placement.stage != Stage::Open).count().max(1)
            as u32
    }

    pub(super) fn pool_of(&self, home: &Home) -> &str {
        home.tier.as_ref().and_then(|tier| self.config.pool_of(tier)).unwrap_or(&self.config.pool)
    }

    /// How many partitions would have to be created for `wanted`.
    fn missing(&self, wanted: &Layout) -> usize {
        let mut sizes = wanted.sizes.clone();
        for placement in &self.partitions {
            sizes.get_mut(&placement.home).into_iter().for_each(|size| *size = size.saturating_sub(1));
        }
        sizes.values().sum()
    }
}

/// Which keys leave which partitions. Tenants that change sets come first.
fn handovers(before: &Routes, after: &Routes, opened: Time) -> Vec<Handover> {
    if before.by_client {
        return Vec::new();
    }
    let (epoch, ids) = (Epoch(before.epoch), |set: &[u32]| set.iter().copied().map(PartitionId).collect());
    let (old_sets, new_sets) = (layout::sets(before), layout::sets(after));
    let mut leaving = BTreeMap::<_, BTreeSet<_>>::new();
    for tenant in before.tenants.keys().chain(after.tenants.keys()) {
        let home = layout::home_of(before, tenant);
        if home != layout::home_of(after, tenant) {
            leaving.entry(home).or_default().insert(TenantHash::of(tenant));
        }
    }
    let left = leaving.into_iter().map(|(home, tenants)| {
        let from = old_sets[&home];
        Handover { epoch, opened, tenants, home, from: from.to_vec(), closed: ids(from), size: 0 }
    });
    let resized = old_sets.iter().filter_map(|(home, from)| {
        let size = new_sets.get(home).map(|to| to.len()).filter(|size| *size != from.len())?;
        // Jump hash moves keys only into the partitions that are added, or out of those that are taken away.
        let closed = ids(from.get(size..).unwrap_or(from));
        Some(Handover {
            epoch,
            opened,
            tenants: BTreeSet::new(),
            home: home.clone(),
            from: from.to_vec(),
            closed,
            size,
        })
    });
    left.chain(resized).collect()
}
