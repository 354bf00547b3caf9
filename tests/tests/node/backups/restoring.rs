//! What a restore brings back, and where it refuses to.

use millrace_tests::{
    BackupFolder, Broker, Reply, eventually, field,
    manifest::{group, pair, schema, subscription, topic},
    texts,
};
use serde_json::json;

use super::{id, read};

#[tokio::test]
async fn positions_attempts_dead_letters_and_paused_tenants_come_back_and_leases_do_not() {
    let retry = "ackDeadline: 1d, retry: {backoff: 1ms, maxBackoff: 1ms}";
    let (old, folder) =
        (Broker::start(&(pair("type: Queue", retry) + &group("g", "s", ""))).await, BackupFolder::default());
    let mut held = Vec::new();
    for (word, verb) in [("a1", "ack"), ("b1", "reject"), ("c1", "nack")] {
        old.publish_keyed("t", word).await;
        old.settle("s", verb, &old.take("s", 1).await).await;
    }
    held.extend(old.take("s", 1).await);
    old.publish_keyed("t", "c2").await;
    old.cli("tenants pause s acme", "").await.ok();
    old.publish("t", [("p1", json!({"tenant": "acme"}))]).await;
    folder.create(&old, "").await;
    old.settle("s", "ack", &held).await;

    let new = Broker::start("").await;
    assert!(folder.restore(&new, "").await.ok().contains("topic default/t restored"));
    assert_eq!(new.subscription("s").await["inFlight"], 0);
    Reply::to(new.post("/v1/subscriptions/s/ack").json(&json!({"receipts": field(&held, "receipt")}))).await;
    let again = new.take("s", 1).await;
    assert_eq!(json!([texts(&again)[0], again[0]["attempt"], again[0]["offset"]]), json!(["c1", 2, 2]));
    new.settle("s", "ack", &again).await;
    assert_eq!(new.drain("s", 1).await, ["c2"]);
    new.assert_offers_nothing("s").await;
    new.call("s", "dead-letters/redrive", json!({"all": true})).await;
    assert_eq!(new.drain("s", 1).await, ["b1"]);
    new.cli("tenants resume s acme", "").await.ok();
    assert_eq!(new.drain("s", 1).await, ["p1"]);
    assert!(new.client().group("g").await.is_ok());
}

#[tokio::test]
async fn a_copy_beside_the_original_keeps_versions_deduplication_schemas_and_delays() {
    let text = "type: test, versions: [{name: v1, jsonSchema: {type: string}}]";
    let manifests =
        pair("entityStreams: true, partitions: 2, deduplicationWindow: 1h", "") + &schema("text", "t", text);
    let (broker, folder) = (Broker::start(&manifests).await, BackupFolder::default());
    broker.publish_keyed("t", "a1 a2").await;
    broker.drain("s", 1).await;
    Reply::to(broker.post("/v1/topics/t/messages?delay=1h").header("ce-partitionkey", "b").body("later"))
        .await
        .json(201);
    folder.create(&broker, "").await;
    broker.publish_keyed("t", "a3 a4").await;

    folder.restore(&broker, "").await.fails_with("never overwrites");
    folder.restore(&broker, "--topic default/t --as copy").await.ok();
    assert_eq!(broker.publish_keyed("copy", "a2").await[0]["duplicate"], true);
    assert_eq!(broker.publish_keyed("copy", "a9").await[0]["version"], 3);
    assert_eq!(broker.drain("copy-s", 2).await, ["a2", "a9"]);
    assert_eq!(broker.topic("copy").await["delayed"], 1);
    let number = broker.to_topic("copy").header("ce-type", "test").header("ce-partitionkey", "a").json(&7);
    assert_eq!(Reply::to(number).await.status, 422);
    assert_eq!(broker.drain("s", 3).await, ["a2", "a3", "a4"]);
}

#[tokio::test]
async fn a_key_that_had_moved_keeps_its_order_and_what_is_declared_wins() {
    let tier = "tiers: [{name: gold, tenants: [acme], partitionsPerTenant: 1}]";
    let (old, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    let order = |word| [(word, json!({"tenant": "acme", "partitionkey": "k"}))];
    old.publish("t", order("1")).await;
    old.apply(&topic("t", tier)).await;
    old.publish("t", order("2")).await;
    folder.create(&old, "").await;

    let declared = pair("partitions: 3", "ackDeadline: 1h") + &subscription("late", "t", "");
    let new = Broker::start(&declared).await;
    folder.restore(&new, "").await.ok();
    assert!(new.apply(&declared).await.lines().all(|line| line.ends_with("unchanged")));
    new.publish("t", order("3")).await;
    for subscription in ["s", "late"] {
        assert_eq!(new.drain(subscription, 3).await, ["1", "2", "3"]);
    }

    let contradicting = Broker::start(&topic("t", "type: Queue")).await;
    folder.restore(&contradicting, "").await.fails_with("type is fixed");
    contradicting.publish_keyed("t", "a1").await;
}

#[tokio::test]
async fn a_cursor_goes_on_unless_it_is_from_beyond_the_restored_end() {
    let (broker, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    let mut cursors = Vec::new();
    for word in ["a1", "a2", "a3"] {
        broker.publish_keyed("t", word).await;
        cursors.push(broker.read("t", "").await["cursor"].as_str().unwrap().to_owned());
        if word == "a2" {
            folder.create(&broker, "").await;
        }
    }
    broker.cli("delete topic t --purge", "").await.ok();
    folder.restore(&broker, "").await.ok();
    broker.publish_keyed("t", "b1 b2").await;

    let page = broker.read("t", &format!("from={}", cursors[0])).await;
    assert_eq!(texts(page["messages"].as_array().unwrap()), ["a2", "b1", "b2"]);
    broker
        .get(&format!("/v1/topics/t/messages?from={}", cursors[2]))
        .await
        .is_problem(410, "restored from a backup");
    broker.cli(&format!("seek s {}", cursors[2]), "").await.fails_with("restored from a backup");
    broker.cli(&format!("seek s {}", cursors[1]), "").await.ok();
    assert_eq!(broker.subscription("s").await["backlog"], 2);
}

#[tokio::test]
async fn the_time_in_a_backup_does_not_count_toward_max_age() {
    let (broker, folder) =
        (Broker::start(&pair("retention: {maxAge: 4s}", "")).await, BackupFolder::default());
    broker.publish_keyed("t", "a1").await;
    folder.create(&broker, "").await;
    broker.await_figure("s", "removed", 1).await;
    folder.restore(&broker, "--topic default/t --as copy").await.ok();
    let restored = std::time::Instant::now();
    eventually("it is removed", async || read(&broker, "copy").await, Vec::is_empty).await;
    assert!(restored.elapsed().as_secs() >= 2);
}

#[tokio::test]
async fn a_new_cluster_that_is_held_takes_nothing_until_its_restore_which_runs_once() {
    let (old, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    old.publish_keyed("t", "a1").await;
    let first = folder.create(&old, "").await;

    let manifests = pair("", "") + &topic("other", "");
    let mut new = Broker::start_with(&manifests, &["--restore-hold"]).await;
    new.restart().await;
    let impatient = new.client();
    impatient.set_patience(std::time::Duration::ZERO);
    assert!(
        impatient
            .topic("t")
            .read(&Default::default())
            .await
            .unwrap_err()
            .message
            .contains("waits for a restore")
    );
    new.cli(&folder.expand("backup create --to @/backups"), "").await.fails_with("waits for a restore");
    let early = tokio::spawn(Reply::to(new.to_topic("t").json("early")));
    folder.restore(&new, "--once move").await.ok();
    assert_eq!(early.await.unwrap().json(201)["offset"], 1);
    new.publish_keyed("other", "a1").await;

    folder.create(&old, "").await;
    new.restart().await;
    assert!(
        folder
            .restore(&new, "--once move")
            .await
            .ok()
            .contains(&format!("already completed, from the backup {}", id(&first)))
    );
    assert_eq!(read(&new, "t").await.len(), 2);
}

#[tokio::test]
async fn the_hold_ends_with_its_flag_and_never_stops_a_cluster_that_is_in_use() {
    let mut broker = Broker::start_with(&topic("t", ""), &["--restore-hold"]).await;
    let flag = broker.arguments.pop().unwrap();
    broker.restart().await;
    broker.publish_keyed("t", "a1").await;
    broker.arguments.push(flag);
    broker.restart().await;
    assert_eq!(broker.publish_keyed("t", "a2").await[0]["offset"], 1);
}

#[tokio::test]
async fn a_mistyped_command_names_its_cause_and_changes_nothing() {
    let (broker, folder) = (Broker::start(&topic("t", "")).await, BackupFolder::default());
    folder.restore(&broker, "").await.fails_with("has no backups");
    folder.create(&broker, "").await;
    for (arguments, cause) in [
        ("backup create --to /var/backups", "file:///PATH"),
        ("backup create --to @/backups --keys-to @/backups", "a place of their own"),
        ("backup create --to @/backups --topic t", "NAMESPACE/NAME"),
        ("backup create --to @/backups --topic default/u", "does not exist"),
        ("backup create --to @/backups --encryption-key-file /nowhere", "/nowhere"),
        ("backup prune --from @/backups --keep 14", "not a duration"),
        ("backup verify --from @/nothing", "has no backups"),
        ("restore --from @/backups --backup yesterday", "no backup \"yesterday\""),
        ("restore --from @/backups --topic default/u", "has default/u"),
        ("restore --from @/backups --as u", "--topic"),
        ("restore --from @/backups --topic default/t --as u --as v", "a --topic of its own"),
        ("restore --from @/backups --topic default/t --as other/u", "same namespace"),
        ("restore --from @/backups --topic default/t --as u --topic default/t --as u", "one name"),
    ] {
        broker.cli(&folder.expand(arguments), "").await.fails_with(cause);
    }
    assert_eq!(folder.run("list -o json").await.json()["backups"].as_array().unwrap().len(), 1);
    assert!(broker.cli("restore --cancel", "").await.ok().contains("no restore"));
}
