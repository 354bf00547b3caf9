//! Giving a message to a shell command.

use std::{
    fs::File,
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::anyhow;
use millrace_client::{Leased, Verdict};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};
use tokio_util::sync::CancellationToken;

use super::Handled;
use crate::output;

/// Once it is to stop, how long the command has before each signal.
const ESCALATION: [(Duration, Signal); 2] =
    [(Duration::from_secs(1), Signal::TERM), (Duration::from_secs(2), Signal::KILL)];
/// A signal to the whole process group may end the command before this process has noticed its own.
const OWN_SIGNAL_WITHIN: Duration = Duration::from_millis(500);

/// Only a failure that the message may have caused spends an attempt.
pub async fn handle(command: &str, leased: &Leased, halt: &CancellationToken) -> Handled {
    let reason = match run(command, leased, halt).await {
        Ok(status) if status.success() => return Handled::until(1, Ok(())),
        // The shell's statuses for a command that it cannot find or start.
        Ok(status) if matches!(status.code(), Some(126 | 127)) => {
            return Handled::until(0, Err(anyhow!("the shell cannot run the command; no attempt was spent")));
        }
        Ok(status) => {
            if ended_by(status, Signal::INT) || ended_by(status, Signal::TERM) {
                let _ = timeout(OWN_SIGNAL_WITHIN, halt.cancelled()).await;
            }
            if halt.is_cancelled() || output::is_closed(io::stdout()) {
                return Handled::until(0, Ok(()));
            }
            if ended_by(status, Signal::PIPE) && output::is_closed(io::stderr()) {
                return Handled::until(0, Err(anyhow!("standard error is closed; no attempt was spent")));
            }
            format!("the command ended with {status}")
        }
        Err(error) => format!("the command could not run: {error}"),
    };
    output::note(format!("attempt {} of {:?} failed: {reason}", leased.attempt, leased.message.id()));
    Handled { done: 0, rest: Verdict::Nack { delay: None, reason }, outcome: Ok(()) }
}

/// Nothing of the message becomes part of the command's text.
async fn run(command: &str, leased: &Leased, halt: &CancellationToken) -> io::Result<ExitStatus> {
    let attributes = leased.message.attributes().iter();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .envs(attributes.map(|(name, value)| (format!("CE_{}", name.to_ascii_uppercase()), value.text())))
        .env("MILLRACE_PARTITION", leased.receipt.partition.to_string())
        .env("MILLRACE_OFFSET", leased.receipt.offset.to_string())
        .env("MILLRACE_ATTEMPT", leased.attempt.to_string())
        .envs(leased.version.map(|version| ("MILLRACE_VERSION", version.to_string())))
        .stdin(Stdio::piped());
    // In a process group of its own, the shell can be stopped with its children. At a terminal it stays in
    // this one, where it can prompt and Ctrl-C reaches them all.
    let own_group = File::open("/dev/tty").is_err();
    if own_group {
        shell.process_group(0);
    }
    let mut child = shell.spawn()?;
    let (stdin, pid) = (child.stdin.take(), child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // The command need not read its input.
            let _ = stdin.write_all(leased.message.data()).await;
        }
    };
    let end = async {
        halt.cancelled().await;
        for (patience, signal) in ESCALATION {
            tokio::time::sleep(patience).await;
            if let Some(pid) = pid {
                let _ = if own_group { kill_process_group(pid, signal) } else { kill_process(pid, signal) };
            }
        }
    };
    let attend = async {
        tokio::join!(feed, end);
        std::future::pending().await
    };
    tokio::select! {
        status = child.wait() => status,
        never = attend => never,
    }
}

/// A shell reports the signal that ended its child as 128 plus the signal's number.
fn ended_by(status: ExitStatus, signal: Signal) -> bool {
    status.signal() == Some(signal.as_raw()) || status.code() == Some(128 + signal.as_raw())
}
