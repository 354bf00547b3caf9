//! Admitting a publish: what a partition's leader checks before it proposes a batch, and what it answers.

use millrace_api::{
    Batch, Epoch, Error, Offset, PartitionId, Result, Stamps,
    proto::{admin::TopicConfig, broker},
};

use crate::partition::{Config, Expectation, Note};

/// Where a batch's messages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Producer,
    /// A redrive. Its messages were admitted once, so the topic's current admission rules do not apply.
    DeadLetters,
}

/// A batch whose every message is well formed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    pub count: usize,
    /// The epoch in force, if its routes lead every message to this partition. With `None`, the batch is proposed only
    /// to record that it was turned away.
    pub epoch: Option<Epoch>,
}

/// Validates each message of `batch`, and checks that it belongs in this partition. `callers` is the epoch of the
/// routes by which the caller chose the partition.
pub fn check(config: &Config, batch: &Batch, callers: Epoch, origin: Origin) -> Result<Checked> {
    let takes_all = config.routes.sole_partition() == Some(config.partition);
    let mut belongs = true;
    let count = batch.check(|row| {
        match origin {
            Origin::Producer => {
                row.attributes.check()?;
                config.topic.admit(row.attributes, row.data.len())?;
            }
            Origin::DeadLetters => Stamps::split(row.attributes).1.check()?,
        }
        belongs &= takes_all || config.takes(config.topic.routed_as(row.attributes));
        Ok(())
    })?;
    Ok(Checked { count, epoch: config.verdict(belongs, callers)? })
}

/// The bytes that a Queue holding `held` bytes must free to take `batch` more within `limit`. An empty Queue takes any
/// batch, or one larger than the limit would be refused for ever.
pub fn excess(held: u64, batch: u64, limit: u64) -> u64 {
    (held + batch).saturating_sub(limit).min(held)
}

/// Fails unless each of the `given` expected versions covers a run of one key's messages in an entity stream.
pub fn expectations(
    topic: &TopicConfig,
    given: &[broker::Expectation],
    batch: &Batch,
) -> Result<Vec<Expectation>> {
    let (mut owners, mut next) = (Batch::rows(&batch.attributes).map(|row| topic.owner(row.attributes)), 0);
    let check = |&broker::Expectation { first, count, version }| {
        let run: Vec<_> =
            owners.by_ref().skip(first.checked_sub(next)? as usize).take(count as usize).collect();
        next = first.checked_add(count)?;
        let is_sound =
            topic.entity_streams && run.len() == count as usize && run.chunk_by(PartialEq::eq).count() == 1;
        is_sound.then_some(Expectation { first, count, version })
    };
    given
        .iter()
        .map(check)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::invalid("an expected version is for one key of an entity stream"))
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
    let report = |note| match note {
        Note::Stored(version) => {
            let offset = next;
            next = next.plus(1);
            place(partition, offset, version)
        }
        Note::Duplicate(first) => {
            broker::Note { duplicate: true, ..place(first.partition, first.offset, first.version) }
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
