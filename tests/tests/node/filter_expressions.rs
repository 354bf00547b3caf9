//! An apply refuses a filter that cannot work, and says where and why.

use millrace_tests::{
    Broker,
    manifest::{subscription, topic},
};

fn filtered(expression: &str) -> String {
    subscription("s", "t", &format!("filter: {{expression: '{expression}'}}"))
}

#[tokio::test]
async fn an_expression_that_is_never_true_is_refused_with_its_place() {
    let broker = Broker::start(&topic("t", "")).await;
    let faulty = filtered(r#"event.type.matches("(")"#);
    let cause = "subscription default/s: filter.expression: at 1:20: it is not a valid regular expression";
    for command in ["apply --dry-run -f -", "apply -f -"] {
        broker.cli(command, &faulty).await.fails_with(cause);
    }
    assert_eq!(broker.get("/v1/subscriptions/s").await.status, 404);

    let working = filtered(r#"event.type == "a""#);
    broker.apply(&working).await;
    broker
        .cli("apply -f -", &filtered(r#"event.type == "a" && event.type == "b""#))
        .await
        .fails_with("never true");
    assert!(broker.apply(&working).await.contains("unchanged"));
}

#[tokio::test]
async fn an_expression_over_the_data_is_told_that_filters_see_attributes_only() {
    let broker = Broker::start(&topic("t", "")).await;
    for expression in [r#"event.data.x == "1""#, "has(event.data.x)"] {
        broker.cli("apply -f -", &filtered(expression)).await.fails_with("filters see attributes only");
    }
}
