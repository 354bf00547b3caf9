//! Several brokers on loopback, with a network and disks that can be made to fail.

mod disk;
mod network;

use std::{
    fs,
    net::SocketAddr,
    ops::{Deref, Index, IndexMut},
};

pub use disk::{Disk, Syncs};
pub use network::Network;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Api, Process, Release, eventually, free_address};

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub network: Network,
    /// This many of the first nodes are the `--peers`.
    pub peers: usize,
    /// For every node that starts from now on.
    pub environment: Vec<(&'static str, &'static str)>,
    logs: TempDir,
    /// The nodes call each other directly, and their syncs are not watched.
    plain: bool,
}

pub struct Node {
    process: Option<Process>,
    pub disk: Disk,
    /// These two hold from its next start on.
    pub release: Release,
    pub arguments: Vec<String>,
    api: Api,
    peer_listen: SocketAddr,
    peer_address: SocketAddr,
}

impl Deref for Node {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Node {
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the node has been started")
    }

    pub async fn kill(&mut self) {
        self.process().kill().await;
    }

    /// Kills it, and gives it an empty volume.
    pub async fn wipe(&mut self) {
        self.kill().await;
        self.disk = Disk::new();
    }
}

impl Index<usize> for Cluster {
    type Output = Node;

    fn index(&self, node: usize) -> &Node {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Node {
        &mut self.nodes[node]
    }
}

impl Cluster {
    /// Three nodes that are ready, with `manifests` in force.
    pub async fn start(manifests: &str) -> Self {
        Self::prepare(&[""; 3]).await.launch(manifests).await
    }

    /// Three nodes of `release`, of which none has started.
    pub async fn of_release(release: Release, arguments: &str) -> Self {
        let mut cluster = Self::prepare(&[arguments; 3]).await;
        cluster.nodes.iter_mut().for_each(|node| node.release = release);
        cluster
    }

    /// One node for each line of further arguments. None has started.
    pub async fn prepare(arguments: &[&str]) -> Self {
        let (nodes, network, environment) = Default::default();
        let mut cluster =
            Self { nodes, network, peers: 3, environment, logs: TempDir::new().unwrap(), plain: false };
        for arguments in arguments {
            cluster.add(arguments).await;
        }
        cluster
    }

    /// Like [`Self::start`], with nothing of the tests' in the way, as a measurement needs.
    pub async fn plain(arguments: &[&str], manifests: &str) -> Self {
        let mut cluster = Self { plain: true, ..Self::prepare(arguments).await };
        cluster.nodes.iter_mut().for_each(|node| node.peer_address = node.peer_listen);
        cluster.launch(manifests).await
    }

    pub async fn launch(mut self, manifests: &str) -> Self {
        (0..self.nodes.len()).for_each(|node| self.spawn(node));
        self.await_ready().await;
        if !manifests.is_empty() {
            self[0].apply(manifests).await;
        }
        self
    }

    /// Gives the new node's number. It has not started.
    pub async fn add(&mut self, arguments: &str) -> usize {
        let (api, peer_listen) = (Api::new(free_address()), free_address());
        let peer_address = self.network.add(peer_listen).await;
        let arguments = arguments.split_whitespace().map(Into::into).collect();
        self.nodes.push(Node {
            process: None,
            disk: Disk::new(),
            release: Release::This,
            arguments,
            api,
            peer_listen,
            peer_address,
        });
        self.nodes.len() - 1
    }

    pub fn spawn(&mut self, index: usize) {
        self.spawn_with(index, self.nodes[index].release.millrace());
    }

    /// `command` runs `millrace`, and takes its arguments.
    pub fn spawn_with(&mut self, index: usize, mut command: tokio::process::Command) {
        let peers: Vec<_> =
            self.nodes.iter().take(self.peers).map(|node| node.peer_address.to_string()).collect();
        let (node, log) = (&mut self.nodes[index], self.logs.path().join(format!("node-{index}.log")));
        command
            .args(["serve", "--peers", &peers.join(",")])
            .args(&node.arguments)
            .envs(self.environment.clone());
        for (flag, address) in [
            ("--listen", node.api.address),
            ("--peer-listen", node.peer_listen),
            ("--peer-advertise", node.peer_address),
        ] {
            command.args([flag, &address.to_string()]);
        }
        command.arg("--data-dir").arg(node.disk.data_dir());
        if node.release == Release::Previous {
            // 0.1 does not sync the directory in which it makes its own.
            fs::create_dir_all(node.disk.data_dir()).unwrap();
        }
        if !self.plain {
            node.disk.attach(&mut command);
        }
        node.process = Some(Process::spawn(&mut command, &log));
    }

    /// Starts a node, and waits until it is ready.
    pub async fn start_node(&mut self, index: usize) {
        self.spawn(index);
        self.await_node(index).await;
    }

    pub async fn await_ready(&mut self) {
        for index in 0..self.nodes.len() {
            self.await_node(index).await;
        }
    }

    pub async fn await_node(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let look = async || {
            assert!(node.process().is_running(), "node {index} has ended");
            node.api.obstacle().await
        };
        eventually(&format!("node {index} is ready"), look, Option::is_none).await;
    }

    /// The node with this client address.
    pub fn node_at(&self, address: &Value) -> usize {
        self.nodes
            .iter()
            .position(|node| *address == node.address.to_string())
            .expect("it is a node's address")
    }

    /// Who leads the topic's first partition. Every node must be up.
    pub async fn leader(&self, topic: &str) -> usize {
        self.node_at(&self[0].topic(topic).await["partitions"][0]["leader"])
    }

    /// Waits until these nodes, and no others, have caught up with each of the topic's partitions.
    pub async fn await_replicas(&self, topic: &str, nodes: &[usize]) {
        let look = async || {
            let replicas = |partition: &Value| {
                let mut nodes: Vec<_> =
                    partition["replicas"].as_array().unwrap().iter().map(|a| self.node_at(a)).collect();
                nodes.sort_unstable();
                nodes
            };
            self[nodes[0]].topic(topic).await["partitions"]
                .as_array()
                .unwrap()
                .iter()
                .map(replicas)
                .collect::<Vec<_>>()
        };
        eventually(&format!("{topic} is on {nodes:?}"), look, |all| {
            all.iter().all(|replicas| replicas == nodes)
        })
        .await;
    }

    /// What `millrace nodes` says, as one node sees it.
    pub async fn describe(&self, node: usize) -> Value {
        self[node].cli("nodes -o json", "").await.json()
    }

    /// All that the nodes have logged.
    pub fn logs(&self) -> String {
        let log = |index| {
            fs::read_to_string(self.logs.path().join(format!("node-{index}.log"))).unwrap_or_default()
        };
        (0..self.nodes.len()).map(|index| format!("--- node {index}\n{}", log(index))).collect()
    }
}
