//! What each fault does, and how it ends.

use std::{rc::Rc, sync::atomic::Ordering::Relaxed, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use millrace_storage::Syncs;
use tokio::time::sleep;

use super::{Fault, Part, Striker};
use crate::{
    cluster::CLIENTS,
    machine::{Machine, VOLUME_BYTES},
    network::USUAL_LATENCY,
};

const YEAR_MS: i64 = 365 * 86_400_000;
const LONGEST_SYNC: Duration = Duration::from_secs(20);
const LONGEST_DELAY: Duration = Duration::from_secs(1);

impl Striker {
    /// Strikes `fault` on a random member, and ends it after a random time. `None` if the fault could not strike now.
    pub(super) async fn strike(&self, fault: Fault, mut random: Rng) -> Option<()> {
        let cluster = &self.cluster;
        let members = Vec::from_iter(cluster.members());
        let machine = *random.choice(&members)?;
        let (name, time) = (machine.name, cluster.conditions.longest_fault.mul_f64(random.f64()));
        let brokers = Vec::from_iter(members.iter().map(|other| other.name).filter(|other| *other != name));
        let hosts = [&brokers[..], &[CLIENTS]].concat();
        let other = *random.choice(&hosts)?;
        let links =
            |others: &[&'static str]| Vec::from_iter(others.iter().map(|other| Part::link(name, other)));
        match fault {
            Fault::Crash | Fault::Restart => {
                let _claim = self.begin(fault, [Part::Process(name)])?;
                if fault == Fault::Crash {
                    cluster.kill(machine).await
                } else {
                    cluster.terminate(machine).await
                }
                sleep(time).await;
                cluster.start(machine).await;
            }
            Fault::PowerLoss => {
                let _claim = self.begin(fault, [Part::Process(name)])?;
                self.cut_power(machine, &hosts, time).await;
            }
            Fault::PowerLossEverywhere => {
                let _claim = self.begin(fault, members.iter().map(|machine| Part::Process(machine.name)))?;
                join_all(members.iter().map(|machine| self.cut_power(machine, &[], time))).await;
            }
            Fault::WipedVolume | Fault::LostSyncs => {
                self.lose_data(fault, machine, time, &mut random).await?
            }
            Fault::Isolate => {
                let _claim = self.begin(fault, links(&brokers))?;
                brokers.iter().for_each(|other| turmoil::partition(name, *other));
                sleep(time).await;
                brokers.iter().for_each(|other| turmoil::repair(name, *other));
            }
            Fault::OneWayPartition => {
                let _claim = self.begin(fault, links(&[other]))?;
                let (from, to) = if random.bool() { (name, other) } else { (other, name) };
                turmoil::partition_oneway(from, to);
                sleep(time).await;
                turmoil::repair_oneway(from, to);
            }
            Fault::Stall => {
                let _claim = self.begin(fault, links(&hosts))?;
                hosts.iter().for_each(|other| turmoil::hold(name, *other));
                sleep(time).await;
                hosts.iter().for_each(|other| turmoil::release(name, *other));
            }
            Fault::Delay => {
                let _claim = self.begin(fault, links(&[other]))?;
                let set = |most| {
                    cluster.order(move |network| network.set_link_max_message_latency(name, other, most))
                };
                set(LONGEST_DELAY.mul_f64(random.f64())).await;
                sleep(time).await;
                set(USUAL_LATENCY).await;
            }
            Fault::SlowDisk => {
                let _claim = self.begin(fault, [Part::Disk(name)])?;
                machine
                    .volume
                    .borrow()
                    .set_syncs(Syncs::Within(time.min(LONGEST_SYNC).mul_f64(random.f64().powi(2))));
                sleep(time).await;
                machine.volume.borrow().set_syncs(Syncs::Within(cluster.conditions.sync_time));
            }
            Fault::FullDisk => {
                let _claim = self.begin(fault, [Part::Disk(name)])?;
                machine.volume.borrow().set_foreign_bytes(VOLUME_BYTES);
                sleep(time).await;
                machine.volume.borrow().set_foreign_bytes(0);
            }
            Fault::FailingDisk => {
                let _claim = self.begin(fault, [Part::Disk(name), Part::Process(name)])?;
                machine.disk_fails.set(true);
                machine.volume.borrow().set_syncs(Syncs::Failing);
                sleep(time).await;
                cluster.kill(machine).await;
                // After a failed sync, the kernel may have dropped what it could not write.
                machine.volume.borrow().lose_power();
                machine.volume.borrow().set_syncs(Syncs::Within(cluster.conditions.sync_time));
                machine.disk_fails.set(false);
                cluster.start(machine).await;
            }
            Fault::ClockJump | Fault::ClockJumpEverywhere => {
                let machines = if fault == Fault::ClockJump { vec![machine] } else { members };
                let _claim = self.begin(fault, machines.iter().map(|machine| Part::Clock(machine.name)))?;
                let offset = random.choice([YEAR_MS, -YEAR_MS, 600_000, -600_000, 5000, -5000])?;
                machines.iter().for_each(|machine| machine.clock_offset.store(offset, Relaxed));
                sleep(time).await;
                machines.iter().for_each(|machine| machine.clock_offset.store(0, Relaxed));
            }
            Fault::Grow => self.grow().await?,
            Fault::Drain => self.drain(machine, time).await?,
            Fault::Finalize => {
                let _claim = self.begin(fault, [])?;
                // It is refused while any broker is down.
                while self.administrator.finalize().await.is_err() {
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
        Some(())
    }

    /// Cuts the machine's power for `time`. `hosts` do not see their connections close, unless
    /// another fault holds their link.
    async fn cut_power(&self, machine: &Rc<Machine>, hosts: &[&'static str], time: Duration) {
        let claim = |other: &&'static str| Some((*other, self.claim([Part::link(machine.name, other)])?));
        let unaware = Vec::from_iter(hosts.iter().filter_map(claim));
        unaware.iter().for_each(|(other, _)| turmoil::partition(machine.name, *other));
        self.cluster.kill(machine).await;
        machine.volume.borrow().lose_power();
        sleep(time).await;
        unaware.iter().for_each(|(other, _)| turmoil::repair(machine.name, *other));
        self.cluster.start(machine).await;
    }
}
