//! Holding back messages whose key came from another partition, where older messages of the key may be unsettled.
//!
//! Each earlier [`Close`] that took a message's key away is a gate that the message must pass. This partition
//! asks the other which messages it still has from before that Close, and one [`Clearance`] answers for all
//! keys. A key that has been cleared stays so until the subscription seeks.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{Offset, PartitionId, SubscriptionId, TenantHash};
use millrace_probes::{Bug, RarePath};
use serde::{Deserialize, Serialize};

use super::{
    backlog::{Item, KeyHash, LaneId},
    classes::Classes,
};
use crate::{
    history::{Close, Lineage},
    partition::{Generation, Markers},
};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// The pause before the next question, for each entry of an answer, so that asking takes a small share of the time.
const PAUSE_PER_ENTRY: Duration = Duration::from_micros(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub subscription: SubscriptionId,
    pub generation: Generation,
    pub close: Close,
}

/// Which of a partition's messages from before a Close are settled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clearance {
    #[default]
    Nothing,
    /// All are settled but those of these tenants and keys, both sorted. A tenant is named whole for as long
    /// as its lane has messages from before the Close.
    AllBut {
        tenants: Vec<TenantHash>,
        keys: Vec<KeyHash>,
    },
    Everything,
}

/// The gate at which a message waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    close: Close,
    /// The gate is shut to the whole tenant. The message then counts as its lane's ready one, so no more come up.
    fills_lane: bool,
}

impl Hold {
    /// The partition that had the key before.
    pub fn former(self) -> PartitionId {
        self.close.partition
    }
}

#[derive(Debug, Default)]
pub struct Gates {
    lineage: Arc<Lineage>,
    markers: Arc<Markers>,
    gates: BTreeMap<Close, Gate>,
    /// For each lane, how many held messages have `fills_lane`. `filling` is their sum.
    filled: HashMap<LaneId, usize>,
    filling: usize,
}

#[derive(Debug, Default)]
struct Gate {
    clearance: Clearance,
    waiting: BTreeSet<Offset>,
    asking: bool,
    not_before: Option<Instant>,
}

impl Gates {
    /// Takes a new history of routes. Returns the held messages, if the history has changed, to be checked again.
    pub fn configure(&mut self, lineage: &Arc<Lineage>, markers: &Arc<Markers>) -> Vec<Offset> {
        self.markers = markers.clone();
        if Arc::ptr_eq(&std::mem::replace(&mut self.lineage, lineage.clone()), lineage) {
            return Vec::new();
        }
        self.gates.retain(|_, gate| !gate.waiting.is_empty() || gate.asking);
        self.gates.values().flat_map(|gate| &gate.waiting).copied().collect()
    }

    /// Whether no key has come from another partition.
    pub fn are_absent(&self) -> bool {
        self.lineage.is_empty()
    }

    pub fn filling(&self) -> usize {
        self.filling
    }

    pub fn fills(&self, lane: LaneId) -> bool {
        self.filling > 0 && self.filled.contains_key(&lane)
    }

    /// The first gate that is shut to the message. A message that has been `tried` came up ahead of its lane,
    /// and must not keep the lane's older messages from coming up.
    ///
    /// `tenant` is `None` for the record that tenants share, which holds no tenant that `classes` name.
    pub fn check(
        &self,
        (offset, key): (Offset, Option<KeyHash>),
        tenant: Option<TenantHash>,
        tried: bool,
        classes: &Classes,
    ) -> Option<Hold> {
        if self.lineage.is_empty() || Bug::OpenGates.is_planted() {
            return None;
        }
        let is_not_among = |tenants: &[TenantHash]| match tenant {
            Some(tenant) => tenants.binary_search(&tenant).is_err(),
            None => tenants.iter().all(|other| classes.is_named(*other)),
        };
        // `None` if the gate is open, `Some(true)` if shut to the whole tenant, `Some(false)` if only to the key.
        let shut = |close| match (self.gates.get(&close).map(|gate| &gate.clearance), key) {
            (Some(Clearance::Everything), _) => None,
            (Some(Clearance::AllBut { tenants, keys }), Some(key)) if is_not_among(tenants) => {
                keys.binary_search(&key).is_ok().then_some(false)
            }
            _ => Some(true),
        };
        let close =
            self.lineage.find(tenant, key, self.markers.epoch_at(offset), |close| shut(close).is_some())?;
        Some(Hold { close, fills_lane: !tried && shut(close) == Some(true) })
    }

    /// Whether any message waits at the gate. Until one does, the other partition is not asked.
    pub fn is_holding(&self, hold: Hold) -> bool {
        self.gates.get(&hold.close).is_some_and(|gate| !gate.waiting.is_empty())
    }

    pub fn hold(&mut self, item: &Item, hold: Hold) {
        RarePath::HeldAtGate.reached();
        self.gates.entry(hold.close).or_default().waiting.insert(item.offset);
        if hold.fills_lane {
            *self.filled.entry(item.lane).or_default() += 1;
            self.filling += 1;
        }
    }

    pub fn release(&mut self, item: &Item, hold: Hold) {
        self.gates.entry(hold.close).or_default().waiting.remove(&item.offset);
        if hold.fills_lane {
            self.filling -= 1;
            if *self.filled.entry(item.lane).and_modify(|count| *count -= 1).or_default() == 0 {
                self.filled.remove(&item.lane);
            }
        }
    }

    /// The gates to ask about now. Each must get an answer, if only `Nothing`.
    pub fn poll_questions(&mut self, now: Instant) -> impl Iterator<Item = Close> {
        let due = self.gates.iter_mut().filter(move |(_, gate)| gate.wait(now) == Some(Duration::ZERO));
        due.map(|(close, gate)| {
            gate.asking = true;
            *close
        })
    }

    pub fn poll_timeout(&self, now: Instant) -> Option<Duration> {
        self.gates.values().filter_map(|gate| gate.wait(now)).min()
    }

    /// Stores a gate's answer. Returns the messages that wait there, if the answer is new, to be checked again.
    pub fn handle_answer(&mut self, close: Close, clearance: Clearance, now: Instant) -> Vec<Offset> {
        let gate = self.gates.entry(close).or_default();
        let entries = match &clearance {
            Clearance::AllBut { tenants, keys } => tenants.len() + keys.len() + gate.waiting.len(),
            Clearance::Nothing | Clearance::Everything => 0,
        };
        (gate.asking, gate.not_before) =
            (false, Some(now + ASK_AGAIN_AFTER.max(PAUSE_PER_ENTRY * entries as u32)));
        if clearance == Clearance::Nothing
            || clearance == gate.clearance
            || gate.clearance == Clearance::Everything
        {
            return Vec::new();
        }
        gate.clearance = clearance;
        gate.waiting.iter().copied().collect()
    }
}

impl Gate {
    /// How long until the other partition is asked again. `None` while no message waits or a question is out.
    fn wait(&self, now: Instant) -> Option<Duration> {
        let wait = self.not_before.map_or(Duration::ZERO, |time| time.saturating_duration_since(now));
        (!self.asking && !self.waiting.is_empty()).then_some(wait)
    }
}
