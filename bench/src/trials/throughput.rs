//! Publishing as fast as messages are confirmed, and then draining all of them.
//!
//! Every system publishes for the same time, so a faster one has the longer backlog to drain.

use std::time::Duration;

use super::Outcome;
use crate::{
    figure::{Figure, TopicOption},
    systems::{
        Broker, Extent, LARGE, SMALL, Site, System, Throughput,
        millrace::{Millrace, Topology},
    },
};

pub async fn small(system: System, site: Site<'_>, duration: Duration) -> Outcome {
    let broker = system.start(site, 1).await?;
    let published = broker.publish(SMALL, Extent::Time(duration)).await?;
    drain(&*broker, published, [Figure::PublishSmall, Figure::Drain]).await
}

pub async fn large(system: System, site: Site<'_>, duration: Duration) -> Outcome {
    let broker = system.start(site, 1).await?;
    let published = broker.publish(LARGE, Extent::Time(duration)).await?;
    broker.verify(published.messages, published.messages).await?;
    Ok((broker.server().version.clone(), [(Figure::PublishLarge, published.per_second())].into()))
}

pub async fn replicated(system: System, site: Site<'_>, duration: Duration) -> Outcome {
    let broker = system.start(site, 3).await?;
    let published = broker.publish(SMALL, Extent::Time(duration)).await?;
    drain(&*broker, published, [Figure::PublishReplicated, Figure::DrainReplicated]).await
}

pub async fn keyed(site: Site<'_>, duration: Duration) -> Outcome {
    let broker = Millrace::start(site, 1, &Topology { delivery: "Keyed", ..Topology::default() }).await?;
    let published = broker.publish_with(SMALL, Extent::Time(duration), "--keys 10000 --tenants 100").await?;
    drain(&broker, published, [Figure::PublishKeyed, Figure::DrainKeyed]).await
}

pub async fn partitioned(site: Site<'_>, duration: Duration) -> Outcome {
    let broker = Millrace::start(site, 1, &Topology { partitions: 12, ..Topology::default() }).await?;
    let published = broker.publish(SMALL, Extent::Time(duration)).await?;
    drain(&broker, published, [Figure::PublishPartitioned, Figure::DrainPartitioned]).await
}

pub async fn indexed(option: TopicOption, site: Site<'_>, duration: Duration) -> Outcome {
    let topic_options = match option {
        TopicOption::Deduplication => "deduplicationWindow: 10m",
        TopicOption::Compaction => "compaction: true",
        TopicOption::EntityStreams => "entityStreams: true",
    };
    let topology = Topology { topic_options, subscriptions: 0, ..Topology::default() };
    let broker = Millrace::start(site, 1, &topology).await?;
    let published = broker.publish_with(SMALL, Extent::Time(duration), "--keys 10000").await?;
    // Compaction removes messages meanwhile.
    if option != TopicOption::Compaction {
        broker.verify(published.messages, 0).await?;
    }
    Ok((broker.server().version.clone(), [(Figure::PublishWith(option), published.per_second())].into()))
}

async fn drain(broker: &dyn Broker, published: Throughput, [publish, drain]: [Figure; 2]) -> Outcome {
    broker.verify(published.messages, published.messages).await?;
    let drained = broker.drain(published.messages).await?;
    broker.verify(published.messages, 0).await?;
    let figures = [(publish, published.per_second()), (drain, drained.per_second())];
    Ok((broker.server().version.clone(), figures.into()))
}
