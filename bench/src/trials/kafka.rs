//! librdkafka, as `kcat`, beside Millrace's own client. Each has a broker of its own, and the same number of messages.

use std::{
    fs::File,
    io::{BufWriter, Write},
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};

use super::Outcome;
use crate::{
    figure::Figure,
    process::{self, free_address},
    systems::{
        Broker, Extent, Noise, SMALL, Site,
        millrace::{Millrace, TOPIC, Topology, subscription},
    },
};

/// librdkafka's default.
const IN_FLIGHT: usize = 100_000;
/// With its default limits on what it has fetched, librdkafka pauses for a second whenever it reaches one.
const READ_AHEAD: &str = "-X queued.min.messages=10000000 -X queued.max.messages.kbytes=2097151";

pub async fn run(site: Site<'_>, duration: Duration) -> Outcome {
    let own_folder = tempfile::tempdir_in(site.folder)?;
    let own = Millrace::start(Site { folder: own_folder.path(), ..site }, 1, &Topology::default()).await?;
    let published = own.publish_within(IN_FLIGHT, SMALL, Extent::Time(duration), "").await?;
    let (count, drained) = (published.messages, own.drain(published.messages).await?);
    drop(own);

    let lines = site.folder.join("lines");
    let mut file = BufWriter::new(File::create(&lines)?);
    for payload in Noise::generate().payloads(SMALL, Extent::Count(count)) {
        file.write_all(&Vec::from_iter(payload.iter().map(|byte| (*byte).max(b' ')).chain([b'\n'])))?;
    }
    file.into_inner()?.sync_all()?;
    let produce = async |site, is_idempotent: bool| {
        let address = free_address()?;
        let topology = Topology { delivery: "Partitioned", kafka: Some(address), ..Topology::default() };
        let broker = Millrace::start(site, 1, &topology).await?;
        let arguments = format!("-P -X enable.idempotence={is_idempotent} -t {TOPIC}");
        let took = kcat(address, &arguments, File::open(&lines)?.into()).await?;
        broker.verify(count, count).await?;
        anyhow::Ok((took, broker, address))
    };
    let plain_folder = tempfile::tempdir_in(site.folder)?;
    let producing = produce(Site { folder: plain_folder.path(), ..site }, false).await?.0;
    let (producing_once, broker, address) = produce(site, true).await?;
    let consuming =
        kcat(address, &format!("{READ_AHEAD} -q -c {count} -G {} {TOPIC}", subscription(0)), Stdio::null())
            .await?;
    broker.verify(count, 0).await?;
    let figures = [
        (Figure::PublishBesideKafka, published.per_second()),
        (Figure::DrainBesideKafka, drained.per_second()),
        (Figure::KafkaProduce, count as f64 / producing.as_secs_f64()),
        (Figure::KafkaProduceIdempotent, count as f64 / producing_once.as_secs_f64()),
        (Figure::KafkaConsume, count as f64 / consuming.as_secs_f64()),
    ];
    Ok((broker.server().version.clone(), figures.into()))
}

/// Gives the time from its start to its end.
async fn kcat(broker: SocketAddr, arguments: &str, input: Stdio) -> anyhow::Result<Duration> {
    let (mut command, start) = (tokio::process::Command::from(process::command("kcat")), Instant::now());
    command.args(["-F", "/dev/null", "-b", &broker.to_string()]).args(arguments.split(' '));
    let running =
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
    let output = running.context("cannot run kcat, which `make bench` provides")?.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "`kcat {arguments}` failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(start.elapsed())
}
