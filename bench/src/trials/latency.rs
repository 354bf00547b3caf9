//! The time from when a message is due until a waiting worker has it.

use std::time::Duration;

use super::Outcome;
use crate::{
    figure::Figure,
    systems::{
        Broker, Site, System, due_in,
        millrace::{Millrace, Topology},
    },
};

pub async fn of_one(system: System, site: Site<'_>, duration: Duration) -> Outcome {
    run(&*system.start(site, 1).await?, duration, [Figure::LatencyP50, Figure::LatencyP99]).await
}

/// Three replicas. Millrace has twelve partitions, so that the worker waits at three leaders.
pub async fn of_three(system: System, site: Site<'_>, duration: Duration) -> Outcome {
    let broker = match system {
        System::Millrace | System::Previous => {
            Box::new(Millrace::start(site, 3, &Topology { partitions: 12, ..Topology::default() }).await?)
        }
        peer => peer.start(site, 3).await?,
    };
    run(&*broker, duration, [Figure::LatencyOfThreeP50, Figure::LatencyOfThreeP99]).await
}

async fn run(broker: &dyn Broker, duration: Duration, [p50, p99]: [Figure; 2]) -> Outcome {
    let count = due_in(duration);
    // A server's first messages are slow, and would be all of its p99.
    let warm_up = count.div_ceil(5);
    broker.latency(warm_up).await?;
    broker.verify(warm_up, 0).await?;

    let latency = broker.latency(count).await?;
    broker.verify(warm_up + count, 0).await?;
    let figures = [(p50, latency.p50_ms), (p99, latency.p99_ms)];
    Ok((broker.server().version.clone(), figures.into()))
}
