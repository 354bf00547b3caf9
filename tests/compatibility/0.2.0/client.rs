//! What the public API of `millrace-client` 0.2.0 adds to that of 0.1.0, without its `#[doc(hidden)]` items.
//!
//! Nothing here runs. If this file stops compiling, so may a program that was written against 0.2.0.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    ops::{Deref, Sub},
    panic::{RefUnwindSafe, UnwindSafe},
    str::FromStr,
    time::Duration,
};

use futures::Stream;
use millrace_client::{
    Attributes, BatchHandler, BatchOptions, BatchVerdict, Cancel, Client, ConnectOptions, Delayed,
    DelayedCursor, DelayedOptions, DelayedPage, Error, ErrorKind, Explanation, Failure, FailureFilter,
    FailureGroup, FailureSummary, GroupSummary, Holder, Leased, LeasedBatch, ListOptions, Listing, Message,
    MessagePlace, MessageState, Messages, Offset, Page, PartitionId, Published, Question, ReadOptions,
    Received, RemovedBy, Result, Schema, SchemaVersion, SearchCursor, SeekPreview, SeekTo, Selection, Sought,
    Stored, Subscription, SubscriptionStatus, SubscriptionSummary, TenantCursor, TenantOptions, TenantPage,
    TenantStatus, Time, Times, Timing, Topic, TopicStatus, TopicSummary, Verdict, Violation, WorkOptions,
    WorkerStatus,
};
use serde::Serialize;

/// The type has these traits, and those that every type of the crate has.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: fn() = {
            fn check<T: Debug + Send + Sync + Unpin + $($bounds)+>() {}
            check::<$type>
        };
    };
}

/// Like `implements!`, for plain data, which can also be cloned and can cross `catch_unwind`.
macro_rules! data {
    ($type:ty $(: $($bounds:tt)+)?) => {
        implements!($type: Clone + UnwindSafe + RefUnwindSafe $(+ $($bounds)+)?);
    };
}

/// The struct has at least these fields, and they can be moved out of it.
macro_rules! fields {
    ($type:ty { $($name:ident: $field:ty),+ $(,)? }) => {
        const _: fn($type) = |value| {
            $(is::<$field>(value.$name);)+
        };
    };
}

fn is<T>(_: T) {}

fn gives<T>(_: impl Future<Output = T> + Send) {}

// Errors

fields! { Error { errors: Vec<Violation>, retry_after: Option<Duration> } }
const _: [ErrorKind; 3] = [ErrorKind::NotFinalized, ErrorKind::SchemaViolation, ErrorKind::OverQuota];

data!(Violation: Default + Eq + Hash + Serialize + prost::Message);
fields! { Violation { pointer: String, detail: String } }

// Times and tokens

data!(Time: Sub<Duration, Output = Time>);
const _: fn(&str) -> Option<Time> = Time::from_rfc3339;
const _: fn(&str) -> Result<Time> = Time::parse;

data!(Times: Copy + Default + Eq);
fields! { Times { deliver_at: Option<Time>, expires_at: Option<Time> } }
const _: fn(Attributes<'_>) -> Times = |attributes| attributes.times();

data!(Timing: Copy + Default + Eq);
const _: fn(Timing, Duration) -> Timing = Timing::delay;
const _: fn(Timing, Time) -> Timing = Timing::deliver_at;
const _: fn(Timing, Duration) -> Timing = Timing::ttl;

data!(DelayedCursor: Default + Eq + Display + FromStr<Err = Error>);
data!(SearchCursor: Copy + Default + Eq + Display + FromStr<Err = Error>);
data!(TenantCursor: Copy + Eq + Display + FromStr<Err = Error>);

// Client

fields! { ConnectOptions { tls_server_name: Option<String> } }

const _: fn(&Client, &Listing) = |client, listing| {
    gives::<Result<Vec<TopicSummary>>>(client.topics(listing));
    gives::<Result<Vec<SubscriptionSummary>>>(client.subscriptions(listing));
    gives::<Result<Vec<GroupSummary>>>(client.groups(listing));
};

data!(Listing: Default);
fields! { Listing { all_namespaces: bool, name: Option<String> } }

data!(TopicSummary: Default + PartialEq + Serialize + prost::Message);
fields! {
    TopicSummary {
        namespace: String,
        name: String,
        r#type: String,
        state: String,
        key_attribute: String,
        tenant_attribute: String,
        status: Option<TopicStatus>,
        problem: Option<String>,
    }
}
const _: fn(&TopicSummary) -> &str = TopicSummary::problem;

data!(SubscriptionSummary: Default + PartialEq + Serialize + prost::Message);
fields! {
    SubscriptionSummary {
        namespace: String,
        name: String,
        topic_namespace: String,
        topic: String,
        delivery: String,
        state: String,
        key_attribute: String,
        tenant_attribute: String,
        status: Option<SubscriptionStatus>,
        problem: Option<String>,
    }
}
const _: fn(&SubscriptionSummary) -> &str = SubscriptionSummary::problem;

data!(GroupSummary: Default + PartialEq + Serialize + prost::Message);
fields! {
    GroupSummary {
        namespace: String,
        name: String,
        subscription: String,
        tier: Option<String>,
        handler: Option<String>,
        workers: Option<WorkerStatus>,
    }
}
const _: fn(&GroupSummary) -> &str = GroupSummary::tier;
const _: fn(&GroupSummary) -> &str = GroupSummary::handler;

// Topics

const _: fn(&Topic, Vec<Message>, Timing) =
    |topic, messages, timing| gives::<Result<Vec<Message>>>(topic.timed(messages, timing));
const _: fn(&Topic, &DelayedOptions) = |topic, options| gives::<Result<DelayedPage>>(topic.delayed(options));
const _: fn(&Topic, &Cancel, Option<&str>) =
    |topic, which, tenant| gives::<Result<u64>>(topic.cancel(which, tenant));
const _: fn(&Topic, &str) = |topic, tenant| gives::<Result<u64>>(topic.forget_tenant(tenant));
const _: fn(&Topic) = |topic| gives::<Result<Vec<Schema>>>(topic.schemas());

fields! { Published { deliver_at: Option<Time> } }
fields! {
    ReadOptions {
        id: Option<String>,
        r#type: Option<String>,
        until: Option<Time>,
        newest_first: bool,
        only: Option<(PartitionId, Offset)>,
    }
}
fields! { Page { remaining: u64 } }
fields! { Stored { stored_at: Option<Time> } }

data!(DelayedOptions: Default);
fields! {
    DelayedOptions { limit: u32, cursor: Option<DelayedCursor>, tenant: Option<String>, key: Option<String> }
}

data!(DelayedPage);
fields! { DelayedPage { messages: Vec<Delayed>, cursor: Option<DelayedCursor> } }

data!(Delayed);
fields! { Delayed { deliver_at: Time, message: Message } }

data!(Cancel);
const _: Cancel = Cancel::All;
const _: fn(Vec<String>) -> Cancel = Cancel::Ids;
const _: fn(String) -> Cancel = Cancel::Key;

data!(Schema: Default + PartialEq + prost::Message);
fields! {
    Schema {
        name: String,
        r#type: String,
        versions: Vec<SchemaVersion>,
        compatibility: String,
        enforcement: String,
    }
}

data!(SchemaVersion: Default + Eq + Hash + prost::Message);
fields! { SchemaVersion { name: String, json_schema: String, retired: bool } }

// Subscriptions

const _: fn(&Subscription, &SeekTo) =
    |subscription, to| gives::<Result<SeekPreview>>(subscription.preview_seek(to));
const _: fn(&Subscription, &FailureFilter) = |subscription, filter| {
    gives::<Result<FailureSummary>>(subscription.summarize_dead_letters(filter));
    gives::<Result<FailureSummary>>(subscription.summarize_failing(filter));
};
const _: fn(&Subscription, &TenantOptions) =
    |subscription, options| gives::<Result<TenantPage>>(subscription.tenants(options));
const _: fn(&Subscription, &str) = |subscription, tenant| {
    gives::<Result<u64>>(subscription.pause_tenant(tenant));
    gives::<Result<u64>>(subscription.resume_tenant(tenant));
    gives::<Result<u64>>(subscription.skip_tenant(tenant));
};
const _: fn(&Subscription, &Question) =
    |subscription, question| gives::<Result<Explanation>>(subscription.why(question));

fields! { Leased { stored_at: Option<Time> } }
const _: fn(&Leased) -> bool = Leased::is_lost;
const _: fn(Leased) = |leased| {
    let lost = leased.lost();
    // The future does not borrow the message.
    is::<Leased>(leased);
    gives::<()>(lost);
};

data!(SeekPreview: Copy + Default + Eq + Hash + Serialize + prost::Message);
fields! { SeekPreview { skips: u64, repeats: u64, exact: bool } }

fields! { Failure { failed_at: Option<Time> } }
fields! { ListOptions { reason: Option<String>, reason_contains: Option<String>, id: Option<String> } }
const _: fn(ListOptions, FailureFilter) -> ListOptions = ListOptions::matching;
const _: fn(FailureFilter) -> Selection = Selection::Matching;

data!(FailureFilter: Default + Eq + Hash + prost::Message);
fields! {
    FailureFilter {
        tenant: Option<String>,
        key: Option<String>,
        reason: Option<String>,
        reason_contains: Option<String>,
        id: Option<String>,
    }
}
const _: fn(&FailureFilter) -> &str = FailureFilter::tenant;
const _: fn(&FailureFilter) -> &str = FailureFilter::key;
const _: fn(&FailureFilter) -> &str = FailureFilter::reason;
const _: fn(&FailureFilter) -> &str = FailureFilter::reason_contains;
const _: fn(&FailureFilter) -> &str = FailureFilter::id;

data!(FailureSummary: Default + PartialEq + Serialize + prost::Message);
fields! { FailureSummary { count: u64, reasons: Vec<FailureGroup>, tenants: Vec<FailureGroup> } }

data!(FailureGroup: Default + Eq + Hash + Serialize + prost::Message);
fields! {
    FailureGroup {
        value: String,
        count: u64,
        first_failed_at: Option<String>,
        last_failed_at: Option<String>,
    }
}
const _: fn(&FailureGroup) -> &str = FailureGroup::first_failed_at;
const _: fn(&FailureGroup) -> &str = FailureGroup::last_failed_at;

data!(TenantOptions: Default);
fields! { TenantOptions { limit: u32, cursor: Option<TenantCursor>, tenant: Option<String> } }

data!(TenantPage: Default + PartialEq + Serialize + prost::Message);
fields! { TenantPage { tenants: Vec<TenantStatus>, cursor: Option<String>, unlisted: Option<u64> } }
const _: fn(&TenantPage) -> &str = TenantPage::cursor;
const _: fn(&TenantPage) -> u64 = TenantPage::unlisted;

data!(TenantStatus: Default + PartialEq + Serialize + prost::Message);
fields! {
    TenantStatus {
        tenant: String,
        tier: Option<String>,
        backlog: u64,
        in_flight: u64,
        failing: u64,
        dead_letters: u64,
        oldest_age_seconds: f64,
        paused: bool,
    }
}
const _: fn(&TenantStatus) -> &str = TenantStatus::tier;

data!(Sought: Eq);
const _: [fn(String) -> Sought; 2] = [Sought::Id, Sought::Key];
const _: fn(PartitionId, Offset) -> Sought = Sought::At;

data!(Question: From<Sought>);
fields! { Question { sought: Sought, tenant: Option<String>, cursor: Option<SearchCursor> } }

data!(Explanation: Default + Eq + Hash + Serialize + prost::Message);
fields! {
    Explanation {
        state: i32,
        detail: String,
        behind: Option<MessagePlace>,
        partition: Option<u32>,
        offset: Option<u64>,
        id: Option<String>,
        failure_id: Option<String>,
        cursor: Option<String>,
    }
}
const _: fn(&Explanation) -> u32 = Explanation::partition;
const _: fn(&Explanation) -> u64 = Explanation::offset;
const _: fn(&Explanation) -> &str = Explanation::id;
const _: fn(&Explanation) -> &str = Explanation::failure_id;
const _: fn(&Explanation) -> &str = Explanation::cursor;
const _: fn(&Explanation) -> MessageState = Explanation::state;
const _: fn(&mut Explanation, MessageState) = Explanation::set_state;

data!(MessagePlace: Default + Eq + Hash + Serialize + prost::Message);
fields! { MessagePlace { partition: u32, offset: u64, id: String } }

data!(MessageState: Copy + Default + Ord + Hash + TryFrom<i32> + Into<i32>);
const _: [MessageState; 12] = [
    MessageState::Unknown,
    MessageState::Delayed,
    MessageState::Filtered,
    MessageState::Ready,
    MessageState::Out,
    MessageState::BackingOff,
    MessageState::BehindKey,
    MessageState::Paused,
    MessageState::Limited,
    MessageState::NoWorker,
    MessageState::DeadLetter,
    MessageState::Settled,
];
const _: fn(i32) -> bool = MessageState::is_valid;
const _: fn(&MessageState) -> &'static str = MessageState::as_str_name;
const _: fn(&str) -> Option<MessageState> = MessageState::from_str_name;

// Workers

const _: fn(&Subscription, WorkOptions) -> Messages = Subscription::messages;

implements!(Messages: Stream<Item = Result<Received>>);
const _: fn(Messages) = |messages| gives::<Result<()>>(messages.close());

implements!(Received: Deref<Target = Leased>);
const _: fn(Received) = Received::ack;
const _: fn(Received, Verdict) = Received::settle;

data!(BatchOptions: Copy + Default);
const _: fn(BatchOptions, usize) -> BatchOptions = BatchOptions::max_messages;
const _: fn(BatchOptions, usize) -> BatchOptions = BatchOptions::max_bytes;
const _: fn(BatchOptions, Duration) -> BatchOptions = BatchOptions::max_wait;

data!(LeasedBatch);
fields! { LeasedBatch { messages: Vec<Leased>, in_order: bool } }

data!(BatchVerdict: Eq);
const _: fn(Verdict) -> BatchVerdict = BatchVerdict::All;
const _: fn(Vec<Verdict>) -> BatchVerdict = BatchVerdict::Each;
const _: fn(Verdict) -> BatchVerdict = |alone| BatchVerdict::Split { alone };
const _: fn(&BatchVerdict, usize, bool) -> Option<Vec<Verdict>> = BatchVerdict::per_message;

struct OnlyRequiredMethods;

impl BatchHandler for OnlyRequiredMethods {
    async fn handle(&self, _: LeasedBatch) -> BatchVerdict {
        BatchVerdict::All(Verdict::Ack)
    }
}

struct EveryMethod;

impl BatchHandler for EveryMethod {
    async fn handle(&self, _: LeasedBatch) -> BatchVerdict {
        BatchVerdict::All(Verdict::Ack)
    }

    async fn ready(&self) {}

    fn size(&self, _: &Leased) -> usize {
        1
    }
}

const _: fn(&Subscription, LeasedBatch) = |subscription, batch| {
    work(subscription, OnlyRequiredMethods);
    work(subscription, EveryMethod);
    work_with_closure(subscription, |_| async { BatchVerdict::All(Verdict::Ack) });
    call(EveryMethod, batch);
};

fn work(subscription: &Subscription, handler: impl BatchHandler) {
    gives::<Result<()>>(subscription.work_in_batches(
        WorkOptions::default(),
        BatchOptions::default(),
        handler,
    ));
}

fn work_with_closure<F, V>(subscription: &Subscription, closure: F)
where
    F: Fn(LeasedBatch) -> V + Send + Sync + 'static,
    V: Future<Output = BatchVerdict> + Send,
{
    work(subscription, closure);
}

fn call(handler: impl BatchHandler, batch: LeasedBatch) {
    fn share(_: impl Send + Sync + 'static) {}

    is::<usize>(handler.size(&batch.messages[0]));
    gives::<()>(handler.ready());
    gives::<BatchVerdict>(handler.handle(batch));
    share(handler);
}

// Statuses

fields! {
    TopicStatus {
        unmatched: u64,
        unmatched_dropped: u64,
        held_by: Vec<Holder>,
        delayed: u64,
        delayed_bytes: u64,
        full: Option<String>,
        published_per_second: f64,
        subscribers: Vec<String>,
    }
}
const _: fn(&TopicStatus) -> &str = TopicStatus::full;

data!(Holder: Default + Eq + Hash + Serialize + prost::Message);
fields! { Holder { subscription: String, state: String, messages: u64 } }

fields! {
    SubscriptionStatus {
        removed_by: Option<RemovedBy>,
        withheld: u64,
        starts_at: Option<String>,
        failing: u64,
        settled_per_second: f64,
        paused_tenants: Vec<String>,
        workers: Vec<WorkerStatus>,
    }
}
const _: fn(&SubscriptionStatus) -> &str = SubscriptionStatus::starts_at;
const _: fn(&SubscriptionStatus) -> Option<String> = SubscriptionStatus::seek_warning;

data!(RemovedBy: Copy + Default + Eq + Hash + Serialize + prost::Message);
fields! {
    RemovedBy {
        retention: u64,
        compaction: u64,
        erasure: u64,
        expiry: u64,
        seek: u64,
        filter: u64,
        skip: u64,
    }
}

data!(WorkerStatus: Default + PartialEq + Serialize + prost::Message);
fields! {
    WorkerStatus {
        tier: String,
        backlog: u64,
        in_flight: u64,
        pods: u32,
        last_asked_seconds: Option<f64>,
    }
}
const _: fn(&WorkerStatus) -> f64 = WorkerStatus::last_asked_seconds;
