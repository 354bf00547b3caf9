//! Finding things, and one tenant at a time, before and after an upgrade is finalized.

use millrace_tests::{
    Broker,
    Release::{Previous, This},
    Reply,
    manifest::pair,
};
use serde_json::json;

#[tokio::test]
async fn what_the_previous_release_stored_is_found_and_forgotten_by_tenant() {
    let mut broker = Broker::start_release(Previous, &pair("type: Queue, erasure: {}", ""), &[]).await;
    let event =
        |tenant: &str, subject: &str| (subject.to_owned(), json!({"tenant": tenant, "datasubject": subject}));
    broker.publish("t", [event("a", "dead")]).await;
    broker.settle("s", "reject", &broker.take("s", 1).await).await;
    broker.publish("t", [event("a", "waiting"), event("b", "other")]).await;
    // That release would take each of these for a wider request.
    for command in ["dead-letters purge s --all --tenant b", "read t --id other", "status -A"] {
        broker.cli(command, "").await.fails_with("needs release 0.2");
    }
    broker.cli("schemas t", "").await.fails_with("needs release 0.2");

    broker.release = This;
    broker.restart().await;
    assert_eq!(broker.ask("s", "why?id=dead").await["state"], "DeadLetter");
    assert_eq!(broker.ask("s", "tenants?tenant=a").await["tenants"][0]["deadLetters"], 1);
    for (route, body) in [
        ("subscriptions/s/tenants/pause", json!({"tenant": "a"})),
        ("subscriptions/s/tenants/skip", json!({"tenant": "a"})),
        ("topics/t/forget", json!({"tenant": "a", "allSubjects": true})),
    ] {
        Reply::to(broker.post(&format!("/v1/{route}")).json(&body))
            .await
            .is_problem(409, "millrace finalize");
    }

    broker.cli("finalize", "").await.ok();
    broker.publish("t", [event("a", "new")]).await;
    assert_eq!(broker.cli("forget t --tenant a --all-subjects -o json", "").await.json()["subjects"], 3);
    assert_eq!(broker.ask("s", "dead-letters").await["messages"][0]["event"]["millraceerased"], true);
    assert_eq!(broker.drain("s", 1).await, ["other"]);
}
