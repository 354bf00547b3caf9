//! A lone broker in a folder of its own.

use std::{fs, ops::Deref, path::PathBuf};

use tempfile::TempDir;

use crate::{Api, Process, Release, eventually, free_address};

pub struct Broker {
    pub process: Process,
    /// What it runs from its next start on.
    pub release: Release,
    api: Api,
    pub arguments: Vec<String>,
    dir: TempDir,
}

impl Deref for Broker {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Broker {
    pub async fn start(manifests: &str) -> Self {
        Self::start_with(manifests, &[]).await
    }

    /// Returns once it is ready.
    pub async fn start_with(manifests: &str, more_arguments: &[&str]) -> Self {
        Self::start_release(Release::This, manifests, more_arguments).await
    }

    pub async fn start_release(release: Release, manifests: &str, more_arguments: &[&str]) -> Self {
        let (dir, api) = (TempDir::new().unwrap(), Api::new(free_address()));
        fs::write(dir.path().join("topology.yaml"), manifests).unwrap();
        let address = api.address.to_string();
        let arguments = ["serve", "-f", "topology.yaml", "--data-dir", "data", "--listen", &address];
        let arguments: Vec<_> = arguments.iter().chain(more_arguments).map(ToString::to_string).collect();
        let mut broker = Self { process: spawn(release, &dir, &arguments), release, api, arguments, dir };
        broker.await_ready().await;
        broker
    }

    /// Kills it, if it runs, and starts it again with the manifests that it first had.
    pub async fn restart(&mut self) {
        self.process.kill().await;
        self.process = spawn(self.release, &self.dir, &self.arguments);
        self.await_ready().await;
    }

    /// The bytes that its files take.
    pub fn disk_use(&self) -> u64 {
        let files =
            fs::read_dir(self.data_dir()).unwrap().flatten().filter(|file| file.file_name() != "BALLAST");
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    async fn await_ready(&mut self) {
        let look = async || {
            assert!(self.process.is_running(), "the broker has ended");
            self.api.is_ready().await
        };
        eventually("the broker is ready", look, |ready| *ready).await;
    }
}

fn spawn(release: Release, dir: &TempDir, arguments: &[String]) -> Process {
    Process::spawn(release.millrace().args(arguments).current_dir(dir), &dir.path().join("broker.log"))
}
