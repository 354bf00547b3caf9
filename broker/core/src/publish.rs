//! Admitting a publish: what a partition's leader checks before it proposes a batch, and what it answers.

use millrace_api::{
    Batch, BatchBuilder, Epoch, Error, ErrorKind, Offset, PartitionId, Result, Row, Stamps, Time, Times,
    limits,
    proto::{admin::TopicConfig, broker},
};

use crate::{
    clock::SLACK,
    partition::{Config, Expectation, Note},
};

/// Where a batch's messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Producer,
    /// A redrive. Its messages were admitted once, so the topic's current admission rules do not apply.
    DeadLetters,
}

/// A batch whose every message is well formed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    pub count: usize,
    /// The epoch in force, if its routes lead every message to this partition. With `None`, the batch is proposed only
    /// to record that it was turned away.
    pub epoch: Option<Epoch>,
    pub timed: Timed,
}

/// The messages of a batch that are delayed or expire.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timed {
    /// The messages' indexes in the batch, sorted.
    pub indexes: Vec<u32>,
    /// The index and the due time of each delayed message. `due_bytes` is their total size.
    pub due: Vec<(u32, Time)>,
    due_bytes: u64,
}

impl Timed {
    /// Validates each message of `batch`, as far as that does not depend on the topic.
    pub fn of(batch: &Batch) -> Result<Self> {
        let (mut timed, mut indexes) = (Self::default(), 0..);
        batch.check(|row| timed.check(indexes.next().unwrap_or_default(), &row))?;
        Ok(timed)
    }

    /// The messages that are due too far ahead, or for which the topic has no room while it has `held` bytes of
    /// delayed messages. A topic without any takes one batch of any size.
    pub fn refusals(&self, topic: &TopicConfig, held: u64, now: Time) -> Vec<(u32, Error)> {
        let full_at = topic.max_bytes.filter(|limit| excess(held, self.due_bytes, limit / 2) > 0);
        let refusal = |due: Time| {
            match full_at {
            // The slack allows for the clock of whoever computed the due time.
            _ if due > now + limits::DELAY + SLACK => Some(Error::invalid(format!(
                "a message can be delayed by up to 366 days, and {} is further ahead",
                due.rfc3339()
            ))),
            Some(limit) if due > now => Some(ErrorKind::Full.because(format!(
                "delayed messages have filled half of the topic's retention.maxBytes of {limit}: cancel some, or raise it"
            ))),
            _ => None,
        }
        };
        self.due.iter().filter_map(|(index, due)| Some((*index, refusal(*due)?))).collect()
    }

    fn check(&mut self, index: u32, row: &Row<'_>) -> Result<()> {
        let times = row.attributes.check()?;
        if times != Times::default() {
            self.indexes.push(index);
        }
        if let Some(due) = times.deliver_at {
            self.due.push((index, due));
            self.due_bytes += (row.place.len() + row.data.len()) as u64;
        }
        Ok(())
    }
}

/// Validates each message of `batch`, and checks that it belongs in this partition. `callers` is the epoch of the
/// routes by which the caller chose the partition.
pub fn check(config: &Config, batch: &Batch, callers: Epoch, origin: Origin) -> Result<Checked> {
    let takes_all = config.routes.sole_partition() == Some(config.partition);
    let (mut belongs, mut timed, mut index) = (true, Timed::default(), 0);
    let count = batch.check(|row| {
        match origin {
            Origin::Producer => {
                timed.check(index, &row)?;
                config.topic.admit(row.attributes, row.data.len())?;
            }
            Origin::DeadLetters => _ = Stamps::split(row.attributes).1.check()?,
        }
        index += 1;
        belongs &= takes_all || config.takes(config.topic.routed_as(row.attributes));
        Ok(())
    })?;
    Ok(Checked { count, epoch: config.verdict(belongs, callers)?, timed })
}

/// A checked batch of dead letters, which no longer expire once they are redriven.
pub fn without_expiry(batch: Batch) -> Batch {
    if Batch::rows(&batch.attributes).all(|row| row.attributes.times().expires_at.is_none()) {
        return batch;
    }
    let mut lasting = BatchBuilder::with_room_like(&batch);
    for row in Batch::rows(&batch.attributes) {
        lasting.push_parts(&row.attributes.without_expiry(), &batch.data[row.data]);
    }
    lasting.build()
}

/// The bytes that a Queue holding `held` bytes must free to take `batch` more within `limit`. An empty Queue takes any
/// batch, or one larger than the limit would be refused for ever.
pub fn excess(held: u64, batch: u64, limit: u64) -> u64 {
    (held + batch).saturating_sub(limit).min(held)
}

/// Fails unless each of the `given` expected versions covers a run of one key's messages in an entity stream,
/// and none of those messages is delayed, as `due` lists them.
pub fn expectations(
    topic: &TopicConfig,
    given: &[broker::Expectation],
    batch: &Batch,
    due: &[(u32, Time)],
) -> Result<Vec<Expectation>> {
    let (mut owners, mut next) = (Batch::rows(&batch.attributes).map(|row| topic.owner(row.attributes)), 0);
    let check = |&broker::Expectation { first, count, version }| {
        let run: Vec<_> =
            owners.by_ref().skip(first.checked_sub(next)? as usize).take(count as usize).collect();
        next = first.checked_add(count)?;
        let is_sound =
            topic.entity_streams && run.len() == count as usize && run.chunk_by(PartialEq::eq).count() == 1;
        let is_delayed =
            due.get(due.partition_point(|(index, _)| *index < first)).is_some_and(|(index, _)| *index < next);
        (is_sound && !is_delayed).then_some(Expectation { first, count, version })
    };
    given.iter().map(check).collect::<Option<_>>().ok_or_else(|| {
        Error::invalid("an expected version is for one key of an entity stream, without a delay")
    })
}

/// The result to tell the producer for each message of a batch. Newly stored messages have offsets from `next` on, so
/// there is nothing to tell if all were stored without a version.
pub fn report(notes: Vec<Note>, partition: PartitionId, mut next: Offset) -> Vec<broker::Note> {
    if notes.iter().all(|note| *note == Note::Stored(None)) {
        return Vec::new();
    }
    let place = |partition: PartitionId, offset: Offset, version| broker::Note {
        partition: partition.0,
        offset: offset.0,
        version,
        ..Default::default()
    };
    let delayed = |partition, due: Time| broker::Note {
        deliver_at_ms: Some(due.0),
        ..place(partition, Offset(0), None)
    };
    let report = |note| match note {
        Note::Stored(version) => {
            let offset = next;
            next = next.plus(1);
            place(partition, offset, version)
        }
        Note::Delayed(due) => delayed(partition, due),
        Note::Duplicate(first) => {
            let stored = || place(first.partition, first.offset, first.version);
            broker::Note {
                duplicate: true,
                ..first.deliver_at.map_or_else(stored, |due| delayed(first.partition, due))
            }
        }
        Note::Conflict(current) => {
            broker::Note { conflict: true, version: Some(current), ..Default::default() }
        }
    };
    notes.into_iter().map(report).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_frees_what_the_batch_needs_and_an_empty_one_takes_any() {
        assert_eq!(
            [excess(60, 40, 100), excess(70, 40, 100), excess(5, 400, 100), excess(0, 400, 100)],
            [0, 10, 5, 0]
        );
    }

    #[test]
    fn only_stored_messages_take_offsets() {
        let notes = vec![Note::Stored(None), Note::Conflict(4), Note::Stored(None)];
        let told = report(notes, PartitionId(1), Offset(7));
        let told: Vec<_> = told.iter().map(|note| (note.conflict, note.offset)).collect();
        assert_eq!(told, [(false, 7), (true, 0), (false, 8)]);
    }
}
