//! Why a message of the log has not been handled, as far as its partition can tell.

use millrace_api::{
    Attributes, Offset, Owner, PartitionId, TenantHash, Time,
    proto::{admin::Delivery, v1::MessageState},
};

use super::{Dispatcher, Now, gates::Hold, rules::Unfit};
use crate::partition::{DeliveryState, Miss, Progress, SubscriptionSettings};

/// A message of the log, without its data.
#[derive(Clone, Copy, Debug)]
pub struct Sighted<'a> {
    pub offset: Offset,
    pub stored_at: Time,
    pub attributes: Attributes<'a>,
    /// Whether the message is a redriven copy, to which no filter applies.
    pub is_copy: bool,
}

#[derive(Debug)]
pub struct Finding {
    pub state: MessageState,
    pub detail: String,
    /// The key's former partition, if the message waits for older messages there.
    pub former: Option<PartitionId>,
}

impl Dispatcher {
    /// The tier of the workers that serve the tenant. Empty for workers without a tier.
    pub fn served_by(&self, tenant: TenantHash) -> &str {
        let class = self.classes.share(Some(tenant)).class;
        self.classes.served().find(|(served, _)| *served == class).map_or("", |(_, tier)| tier)
    }

    /// The oldest unsettled message of the key with this hash, if that message has come up.
    pub fn head_of_key(&self, key: u64) -> Option<Offset> {
        self.items_up().filter(|item| item.key == Some(key)).map(|item| item.offset).min()
    }

    /// The message's state, with a sentence for people. `is_behind` says whether an older message that must
    /// go first is unsettled in this partition.
    pub fn explain(
        &self,
        message: Sighted<'_>,
        is_behind: bool,
        (settings, progress): (&SubscriptionSettings, &Progress),
        now: Now,
    ) -> Finding {
        let Sighted { offset, stored_at, attributes, is_copy } = message;
        let owner = self.rules.topic.owner(attributes);
        let tenant = TenantHash::of(owner.tenant);
        let miss = match self.rules.judge(offset, stored_at, attributes) {
            Some(Unfit::Missed(miss)) if !is_copy => Some(miss),
            _ => None,
        };
        let former = self.gate_before(offset, owner).map(Hold::former);
        let expired_at = attributes.times().expires_at.filter(|time| *time < now.wall).map(Time::rfc3339);
        let (state, detail) = match (progress.delivery_state(offset), miss) {
            (DeliveryState::Leased { .. }, _) => (
                MessageState::Out,
                format!("a worker has it, for attempt {}", progress.next_grant(offset).attempt),
            ),
            (DeliveryState::Settled, Some(miss @ (Miss::TakenOut | Miss::Early))) => (
                MessageState::Filtered,
                filtered(miss, progress) + "; it may have been handled before that was set",
            ),
            (_, Some(miss)) => (MessageState::Filtered, filtered(miss, progress)),
            (DeliveryState::Settled, _) => {
                let others = "or purged as a dead letter, or erased, \
                              or passed over by the subscription's start, an earlier filter, a seek or a skip";
                let expiry = expired_at.map(|time| format!(", or it expired at {time}")).unwrap_or_default();
                (MessageState::Settled, format!("it was acked, {others}{expiry}"))
            }
            _ if let Some(time) = expired_at => {
                (MessageState::Settled, format!("it expired at {time}, and will not be delivered"))
            }
            _ if !self.delivers => (MessageState::Paused, halted(settings).into()),
            _ if self.classes.is_paused(tenant) => {
                (MessageState::Paused, "its tenant is paused: `millrace tenants resume` lets it go on".into())
            }
            _ if is_behind && self.rules.delivery == Delivery::Keyed => {
                (MessageState::BehindKey, "an older message of its key is not settled".into())
            }
            _ if is_behind => {
                let order = "the partition is delivered in the log's order";
                (MessageState::BehindKey, format!("{order}, and an older message is not settled"))
            }
            _ if let Some(former) = former => {
                let cause = format!(
                    "its key has moved here from partition {former}, where older messages are not settled"
                );
                (MessageState::BehindKey, cause)
            }
            (DeliveryState::Due(due), _) if due > now.wall => {
                let cause = match progress.failure(offset) {
                    Some((attempts, reason)) => format!("attempt {attempts} failed ({reason})"),
                    None => "a worker released it with a delay".into(),
                };
                (MessageState::BackingOff, format!("{cause}; it is tried again at {}", due.rfc3339()))
            }
            _ if let Some(limit) = self.throttle.rate_reached(tenant, now.steady) => {
                (MessageState::Limited, format!("the subscription delivers as fast as its {limit} allows"))
            }
            _ => (MessageState::Ready, "it goes to a worker when its turn comes".into()),
        };
        Finding { state, detail, former: former.filter(|_| state == MessageState::BehindKey && !is_behind) }
    }

    /// The gate that holds the message, even if the message is still in its lane.
    fn gate_before(&self, offset: Offset, owner: Owner<'_>) -> Option<Hold> {
        let key = owner.key_hash().filter(|_| self.rules.delivery == Delivery::Keyed);
        let tenant =
            Some(TenantHash::of(owner.tenant)).filter(|hash| self.backlog.tenants.find(*hash).is_some());
        let hold = self.gates.check((offset, key), tenant, false, &self.classes)?;
        ((key.is_some() || self.follows_log()) && self.gates.is_holding(hold)).then_some(hold)
    }
}

fn filtered(miss: Miss, progress: &Progress) -> String {
    match miss {
        Miss::Unmatched => "the subscription's filter does not match it".into(),
        Miss::Former | Miss::TakenOut => {
            "the subscription's filter has not matched it since it was edited".into()
        }
        Miss::Early => {
            format!("it was stored before the subscription's start at {}", progress.not_before().rfc3339())
        }
    }
}

/// Why nothing of the subscription goes out.
fn halted(settings: &SubscriptionSettings) -> &'static str {
    if settings.config.paused {
        "the subscription is paused: set `paused: false` in its manifest"
    } else if settings.seeking {
        "a seek waits for the messages that are out"
    } else {
        "the subscription or its topic is deleted, or the topic no longer admits its namespace"
    }
}
