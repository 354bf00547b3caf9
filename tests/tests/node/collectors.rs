//! Spans sent to a collector behind TLS.

use millrace_tests::{
    Api, Broker, Process, Reply, Trust, eventually, free_address, manifest::topic, millrace,
};
use tokio::process::Command;

use crate::handlers::{await_lines, node};

/// Each protocol, with the path to which it sends spans.
const PROTOCOLS: [(&str, &str); 2] = [
    ("http/protobuf", "/v1/traces"),
    ("grpc", "/opentelemetry.proto.collector.trace.v1.TraceService/Export"),
];

/// Gives a collector with a certificate from `trust`, and a `millrace` that exports to it.
async fn collector(trust: &Trust, protocol: &str, mutual: bool) -> Option<(Process, Command)> {
    let (mut command, address) = (node(include_str!("handlers/collector.js")).await?, free_address());
    command.env("CERT", trust.file("tls.crt")).env("KEY", trust.file("tls.key"));
    command.env("HOST", address.ip().to_string()).env("PORT", address.port().to_string());
    command.env_remove("CA").envs(mutual.then(|| ("CA", trust.file("ca.crt"))));
    let collector = Process::spawn_logging_anywhere(&mut command);
    await_lines(&collector, "listening", 1).await;

    let mut exporter = millrace();
    exporter
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("https://{address}"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .env("OTEL_BSP_SCHEDULE_DELAY", "50");
    Some((collector, exporter))
}

/// Runs `command` as a sidecar of `broker`, and publishes a traced message through it.
async fn publish_through(command: &mut Command, broker: &Broker) -> Process {
    let api = Api::new(free_address());
    command.args(["sidecar", "--server", &broker.url, "--listen", &api.address.to_string()]);
    let sidecar = Process::spawn_logging_anywhere(command);
    eventually("the sidecar is ready", async || api.is_ready().await, |ready| *ready).await;
    let traceparent = format!("00-{}-{}-01", "74".repeat(16), "70".repeat(8));
    Reply::to(api.to_topic("t").header("traceparent", traceparent).body("payload")).await.json(201);
    sidecar
}

#[tokio::test]
async fn spans_reach_a_collector_whose_certificate_the_machine_trusts() {
    let (trust, broker) = (Trust::default(), Broker::start(&topic("t", "")).await);
    for (protocol, path) in PROTOCOLS {
        let Some((collector, mut command)) = collector(&trust, protocol, false).await else { return };
        let mut sidecar = publish_through(command.env("SSL_CERT_FILE", trust.file("ca.crt")), &broker).await;
        assert_eq!(await_lines(&collector, "span at ", 1).await, [path]);
        assert!(sidecar.terminate().await.success());
        assert!(!sidecar.log().contains("spans are being lost"), "{}", sidecar.log());
    }
}

#[tokio::test]
async fn spans_reach_a_collector_with_a_private_authority_and_mutual_tls() {
    let (trust, broker) = (Trust::default(), Broker::start(&topic("t", "")).await);
    for (protocol, path) in PROTOCOLS {
        let Some((collector, mut command)) = collector(&trust, protocol, true).await else { return };
        command
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", trust.file("ca.crt"))
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", trust.file("tls.crt"))
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", trust.file("tls.key"));
        let _sidecar = publish_through(&mut command, &broker).await;
        assert_eq!(await_lines(&collector, "span at ", 1).await, [path]);
    }
}

#[tokio::test]
async fn an_untrusted_collector_gets_no_spans_and_the_log_says_so() {
    let (trust, other, broker) = (Trust::default(), Trust::default(), Broker::start(&topic("t", "")).await);
    for (protocol, _) in PROTOCOLS {
        let Some((collector, mut command)) = collector(&trust, protocol, false).await else { return };
        command.env("OTEL_EXPORTER_OTLP_CERTIFICATE", other.file("ca.crt"));
        let sidecar = publish_through(&mut command, &broker).await;
        eventually("the loss is logged", async || sidecar.log(), |log| log.contains("spans are being lost"))
            .await;
        assert!(!collector.log().contains("span at"));
    }
}
