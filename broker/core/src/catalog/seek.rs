//! Moving a subscription's position.
//!
//! A seek first pauses the subscription on every partition. Once none has a lease out, the catalog's
//! leader has it [reset](super::Command::Reset), and the partitions take the new position with their
//! next step. So no worker still holds a message of the old position when one of the new goes out.

use millrace_api::{
    Error, ErrorKind, Result, SubscriptionId,
    proto::admin::{SubscriptionConfig, TopicType},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Catalog, Seek, Subscription};
use crate::partition::{Position, Step};

const WAITING_SEEKS: usize = 16;
const REPLAYS: usize = 10_000;

impl Catalog {
    pub(super) fn seek(&mut self, id: SubscriptionId, seek: &Seek) -> Result<()> {
        let subscription =
            self.subscription_by_id(id).and_then(|found| Some((found, self.topic_by_id(found.topic)?)));
        let (subscription, topic) =
            subscription.ok_or_else(|| ErrorKind::NotFound.because("the subscription is gone"))?;
        if subscription.seeks.iter().chain(&subscription.sought).any(|known| known.id == seek.id) {
            return Ok(());
        }
        match &seek.to {
            Position::Earliest if topic.config.r#type() == TopicType::Queue => {
                return Err(Error::invalid(
                    "a Queue forgets what is settled, so its subscriptions seek only forward",
                ));
            }
            Position::One(partition, _)
                if topic.partitions.iter().all(|placement| placement.id != *partition) =>
            {
                return Err(Error::invalid(format!("the topic has no partition {partition}")));
            }
            _ => {}
        }
        let topic = topic.id;
        self.subscription_mut(id).map_or(Ok(()), |subscription| subscription.queue(seek.clone()))?;
        self.take_step(topic);
        Ok(())
    }

    /// Starts the subscription's next generation with its first waiting seek. Does nothing unless `step` is
    /// the topic's latest, and every partition has taken it.
    pub(super) fn reset(&mut self, id: SubscriptionId, step: Step) {
        let topic = self.subscription_by_id(id).and_then(|subscription| self.topic_by_id(subscription.topic));
        let Some(topic) =
            topic.filter(|topic| [topic.step, topic.confirmed] == [step; 2]).map(|topic| topic.id)
        else {
            return;
        };
        if let Some(subscription) =
            self.subscription_mut(id).filter(|subscription| !subscription.seeks.is_empty())
        {
            subscription.sought = Some(subscription.seeks.remove(0));
            subscription.generation.0 += 1;
            self.take_step(topic);
        }
    }
}

impl Subscription {
    /// Queues the replay in `config`, unless its id has been seen. For a `new` subscription the id is only recorded.
    pub(super) fn replay(&mut self, config: &SubscriptionConfig, new: bool) -> Result<()> {
        let id = xxh3_64(config.replay_id.as_bytes());
        if config.replay_id.is_empty() || !self.replays.insert(id) || new {
            return Ok(());
        }
        if self.replays.len() > REPLAYS {
            return Err(ErrorKind::Conflict
                .because(format!("replay: it has had {REPLAYS} already; use `millrace seek`")));
        }
        self.queue(Seek { id, to: config.replay_from.parse::<millrace_api::Start>()?.into() })
    }

    fn queue(&mut self, seek: Seek) -> Result<()> {
        if self.seeks.len() >= WAITING_SEEKS {
            return Err(ErrorKind::Busy.because("earlier seeks are still waiting for leases to end"));
        }
        self.seeks.push(seek);
        Ok(())
    }
}
