//! The `millrace` command: a broker, a sidecar, and a client of both.

mod commands;
mod global;
mod lines;
mod native;
mod output;
mod process;
mod progress;
mod telemetry;

use std::{io, thread::available_parallelism};

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    apply, bench, consume, delete, failures, hook, nodes, publish, read, recover, seek, serve, sidecar,
    status,
};
use global::{Format, Global, Output};
use tokio::runtime::{Builder, Runtime};

/// A message broker with order per key, for any number of workers.
#[derive(Parser)]
#[command(name = "millrace", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(Box<serve::Args>),
    /// Serve the API for one app, and push messages to its handler
    Sidecar(sidecar::Args),
    /// Declare topics, subscriptions, groups and schemas, and wait until they are in force
    Apply(apply::Args),
    /// Delete a topic, a subscription, a group or a schema
    Delete(delete::Args),
    /// Show the topics, subscriptions, groups and schemas of a namespace
    Status(status::Args),
    /// List topics, subscriptions, groups or schemas, or print their manifests with -o yaml
    Get(commands::get::Args),
    /// Serve the web console, for this machine's browser
    Console(commands::console::Args),
    /// Say why a message has not been handled
    Why(commands::why::Args),
    /// The tenants of a subscription
    #[command(subcommand)]
    Tenants(commands::tenants::Command),
    /// Publish one message, or one for each line of a file
    Publish(publish::Args),
    /// Take a subscription's messages, and print each or give it to a command
    Consume(consume::Args),
    /// Print or search a topic's messages, without a subscription
    Read(read::Args),
    /// Move a subscription's position, once none of its messages is out
    Seek(seek::Args),
    /// The messages that a subscription has given up
    #[command(subcommand)]
    DeadLetters(failures::DeadLetters),
    /// The messages that have failed and will be tried again
    #[command(subcommand)]
    Failing(failures::Failing),
    /// The messages that wait for their time
    #[command(subcommand)]
    Delayed(commands::delayed::Command),
    /// Show the schemas that a topic's events must fit
    Schemas(commands::schemas::Args),
    /// Erase a subject's or a tenant's data from a topic that has erasure. This cannot be undone
    Forget(commands::forget::Args),
    /// Make, list, check and remove backups
    #[command(subcommand)]
    Backup(commands::backup::Command),
    /// Fill topics that are absent, or were never written to, from a backup
    Restore(commands::backup::restore::Args),
    /// Show the brokers of the cluster
    Nodes,
    /// Move a broker's replicas to the rest of its pool
    Drain(nodes::DrainArgs),
    /// End an upgrade by raising the cluster's format. No broker can be rolled back afterwards
    Finalize,
    /// Rebuild what has lost its majority for good. Confirmed messages may be lost by that
    Recover(recover::Args),
    /// Measure a broker
    #[command(subcommand)]
    Bench(bench::Command),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Call the sidecar in this container, as the kubelet does
    #[command(hide = true)]
    Hook(hook::Args),
}

fn main() {
    native::give_large_blocks_back_at_once();
    let Cli { command, mut global } = Cli::parse();
    if global.asked_output == Output::Json {
        global.output = Format::Json;
    }
    telemetry::start_logging(global.log_format);
    let outcome = runtime(&command).map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command, &global));
        // A thread may be waiting for standard input that never comes.
        runtime.shutdown_background();
        outcome
    });
    native::exit(match outcome {
        Ok(()) => 0,
        // Whoever was reading has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            output::note(format!("error: {}", output::with_causes(&error)));
            1
        }
    })
}

fn runtime(command: &Command) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    match command {
        // It does so little for each message that waking a second thread would cost as much again.
        Command::Sidecar(_) => builder = Builder::new_current_thread(),
        // The other cores are left to a broker on the same machine.
        Command::Bench(_) => _ = builder.worker_threads(available_parallelism()?.get().div_ceil(2)),
        _ => {}
    }
    builder.enable_all().build()
}

async fn run(command: Command, global: &Global) -> anyhow::Result<()> {
    match command {
        Command::Get(args) => commands::get::run(args, global).await,
        _ if global.asked_output == Output::Yaml => {
            anyhow::bail!("only `millrace get` prints YAML: use -o json")
        }
        Command::Console(args) => commands::console::run(args, global).await,
        Command::Why(args) => commands::why::run(args, global).await,
        Command::Tenants(command) => commands::tenants::run(command, global).await,
        Command::Serve(args) => serve::run(*args, global).await,
        Command::Sidecar(args) => sidecar::run(args, global).await,
        Command::Apply(args) => apply::run(args, global).await,
        Command::Delete(args) => delete::run(args, global).await,
        Command::Status(args) => status::run(args, global).await,
        Command::Publish(args) => publish::run(args, global).await,
        Command::Consume(args) => consume::run(args, global).await,
        Command::Read(args) => read::run(args, global).await,
        Command::Seek(args) => seek::run(args, global).await,
        Command::DeadLetters(command) => failures::dead_letters(command, global).await,
        Command::Failing(command) => failures::failing(command, global).await,
        Command::Delayed(command) => commands::delayed::run(command, global).await,
        Command::Schemas(args) => commands::schemas::run(args, global).await,
        Command::Forget(args) => commands::forget::run(args, global).await,
        Command::Backup(command) => commands::backup::run(command, global).await,
        Command::Restore(args) => commands::backup::restore::run(args, global).await,
        Command::Nodes => nodes::list(global).await,
        Command::Drain(args) => nodes::drain(args, global).await,
        Command::Finalize => nodes::finalize(global).await,
        Command::Recover(args) => recover::run(args, global).await,
        Command::Bench(command) => bench::run(command, global).await,
        Command::Hook(args) => hook::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "millrace", &mut script);
            Ok(io::Write::write_all(&mut io::stdout(), &script)?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_contradict_each_other() {
        Cli::command().debug_assert();
    }
}
