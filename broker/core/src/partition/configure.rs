//! Taking a new configuration from the catalog.

use std::{sync::Arc, time::Duration};

use millrace_api::{Epoch, Format, Offset};

use super::{Config, Outcome, Partition, Work, keys};
use crate::tables::{Change, StorageError, Table};

/// The least time that a former filter is remembered. A scan needs the filter to tell which messages an edit
/// took out of the backlog, and may take this long to reach them.
const FORMER_FILTERS_STAY_FOR: Duration = Duration::from_secs(24 * 3600);

impl Partition {
    pub(super) fn configure(&mut self, config: Config, work: &mut Work<'_>) -> Result<Outcome, StorageError> {
        // A deposed catalog leader's late step must undo nothing.
        if config.restoring || self.config.as_ref().is_some_and(|current| config.step <= current.step) {
            return Ok(Outcome::Done);
        }
        if self.config.is_none() {
            (self.head.floor, self.head.end) = (config.first_offset, config.first_offset);
            self.gone.insert(Offset(0)..config.first_offset);
        }
        work.format = config.format;
        let keeps = config.format >= Format::V2 && config.topic.is_queue();
        let gone = self.subscriptions.extract_if(.., |id, _| !config.subscriptions.contains_key(id));
        for (id, progress) in gone.collect::<Vec<_>>() {
            work.changes
                .0
                .extend(Table::ALL.map(|table| Change::DeletePrefix(table, keys::subscription(id))));
            if keeps {
                self.note_departure(&progress);
            }
        }
        let had_none = self.subscriptions.is_empty();
        if had_none {
            self.unkeep_from(Offset(0));
        }
        for (&id, settings) in &config.subscriptions {
            let earlier = self.config.as_ref().and_then(|earlier| earlier.subscriptions.get(&id));
            let edited = earlier.filter(|earlier| !earlier.config.has_filter_of(&settings.config));
            let sought = settings
                .position
                .as_ref()
                .filter(|_| earlier.is_none_or(|earlier| earlier.generation != settings.generation));
            if earlier.is_some() && edited.is_none() && sought.is_none() {
                continue;
            }
            let edited = edited.filter(|_| config.format >= Format::V2).map(|earlier| earlier.config.clone());
            // Of several subscriptions that arrive in one step, format 1 treats only the first as the topic's first.
            let is_first = if keeps { had_none } else { self.subscriptions.is_empty() };
            let mut progress = match self.subscriptions.remove(&id) {
                Some(progress) => progress,
                None => self.begin(id, &config, is_first, work)?.into(),
            };
            if let Some(earlier) = edited {
                let stale = work.time - config.topic.unmatched_for().max(FORMER_FILTERS_STAY_FOR);
                progress.passed.note_edit(&earlier, self.head.end, work.time, stale);
                self.owe_review(&mut progress);
            }
            if let Some(position) = sought {
                self.seek(&mut progress, position, &config, work)?;
            }
            progress.revise();
            progress.save(&mut work.changes);
            self.subscriptions.insert(id, progress);
        }
        self.mark(Epoch(config.routes.epoch), &mut work.changes);
        // A subscription that has gone may have been the last to hold some messages.
        work.settled.push(Offset(0)..self.head.end);
        work.changes.save(keys::config(), &config);
        self.config = Some(Arc::new(config));
        Ok(Outcome::Done)
    }
}
