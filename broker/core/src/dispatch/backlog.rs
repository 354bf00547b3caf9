//! The messages whose turn has not come.
//!
//! Each message waits in its lane: one for each tenant and priority, or one for all where delivery follows
//! the log. At the lane's front the message comes *up*, unless another of its key is up already. Then it
//! moves to that key's list, so that the lane goes on. Only keys that are up take memory of their own.

use std::{cmp::Reverse, collections::BTreeSet, ops::Range};

use millrace_api::Offset;

use super::{
    budget::{Account, Budget},
    line::{Entry, Line, Refilling},
    refill::Refill,
    tenants::{TenantId, Tenants},
};
use crate::hash::HashMap;

/// A tenant and a priority. A tenant's lanes sort in the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId(pub TenantId, pub Reverse<u8>);

/// Two keys of a tenant whose hashes collide are ordered as one key, which keeps each of them in order.
pub type KeyHash = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LineId {
    Lane(LaneId),
    Key(LaneId, KeyHash),
}

impl LineId {
    pub const FIRST: Self = Self::Lane(LaneId(TenantId::SHARED, Reverse(u8::MAX)));
}

/// A message, with all that scheduling knows of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub offset: Offset,
    pub lane: LaneId,
    pub tenant: TenantId,
    pub key: Option<KeyHash>,
    pub size: u8,
    pub fault: u8,
}

#[derive(Debug)]
pub struct Backlog {
    pub tenants: Tenants,
    pub account: Account,
    pub refill: Refill,
    /// The lanes that could not bring a further message up, because too many were up.
    pub held_back: BTreeSet<LaneId>,
    one_lane: bool,
    lanes: HashMap<LaneId, Queue>,
    keys: HashMap<(LaneId, KeyHash), Queue>,
}

/// A line, and how many of the messages that came through it are up.
#[derive(Debug, Default)]
struct Queue {
    line: Line,
    up: u32,
}

impl Backlog {
    pub fn new(budget: &Budget, one_lane: bool) -> Self {
        let (account, (refill, held_back, lanes, keys)) = (Account::new(budget), Default::default());
        Self { tenants: Tenants::new(), account, refill, held_back, one_lane, lanes, keys }
    }

    pub fn lane_of(&self, tenant: TenantId, priority: u8) -> LaneId {
        LaneId(if self.one_lane { TenantId::SHARED } else { tenant }, Reverse(priority))
    }

    pub fn push(&mut self, item: Item) {
        let entry = self.lane_entry(item);
        self.lanes.entry(item.lane).or_default().line.push(entry, &mut self.account);
    }

    /// Adds a run of messages to the lane's end, without keeping any in memory.
    pub fn spill(&mut self, lane: LaneId, run: Range<Offset>) {
        self.lanes.entry(lane).or_default().line.spill(run);
    }

    pub fn is_long(&self, lane: LaneId) -> bool {
        let is_long = |line: &Line| line.spill.is_some() || line.bytes() >= self.account.long_line();
        self.lanes.get(&lane).is_some_and(|lane| is_long(&lane.line))
    }

    /// Whether a new message would come up at once: nothing waits in its lane, and its key has no other message.
    pub fn is_clear_for(&self, lane: LaneId, key: Option<KeyHash>) -> bool {
        self.lanes.get(&lane).is_none_or(|lane| lane.line.is_idle() && self.account.allows_up(lane.up))
            && key.is_none_or(|key| !self.keys.contains_key(&(lane, key)))
    }

    /// Counts a message as up, ahead of any that wait in its lane. It must be the oldest of its key.
    pub fn raise(&mut self, item: Item) {
        self.account.raise();
        self.lanes.entry(item.lane).or_default().up += 1;
        if let Some(key) = item.key {
            self.keys.entry((item.lane, key)).or_default().up += 1;
        }
    }

    /// Moves the lane's first messages to their keys' lists, until one has a free key. That message comes up
    /// if it is `wanted`.
    pub fn next_of_lane(&mut self, id: LaneId, wanted: bool) -> Option<Item> {
        let lane = self.lanes.get_mut(&id)?;
        let is_held_back = wanted && !lane.line.is_idle() && !self.account.allows_up(lane.up);
        if is_held_back {
            self.held_back.insert(id);
        }
        let wanted = wanted && !is_held_back;
        let next = loop {
            let key = |entry: &Entry| entry.tag.filter(|_| !self.one_lane).map(|key| (id, key));
            let blocked = |entry: &Entry| key(entry).is_some_and(|key| self.keys.contains_key(&key));
            let Some(entry) = lane.line.pop_if(|entry| wanted || blocked(entry), &mut self.account) else {
                break None;
            };
            match key(&entry).and_then(|key| self.keys.get_mut(&key)) {
                Some(list) => list.line.push(Entry { tag: None, ..entry }, &mut self.account),
                None => break Some(entry),
            }
        };
        let next = next.map(|entry| self.item(LineId::Lane(id), entry)).inspect(|item| self.raise(*item));
        self.refresh_line(LineId::Lane(id));
        next
    }

    /// Brings up the key's next message, unless one is up already.
    pub fn next_of_key(&mut self, lane: LaneId, key: KeyHash) -> Option<Item> {
        let list = self.keys.get_mut(&(lane, key))?;
        let entry = list.line.pop_if(|_| list.up == 0, &mut self.account);
        let next =
            entry.map(|entry| self.item(LineId::Key(lane, key), entry)).inspect(|item| self.raise(*item));
        self.refresh_line(LineId::Key(lane, key));
        next
    }

    /// Forgets a settled message that was up. Its key and its lane may then bring up their next.
    pub fn finish(&mut self, item: Item) {
        self.tenants.subtract(item.tenant, 1, &mut self.account);
        self.account.finish();
        for id in [LineId::Lane(item.lane)].into_iter().chain(item.key.map(|key| LineId::Key(item.lane, key)))
        {
            if let Some(queue) = self.queue(id) {
                queue.up -= 1;
            }
        }
    }

    /// The lanes in which a message before `offset` may wait.
    pub fn lanes_before(&self, offset: Offset) -> impl Iterator<Item = LaneId> {
        self.lanes.iter().filter(move |(_, lane)| lane.line.reaches_before(offset)).map(|(id, _)| *id)
    }

    pub fn keys_before(&self, offset: Offset) -> impl Iterator<Item = (LaneId, KeyHash)> {
        self.keys.iter().filter(move |(_, list)| list.line.reaches_before(offset)).map(|(id, _)| *id)
    }

    /// Moves the refill from `from` to `end`. Returns false, and does nothing, if the refill is no longer at `from`.
    pub fn advance_refill(&mut self, from: Offset, end: Offset) -> bool {
        let Some(joining) = self.refill.advance(from, end) else { return false };
        for id in joining {
            if let Some(spill) = self.queue(id).and_then(|queue| queue.line.spill.as_mut()) {
                spill.state = Refilling::Now;
            }
        }
        true
    }

    /// Gives a message that the refill has read to the line that spilled it, if that line is being refilled.
    pub fn restore(&mut self, item: Item) {
        let in_lane = (self.lane_entry(item), self.lanes.get_mut(&item.lane));
        let in_list =
            (Entry { tag: None, ..in_lane.0 }, item.key.and_then(|key| self.keys.get_mut(&(item.lane, key))));
        for (entry, queue) in [in_lane, in_list] {
            if let Some(queue) = queue.filter(|queue| queue.line.is_refilling(item.offset)) {
                if !queue.line.refill(entry, &mut self.account) {
                    self.refill.leave();
                }
                return;
            }
        }
    }

    /// Drops the waiting messages before `floor`. Returns every line, since any may have a new front.
    pub fn trim(&mut self, floor: Offset) -> Vec<LineId> {
        let lanes = self.lanes.keys().map(|lane| LineId::Lane(*lane));
        let ids: Vec<_> = self.keys.keys().map(|&(lane, key)| LineId::Key(lane, key)).chain(lanes).collect();
        for &id in &ids {
            let Some(mut line) = self.queue(id).map(|queue| std::mem::take(&mut queue.line)) else {
                continue;
            };
            while let Some(entry) = line.pop_if(|entry| entry.offset < floor, &mut self.account) {
                self.tenants.subtract(self.item(id, entry).tenant, 1, &mut self.account);
            }
            match line.spill.take_if(|spill| spill.last < floor).map(|spill| (spill.state, spill.from)) {
                Some((Refilling::Asked, from)) => self.refill.withdraw(from, id),
                Some((Refilling::Now, _)) => self.refill.leave(),
                Some((Refilling::NotYet, _)) | None => {}
            }
            if let Some(queue) = self.queue(id) {
                queue.line = line;
            }
        }
        ids
    }

    /// Drops a line that is no longer needed, or asks for its refill.
    fn refresh_line(&mut self, id: LineId) {
        let Some(queue) = self.queue(id) else { return };
        match id {
            _ if queue.up > 0 || !queue.line.is_idle() => {
                queue.line.poll_hunger().inspect(|from| self.refill.ask(*from, id));
            }
            LineId::Lane(lane) => drop(self.lanes.remove(&lane)),
            LineId::Key(lane, key) => drop(self.keys.remove(&(lane, key))),
        }
    }

    fn queue(&mut self, id: LineId) -> Option<&mut Queue> {
        match id {
            LineId::Lane(lane) => self.lanes.get_mut(&lane),
            LineId::Key(lane, key) => self.keys.get_mut(&(lane, key)),
        }
    }

    fn lane_entry(&self, Item { offset, tenant, key, size, fault, .. }: Item) -> Entry {
        Entry { offset, size, fault, tag: if self.one_lane { Some(tenant.0.into()) } else { key } }
    }

    fn item(&self, id: LineId, Entry { offset, size, fault, tag }: Entry) -> Item {
        let (lane, tenant, key) = match id {
            LineId::Lane(lane) if self.one_lane => (lane, TenantId(tag.unwrap_or(0) as u32), None),
            LineId::Lane(lane) => (lane, lane.0, tag),
            LineId::Key(lane, key) => (lane, lane.0, Some(key)),
        };
        Item { offset, lane, tenant, key, size, fault }
    }
}
