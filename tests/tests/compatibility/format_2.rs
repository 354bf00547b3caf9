//! The kinds of stored state that format 2 adds.
//!
//! Each is recorded in two rounds: the first ends up in RocksDB's tables, and the second only in the Raft logs.
//!
//! The checks hold at any later date. The time for which the data lay unused does not count toward `unmatchedFor`
//! or a Kafka group's idle days. It does count toward delays, so those messages may have fallen due.

use std::{error::Error, fs, path::Path};

use millrace_api::{
    AttributesBuilder, Batch, Format, Message, Time,
    kafka::RecordSet,
    proto::{
        admin::{NamespaceQuota, PoolConfig},
        broker::{AppendRequest, LookupRequest, broker_client::BrokerClient},
        kafka::{
            CommitOffsetsRequest, Committed, FetchOffsetsRequest, FindTopicsRequest, GroupName,
            kafka_client::KafkaClient,
        },
    },
};
use millrace_tests::{
    Api, BackupFolder, Reply, eventually,
    manifest::{group, schema, subscription, topic},
    texts,
};
use serde_json::{Value, json};
use tonic::transport::Channel;

use crate::{
    brokers::Size,
    data::{self, YEAR_MS},
};

const HOUR_MS: u64 = 3_600_000;
const KAFKA_TOPIC: &str = "Web.Clicks";
const DECLARED_GROUP: &str = "Click.Counter";

/// The resources that are the same in both rounds.
fn fixed_resources() -> String {
    [
        topic("timers", "erasure: {subjectAttribute: partitionkey}"),
        subscription("timers", "timers", ""),
        topic("inbox", "type: Queue, retention: {unmatchedFor: 365d}"),
        topic("tasks", "tenantQuota: {perSecond: 1000, bytesPerSecond: 1Mi}"),
        subscription("tasks", "tasks", ""),
        group("batches", "tasks", "handler: {port: 8080, batch: {maxMessages: 7, maxWait: 20ms}}"),
        topic("produced", ""),
        topic("clicks", &format!("kafkaName: {KAFKA_TOPIC}, partitioner: Client")),
        subscription("counter", "clicks", &format!("delivery: Partitioned, kafkaGroup: {DECLARED_GROUP}")),
    ]
    .concat()
}

fn triage(types: &str) -> String {
    subscription("triage", "inbox", &format!("filter: {{types: [{types}]}}"))
}

/// The second round retires `v1` and adds `v2`.
fn invoice_schema(round: u32) -> String {
    let versions = if round == 1 {
        "{name: v1, jsonSchema: {type: string, maxLength: 2}}"
    } else {
        "{name: v1, retired: true, jsonSchema: {type: string, maxLength: 2}}, \
         {name: v2, jsonSchema: {type: string, maxLength: 3}}"
    };
    schema("invoice", "tasks", &format!("type: invoice, versions: [{versions}]"))
}

/// Records round 1 or 2. `pool` is the default pool's declaration, to which it adds a quota.
pub async fn record(broker: &Api, pool: &PoolConfig, round: u32) {
    if round == 1 {
        broker.apply(&(fixed_resources() + &triage("test"))).await;
    }
    broker.apply(&invoice_schema(round)).await;
    let quota = NamespaceQuota {
        namespace: "default".into(),
        max_bytes: Some(1 << 30),
        partitions: Some(30 + round),
        bytes_per_second: Some(1 << 24),
    };
    let pool = PoolConfig { namespace_quotas: vec![quota], ..pool.clone() };
    broker.client().declare_pool("default", Some(pool)).await.unwrap();

    record_offsets(broker, round).await;
    assert_eq!(produce(broker, round).await, u64::from(round - 1));
    let backups = BackupFolder::default();
    backups.create(broker, "--topic default/clicks").await;
    backups.restore(broker, &format!("--topic default/clicks --as copy-{round}")).await.ok();
    record_times(broker, round).await;
    record_filter_edit(broker, round).await;
    record_tenants(broker, round).await;
}

async fn record_offsets(broker: &Api, round: u32) {
    broker.publish_keyed("clicks", &format!("a{round} b{round}")).await;
    for id in [DECLARED_GROUP.to_owned(), format!("undeclared-{round}")] {
        eventually("the offset is committed", async || commit(broker, &id, round).await, Result::is_ok)
            .await
            .unwrap();
    }
}

/// Message `a` stays delayed, `b` too but is erased, `c` is cancelled, and `e` expires.
async fn record_times(broker: &Api, round: u32) {
    let due = Time(Time::now().0 + YEAR_MS).rfc3339();
    let delayed = ["a", "b", "c"].map(|letter| {
        let word = format!("{letter}{round}");
        let attributes = json!({"partitionkey": word, "millracedeliverat": due});
        (word, attributes)
    });
    broker.publish("timers", delayed).await;
    let cancel = broker.post("/v1/topics/timers/delayed/cancel").json(&json!({"ids": [format!("c{round}")]}));
    assert_eq!(Reply::to(cancel).await.json(200)["count"], 1);
    broker.cli(&format!("forget timers b{round}"), "").await.ok();

    let expired = json!({"partitionkey": "e", "millraceexpiresat": "2020-01-01T00:00:00Z"});
    broker.publish("timers", [(format!("e{round}"), expired)]).await;
    let look = async || {
        broker.assert_offers_nothing("timers").await;
        broker.subscription("timers").await
    };
    eventually("the message has expired", look, |status| status["removedBy"]["expiry"] == round).await;
}

/// Message `a` is withheld, since only the first filter matches it. No filter matches `b`.
async fn record_filter_edit(broker: &Api, round: u32) {
    let events = [(format!("a{round}"), json!({})), (format!("b{round}"), json!({"type": "other"}))];
    broker.publish("inbox", events).await;
    broker.apply(&triage(&format!("typo-{round}"))).await;
    await_kept(broker, round).await;
}

async fn await_kept(broker: &Api, rounds: u32) {
    broker.await_figure("triage", "withheld", rounds.into()).await;
    let look = async || broker.topic("inbox").await;
    eventually("the messages are kept", look, |status| status["unmatched"] == 2 * rounds).await;
}

/// Message `r` is a dead letter, the tenant of `p` is paused, and that of `s` is skipped.
async fn record_tenants(broker: &Api, round: u32) {
    broker.publish("tasks", [(format!("r{round}"), json!({"tenant": "r"}))]).await;
    broker.settle("tasks", "reject", &broker.take("tasks", 1).await).await;
    for (word, verb) in [(format!("p{round}"), "tenants/pause"), (format!("s{round}"), "tenants/skip")] {
        let tenant = json!({"tenant": word});
        broker.publish("tasks", [(word, tenant.clone())]).await;
        assert_eq!(broker.call("tasks", verb, tenant).await["count"], 1);
    }
}

/// Checks that the brokers have all that `release` recorded for this `size`, except for what a backup lacks.
pub async fn check(broker: &Api, release: &Path, size: Size) {
    if data::format(release) < Format::V2 {
        return;
    }
    let tokens = fs::read(size.folder(release).join("tokens.json")).unwrap();
    let recorded = Time(serde_json::from_slice::<Value>(&tokens).unwrap()["time"].as_u64().unwrap());
    let applied = broker.apply(&(fixed_resources() + &invoice_schema(2) + &triage("typo-2"))).await;
    assert!(applied.lines().all(|line| line.ends_with("unchanged")), "{applied}");
    check_offsets(broker).await;
    check_copies(broker).await;
    check_times(broker, recorded).await;
    check_filter_edit(broker).await;
    check_tenants(broker, recorded).await;
    check_schema(broker).await;
}

/// A backup holds neither pools nor producers.
pub async fn check_beyond_backups(broker: &Api, release: &Path) {
    if data::format(release) < Format::V2 {
        return;
    }
    let refused = broker.cli("apply --dry-run -f -", &topic("wide", "partitions: 33")).await;
    refused.fails_with("namespaceQuotas.partitions of 32");
    assert_eq!([produce(broker, 1).await, produce(broker, 2).await], [0, 1]);
    assert_eq!(data::read(broker, "produced", "").await, ["k1", "k2"]);
}

async fn check_offsets(broker: &Api) {
    for (id, round) in [(DECLARED_GROUP, 2), ("undeclared-1", 1), ("undeclared-2", 2)] {
        let found = eventually("the offset is read", async || fetch(broker, id).await, Result::is_ok).await;
        assert_eq!(found.unwrap(), [offset(round)], "{id}");
    }
    broker.await_figure("counter", "backlog", 2).await;
}

async fn check_copies(broker: &Api) {
    assert_eq!(data::read(broker, "copy-1", "").await, ["a1", "b1"]);
    assert_eq!(data::read(broker, "copy-2", "").await, ["a1", "b1", "a2", "b2"]);
    broker.await_figure("copy-1-counter", "backlog", 1).await;
    broker.await_figure("copy-2-counter", "backlog", 2).await;
}

async fn check_times(broker: &Api, recorded: Time) {
    // A message that falls due between the two requests is seen twice, until the next look.
    let look = async || {
        let delayed = broker.get("/v1/topics/timers/delayed").await.json(200);
        let pages = [delayed, broker.read("timers", "").await];
        let messages = pages.iter().flat_map(|page| page["messages"].as_array().unwrap());
        let mut found: Vec<_> = messages.map(|message| describe(&message["event"])).collect();
        found.sort();
        found
    };
    let wanted = ["a1: a1", "a2: a2", "b1: erased", "b2: erased", "e1: e1", "e2: e2"];
    eventually("each message is delayed or stored", look, |found| *found == wanted).await;
    let delayed = broker.topic("timers").await["delayed"].take();
    let may_be_due = Time::now().0 + HOUR_MS > recorded.0 + YEAR_MS;
    assert!(may_be_due || delayed == 4, "{delayed} are delayed");
    assert_eq!(broker.subscription("timers").await["removedBy"]["expiry"], 2);
}

/// An event's id and data.
fn describe(event: &Value) -> String {
    let data = if event["millraceerased"] == true { "erased" } else { event["data"].as_str().unwrap() };
    format!("{}: {data}", event["id"].as_str().unwrap())
}

async fn check_filter_edit(broker: &Api) {
    await_kept(broker, 2).await;
    for (types, wanted) in [("test", ["a1", "a2"]), ("test, other", ["b1", "b2"])] {
        broker.apply(&triage(types)).await;
        assert_eq!(broker.drain("triage", 2).await, wanted);
    }
}

async fn check_tenants(broker: &Api, recorded: Time) {
    let status = broker.await_figure("tasks", "backlog", 2).await;
    assert_eq!(status["pausedTenants"], json!(["p1", "p2"]));
    assert_eq!(status["removedBy"]["skip"], 2);
    broker.assert_offers_nothing("tasks").await;
    for tenant in ["p1", "p2"] {
        broker.call("tasks", "tenants/resume", json!({"tenant": tenant})).await;
        assert_eq!(broker.drain("tasks", 1).await, [tenant]);
    }

    let page = broker.ask("tasks", "dead-letters").await;
    let dead_letters = page["messages"].as_array().unwrap();
    assert_eq!(texts(dead_letters), ["r1", "r2"]);
    for dead_letter in dead_letters {
        let failed_at = Time::from_rfc3339(dead_letter["failedAt"].as_str().unwrap()).unwrap();
        assert!(failed_at.0.abs_diff(recorded.0) < HOUR_MS, "{dead_letter}");
    }
}

async fn check_schema(broker: &Api) {
    for (version, data, cause) in [("v1", "a", "retired"), ("v2", "long", "at most 3")] {
        let batch = json!([{
            "specversion": "1.0", "id": data, "source": "test", "type": "invoice", "data": data,
            "dataschema": format!("urn:invoice:{version}"),
        }]);
        let request = broker.to_topic("tasks").header("content-type", "application/cloudevents-batch+json");
        Reply::to(request.body(batch.to_string())).await.is_problem(422, cause);
    }
    broker.publish("tasks", [("abc", json!({"type": "invoice"}))]).await;
}

/// Sends a Kafka producer's batch as a listener does, and gives its offset. A repeat is not stored again.
async fn produce(broker: &Api, sequence: u32) -> u64 {
    let attributes = AttributesBuilder::default().with("datacontenttype", "application/json").fill_in();
    let message = Message::new(attributes, format!(r#""k{sequence}""#)).unwrap();
    let append = async || -> Result<_, Box<dyn Error>> {
        let mut leader = BrokerClient::connect(leader_url(broker, "produced").await?).await?;
        let name = LookupRequest { name: "produced".into(), ..Default::default() };
        let view = leader.lookup_topic(name).await?.into_inner();
        let Batch { attributes, data } = Batch::from_iter([&message]);
        let request = AppendRequest {
            topic: view.id,
            epoch: view.routes.unwrap().epoch,
            producer: vec![1; 16].into(),
            sequence: sequence.into(),
            records: RecordSet::first(1).0.into(),
            attributes,
            data,
            ..Default::default()
        };
        Ok(leader.append(request).await?.into_inner().first_offset.ok_or("it was turned away")?)
    };
    eventually("the batch is confirmed", append, Result::is_ok).await.unwrap()
}

/// What a Kafka group commits in `round`.
fn offset(round: u32) -> Committed {
    Committed { partition: 0, offset: Some(round.into()), metadata: format!("round {round}") }
}

fn group_name(id: &str) -> GroupName {
    GroupName { namespace: "default".into(), id: id.into() }
}

async fn commit(broker: &Api, id: &str, round: u32) -> Result<(), Box<dyn Error>> {
    let (mut leader, topic) = connect_to_leader(broker).await?;
    let request = CommitOffsetsRequest {
        group: Some(group_name(id)),
        topic,
        offsets: vec![offset(round)],
        ..Default::default()
    };
    assert!(!leader.commit_offsets(request).await?.into_inner().is_fenced);
    Ok(())
}

async fn fetch(broker: &Api, id: &str) -> Result<Vec<Committed>, Box<dyn Error>> {
    let (mut leader, topic) = connect_to_leader(broker).await?;
    let request = FetchOffsetsRequest { group: Some(group_name(id)), topic, partitions: vec![0] };
    Ok(leader.fetch_offsets(request).await?.into_inner().offsets)
}

/// The service that a Kafka listener calls, at the leader of the one partition of `clicks`, and that topic's id.
async fn connect_to_leader(broker: &Api) -> Result<(KafkaClient<Channel>, u64), Box<dyn Error>> {
    let mut leader = KafkaClient::connect(leader_url(broker, "clicks").await?).await?;
    let request =
        FindTopicsRequest { namespace: "default".into(), names: vec![KAFKA_TOPIC.into()], all: false };
    let topics = leader.find_topics(request).await?.into_inner().topics;
    Ok((leader, topics[0].id))
}

async fn leader_url(broker: &Api, topic: &str) -> Result<String, Box<dyn Error>> {
    let status = broker.topic(topic).await;
    let address = status["partitions"][0]["leader"].as_str().ok_or("the partition has no leader")?;
    Ok(format!("http://{address}"))
}
