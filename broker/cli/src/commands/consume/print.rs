//! Printing messages for a reader that may be slow, or may never read.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use millrace_client::Leased;
use tokio_util::sync::CancellationToken;

use super::Handled;
use crate::{
    global::Format,
    output::{self, Entry},
};

/// Once it is to stop, how long the reader has to take the line that is being written.
const LAST_LINE_WITHIN: Duration = Duration::from_millis(500);

/// A message is done once its whole line is written.
pub async fn handle(leased: &[Leased], format: Format, halt: &CancellationToken) -> Handled {
    let written = Arc::new(AtomicUsize::new(0));
    let outcome = write(leased, format, written.clone(), halt).await;
    Handled::until(written.load(Ordering::Relaxed), outcome)
}

async fn write(
    leased: &[Leased],
    format: Format,
    written: Arc<AtomicUsize>,
    halt: &CancellationToken,
) -> anyhow::Result<()> {
    let lines = output::message_lines(leased.iter().map(entry), format)?;
    // Not through `Stdout`: a write that never ends would hold its lock, which the exit needs.
    let (mut stdout, halted) = (File::from(io::stdout().as_fd().try_clone_to_owned()?), halt.clone());
    let writer = tokio::task::spawn_blocking(move || -> io::Result<()> {
        for line in lines.iter().take_while(|_| !halted.is_cancelled()) {
            stdout.write_all(line)?;
            written.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    });
    let given_up = async {
        halt.cancelled().await;
        tokio::time::sleep(LAST_LINE_WITHIN).await;
    };
    tokio::select! {
        outcome = writer => Ok(outcome??),
        () = given_up => Ok(()),
    }
}

fn entry(leased: &Leased) -> Entry<'_> {
    Entry {
        attempt: Some(leased.attempt),
        partition: leased.receipt.partition,
        offset: leased.receipt.offset,
        version: leased.version,
        stored_at: leased.stored_at.map(millrace_api::Time::rfc3339),
        event: &leased.message,
    }
}
