//! One subscription's part of the schedule.
//!
//! ```text
//!  scan ─▶ in its lane ─▶ in its key's list ─▶ at a gate ─▶ ready ─pick─▶ out ─▶ settled
//!          └────── the backlog ────────────┘                  ▲            │
//!                                                             └─ backoff ◀─┘
//! ```

use std::{
    collections::{BTreeMap, BTreeSet, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use millrace_api::{
    Format, MemberId, Offset, SubscriptionId, TenantHash, Time, limits, proto::v1::SubscriptionStatus,
};

use super::{
    Now, Setting,
    backlog::{Backlog, Item, KeyHash, LaneId, LineId},
    classes::{Class, Classes},
    deadlines::Deadlines,
    expiries::Expiries,
    gates::{Gates, Hold},
    head::{Head, Obstacle},
    intake::Faults,
    load::Meter,
    misses::Misses,
    rate::Rate,
    reserve::Reserved,
    rules::{Rules, Unfit},
    throttle::Throttle,
    turns::Turns,
};
use crate::hash::HashMap;
use crate::{
    clock::SLACK,
    partition::{Command, Config, DeliveryState, Lease, Progress, Verdict},
};

/// How often lanes that are held back try again. They poll, since a schedule that frees memory wakes no other.
const HELD_BACK_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Dispatcher {
    pub(super) rules: Arc<Rules>,
    pub(super) delivers: bool,
    ack_deadline: Duration,
    /// Every unsettled message below this offset is in the schedule, spilled from it, or about to be settled unseen.
    pub(super) scanned: Offset,
    /// The end of the log when the scan began.
    pub(super) inherited: Offset,
    /// The tenant and priority of the last message that was scanned, if its lane is long.
    pub(super) flooded: Option<(TenantHash, u8)>,
    pub(super) reserved: Option<Reserved>,
    pub(super) meters: BTreeMap<Class, Meter>,
    /// The rate at which scheduled messages are settled.
    pub(super) settled: Rate,
    /// The subscription's count of removed messages, when the schedule last dropped them.
    removed: u64,
    pub(super) backlog: Backlog,
    pub(super) turns: Turns,
    pub(super) classes: Classes,
    pub(super) gates: Gates,
    /// How many partitions share this partition's tenants, this one included.
    pub(super) siblings: u32,
    pub(super) throttle: Throttle,
    /// What blocks the partition's head. `None` unless delivery follows the log.
    pub(super) head: Option<Head>,
    /// The messages that a command may touch: all that have come up, except ready ones that were never tried.
    pub(super) followed: HashMap<Offset, (Item, Whereabouts)>,
    /// The pod and the start of each lease from before the scan restarted, until the new scan reaches the message.
    holdings: HashMap<Offset, (MemberId, Instant)>,
    backing_off: BTreeSet<(Time, Offset)>,
    pub(super) deadlines: Deadlines,
    pub(super) faults: Faults,
    pub(super) misses: Misses,
    pub(super) expiries: Expiries,
    /// The retries that a wrong clock has timed, each with its stored due time. They are due at once.
    misdated: HashMap<Offset, Time>,
    to_fail: Vec<(Offset, String)>,
    held_back_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Whereabouts {
    Ready,
    /// Leased or picked. Holds the worker's pod and the lease's start, unless an earlier leader handed it out.
    Out(Option<(MemberId, Instant)>),
    /// Still leased, but the ack has come and waits for a commit.
    Acked,
    BackingOff(Time),
    AtGate(Hold),
    /// Unfit for the workers. The command that settles the message is waiting or being committed.
    Judged,
}

impl Dispatcher {
    /// Moves a lease's deadline to one `ackDeadline` from `now`. Returns whether the lease was still running.
    pub fn extend(&mut self, lease: Lease, now: Instant) -> bool {
        self.deadlines.extend(lease, now + self.ack_deadline)
    }

    pub fn follows_log(&self) -> bool {
        self.head.is_some()
    }

    /// The subscription's status, without the age and the tenants. Messages that the scan has not reached
    /// count as matching.
    pub fn status(&self, progress: &Progress, end: Offset) -> SubscriptionStatus {
        let unscanned: u64 = progress.unsettled(self.scanned..end).map(|run| run.end.0 - run.start.0).sum();
        let backlog = (self.backlog.tenants.total() + unscanned).min(progress.unsettled_count(end));
        let mut status = SubscriptionStatus::default();
        (status.backlog, status.in_flight) = (backlog, self.deadlines.len() as u64);
        (status.dead_letters, status.withheld) = (progress.dead_letters(), progress.withheld());
        let causes = progress.causes().describe(progress.removed(), &self.rules.topic);
        status.absorb_removed(progress.removed(), Some(causes));
        status
    }

    /// The backlog of each tenant that has a record of its own.
    pub fn tenant_backlogs(&self) -> impl Iterator<Item = (TenantHash, u64)> {
        let tenants = &self.backlog.tenants;
        tenants.backlogs().filter_map(move |(id, backlog)| Some((tenants.hash(id)?, backlog)))
    }

    /// `None` unless the tenant has a backlog and a record of its own.
    pub fn tenant_name(&self, tenant: TenantHash) -> Option<&str> {
        self.backlog.tenants.find(tenant).map(|id| &*self.backlog.tenants[id].name)
    }

    /// Applies a configuration to `earlier`. The scan starts again if the subscription's revision has changed.
    pub(super) fn configure(
        earlier: Option<Self>,
        id: SubscriptionId,
        config: &Config,
        progress: &Progress,
        setting: &Setting,
        now: Now,
    ) -> Self {
        let classes = Classes::new(&setting.roster, &config.subscriptions[&id]);
        // A tenant that has entered a tier or been paused must leave the record that tenants share.
        let tangled = |earlier: &Self| earlier.backlog.tenants.overflows() && earlier.classes != classes;
        let mut dispatcher = match earlier {
            Some(earlier) if earlier.rules.revision == progress.revision() && !tangled(&earlier) => earlier,
            Some(Self { deadlines, throttle, meters, settled, misdated, followed, mut holdings, .. }) => {
                for (offset, (_, whereabouts)) in followed {
                    if let Whereabouts::Out(Some(holding)) = whereabouts {
                        holdings.insert(offset, holding);
                    }
                }
                let mut next = Self {
                    holdings,
                    deadlines,
                    throttle,
                    meters,
                    settled,
                    misdated,
                    ..Self::new(id, config, progress, setting)
                };
                next.misses.held_back_until =
                    (config.format < Format::V2).then(|| now.steady + config.topic.unmatched_for());
                next
            }
            None => Self::new(id, config, progress, setting),
        };
        if dispatcher.classes != classes {
            dispatcher.turns.reseat(|tenant| classes.share(dispatcher.backlog.tenants.hash(tenant)));
        }
        (dispatcher.classes, dispatcher.siblings) = (classes, config.siblings.max(1));
        let at_gates = dispatcher.gates.configure(&setting.lineage, &setting.markers);
        dispatcher.reconsider(at_gates, progress, now);
        let settings = &config.subscriptions[&id].config;
        (dispatcher.delivers, dispatcher.ack_deadline) =
            (config.delivers_to(id), Duration::from_millis(settings.ack_deadline_ms));
        dispatcher.throttle.configure(settings);
        dispatcher.expiries.dead_letters = settings.dead_letter_expired;
        dispatcher.misses.format = config.format;
        // Misses are not held back once routes change, since moved keys would wait for them at their gates.
        dispatcher
            .misses
            .held_back_until
            .take_if(|_| !config.history.is_empty() || config.routes.next.is_some());
        if dispatcher.scanned == Offset(0) {
            progress.tried().for_each(|offset| dispatcher.follow(offset, progress, now));
        }
        dispatcher
    }

    fn new(id: SubscriptionId, config: &Config, progress: &Progress, setting: &Setting) -> Self {
        let settings = &config.subscriptions[&id].config;
        let follows_log = settings.delivery().follows_log();
        Self {
            rules: Arc::new(Rules::new(id, config, progress)),
            delivers: false,
            ack_deadline: Duration::ZERO,
            scanned: Offset(0),
            inherited: setting.end,
            flooded: None,
            reserved: None,
            meters: BTreeMap::new(),
            settled: Rate::default(),
            removed: progress.removed(),
            backlog: Backlog::new(&setting.budget, follows_log),
            turns: Turns::default(),
            classes: Classes::default(),
            gates: Gates::default(),
            siblings: 1,
            throttle: Throttle::default(),
            head: follows_log.then(Head::default),
            followed: HashMap::default(),
            holdings: HashMap::default(),
            backing_off: BTreeSet::new(),
            deadlines: Deadlines::default(),
            faults: Faults::default(),
            misses: Misses::default(),
            expiries: Expiries::default(),
            misdated: HashMap::default(),
            to_fail: Vec::new(),
            held_back_until: None,
        }
    }

    /// Brings the schedule in line with where the message at `offset` stands now.
    pub(super) fn follow(&mut self, offset: Offset, progress: &Progress, now: Now) {
        let obstacle = match progress.delivery_state(offset) {
            DeliveryState::Leased { handout, recalled } => {
                self.deadlines.begin(Lease { offset, handout }, now.steady + self.ack_deadline);
                Some(if recalled { Obstacle::Recalled } else { Obstacle::Out })
            }
            DeliveryState::Settled | DeliveryState::Due(_) => {
                self.deadlines.end(offset);
                if !self.holdings.is_empty() {
                    self.holdings.remove(&offset);
                }
                None
            }
        };
        self.obstruct(offset, obstacle);
        let Entry::Occupied(entry) = self.followed.entry(offset) else { return };
        // The commit of a picked message's lease changes nothing here.
        if obstacle.is_some() && matches!(entry.get(), (_, Whereabouts::Out(_) | Whereabouts::Acked)) {
            return;
        }
        let (item, whereabouts) = entry.remove();
        match whereabouts {
            Whereabouts::Ready => self.turns.remove(&item),
            Whereabouts::Out(_) | Whereabouts::Acked => {
                if let Whereabouts::Out(Some((_, since))) = whereabouts {
                    self.meter(item.tenant).finish(now.steady.saturating_duration_since(since));
                }
                self.backlog.tenants.count_out(item.tenant, -1);
                self.turns.unpark(item.lane.0);
            }
            Whereabouts::BackingOff(until) => _ = self.backing_off.remove(&(until, offset)),
            Whereabouts::AtGate(hold) => self.gates.release(&item, hold),
            Whereabouts::Judged => {}
        }
        self.place(item, progress, now);
        self.prime(item.lane, progress, now);
    }

    /// Makes the retries due at once that a wrong clock has timed. The clock showed `ahead`, which is still
    /// in the future, so these are the retries whose time is nearer to `ahead` than to now.
    pub(super) fn mend_retries(&mut self, ahead: Time, progress: &Progress, now: Now) {
        let doubtful_from = now.wall + (ahead.since(now.wall) / 2).max(SLACK / 2);
        let misdated = |offset| match progress.delivery_state(offset) {
            DeliveryState::Due(due) if due > doubtful_from => Some((offset, due)),
            _ => None,
        };
        self.misdated = progress.tried().filter_map(misdated).collect();
        let offsets: Vec<_> = self.misdated.keys().copied().collect();
        offsets.into_iter().for_each(|offset| self.follow(offset, progress, now));
    }

    /// An upper bound on the bytes of a message that has been tried. `None` until the scan has reached the message.
    pub fn size_of(&self, offset: Offset) -> Option<usize> {
        self.followed.get(&offset).map(|(item, _)| 1 << item.size)
    }

    /// Drops what retention has removed, all of which lies before `floor`.
    pub(super) fn trim(&mut self, floor: Offset, progress: &Progress, now: Now) {
        if std::mem::replace(&mut self.removed, progress.removed()) != self.removed {
            self.drop_before(floor, progress, now);
        }
    }

    /// Follows a Kafka group's commit of `offset`, which newly settled `count` messages. A classic group
    /// never asks for messages, so its commits are what shows that it has workers.
    pub(super) fn handle_commit(&mut self, offset: Offset, count: u64, progress: &Progress, now: Now) {
        self.settled.add(count, now.wall);
        let meter = self.meters.entry(Class::default()).or_default();
        (meter.asked_at, meter.has_workers) = (Some(now.steady), false);
        meter.committed += count;
        self.drop_before(offset, progress, now);
    }

    fn drop_before(&mut self, floor: Offset, progress: &Progress, now: Now) {
        let lines = self.backlog.trim(floor);
        let followed: Vec<_> = self.followed.keys().copied().filter(|offset| *offset < floor).collect();
        followed.into_iter().for_each(|offset| self.follow(offset, progress, now));
        self.turns.remove_before(floor).into_iter().for_each(|item| self.place(item, progress, now));
        for line in lines {
            match line {
                LineId::Key(lane, key) => self.prime_key(lane, Some(key), progress, now),
                LineId::Lane(lane) => self.prime(lane, progress, now),
            }
        }
        let unsettled = progress.unsettled(Offset(0)..floor).next().map_or(floor, |run| run.start);
        self.backlog.tenants.clear_before(unsettled, &mut self.backlog.account);
    }

    /// Brings the lane's next messages up: at least one, and more while few are ready.
    pub(super) fn prime(&mut self, lane: LaneId, progress: &Progress, now: Now) {
        loop {
            let wanted = !self.has_plenty() || !(self.turns.has(lane) || self.gates.fills(lane));
            let Some(item) = self.backlog.next_of_lane(lane, wanted) else { return };
            self.place(item, progress, now);
        }
    }

    /// Whether so many messages are ready that each lane may bring up only one.
    pub(super) fn has_plenty(&self) -> bool {
        self.turns.len() + self.gates.filling() >= self.backlog.account.lookahead()
    }

    pub(super) fn prime_key(&mut self, lane: LaneId, key: Option<KeyHash>, progress: &Progress, now: Now) {
        if let Some(item) = key.and_then(|key| self.backlog.next_of_key(lane, key)) {
            self.place(item, progress, now);
        }
    }

    /// Puts a message that is up where its delivery state says. If it is settled, the key's next message comes up.
    pub(super) fn place(&mut self, mut item: Item, progress: &Progress, now: Now) {
        let due = loop {
            match progress.delivery_state(item.offset) {
                DeliveryState::Due(due) => break due,
                DeliveryState::Leased { .. } => {
                    let holding = self.holdings.remove(&item.offset);
                    return self.set_out(item, holding);
                }
                DeliveryState::Settled => {
                    self.backlog.finish(item);
                    self.settled.add(1, now.wall);
                    match item.key.and_then(|key| self.backlog.next_of_key(item.lane, key)) {
                        Some(next) => item = next,
                        None => return,
                    }
                }
            }
        };
        let offset = item.offset;
        let whereabouts = match self.faults.get(item.fault) {
            Some(Unfit::Missed(miss)) => {
                self.misses.push(offset..offset.plus(1), miss);
                Whereabouts::Judged
            }
            Some(Unfit::Expired) => {
                self.expiries.push(offset, item.size);
                Whereabouts::Judged
            }
            _ if let Some(hold) = self.hold_on(&item, progress) => {
                self.gates.hold(&item, hold);
                Whereabouts::AtGate(hold)
            }
            _ if due > now.wall && self.misdated.get(&offset) != Some(&due) => {
                self.backing_off.insert((due, offset));
                Whereabouts::BackingOff(due)
            }
            Some(Unfit::FilterFailed(reason)) => {
                self.to_fail.push((offset, reason.into()));
                Whereabouts::Judged
            }
            None => {
                self.turns.insert(item, self.classes.share(self.backlog.tenants.hash(item.lane.0)));
                self.followed
                    .extend(progress.was_tried(offset).then_some((offset, (item, Whereabouts::Ready))));
                return;
            }
        };
        self.followed.insert(offset, (item, whereabouts));
        self.obstruct(offset, Some(Obstacle::BackingOff));
    }

    pub(super) fn set_out(&mut self, item: Item, holding: Option<(MemberId, Instant)>) {
        self.followed.insert(item.offset, (item, Whereabouts::Out(holding)));
        self.backlog.tenants.count_out(item.tenant, 1);
    }

    pub(super) fn poll_commands(&mut self, progress: &Progress, now: Now, commands: &mut Vec<Command>) {
        while let Some(&(_, offset)) = self.backing_off.first().filter(|(due, _)| *due <= now.wall) {
            self.follow(offset, progress, now);
        }
        if self.held_back_until.take_if(|until| *until <= now.steady).is_some() {
            std::mem::take(&mut self.backlog.held_back)
                .into_iter()
                .for_each(|lane| self.prime(lane, progress, now));
        }
        if !self.backlog.held_back.is_empty() {
            self.held_back_until.get_or_insert(now.steady + HELD_BACK_FOR);
        }
        let Rules { subscription, revision, .. } = *self.rules;
        let expired = std::iter::from_fn(|| self.deadlines.pop_expired(now.steady));
        let leases: Vec<_> = expired.take(limits::REQUEST_MESSAGES).collect();
        if !leases.is_empty() {
            let verdict = Verdict::Nack { delay: None, reason: "the lease expired".into() };
            commands.push(Command::Settle { subscription, verdict, leases });
        }
        commands.extend(self.misses.poll_command(subscription, revision, progress, now.steady));
        let scanned = Some(self.scanned).filter(|scanned| *scanned >= self.inherited);
        commands.extend(self.expiries.poll(&self.rules, scanned, progress, now).map(Command::Expire));
        let failed = self.to_fail.drain(..);
        commands.extend(failed.map(|(offset, reason)| Command::FilterFailed {
            subscription,
            revision,
            offset,
            reason,
        }));
    }

    pub(super) fn poll_timeout(&self, now: Now) -> Option<Duration> {
        let undone = (!self.to_fail.is_empty()).then_some(Duration::ZERO);
        let next = [self.deadlines.next(), self.misses.due_at(now.steady), self.held_back_until]
            .into_iter()
            .flatten()
            .min();
        let expiry = next.map(|time| time.saturating_duration_since(now.steady));
        let retry = self.backing_off.first().map(|(due, _)| due.since(now.wall));
        [undone, expiry, retry, self.gates.poll_timeout(now.steady), self.expiries.poll_timeout(now)]
            .into_iter()
            .flatten()
            .min()
    }

    fn obstruct(&mut self, offset: Offset, obstacle: Option<Obstacle>) {
        if let Some(head) = &mut self.head {
            head.set(offset, obstacle);
        }
    }
}
