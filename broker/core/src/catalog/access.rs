//! Who may do what to a topic or a subscription.

use millrace_api::{
    Account, Caller, Error, ErrorKind, Name, Result, Right, Role, SubscriptionId, TopicId,
    proto::admin::Grants,
};

use super::{Catalog, Subscription, Topic};

/// What a [`Right`] is asked for on.
#[derive(Clone, Copy, Debug)]
pub enum Object<'a> {
    /// A topic or a subscription, as the right says.
    Named(&'a Name),
    Topic(TopicId),
    Subscription(SubscriptionId),
}

impl Catalog {
    /// Fails unless `caller` has `right` on `object`. The error does not reveal which names another namespace has.
    pub fn authorize(&self, caller: &Caller, right: Right, object: Object<'_>) -> Result<()> {
        let account = match caller.limited() {
            Some(account) => account,
            None if matches!(right, Right::Consume | Right::Operate) => {
                let subscription = self.find_subscription(object).ok();
                return subscription.map_or(Ok(()), |subscription| self.check_grant(subscription));
            }
            None => return Ok(()),
        };
        if account.role().is_some_and(|role| role < Role::with(right)) {
            return Err(account.lacks(Role::with(right), right.action()));
        }
        match object {
            Object::Named(name) if !right.is_on_topic() && name.namespace != account.name.namespace => {
                Err(foreign(account))
            }
            _ if !right.is_on_topic() => {
                self.allow_subscription(account, right, self.find_subscription(object)?)
            }
            Object::Named(name) => match self.topic(name) {
                Err(_) if name.namespace != account.name.namespace => Err(unlisted(account, right, name)),
                topic => topic?.allow(account, right),
            },
            Object::Topic(id) => self.topic_by_id(id).ok_or_else(gone)?.allow(account, right),
            Object::Subscription(_) => Err(gone()),
        }
    }

    /// Fails unless the topic admits subscribers of the subscription's namespace.
    pub fn check_grant(&self, subscription: &Subscription) -> Result<()> {
        self.topic_of(subscription).map_or(Ok(()), |topic| topic.check_grant(&subscription.name.namespace))
    }

    fn allow_subscription(&self, account: &Account, right: Right, subscription: &Subscription) -> Result<()> {
        if subscription.name.namespace != account.name.namespace {
            return Err(foreign(account));
        }
        match self.check_grant(subscription) {
            Err(_) if matches!(right, Right::Settle | Right::Locate) => Ok(()),
            Ok(()) if account.role().is_some() => Ok(()),
            granted => granted
                .and_then(|()| self.topic_of(subscription).ok_or_else(gone)?.allow(account, Right::Read)),
        }
    }

    fn find_subscription(&self, object: Object<'_>) -> Result<&Subscription> {
        match object {
            Object::Named(name) => self.subscription(name).map(AsRef::as_ref),
            Object::Subscription(id) => self.subscription_by_id(id).map(AsRef::as_ref).ok_or_else(gone),
            Object::Topic(_) => Err(gone()),
        }
    }

    fn topic_of(&self, subscription: &Subscription) -> Option<&Topic> {
        self.topic_by_id(subscription.topic).map(AsRef::as_ref)
    }
}

impl Topic {
    pub fn check_grant(&self, namespace: &str) -> Result<()> {
        if Grants::admit(self.config.subscribers.as_ref(), &self.name.namespace, namespace, None) {
            return Ok(());
        }
        Err(ErrorKind::Forbidden.because(format!(
            "topicRef: the access.subscribers of topic {} do not include the namespace {namespace}: have its owner add it",
            self.name
        )))
    }

    fn allow(&self, account: &Account, right: Right) -> Result<()> {
        let (config, Name { namespace, name }) = (&self.config, &account.name);
        let on =
            |list: &Option<Grants>| Grants::admit(list.as_ref(), &self.name.namespace, namespace, Some(name));
        let allowed = match right {
            _ if account.role().is_some() => *namespace == self.name.namespace,
            Right::Publish => on(&config.publishers),
            Right::Read => on(&config.subscribers),
            Right::Forget => on(&config.admins),
            _ => [&None, &config.publishers, &config.subscribers, &config.admins].into_iter().any(on),
        };
        if allowed { Ok(()) } else { Err(unlisted(account, right, &self.name)) }
    }
}

fn unlisted(account: &Account, right: Right, topic: &Name) -> Error {
    if account.role().is_some() {
        return ErrorKind::Forbidden.because(format!("{account} reaches no other namespace"));
    }
    let list = match right {
        Right::Publish => "access.publishers",
        Right::Read => "access.subscribers",
        Right::Forget => "access.admins",
        _ => "access",
    };
    ErrorKind::Forbidden.because(format!("{account} is not in the {list} of topic {topic}"))
}

fn foreign(account: &Account) -> Error {
    ErrorKind::Forbidden.because(format!("{account} may use the subscriptions of its own namespace only"))
}

fn gone() -> Error {
    ErrorKind::Moved.because("this broker does not know the topic or the subscription")
}
