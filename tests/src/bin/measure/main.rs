//! The measurements of docs/design/measurements.md, each on brokers that it starts itself.

mod backups;
mod batches;
mod bulk;
mod bursts;
mod delays;
mod delivery;
mod leaks;
mod operator;
mod overload;
mod partitions;
mod processor;
mod quotas;
mod records;
mod replication;
mod schemas;
mod tenants;
mod tiers;

use clap::Parser;

#[derive(Parser)]
enum Measurement {
    /// How long publishing pauses when a leader is killed
    Failover,
    /// What 500 idle partitions cost each of three nodes
    Idle,
    /// How a new node copies 2 GiB while large messages flow
    CatchUp,
    /// How long a message waits beside a million of a stuck key, or of a noisy tenant
    Isolation,
    /// How long a message waits behind another tenant's burst, with up to 1,000 subscriptions
    Burst,
    /// How long a message waits behind another tenant's five million, after a restart
    Restart,
    /// How fast a backlog of one million and of ten million drains within 512 MiB
    Backlog,
    /// What operations on a whole backlog cost a broker with 256 MiB, and its other topics
    Bulk,
    /// What three brokers keep of resources that are made, used and purged many times over
    Leaks,
    /// What 10,000 partitions cost three brokers with 1 GiB each, and their other topics
    Partitions,
    /// What each of the three limits lets through on three nodes
    Limits,
    /// How long publishing pauses when a tenant changes its tier
    Promotion,
    /// How saturated workers are shared between the weights 10 and 1
    Weights,
    /// How fast workers come for a first message, and how they follow a burst.
    /// It draws docs/operations/autoscaling.svg
    Autoscaling,
    /// How long the operator takes over 200 Topics and 500 Subscriptions
    Resources,
    /// What a broker with 512 MiB makes of ten times the load that it can take
    Overload,
    /// The memory that publishes of up to 31 MiB take
    LargeCalls,
    /// How long reading one entity takes in a small topic and in a large one
    Entities,
    /// What each of a topic's options costs in publish rate
    Options,
    /// What ten million delayed messages cost a broker with 512 MiB
    Delays,
    /// How late delayed messages come: in a steady flow, and beside another tenant's million
    Lateness,
    /// What a handler gains by batches of 100
    Batches,
    /// What a schema costs in publish rate
    Schemas,
    /// What a quota lets through on three brokers, and what a namespace that floods them costs another
    Quotas,
    /// What listing, skipping and forgetting tenants costs a broker with 512 MiB, and what a search costs delivery
    Tenants,
    /// What backing up and restoring 5 GiB takes, and what a backup costs publishers
    Backups,
}

#[tokio::main]
async fn main() {
    match Measurement::parse() {
        Measurement::Failover => replication::failover().await,
        Measurement::Isolation => delivery::isolation().await,
        Measurement::Burst => bursts::burst().await,
        Measurement::Restart => bursts::restart().await,
        Measurement::Backlog => delivery::backlog().await,
        Measurement::Bulk => bulk::bulk().await,
        Measurement::Partitions => partitions::partitions().await,
        Measurement::Leaks => leaks::leaks().await,
        Measurement::Limits => delivery::limits().await,
        Measurement::Promotion => tiers::promotion().await,
        Measurement::Weights => tiers::weights().await,
        Measurement::Autoscaling => operator::autoscaling().await,
        Measurement::Resources => operator::resources().await,
        Measurement::Overload => overload::overload().await,
        Measurement::LargeCalls => overload::large_calls().await,
        Measurement::Entities => records::entities().await,
        Measurement::Options => records::options().await,
        Measurement::Delays => delays::waiting().await,
        Measurement::Lateness => delays::lateness().await,
        Measurement::Batches => batches::batches().await,
        Measurement::Schemas => schemas::publish().await,
        Measurement::Quotas => quotas::quotas().await,
        Measurement::Tenants => tenants::tenants().await,
        Measurement::Backups => backups::backups().await,
        Measurement::Idle => replication::idle().await,
        Measurement::CatchUp => replication::catch_up().await,
    }
}
