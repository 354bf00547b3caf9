//! The manual's recipes, run as they stand on their pages.

use std::fs;

use millrace_tests::{Broker, repository, run};
use serde_json::{Value, json};
use tokio::process::Command;

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join("docs/recipes").join(page)).unwrap();
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0.into())
        .collect()
}

/// The answers to the script's requests.
async fn answers(script: &str, broker: &Broker) -> Vec<Value> {
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script])
        .env("MILLRACE_SERVER", &broker.url)
        .env("JOB", "nightly-1")
        .env("no_proxy", "*");
    let printed = run(&mut shell, "").await.ok();
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn a_reminder_is_delayed_listed_and_cancelled() {
    let broker = Broker::start(&blocks("reminders.md", "yaml")[0]).await;
    let answers = answers(&blocks("reminders.md", "sh").concat(), &broker).await;
    assert_eq!(answers[0]["deliverAt"].as_str().unwrap(), answers[1]["messages"][0]["deliverAt"]);
    assert_eq!(answers[2], json!({"count": 1}));
}

#[tokio::test]
async fn a_cron_job_that_runs_twice_publishes_once() {
    let manifests = blocks("reminders.md", "yaml");
    let (broker, job) =
        (Broker::start(&manifests[0]).await, serde_saphyr::from_str::<Value>(&manifests[1]).unwrap());
    let script =
        job.pointer("/spec/jobTemplate/spec/template/spec/containers/0/command/2").unwrap().as_str().unwrap();
    for is_repeat in [false, true] {
        assert_eq!(answers(script, &broker).await[0]["duplicate"], is_repeat);
    }
    assert_eq!(broker.take("dunning", 1).await[0]["event"]["id"], "nightly-1");
}

#[tokio::test]
async fn an_invoice_that_breaks_its_schema_is_refused() {
    let broker = Broker::start(&blocks("schemas.md", "yaml")[0]).await;
    let answers = answers(&blocks("schemas.md", "sh")[0], &broker).await;
    assert_eq!(answers[0]["offset"], 0);
    assert_eq!(
        answers[1]["errors"],
        serde_json::from_str::<Value>(&blocks("schemas.md", "json")[0]).unwrap()
    );
    assert_eq!(answers[2]["schemas"][0]["versions"][0]["jsonSchema"]["required"], json!(["total"]));
}
