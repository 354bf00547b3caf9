//! Trying a schema on a partition's newest messages, for a dry run.

use std::collections::VecDeque;

use bytes::Bytes;
use millrace_api::{Attributes, Batch, Message, Offset, Result, Stamps, Time, proto::admin::SchemaConfig};
use millrace_core::partition::Log;
use millrace_format::StorageError;
use millrace_schema::Schema;

use super::PartitionReplica;
use crate::{
    erasure::{self, Keyring},
    protocol::Sample,
};

/// How many of a topic's newest messages are tried.
pub const SAMPLES: usize = 1000;
/// A partition reads no further chunk once it has read this much.
const BYTES: usize = 64 << 20;

impl PartitionReplica {
    /// Tries the one version of `config`. Gives a sample of each of the newest messages, newest first.
    pub async fn try_schema(&self, config: &SchemaConfig, keyring: &Keyring) -> Result<Vec<(Time, Sample)>> {
        let (store, topic) = (&self.tables.store, &self.config()?.topic);
        let schema = store.work_briefly_if(false, || Schema::compile(config)).await?;
        let version = config.versions.first().map_or("", |version| &version.name);
        let (mut offsets, mut samples, mut bytes, mut has_cause) = (self.newest()?, Vec::new(), 0, false);
        while !offsets.is_empty() && bytes < BYTES {
            let (stored_at, messages) = store.read(|| self.take_last_chunk(&mut offsets)).await?;
            let mut parts = Vec::from_iter(messages.into_iter().map(Message::into_parts));
            if topic.has_erasure() {
                let each = parts.iter_mut().map(|(attributes, data)| [attributes, data]).collect();
                erasure::open(keyring, self.group().topic, topic, each).await?;
            }
            let sample = |(attributes, data): &(Bytes, Bytes)| {
                bytes += attributes.len() + data.len();
                let (stamps, own) = Stamps::split(Attributes::new(attributes));
                let is_other = own.get("type") != Some(&config.r#type)
                    || stamps.erased
                    || (topic.compaction && data.is_empty());
                let checked = (!is_other).then(|| schema.check_version(version, own, data));
                let sample = match checked {
                    None => Sample::Other,
                    Some(Ok(())) => Sample::Fits,
                    Some(Err(error)) => {
                        Sample::Breaks((!std::mem::replace(&mut has_cause, true)).then_some(error.message))
                    }
                };
                (stored_at, sample)
            };
            store.work_briefly_if(false, || samples.extend(parts.iter().rev().map(sample))).await;
        }
        Ok(samples)
    }

    /// The offsets of the newest messages, in order.
    fn newest(&self) -> Result<Vec<Offset>> {
        self.as_leader(|partition, _, end| {
            let mut runs = VecDeque::new();
            for run in partition.held(Offset(0)..end) {
                runs.drain(..runs.len().saturating_sub(SAMPLES));
                runs.push_back(run.start.0..run.end.0);
            }
            let mut offsets = Vec::from_iter(runs.into_iter().flatten().rev().take(SAMPLES).map(Offset));
            offsets.reverse();
            offsets.retain(|offset| !partition.is_copy(*offset));
            offsets
        })
    }

    /// Removes the offsets of the last chunk from the end of `offsets`. Returns when that chunk was stored, and the
    /// messages at those offsets.
    fn take_last_chunk(&self, offsets: &mut Vec<Offset>) -> Result<(Time, Vec<Message>), StorageError> {
        let (log, Some(last)) = (Log(&self.tables), offsets.pop()) else { return Ok(Default::default()) };
        // It may have been settled or removed meanwhile.
        let Some(chunk) = log.chunk_from(last)?.filter(|chunk| chunk.first <= last) else {
            return Ok(Default::default());
        };
        let own = offsets.split_off(offsets.partition_point(|offset| *offset < chunk.first));
        let (attributes, data) = log.attributes(&chunk)?.zip(log.data(&chunk)?).unwrap_or_default();
        let batch = Batch { attributes, data };
        let wanted = chunk
            .rows(&batch.attributes)
            .filter(|(offset, _)| *offset == last || own.binary_search(offset).is_ok());
        Ok((chunk.stored_at, wanted.filter_map(|(_, row)| batch.message(&row)).collect()))
    }
}
