//! Deleting resources. Data stays unless the caller or the resource's policy says otherwise.

use std::{sync::Arc, time::Duration};

use millrace_api::{
    Name, Result, Time,
    proto::admin::{Change, DeletionPolicy, Kind},
};

use super::{Catalog, missing};

impl Catalog {
    pub(super) fn delete(
        &mut self,
        kind: Kind,
        name: &Name,
        purge: Option<bool>,
        now: Time,
    ) -> Result<Change> {
        let change = match kind {
            Kind::Topic => self.delete_topic(name, purge),
            Kind::Subscription => self.delete_subscription(name, purge, now),
            Kind::Schema => self.delete_schema(name),
            Kind::Group => {
                self.groups.remove(name).inspect(|group| self.note_claim(group)).map(|_| Change::Deleted)
            }
        };
        change.ok_or_else(|| missing(kind.noun(), name))
    }

    pub(super) fn expire(&mut self, now: Time) {
        let over =
            self.subscriptions.extract_if(.., |_, s| s.retained_until.is_some_and(|until| until <= now));
        for topic in over.map(|(_, subscription)| subscription.topic).collect::<Vec<_>>() {
            self.take_step(topic);
        }
    }

    fn delete_topic(&mut self, name: &Name, purge: Option<bool>) -> Option<Change> {
        let topic = self.topics.get_mut(name)?;
        let id = topic.id;
        if purge.unwrap_or(topic.config.deletion_policy() == DeletionPolicy::Delete && !topic.retained) {
            self.topics.remove(name);
            self.subscriptions.retain(|_, subscription| subscription.topic != id);
            self.schemas.retain(|_, schema| schema.topic != id);
            return Some(Change::Deleted);
        }
        if !topic.retained {
            Arc::make_mut(topic).retained = true;
            self.take_step(id);
        }
        Some(Change::Retained)
    }

    fn delete_subscription(&mut self, name: &Name, purge: Option<bool>, now: Time) -> Option<Change> {
        let subscription = self.subscriptions.get_mut(name)?;
        let (topic, retained) = (subscription.topic, subscription.retained_until.is_some());
        if purge.unwrap_or(subscription.config.deletion_policy() == DeletionPolicy::Delete && !retained) {
            self.subscriptions.remove(name);
            self.take_step(topic);
            return Some(Change::Deleted);
        }
        if !retained {
            let until = now + Duration::from_millis(subscription.config.retain_for_ms);
            Arc::make_mut(subscription).retained_until = Some(until);
            self.take_step(topic);
        }
        Some(Change::Retained)
    }
}
