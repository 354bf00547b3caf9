//! `millrace consume`.

use std::{
    num::NonZeroU64,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use millrace_client::{Handler, Leased, ReceiveOptions, Subscription, Verdict, WorkOptions};
use tokio::{io::AsyncWriteExt, process::Command};
use tokio_util::sync::CancellationToken;

use crate::{
    global::{Format, Global},
    output::{self, Entry},
    process,
};

const MESSAGES_PER_CALL: u64 = 100;
/// A call is not cut off by Ctrl-C, since its leases would be left to expire.
const WAIT_PER_CALL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    subscription: String,
    /// Stop once this many messages are acked [default: run until Ctrl-C]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroU64>,
    /// Run this shell command for each message, with the data on its standard input and the
    /// attributes in CE_ID, CE_TYPE and so on. Status 0 acks; any other is a failed attempt
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    /// Work for this ConsumerGroup, and so for the tenants of its tier
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let subscription = global.client()?.subscription(&args.subscription);
    let (count, stop) = (args.count.map_or(u64::MAX, NonZeroU64::get), process::stop_signal()?);
    let group = args.group.unwrap_or_default();
    if let Some(command) = args.exec {
        let exec = Exec { command, remaining: count.into(), stop: stop.clone(), unrunnable: Arc::default() };
        let unrunnable = exec.unrunnable.clone();
        subscription.work(WorkOptions::default().group(group).until(stop), exec).await?;
        anyhow::ensure!(
            !unrunnable.load(Ordering::Relaxed),
            "the shell cannot run the command; no attempt was spent"
        );
        return Ok(());
    }
    let member = format!("consume-{:016x}", fastrand::u64(..));
    let outcome = print(&subscription, &member, group, count, global.output, &stop).await;
    // If this fails, the member's partitions pass on after `ackDeadline`.
    let _ = subscription.leave(&member).await;
    outcome
}

/// Acks a message only once it has been written.
async fn print(
    subscription: &Subscription,
    member: &str,
    group: String,
    mut remaining: u64,
    format: Format,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let mut options = ReceiveOptions::default();
    (options.wait, options.member, options.group) = (WAIT_PER_CALL, member.to_owned(), group);
    while remaining > 0 && !stop.is_cancelled() {
        options.max = remaining.min(MESSAGES_PER_CALL) as u32;
        let leased = subscription.receive(&options).await?;
        let written = output::messages(leased.iter().map(entry), format);
        let verdict = if written.is_ok() { Verdict::Ack } else { Verdict::Release { delay: Duration::ZERO } };
        subscription
            .settle(&leased.iter().map(|leased| leased.receipt).collect::<Vec<_>>(), &verdict)
            .await?;
        written?;
        remaining = remaining.saturating_sub(leased.len() as u64);
    }
    Ok(())
}

fn entry(leased: &Leased) -> Entry<'_> {
    Entry {
        attempt: Some(leased.attempt),
        partition: leased.receipt.partition,
        offset: leased.receipt.offset,
        version: leased.version,
        event: &leased.message,
    }
}

struct Exec {
    command: String,
    remaining: AtomicU64,
    unrunnable: Arc<AtomicBool>,
    stop: CancellationToken,
}

impl Handler for Exec {
    async fn handle(&self, leased: Leased) -> Verdict {
        let reason = match self.run(&leased).await {
            Ok(status) if status.success() => {
                if self.remaining.fetch_sub(1, Ordering::Relaxed) == 1 {
                    self.stop.cancel();
                }
                return Verdict::Ack;
            }
            // The shell's statuses for a command that it cannot find or start. No message is at fault.
            Ok(status) if matches!(status.code(), Some(126 | 127)) => {
                self.unrunnable.store(true, Ordering::Relaxed);
                self.stop.cancel();
                return Verdict::Release { delay: Duration::ZERO };
            }
            // Ctrl-C reaches the command too.
            _ if self.stop.is_cancelled() => return Verdict::Release { delay: Duration::ZERO },
            Ok(status) => format!("the command ended with {status}"),
            Err(error) => format!("the command could not run: {error}"),
        };
        output::note(format!("attempt {} of {:?} failed: {reason}", leased.attempt, leased.message.id()));
        Verdict::Nack { delay: None, reason }
    }
}

impl Exec {
    /// Nothing of the message becomes part of the command's text.
    async fn run(&self, leased: &Leased) -> std::io::Result<std::process::ExitStatus> {
        let attributes = leased.message.attributes().iter();
        let mut child = Command::new("sh")
            .args(["-c", &self.command])
            .envs(attributes.map(|(name, value)| (format!("CE_{}", name.to_ascii_uppercase()), value.text())))
            .env("MILLRACE_PARTITION", leased.receipt.partition.to_string())
            .env("MILLRACE_OFFSET", leased.receipt.offset.to_string())
            .env("MILLRACE_ATTEMPT", leased.attempt.to_string())
            .envs(leased.version.map(|version| ("MILLRACE_VERSION", version.to_string())))
            .stdin(Stdio::piped())
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // The command need not read its input.
            let _ = stdin.write_all(leased.message.data()).await;
        }
        child.wait().await
    }
}
