//! The leader's choice of the due messages to release next.
//!
//! Each *round* gives the next few due lanes equal shares, and the following round goes on behind them. One tenant's
//! flood thus delays another's message by a round or two.
//!
//! A key that has moved may have delayed messages in its former partitions too. Its message here waits while one of those
//! has a message of the tenant that comes first: one that is due sooner, or at the same time and was accepted in an earlier
//! epoch. That order has no cycles, so neither has the waiting.

use std::collections::{BTreeMap, BTreeSet};

use millrace_api::{Epoch, Owner, PartitionId, TenantHash, Time};
use millrace_probes::{Bug, RarePath};

use super::{Delayed, Held, Release, Slot};
use crate::{
    codec,
    history::Lineage,
    partition::{Config, Log},
    tables::StorageError,
};

const LANES: usize = 128;
const MESSAGES: usize = 1024;
/// A round takes no further lane once it has this many bytes. Each lane gets an equal share of them.
const BYTES: u64 = 1 << 20;

/// A lane's place in the order in which lanes fall due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub due: Time,
    pub tenant: TenantHash,
}

/// The due time and the epoch of a lane's first message. The lesser turn is released first.
pub type Turn = (Time, Epoch);

/// The tenants whose turns must be asked for in each other partition.
pub type Questions = BTreeMap<PartitionId, BTreeSet<TenantHash>>;

/// What other partitions have answered: the turn of each tenant that has delayed messages there.
pub type Heads = BTreeMap<PartitionId, BTreeMap<TenantHash, Turn>>;

#[derive(Debug)]
pub struct Round {
    epoch: Epoch,
    own: PartitionId,
    lanes: Vec<Vec<Candidate>>,
    pub bytes: u64,
    /// The lane at which the next round begins. `None` means the first lane.
    pub next: Option<Place>,
}

#[derive(Debug)]
struct Candidate {
    slot: Slot,
    epoch: Epoch,
    target: PartitionId,
    /// The other partitions that had the message's key before the message was accepted.
    formers: Vec<PartitionId>,
}

impl Delayed {
    /// Reads the messages that are due at `now`, in the lanes from `from` on.
    pub fn round(
        &self,
        (from, now): (Option<Place>, Time),
        config: &Config,
        lineage: &Lineage,
        log: Log<'_>,
    ) -> Result<Round, StorageError> {
        let (epoch, own) = (Epoch(config.routes.epoch), config.partition);
        let (mut round, mut places) =
            (Round { epoch, own, lanes: Vec::new(), bytes: 0, next: None }, Vec::new());
        if let Some(start) = from.max(self.first_due.map(|due| Place { due, tenant: TenantHash(0) })) {
            log.visit_lanes(start, |place| {
                places.extend((place.due <= now).then_some(place));
                place.due <= now && places.len() <= LANES
            })?;
        }
        let sharers = places.len().min(LANES);
        for (index, place) in places.into_iter().enumerate() {
            if index == LANES || round.bytes >= BYTES {
                round.next = Some(place);
                break;
            }
            let Some(first) = log.first_of_lane(place.tenant)?.filter(|_| !self.is_waiting(place.tenant))
            else {
                continue;
            };
            let (mut lane, before) = (Vec::new(), round.bytes);
            log.visit_lane(first, |slot, held| {
                let held: Held = codec::decode(held)?;
                let Some(candidate) =
                    self.candidate(slot, &held, config, lineage).filter(|_| slot.due <= now)
                else {
                    return Ok(false);
                };
                lane.push(candidate);
                round.bytes += held.bytes;
                Ok(lane.len() < MESSAGES / sharers && round.bytes - before < BYTES / sharers as u64)
            })?;
            round.lanes.push(lane);
        }
        Ok(round)
    }

    /// `None` while no partition takes the message's key, or an earlier parcel for that partition is still open.
    fn candidate(&self, slot: Slot, held: &Held, config: &Config, lineage: &Lineage) -> Option<Candidate> {
        let owner = config.topic.routed_as(held.attributes());
        let target = config.routes.route_again(owner, config.partition, slot.number)?;
        let formers = formers(held.owner(&config.topic), held.epoch, lineage);
        (!self.parcels.contains_key(&target)).then_some(Candidate {
            slot,
            epoch: held.epoch,
            target,
            formers,
        })
    }
}

impl Round {
    pub fn questions(&self) -> Questions {
        let mut questions = Questions::new();
        for Candidate { slot, formers, .. } in self.lanes.iter().flatten() {
            formers.iter().for_each(|former| _ = questions.entry(*former).or_default().insert(slot.tenant));
        }
        questions
    }

    /// The command that releases each lane's messages, up to the first that must wait for a former partition.
    pub fn release(&self, heads: &Heads) -> Option<Release> {
        let may_go = |Candidate { slot, epoch, formers, .. }: &&Candidate| {
            is_first(slot.tenant, (slot.due, *epoch), formers, heads)
        };
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for candidate in self.lanes.iter().flat_map(|lane| lane.iter().take_while(may_go)) {
            targets.entry(candidate.target).or_default().push(candidate.slot);
        }
        (!targets.is_empty()).then(|| Release {
            epoch: self.epoch,
            here: targets.remove(&self.own).unwrap_or_default(),
            away: targets.into_iter().collect(),
        })
    }
}

/// The other partitions that had the key of a message before `epoch`.
pub fn formers(owner: Owner<'_>, epoch: Epoch, lineage: &Lineage) -> Vec<PartitionId> {
    let mut formers = Vec::new();
    if !lineage.is_empty()
        && !Bug::UnorderedDelays.is_planted()
        && let Some(key) = owner.key_hash()
    {
        lineage.find(Some(TenantHash::of(owner.tenant)), Some(key), epoch, |close| {
            formers.push(close.partition);
            false
        });
    }
    formers
}

/// Whether none of `formers` has a message of the tenant that goes before `turn`. A partition that has not
/// answered counts as having one.
pub fn is_first(tenant: TenantHash, turn: Turn, formers: &[PartitionId], heads: &Heads) -> bool {
    // Equal turns are of different keys. Two partitions can be each other's formers, and must not both wait.
    let is_later = |turns: &BTreeMap<_, Turn>| turns.get(&tenant).is_none_or(|theirs| *theirs >= turn);
    let is_first = formers.iter().all(|former| heads.get(former).is_some_and(is_later));
    if !is_first {
        RarePath::DelayedBehindFormer.reached();
    }
    is_first
}

impl Log<'_> {
    /// The turn of each of `tenants` that has delayed messages. If a lane changes during the read, its turn
    /// errs on the early side.
    pub fn turns(&self, tenants: &BTreeSet<TenantHash>) -> Result<BTreeMap<TenantHash, Turn>, StorageError> {
        let mut turns = BTreeMap::new();
        for &tenant in tenants {
            if let Some(first) = self.first_of_lane(tenant)? {
                let epoch = self.held(&[first])?.pop_first().map(|(_, held)| held.epoch);
                turns.insert(tenant, (first.due, epoch.unwrap_or_default()));
            }
        }
        Ok(turns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_waits_only_for_a_strictly_earlier_turn_or_a_silent_former() {
        let (tenant, former, own) = (TenantHash(1), PartitionId(3), (Time(10), Epoch(2)));
        let beside = |theirs| is_first(tenant, own, &[former], &[(former, [(tenant, theirs)].into())].into());
        assert_eq!([(Time(9), Epoch(2)), (Time(10), Epoch(1)), own].map(beside), [false, false, true]);
        assert!(!is_first(tenant, own, &[former], &Heads::new()));
    }
}
