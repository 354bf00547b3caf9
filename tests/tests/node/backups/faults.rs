//! Commands and brokers that are killed midway.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use millrace_tests::{Api, BackupFolder, Broker, Process, eventually, manifest::pair, millrace, sample};
use rustix::process::Signal;

use super::number;

const MESSAGES: u64 = 800;
const SIZE: u64 = 100_000;

fn spawn(folder: &BackupFolder, broker: &Api, arguments: &str) -> Process {
    Process::spawn_logging_anywhere(
        millrace().args(folder.expand(arguments).split(' ')).args(["--server", &broker.url]),
    )
}

async fn gauge(broker: &Api, name: &str) -> f64 {
    sample(&broker.get("/metrics").await.text, name)
}

/// A backup that has uploaded some packs, and is stopped.
async fn stopped_backup(folder: &BackupFolder, broker: &Api) -> Process {
    let manifests =
        || folder.files("").iter().filter(|file| file.parent().unwrap().ends_with("backups")).count();
    let (packs, backups) = (folder.files("/packs/").len(), manifests());
    let backup = spawn(folder, broker, "backup create --to @/backups");
    while folder.files("/packs/").len() < packs + 2 {
        tokio::task::yield_now().await;
    }
    backup.signal(Signal::STOP);
    assert_eq!(manifests(), backups, "it has ended already");
    backup
}

/// Leaves a staging file beside `object`, as a backup does that was killed `seconds_ago` while it wrote.
fn half_written(object: &Path, number: u32, seconds_ago: u64) -> PathBuf {
    let path = PathBuf::from(format!("{}#{number}", object.display()));
    let file = fs::File::create(&path).unwrap();
    file.set_len(1000).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds_ago)).unwrap();
    path
}

#[tokio::test]
async fn half_written_packs_and_keys_are_deleted_once_they_are_abandoned() {
    let broker = Broker::start(&pair("erasure: {subjectAttribute: partitionkey}", "")).await;
    let folder = BackupFolder::default();
    broker.publish_keyed("t", "a1").await;
    folder.create(&broker, "").await;
    let [pack, shard] = ["/packs/", "/keys/"].map(|part| folder.files(part).swap_remove(0));
    let (old_pack, old_shard) = (half_written(&pack, 1, 3600), half_written(&shard, 1, 3600));
    let shard_being_written = half_written(&shard, 2, 0);

    assert_eq!(number(&folder.run("prune -o json").await.json(), "freedBytes"), 1000);
    assert!(!old_pack.exists() && pack.exists());
    folder.create(&broker, "").await;
    assert!(!old_shard.exists() && shard_being_written.exists());
}

#[tokio::test]
async fn a_killed_backup_harms_no_other_holds_nothing_and_is_reused() {
    let (broker, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    folder.create(&broker, "").await;
    broker.fill("t", MESSAGES, SIZE).await;
    let mut backup = stopped_backup(&folder, &broker).await;
    assert_eq!(gauge(&broker, "millrace_backups_under_way").await, 1.0);
    backup.kill().await;
    broker.discard("s", 1).await;
    assert!(folder.run("verify").await.ok().contains("1 backup whole"));

    let next = folder.create(&broker, "").await;
    assert!(number(&next, "newBytes") + (8 << 20) < number(&next, "bytes"), "{next}");
    folder.run("verify").await.ok();
    eventually(
        "the cut expires",
        async || gauge(&broker, "millrace_backups_under_way").await,
        |cuts| *cuts == 0.0,
    )
    .await;
}

#[tokio::test]
async fn a_backup_outlasts_a_prune_and_its_brokers_restart() {
    let (mut broker, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    folder.create(&broker, "").await;
    broker.fill("t", MESSAGES, SIZE).await;
    let mut backup = stopped_backup(&folder, &broker).await;
    assert!(folder.run("prune --keep 0s").await.stderr.contains("under way"));
    broker.restart().await;
    backup.signal(Signal::CONT);
    assert!(backup.exit().await.success(), "{}", backup.log());
    assert!(folder.run("verify").await.ok().contains("2 backups whole"));
}

#[tokio::test]
async fn a_killed_restore_shows_nothing_and_goes_on_when_it_is_run_again() {
    let (old, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    old.fill("t", MESSAGES, SIZE).await;
    folder.create(&old, "").await;

    let mut new = Broker::start("").await;
    for is_cancelled in [true, false] {
        let (before, mut restore) = (new.disk_use(), spawn(&folder, &new, "restore --from @/backups"));
        eventually("it has begun", async || new.disk_use(), |bytes| *bytes > before + (8 << 20)).await;
        restore.kill().await;
        assert_eq!(gauge(&new, "millrace_topics_restoring").await, 1.0);
        new.get("/v1/topics/t/messages").await.is_problem(404, "until its restore is complete");
        if is_cancelled {
            assert!(new.cli("restore --cancel", "").await.ok().contains("default/t"));
            assert_eq!(gauge(&new, "millrace_topics_restoring").await, 0.0);
        }
    }
    new.restart().await;
    new.apply(&pair("", "")).await;
    let impatient = new.client();
    impatient.set_patience(Duration::ZERO);
    let refusal = impatient.subscription("s").receive(&Default::default()).await.unwrap_err();
    assert!(refusal.message.contains("is being restored"), "{refusal}");
    folder.restore(&new, "").await.ok();
    assert_eq!(new.stored("t").await, (MESSAGES, MESSAGES * SIZE));
    assert_eq!(new.subscription("s").await["backlog"], MESSAGES);
}
