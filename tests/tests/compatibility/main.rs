//! This build against what each release has left in `tests/compatibility`.

mod backups;
mod brokers;
/// It only has to compile.
#[allow(dead_code)]
#[path = "../../compatibility/0.1.0/client.rs"]
mod client_0_1;
/// It only has to compile.
#[allow(dead_code)]
#[path = "../../compatibility/0.2.0/client.rs"]
mod client_0_2;
mod data;
mod format_2;
mod names;
mod schemas;

use std::{fs, path::PathBuf};

use brokers::Size;
use millrace_tests::repository;

fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join("tests/compatibility")).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

#[tokio::test]
#[ignore = "it writes to the repository: `make record-release`"]
async fn record_this_release() {
    let folder = repository().join("tests/compatibility").join(env!("CARGO_PKG_VERSION"));
    assert!(!folder.join("names.txt").exists(), "a release is recorded once, so raise the version first");
    fs::create_dir_all(&folder).unwrap();
    for size in [Size::Lone, Size::Three] {
        data::record(&folder, size).await;
    }
    backups::record(&folder, &folder.join("backup")).await;
    fs::write(folder.join("schemas.json"), format!("{:#}\n", schemas::current())).unwrap();
    // Last, since it marks the release as recorded.
    fs::write(folder.join("names.txt"), names::current().await.into_iter().collect::<String>()).unwrap();
}
