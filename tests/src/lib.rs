//! What the tests across processes share: real `millrace` processes on loopback, and ways to talk to them.
//!
//! The binaries come from the folder that the test itself was built in, so run
//! `cargo build --workspace` first, as `make test` does.

mod api;
mod backup_folder;
mod broker;
mod cluster;
mod handler;
mod kubernetes;
pub mod lifecycle;
pub mod manifest;
pub mod manual;
mod monitoring;
mod process;
mod release;
pub mod s3;
pub mod storefront;
pub mod trial;
pub mod trust;
pub mod wal;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use api::{Api, Reply, field, texts};
pub use backup_folder::BackupFolder;
pub use broker::Broker;
pub use cluster::{Cluster, Syncs};
pub use handler::{Handler, Request};
pub use kubernetes::Kubernetes;
pub use monitoring::{assert_monitoring_names_only_these, sample};
pub use process::{Output, Process, binaries, free_address, millrace, run};
pub use release::Release;
pub use trust::Trust;

/// How long a test waits for what should take a moment. It only bounds a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A YAML or JSON file of the repository.
pub fn document(path: &str) -> serde_json::Value {
    serde_saphyr::from_str(&std::fs::read_to_string(repository().join(path)).unwrap()).unwrap()
}

pub fn shop(file: &str) -> PathBuf {
    repository().join("examples/shop").join(file)
}

/// Looks until what it sees is `wanted`, and gives that. Panics with the last that it saw.
pub async fn eventually<T: Debug>(
    what: &str,
    look: impl AsyncFnMut() -> T,
    wanted: impl Fn(&T) -> bool,
) -> T {
    within(PATIENCE, what, look, wanted).await
}

pub async fn within<T: Debug>(
    patience: Duration,
    what: &str,
    mut look: impl AsyncFnMut() -> T,
    wanted: impl Fn(&T) -> bool,
) -> T {
    let (deadline, mut pause) = (Instant::now() + patience, Duration::from_millis(5));
    loop {
        let start = Instant::now();
        let seen = look().await;
        if wanted(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}; last seen: {seen:#?}");
        // A look that starts kubectl takes the processor from what it is waiting for.
        tokio::time::sleep(pause.max(start.elapsed().min(Duration::from_secs(1)) * 2)).await;
        pause = (pause * 2).min(patience / 300);
    }
}

/// Says that a test cannot run here. Under `CI=true` that is a failure.
pub fn skip(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test cannot run: {reason}");
    // Written directly, since the test runner would swallow `eprintln!`.
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("\n*** SKIPPED: {reason}\n").as_bytes());
}
