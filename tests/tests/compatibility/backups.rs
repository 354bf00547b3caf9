//! Backups of the recorded data: as each release wrote them, and as this build does before it is finalized.

use std::path::Path;

use millrace_tests::{Api, BackupFolder, Broker, repository};

use crate::{
    brokers::Size,
    data::{self, Leases},
    format_2,
};

const KEY: &str = "a key for the recorded backups\n";

/// Writes a plain and an encrypted backup of `release`'s lone broker into `folder`.
pub async fn record(release: &Path, folder: &Path) {
    let broker = data::open(release, Size::Lone).await;
    // A manifest holds the URL of its keys, which must not tell where the repository was checked out.
    let staging = tempfile::tempdir().unwrap();
    std::fs::write(staging.path().join("key.txt"), KEY).unwrap();
    for arguments in variants(staging.path()) {
        broker.cli(&format!("backup create {}", arguments.replace("-from ", "-to ")), "").await.ok();
    }
    data::copy(staging.path(), folder);
}

fn variants(folder: &Path) -> [String; 2] {
    let folder = folder.display();
    let places = |name| format!("--from file://{folder}/{name} --keys-from file://{folder}/{name}-keys");
    [places("plain"), format!("{} --encryption-key-file {folder}/key.txt", places("encrypted"))]
}

async fn check(broker: &Api, release: &Path) {
    data::check(broker, &Size::Lone.folder(release), Leases::Gone).await;
    format_2::check(broker, release, Size::Lone).await;
}

#[tokio::test]
async fn each_recorded_backup_is_restored_whole() {
    let of_releases = crate::releases().into_iter().map(|release| (release.join("backup"), release));
    let of_format_1 =
        (repository().join("tests/formats/1/backup"), repository().join("tests/compatibility/0.1.0"));
    for (folder, release) in of_releases.filter(|(folder, _)| folder.exists()).chain([of_format_1]) {
        for arguments in variants(&folder) {
            let broker = Broker::start("").await;
            broker.cli(&format!("backup verify {arguments}"), "").await.ok();
            broker.cli(&format!("restore {arguments}"), "").await.ok();
            check(&broker, &release).await;
        }
    }
}

#[tokio::test]
async fn a_cluster_is_backed_up_before_it_is_finalized_and_stays_at_its_format() {
    let (release, folder) = (repository().join("tests/compatibility/0.1.0"), BackupFolder::default());
    let old = data::open(&release, Size::Lone).await;
    assert_eq!(folder.create(&old, "").await["format"], 1);
    folder.restore(&old, "--topic default/jobs --as copy").await.fails_with("millrace finalize");
    assert_eq!(std::fs::read_to_string(old.data_dirs()[0].join("FORMAT")).unwrap().trim(), "1");
    let new = Broker::start("").await;
    folder.restore(&new, "").await.ok();
    check(&new, &release).await;
}
