//! `millrace consume`.
//!
//! It takes some messages, renews their leases while they are printed or given to a command, and settles
//! them. However it is stopped, it releases those that are not done, so that they keep their attempts.

mod exec;
mod leases;
mod print;

use std::{
    io,
    num::NonZeroU64,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use leases::Leases;
use millrace_client::{ErrorKind, Leased, ReceiveOptions, Subscription, Verdict};
use tokio_util::sync::CancellationToken;

use crate::{
    global::{Format, Global},
    output, process,
};

const MESSAGES_PER_CALL: u64 = 100;
/// A call is not cut off by Ctrl-C, since its leases would be left to expire.
const WAIT_PER_CALL: Duration = Duration::from_millis(500);
const PAUSE_IN_OUTAGE: Duration = Duration::from_millis(200);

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
    let consumer = Consumer {
        subscription: global.client()?.subscription(&args.subscription),
        command: args.exec,
        format: global.output,
        stop: process::stop_signal()?,
    };
    let member = format!("consume-{:016x}", fastrand::u64(..));
    let mut options = ReceiveOptions::default();
    (options.wait, options.member, options.group) =
        (WAIT_PER_CALL, member.clone(), args.group.unwrap_or_default());
    let stop_without_reader = async {
        output::closed().await;
        consumer.stop.cancel();
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = consumer.consume(options, args.count.map_or(u64::MAX, NonZeroU64::get)) => outcome,
        never = stop_without_reader => never,
    };
    // If this fails, the member's partitions pass on after `ackDeadline`.
    let _ = process::wind_down(&consumer.stop, consumer.subscription.leave(&member)).await;
    outcome
}

struct Consumer {
    subscription: Subscription,
    /// Without one, the messages are printed.
    command: Option<String>,
    format: Format,
    stop: CancellationToken,
}

/// What became of the messages of one call.
struct Handled {
    /// How many, from the first on, are to be acked.
    done: usize,
    /// For the others.
    rest: Verdict,
    /// An error ends `consume`, once the messages are settled.
    outcome: anyhow::Result<()>,
}

impl Handled {
    /// The messages after the first `done` go back without spending an attempt.
    fn until(done: usize, outcome: anyhow::Result<()>) -> Self {
        Self { done, rest: Verdict::Release { delay: Duration::ZERO }, outcome }
    }
}

impl Consumer {
    async fn consume(&self, mut options: ReceiveOptions, mut remaining: u64) -> anyhow::Result<()> {
        // A server that does not answer at the start is not waited for.
        let Some(found) = self.stop.run_until_cancelled(self.subscription.ack_deadline()).await else {
            return Ok(());
        };
        found?;
        while remaining > 0 && !self.stop.is_cancelled() && !output::is_closed(io::stdout()) {
            options.max = if self.command.is_some() { 1 } else { remaining.min(MESSAGES_PER_CALL) as u32 };
            let asked = Instant::now();
            let leased = match self.call(|| self.subscription.receive(&options)).await {
                Err(error) if error.kind.is_transient() && self.stop.is_cancelled() => break,
                leased => leased?,
            };
            if !leased.is_empty() {
                remaining = remaining.saturating_sub(self.see_through(&leased, asked).await? as u64);
            }
        }
        Ok(())
    }

    /// Handles and settles messages that were asked for at `asked`. Gives how many it acked.
    async fn see_through(&self, leased: &[Leased], asked: Instant) -> anyhow::Result<usize> {
        let subscription = &self.subscription;
        let receipts: Vec<_> = leased.iter().map(|leased| leased.receipt).collect();
        let ack_deadline = self.call(|| subscription.ack_deadline()).await?;
        let (leases, halt) =
            (Leases::new(subscription, &receipts, ack_deadline, asked), self.stop.child_token());
        let handled = tokio::select! {
            handled = self.handle(leased, &halt) => handled,
            never = leases.keep(&halt) => match never {},
        };

        let (done, rest) = receipts.split_at(handled.done);
        let unsettled = "cannot settle the last messages, which may come again";
        self.call(|| leases.confirm()).await.context(unsettled)?;
        if !done.is_empty() {
            leases
                .note_lost(self.call(|| subscription.settle(done, &Verdict::Ack)).await.context(unsettled)?);
        }
        if !rest.is_empty() {
            self.call(|| subscription.settle(rest, &handled.rest)).await.context(unsettled)?;
        }
        ensure!(
            leases.lost() == 0,
            "lost {} that could not be renewed in time: such a message may come again or be a dead letter, \
             even if it was handled here. Give the subscription a longer ackDeadline",
            output::count(leases.lost() as u64, "lease")
        );
        handled.outcome.map(|()| done.len())
    }

    async fn handle(&self, leased: &[Leased], halt: &CancellationToken) -> Handled {
        match (&self.command, leased.first()) {
            _ if halt.is_cancelled() => Handled::until(0, Ok(())),
            (Some(command), Some(only)) => exec::handle(command, only, halt).await,
            _ => print::handle(leased, self.format, halt).await,
        }
    }

    /// Makes a call that ends soon after `stop`. With a command this is a worker, which outlasts any outage.
    async fn call<T, F: Future<Output = millrace_client::Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> millrace_client::Result<T> {
        let persist = async {
            loop {
                match attempt().await {
                    Err(error) if error.kind.is_transient() && self.command.is_some() => {
                        tracing::warn!(%error, "the brokers do not serve; trying again");
                        tokio::time::sleep(PAUSE_IN_OUTAGE).await;
                    }
                    answer => return answer,
                }
            }
        };
        let answer = process::wind_down(&self.stop, persist).await;
        answer.unwrap_or_else(|| Err(ErrorKind::UnknownOutcome.because("stopped before a broker answered")))
    }
}
