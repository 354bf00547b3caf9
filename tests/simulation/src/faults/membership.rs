//! The faults that change which brokers there are, or what they have stored.

use std::{rc::Rc, time::Duration};

use fastrand::Rng;
use millrace_api::{
    BrokerState,
    proto::admin::{ClusterStatus, NodeStatus},
};
use tokio::time::sleep;

use super::{Fault, Part, Striker};
use crate::{
    conditions::REPLICAS,
    machine::{Machine, SEEDS},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Striker {
    /// Wipes a machine's volume, or drops its last syncs. First waits until every replica is whole, since no guarantee
    /// holds if a second replica is lost before the first has been rebuilt.
    pub(super) async fn lose_data(
        &self,
        fault: Fault,
        machine: &Rc<Machine>,
        time: Duration,
        random: &mut Rng,
    ) -> Option<()> {
        let _redundancy = self.claim([Part::Redundancy])?;
        let whole = async {
            while !self.administrator.check_replicas().await.is_ok_and(|status| self.is_whole(&status)) {
                sleep(LOOK_EVERY).await;
            }
        };
        self.over.run_until_cancelled(whole).await?;
        let claim = self.begin(fault, [Part::Process(machine.name), Part::Disk(machine.name)])?;
        self.cluster.kill(machine).await;
        match fault {
            Fault::WipedVolume => machine.wipe(),
            _ => machine.volume.borrow().lose_syncs(random.usize(1..20)),
        }
        sleep(time).await;
        self.cluster.start(machine).await;
        drop(claim);
        self.over.run_until_cancelled(self.cluster.ready()).await
    }

    pub(super) async fn grow(&self) -> Option<()> {
        let machine = self.cluster.machines.iter().find(|machine| !machine.is_member.get())?;
        let _claim = self.begin(Fault::Grow, [Part::Membership, Part::Process(machine.name)])?;
        machine.is_member.set(true);
        self.cluster.start(machine).await;
        Some(())
    }

    /// Drains the machine's broker, and then removes the machine. For one of the `SEEDS`, which other brokers name as
    /// peers, the drain is undone after `time` instead.
    pub(super) async fn drain(&self, machine: &Rc<Machine>, time: Duration) -> Option<()> {
        let address =
            Some(machine.address()).filter(|_| self.cluster.members().count() > REPLICAS as usize)?;
        let _claim = self.begin(Fault::Drain, [Part::Membership, Part::Redundancy])?;
        let is_draining = self.administrator.drain(&address, false).await.is_ok();
        if is_draining && !SEEDS.contains(&machine.name) && self.remove_once_drained(machine).await.is_some()
        {
            return Some(());
        }
        sleep(time).await;
        while self.administrator.drain(&address, true).await.is_err() {
            sleep(LOOK_EVERY).await;
        }
        Some(())
    }

    async fn remove_once_drained(&self, machine: &Rc<Machine>) -> Option<()> {
        let is_drained =
            |node: &NodeStatus| node.address == machine.address() && node.state() == BrokerState::Drained;
        while !self
            .administrator
            .cluster_status()
            .await
            .is_ok_and(|status| status.nodes.iter().any(is_drained))
        {
            sleep(LOOK_EVERY).await;
            // A broker that was evicted while it was down returns undrained.
            let _ = self.administrator.drain(&machine.address(), false).await;
        }
        let _claim = self.claim([Part::Process(machine.name), Part::Disk(machine.name)])?;
        self.cluster.terminate(machine).await;
        machine.is_member.set(false);
        machine.wipe();
        Some(())
    }

    /// Whether every replica is on a broker that runs, and has caught up.
    fn is_whole(&self, status: &ClusterStatus) -> bool {
        let mut needed = status.nodes.iter().filter(|node| node.replicas > 0 || node.catalog != "learner");
        let voters = status.nodes.iter().filter(|node| node.catalog != "learner").count();
        self.cluster.members().all(|machine| machine.is_ready())
            && voters == REPLICAS as usize
            && status.leaderless == 0
            && needed
                .all(|node| matches!(node.state(), BrokerState::Up | BrokerState::Full) && node.behind == 0)
    }
}
