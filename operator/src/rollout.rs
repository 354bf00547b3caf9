//! The next step for a pool's brokers: which to drain or take back, how many pods to have, which to restart.

use millrace_api::{
    BrokerState,
    proto::admin::{ClusterStatus, NodeStatus},
};

/// A broker's pod.
#[derive(Clone, Copy, Debug)]
pub struct Pod {
    pub ordinal: u32,
    pub ready: bool,
    pub terminating: bool,
    pub outdated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Move the replicas off the broker of this id.
    Drain(String),
    /// Undo the drain of the broker of this id.
    TakeBack(String),
    /// Lower the StatefulSet's replicas to those that are wanted.
    Shrink,
    /// Delete the pod of this ordinal.
    Restart(u32),
    /// Holds what is waited for, in words.
    Wait(String),
}

/// A pool, as the StatefulSet and the brokers show it.
pub struct Pool<'a> {
    pub name: &'a str,
    pub wanted: u32,
    /// The StatefulSet's replicas.
    pub size: u32,
    pub pods: &'a [Pod],
    /// `None` if the brokers do not answer.
    pub cluster: Option<&'a ClusterStatus>,
    /// Another pool that must finish an upgrade first.
    pub ahead: Option<&'a str>,
}

impl Pool<'_> {
    /// `None` if there is nothing to do.
    pub fn next_step(&self) -> Option<Step> {
        // A broken pod serves nothing, so it is replaced at once. Otherwise a bad spec could not be reverted.
        let is_broken = |pod: &&Pod| {
            !pod.ready
                && self
                    .nodes()
                    .all(|(ordinal, node)| ordinal != pod.ordinal || node.state() == BrokerState::Down)
        };
        let broken = self.pods.iter().filter(is_broken).find(|pod| pod.outdated && !pod.terminating);
        broken.map(|pod| Step::Restart(pod.ordinal)).or_else(|| self.resize()).or_else(|| self.roll())
    }

    fn resize(&self) -> Option<Step> {
        let is_leaving =
            |node: &NodeStatus| matches!(node.state(), BrokerState::Draining | BrokerState::Drained);
        if let Some((_, node)) =
            self.nodes().find(|(ordinal, node)| *ordinal < self.wanted && is_leaving(node))
        {
            return Some(Step::TakeBack(node.id.clone()));
        }
        let surplus = || self.nodes().filter(|(ordinal, _)| *ordinal >= self.wanted).map(|(_, node)| node);
        if self.size <= self.wanted {
            None
        } else if self.cluster.is_none() {
            Some(Step::Wait("the brokers to answer, before any is taken away".into()))
        } else if let Some(node) = surplus().filter(|node| !is_leaving(node)).last() {
            Some(Step::Drain(node.id.clone()))
        } else if let Some(node) = surplus().find(|node| node.state() != BrokerState::Drained) {
            Some(Step::Wait(format!("{} replicas to move off {}", node.replicas, pod_name(node))))
        } else {
            Some(Step::Shrink)
        }
    }

    /// One at a time, and only while every other broker of the pool has caught up.
    fn roll(&self) -> Option<Step> {
        let next = self.pods.iter().filter(|pod| pod.outdated).max_by_key(|pod| (!pod.ready, pod.ordinal))?;
        let wait = |what: String| Some(Step::Wait(format!("{what}, before the next broker is restarted")));
        if let Some(pool) = self.ahead {
            return wait(format!("the pool {pool} to run the new image"));
        }
        let is_up = |ordinal| {
            self.pods.iter().any(|pod| {
                pod.ordinal == ordinal && !pod.terminating && (pod.ready || ordinal == next.ordinal)
            })
        };
        if let Some(ordinal) = (0..self.size).find(|ordinal| !is_up(*ordinal)) {
            return wait(format!("broker {ordinal} to be ready"));
        }
        let Some(cluster) = self.cluster else { return wait("the brokers to answer".into()) };
        let is_level = |node: &NodeStatus| {
            node.behind == 0 && !matches!(node.state(), BrokerState::Down | BrokerState::Stopping)
        };
        if let Some((_, node)) = self
            .nodes()
            .find(|(ordinal, node)| *ordinal != next.ordinal && *ordinal < self.size && !is_level(node))
        {
            return wait(format!("{} to catch up", pod_name(node)));
        }
        if cluster.moving > 0 {
            return wait(format!("{} partitions to finish moving", cluster.moving));
        }
        Some(Step::Restart(next.ordinal))
    }

    /// The pool's brokers, each with the ordinal of its pod.
    fn nodes(&self) -> impl Iterator<Item = (u32, &NodeStatus)> {
        let own =
            self.cluster.into_iter().flat_map(|cluster| &cluster.nodes).filter(|node| node.pool == self.name);
        own.filter(|node| !matches!(node.state(), BrokerState::Lost | BrokerState::Replaced))
            .filter_map(|node| Some((ordinal(pod_name(node))?, node)))
    }
}

pub fn ordinal(pod: &str) -> Option<u32> {
    pod.rsplit_once('-')?.1.parse().ok()
}

pub fn pod_name(node: &NodeStatus) -> &str {
    node.address.split('.').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each broker is its state, and `+` if its pod is outdated, `!` if that is not ready, `~` if it is behind.
    fn step(wanted: u32, brokers: &str) -> Option<Step> {
        step_behind(None, wanted, brokers)
    }

    fn step_behind(ahead: Option<&str>, wanted: u32, brokers: &str) -> Option<Step> {
        let (mut pods, mut cluster) = (Vec::new(), ClusterStatus::default());
        for (ordinal, broker) in (0..).zip(brokers.split(' ')) {
            pods.push(Pod {
                ordinal,
                ready: !broker.contains('!'),
                terminating: false,
                outdated: broker.contains('+'),
            });
            cluster.nodes.push(NodeStatus {
                id: ordinal.to_string(),
                address: format!("millrace-gold-{ordinal}.millrace-gold.system.svc:7070"),
                pool: "gold".into(),
                state: broker.trim_end_matches(['+', '!', '~']).into(),
                behind: broker.contains('~').into(),
                ..NodeStatus::default()
            });
        }
        Pool { name: "gold", wanted, size: pods.len() as u32, pods: &pods, cluster: Some(&cluster), ahead }
            .next_step()
    }

    fn waits(step: Option<Step>, what: &str) -> bool {
        matches!(step, Some(Step::Wait(text)) if text.contains(what))
    }

    #[test]
    fn the_next_pod_waits_for_a_slow_follower() {
        assert_eq!(step(3, "up+ up+ up+"), Some(Step::Restart(2)));
        assert!(waits(step(3, "up+ up+ up!"), "broker 2 to be ready"));
        assert!(waits(step(3, "up+ up+ up~"), "millrace-gold-2 to catch up"));
        assert!(waits(step(3, "up+~ up+ up"), "millrace-gold-0 to catch up"));
        assert_eq!(step(3, "up+ up+ up"), Some(Step::Restart(1)));
        assert_eq!(step(3, "up up up"), None);
    }

    #[test]
    fn a_bad_image_stops_at_the_first_pod_and_its_revert_mends_that() {
        assert!(waits(step(3, "up+ up+ down!"), "broker 2 to be ready"));
        assert_eq!(step(3, "up up down+!"), Some(Step::Restart(2)));
        assert_eq!(step(3, "down+! down+! down+!"), Some(Step::Restart(0)));
    }

    #[test]
    fn a_pool_waits_for_its_turn_but_replaces_a_broken_pod() {
        assert!(waits(step_behind(Some("bronze"), 3, "up+ up+ up+"), "the pool bronze"));
        assert_eq!(step_behind(Some("bronze"), 3, "up up down+!"), Some(Step::Restart(2)));
    }

    #[test]
    fn replicas_move_off_before_pods_go_and_a_broker_that_returns_is_taken_back() {
        assert_eq!(step(3, "up up up up up"), Some(Step::Drain("4".into())));
        assert_eq!(step(3, "up up up down! draining"), Some(Step::Drain("3".into())));
        assert!(waits(step(3, "up up up draining drained"), "off millrace-gold-3"));
        assert_eq!(step(3, "up up up drained drained"), Some(Step::Shrink));
        assert_eq!(step(5, "up up up up drained"), Some(Step::TakeBack("4".into())));
    }
}
