//! Which messages a subscription gets, and why it misses the others.

use std::time::Duration;

use millrace_api::{
    Attributes, Offset, SubscriptionId, Time, limits,
    proto::admin::{Delivery, SubscriptionConfig, TopicConfig},
};

use super::Sighted;
use crate::{
    filter::Filter,
    partition::{Config, FormerFilter, Horizon, Miss, Progress, Revision},
};

/// How a subscription judges messages. The rules stay the same until its revision changes.
#[derive(Debug)]
pub struct Rules {
    pub subscription: SubscriptionId,
    pub revision: Revision,
    pub topic: TopicConfig,
    pub delivery: Delivery,
    /// An error if the filter does not compile here, as one that a newer node has admitted may not.
    filter: Result<Filter, String>,
    formers: Vec<Former>,
    not_before: Time,
    pub horizon: Horizon,
}

#[derive(Debug)]
struct Former {
    filter: Filter,
    /// Messages before this offset were stored before the edit.
    end: Offset,
    /// Messages stored from this time on are no longer withheld for this filter.
    until: Time,
}

/// Why a message is not for the workers.
#[derive(Clone, Debug)]
pub(super) enum Unfit {
    Missed(Miss),
    FilterFailed(Box<str>),
    Expired,
}

impl Rules {
    pub fn new(id: SubscriptionId, config: &Config, progress: &Progress) -> Self {
        let settings = &config.subscriptions[&id].config;
        let former = |former| Former::new(former, config.topic.unmatched_for());
        Self {
            subscription: id,
            revision: progress.revision(),
            topic: config.topic.clone(),
            delivery: settings.delivery(),
            filter: Filter::new(settings).map_err(|error| error.message),
            formers: progress.former_filters().iter().filter_map(former).collect(),
            not_before: progress.not_before(),
            horizon: progress.horizon(),
        }
    }

    /// Whether [`Self::judge`] looks at the time at which a message was stored.
    pub fn goes_by_time(&self) -> bool {
        self.not_before > Time(0) || !self.formers.is_empty()
    }

    /// Whether [`Self::judge`] may evaluate CEL.
    pub fn has_expression(&self) -> bool {
        self.filter.as_ref().is_ok_and(Filter::has_expression) || !self.formers.is_empty()
    }

    /// The attributes on which [`Self::judge`] depends. `None` if it may depend on anything.
    pub fn reads(&self) -> Option<&[String]> {
        self.filter.as_ref().ok().filter(|_| !self.goes_by_time())?.reads()
    }

    /// Whether an unsettled message is in the subscription's backlog. A message on which the filter fails counts.
    pub fn takes(&self, Sighted { offset, stored_at, attributes, is_copy }: Sighted<'_>) -> bool {
        is_copy || !matches!(self.judge(offset, stored_at, attributes), Some(Unfit::Missed(_)))
    }

    pub(super) fn judge(&self, offset: Offset, stored_at: Time, attributes: Attributes<'_>) -> Option<Unfit> {
        let is_early = stored_at < self.not_before;
        let miss =
            match self.filter.as_ref().map_err(Clone::clone).and_then(|filter| filter.matches(attributes)) {
                Ok(false) if is_early => Miss::Unmatched,
                Ok(false) => self.claim_of_formers(offset, stored_at, attributes),
                _ if is_early => Miss::Early,
                Ok(true) => return None,
                Err(reason) => {
                    return Some(Unfit::FilterFailed(
                        reason[..reason.floor_char_boundary(limits::REASON_BYTES)].into(),
                    ));
                }
            };
        Some(Unfit::Missed(miss))
    }

    /// Why a message that the present filter refuses is missed. A former filter that fails on the message
    /// counts as matching, since the message was in its backlog.
    fn claim_of_formers(&self, offset: Offset, stored_at: Time, attributes: Attributes<'_>) -> Miss {
        let claims = |former: &&Former| {
            (offset < former.end || stored_at < former.until)
                && former.filter.matches(attributes) != Ok(false)
        };
        // The latest edit has the furthest end.
        match self.formers.iter().rev().find(claims) {
            Some(former) if offset < former.end => Miss::TakenOut,
            Some(_) => Miss::Former,
            None => Miss::Unmatched,
        }
    }
}

impl Former {
    fn new(stored: &FormerFilter, withheld_for: Duration) -> Option<Self> {
        let (filter_types, filter_expression) = (stored.types.clone(), stored.expression.clone());
        let filter =
            Filter::new(&SubscriptionConfig { filter_types, filter_expression, ..Default::default() });
        Some(Self { filter: filter.ok()?, end: stored.end, until: stored.replaced_at + withheld_for })
    }
}
