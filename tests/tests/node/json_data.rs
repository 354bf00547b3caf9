//! JSON data with whitespace around it, as `echo` and most editors write it.

use std::fs;

use millrace_tests::{
    Broker, Process, Reply, eventually,
    manifest::{pair, topic},
    repository, run,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpSocket, process::Command};

fn first_event(page: &Value) -> &Value {
    &page["messages"][0]["event"]
}

#[tokio::test]
async fn every_route_that_gives_events_gives_json_in_data_when_asked() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    let request = broker.to_topic("t").header("content-type", "application/json").body("{\"total\": 42}\n");
    Reply::to(request).await.json(201);
    let check = async |path: &str| {
        let exact = broker.get(path).await.json(200);
        assert_eq!(first_event(&exact)["data_base64"], "eyJ0b3RhbCI6IDQyfQo=", "{path}");
        let asked = broker.get(&format!("{path}?data=json")).await.json(200);
        assert_eq!(first_event(&asked)["data"], json!({"total": 42}), "{path}");
        assert_eq!(first_event(&asked).get("data_base64"), None, "{path}");
    };

    check("/v1/topics/t/messages").await;
    let leased = broker.receive("s", json!({"wait": "30s", "data": "json"})).await;
    assert_eq!(leased[0]["event"]["data"], json!({"total": 42}));
    broker.settle("s", "nack", &leased).await;
    check("/v1/subscriptions/s/failing").await;
    broker.call("s", "failing/dead-letter", json!({"all": true})).await;
    check("/v1/subscriptions/s/dead-letters").await;
    broker.get("/v1/topics/t/messages?data=text").await.is_problem(400, "`exact` or `json`");
}

#[tokio::test]
async fn only_valid_json_that_claims_no_other_type_is_put_in_data() {
    let broker = Broker::start(&pair("", "")).await;
    let cases = [
        (Some("application/json"), "\u{feff} [1]\r\n", Some(json!([1]))),
        (Some("application/vnd.acme+json"), "\t\"a\" ", Some(json!("a"))),
        (None, "[2]\n", Some(json!([2]))),
        (Some("application/json"), "[1]\n[2]\n", None),
        (Some("application/json"), "\n", None),
        (Some("text/plain"), "42\n", None),
    ];
    for (key, (content_type, body, data)) in cases.into_iter().enumerate() {
        let mut request = broker.to_topic("t").header("ce-partitionkey", key.to_string()).body(body);
        if let Some(content_type) = content_type {
            request = request.header("content-type", content_type);
        }
        Reply::to(request).await.json(201);
        let page = broker.read("t", &format!("key={key}&data=json")).await;
        assert_eq!(first_event(&page).get("data"), data.as_ref(), "{body:?}");
        assert_eq!(first_event(&page).get("data_base64").is_some(), data.is_none(), "{body:?}");
    }
}

#[tokio::test]
async fn the_manuals_reader_takes_data_in_either_form() {
    let broker = Broker::start(&topic("orders", "")).await;
    for body in ["{\"total\": 42}\n", "{\"total\": 7}"] {
        let request = broker.to_topic("orders").header("content-type", "application/json");
        Reply::to(request.header("ce-type", "order.placed").body(body)).await.json(201);
    }
    let page = fs::read_to_string(repository().join("docs/recipes/idempotent-handler.md")).unwrap();
    let (reader, _) = page.rsplit_once("```python\n").unwrap().1.split_once("```").unwrap();
    let folder = TempDir::new().unwrap();
    let python = |program: &str| {
        let mut command = Command::new("python3");
        command
            .args(["-c", program])
            .current_dir(&folder)
            .env("MILLRACE_SERVER", &broker.url)
            .env("no_proxy", "*");
        command
    };
    let mut reader = Process::spawn_logging_anywhere(&mut python(reader));
    let query = "import sqlite3; print(*sqlite3.connect('revenue.db').execute('SELECT revenue FROM state'))";
    let revenue = async || {
        assert!(reader.is_running(), "the reader has ended");
        run(&mut python(query), "").await.stdout
    };
    eventually("both orders are counted", revenue, |revenue| revenue.trim() == "(49,)").await;
}

#[tokio::test]
async fn the_python_app_takes_structured_events_with_data_in_either_form() {
    let (folder, socket) = (repository().join("examples/python"), TcpSocket::new_v4().unwrap());
    // It keeps the port for the app, which may bind it too, since nothing listens.
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port().to_string();
    let topology = fs::read_to_string(folder.join("topology.yaml")).unwrap();
    let topology = topology.replace("8080", &format!("{port}, format: Structured"));
    let broker = Broker::start_with(&topology, &["--group", "greeter"]).await;
    for body in ["{\"number\": 1}\n", "{\"number\": 2}"] {
        let request = broker.to_topic("greetings").header("content-type", "application/json");
        Reply::to(request.header("ce-partitionkey", "ada").body(body)).await.json(201);
    }
    let mut app = Command::new("python3");
    let worker =
        Process::spawn_logging_anywhere(app.arg(folder.join("app.py")).arg("work").env("PORT", &port));
    assert_eq!(broker.await_figure("greeter", "backlog", 0).await["deadLetters"], 0);
    assert!(worker.log().contains("handled ada 1\nhandled ada 2\n"), "{}", worker.log());
}
