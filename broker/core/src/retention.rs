//! What a topic's `retention` removes.
//!
//! `maxBytes` holds for a whole topic, whose partitions have different leaders. Each leader tells the
//! others a [`Profile`] of its log, and all work out from those the same time up to which to remove.

use millrace_api::{Offset, Time, proto::admin::TopicConfig};
use serde::{Deserialize, Serialize};

use crate::{codec::format2, partition::Chunk};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub bytes: u64,
    /// Samples of the oldest chunks, ever further apart: when each was stored, and the log's bytes up to its
    /// end. Filled in only while the topic is too large.
    front: Vec<(Time, u64)>,
    /// The bytes of the partition's delayed messages, which retention never removes.
    #[serde(with = "format2::field")]
    pub delayed: u64,
}

impl Profile {
    pub fn new(bytes: u64, oldest: &[Chunk]) -> Self {
        let (mut front, mut sum) = (Vec::<(Time, u64)>::new(), 0);
        for (index, chunk) in oldest.iter().enumerate() {
            sum += chunk.bytes;
            if front.last().is_none_or(|(_, last)| sum >= last + last / 2) || index + 1 == oldest.len() {
                front.push((chunk.stored_at, sum));
            }
        }
        Self { bytes, front, delayed: 0 }
    }

    pub fn with_delayed(self, delayed: u64) -> Self {
        Self { delayed, ..self }
    }

    /// An upper bound on the bytes that were stored at or before `time`.
    fn stored_by(&self, time: Time) -> u64 {
        match self.front.iter().position(|(stored_at, _)| *stored_at > time) {
            Some(0) => 0,
            Some(later) => self.front[later].1,
            None => self.bytes,
        }
    }
}

/// By how many bytes a topic with these partitions is over its `maxBytes`.
pub fn excess(topic: &TopicConfig, profiles: &[Profile]) -> u64 {
    topic
        .max_bytes
        .map_or(0, |limit| profiles.iter().map(|profile| profile.bytes).sum::<u64>().saturating_sub(limit))
}

/// The offset before which a partition of a Stream that is too large removes its `oldest` chunks.
/// `profiles` include its `own`. It may take a few rounds until the topic fits.
pub fn overflow(
    topic: &TopicConfig,
    oldest: &[Chunk],
    own: &Profile,
    profiles: &[Profile],
) -> Option<Offset> {
    let excess = excess(topic, profiles);
    if profiles.iter().any(|profile| profile.bytes > 0 && profile.front.is_empty()) {
        return None;
    }
    let stored_by = |time| profiles.iter().map(|profile| profile.stored_by(time)).sum::<u64>();
    let times = || profiles.iter().flat_map(|profile| &profile.front).map(|(time, _)| *time);
    let time = times().filter(|time| stored_by(*time) <= excess).max().or(times().min())?;
    // If even the oldest time covers more than the excess, each partition removes its proportional share.
    let mut share =
        (u128::from(excess) * u128::from(own.stored_by(time))).div_ceil(stored_by(time).max(1).into()) as u64;
    let removed = oldest.iter().take_while(|chunk| {
        let wanted = chunk.stored_at <= time && share > 0;
        share = share.saturating_sub(chunk.bytes);
        wanted
    });
    removed.last().map(|chunk| chunk.offsets().end)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_topic_ends_up_with_exactly_its_newest_chunks(
            stored in proptest::collection::vec((0..3usize, 1..100u64), 1..200),
            limit in 1..5000u64,
        ) {
            let topic = TopicConfig { max_bytes: Some(limit), ..Default::default() };
            let mut logs = [const { Vec::new() }; 3];
            for (time, (partition, bytes)) in (0..).zip(&stored) {
                logs[*partition].push(Chunk { tenant: None, thinned: 0, first: Offset(time), count: 1, bytes: *bytes, stored_at: Time(time) });
            }
            for _ in 0..stored.len() {
                let profiles = logs.each_ref().map(|log| Profile::new(log.iter().map(|chunk| chunk.bytes).sum(), log));
                for (log, own) in logs.iter_mut().zip(&profiles) {
                    let floor = overflow(&topic, log, own, &profiles).unwrap_or_default();
                    log.retain(|chunk| chunk.first >= floor);
                }
            }
            let sums = stored.iter().rev().scan(0, |sum, (_, bytes)| { *sum += bytes; Some(*sum) });
            let first_kept = stored.len() - sums.take_while(|sum| *sum <= limit).count();
            let mut kept: Vec<_> = logs.concat().iter().map(|chunk| chunk.first.0 as usize).collect();
            kept.sort_unstable();
            prop_assert_eq!(kept, (first_kept..stored.len()).collect::<Vec<_>>());
        }
    }
}
