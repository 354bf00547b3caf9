//! A lone broker or a cluster, behind one interface, and where the data of each is recorded.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
};

use millrace_tests::{Api, Broker, Cluster, Release};
use rustix::process::Signal;

#[derive(Clone, Copy)]
pub enum Size {
    Lone = 1,
    Three = 3,
}

impl Size {
    /// Its part of a release's folder.
    pub fn folder(self, release: &Path) -> PathBuf {
        match self {
            Self::Lone => release.into(),
            Self::Three => release.join("cluster"),
        }
    }

    /// Each broker's recorded data directory.
    pub fn recorded(self, release: &Path) -> Vec<PathBuf> {
        match self {
            Self::Lone => vec![release.join("data")],
            Self::Three => (0..3).map(|node| self.folder(release).join(format!("data-{node}"))).collect(),
        }
    }
}

pub enum Brokers {
    Lone(Box<Broker>),
    Three(Cluster),
}

impl Deref for Brokers {
    type Target = Api;

    fn deref(&self) -> &Api {
        match self {
            Self::Lone(broker) => broker,
            Self::Three(cluster) => &cluster[0],
        }
    }
}

impl Brokers {
    pub async fn start(release: Release, size: Size) -> Self {
        match size {
            Size::Lone => Self::Lone(Broker::start_release(release, "", &[]).await.into()),
            Size::Three => Self::Three(Cluster::of_release(release, "").await.launch("").await),
        }
    }

    pub async fn stop(&mut self, signal: Signal) {
        let processes = match self {
            Self::Lone(broker) => vec![&mut broker.process],
            Self::Three(cluster) => cluster.nodes.iter_mut().map(|node| node.process()).collect(),
        };
        processes.iter().for_each(|process| process.signal(signal));
        for process in processes {
            process.exit().await;
        }
    }

    pub async fn restart(&mut self) {
        match self {
            Self::Lone(broker) => broker.restart().await,
            Self::Three(cluster) => {
                (0..3).for_each(|node| cluster.spawn(node));
                cluster.await_ready().await;
            }
        }
    }

    pub fn data_dirs(&self) -> Vec<PathBuf> {
        match self {
            Self::Lone(broker) => vec![broker.data_dir()],
            Self::Three(cluster) => cluster.nodes.iter().map(|node| node.disk.data_dir()).collect(),
        }
    }
}
