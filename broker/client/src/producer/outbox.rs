//! Which messages go in which batch, with no I/O.
//!
//! Order per key rests on two rules. A partition has one batch out at a time. And a key goes nowhere else
//! while a batch that may hold it is out: its messages are *parked* until that is answered, as they are while
//! the routes have it between two partitions. Other keys go on. When a message fails, so do those of its key
//! that were sent behind it: see [`HeldKeys`].

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use millrace_api::{
    Batch, Error, ErrorKind, Message, Offset, PartitionId, Time,
    proto::broker::{Expectation, Note, Refusal},
};

use super::{
    Published, Ticket,
    debts::Debts,
    gaps::{HeldKeys, behind},
    spread::Spread,
};
use crate::{retry::PATIENCE, view::TopicView};

/// A batch takes no further call's messages once it holds this much.
const BATCH_BYTES: usize = 1 << 20;

pub struct Outbox {
    /// The view by which the queued messages were routed.
    view: Arc<TopicView>,
    lanes: BTreeMap<PartitionId, Lane>,
    parked: VecDeque<Entry>,
    /// The batches that are out under earlier routes.
    stragglers: Vec<(PartitionId, Arc<TopicView>)>,
    held: HeldKeys,
    debts: Debts,
    calls: u64,
    sequence: u64,
    spread: Spread,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Entry>,
    /// The view by which the batch in flight was routed. `None` while there is no such batch.
    out: Option<Arc<TopicView>>,
    /// The last call of a batch that was refused for some of its messages. The rest of that batch goes by itself, or a
    /// flow of bad messages could hold it up for ever.
    refused_through: Option<u64>,
}

struct Entry {
    call: u64,
    index: usize,
    message: Message,
    ticket: Arc<Ticket>,
}

/// A batch that is out.
pub struct Shipment {
    pub view: Arc<TopicView>,
    pub partition: PartitionId,
    pub sequence: u64,
    entries: Vec<Entry>,
}

pub enum Fate {
    /// The whole batch is stored, from this offset on.
    Stored(Offset),
    /// What became of each message.
    Noted(Vec<Note>),
    /// The batch will never be stored. Holds the topic's current view, by which to route the messages again.
    TurnedAway(Arc<TopicView>),
    /// The batch will never be stored, because of these messages.
    Refused(Vec<Refusal>),
    Failed(Error),
}

impl Shipment {
    /// Copies the messages together. Those of a large batch then refer to it, so that they are not held twice.
    pub fn batch(&mut self) -> Batch {
        let batch: Batch = self.entries.iter().map(|entry| &entry.message).collect();
        if batch.size() > BATCH_BYTES {
            let copies = Batch::rows(&batch.attributes).filter_map(|row| batch.message(&row));
            self.entries.iter_mut().zip(copies).for_each(|(entry, copy)| entry.message = copy);
        }
        batch
    }

    /// Whether the batch's view admits every message. A limit may have been lowered while a message was queued.
    pub fn is_admitted(&self) -> bool {
        let config = &self.view.config;
        self.entries
            .iter()
            .all(|entry| config.admit(entry.message.attributes(), entry.message.data().len()).is_ok())
    }

    /// The indexes of the messages whose call has been checked against the quotas.
    pub fn checked(&self) -> Vec<u32> {
        (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.ticket.terms.is_checked)
            .map(|(index, _)| index)
            .collect()
    }

    pub fn expectations(&self) -> Vec<Expectation> {
        let (mut expectations, mut first) = (Vec::new(), 0);
        for call in self.entries.chunk_by(|a, b| a.call == b.call) {
            let count = call.len() as u32;
            expectations.extend(call[0].ticket.terms.expected.map(|version| Expectation {
                first,
                count,
                version,
            }));
            first += count;
        }
        expectations
    }
}

impl Outbox {
    pub fn new(view: Arc<TopicView>) -> Self {
        Self {
            view,
            lanes: BTreeMap::new(),
            parked: VecDeque::new(),
            stragglers: Vec::new(),
            held: HeldKeys::default(),
            debts: Debts::default(),
            calls: 0,
            sequence: 0,
            spread: Spread::new(),
        }
    }

    pub fn push(&mut self, ticket: Arc<Ticket>, messages: Vec<Message>) {
        self.calls += 1;
        self.spread.handle_time(ticket.queued);
        let debt = self.debt_of(&ticket, &messages);
        for (index, message) in messages.into_iter().enumerate() {
            let entry = Entry { call: self.calls, index, message, ticket: ticket.clone() };
            if let Some(error) = &debt {
                entry.key(&self.view).inspect(|key| self.held.hold(*key, error, ticket.seen.clone()));
                entry.fail(error.clone());
                continue;
            }
            let key = if self.held.is_empty() { None } else { entry.key(&self.view) };
            match key.and_then(|key| self.held.refusal(key, ticket.queued)) {
                Some(error) => entry.fail(error),
                None => self.route(entry),
            }
        }
        self.held.prune(ticket.queued);
    }

    /// The error for a call that has a message of a tenant whom a quota has just refused.
    fn debt_of(&mut self, ticket: &Ticket, messages: &[Message]) -> Option<Error> {
        if self.debts.is_empty() || ticket.terms.is_checked {
            return None;
        }
        self.debts.prune(ticket.queued);
        messages.iter().enumerate().find_map(|(index, message)| {
            let tenant = self.view.config.owner(message.attributes()).tenant;
            Some(ticket.blame(index, self.debts.refusal(tenant, ticket.queued)?))
        })
    }

    /// Adopts `view`, unless the outbox knows of later routes. A view with the same routes may have other limits.
    pub fn handle_view(&mut self, view: Arc<TopicView>) {
        if view.is_newer_than(&self.view) {
            self.view = view;
            self.reroute();
        } else if !self.view.is_newer_than(&view) {
            self.view = view;
        }
    }

    /// Whether messages wait for routes that only a new look at the topic can bring.
    pub fn awaits_routes(&self) -> bool {
        !self.parked.is_empty() && self.view.routes.next.is_some()
    }

    pub fn poll_shipment(&mut self, now: Instant) -> Option<Shipment> {
        self.expire(now);
        for (&partition, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.out.is_none()) {
            // Cut only between calls, so that one call's messages of a key are stored together.
            let (mut entries, mut bytes, mut call) = (Vec::new(), 0, 0);
            let is_left = |last: &u64| lane.queue.front().is_some_and(|entry| entry.call <= *last);
            let last = lane.refused_through.filter(is_left).unwrap_or(u64::MAX);
            while let Some(entry) = lane
                .queue
                .pop_front_if(|entry| (bytes < BATCH_BYTES && entry.call <= last) || entry.call == call)
            {
                (bytes, call) = (bytes + entry.message.size(), entry.call);
                entries.push(entry);
            }
            if !entries.is_empty() {
                lane.out = Some(self.view.clone());
                self.sequence += 1;
                return Some(Shipment {
                    view: self.view.clone(),
                    partition,
                    sequence: self.sequence,
                    entries,
                });
            }
        }
        None
    }

    pub fn handle_fate(&mut self, shipment: Shipment, fate: Fate, now: Instant) {
        let Shipment { partition, entries, .. } = shipment;
        let lane = self.lanes.entry(partition).or_default();
        (lane.out, lane.refused_through) = (None, None);
        let mut reroute = self.stragglers.iter().any(|(straggler, _)| *straggler == partition);
        match fate {
            Fate::Stored(first) => {
                for (offset, entry) in (first.0..).map(Offset).zip(entries) {
                    entry.ticket.record(
                        entry.index,
                        Ok(Published {
                            partition,
                            offset,
                            duplicate: false,
                            version: None,
                            deliver_at: None,
                        }),
                    );
                }
            }
            Fate::Noted(notes) => {
                for (Note { partition, offset, version, duplicate, conflict, deliver_at_ms }, entry) in
                    notes.into_iter().zip(entries)
                {
                    let published = Published {
                        partition: PartitionId(partition),
                        offset: Offset(offset),
                        duplicate,
                        version,
                        deliver_at: deliver_at_ms.map(Time),
                    };
                    match entry.ticket.terms.expected.zip(version).filter(|_| conflict) {
                        Some((expected, current)) => entry.fail(Error::wrong_version(expected, current)),
                        None => entry.ticket.record(entry.index, Ok(published)),
                    }
                }
            }
            Fate::Failed(error) => {
                self.give_up(entries.into_iter().map(|entry| (entry, error.clone())).collect())
            }
            Fate::Refused(refusals) => {
                let mut faults = BTreeMap::new();
                for refusal in refusals {
                    if let Some(Entry { call, index, ticket, message }) = entries.get(refusal.index as usize)
                    {
                        let error = refusal.into();
                        self.debts.handle_refusal(
                            self.view.config.owner(message.attributes()).tenant,
                            &error,
                            now,
                        );
                        faults.entry(*call).or_insert_with(|| ticket.blame(*index, error));
                    }
                }
                lane.refused_through = entries.last().map(|entry| entry.call);
                let mut failed = Vec::new();
                for entry in entries.into_iter().rev() {
                    match faults.get(&entry.call) {
                        Some(error) => failed.push((entry, error.clone())),
                        None => lane.queue.push_front(entry),
                    }
                }
                failed.reverse();
                self.give_up(failed);
                reroute = true;
            }
            Fate::TurnedAway(view) => {
                lane.queue.extend(entries);
                reroute = true;
                if !self.view.is_newer_than(&view) {
                    self.view = view;
                }
            }
        }
        if reroute {
            self.reroute();
        }
    }

    fn reroute(&mut self) {
        let view = self.view.clone();
        let mut entries = Vec::from(std::mem::take(&mut self.parked));
        entries.extend(self.lanes.values_mut().flat_map(|lane| lane.queue.drain(..)));
        self.lanes.retain(|_, lane| lane.out.is_some() || lane.refused_through.is_some());
        let out = self.lanes.iter().filter_map(|(partition, lane)| Some((*partition, lane.out.clone()?)));
        self.stragglers = out.filter(|(_, earlier)| view.is_newer_than(earlier)).collect();
        entries.sort_unstable_by_key(|entry| (entry.call, entry.index));
        let admit =
            |entry: &Entry| view.config.admit(entry.message.attributes(), entry.message.data().len()).err();
        let faults: BTreeMap<_, _> =
            entries.iter().filter_map(|entry| Some((entry.call, admit(entry)?))).collect();
        let mut unfit = Vec::new();
        for entry in entries {
            match faults.get(&entry.call) {
                Some(error) => unfit.push((entry, error.clone())),
                None => self.route(entry),
            }
        }
        self.give_up(unfit);
    }

    /// Gives up the messages that have waited too long to be sent.
    fn expire(&mut self, now: Instant) {
        let is_overdue = |entry: &mut Entry| now >= entry.ticket.queued + PATIENCE;
        let mut overdue = Vec::new();
        while let Some(entry) = self.parked.pop_front_if(is_overdue) {
            let cause = "the key is moving to another partition, and that has not finished";
            overdue.push((entry, ErrorKind::Unavailable.because(cause)));
        }
        for (partition, lane) in self.lanes.iter_mut().filter(|(_, lane)| lane.out.is_none()) {
            while let Some(entry) = lane.queue.pop_front_if(is_overdue) {
                let cause = format!("partition {partition} is not taking messages");
                overdue.push((entry, ErrorKind::Unavailable.because(cause)));
            }
        }
        self.give_up(overdue);
    }

    /// Fails these messages, each key's in the order of their calls, and those that wait behind them.
    fn give_up(&mut self, failed: Vec<(Entry, Error)>) {
        // Each key's first failed call.
        let mut first = HashMap::<u64, (u64, Error)>::new();
        for (entry, error) in failed {
            if let Some(key) = entry.key(&self.view) {
                first.entry(key).or_insert_with(|| (entry.call, error.clone()));
                self.held.hold(key, &error, entry.ticket.seen.clone());
            }
            entry.fail(error);
        }
        if first.is_empty() {
            return;
        }
        let (view, held) = (&self.view, &mut self.held);
        for queue in self.lanes.values_mut().map(|lane| &mut lane.queue).chain([&mut self.parked]) {
            queue.retain(|entry| {
                let Some((&key, (call, cause))) = entry.key(view).and_then(|key| first.get_key_value(&key))
                else {
                    return true;
                };
                if entry.call > *call {
                    held.hold(key, cause, entry.ticket.seen.clone());
                    entry.ticket.record(entry.index, Err(behind(cause)));
                }
                entry.call <= *call
            });
        }
    }

    fn route(&mut self, entry: Entry) {
        if let Some(sole) = self.view.routes.sole_partition().filter(|_| self.stragglers.is_empty()) {
            return self.lanes.entry(sole).or_default().queue.push_back(entry);
        }
        let spread = self.spread.next();
        let owner = self.view.config.routed_as(entry.message.attributes());
        let is_elsewhere = |target| {
            let may_hold = |(partition, earlier): &(_, Arc<TopicView>)| {
                *partition != target && earlier.routes.allows(owner, *partition)
            };
            owner.key.is_some() && self.stragglers.iter().any(may_hold)
        };
        match self.view.routes.route(owner, spread).filter(|target| !is_elsewhere(*target)) {
            Some(partition) => self.lanes.entry(partition).or_default().queue.push_back(entry),
            None => self.parked.push_back(entry),
        }
    }
}

impl Entry {
    /// The hash of its tenant and key, if it has a key.
    fn key(&self, view: &TopicView) -> Option<u64> {
        view.config.owner(self.message.attributes()).key_hash()
    }

    fn fail(self, error: Error) {
        self.ticket.record(self.index, Err(error));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use millrace_api::{
        AttributesBuilder,
        proto::{admin::TopicConfig, broker::Routes},
    };

    use super::*;
    use crate::Confirmations;

    fn view(partitions: u32, max_message_bytes: u64) -> Arc<TopicView> {
        let config =
            TopicConfig { key_attribute: "partitionkey".into(), max_message_bytes, ..Default::default() };
        let routes = Routes {
            epoch: (10 - partitions).into(),
            shared: (0..partitions).collect(),
            ..Default::default()
        };
        Arc::new(TopicView { id: 1, config, routes: routes.into(), ..Default::default() })
    }

    fn push(outbox: &mut Outbox, messages: &[(&str, &str)]) -> Confirmations {
        let message = |(key, data): &(&str, &str)| {
            Message::new(AttributesBuilder::default().with("partitionkey", key).fill_in(), data.to_string())
                .unwrap()
        };
        let (ticket, confirmations) = Ticket::new(messages.len(), None);
        outbox.push(ticket, messages.iter().map(message).collect());
        confirmations
    }

    fn errors(confirmations: Confirmations) -> Vec<ErrorKind> {
        confirmations.now_or_never().unwrap().into_iter().map(|result| result.unwrap_err().kind).collect()
    }

    #[test]
    fn what_is_queued_behind_a_batch_waits_for_its_answer() {
        let mut outbox = Outbox::new(view(1, 100));
        let first = push(&mut outbox, &[("k", "1")]);
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        let _later = [push(&mut outbox, &[("k", "2")]), push(&mut outbox, &[("k", "3")])];
        assert!(outbox.poll_shipment(Instant::now()).is_none());

        outbox.handle_fate(shipment, Fate::Stored(Offset(7)), Instant::now());
        assert_eq!(
            first.now_or_never().unwrap(),
            [Ok(Published {
                partition: PartitionId(0),
                offset: Offset(7),
                duplicate: false,
                version: None,
                deliver_at: None
            })]
        );
        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "23");
    }

    #[test]
    fn a_large_call_is_held_once_and_can_be_sent_again() {
        let (mut outbox, data) = (Outbox::new(view(1, 1 << 20)), ["a", "b"].map(|text| text.repeat(1 << 20)));
        let _call = push(&mut outbox, &[("k", &data[0]), ("k", &data[1])]);
        let mut shipment = outbox.poll_shipment(Instant::now()).unwrap();
        let batch = shipment.batch();
        assert_eq!(shipment.entries[0].message.data().as_ptr(), batch.data.as_ptr());

        outbox.handle_fate(shipment, Fate::TurnedAway(view(1, 1 << 20)), Instant::now());
        assert!(outbox.poll_shipment(Instant::now()).unwrap().batch() == batch);
    }

    #[test]
    fn a_key_that_moves_waits_for_the_batch_that_may_hold_it_and_no_other_key_does() {
        let mut outbox = Outbox::new(view(2, 100));
        let routes = view(2, 100).routes.clone();
        let key_of = |partition| {
            ["a", "b", "c", "d", "e", "f"].into_iter().find(|key| {
                routes.allows(millrace_api::Owner { tenant: "", key: Some(key) }, PartitionId(partition))
            })
        };
        let [staying, moving] = [0, 1].map(|partition| key_of(partition).unwrap());
        let _first = push(&mut outbox, &[(moving, "1")]);
        let unanswered = outbox.poll_shipment(Instant::now()).unwrap();
        outbox.handle_view(view(1, 100));
        let _second = push(&mut outbox, &[(moving, "2"), (staying, "x")]);

        let mut other = outbox.poll_shipment(Instant::now()).unwrap();
        assert_eq!(other.batch().data, "x");
        outbox.handle_fate(other, Fate::Stored(Offset(0)), Instant::now());
        assert!(outbox.poll_shipment(Instant::now()).is_none());
        outbox.handle_fate(unanswered, Fate::TurnedAway(view(1, 100)), Instant::now());
        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "12");
    }

    #[test]
    fn a_lowered_limit_fails_only_the_call_that_breaks_it_and_what_follows_of_its_key() {
        let mut outbox = Outbox::new(view(1, 100));
        let _earlier = push(&mut outbox, &[("k", "0")]);
        let large = push(&mut outbox, &[("k", "1"), ("k", "large")]);
        let (_other, later) = (push(&mut outbox, &[("other", "2")]), push(&mut outbox, &[("k", "3")]));
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        outbox.handle_fate(shipment, Fate::TurnedAway(view(1, 2)), Instant::now());

        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "02");
        assert_eq!(errors(large), [ErrorKind::TooLarge; 2]);
        assert_eq!(errors(later), [ErrorKind::Unavailable]);
    }

    #[test]
    fn a_batch_knows_of_a_limit_that_was_lowered_while_it_was_queued() {
        for (limit, is_admitted) in [(100, true), (2, false)] {
            let mut outbox = Outbox::new(view(1, 100));
            let _large = push(&mut outbox, &[("k", "large")]);
            outbox.handle_view(view(1, limit));
            assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().is_admitted(), is_admitted);
        }
    }

    #[test]
    fn a_raised_limit_holds_for_what_is_sent_again_after_another_call_was_refused() {
        let mut outbox = Outbox::new(view(1, 3));
        outbox.handle_view(view(1, 100));
        let (refused, _large) =
            (push(&mut outbox, &[("k", "bad")]), push(&mut outbox, &[("other", "large")]));
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        let fate = Fate::Refused(vec![Refusal::new(0, ErrorKind::SchemaViolation.because("bad"))]);
        outbox.handle_fate(shipment, fate, Instant::now());

        assert_eq!(errors(refused), [ErrorKind::SchemaViolation]);
        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "large");
    }

    #[test]
    fn a_refused_message_fails_its_call_and_what_follows_of_its_key_but_no_other() {
        let mut outbox = Outbox::new(view(1, 100));
        let _earlier = push(&mut outbox, &[("k", "0")]);
        let refused = push(&mut outbox, &[("j", "1"), ("k", "bad")]);
        let (_other, later) = (push(&mut outbox, &[("other", "2")]), push(&mut outbox, &[("k", "3")]));
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        outbox.handle_fate(
            shipment,
            Fate::Refused(vec![Refusal::new(2, ErrorKind::SchemaViolation.because("bad"))]),
            Instant::now(),
        );
        let _newer = push(&mut outbox, &[("other", "may be bad too")]);

        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "02");
        assert_eq!(
            refused.now_or_never().unwrap(),
            vec![Err(ErrorKind::SchemaViolation.because("event 1: bad")); 2]
        );
        assert_eq!(errors(later), [ErrorKind::Unavailable]);
    }

    #[test]
    fn a_tenant_over_its_quota_is_refused_for_a_moment_without_a_call() {
        let mut outbox = Outbox::new(view(1, 100));
        let refused = push(&mut outbox, &[("k", "1")]);
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        let fate = Fate::Refused(vec![Refusal::new(0, ErrorKind::OverQuota.because("over"))]);
        let later = Instant::now() + PATIENCE;
        outbox.handle_fate(shipment, fate, later);
        assert_eq!(errors(refused), [ErrorKind::OverQuota]);
        assert_eq!(errors(push(&mut outbox, &[("other", "2")])), [ErrorKind::OverQuota]);

        outbox.debts.prune(later + std::time::Duration::from_secs(1));
        let _again = push(&mut outbox, &[("k", "1")]);
        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "1");
    }

    #[test]
    fn a_key_takes_nothing_after_a_failure_until_its_caller_has_seen_that() {
        let mut outbox = Outbox::new(view(1, 100));
        let refused = push(&mut outbox, &[("k", "1")]);
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        let (queued, _other) = (push(&mut outbox, &[("k", "2")]), push(&mut outbox, &[("other", "x")]));
        outbox.handle_fate(shipment, Fate::Failed(ErrorKind::Full.because("full")), Instant::now());
        let unaware = push(&mut outbox, &[("k", "3")]);
        for confirmations in [refused, queued, unaware] {
            assert_eq!(errors(confirmations), [ErrorKind::Full]);
        }

        let _again = push(&mut outbox, &[("k", "1")]);
        assert_eq!(outbox.poll_shipment(Instant::now()).unwrap().batch().data, "x1");
    }

    #[test]
    fn what_was_never_sent_is_not_in_doubt_like_the_batch_before_it() {
        let mut outbox = Outbox::new(view(1, 100));
        let sent = push(&mut outbox, &[("k", "1")]);
        let shipment = outbox.poll_shipment(Instant::now()).unwrap();
        let queued = push(&mut outbox, &[("k", "2")]);
        outbox.handle_fate(
            shipment,
            Fate::Failed(ErrorKind::UnknownOutcome.because("no answer")),
            Instant::now(),
        );
        assert_eq!(errors(sent), [ErrorKind::UnknownOutcome]);
        assert_eq!(errors(queued), [ErrorKind::Unavailable]);
    }

    #[test]
    fn a_message_that_waited_too_long_takes_the_rest_of_its_key_with_it() {
        let mut outbox = Outbox::new(view(1, 100));
        let (mut ticket, old) = Ticket::new(1, None);
        let now = ticket.queued;
        Arc::get_mut(&mut ticket).unwrap().queued = now.checked_sub(PATIENCE).unwrap();
        let message = Message::new(AttributesBuilder::default().with("partitionkey", "k").fill_in(), "1");
        outbox.push(ticket, vec![message.unwrap()]);
        let young = push(&mut outbox, &[("k", "2")]);
        assert!(outbox.poll_shipment(now).is_none());
        assert_eq!([errors(old), errors(young)].concat(), [ErrorKind::Unavailable; 2]);
    }
}
