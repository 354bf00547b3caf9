//! The schedule: what a partition's leader hands out next.
//!
//! It lives in memory only. A new leader rebuilds it by scanning the attributes of the unsettled
//! messages. It never changes the partition itself: it proposes commands, and follows their effects
//! through [`Schedule::observe`].

mod apportion;
mod backlog;
mod budget;
mod census;
mod classes;
mod clearance;
mod deadlines;
mod dispatcher;
mod expiries;
mod explain;
mod figures;
mod gates;
mod head;
mod intake;
mod line;
mod load;
mod misses;
mod pick;
mod rate;
mod refill;
mod reserve;
mod review;
mod rules;
mod scan;
mod tenants;
mod throttle;
mod turns;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use apportion::apportion;
pub use budget::Budget;
pub use census::{Census, Notice, held_elsewhere};
use classes::Roster;
pub use dispatcher::Dispatcher;
pub use explain::{Finding, Sighted};
pub use gates::{Clearance, Question};
use millrace_api::{Offset, SubscriptionId, Time};
pub use pick::{Offer, Picks, Worker};
use rate::Rate;
pub use review::{Review, Reviewed};
pub use rules::Rules;
use rules::Unfit;
use scan::Found;
pub use scan::{Scan, Scanned, Scanner};
pub use throttle::TenantUsage;

pub use crate::clock::Now;
use crate::{
    history::Lineage,
    partition::{Command, Config, Generation, Markers, Partition, Step, Touched},
};

/// What all of a partition's dispatchers have in common.
#[derive(Debug)]
struct Setting {
    budget: Budget,
    roster: Arc<Roster>,
    lineage: Arc<Lineage>,
    markers: Arc<Markers>,
    /// The end of the log when the dispatchers were last configured.
    end: Offset,
}

#[derive(Debug)]
pub struct Schedule {
    setting: Setting,
    floor: Offset,
    last_stored_at: Time,
    /// The end of the log after the last command.
    end: Offset,
    appended: Rate,
    step: Step,
    /// Boxed, since a map keeps room for eleven values however few it has.
    dispatchers: BTreeMap<SubscriptionId, Box<Dispatcher>>,
}

impl Schedule {
    /// The schedule of a new leader. It grants the leases that it inherits one fresh deadline.
    pub fn new(partition: &Partition, budget: Budget, now: Now) -> Self {
        let (roster, lineage, markers, end) = Default::default();
        let mut schedule = Self {
            setting: Setting { budget, roster, lineage, markers, end },
            floor: partition.floor(),
            last_stored_at: partition.last_stored_at(),
            end: partition.end(),
            appended: Rate::default(),
            step: Step(0),
            dispatchers: BTreeMap::new(),
        };
        schedule.observe(partition, &Touched::Nothing, now);
        schedule
    }

    /// Updates the schedule. To be called after every command, with what the command touched.
    pub fn observe(&mut self, partition: &Partition, touched: &Touched, now: Now) {
        let earlier_end = std::mem::replace(&mut self.end, partition.end()).max(partition.floor());
        // The first configuration says where the log begins, or brings a restored one. Neither appends anything.
        if self.step != Step(0) {
            self.appended.add(self.end.0.saturating_sub(earlier_end.0), now.wall);
        }
        let is_revised = |id, dispatcher: &Dispatcher| {
            partition.progress(id).is_some_and(|now| now.revision() != dispatcher.rules.revision)
        };
        let is_rewound =
            std::mem::replace(&mut self.last_stored_at, partition.last_stored_at()) > self.last_stored_at;
        let is_outdated = |config: &&Arc<Config>| {
            let may_be_revised =
                is_rewound || (config.topic.compaction && matches!(touched, Touched::Nothing));
            let is_own_revised = |id| self.dispatchers.get(id).is_some_and(|own| is_revised(*id, own));
            config.step != self.step
                || matches!(touched, Touched::Messages(id, _) | Touched::Committed(id, ..) if is_own_revised(id))
                || (may_be_revised
                    && self.dispatchers.iter().any(|(id, dispatcher)| is_revised(*id, dispatcher)))
        };
        if let Some(config) = partition.config().filter(is_outdated) {
            self.step = config.step;
            self.setting.follow(config, partition);
            let mut earlier = std::mem::take(&mut self.dispatchers);
            for &id in config.subscriptions.keys() {
                if let Some(progress) = partition.progress(id) {
                    self.dispatchers.insert(
                        id,
                        Dispatcher::configure(
                            earlier.remove(&id).map(|boxed| *boxed),
                            id,
                            config,
                            progress,
                            &self.setting,
                            now,
                        )
                        .into(),
                    );
                }
            }
        }
        if std::mem::replace(&mut self.floor, partition.floor()) != self.floor {
            for (&id, dispatcher) in &mut self.dispatchers {
                partition.progress(id).inspect(|progress| dispatcher.trim(self.floor, progress, now));
            }
        }
        let (subscriptions, offsets) = match touched {
            Touched::Nothing => return,
            &Touched::Committed(id, offset, count) => {
                let found = self.dispatchers.get_mut(&id).zip(partition.progress(id));
                return found
                    .into_iter()
                    .for_each(|(own, progress)| own.handle_commit(offset, count, progress, now));
            }
            Touched::Messages(id, offsets) => (std::slice::from_ref(id), offsets),
            Touched::Appended(ids, offsets) => (&ids[..], offsets),
        };
        for id in subscriptions {
            if let Some((dispatcher, progress)) = self.dispatchers.get_mut(id).zip(partition.progress(*id)) {
                if matches!(touched, Touched::Appended(..)) {
                    dispatcher.take_in_reserved(offsets, progress, now);
                }
                offsets.iter().for_each(|&offset| dispatcher.follow(offset, progress, now));
            }
        }
    }

    pub fn appended_per_second(&self, now: Time) -> f64 {
        self.appended.per_second(now)
    }

    pub fn lineage(&self) -> Arc<Lineage> {
        self.setting.lineage.clone()
    }

    pub fn dispatcher(&mut self, subscription: SubscriptionId) -> Option<&mut Dispatcher> {
        self.dispatchers.get_mut(&subscription).map(AsMut::as_mut)
    }

    /// The next chunks to read, in the log's order: for the subscriptions that have not seen the log up to `end`, and
    /// for refills.
    pub fn poll_scans(&mut self, partition: &Partition, end: Offset) -> Vec<Scan> {
        let (mut scans, count) = (Vec::new(), self.dispatchers.len());
        for (&id, dispatcher) in &mut self.dispatchers {
            partition
                .progress(id)
                .inspect(|progress| dispatcher.poll_scans(progress, end, count, &mut scans));
        }
        scans.sort_by_key(|scan| scan.from);
        for scan in scans.iter_mut().filter(|scan| partition.is_copy(scan.from)) {
            scan.untouched_until = scan.from;
        }
        scans
    }

    pub fn handle_scanned(&mut self, partition: &Partition, mut scanned: Scanned, now: Now) {
        // No filter applies to redriven copies: a person has asked for them, and the originals may be gone.
        if let Found::Each(sightings) = &mut scanned.found
            && partition.is_copy(scanned.from)
        {
            for message in &mut sightings.messages {
                message.unfit.take_if(|unfit| matches!(unfit, Unfit::Missed(_)));
            }
        }
        let id = scanned.subscription;
        if let Some((dispatcher, progress)) = self.dispatchers.get_mut(&id).zip(partition.progress(id)) {
            dispatcher.handle_scanned(scanned, progress, now);
        }
    }

    /// Returns the commands that are due: for expired leases and messages, and for the filters' verdicts.
    pub fn poll_commands(&mut self, partition: &Partition, now: Now) -> Vec<Command> {
        let mut commands = Vec::new();
        for (&id, dispatcher) in &mut self.dispatchers {
            if let Some(progress) = partition.progress(id) {
                dispatcher.poll_commands(progress, now, &mut commands);
            }
        }
        commands
    }

    /// What to ask other partitions now. Each must get an [answer](Self::handle_clearance), if only `Nothing`.
    pub fn poll_questions(&mut self, partition: &Partition, now: Now) -> Vec<Question> {
        let mut questions = Vec::new();
        for (&subscription, dispatcher) in &mut self.dispatchers {
            let generation = generation(partition, subscription).unwrap_or_default();
            questions.extend(dispatcher.gates.poll_questions(now.steady).map(|close| Question {
                subscription,
                generation,
                close,
            }));
        }
        questions
    }

    /// Answers another partition's question: which messages from before a Close are still unsettled here.
    pub fn clearance(&self, partition: &Partition, question: Question) -> Clearance {
        let id = question.subscription;
        let answer = || {
            let marker = partition.markers().beginning(question.close.epoch)?;
            Some(self.dispatchers.get(&id)?.clearance(marker, partition.progress(id)?))
        };
        (generation(partition, id) == Some(question.generation)).then(answer).flatten().unwrap_or_default()
    }

    pub fn handle_clearance(
        &mut self,
        partition: &Partition,
        question: Question,
        clearance: Clearance,
        now: Now,
    ) {
        let id = question.subscription;
        if generation(partition, id) == Some(question.generation)
            && let Some((dispatcher, progress)) = self.dispatchers.get_mut(&id).zip(partition.progress(id))
        {
            dispatcher.handle_clearance(question.close, clearance, progress, now);
        }
    }

    /// Makes the retries due at once that were timed by a wrong clock, which showed `ahead`.
    pub fn mend_retries(&mut self, partition: &Partition, ahead: Time, now: Now) {
        for (&id, dispatcher) in &mut self.dispatchers {
            partition.progress(id).inspect(|progress| dispatcher.mend_retries(ahead, progress, now));
        }
    }

    /// Stops holding back the messages that edited filters refuse, since the Queue needs the room.
    pub fn release_misses(&mut self) {
        self.dispatchers.values_mut().for_each(|dispatcher| dispatcher.misses.held_back_until = None);
    }

    /// How long until there is a command or a question.
    pub fn poll_timeout(&self, now: Now) -> Option<Duration> {
        self.dispatchers.values().filter_map(|dispatcher| dispatcher.poll_timeout(now)).min()
    }
}

impl Setting {
    /// Takes a new configuration. An unchanged part keeps its `Arc`, since the dispatchers compare addresses.
    fn follow(&mut self, config: &Config, partition: &Partition) {
        fn update<T: PartialEq>(known: &mut Arc<T>, current: T) {
            if **known != current {
                *known = Arc::new(current);
            }
        }
        update(&mut self.roster, Roster::new(&config.topic));
        update(&mut self.lineage, Lineage::new(&config.history, config.partition, &config.home));
        update(&mut self.markers, partition.markers().clone());
        self.end = partition.end();
    }
}

fn generation(partition: &Partition, subscription: SubscriptionId) -> Option<Generation> {
    Some(partition.config()?.subscriptions.get(&subscription)?.generation)
}
