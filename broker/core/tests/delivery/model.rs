//! What the promises say of one subscription, as a list that is searched from its start.

use std::time::Duration;

use millrace_api::{Offset, Time, proto::admin::Delivery};
use millrace_core::partition::{Grant, Lease, Verdict};

use crate::leader::{MAX_ATTEMPTS, SubscriptionSettings};

#[derive(Clone, Copy, Debug)]
pub struct Sent {
    pub tenant: u8,
    pub key: Option<u8>,
    pub priority: u8,
    pub matches: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Due(Time),
    Out { recalled: bool },
    Settled,
}

#[derive(Debug)]
pub struct Entry {
    pub sent: Sent,
    pub state: State,
    handouts: u32,
    failures: u32,
    given_up: bool,
    skipped: bool,
    /// A redrive made it.
    copy: bool,
}

pub struct Model {
    settings: SubscriptionSettings,
    pub entries: Vec<Entry>,
    pub dead_letters: Vec<Sent>,
    /// What retention has removed lies before this.
    floor: usize,
    /// Every handout up to this is from before a seek.
    stale: u32,
    pub removed: u64,
    /// By tenant.
    pub paused: [bool; 3],
}

impl Entry {
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Due(_) | State::Out { .. })
    }
}

impl Model {
    pub fn new(settings: SubscriptionSettings) -> Self {
        Self {
            settings,
            entries: Vec::new(),
            dead_letters: Vec::new(),
            floor: 0,
            stale: 0,
            removed: 0,
            paused: [false; 3],
        }
    }

    pub fn publish(&mut self, sent: Sent, copy: bool) {
        let state = if sent.matches { State::Due(Time(0)) } else { State::Settled };
        self.entries.push(Entry {
            sent,
            state,
            handouts: 0,
            failures: 0,
            given_up: false,
            skipped: false,
            copy,
        });
    }

    pub fn seek(&mut self, to: usize) {
        if !self.settings.queue {
            self.stale = self.entries.iter().map(|entry| entry.handouts).fold(self.stale, u32::max);
        }
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if index < to.max(self.floor) {
                entry.state = State::Settled;
            } else if !self.settings.queue && entry.sent.matches && (entry.is_open() || !entry.copy) {
                *entry =
                    Entry { state: State::Due(Time(0)), handouts: 0, failures: 0, skipped: false, ..*entry };
            }
        }
    }

    pub fn remove(&mut self, before: usize) {
        self.floor = self.floor.max(before);
        for entry in self.entries[..before].iter_mut().filter(|entry| matches!(entry.state, State::Due(_))) {
            entry.state = State::Settled;
            self.removed += 1;
        }
    }

    pub fn give_up(&mut self, index: usize) {
        match self.entries.get_mut(index).filter(|entry| entry.is_open() && entry.failures > 0) {
            Some(entry) if matches!(entry.state, State::Out { .. }) => entry.given_up = true,
            Some(entry) => {
                entry.state = State::Settled;
                self.dead_letters.push(entry.sent);
            }
            None => {}
        }
    }

    pub fn backlog_of(&self, tenant: u8) -> impl Iterator<Item = Offset> {
        let own =
            (0..).zip(&self.entries).filter(move |(_, entry)| entry.is_open() && entry.sent.tenant == tenant);
        own.map(|(offset, _)| Offset(offset))
    }

    pub fn skip(&mut self, index: usize) {
        let entry = &mut self.entries[index];
        match entry.state {
            State::Due(_) => (entry.state, self.removed) = (State::Settled, self.removed + 1),
            State::Out { .. } => entry.skipped = true,
            State::Settled => {}
        }
    }

    pub fn count(&self, wanted: impl Fn(&Entry) -> bool) -> u64 {
        self.entries.iter().filter(|entry| wanted(entry)).count() as u64
    }

    /// Whether the delivery's order lets the message go out.
    fn has_its_turn(&self, index: usize) -> bool {
        let sent = self.entries[index].sent;
        let mut earlier = self.entries[..index].iter().filter(|earlier| earlier.is_open());
        match self.settings.delivery {
            Delivery::Competing => true,
            Delivery::Keyed => {
                sent.key.is_none() || earlier.all(|e| (e.sent.tenant, e.sent.key) != (sent.tenant, sent.key))
            }
            Delivery::Partitioned | Delivery::Exclusive => {
                earlier.all(|e| matches!(e.state, State::Out { .. }))
            }
        }
    }

    /// The messages that could go out now.
    pub fn deliverable(&self, now: Time) -> impl Iterator<Item = usize> {
        (0..self.entries.len()).filter(move |index| self.may_go_out(*index, now))
    }

    fn may_go_out(&self, index: usize, now: Time) -> bool {
        let Entry { state, sent, .. } = self.entries[index];
        matches!(state, State::Due(due) if due <= now)
            && !self.paused[usize::from(sent.tenant)]
            && self.has_its_turn(index)
    }

    pub fn grant(&mut self, Grant { lease, attempt }: Grant, now: Time) {
        let index = lease.offset.0 as usize;
        assert!(self.may_go_out(index, now), "{index} may not go out: {:?}", self.entries);
        let entry = &mut self.entries[index];
        entry.handouts = entry.handouts.max(self.stale) + 1;
        entry.state = State::Out { recalled: false };
        assert_eq!((lease.handout, attempt), (entry.handouts, entry.failures + 1));
    }

    pub fn settle(&mut self, lease: Lease, verdict: &Verdict, now: Time) {
        let follows_log = self.settings.delivery.follows_log();
        let entry = &mut self.entries[lease.offset.0 as usize];
        if entry.handouts != lease.handout || !entry.is_open() {
            return;
        }
        let may_die = !self.settings.keep_retrying && !entry.skipped;
        // `None` for a dead letter.
        let (state, recalls) = match (entry.state, verdict) {
            (_, Verdict::Ack | Verdict::Remove | Verdict::Expire(())) => (Some(State::Settled), false),
            (_, Verdict::Reject { .. }) if may_die => (None, false),
            (State::Due(_), _) => return,
            (State::Out { recalled: true }, Verdict::Nack { .. }) => (Some(State::Due(Time(0))), true),
            (_, Verdict::Release { delay }) => (Some(State::Due(now + *delay)), true),
            (_, Verdict::Nack { .. } | Verdict::Reject { .. }) => {
                entry.failures += 1;
                let delay = if let Verdict::Nack { delay: Some(delay), .. } = verdict {
                    *delay
                } else {
                    Duration::ZERO
                };
                ((!may_die || entry.failures < MAX_ATTEMPTS).then_some(State::Due(now + delay)), true)
            }
        };
        entry.state = match state.filter(|state| *state == State::Settled || !entry.given_up) {
            Some(State::Due(_)) if entry.skipped || (lease.offset.0 as usize) < self.floor => {
                self.removed += 1;
                State::Settled
            }
            Some(state) => state,
            None => {
                self.dead_letters.push(entry.sent);
                State::Settled
            }
        };
        if recalls && follows_log {
            self.recall_behind(lease.offset);
        }
    }

    fn recall_behind(&mut self, offset: Offset) {
        for entry in &mut self.entries[offset.0 as usize + 1..] {
            if let State::Out { recalled } = &mut entry.state {
                *recalled = true;
            }
        }
    }
}
