//! Filling a partition with the rows of a backup.
//!
//! The rows go straight to their places. Until the restore is complete, a row of [`Imported`] has every replica treat
//! the partition as empty and unconfigured. The first configuration that is not `restoring` removes that row.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use millrace_api::{Error, Format, Offset, Result, SubscriptionId, proto::broker::Row};
use serde::{Deserialize, Serialize};

use super::{Config, DeliveryState, Lease, Outcome, Partition, Verdict, Work, keys, keys::Kind};
use crate::{
    codec,
    tables::{Change, Changes, Key, StorageError, Table, Tables},
};

/// The rows of some consecutive segments. They are stored only if the partition has exactly `before` segments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    before: u64,
    after: Imported,
    rows: Vec<(Table, Bytes, Bytes)>,
}

/// How many of a backup's segments a partition has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Imported {
    pub count: u64,
    pub total: u64,
}

/// The id that each subscription of a backup has in the cluster that restores it.
pub type Renumbering = BTreeMap<SubscriptionId, SubscriptionId>;

impl Import {
    pub fn new(before: u64, after: Imported, rows: Vec<Row>, ids: &Renumbering) -> Result<Self> {
        let mut import = Self { before, after, rows: Vec::new() };
        for mut row in rows {
            renumber(&mut row, ids)
                .map_err(|error| Error::invalid(format!("a row of the backup: {error}")))?;
            let values = [Some(row.state), row.attributes, row.data];
            let tables = Table::ALL.into_iter().zip(values);
            import.rows.extend(tables.filter_map(|(table, value)| Some((table, row.key.clone(), value?))));
        }
        Ok(import)
    }
}

impl Partition {
    /// How far the restore has come. `None` unless the partition is being restored.
    pub fn imported(&self) -> Option<Imported> {
        self.imported
    }

    /// Fails unless the imported rows make a partition.
    pub fn check_import(tables: &dyn Tables) -> Result<(), StorageError> {
        let config = Self::load_rows(tables)?.config;
        config.map(drop).ok_or_else(|| StorageError::Damaged("it has no configuration".into()))
    }

    /// Answers with the number of segments that the partition has afterwards.
    pub(super) fn import(
        &mut self,
        Import { before, after, rows }: Import,
        changes: &mut Changes,
    ) -> Outcome {
        let count = self.imported.unwrap_or_default().count;
        if self.config.is_some() {
            return Outcome::TurnedAway;
        } else if count != before {
            return Outcome::Counted(count);
        }
        changes
            .0
            .extend(rows.into_iter().map(|(table, key, value)| Change::Put(table, Key(key.into()), value)));
        changes.save_at_least(Format::V2, keys::imported(), &after);
        self.imported = Some(after);
        Outcome::Counted(after.count)
    }

    /// Releases the leases that were out at the time of the backup. Their workers are gone, so no attempt is charged.
    pub(super) fn end_import(&mut self, work: &mut Work<'_>) -> Result<(), StorageError> {
        work.changes.forget(keys::imported());
        let leases = self.subscriptions.iter().map(|(id, progress)| {
            let lease = |offset| match progress.delivery_state(offset) {
                DeliveryState::Leased { handout, .. } => Some(Lease { offset, handout }),
                _ => None,
            };
            (*id, Vec::from_iter(progress.tried().filter_map(lease)))
        });
        for (id, leases) in leases.collect::<Vec<_>>() {
            self.settle(id, &Verdict::Release { delay: Duration::ZERO }, &leases, work)?;
        }
        self.subscriptions.values_mut().for_each(|progress| progress.save(&mut work.changes));
        Ok(())
    }
}

fn renumber(row: &mut Row, ids: &Renumbering) -> Result<(), StorageError> {
    let unknown = |what: &str| StorageError::Damaged(format!("it belongs to no {what}"));
    let new = |id| ids.get(&id).copied().ok_or_else(|| unknown("subscription of the topic"));
    if !row.key.first().is_some_and(u8::is_ascii_lowercase) || *row.key == *keys::imported().0 {
        return Err(unknown("partition"));
    } else if codec::format_of(&row.state) > Format::NEWEST {
        return Err(StorageError::Newer(codec::format_of(&row.state).0));
    }
    if let Some((id, rest)) = keys::split_subscription(&row.key) {
        row.key = keys::subscription(new(id)?).bytes(rest).0.into();
    } else if Kind::of(&row.key) == Kind::Copies {
        // The copies may have outlived their subscription. No subscription has the default id.
        let (end, id) = codec::decode::<(Offset, SubscriptionId)>(&row.state)?;
        row.state = codec::encode(&(end, new(id).unwrap_or_default()));
    } else if *row.key == *keys::config().0 {
        let mut config = codec::decode::<Config>(&row.state)?;
        let subscriptions = std::mem::take(&mut config.subscriptions).into_iter();
        config.subscriptions = subscriptions
            .map(|(id, settings)| Ok((new(id)?, settings)))
            .collect::<Result<_, StorageError>>()?;
        row.state = codec::encode(&config);
    }
    Ok(())
}
