//! The committed offsets of Kafka's classic groups. For a group that a subscription stands for, a commit is an ack.

use std::time::Duration;

use millrace_api::{Offset, SubscriptionId, Time};
use serde::{Deserialize, Serialize};

use super::{Cause, Generation, Log, Outcome, Partition, Refusal, Work, keys};
use crate::tables::{Key, StorageError};

/// How long an undeclared group is remembered after it was last in use.
pub const GROUPS_STAY_FOR: Duration = Duration::from_secs(7 * 86_400);
const UNDECLARED_GROUPS: usize = 10_000;

/// The Kafka group whose offset is read or changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committer {
    /// The group's name, as `namespace/id`.
    pub group: String,
    /// The subscription that stands for the group, and how many seeks the caller knows it to have had.
    pub subscription: Option<(SubscriptionId, Generation)>,
    /// An undeclared group that has not been in use since this time counts as forgotten.
    pub idle_before: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OffsetChange {
    Commit(Committed),
    /// Records that the group is in use, so that its offset is not forgotten.
    Touch,
    Forget,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: Offset,
    pub metadata: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    committed: Committed,
    generation: Generation,
    time: Time,
}

impl Committer {
    fn key(&self) -> Key {
        self.subscription.map_or_else(|| keys::group(&self.group), |(id, _)| keys::committed(id))
    }

    /// The last commit, unless a seek has come after it. A group that has just been declared keeps its commits.
    pub fn last_commit(&self, log: Log<'_>) -> Result<Option<Committed>, StorageError> {
        let undeclared =
            log.0.load::<Row>(&keys::group(&self.group))?.filter(|row| row.time >= self.idle_before);
        let row = match self.subscription {
            None => undeclared,
            Some((_, generation)) => {
                log.0.load(&self.key())?.or(undeclared).filter(|row| row.generation == generation)
            }
        };
        Ok(row.map(|row| row.committed))
    }
}

impl Log<'_> {
    /// Whether a classic Kafka group has ever committed this subscription's position here.
    pub fn has_commit(&self, id: SubscriptionId) -> Result<bool, StorageError> {
        Ok(self.0.load::<Row>(&keys::committed(id))?.is_some())
    }
}

impl Partition {
    /// The offset at which the group resumes, given its [last commit](Committer::last_commit). The outer
    /// `None` means that a seek is under way, and the inner one that an undeclared group has no offset.
    pub fn committed(&self, committer: &Committer, last: Option<Committed>) -> Option<Option<Committed>> {
        let Some((id, _)) = committer.subscription else { return Some(last) };
        let progress = self.progress(id).filter(|_| self.is_current(committer))?;
        let position = progress.settled().first_absent(Offset(0)..self.head.end);
        let last = last.unwrap_or_default();
        Some(Some(Committed { offset: last.offset.max(position), ..last }))
    }

    /// Answers with 1 if the partition knows the group, and otherwise with 0. Turns the change away if a seek
    /// has come between.
    pub(super) fn change_offset(
        &mut self,
        committer: &Committer,
        change: OffsetChange,
        work: &mut Work<'_>,
    ) -> Result<Outcome, StorageError> {
        if !self.is_current(committer) {
            return Ok(Outcome::TurnedAway);
        }
        let (last, generation) =
            (committer.last_commit(work.log)?, committer.subscription.unwrap_or_default().1);
        let (is_known, last_offset) = (last.is_some(), last.as_ref().map(|last| last.offset));
        let committed = match (change, last) {
            (OffsetChange::Commit(committed), _) | (OffsetChange::Touch, Some(committed)) => committed,
            (OffsetChange::Touch | OffsetChange::Forget, _) => {
                work.changes.forget(committer.key());
                return Ok(Outcome::Counted(is_known.into()));
            }
        };
        match committer.subscription {
            Some((id, _)) => {
                work.changes.forget(keys::group(&committer.group));
                let is_onward = last_offset.is_some_and(|last| last <= committed.offset);
                self.move_position(id, committed.offset.min(self.head.end), is_onward, work);
            }
            None if !is_known && !make_room(committer.idle_before, work)? => {
                return Ok(Outcome::Refused(Refusal::TooManyGroups));
            }
            None => {}
        }
        work.changes.save_at_least(
            work.format,
            committer.key(),
            &Row { committed, generation, time: work.time },
        );
        Ok(Outcome::Counted(1))
    }

    fn is_current(&self, committer: &Committer) -> bool {
        committer.subscription.is_none_or(|(id, generation)| {
            let settings = self.config.as_ref().and_then(|config| config.subscriptions.get(&id));
            settings.is_some_and(|settings| settings.generation == generation && !settings.seeking)
        })
    }

    /// Settles the messages before `offset`. In a Stream, a commit behind the position also unsettles the
    /// messages from `offset` on. `is_onward` says whether `offset` is at or past the group's last commit.
    fn move_position(&mut self, id: SubscriptionId, offset: Offset, is_onward: bool, work: &mut Work<'_>) {
        let (is_queue, end) =
            (self.config.as_ref().is_some_and(|config| config.topic.is_queue()), self.head.end);
        let position =
            self.progress(id).map_or(end, |progress| progress.settled().first_absent(Offset(0)..end));
        // Expiry moves the position past a consumer that lags. Going back to that consumer's offset would
        // expire the same messages again at each commit, and count or dead-letter them each time.
        let trails_expiry =
            is_onward && self.progress(id).is_some_and(|progress| progress.horizon().covers(offset));
        let rewound =
            (!is_queue && offset < position && !trails_expiry).then(|| self.settled_from(id, offset));
        let Some(progress) = self.subscriptions.get_mut(&id) else { return };
        let before = progress.settled().len();
        // Offsets that are gone count as settled, so a commit just before a gap goes back over nothing.
        match rewound.filter(|settled| settled.len() < before) {
            Some(settled) => {
                progress.reset(settled, Time(0));
                progress.revise();
            }
            None => {
                // Kafka's consumers are not given redriven copies, so a commit beyond one settles it undelivered.
                let copies = self.copies.within(position.min(offset)..offset);
                let undelivered = copies.flat_map(|(run, _)| progress.unsettled(run));
                let undelivered = undelivered.map(|run| run.end.0 - run.start.0).sum();
                progress.count_removed(Cause::Skip, undelivered, work.format);
                progress.settle(Offset(0)..offset);
                work.settled.push(position.min(offset)..offset);
            }
        }
        work.committed = Some((offset, progress.settled().len().saturating_sub(before)));
    }
}

/// Forgets the idle undeclared groups, and returns whether another group fits.
fn make_room(idle_before: Time, work: &mut Work<'_>) -> Result<bool, StorageError> {
    let mut kept = 0;
    for (group, row) in work.log.0.load_all::<Row>(&keys::group(""))? {
        match row.time < idle_before {
            true => work.changes.forget(keys::group("").bytes(&group)),
            false => kept += 1,
        }
    }
    Ok(kept < UNDECLARED_GROUPS)
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use millrace_api::{
        AttributesBuilder, Batch, Epoch, Format, Message, ProducerId,
        proto::{
            admin::{TopicConfig, TopicType},
            broker::Routes,
        },
    };

    use super::*;
    use crate::{
        partition::{Append, Command, Config, Expiry, Step, SubscriptionSettings},
        tables::MemoryTables,
    };

    const ID: SubscriptionId = SubscriptionId(1);

    #[derive(Default)]
    struct Stream {
        partition: Partition,
        tables: MemoryTables,
    }

    impl Stream {
        /// Five messages. The group has committed offset 1, and the next three have expired.
        fn with_expired_messages() -> Self {
            let mut stream = Self::default();
            stream.apply(Command::Configure(Box::new(Config {
                step: Step(1),
                format: Format::V2,
                topic: TopicConfig { r#type: TopicType::Stream.into(), ..TopicConfig::default() },
                routes: Routes { epoch: 1, ..Routes::default() },
                subscriptions: [(ID, SubscriptionSettings::default())].into(),
                ..Config::default()
            })));
            let message = Message::new(AttributesBuilder::default().fill_in(), "").unwrap();
            let batch: Batch = std::iter::repeat_n(&message, 5).collect();
            stream.apply(Command::Append(Append::checked(ProducerId([0; 16]), 0, Some(Epoch(1)), batch)));
            stream.commit(1);

            stream.apply(Command::Expire(Expiry::Advance(ID)));
            let revision = stream.partition.progress(ID).unwrap().revision();
            let ranges = Vec::from_iter(std::iter::once(Offset(1)..Offset(4)));
            stream.apply(Command::Expire(Expiry::Settle {
                subscription: ID,
                revision,
                ranges,
                dead_letter: false,
            }));
            assert_eq!(stream.backlog(), Offset(4)..Offset(5));
            stream
        }

        fn apply(&mut self, command: Command) {
            let applied = self.partition.apply(Time(1), command, &self.tables).unwrap();
            self.tables.write(applied.changes);
        }

        fn commit(&mut self, offset: u64) {
            let subscription = Some((ID, Generation(0)));
            let committer = Committer { group: "shop/billing".into(), subscription, idle_before: Time(0) };
            let change = OffsetChange::Commit(Committed { offset: Offset(offset), metadata: String::new() });
            self.apply(Command::GroupOffset(Box::new((committer, change))));
        }

        /// The first run of unsettled offsets.
        fn backlog(&self) -> Range<Offset> {
            self.partition.progress(ID).unwrap().unsettled(Offset(0)..self.partition.end()).next().unwrap()
        }
    }

    #[test]
    fn a_lagging_consumers_commits_leave_expired_messages_settled() {
        let mut stream = Stream::with_expired_messages();
        for offset in [1, 2] {
            stream.commit(offset);
            assert_eq!(stream.backlog(), Offset(4)..Offset(5));
        }
    }

    #[test]
    fn a_commit_behind_the_last_one_goes_back_over_expired_messages() {
        let mut stream = Stream::with_expired_messages();
        stream.commit(0);
        assert_eq!(stream.backlog(), Offset(0)..Offset(5));
    }
}
