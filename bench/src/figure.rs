//! What is measured, and in which unit.

use std::{collections::BTreeMap, fmt};

use serde::{Serialize, Serializer};

pub type Figures = BTreeMap<Figure, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    PublishSmall,
    PublishLarge,
    PublishKeyed,
    Drain,
    DrainKeyed,
    PublishReplicated,
    DrainReplicated,
    PublishPartitioned,
    DrainPartitioned,
    PublishWith(TopicOption),
    LatencyP50,
    LatencyP99,
    LatencyOfThreeP50,
    LatencyOfThreeP99,
    Written { subscriptions: usize },
    SidecarRate,
    SidecarCpu,
    PublishingSidecarCpu,
    PushingSidecarCpu,
    PublishingSidecarMemory,
    PushingSidecarMemory,
    PublishBesideKafka,
    KafkaProduce,
    KafkaProduceIdempotent,
    DrainBesideKafka,
    KafkaConsume,
    IdleMemory,
    BacklogMemory,
    SteadyRate { fifth: u32 },
    SteadyDisk { fifth: u32 },
}

/// The options of a topic that keep an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicOption {
    Deduplication,
    Compaction,
    EntityStreams,
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let label = match self {
            Self::PublishSmall => "Publish 128 B, msg/s",
            Self::PublishLarge => "Publish 1 KiB, msg/s",
            Self::PublishKeyed => "Publish 128 B with keys, msg/s",
            Self::Drain => "Drain, Competing, msg/s",
            Self::DrainKeyed => "Drain, Keyed (the peers: unordered), msg/s",
            Self::PublishReplicated => "Publish 128 B, three replicas, msg/s",
            Self::DrainReplicated => "Drain, three replicas, msg/s",
            Self::PublishPartitioned => "Publish 128 B, 12 partitions (the peers: one), msg/s",
            Self::DrainPartitioned => "Drain, 12 partitions (the peers: one), msg/s",
            Self::PublishWith(TopicOption::Deduplication) => "Publish with deduplication, msg/s",
            Self::PublishWith(TopicOption::Compaction) => "Publish with compaction, msg/s",
            Self::PublishWith(TopicOption::EntityStreams) => "Publish with entity streams, msg/s",
            Self::LatencyOfThreeP50 => "Publish to delivery, three brokers, p50, ms",
            Self::LatencyOfThreeP99 => "Publish to delivery, three brokers, p99, ms",
            Self::LatencyP50 => "Publish to delivery, p50, ms",
            Self::LatencyP99 => "Publish to delivery, p99, ms",
            Self::Written { subscriptions: 1 } => "Written for 1 subscription, MiB",
            Self::Written { subscriptions } => &format!("Written for {subscriptions} subscriptions, MiB"),
            Self::SidecarRate => "App to app through two sidecars, msg/s",
            Self::SidecarCpu => "CPU of both sidecars, µs/msg",
            Self::PublishingSidecarCpu => "CPU of the publisher's sidecar, µs/msg",
            Self::PushingSidecarCpu => "CPU of the handler's sidecar, µs/msg",
            Self::PublishingSidecarMemory => "Peak memory of the publisher's sidecar, MiB",
            Self::PushingSidecarMemory => "Peak memory of the handler's sidecar, MiB",
            Self::PublishBesideKafka => "Publish 128 B, 100,000 in flight, msg/s",
            Self::KafkaProduce => "The same with librdkafka, msg/s",
            Self::KafkaProduceIdempotent => "The same with librdkafka, idempotent, msg/s",
            Self::DrainBesideKafka => "Drain of those, Competing, msg/s",
            Self::KafkaConsume => "The same with librdkafka, as a classic group, msg/s",
            Self::IdleMemory => "Memory, idle, MiB",
            Self::BacklogMemory => "Memory with the backlog waiting, MiB",
            Self::SteadyRate { fifth } => &format!("Steady load, part {fifth} of 5, msg/s"),
            Self::SteadyDisk { fifth } => &format!("Steady load, part {fifth} of 5, peak MiB on disk"),
        };
        f.write_str(label)
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// To about three significant digits, with thousands set apart.
pub fn rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let step = 10_f64.powi(value.log10() as i32 - 2);
            let mut digits = format!("{:.0}", (value / step).round() * step);
            for position in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
                digits.insert(position, ',');
            }
            digits
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_keeps_three_digits() {
        let shown = [0.824, 12.34, 135.4, 999.7, 91_449.0, 216_500.0, 1_463_000.0].map(rounded);
        assert_eq!(shown, ["0.82", "12.3", "135", "1,000", "91,400", "217,000", "1,460,000"]);
    }
}
