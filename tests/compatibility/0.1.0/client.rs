//! The public API of `millrace-client` 0.1.0, without its `#[doc(hidden)]` items.
//!
//! Nothing here runs. If this file stops compiling, so may a program that was written against 0.1.0.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    ops::Add,
    panic::{RefUnwindSafe, UnwindSafe},
    path::PathBuf,
    str::FromStr,
    time::{Duration, SystemTime},
};

use millrace_api::proto::v1::Event;
use millrace_client::{
    Attributes, AttributesBuilder, Bytes, CancellationToken, Client, Confirmations, ConnectOptions, Cursor,
    Error, ErrorKind, Failure, FailureId, Failures, Handler, Leased, ListOptions, Message, Offset, Page,
    PartitionId, PartitionStatus, Published, ReadFrom, ReadOptions, Receipt, ReceiveOptions, Result, SeekTo,
    Selection, Start, Stored, Subscription, SubscriptionStatus, TenantBacklog, TierStatus, Time, Topic,
    TopicStatus, Value, Verdict, WorkOptions,
};
use serde::{Serialize, de::DeserializeOwned};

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

// Types of other crates

const _: fn(Bytes) -> bytes::Bytes = |bytes| bytes;
const _: fn(CancellationToken) -> tokio_util::sync::CancellationToken = |token| token;

// Errors

const _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
const _: fn(Result<u8, u16>) -> std::result::Result<u8, u16> = |result| result;

data!(Error: Eq + Display + std::error::Error + From<tonic::Status> + 'static);
fields! { Error { kind: ErrorKind, message: String, current_version: Option<u64> } }
const _: fn(Error) -> tonic::Status = tonic::Status::from;
const _: fn(String, String) = make_error;

fn make_error(message: impl Into<String>, subject: impl Display) {
    let error: Error = Error::invalid(message);
    is::<Error>(error.about(subject));
}

data!(ErrorKind: Copy + Eq);
const _: [ErrorKind; 15] = [
    ErrorKind::Invalid,
    ErrorKind::Unauthenticated,
    ErrorKind::Forbidden,
    ErrorKind::NotFound,
    ErrorKind::Conflict,
    ErrorKind::Gone,
    ErrorKind::TooLarge,
    ErrorKind::Unsupported,
    ErrorKind::Busy,
    ErrorKind::Full,
    ErrorKind::Unavailable,
    ErrorKind::Moved,
    ErrorKind::UnknownOutcome,
    ErrorKind::Pending,
    ErrorKind::Internal,
];
const _: fn(ErrorKind) -> isize = |kind| kind as isize;
const _: fn(ErrorKind) -> u16 = ErrorKind::http_status;
const _: fn(ErrorKind) -> bool = ErrorKind::is_transient;
const _: fn(ErrorKind, String) -> Error = because;

fn because(kind: ErrorKind, message: impl Into<String>) -> Error {
    kind.because(message)
}

// Numbers and tokens

data!(PartitionId: Copy + Default + Ord + Hash + Display + Serialize + DeserializeOwned);
const _: fn(u32) -> PartitionId = PartitionId;

data!(Offset: Copy + Default + Ord + Hash + Display + Serialize + DeserializeOwned);
const _: fn(u64) -> Offset = Offset;
const _: fn(Offset, u64) -> Offset = Offset::plus;

data!(Time: Copy + Default + Ord + Hash + Display + Serialize + DeserializeOwned);
data!(Time: From<SystemTime> + Add<Duration, Output = Time>);
const _: fn(u64) -> Time = Time;
const _: fn() -> Time = Time::now;
const _: fn(Time) -> String = Time::rfc3339;
const _: fn(Time, Time) -> Duration = Time::since;

data!(Start: Copy + Eq + FromStr<Err = Error>);
const _: [Start; 2] = [Start::Earliest, Start::Latest];
const _: fn(Time) -> Start = Start::At;
const _: fn(Start) -> Option<Time> = |start| match start {
    Start::Earliest | Start::Latest => None,
    Start::At(time) => Some(time),
};

data!(Cursor: Eq + Display + FromStr<Err = Error>);

data!(Receipt: Copy + Eq + Hash + Display + FromStr<Err = Error>);
fields! { Receipt { partition: PartitionId, offset: Offset } }

data!(FailureId: Copy + Ord + Hash + Display + FromStr<Err = Error>);
const _: fn(bool, PartitionId, u64) -> FailureId =
    |failing, partition, number| FailureId { failing, partition, number };

// Messages

data!(Value<'_>: Copy + Eq);
const _: fn(&str) -> [Value<'_>; 2] = |text| [Value::String(text), Value::Literal(text)];
const _: fn(Value<'_>) -> &str = |value| value.text();

data!(Attributes<'_>: Copy + Eq);
const _: for<'a> fn(Attributes<'a>, &str) -> Option<&'a str> = |attributes, name| attributes.get(name);
const _: fn(Attributes<'_>) -> usize = |attributes| pairs(attributes).count();

fn pairs<'a>(attributes: Attributes<'a>) -> impl Iterator<Item = (&'a str, Value<'a>)> + Send + Sync + Unpin {
    attributes.iter()
}

// Both are covariant in their lifetime.
const _: for<'a> fn(&'a Value<'static>) -> Value<'a> = |value| *value;
const _: for<'a> fn(&'a Attributes<'static>) -> Attributes<'a> = |attributes| *attributes;

data!(AttributesBuilder: Default);
const _: fn(AttributesBuilder, &str, &str) -> AttributesBuilder = AttributesBuilder::with;
const _: fn(&mut AttributesBuilder, &str, Value<'_>) = AttributesBuilder::push;
const _: fn(&AttributesBuilder, &str) -> bool = AttributesBuilder::has;
const _: fn(AttributesBuilder) -> AttributesBuilder = AttributesBuilder::fill_in;

data!(Message: Eq + Serialize + TryFrom<Event, Error = Error>);
const _: fn(Message) -> Event = Event::from;
const _: fn(&Message) -> Attributes<'_> = Message::attributes;
const _: fn(&Message) -> &str = Message::id;
const _: fn(&Message) -> &Bytes = Message::data;
const _: fn(&Message) -> usize = Message::size;
const _: fn(AttributesBuilder, Bytes) -> Result<Message> = make_message;

fn make_message(attributes: AttributesBuilder, data: impl Into<Bytes>) -> Result<Message> {
    Message::new(attributes, data)
}

// Client

implements!(Client: Clone);
const _: fn(&str) -> Result<Client> = Client::connect;
const _: fn(&str, &ConnectOptions) -> Result<Client> = Client::connect_with;
const _: fn(&Client, &str) -> Client = Client::in_namespace;
const _: fn(&Client, &str) -> Topic = Client::topic;
const _: fn(&Client, &str) -> Subscription = Client::subscription;

data!(ConnectOptions: Default);
fields! { ConnectOptions { ca_file: Option<PathBuf>, token_file: Option<PathBuf> } }

// Topics

implements!(Topic: Clone);
const _: fn(&Topic, Message) = |topic, message| gives::<Result<Published>>(topic.publish(message));
const _: fn(&Topic, Vec<Message>) = |topic, messages| gives::<Result<Confirmations>>(topic.send(messages));
const _: fn(&Topic, Vec<Message>, Option<u64>) =
    |topic, messages, expected| gives::<Result<Confirmations>>(topic.send_expecting(messages, expected));
const _: fn(&Topic, &ReadOptions) = |topic, options| gives::<Result<Page>>(topic.read(options));
const _: fn(&Topic, &str, &str) =
    |topic, tenant, subject| gives::<Result<bool>>(topic.forget(tenant, subject));
const _: fn(&Topic) = |topic| gives::<Result<TopicStatus>>(topic.status());

implements!(Confirmations: Future<Output = Vec<Result<Published>>>);

data!(Published: Copy + Eq);
fields! { Published { partition: PartitionId, offset: Offset, duplicate: bool, version: Option<u64> } }

data!(ReadFrom: Eq + FromStr<Err = Error>);
const _: fn(Start) -> ReadFrom = ReadFrom::Start;
const _: fn(Cursor) -> ReadFrom = ReadFrom::Cursor;

data!(ReadOptions: Default);
fields! {
    ReadOptions {
        from: ReadFrom,
        limit: u32,
        wait: Duration,
        tenant: Option<String>,
        key: Option<String>,
        from_version: Option<u64>,
    }
}

data!(Page);
fields! { Page { messages: Vec<Stored>, cursor: Cursor, caught_up: bool } }

data!(Stored: Eq);
fields! { Stored { partition: PartitionId, offset: Offset, version: Option<u64>, message: Message } }

// Subscriptions

implements!(Subscription: Clone);
const _: fn(&Subscription, &ReceiveOptions) =
    |subscription, options| gives::<Result<Vec<Leased>>>(subscription.receive(options));
const _: fn(&Subscription, &[Receipt], &Verdict) = |subscription, receipts, verdict| {
    gives::<Result<Vec<Receipt>>>(subscription.settle(receipts, verdict));
    gives::<Result<Vec<Receipt>>>(subscription.extend(receipts));
};
const _: fn(&Subscription, &str) = |subscription, member| gives::<Result<()>>(subscription.leave(member));
const _: fn(&Subscription, &SeekTo) = |subscription, to| gives::<Result<()>>(subscription.seek(to));
const _: fn(&Subscription, &ListOptions) = |subscription, options| {
    gives::<Result<Failures>>(subscription.dead_letters(options));
    gives::<Result<Failures>>(subscription.failing(options));
};
const _: fn(&Subscription, &Selection) = |subscription, selection| {
    gives::<Result<u64>>(subscription.redrive(selection));
    gives::<Result<u64>>(subscription.purge(selection));
    gives::<Result<u64>>(subscription.dead_letter(selection));
};
const _: fn(&Subscription) = |subscription| gives::<Result<SubscriptionStatus>>(subscription.status());

data!(ReceiveOptions: Default);
fields! { ReceiveOptions { max: u32, wait: Duration, member: String, group: String, concurrent: bool } }

data!(Leased);
fields! { Leased { receipt: Receipt, attempt: u32, version: Option<u64>, message: Message } }

data!(Verdict: Ord);
const _: Verdict = Verdict::Ack;
const _: fn(Option<Duration>, String) -> Verdict = |delay, reason| Verdict::Nack { delay, reason };
const _: fn(Duration) -> Verdict = |delay| Verdict::Release { delay };
const _: fn(Duration) -> Verdict = |delay| Verdict::Postpone { delay };
const _: fn(String) -> Verdict = |reason| Verdict::Reject { reason };

data!(SeekTo: Eq);
const _: fn(ReadFrom) -> SeekTo = SeekTo::All;
const _: fn(PartitionId, Offset) -> SeekTo = SeekTo::One;

data!(ListOptions: Default);
fields! { ListOptions { limit: u32, cursor: Option<FailureId>, tenant: Option<String>, key: Option<String> } }

data!(Failures);
fields! { Failures { messages: Vec<Failure>, cursor: Option<FailureId> } }

data!(Failure);
fields! { Failure { id: FailureId, attempts: u32, reason: String, message: Message } }

data!(Selection);
const _: Selection = Selection::All;
const _: fn(Vec<FailureId>) -> Selection = Selection::Ids;

// Workers

data!(WorkOptions: Default);
const _: fn(WorkOptions, usize) -> WorkOptions = WorkOptions::concurrency;
const _: fn(WorkOptions, CancellationToken) -> WorkOptions = WorkOptions::until;
const _: fn(WorkOptions, String, String) = name_worker;

fn name_worker(options: WorkOptions, member: impl Into<String>, group: impl Into<String>) {
    let options: WorkOptions = options.member(member);
    is::<WorkOptions>(options.group(group));
}

struct OnlyRequiredMethods;

impl Handler for OnlyRequiredMethods {
    async fn handle(&self, _: Leased) -> Verdict {
        Verdict::Ack
    }
}

struct EveryMethod;

impl Handler for EveryMethod {
    async fn handle(&self, _: Leased) -> Verdict {
        Verdict::Ack
    }

    async fn ready(&self) {}
}

const _: fn(&Subscription, Leased) = |subscription, leased| {
    work(subscription, OnlyRequiredMethods);
    work(subscription, EveryMethod);
    work_with_closure(subscription, |_| async { Verdict::Ack });
    call(EveryMethod, leased);
};

fn work(subscription: &Subscription, handler: impl Handler) {
    gives::<Result<()>>(subscription.work(WorkOptions::default(), handler));
}

fn work_with_closure<F, V>(subscription: &Subscription, closure: F)
where
    F: Fn(Leased) -> V + Send + Sync + 'static,
    V: Future<Output = Verdict> + Send,
{
    work(subscription, closure);
}

fn call(handler: impl Handler, leased: Leased) {
    fn share(_: impl Send + Sync + 'static) {}

    gives::<()>(handler.ready());
    gives::<Verdict>(handler.handle(leased));
    share(handler);
}

// Statuses

data!(TopicStatus: Default + PartialEq + Serialize + prost::Message);
fields! {
    TopicStatus {
        messages: u64,
        bytes: u64,
        partitions: Vec<PartitionStatus>,
        tiers: Vec<TierStatus>,
        change: Option<String>,
    }
}
const _: fn(&TopicStatus) -> &str = TopicStatus::change;

data!(PartitionStatus: Default + Eq + Hash + Serialize + prost::Message);
fields! {
    PartitionStatus {
        id: u32,
        sealed: bool,
        leader: String,
        replicas: Vec<String>,
        tier: Option<String>,
        tenant: Option<String>,
    }
}
const _: fn(&PartitionStatus) -> &str = PartitionStatus::tier;
const _: fn(&PartitionStatus) -> &str = PartitionStatus::tenant;

data!(TierStatus: Default + Eq + Hash + Serialize + prost::Message);
fields! { TierStatus { name: String, tenants: u32, weight: u32, partitions: u32, pool: Option<String> } }
const _: fn(&TierStatus) -> &str = TierStatus::pool;

data!(SubscriptionStatus: Default + PartialEq + Serialize + prost::Message);
fields! {
    SubscriptionStatus {
        backlog: u64,
        in_flight: u64,
        dead_letters: u64,
        removed: u64,
        oldest_age_seconds: f64,
        tenants: Vec<TenantBacklog>,
    }
}

data!(TenantBacklog: Default + Eq + Hash + Serialize + prost::Message);
fields! { TenantBacklog { tenant: String, backlog: u64 } }
