//! The commands among pipes and signals.

use std::{io::PipeWriter, process::Stdio};

use millrace_tests::{
    Broker, PATIENCE, Process, eventually,
    manifest::{pair, subscription},
    millrace,
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, Command},
};

fn command(broker: &Broker, arguments: &[&str]) -> Command {
    let mut command = millrace();
    command.args(arguments).args(["--server", &broker.url]).stdin(Stdio::null());
    command
}

fn closed_pipe() -> PipeWriter {
    std::io::pipe().unwrap().1
}

/// `None` if a signal killed it.
async fn exit_code(child: &mut Child) -> Option<i32> {
    tokio::time::timeout(PATIENCE, child.wait()).await.expect("the command does not end").unwrap().code()
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

/// Starts `consume` on three messages, and returns while it waits for its reader to take the second.
async fn stalled_consumer(broker: &Broker) -> Child {
    let data = ["small".to_owned(), "x".repeat(512 << 10), "last".to_owned()];
    broker.publish("t", data.into_iter().map(|data| (data, json!({"id": "any"})))).await;
    let mut consume = command(broker, &["consume", "s", "--count", "3"]);
    let mut child = consume.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut start = [0; 10];
    child.stdout.as_mut().unwrap().read_exact(&mut start).await.unwrap();
    assert_eq!(&start, b"\"small\"\n\"x");
    child
}

/// With `maxAttempts: 1`, a message that had spent an attempt would be a dead letter.
async fn assert_waiting(broker: &Broker, count: u64) {
    let status = broker.subscription("s").await;
    assert_eq!([&status["backlog"], &status["inFlight"], &status["deadLetters"]], [count, 0, 0]);
}

#[tokio::test]
async fn consume_keeps_its_leases_for_a_reader_that_is_slower_than_the_deadline() {
    let witness = subscription("witness", "t", "ackDeadline: 4s, retry: {maxAttempts: 1}");
    let broker = Broker::start(&(pair("", "ackDeadline: 2s, retry: {maxAttempts: 1}") + &witness)).await;
    let child = stalled_consumer(&broker).await;
    // A later and longer lease that nobody renews shows that the deadline has passed.
    broker.take("witness", 1).await;
    broker.await_figure("witness", "deadLetters", 1).await;
    assert_eq!(broker.subscription("s").await["inFlight"], 3);

    let output = child.wait_with_output().await.unwrap();
    assert!(output.status.success() && output.stdout.ends_with(b"\"last\"\n"), "{}", output.status);
    assert_waiting(&broker, 0).await;
}

#[tokio::test]
async fn consume_fails_if_it_has_lost_a_lease() {
    let broker = Broker::start(&pair("", "ackDeadline: 2s, retry: {maxAttempts: 1}")).await;
    let child = stalled_consumer(&broker).await;
    signal(&child, Signal::STOP);
    broker.await_figure("s", "deadLetters", 3).await;
    signal(&child, Signal::CONT);
    let output = child.wait_with_output().await.unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && error.contains("lost 3 leases"), "{error}");
}

#[tokio::test]
async fn a_signal_ends_consume_behind_a_stalled_reader_and_costs_no_attempt() {
    let broker = Broker::start(&pair("", "ackDeadline: 1h, retry: {maxAttempts: 1}")).await;
    let mut child = stalled_consumer(&broker).await;
    signal(&child, Signal::TERM);
    assert_eq!(exit_code(&mut child).await, Some(0));
    assert_waiting(&broker, 2).await;
}

#[tokio::test]
async fn a_closed_pipe_ends_consume_with_what_was_written_acked_and_the_rest_released() {
    let broker = Broker::start(&pair("", "ackDeadline: 1h, retry: {maxAttempts: 1}")).await;
    let mut child = stalled_consumer(&broker).await;
    drop(child.stdout.take());
    assert_eq!(exit_code(&mut child).await, Some(0));
    assert_waiting(&broker, 2).await;
}

#[tokio::test]
async fn a_command_that_loses_its_reader_spends_no_attempt() {
    let broker = Broker::start(&pair("", "retry: {maxAttempts: 1}")).await;
    broker.publish_keyed("t", "a1 b1").await;
    let mut child =
        command(&broker, &["consume", "s", "--exec", "yes"]).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_u8().await.unwrap();
    assert_eq!(exit_code(&mut child).await, Some(0));
    assert_waiting(&broker, 2).await;
}

#[tokio::test]
async fn a_signal_ends_a_command_that_would_run_on_and_costs_no_attempt() {
    let broker = Broker::start(&pair("", "ackDeadline: 1h, retry: {maxAttempts: 1}")).await;
    broker.publish_keyed("t", "a1").await;
    let arguments = ["consume", "s", "--exec", "echo started; exec sleep 120"];
    let mut consume = Process::spawn_logging_anywhere(&mut command(&broker, &arguments));
    eventually("the command runs", async || consume.log(), |log| log.contains("started")).await;
    assert!(consume.terminate().await.success());
    assert_waiting(&broker, 1).await;
}

#[tokio::test]
async fn a_closed_standard_error_changes_no_exit_status() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1ms}")).await;
    let cases: [(&[&str], i32); 5] = [
        (&["publish", "t"], 0),
        (&["dead-letters", "list", "s"], 0),
        (&["consume", "s", "--count", "1", "--exec", "test $MILLRACE_ATTEMPT = 2"], 0),
        (&["publish", "missing", "x"], 1),
        (&["no-such-command"], 2),
    ];
    for (arguments, expected) in cases {
        let mut child =
            command(&broker, arguments).stdout(Stdio::null()).stderr(closed_pipe()).spawn().unwrap();
        assert_eq!(exit_code(&mut child).await, Some(expected), "{arguments:?}");
    }
}

#[tokio::test]
async fn a_closed_standard_output_hides_no_failure() {
    let broker = Broker::start(&pair("", "")).await;
    let mut purge = command(&broker, &["dead-letters", "purge", "s", "d0-9"]);
    let mut child = purge.stdout(closed_pipe()).stderr(Stdio::null()).spawn().unwrap();
    assert_eq!(exit_code(&mut child).await, Some(1));
}

#[tokio::test]
async fn a_follower_with_nothing_to_print_ends_when_its_reader_does() {
    let broker = Broker::start(&pair("", "")).await;
    broker.publish_keyed("t", "a1").await;
    let mut child = command(&broker, &["read", "t", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(first.as_deref(), Some("\"a1\""));
    assert_eq!(exit_code(&mut child).await, Some(0));
}

#[tokio::test]
async fn an_interrupted_benchmark_leaves_no_lease_behind() {
    let broker = Broker::start(&pair("", "ackDeadline: 1h")).await;
    broker.fill("t", 20_000, 1).await;
    let arguments = ["bench", "consume", "s", "--in-flight", "10", "--duration", "1h"];
    let mut bench = Process::spawn_logging_anywhere(&mut command(&broker, &arguments));
    let backlog = async || broker.subscription("s").await["backlog"].as_u64().unwrap();
    eventually("it takes messages", backlog, |backlog| *backlog < 20_000).await;
    bench.signal(Signal::INT);
    assert_eq!(bench.exit().await.code(), Some(1));
    assert!(bench.log().contains("interrupted"), "{}", bench.log());
    assert_eq!(broker.subscription("s").await["inFlight"], 0);
}
