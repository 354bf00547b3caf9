//! The table's rows: which trials each needs, which figures it shows, and their targets.

use crate::{
    figure::{Figure, TopicOption},
    report::target::{Base, Bound, Target},
    systems::System,
    trials::Trial,
};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Row {
    Publish,
    #[value(name = "publish-1k")]
    PublishLarge,
    Drain,
    Keyed,
    Replicas,
    Partitions,
    Options,
    Latency,
    LatencyOfThree,
    FanOut,
    Sidecars,
    Kafka,
    Idle,
    Backlog,
    Steady,
}

impl Row {
    pub fn trials(self) -> &'static [Trial] {
        match self {
            Self::Publish | Self::Drain => &[Trial::Small],
            Self::PublishLarge => &[Trial::Large],
            Self::Keyed => &[Trial::Keyed, Trial::Small],
            Self::Replicas => &[Trial::Replicated],
            Self::Partitions => &[Trial::Partitioned, Trial::Small],
            Self::Options => &[
                Trial::Indexed(TopicOption::Deduplication),
                Trial::Indexed(TopicOption::Compaction),
                Trial::Indexed(TopicOption::EntityStreams),
            ],
            Self::Latency => &[Trial::Latency],
            Self::LatencyOfThree => &[Trial::LatencyOfThree],
            Self::FanOut => &[Trial::FanOut],
            Self::Sidecars => &[Trial::Sidecars],
            Self::Kafka => &[Trial::Kafka],
            Self::Idle | Self::Backlog => &[Trial::Memory],
            Self::Steady => &[Trial::Steady],
        }
    }

    pub fn lines(self) -> Vec<(Figure, Option<Target>)> {
        use Bound::{AtLeast, AtMost, Under};
        use Figure::*;
        use System::{Nats, NatsSyncing, Previous, RabbitMq, Valkey};

        const PEERS: &[System] = &[Valkey, Nats, RabbitMq];
        const REPLICATING: &[System] = &[Nats, RabbitMq];
        const SYNCING: &[System] = &[Valkey, NatsSyncing, RabbitMq];
        const SYNCING_REPLICAS: &[System] = &[NatsSyncing, RabbitMq];

        let shown = |figure| (figure, None);
        let judged = |figure, bound, base| (figure, Some(Target { bound, base }));
        let beside = |figure, bound, peers| judged(figure, bound, Base::Best(peers, figure));
        match self {
            Self::Publish => vec![beside(PublishSmall, AtLeast(3.0), PEERS)],
            Self::PublishLarge => vec![beside(PublishLarge, AtLeast(1.75), PEERS)],
            Self::Drain => vec![beside(Drain, AtLeast(2.5), PEERS)],
            Self::Keyed => vec![judged(DrainKeyed, AtLeast(1.75), Base::Best(PEERS, Drain))],
            Self::Replicas => vec![
                beside(PublishReplicated, AtLeast(2.5), REPLICATING),
                beside(DrainReplicated, AtLeast(2.5), REPLICATING),
            ],
            Self::Partitions => vec![
                judged(PublishPartitioned, AtLeast(3.0), Base::Best(PEERS, PublishSmall)),
                judged(DrainPartitioned, AtLeast(2.5), Base::Best(PEERS, Drain)),
            ],
            Self::Options => {
                [TopicOption::Deduplication, TopicOption::Compaction, TopicOption::EntityStreams]
                    .map(|option| beside(PublishWith(option), AtLeast(2.0), &[Previous]))
                    .into()
            }
            Self::Latency => {
                vec![beside(LatencyP50, AtMost(1.25), SYNCING), beside(LatencyP99, AtMost(1.0), SYNCING)]
            }
            Self::LatencyOfThree => vec![
                beside(LatencyOfThreeP50, AtMost(1.25), SYNCING_REPLICAS),
                beside(LatencyOfThreeP99, AtMost(1.0), SYNCING_REPLICAS),
            ],
            Self::FanOut => {
                let one = Written { subscriptions: 1 };
                let ten = Written { subscriptions: 10 };
                vec![shown(one), judged(ten, Under(1.2), Base::Own(one, "that for one"))]
            }
            Self::Sidecars => vec![
                beside(SidecarRate, AtLeast(2.0), &[Previous]),
                judged(SidecarCpu, Under(100.0), Base::Absolute),
                shown(PublishingSidecarCpu),
                shown(PushingSidecarCpu),
                judged(PublishingSidecarMemory, Under(20.0), Base::Absolute),
                judged(PushingSidecarMemory, Under(20.0), Base::Absolute),
            ],
            Self::Kafka => vec![
                shown(PublishBesideKafka),
                judged(KafkaProduce, AtLeast(0.7), Base::Own(PublishBesideKafka, "our own client")),
                judged(KafkaProduceIdempotent, AtLeast(0.7), Base::Own(PublishBesideKafka, "our own client")),
                shown(DrainBesideKafka),
                judged(KafkaConsume, AtLeast(0.7), Base::Own(DrainBesideKafka, "our own client")),
            ],
            Self::Idle => vec![judged(IdleMemory, Under(35.0), Base::Absolute)],
            Self::Backlog => vec![beside(BacklogMemory, Under(0.25), &[RabbitMq])],
            Self::Steady => {
                let (rate, disk) = (|fifth| SteadyRate { fifth }, |fifth| SteadyDisk { fifth });
                let mut lines: Vec<_> = (1..5).map(rate).map(shown).collect();
                lines.push(judged(rate(5), AtLeast(0.8), Base::Own(rate(1), "part 1")));
                lines.extend((1..5).map(disk).map(shown));
                // The first part begins with an empty folder.
                lines.push(judged(disk(5), AtMost(1.25), Base::Own(disk(2), "part 2")));
                lines
            }
        }
    }
}
