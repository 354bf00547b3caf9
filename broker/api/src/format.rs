//! Formats: the versions of all that brokers store, replicate and say to each other.
//!
//! A release reads every format up to [`Format::NEWEST`], and writes that of its cluster. The cluster's
//! format rises when an upgrade is *finalized*. Until then, the release before can take over again.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{
    Error, ErrorKind, Result, duration,
    proto::{
        admin::{
            GroupConfig, Load, PoolConfig, SchemaConfig, SubscriptionConfig, TopicConfig, resource::Config,
        },
        broker::{Origin, Routes},
    },
};

/// The release whose brokers say nothing of releases or formats.
pub const FIRST_RELEASE: &str = "0.1.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Format(pub u8);

impl Format {
    /// That of release 0.1.
    pub const V1: Self = Self(1);
    /// That of release 0.2.
    pub const V2: Self = Self(2);
    pub const NEWEST: Self = Self::V2;

    /// The format in a protobuf field. Brokers of 0.1 leave that field unset.
    pub fn reported(number: u32) -> Self {
        Self(u8::try_from(number).unwrap_or(u8::MAX)).max(Self::V1)
    }

    /// Fails unless a cluster of this format can take what has the `need`.
    pub fn permit(self, need: Need) -> Result<()> {
        if need.format <= self {
            return Ok(());
        }
        Err(ErrorKind::NotFinalized.because(format!(
            "{} needs format {}, and the cluster is at format {self}: upgrade every broker, then run `millrace finalize`",
            need.feature, need.format
        )))
    }
}

impl Default for Format {
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A feature that format 1 cannot express.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub format: Format,
    /// The feature's name as users know it, such as a manifest's field.
    pub feature: &'static str,
}

impl Need {
    pub const PAUSE: Self = Self::format_2("pausing a tenant");
    pub const SKIP: Self = Self::format_2("skipping a tenant");
    pub const FORGET_TENANT: Self = Self::format_2("allSubjects");
    pub const RESTORE: Self = Self::format_2("a restore");
    pub const KAFKA: Self = Self::format_2("Kafka's protocol");

    pub const fn format_2(feature: &'static str) -> Self {
        Self { format: Format::V2, feature }
    }
}

/// A protobuf message that brokers store or replicate. An older broker drops the fields that it does not
/// know, so a message must say when it uses one that is newer than format 1.
pub trait Versioned {
    fn need(&self) -> Option<Need> {
        None
    }
}

impl Versioned for TopicConfig {
    fn need(&self) -> Option<Need> {
        let unmatched = self.unmatched_for_ms.map(|_| "retention.unmatchedFor");
        let quota = self.has_tenant_quota().then_some("tenantQuota");
        let kafka = (!self.kafka_name.is_empty() || self.created_by_kafka).then_some("kafkaName");
        let others = [
            self.refuse_unknown_types.then_some("unknownTypes"),
            quota,
            kafka,
            self.client_partitioner.then_some("partitioner"),
        ];
        others.into_iter().fold(unmatched, Option::or).map(Need::format_2)
    }
}

impl Versioned for SubscriptionConfig {
    fn need(&self) -> Option<Need> {
        let kafka = (!self.kafka_group.is_empty()).then_some("kafkaGroup");
        self.dead_letter_expired.then_some("onExpired").or(kafka).map(Need::format_2)
    }
}

impl Versioned for GroupConfig {
    fn need(&self) -> Option<Need> {
        self.handler.as_ref()?.batch.map(|_| Need::format_2("handler.batch"))
    }
}

impl Versioned for SchemaConfig {
    fn need(&self) -> Option<Need> {
        Some(Need::format_2("a Schema"))
    }
}

impl Versioned for PoolConfig {
    fn need(&self) -> Option<Need> {
        (!self.namespace_quotas.is_empty()).then_some(Need::format_2("namespaceQuotas"))
    }
}

impl Versioned for Origin {
    fn need(&self) -> Option<Need> {
        Some(Need::RESTORE)
    }
}

impl Versioned for Routes {
    fn need(&self) -> Option<Need> {
        self.by_client.then_some(Need::format_2("partitioner")).or_else(|| self.next.as_ref()?.need())
    }
}

/// It is only ever reported, so a field that a broker drops is merely a figure that it lacks.
impl Versioned for Load {}

impl Versioned for Config {
    fn need(&self) -> Option<Need> {
        match self {
            Self::Topic(config) => config.need(),
            Self::Subscription(config) => config.need(),
            Self::Group(config) => config.need(),
            Self::Schema(config) => config.need(),
        }
    }
}

/// How long every broker must have run a new release before the cluster finalizes by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalizeAfter {
    Time(Duration),
    Never,
}

impl FromStr for FinalizeAfter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "never" => Ok(Self::Never),
            _ => duration::parse(text)
                .map(Self::Time)
                .map_err(|_| Error::invalid("write a duration with its unit, such as 24h or 0s, or `never`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_comes_too_early_is_a_conflict_that_names_the_command() {
        let need = Need { format: Format::V2, feature: "retention.example" };
        assert_eq!(Format::V2.permit(need), Ok(()));
        let refusal = Format::reported(0).permit(need).unwrap_err();
        assert_eq!(refusal.kind.http_status(), 409);
        assert!(
            refusal.message.starts_with("retention.example needs format 2, and the cluster is at format 1")
        );
        assert!(refusal.message.ends_with("`millrace finalize`"));
    }
}
