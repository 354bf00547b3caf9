//! The generated gRPC types and services.

/// The request header in which a caller states its own namespace.
pub const NAMESPACE_HEADER: &str = "millrace-namespace";

/// The request header that names the node which a call is for. Whoever gets the call passes it on.
pub const NODE_HEADER: &str = "millrace-node";

/// The request header that marks a call which a broker makes to another, for a request that it has admitted.
pub const FORWARDED_HEADER: &str = "millrace-forwarded";

/// The response header with which a server asks that every call go through it.
pub const RELAY_HEADER: &str = "millrace-relay";

/// The descriptors of `millrace.v1`, for gRPC reflection.
pub const PUBLIC_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.bin"));

/// Those of every package.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/all.bin"));

/// The path of every call, public or not.
pub const METHODS: &[&str] = include!(concat!(env!("OUT_DIR"), "/methods.rs"));

pub use packages::{admin::v1 as admin, broker::v1 as broker, kafka::v1 as kafka, v1};

// Generated code refers to other packages by their nesting.
mod packages {
    pub mod v1 {
        tonic::include_proto!("millrace.v1");
    }
    pub mod admin {
        pub mod v1 {
            tonic::include_proto!("millrace.admin.v1");
        }
    }
    pub mod kafka {
        pub mod v1 {
            tonic::include_proto!("millrace.kafka.v1");
        }
    }
    pub mod broker {
        pub mod v1 {
            tonic::include_proto!("millrace.broker.v1");
        }
    }
}

impl admin::Delivery {
    /// Whether each partition is delivered to one member, in the log's order.
    pub fn follows_log(self) -> bool {
        matches!(self, Self::Exclusive | Self::Partitioned)
    }
}

impl admin::Kind {
    /// The word for this kind on the command line and in messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Subscription => "subscription",
            Self::Group => "group",
            Self::Schema => "schema",
        }
    }
}

impl admin::resource::Config {
    pub fn kind(&self) -> admin::Kind {
        match self {
            Self::Topic(_) => admin::Kind::Topic,
            Self::Subscription(_) => admin::Kind::Subscription,
            Self::Group(_) => admin::Kind::Group,
            Self::Schema(_) => admin::Kind::Schema,
        }
    }
}

impl v1::SubscriptionStatus {
    /// What to tell whoever has just moved the position, if that now lies in the future by the brokers' clock.
    pub fn seek_warning(&self) -> Option<String> {
        self.starts_at.as_deref().map(|time| crate::Start::future_warning("the position", time))
    }

    /// Adds the figures of further partitions.
    #[doc(hidden)]
    pub fn absorb(&mut self, other: Self) {
        self.backlog += other.backlog;
        self.in_flight += other.in_flight;
        self.dead_letters += other.dead_letters;
        self.absorb_removed(other.removed, other.removed_by);
        self.withheld += other.withheld;
        self.failing += other.failing;
        self.settled_per_second += other.settled_per_second;
        if self.paused_tenants.is_empty() {
            self.paused_tenants = other.paused_tenants;
        }
        for workers in other.workers {
            match self.workers.iter_mut().find(|known| known.tier == workers.tier) {
                Some(known) => known.absorb(&workers),
                None => self.workers.push(workers),
            }
        }
        self.starts_at = self.starts_at.take().or(other.starts_at);
        self.oldest_age_seconds = self.oldest_age_seconds.max(other.oldest_age_seconds);
        self.tenants.extend(other.tenants);
        self.tenants.sort_by(|a, b| a.tenant.cmp(&b.tenant));
        self.tenants.dedup_by(|next, kept| {
            let same = next.tenant == kept.tenant;
            if same {
                kept.backlog += next.backlog;
            }
            same
        });
        self.tenants.sort_by_key(|tenant| std::cmp::Reverse(tenant.backlog));
    }

    /// Adds removed messages. A broker of 0.1 does not give their causes.
    #[doc(hidden)]
    pub fn absorb_removed(&mut self, count: u64, causes: Option<v1::RemovedBy>) {
        let (sum, more) = (self.removed_by.get_or_insert_default(), causes.unwrap_or_default());
        self.removed += count;
        sum.retention += if causes.is_some() { more.retention } else { count };
        sum.compaction += more.compaction;
        sum.erasure += more.erasure;
        sum.expiry += more.expiry;
        sum.seek += more.seek;
        sum.filter += more.filter;
        sum.skip += more.skip;
    }
}

impl v1::TopicStatus {
    /// Adds the counts of further partitions.
    #[doc(hidden)]
    pub fn absorb(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.delayed += other.delayed;
        self.delayed_bytes += other.delayed_bytes;
        self.unmatched += other.unmatched;
        self.unmatched_dropped += other.unmatched_dropped;
        self.published_per_second += other.published_per_second;
        if self.subscribers.is_empty() {
            self.subscribers = other.subscribers;
        }
        self.partitions.extend(other.partitions);
        self.full = self.full.take().or(other.full);
        for holder in other.held_by {
            match self.held_by.iter_mut().find(|known| known.subscription == holder.subscription) {
                Some(known) => known.messages += holder.messages,
                None => self.held_by.push(holder),
            }
        }
    }
}

impl v1::WorkerStatus {
    fn absorb(&mut self, other: &Self) {
        self.backlog += other.backlog;
        self.in_flight += other.in_flight;
        self.pods = self.pods.max(other.pods);
        self.last_asked_seconds =
            self.last_asked_seconds.into_iter().chain(other.last_asked_seconds).reduce(f64::min);
    }
}

impl v1::TenantStatus {
    /// Adds the figures of further partitions. Only those in which the tenant has a backlog know its name.
    #[doc(hidden)]
    pub fn absorb(&mut self, other: Self) {
        if self.tenant.is_empty() {
            self.tenant = other.tenant;
        }
        self.tier = self.tier.take().or(other.tier);
        self.backlog += other.backlog;
        self.in_flight += other.in_flight;
        self.failing += other.failing;
        self.dead_letters += other.dead_letters;
        self.oldest_age_seconds = self.oldest_age_seconds.max(other.oldest_age_seconds);
        self.paused |= other.paused;
    }
}

impl v1::SeekPreview {
    /// The sum of the previews of some partitions.
    #[doc(hidden)]
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self { exact: true, ..Self::default() }, |sum, part| Self {
            skips: sum.skips + part.skips,
            repeats: sum.repeats + part.repeats,
            exact: sum.exact && part.exact,
        })
    }
}

impl v1::Explanation {
    #[doc(hidden)]
    pub fn new(state: v1::MessageState, detail: impl Into<String>) -> Self {
        Self { state: state.into(), detail: detail.into(), ..Self::default() }
    }
}

impl v1::MessagePlace {
    #[doc(hidden)]
    pub fn new(partition: u32, offset: u64, id: String) -> Self {
        Self { partition, offset, id }
    }
}

pub(crate) fn state_by_name<S: serde::Serializer>(state: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:?}", v1::MessageState::try_from(*state).unwrap_or_default()))
}

/// Writes the text as the JSON that it is, and not as a string.
pub(crate) fn as_json<S: serde::Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    let json: &serde_json::value::RawValue = serde_json::from_str(text).map_err(serde::ser::Error::custom)?;
    serde::Serialize::serialize(json, serializer)
}

impl broker::InspectRequest {
    /// Whether it asks for only some failures by what they are, and not by their numbers.
    pub fn narrows(&self) -> bool {
        [&self.tenant, &self.key, &self.id, &self.reason, &self.reason_contains]
            .into_iter()
            .any(Option::is_some)
    }
}

impl broker::Tally {
    /// Adds further failures of the same value.
    pub fn absorb(&mut self, other: &Self) {
        self.count += other.count;
        self.first_ms = self.first_ms.into_iter().chain(other.first_ms).min();
        self.last_ms = self.last_ms.max(other.last_ms);
    }
}

impl admin::TopicConfig {
    pub fn is_queue(&self) -> bool {
        self.r#type() == admin::TopicType::Queue
    }

    /// How long a Queue keeps what no subscription matches. Zero for a Stream, which keeps it anyway.
    pub fn unmatched_for(&self) -> std::time::Duration {
        let millis = self.unmatched_for_ms.unwrap_or(24 * 3_600_000);
        std::time::Duration::from_millis(if self.is_queue() { millis } else { 0 })
    }
}

impl admin::SubscriptionConfig {
    pub fn has_filter(&self) -> bool {
        !self.has_filter_of(&Self::default())
    }

    pub fn has_filter_of(&self, other: &Self) -> bool {
        (&self.filter_types, &self.filter_expression) == (&other.filter_types, &other.filter_expression)
    }
}

/// As in `"acme", "globex" enter the tier gold`.
impl std::fmt::Display for admin::TierChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> =
            self.tenants.iter().map(|tenant| format!("{:?}", crate::excerpt(tenant))).collect();
        f.write_str(&names.join(", "))?;
        if self.count as usize > names.len() {
            write!(f, " and {} more", self.count as usize - names.len())?;
        }
        let ending = if self.count == 1 { "s" } else { "" };
        match (&*self.from, &*self.to) {
            ("", to) => write!(f, " enter{ending} the tier {to}"),
            (from, "") => write!(f, " leave{ending} the tier {from}"),
            (from, to) => write!(f, " move{ending} from the tier {from} to {to}"),
        }
    }
}

impl admin::Load {
    /// Adds the load of another partition.
    pub fn absorb(&mut self, other: &Self) {
        self.backlog += other.backlog;
        self.runnable += other.runnable;
        self.in_flight += other.in_flight;
        self.tenants += other.tenants;
        self.arrivals_per_second += other.arrivals_per_second;
        self.busy_seconds += other.busy_seconds;
        self.handled += other.handled;
        self.out_seconds += other.out_seconds;
        self.committed += other.committed;
        other.holders.iter().for_each(|(holder, count)| *self.holders.entry(*holder).or_default() += count);
    }
}
