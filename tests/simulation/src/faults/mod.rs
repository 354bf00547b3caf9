//! Striking faults at random. They overlap, but no two have the same [`Part`] at once.

mod membership;
mod strike;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use fastrand::Rng;
use millrace_api::Format;
use millrace_client::Client;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{cluster::Cluster, machine::SEEDS, network};

/// The time before the first fault, in which the scenarios declare their topics.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// SIGKILL: what was written survives, and peers see their connections close.
    Crash,
    /// SIGTERM.
    Restart,
    /// Writes that were not synced may be lost, and peers do not see their connections close.
    PowerLoss,
    PowerLossEverywhere,
    WipedVolume,
    /// A power loss on a disk that has only pretended to do its last syncs.
    LostSyncs,
    /// A broker is cut off from the other brokers, and not from the clients.
    Isolate,
    /// One host does not hear another.
    OneWayPartition,
    /// All traffic to and from a broker is held back, and then arrives in one burst.
    Stall,
    /// Segments on one link take up to a second, and overtake those of other connections.
    Delay,
    SlowDisk,
    FullDisk,
    FailingDisk,
    ClockJump,
    ClockJumpEverywhere,
    Grow,
    Drain,
    /// Only in a cluster that was founded at format 1, and only once.
    Finalize,
}

/// A resource that only one fault may hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Process(&'static str),
    Disk(&'static str),
    Clock(&'static str),
    /// The link between two hosts, with their names sorted.
    Link(&'static str, &'static str),
    /// The right to lose a replica. Each group can afford to lose only one at a time.
    Redundancy,
    Membership,
}

struct Striker {
    cluster: Rc<Cluster>,
    administrator: Client,
    taken: RefCell<BTreeSet<Part>>,
    struck: RefCell<BTreeMap<String, u64>>,
    /// Cancelled when no more faults begin.
    over: CancellationToken,
}

/// A fault's hold on its parts, which are released when the claim is dropped.
struct Claim<'a>(&'a Striker, Vec<Part>);

impl Fault {
    /// The faults that are drawn at random: all but `Finalize`.
    pub const ALL: [Self; 17] = [
        Self::Crash,
        Self::Restart,
        Self::PowerLoss,
        Self::PowerLossEverywhere,
        Self::WipedVolume,
        Self::LostSyncs,
        Self::Isolate,
        Self::OneWayPartition,
        Self::Stall,
        Self::Delay,
        Self::SlowDisk,
        Self::FullDisk,
        Self::FailingDisk,
        Self::ClockJump,
        Self::ClockJumpEverywhere,
        Self::Grow,
        Self::Drain,
    ];

    pub fn moves_clocks(self) -> bool {
        matches!(self, Self::ClockJump | Self::ClockJumpEverywhere)
    }

    pub fn starts_a_broker(self) -> bool {
        use Fault::*;
        matches!(
            self,
            Crash | Restart | PowerLoss | PowerLossEverywhere | WipedVolume | LostSyncs | FailingDisk | Grow
        )
    }

    /// The fault's relative chance of being drawn. Faults that stop a broker are rare, or no group
    /// would keep a leader for long.
    fn weight(self) -> usize {
        match self {
            Self::PowerLossEverywhere | Self::ClockJumpEverywhere => 1,
            Self::OneWayPartition | Self::Delay | Self::SlowDisk | Self::ClockJump => 8,
            _ => 3,
        }
    }
}

/// Strikes `faults` at random for the run's duration. Returns once every fault has ended, with a count for each kind.
pub async fn strike_at_random(
    cluster: &Rc<Cluster>,
    faults: &[Fault],
    mut random: Rng,
) -> BTreeMap<String, u64> {
    let (conditions, administrator) = (&cluster.conditions, network::client(SEEDS[0]).await);
    let (taken, struck, over) = Default::default();
    let striker = Rc::new(Striker { cluster: cluster.clone(), administrator, taken, struck, over });
    let weighted = Vec::from_iter(faults.iter().flat_map(|fault| vec![*fault; fault.weight()]));
    sleep(HEAD_START).await;
    let (end, mut striking) = (Instant::now() + conditions.duration, JoinSet::new());
    let mut finalize_at =
        (conditions.format < Format::NEWEST).then(|| end - conditions.duration.mul_f64(random.f64()));
    while Instant::now() < end {
        let due = finalize_at.take_if(|time| *time <= Instant::now()).map(|_| Fault::Finalize);
        let fault = due.unwrap_or(*random.choice(&weighted).unwrap());
        let (striker, own_random) = (striker.clone(), random.fork());
        striking.spawn_local(async move { striker.strike(fault, own_random).await });
        sleep(conditions.fault_every.mul_f64(2.0 * random.f64())).await;
    }
    striker.over.cancel();
    striking.join_all().await;
    striker.struck.take()
}

impl Striker {
    /// Claims all of `parts`, or returns `None` if another fault holds any of them.
    fn claim(&self, parts: impl IntoIterator<Item = Part>) -> Option<Claim<'_>> {
        let (parts, mut taken) = (Vec::from_iter(parts), self.taken.borrow_mut());
        parts.iter().all(|part| !taken.contains(part)).then(|| {
            taken.extend(&parts);
            Claim(self, parts)
        })
    }

    /// Like [`Self::claim`], and counts the fault as struck.
    fn begin(&self, fault: Fault, parts: impl IntoIterator<Item = Part>) -> Option<Claim<'_>> {
        let claim = self.claim(parts)?;
        tracing::info!("{fault:?} strikes {:?}", claim.1);
        *self.struck.borrow_mut().entry(format!("{fault:?}")).or_default() += 1;
        Some(claim)
    }
}

impl Part {
    fn link(one: &'static str, other: &'static str) -> Self {
        Self::Link(one.min(other), one.max(other))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        tracing::info!("a fault leaves {:?}", self.1);
        self.0.taken.borrow_mut().retain(|part| !self.1.contains(part));
    }
}
