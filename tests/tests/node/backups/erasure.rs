//! Erasure keys and encryption.

use std::os::unix::fs::MetadataExt;

use millrace_tests::{Api, BackupFolder, Broker, Reply, manifest::pair};
use serde_json::{Value, json};

use super::id;

const ERASURE: &str = "erasure: {subjectAttribute: partitionkey}";

/// The data of each message, or null where it is erased.
async fn data(broker: &Api, topic: &str) -> Value {
    let page = broker.read(topic, "").await;
    page["messages"].as_array().unwrap().iter().map(|message| message["event"]["data"].clone()).collect()
}

async fn restored(folder: &BackupFolder, backup: &Value) -> Value {
    let broker = Broker::start("").await;
    folder.restore(&broker, &format!("--backup {}", id(backup))).await.ok();
    data(&broker, "t").await
}

#[tokio::test]
async fn after_a_forget_and_the_next_backup_no_backup_gives_the_data_back() {
    let (old, folder) = (Broker::start(&pair(ERASURE, "")).await, BackupFolder::default());
    old.publish_keyed("t", "a1 b1 c1").await;
    let first = folder.create(&old, "").await;
    old.cli("forget t a", "").await.ok();
    assert_eq!(restored(&folder, &first).await, json!(["a1", "b1", "c1"]));
    // The subject's new key must not pass for the old one.
    old.publish_keyed("t", "a2").await;
    let second = folder.create(&old, "").await;
    assert_eq!(restored(&folder, &first).await, json!([null, "b1", "c1"]));

    // It also reaches the backups of the cluster that this one was restored from.
    let new = Broker::start("").await;
    folder.restore(&new, "").await.ok();
    new.cli("forget t b", "").await.ok();
    folder.create(&new, "").await;
    assert_eq!(restored(&folder, &second).await, json!([null, null, "c1", "a2"]));
}

#[tokio::test]
async fn a_forget_reaches_the_backups_of_a_topic_that_is_left_out_or_purged() {
    let manifests = pair(ERASURE, "") + &millrace_tests::manifest::topic("other", "");
    let (broker, folder) = (Broker::start(&manifests).await, BackupFolder::default());
    broker.publish_keyed("t", "a1 b1 c1").await;
    let first = folder.create(&broker, "").await;
    broker.cli("forget t a", "").await.ok();
    folder.create(&broker, "--topic default/other").await;
    assert_eq!(restored(&folder, &first).await, json!([null, "b1", "c1"]));

    broker.cli("forget t b", "").await.ok();
    for resource in ["subscription s", "topic t"] {
        broker.cli(&format!("delete {resource} --purge"), "").await.ok();
    }
    folder.create(&broker, "").await;
    assert_eq!(restored(&folder, &first).await, json!([null, null, "c1"]));
}

#[tokio::test]
async fn a_delayed_message_and_a_dead_letter_are_restored_with_their_keys_or_erased() {
    let (old, folder) = (Broker::start(&pair(ERASURE, "")).await, BackupFolder::default());
    old.publish_keyed("t", "a1").await;
    old.settle("s", "reject", &old.take("s", 1).await).await;
    for subject in ["a", "b"] {
        let later = old.post("/v1/topics/t/messages?delay=1h").header("ce-partitionkey", subject);
        Reply::to(later.json("reminder")).await.json(201);
    }
    let backup = folder.create(&old, "").await;
    old.cli("forget t b", "").await.ok();
    folder.create(&old, "").await;

    let new = Broker::start("").await;
    folder.restore(&new, &format!("--backup {}", id(&backup))).await.ok();
    let delayed = new.get("/v1/topics/t/delayed").await.json(200)["messages"].take();
    assert_eq!(
        [&delayed[0]["event"]["data"], &delayed[1]["event"]["data"]],
        [&json!("reminder"), &Value::Null]
    );
    assert_eq!(new.ask("s", "dead-letters").await["messages"][0]["event"]["data"], "a1");
}

#[tokio::test]
async fn keys_outlive_their_topics_purge_until_its_last_backup_is_pruned() {
    let (broker, folder) = (Broker::start(&pair(ERASURE, "")).await, BackupFolder::default());
    broker.publish_keyed("t", "a1").await;
    let backup = folder.create(&broker, "").await;
    broker.cli(&folder.expand("backup create --to @/other --keys-to @/keys"), "").await.ok();
    broker.cli("delete topic t --purge", "").await.ok();
    folder.create(&broker, "").await;
    assert_eq!(restored(&folder, &backup).await, json!(["a1"]));

    folder.run("prune --keep 0s").await.ok();
    assert!(!folder.files("/keys/").is_empty(), "the other place still needs them");
    broker.cli(&folder.expand("backup create --to @/other --keep 0s"), "").await.ok();
    assert_eq!(folder.files("/keys/"), [] as [std::path::PathBuf; 0]);
}

#[tokio::test]
async fn keys_are_left_out_only_on_purpose() {
    let (broker, folder) = (Broker::start(&pair(ERASURE, "")).await, BackupFolder::default());
    let run = async |arguments| broker.cli(&folder.expand(arguments), "").await;
    broker.publish_keyed("t", "a1").await;
    run("backup create --to @/backups").await.fails_with("--keys-to");
    folder.create(&broker, "").await;
    run("restore --from @/backups --topic default/t --as u").await.fails_with("--keys-from");
    run("restore --from @/backups --keys-from @/wrong --topic default/t --as u")
        .await
        .fails_with("which went to file://");
    assert!(
        run("restore --from @/backups --without-keys --topic default/t --as u")
            .await
            .stderr
            .contains("count as erased")
    );
    assert_eq!(data(&broker, "u").await, json!([null]));

    // The copy never had the keys, so it has not forgotten them.
    broker.cli("delete topic t --purge", "").await.ok();
    folder.create(&broker, "").await;
    folder.restore(&broker, "--topic default/t").await.ok();
    assert_eq!(data(&broker, "t").await, json!(["a1"]));
}

#[tokio::test]
async fn a_backup_warns_of_earlier_keys_that_it_does_not_reach() {
    let (broker, folder) = (Broker::start(&pair(ERASURE, "")).await, BackupFolder::default());
    let warns = async |keys: &str| {
        let output = broker.cli(&folder.expand(&format!("backup create --to @/backups {keys}")), "").await;
        assert!(output.success, "{}", output.stderr);
        output.stderr.contains(&folder.expand("earlier backups have erasure keys in @/keys,"))
    };
    broker.publish_keyed("t", "a1").await;
    assert!(!warns("--keys-to @/keys").await);
    assert!(warns("--without-keys").await);
    assert!(warns("--keys-to @/kyes").await);
    assert!(!warns("--keys-to @/keys").await);
}

#[tokio::test]
async fn keys_lie_apart_from_the_backups_and_new_folders_are_private() {
    let (broker, folder) = (Broker::start(&pair(ERASURE, "")).await, BackupFolder::default());
    let nested = folder.expand("backup create --to @/backups --keys-to @/backups/keys");
    broker.cli(&nested, "").await.fails_with("a place of their own");
    folder.create(&broker, "").await;
    for name in ["backups", "keys"] {
        assert_eq!(folder.path().join(name).metadata().unwrap().mode() & 0o777, 0o700, "{name}");
    }
}

#[tokio::test]
async fn an_encrypted_backup_shows_nothing_and_needs_its_key() {
    let (broker, folder) = (Broker::start(&pair("", "")).await, BackupFolder::default());
    let key = |name: &str, secret: &str| {
        std::fs::write(folder.path().join(name), secret).unwrap();
        format!("--encryption-key-file {}", folder.path().join(name).display())
    };
    let (right, wrong) =
        (key("right", "correct horse battery staple\n"), key("wrong", "another horse battery staple"));
    let secret = format!("{:032x}", fastrand::u128(..));
    broker.publish("t", [(&secret, json!({}))]).await;
    folder.create(&broker, &right).await;
    for file in folder.files("/backups/") {
        let bytes = std::fs::read(file).unwrap();
        // Not even a Zstandard frame.
        assert!(!bytes.windows(4).any(|window| window == [0x28, 0xb5, 0x2f, 0xfd]));
    }
    folder.run("list").await.fails_with("is encrypted: give its key");
    folder.run(&format!("prune {wrong}")).await.fails_with("another key");
    broker.cli(&folder.expand("backup create --to @/backups"), "").await.fails_with("another URL");
    folder.run(&format!("verify {right}")).await.ok();
    folder.restore(&broker, &format!("--topic default/t --as u {right}")).await.ok();
    assert_eq!(data(&broker, "u").await, json!([secret]));
}
