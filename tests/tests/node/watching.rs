//! Metrics, spans and the live view.

use std::fs;

use millrace_tests::{
    Broker, Handler, Process, Reply, assert_monitoring_names_only_these, eventually, free_address,
    manifest::{group, pair, subscription, topic},
    millrace, sample,
};
use serde_json::json;

#[tokio::test]
async fn metrics_count_by_subscription_tier_and_group_and_go_with_their_resource() {
    let groups = group("gold", "s", "tier: gold") + &group("rest", "s", "");
    let broker = Broker::start(&(pair("tiers: [{name: gold, tenants: [acme]}]", "") + &groups)).await;
    broker
        .publish("t", ["acme", "acme", "globex", "initech", "hooli"].map(|t| (t, json!({"tenant": t}))))
        .await;
    let leased = broker.take("s", 3).await;
    broker.settle("s", "ack", &leased[..1]).await;
    broker.settle("s", "reject", &leased[1..2]).await;
    broker.get("/v1/topics/absent").await;
    broker.get("/v1/any-text").await;

    let page = broker.get("/metrics").await.text;
    for (series, expected) in [
        (r#"published_messages_total{namespace="default",topic="t"}"#, 5),
        (r#"delivered_messages_total{namespace="default",subscription="s"}"#, 3),
        (r#"settled_messages_total{namespace="default",subscription="s",verdict="ack"}"#, 1),
        ("subscription_backlog_messages", 3),
        ("subscription_in_flight_messages", 1),
        ("subscription_dead_letters", 1),
        (r#"tier_backlog_messages{namespace="default",subscription="s",tier="gold"}"#, 2),
        (r#"group_backlog_messages{namespace="default",subscription="s",group="rest"}"#, 1),
        (r#"requests_total{route="GET /v1/topics/{name}",status="404"}"#, 1),
        ("partitions_led", 1),
    ] {
        assert_eq!(sample(&page, &format!("millrace_{series}")), f64::from(expected), "{series}");
    }
    assert!(
        sample(
            &page,
            r#"millrace_group_backlog_age_seconds{namespace="default",subscription="s",group="gold"}"#
        ) > 0.0
    );
    assert!(["absent", "any-text", "acme"].iter().all(|text| !page.contains(text)), "{page}");

    broker.cli("delete topic t --purge", "").await.ok();
    assert!(!broker.get("/metrics").await.text.contains("namespace=\"default\""));
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let (handler, trust) = (Handler::acking().await, millrace_tests::Trust::default());
    let arguments = trust.administrator() + " --group=g";
    let broker =
        Broker::start_with(&(pair("", "") + &handler.group("")), &Vec::from_iter(arguments.split(' '))).await;
    broker.publish_keyed("t", "a1").await;
    broker.await_figure("s", "backlog", 0).await;
    assert_monitoring_names_only_these(&broker.get("/metrics").await.text, |name| {
        !name.starts_with("millrace_operator_")
    });

    let monitoring = |file| fs::read_to_string(millrace_tests::repository().join(file)).unwrap();
    let (alerts, runbook) =
        (monitoring("charts/millrace/monitoring/alerts.yaml"), monitoring("docs/operations/runbook.md"));
    let alerts: Vec<_> = alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!alerts.is_empty() && alerts.iter().all(|alert| runbook.contains(&format!("## {alert}\n"))));
}

#[tokio::test]
async fn a_publish_and_its_delivery_are_spans_of_the_publishers_trace() {
    let (handler, collector) = (Handler::acking().await, Handler::acking().await);
    let broker =
        Broker::start(&(topic("orders", "") + &subscription("s", "orders", "") + &handler.group(""))).await;
    let (api, metrics) = (millrace_tests::Api::new(free_address()), millrace_tests::Api::new(free_address()));
    let line = format!(
        "sidecar --group=g --server={} --listen={} --metrics-listen={}",
        broker.url, api.address, metrics.address
    );
    let mut command = millrace();
    command
        .args(line.split(' '))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", collector.port));
    let mut sidecar = Process::spawn_logging_anywhere(command.env("NO_PROXY", "*"));
    eventually("the sidecar is ready", async || api.is_ready().await, |ready| *ready).await;

    let traceparent = format!("00-{}-{}-01", "74".repeat(16), "70".repeat(8));
    Reply::to(api.to_topic("orders").header("traceparent", &traceparent).body("payload")).await.json(201);
    assert_eq!(handler.await_requests(1).await[0].header("traceparent"), traceparent);
    broker.await_figure("s", "backlog", 0).await;
    assert_eq!(
        sample(
            &metrics.get("/metrics").await.text,
            r#"millrace_handled_messages_total{group="g",verdict="ack"}"#
        ),
        1.0
    );
    assert_eq!(metrics.get("/v1/topics/orders").await.status, 404);

    sidecar.terminate().await;
    // In protobuf, these ids are the letters t and p.
    let sent: String = collector
        .requests()
        .iter()
        .map(|request| String::from_utf8_lossy(&request.body).into_owned())
        .collect();
    let count = |text: &str| sent.matches(text).count();
    assert_eq!(
        [&"t".repeat(16), &"p".repeat(8), "publish orders", "process s", "payload"].map(count),
        [2, 2, 1, 1, 0]
    );
}

#[tokio::test]
async fn the_live_view_shows_the_busiest_tenants_and_the_stuck_keys() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    let mut watch = millrace();
    let watch = Process::spawn_logging_anywhere(watch.args(["status", "--watch", "--server", &broker.url]));
    broker
        .publish(
            "t",
            (0..3).map(|number| (number, json!({"tenant": "acme", "partitionkey": "order\u{1b}7"}))),
        )
        .await;
    let receipts = millrace_tests::field(&broker.take("s", 1).await, "receipt");
    broker.call("s", "nack", json!({"receipts": receipts, "reason": "out of stock"})).await;

    let words = async || watch.log().split_whitespace().collect::<Vec<_>>().join(" ");
    let shown = eventually("the key is shown", words, |text| text.contains("out of stock")).await;
    assert!(shown.contains("acme s 3 100%") && shown.contains(r"order\u{1b}7 acme s f0-0 1"), "{shown}");
}
