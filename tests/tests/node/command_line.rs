//! The `millrace` command.

use millrace_tests::{
    Broker, Process, eventually, free_address,
    manifest::{pair, subscription, topic},
    millrace, run,
};
use serde_json::Value;

#[tokio::test]
async fn lines_are_published_read_and_consumed() {
    let broker = Broker::start(&pair("", "")).await;
    broker
        .cli("publish t --lines - --key k --tenant acme", "\u{feff}one\r\n\r\n\u{feff}two\nthree")
        .await
        .ok();
    broker.cli("publish t four --key other", "").await.ok();
    assert_eq!(broker.cli("read t --tenant acme", "").await.ok(), "one\ntwo\nthree\n");
    assert_eq!(broker.cli("consume s --count 1", "").await.ok(), "one\n");
    let status = broker.cli("status -o json", "").await.json();
    assert_eq!([&status["topics"][0]["messages"], &status["subscriptions"][0]["backlog"]], [4, 3]);
}

#[tokio::test]
async fn exec_gets_a_message_as_text_and_its_status_is_the_verdict() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1ms}")).await;
    broker.cli("publish t $(id) --type `id`", "").await.ok();
    let command = r#"echo "$MILLRACE_ATTEMPT $CE_TYPE $(cat)"; test "$MILLRACE_ATTEMPT" = 2"#;
    let arguments = ["consume", "s", "--count", "1", "--exec", command, "--server", &broker.url];
    assert_eq!(run(millrace().args(arguments), "").await.ok(), "1 `id` $(id)\n2 `id` $(id)\n");
    assert_eq!(broker.subscription("s").await["backlog"], 0);
}

#[tokio::test]
async fn the_benchmarks_count_what_the_broker_counts() {
    let broker = Broker::start(&pair("", "")).await;
    let bench = async |arguments| broker.cli(&format!("bench {arguments} -o json"), "").await;
    let published = bench("publish t --in-flight 100 --keys 50 --tenants 5 --duration 200ms").await.json();
    let count = published["messages"].as_u64().unwrap();
    assert_eq!(broker.topic("t").await["messages"], count);
    assert!(published["messagesPerSecond"].as_f64().unwrap() > 0.0);
    bench("latency t s").await.fails_with("has a backlog");

    let consume = format!("consume s --workers 3 --count {}", count - 1);
    assert_eq!(bench(&consume).await.json()["messages"], count - 1);
    assert_eq!(broker.subscription("s").await["backlog"], 1);
    broker.discard("s", 1).await;

    let timed = bench("latency t s --rate 200 --count 20").await.json();
    assert_eq!([&timed["messages"], &broker.subscription("s").await["backlog"]], [20, 0]);
    let [median, longest] = ["latencyP50Ms", "latencyMaxMs"].map(|name| timed[name].as_f64().unwrap());
    assert!(0.0 < median && median <= longest, "{timed}");
}

#[tokio::test]
async fn common_mistakes_are_named() {
    let broker = Broker::start(&pair("", "")).await;
    broker.cli("publish missing x", "").await.fails_with("default/missing does not exist");
    broker.cli("apply -f missing.yaml", "").await.fails_with("missing.yaml");
    let nobody = format!("http://{}", free_address());
    run(millrace().args(["status", "--server", &nobody]), "").await.fails_with(&nobody);
    let serve = async |listen: String| {
        run(millrace().args(["serve", "--listen", &listen, "--data-dir"]).arg(broker.data_dir()), "").await
    };
    serve(broker.address.to_string()).await.fails_with("cannot listen");
    serve(free_address().to_string()).await.fails_with("another broker is using");
}

#[tokio::test]
async fn completions_know_the_commands() {
    assert!(run(millrace().args(["completions", "bash"]), "").await.ok().contains("--data-dir"));
}

#[tokio::test]
async fn failures_are_listed_given_up_redriven_and_purged() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    broker.publish_keyed("t", "a1 b1").await;
    let receipts = millrace_tests::field(&broker.take("s", 2).await, "receipt");
    broker.call("s", "nack", serde_json::json!({"receipts": receipts, "reason": "no\u{1b}[2J\nstock"})).await;
    let table = broker.cli("failing list s --key a", "").await.ok();
    let mut cells = table.lines().skip(1).flat_map(str::split_whitespace).collect::<Vec<_>>();
    assert!(millrace_client::Time::from_rfc3339(cells.remove(5)).is_some(), "{table}");
    assert_eq!(cells, ["f0-0", "test", "-", "a", "1", "no\\u{1b}[2J", "stock"]);
    assert_eq!(broker.cli("failing dead-letter s --all", "").await.ok(), "2 messages dead-lettered\n");
    broker.cli("dead-letters redrive s", "").await.fails_with("required");
    broker.cli("dead-letters redrive s d0-9", "").await.fails_with("1 id not found");
    assert_eq!(broker.cli("dead-letters list s d0-0 -o json", "").await.json()["event"]["data"], "a1");
    broker.cli("dead-letters purge s d0-0", "").await.ok();
    assert_eq!(broker.cli("dead-letters list s -o json", "").await.json()["event"]["data"], "b1");
    broker.cli("dead-letters redrive s --all", "").await.ok();
    assert_eq!(broker.cli("seek s 0:0", "").await.ok(), "subscription/s moved; its backlog is 3\n");
    broker.settle("s", "reject", &broker.take("s", 2).await).await;
    assert_eq!(broker.cli("dead-letters purge s --all -o json", "").await.json()["count"], 2);
}

#[tokio::test]
async fn a_command_that_cannot_run_spends_no_attempt() {
    let broker = Broker::start(&pair("", "retry: {maxAttempts: 1}")).await;
    broker.publish_keyed("t", "a1").await;
    broker.cli("consume s --exec no-such-command", "").await.fails_with("cannot run the command");
    assert_eq!(broker.subscription("s").await["backlog"], 1);
}

#[tokio::test]
async fn a_folder_is_applied_and_a_files_lines_get_the_attributes_asked_for() {
    let (broker, dir) = (Broker::start("").await, tempfile::tempdir().unwrap());
    for (name, text) in
        [("a.yaml", subscription("s", "t", "")), ("b.yml", topic("t", "")), ("lines", "1\n\n3\n".into())]
    {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let folder = dir.path().display();
    assert_eq!(
        broker.cli(&format!("apply -f {folder}"), "").await.ok(),
        "subscription/s created\ntopic/t created\n"
    );
    let publish = format!("publish t --lines {folder}/lines --id n --source till --attribute region=eu=1");
    broker.cli(&publish, "").await.ok();
    let event = broker
        .cli("read t -o json", "")
        .await
        .ok()
        .lines()
        .last()
        .map(serde_json::from_str::<Value>)
        .unwrap()
        .unwrap()["event"]
        .take();
    assert_eq!([&event["id"], &event["source"], &event["region"]], ["n-3", "till", "eu=1"]);
    assert_eq!(broker.cli("seek s latest -o json", "").await.json()["backlog"], 0);
}

#[tokio::test]
async fn read_follows_a_key_from_a_cursor() {
    let broker = Broker::start(&topic("t", "")).await;
    broker.publish_keyed("t", "a1").await;
    let cursor = broker.read("t", "").await["cursor"].take();
    let arguments =
        ["read", "t", "--follow", "--key", "a", "--from", cursor.as_str().unwrap(), "--server", &broker.url];
    let reader = Process::spawn_logging_anywhere(millrace().args(arguments));
    for (words, seen) in [("b1 a2", "\"a2\"\n"), ("a3", "\"a2\"\n\"a3\"\n")] {
        broker.publish_keyed("t", words).await;
        eventually("it is printed", async || reader.log(), |log| log == seen).await;
    }
}
