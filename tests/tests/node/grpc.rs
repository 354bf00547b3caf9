//! `millrace.v1` over gRPC.

use futures::{SinkExt, StreamExt, channel::mpsc, stream};
use millrace_api::proto::v1::{
    ChooseFailuresRequest, ConsumeRequest, DescribeSubscriptionRequest, DescribeTopicRequest, Event,
    ForgetRequest, ListFailuresRequest, PublishRequest, ReadRequest, ReceiveRequest, SeekRequest,
    SettleRequest, subscriptions_client::SubscriptionsClient, topics_client::TopicsClient,
};
use millrace_tests::{Api, Broker, manifest::pair, run, skip};
use serde_json::json;
use tokio::process::Command;
use tonic::{Code, transport::Channel};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

async fn channel(api: &Api) -> Channel {
    Channel::from_shared(api.url.clone()).unwrap().connect().await.unwrap()
}

fn publish(topic: &str, data: impl ToString) -> PublishRequest {
    let event = Event { data: data.to_string().into(), ..Default::default() };
    PublishRequest { topic: topic.into(), events: vec![event], ..Default::default() }
}

#[tokio::test]
async fn grpcurl_publishes_with_no_proto_at_hand() {
    if Command::new("grpcurl").arg("-version").output().await.is_err() {
        return skip("grpcurl is not installed: run `make test`");
    }
    let broker = Broker::start(&pair("", "")).await;
    let request = r#"{"topic": "t", "events": [{"type": "greeting", "data": "aGVsbG8="}]}"#;
    let arguments = ["-plaintext", "-d", request, &broker.address.to_string(), "millrace.v1.Topics/Publish"];
    run(Command::new("grpcurl").args(arguments).env("NO_PROXY", "*"), "").await.ok();
    let event = &broker.read("t", "").await["messages"][0]["event"];
    assert_eq!([&event["type"], &event["data_base64"]], ["greeting", "aGVsbG8="]);
}

#[tokio::test]
async fn streams_publish_in_order_and_consume_within_their_credit() {
    let broker = Broker::start(&pair("", "delivery: Competing")).await;
    let requests = stream::iter((0..100).map(|n| publish("t", n)));
    let answers =
        TopicsClient::new(channel(&broker).await).publish_stream(requests).await.unwrap().into_inner();
    let offsets: Vec<_> = answers.map(|answer| answer.unwrap().results[0].offset).collect().await;
    assert_eq!(offsets, (0..100).collect::<Vec<_>>());

    let mut subscriptions = SubscriptionsClient::new(channel(&broker).await);
    let (mut credit, requests) = mpsc::channel(1);
    let mut deliveries = subscriptions.consume(requests).await.unwrap().into_inner();
    let mut messages = Vec::new();
    for total in [3, 6] {
        credit
            .send(ConsumeRequest { subscription: "s".into(), credit: 3, ..Default::default() })
            .await
            .unwrap();
        while messages.len() < total {
            messages.extend(deliveries.message().await.unwrap().unwrap().messages);
        }
        assert_eq!(broker.subscription("s").await["inFlight"], total);
    }
    assert_eq!(messages[5].event.as_ref().unwrap().data, "5");
    let receipts = messages.into_iter().map(|message| message.receipt).collect();
    subscriptions
        .ack(SettleRequest { subscription: "s".into(), receipts, ..Default::default() })
        .await
        .unwrap();
    assert_eq!(broker.subscription("s").await["backlog"], 94);
}

#[tokio::test]
async fn health_and_errors_use_the_standard_codes() {
    let broker = Broker::start(&pair("maxMessageBytes: 3", "")).await;
    let health = HealthClient::new(channel(&broker).await).check(HealthCheckRequest::default()).await;
    assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
    let mut topics = TopicsClient::new(channel(&broker).await);
    assert_eq!(topics.publish(publish("missing", 1)).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(topics.publish(publish("t", "four")).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn failures_and_seeks_work_as_over_http() {
    let broker = Broker::start(&pair("", "retry: {backoff: 1h, maxBackoff: 1h}")).await;
    broker.publish_keyed("t", "a1 b1").await;
    broker.settle("s", "nack", &broker.take("s", 2).await).await;
    let mut grpc = SubscriptionsClient::new(channel(&broker).await);
    let list = || ListFailuresRequest { subscription: "s".into(), ..Default::default() };
    let choose = |ids: Vec<String>| ChooseFailuresRequest {
        subscription: "s".into(),
        all: ids.is_empty(),
        ids,
        ..Default::default()
    };

    assert_eq!(grpc.list_failing(list()).await.unwrap().get_ref().messages.len(), 2);
    assert_eq!(grpc.dead_letter(choose(Vec::new())).await.unwrap().get_ref().count, 2);
    let first = grpc.list_dead_letters(list()).await.unwrap().into_inner().messages.remove(0);
    assert_eq!(grpc.redrive(choose(vec![first.id])).await.unwrap().get_ref().count, 1);
    assert_eq!(grpc.purge(choose(Vec::new())).await.unwrap().get_ref().count, 1);
    assert_eq!(broker.drain("s", 1).await, ["a1"]);
    grpc.seek(SeekRequest { subscription: "s".into(), to: Some("earliest".into()), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(broker.drain("s", 2).await, ["a1", "b1"]);
}

#[tokio::test]
async fn only_a_seek_to_the_future_warns_as_over_http() {
    let broker = Broker::start(&pair("", "")).await;
    let mut grpc = SubscriptionsClient::new(channel(&broker).await);
    let warning =
        "the position lies in the future: all that is published until 2999-01-01T00:00:00Z is passed over";
    for (to, expected) in [("2999-01-01T00:00:00Z", Some(warning)), ("-1h", None)] {
        let request = SeekRequest { subscription: "s".into(), to: Some(to.into()), ..Default::default() };
        assert_eq!(grpc.seek(request).await.unwrap().get_ref().warning.as_deref(), expected);
        let answer = broker.call("s", "seek", json!({"to": to})).await;
        assert_eq!(answer.get("warning").map(|text| text.as_str().unwrap()), expected);
    }
}

#[tokio::test]
async fn a_sidecar_answers_the_single_calls() {
    let broker = Broker::start(&pair("erasure: {subjectAttribute: type}", "")).await;
    let (_sidecar, api) = broker.sidecar(&[]).await;
    let (mut topics, grpc) =
        (TopicsClient::new(channel(&api).await), SubscriptionsClient::new(channel(&api).await));
    topics.publish(publish("t", "secret")).await.unwrap();
    let receive = async |attempt| {
        let request = ReceiveRequest { subscription: "s".into(), wait_ms: 30_000, ..Default::default() };
        let leased = grpc.clone().receive(request).await.unwrap().into_inner().messages.remove(0);
        assert_eq!(leased.attempt, attempt);
        SettleRequest { subscription: "s".into(), receipts: vec![leased.receipt], ..Default::default() }
    };
    let first = receive(1).await;
    assert!(grpc.clone().extend(first.clone()).await.unwrap().get_ref().stale.is_empty());
    grpc.clone().release(first).await.unwrap();
    grpc.clone().nack(SettleRequest { delay_ms: Some(1), ..receive(1).await }).await.unwrap();
    grpc.clone().reject(receive(2).await).await.unwrap();
    let status = grpc
        .clone()
        .describe(DescribeSubscriptionRequest { subscription: "s".into(), ..Default::default() })
        .await;
    assert_eq!(status.unwrap().get_ref().dead_letters, 1);

    let read = async |topics: &mut TopicsClient<_>| {
        let page = topics.read(ReadRequest { topic: "t".into(), ..Default::default() }).await;
        page.unwrap().into_inner().messages.remove(0).event.unwrap()
    };
    let event = read(&mut topics).await;
    assert_eq!(event.data, "secret");
    topics
        .forget(ForgetRequest { topic: "t".into(), subject: event.r#type, ..Default::default() })
        .await
        .unwrap();
    assert_eq!(read(&mut topics).await.data, "");
    let status = topics.describe(DescribeTopicRequest { topic: "t".into(), ..Default::default() }).await;
    assert_eq!(status.unwrap().get_ref().messages, 1);
}

#[tokio::test]
async fn all_subjects_of_the_unnamed_tenant_are_forgotten_only_if_it_is_asked_for() {
    let broker = Broker::start(&pair("erasure: {}", "")).await;
    let events = [("x", json!({"datasubject": "x"})), ("kept", json!({"datasubject": "x", "tenant": "a"}))];
    broker.publish("t", events).await;
    let mut topics = TopicsClient::new(channel(&broker).await);
    let request = |tenant: &str, unnamed_tenant: bool| ForgetRequest {
        topic: "t".into(),
        tenant: tenant.into(),
        all_subjects: true,
        unnamed_tenant,
        ..Default::default()
    };
    for unclear in [request("", false), request("a", true)] {
        assert_eq!(topics.forget(unclear).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(topics.forget(request("", true)).await.unwrap().get_ref().subjects, 1);
    assert_eq!(broker.stored("t").await, (2, r#""kept""#.len() as u64));
}

#[tokio::test]
async fn finding_things_works_as_over_http() {
    use millrace_api::proto::v1::{
        FailureFilter, ListRequest, ListTenantsRequest, MessageState, TenantRequest, WhyRequest,
    };

    let broker = Broker::start(&pair("", "")).await;
    broker.publish("t", ["a", "b"].map(|name| (name, json!({"tenant": name})))).await;
    broker.settle("s", "reject", &broker.take("s", 2).await).await;
    let (mut grpc, subscription) = (SubscriptionsClient::new(channel(&broker).await), || "s".to_owned());
    let mut filter = FailureFilter::default();
    filter.tenant = Some("a".into());
    let choice =
        ChooseFailuresRequest { subscription: subscription(), matching: Some(filter), ..Default::default() };
    let both = ChooseFailuresRequest { all: true, ..choice.clone() };
    assert_eq!(grpc.redrive(both).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(grpc.redrive(choice).await.unwrap().get_ref().count, 1);

    let tenant =
        TenantRequest { subscription: subscription(), tenant: Some("a".into()), ..Default::default() };
    assert_eq!(grpc.pause_tenant(tenant.clone()).await.unwrap().get_ref().count, 1);
    let question = WhyRequest { subscription: subscription(), id: Some("a".into()), ..Default::default() };
    assert_eq!(grpc.why(question).await.unwrap().get_ref().state(), MessageState::Paused);
    let page = grpc
        .list_tenants(ListTenantsRequest { subscription: subscription(), ..Default::default() })
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(page.get_ref().tenants.iter().map(|row| (row.backlog, row.dead_letters))),
        [(1, 0), (0, 1)]
    );
    assert_eq!(grpc.skip_tenant(tenant).await.unwrap().get_ref().count, 1);
    let listed = grpc.list(ListRequest::default()).await.unwrap().into_inner().subscriptions.remove(0);
    assert_eq!(listed.status.unwrap().paused_tenants, ["a"]);
}
