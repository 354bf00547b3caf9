//! The commands among pipes and signals.

use std::{io::PipeWriter, process::Stdio};

use millrace_tests::{Broker, PATIENCE, Process, eventually, manifest::pair, millrace};
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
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
