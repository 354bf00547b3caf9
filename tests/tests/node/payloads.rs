//! Data and attributes arrive as they were sent.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use cloudevents::{AttributesReader, Data, Event, EventBuilder, EventBuilderV10};
use flate2::read::{GzEncoder, ZlibEncoder};
use http::HeaderValue;
use millrace_tests::{Api, Broker, Handler, Process, Reply, Request, manifest::pair};
use serde_json::{json, value::RawValue};

const STRUCTURED: &str = "application/cloudevents+json";

/// Publishes through a sidecar, which pushes to a handler.
struct Pod {
    api: Api,
    handler: Handler,
    _processes: (Process, Broker),
}

impl Pod {
    async fn start(format: &str) -> Self {
        let handler = Handler::acking().await;
        let broker = Broker::start(&(pair("", "") + &handler.group(&format!("format: {format}")))).await;
        let (sidecar, api) = broker.sidecar(&["--group", "g"]).await;
        Self { api, handler, _processes: (sidecar, broker) }
    }

    async fn pass(&self, request: reqwest::RequestBuilder) -> Request {
        let before = self.handler.requests().len();
        Reply::to(request).await.json(201);
        self.handler.await_requests(before + 1).await.remove(before)
    }

    async fn pass_body(&self, content_type: &str, body: &[u8]) -> Request {
        self.pass(self.api.to_topic("t").header("content-type", content_type).body(body.to_vec())).await
    }
}

/// The bytes of a structured event's data, and whether they were embedded as JSON.
fn data_of(event: &[u8]) -> (Vec<u8>, bool) {
    #[derive(serde::Deserialize)]
    struct Parts<'a> {
        #[serde(borrow)]
        data: Option<&'a RawValue>,
        data_base64: Option<String>,
    }
    let parts: Parts = serde_json::from_slice(event).unwrap();
    match parts.data {
        Some(data) => (data.get().into(), true),
        None => (STANDARD.decode(parts.data_base64.unwrap_or_default()).unwrap(), false),
    }
}

#[tokio::test]
async fn json_keeps_its_digits_in_every_mode() {
    let data = r#"{"id":9007199254740993,"p":1.10}"#;
    let event = format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t","data":{data}}}"#);
    let (binary, structured) = tokio::join!(Pod::start("Binary"), Pod::start("Structured"));
    for (content_type, body) in [("application/json", data), (STRUCTURED, &event)] {
        assert_eq!(binary.pass_body(content_type, body.as_bytes()).await.body, data);
        assert_eq!(
            data_of(&structured.pass_body(content_type, body.as_bytes()).await.body),
            (data.into(), true)
        );
    }
    assert_eq!(binary.api.get("/v1/topics/t/messages").await.text.matches(data).count(), 2);
}

#[tokio::test]
async fn any_bytes_keep_their_content_type() {
    let (binary, structured) = tokio::join!(Pod::start("Binary"), Pod::start("Structured"));
    for (content_type, body) in [
        ("application/octet-stream", &(0..=255).collect::<Vec<u8>>()[..]),
        ("text/plain", b""),
        ("text/plain; charset=iso-8859-1", b"Z\xfcrich"),
        ("application/json", b"{not json"),
        ("application/json", b" {\"outer\": \"space\"}\n"),
    ] {
        let request = binary.pass_body(content_type, body).await;
        assert_eq!((request.header("content-type"), &request.body[..]), (content_type, body));
        let event = structured.pass_body(content_type, body).await.body;
        assert_eq!(data_of(&event), (body.to_vec(), false));
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&event).unwrap()["datacontenttype"],
            content_type
        );
    }
}

#[tokio::test]
async fn every_spelling_of_json_is_json() {
    let (binary, structured) = tokio::join!(Pod::start("Binary"), Pod::start("Structured"));
    let data = r#"{"a": "b"}"#;
    for content_type in ["application/json; charset=utf-8", "Application/JSON", "application/vnd.acme+json"] {
        let event = format!(
            r#"{{"specversion":"1.0","id":"1","source":"s","type":"t","datacontenttype":"{content_type}","data":{data}}}"#
        );
        for (sent_as, body) in [(content_type, data), (STRUCTURED, &event)] {
            let request = binary.pass_body(sent_as, body.as_bytes()).await;
            assert_eq!((request.header("content-type"), &request.body[..]), (content_type, data.as_bytes()));
            assert_eq!(
                data_of(&structured.pass_body(sent_as, body.as_bytes()).await.body),
                (data.into(), true)
            );
        }
    }
}

#[tokio::test]
async fn attributes_arrive_as_meant_however_their_headers_were_encoded() {
    let (binary, structured) = tokio::join!(Pod::start("Binary"), Pod::start("Structured"));
    for (meant, encoded) in [("a b", "a%20b"), ("Zürich", "Z%C3%BCrich"), ("100%", "100%25")] {
        for sent in [meant, encoded] {
            let publish = |pod: &Pod| {
                pod.api.to_topic("t").header("ce-subject", HeaderValue::from_bytes(sent.as_bytes()).unwrap())
            };
            assert_eq!(binary.pass(publish(&binary)).await.header("ce-subject"), encoded);
            let event = structured.pass(publish(&structured)).await.body;
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&event).unwrap()["subject"], meant);
        }
    }
}

#[tokio::test]
async fn the_cloudevents_sdk_works_as_publisher_and_as_handler() {
    let event = EventBuilderV10::new()
        .id("order-1")
        .source("https://shop.example/checkout")
        .ty("order.placed")
        .subject("kettles")
        .time("2026-11-01T10:00:00Z")
        .extension("partitionkey", "order-1")
        .data("application/json", json!({"count": 2}))
        .build()
        .unwrap();
    for format in ["Binary", "Structured"] {
        let pod = Pod::start(format).await;
        let (head, body) = http::Request::<Option<Vec<u8>>>::try_from(event.clone()).unwrap().into_parts();
        let as_binary = pod.api.to_topic("t").headers(head.headers).body(body.unwrap());
        let as_structured = pod.api.to_topic("t").header("content-type", STRUCTURED).json(&event);
        for request in [as_binary, as_structured] {
            let request = pod.pass(request).await;
            let handled: Event =
                cloudevents::binding::http::to_event(&request.headers, request.body.into()).unwrap();
            let attributes = |event: &Event| {
                let mut all: Vec<_> = event.iter().map(|(name, value)| format!("{name}={value}")).collect();
                all.sort();
                all
            };
            assert_eq!(attributes(&handled), attributes(&event));
            assert_eq!(handled.ty(), "order.placed");
            let data = match handled.data().unwrap() {
                Data::Json(value) => value.clone(),
                Data::Binary(bytes) => serde_json::from_slice(bytes).unwrap(),
                Data::String(text) => serde_json::from_str(text).unwrap(),
            };
            assert_eq!(data, json!({"count": 2}));
        }
    }
}

#[tokio::test]
async fn a_handler_hears_the_trace_and_the_position() {
    let pod = Pod::start("Binary").await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    pod.pass_body("text/plain", b"first").await;
    let request =
        pod.pass(pod.api.to_topic("t").header("traceparent", trace).header("tracestate", "a=1,b=2")).await;
    assert_eq!(request.header("tracestate"), "a=1,b=2");
    let headers =
        ["traceparent", "ce-traceparent", "millrace-subscription", "millrace-partition", "millrace-offset"];
    assert_eq!(headers.map(|name| request.header(name)), [trace, trace, "s", "0", "1"]);
    assert_eq!(request.attempt(), 1);
}

#[tokio::test]
async fn a_compressed_request_is_stored_uncompressed() {
    let pod = Pod::start("Binary").await;
    let (data, level) = (&b"two kettles"[..], flate2::Compression::fast());
    let encoders: [(_, Box<dyn Read>); 2] = [
        ("gzip", Box::new(GzEncoder::new(data, level))),
        ("deflate", Box::new(ZlibEncoder::new(data, level))),
    ];
    for (encoding, mut encoder) in encoders {
        let mut body = Vec::new();
        encoder.read_to_end(&mut body).unwrap();
        let request = pod.pass(pod.api.to_topic("t").header("content-encoding", encoding).body(body)).await;
        assert_eq!((request.header("content-encoding"), &request.body[..]), ("", data));
    }
}
