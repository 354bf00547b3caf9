//! Listing and cancelling a partition's delayed messages.

use bytes::Bytes;
use millrace_api::{
    Epoch, Error, Result, limits,
    proto::broker::{
        CancelDelayedRequest, CancelDelayedResponse, DelayedSelection, ListDelayedRequest,
        ListDelayedResponse, Record,
    },
};
use millrace_core::partition::{DelayedChange, Found, Held, Log, Outcome, Selection};
use millrace_format::tables::Key;

use super::PartitionReplica;

const CANCELS_PER_ENTRY: usize = 1024;

impl PartitionReplica {
    /// Lists one page of delayed messages. With erasure, their data is still encrypted.
    pub async fn list_delayed(&self, request: ListDelayedRequest) -> Result<ListDelayedResponse> {
        let page = (Key(request.from.into()), (request.limit as usize).min(limits::REQUEST_MESSAGES));
        let Found { messages, next } =
            self.find(request.selection, Epoch(request.epoch), page, |held| held.bytes).await?;
        let read = || {
            let mut records = Vec::new();
            for (slot, Held { attributes, .. }) in messages {
                let record = |data| Record { attributes, data, ..Default::default() };
                records.extend(Log(&self.tables).delayed_data(slot)?.map(record));
            }
            Ok(records)
        };
        Ok(ListDelayedResponse { records: self.tables.store.read(read).await?, next: next.map(as_bytes) })
    }

    pub async fn cancel_delayed(&self, request: CancelDelayedRequest) -> Result<CancelDelayedResponse> {
        let (id, page) = (request.id, (Key(request.from.into()), CANCELS_PER_ENTRY));
        let size = |held: &Held| held.attributes.len() as u64;
        let Found { messages, next } = self.find(request.selection, Epoch(request.epoch), page, size).await?;
        let slots = Vec::from_iter(messages.into_iter().map(|(slot, _)| slot));
        let count = match slots.is_empty() {
            true => self.tables.store.read_briefly(|| Log(&self.tables).cancelled(id)).await?,
            false => match self.change_delayed(DelayedChange::Cancel { id, slots }).await? {
                Outcome::Counted(count) => count,
                _ => 0,
            },
        };
        Ok(CancelDelayedResponse { count, next: next.map(as_bytes) })
    }

    async fn find(
        &self,
        selection: Option<DelayedSelection>,
        epoch: Epoch,
        page: (Key, usize),
        size: fn(&Held) -> u64,
    ) -> Result<Found> {
        let DelayedSelection { tenant, key, ids } =
            selection.ok_or_else(|| Error::invalid("give a selection"))?;
        if ids.len() > limits::REQUEST_MESSAGES {
            return Err(Error::invalid(format!("give up to {} ids", limits::REQUEST_MESSAGES)));
        }
        self.raft.confirm_leadership().await?;
        self.check_epoch(epoch)?;
        let (selection, config) = (Selection { tenant, key, ids: ids.into_iter().collect() }, self.config()?);
        Ok(self.tables.store.read(|| selection.find(page, size, &config.topic, Log(&self.tables))).await?)
    }
}

fn as_bytes(key: Key) -> Bytes {
    key.0.into()
}
