//! What backing up and restoring 5 GiB takes, and what a backup costs publishers.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use millrace_client::{AttributesBuilder, Message};
use millrace_tests::{Api, BackupFolder, Broker, Process, manifest::topic, millrace, run};
use tokio::process::Command;

const SIZE: u64 = 1024;
const MESSAGES: u64 = 5 << 20;
const MIB: f64 = (1 << 20) as f64;

pub async fn backups() {
    let (broker, folder) =
        (Broker::start(&(topic("t", "partitions: 4") + &topic("live", ""))).await, BackupFolder::default());
    broker.fill("t", MESSAGES, SIZE).await;
    run(&mut Command::new("sync"), "").await.ok();
    let first = timed("backup", &folder, &broker, "backup create --to @/backups --topic default/t").await;
    let bytes = size(&folder);
    println!("    {:.0} MiB, at {:.0} MiB/s", bytes / MIB, bytes / MIB / first.as_secs_f64());
    let copy = copy(&folder.path().join("backups"), &folder.path().join("copy")).await;
    println!(
        "cp and sync of the same files: {copy:.1?}; the backup has {:.2} of its rate",
        copy.div_duration_f64(first)
    );

    broker.fill("t", MESSAGES / 100, SIZE).await;
    let second =
        timed("second backup", &folder, &broker, "backup create --to @/backups --topic default/t").await;
    println!(
        "    {:.2}% of the bytes, {:.3} of the time",
        100.0 * (size(&folder) / bytes - 1.0),
        second.div_duration_f64(first)
    );

    let new = Broker::start("").await;
    let restore = timed("restore", &folder, &new, "restore --from @/backups").await;
    println!("    {:.2} of the rate of cp", copy.div_duration_f64(restore));
    assert_eq!(new.topic("t").await["messages"], MESSAGES + MESSAGES / 100);
    drop((new, folder));

    let full = broker.cli("bench publish live --duration 3s -o json", "").await.json();
    let rate = full["messagesPerSecond"].as_f64().unwrap() / 10.0;
    let alone = publish(&broker, rate, tokio::time::sleep(Duration::from_secs(10))).await;
    let folder = BackupFolder::default();
    let beside = publish(
        &broker,
        rate,
        timed("backup beside publishing", &folder, &broker, "backup create --to @/backups"),
    )
    .await;
    println!(
        "publishing {rate:.0} a second, none refused: p99 {alone:.2?} alone, {beside:.2?} beside the backup"
    );
}

async fn timed(what: &str, folder: &BackupFolder, broker: &Api, arguments: &str) -> Duration {
    let (start, mut command, mut peak) = (Instant::now(), millrace(), 0);
    let mut process = Process::spawn_logging_anywhere(
        command.args(folder.expand(arguments).split(' ')).args(["--server", &broker.url]),
    );
    while process.is_running() {
        peak = process.peak_memory_if_running().unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(process.exit().await.success(), "{}", process.log());
    println!("{what}: {:.2?}, with {:.0} MiB of memory", start.elapsed(), peak as f64 / MIB);
    start.elapsed()
}

fn size(folder: &BackupFolder) -> f64 {
    folder.files("/backups/").iter().map(|file| file.metadata().unwrap().len() as f64).sum()
}

async fn copy(from: &Path, to: &Path) -> Duration {
    let start = Instant::now();
    run(Command::new("cp").args(["-r", "--reflink=never"]).args([from, to]), "").await.ok();
    run(&mut Command::new("sync"), "").await.ok();
    let time = start.elapsed();
    std::fs::remove_dir_all(to).unwrap();
    time
}

/// Publishes `rate` messages a second until `work` ends, without waiting for answers. Returns their p99.
async fn publish(broker: &Api, rate: f64, work: impl Future) -> Duration {
    let (topic, mut calls) = (broker.client().topic("live"), tokio::task::JoinSet::new());
    let mut ticks = tokio::time::interval(Duration::from_millis(2));
    let message = || Message::new(AttributesBuilder::default().fill_in(), vec![0; 128]).unwrap();
    let flow = async {
        loop {
            let due = ticks.tick().await;
            let confirmations =
                topic.send((0..(rate / 500.0) as usize).map(|_| message()).collect()).await.unwrap();
            calls.spawn(async move {
                confirmations.await.into_iter().for_each(|result| _ = result.unwrap());
                due.elapsed()
            });
        }
    };
    tokio::select! { () = flow => {}, _ = work => {} }
    let mut times = calls.join_all().await;
    times.sort();
    times[times.len() * 99 / 100]
}
