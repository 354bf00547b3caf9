//! What can happen to a cluster.

use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{Cluster, Syncs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Pause,
    Isolate,
    /// One node does not hear one other.
    CutOneWay,
    /// One node hears nobody, and is heard.
    Deafen,
    StallDisk,
    Wipe,
    PowerLoss,
    PowerLossEverywhere,
    /// One node's wall clock is a year ahead or behind.
    WrongClock,
    WrongClockEverywhere,
    /// One node, or half of the time all, are killed and start with such a clock.
    StartWithWrongClock,
}

const YEAR_SECONDS: i64 = 365 * 86_400;

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::Kill,
        Self::Terminate,
        Self::Pause,
        Self::Isolate,
        Self::CutOneWay,
        Self::Deafen,
        Self::StallDisk,
        Self::Wipe,
        Self::PowerLoss,
        Self::PowerLossEverywhere,
        Self::WrongClock,
        Self::WrongClockEverywhere,
        Self::StartWithWrongClock,
    ];

    /// Has it befall `node`, and ends it after `time`. Nodes need not be ready again by then.
    pub async fn strike(self, cluster: &mut Cluster, node: usize, time: Duration, random: &mut Rng) {
        let count = cluster.nodes.len();
        let others = (0..count).filter(|other| *other != node);
        let mut down = Vec::new();
        match self {
            Self::Kill | Self::PowerLoss => down.push(node),
            Self::PowerLossEverywhere => down.extend(0..count),
            Self::Terminate => {
                // Until it is ready it may not even have its signal handler.
                cluster.await_node(node).await;
                assert!(cluster[node].process().terminate().await.success());
                down.push(node);
            }
            Self::Wipe => {
                // No cluster survives the loss of a second volume before the first is replaced.
                cluster.await_ready().await;
                cluster[node].wipe().await;
                down.push(node);
            }
            Self::Pause => cluster[node].process().signal(Signal::STOP),
            Self::Isolate => cluster.network.isolate(node),
            Self::CutOneWay => cluster.network.cut((node + random.usize(1..count)) % count, node),
            Self::Deafen => others.for_each(|other| cluster.network.cut(other, node)),
            Self::StallDisk => cluster[node].disk.set(Syncs::Stall, true),
            Self::WrongClock | Self::WrongClockEverywhere | Self::StartWithWrongClock => {
                let everywhere =
                    self == Self::WrongClockEverywhere || (self != Self::WrongClock && random.bool());
                let seconds = if random.bool() { YEAR_SECONDS } else { -YEAR_SECONDS };
                let struck = if everywhere { 0..count } else { node..node + 1 };
                struck.clone().for_each(|node| cluster[node].disk.set_clock(seconds));
                for node in struck.clone().filter(|_| self == Self::StartWithWrongClock) {
                    cluster[node].kill().await;
                }
                struck.filter(|_| self == Self::StartWithWrongClock).for_each(|node| cluster.spawn(node));
            }
        }
        down.iter().for_each(|node| cluster[*node].process().signal(Signal::KILL));
        for &node in &down {
            cluster[node].process().exit().await;
            if matches!(self, Self::PowerLoss | Self::PowerLossEverywhere) {
                cluster[node].disk.lose_power(random);
            }
        }
        sleep(time).await;
        match self {
            Self::Pause => cluster[node].process().signal(Signal::CONT),
            Self::StallDisk => cluster[node].disk.set(Syncs::Stall, false),
            Self::WrongClock | Self::WrongClockEverywhere | Self::StartWithWrongClock => {
                cluster.nodes.iter().for_each(|node| node.disk.set_clock(0));
            }
            _ => cluster.network.heal(),
        }
        down.into_iter().for_each(|node| cluster.spawn(node));
    }
}
