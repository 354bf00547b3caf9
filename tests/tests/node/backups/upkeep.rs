//! Later backups, `verify` and `prune`.

use std::fs;

use millrace_tests::{
    BackupFolder, Broker,
    manifest::{pair, topic},
};

use super::{id, number, read};

#[tokio::test]
async fn a_later_backup_copies_only_what_is_new_and_a_prune_frees_only_what_is_not_needed() {
    let (broker, folder) =
        (Broker::start(&(topic("log", "") + &pair("type: Queue", ""))).await, BackupFolder::default());
    broker.fill("log", 3000, 10_000).await;
    broker.fill("t", 1000, 10_000).await;
    let first = folder.create(&broker, "").await;
    broker.fill("log", 30, 10_000).await;
    broker.discard("s", 1000).await;
    let second = folder.create(&broker, "").await;
    assert!(number(&second, "newBytes") < number(&first, "newBytes") / 10, "{first} {second}");

    assert_eq!(folder.run("prune -o json").await.json()["kept"], 2);
    let pruned = folder.run("prune --keep 0s -o json").await.json();
    assert!(pruned["removed"][0] == id(&first) && number(&pruned, "freedBytes") > 10_000_000, "{pruned}");
    assert!(folder.run("verify").await.ok().contains("1 backup whole"));
    folder.restore(&broker, "--topic default/log --as copy").await.ok();
    assert_eq!(broker.stored("copy").await, (3030, 30_300_000));
}

#[tokio::test]
async fn verify_names_each_damaged_or_missing_object_and_a_restore_serves_none() {
    let (broker, folder) =
        (Broker::start(&pair("erasure: {subjectAttribute: id}", "")).await, BackupFolder::default());
    broker.fill("t", 100, 10_000).await;
    let backup = folder.create(&broker, "").await;
    let new = Broker::start("").await;
    let first = |part: &str| folder.files(part).swap_remove(0);
    let manifest = first(&format!("/backups/{}", id(&backup)));
    for file in [first("/packs/"), first("/contents/"), manifest, first("/keys/")] {
        let (whole, name) = (fs::read(&file).unwrap(), file.file_name().unwrap().to_str().unwrap());
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for broken in [&flipped, &whole[..whole.len() / 2]] {
            fs::write(&file, broken).unwrap();
            let verified = folder.run("verify --keys-from @/keys").await;
            assert!(
                !verified.success && verified.stdout.contains(&format!("{name} is damaged")),
                "{verified:?}"
            );
            folder.restore(&new, "").await.fails_with(&format!("{name} is damaged"));
            assert_eq!(new.get("/v1/topics/t").await.status, 404);
        }
        fs::write(&file, whole).unwrap();
    }
    folder.restore(&new, "").await.ok();
    assert_eq!(new.stored("t").await, (100, 1_000_000));

    // The next backup copies again what has gone missing.
    fs::remove_file(first("/packs/")).unwrap();
    assert!(folder.run("verify").await.stdout.contains("is missing"));
    let mended = folder.create(&broker, "").await;
    folder.run(&format!("verify --backup {}", id(&mended))).await.ok();
}

#[tokio::test]
async fn two_clusters_share_a_place_without_harm() {
    let (manifests, folder) = (topic("t", ""), BackupFolder::default());
    let (one, other) = tokio::join!(Broker::start(&manifests), Broker::start(&manifests));
    tokio::join!(one.publish_keyed("t", "a1"), other.publish_keyed("t", "b1"));
    let (of_one, _) = tokio::join!(folder.create(&one, ""), folder.create(&other, ""));
    folder.create(&one, "").await;
    folder.create(&other, "--keep 0s").await;
    assert!(folder.run("verify").await.ok().contains("3 backups whole"));

    let new = Broker::start("").await;
    folder.restore(&new, "").await.fails_with("2 clusters");
    folder.restore(&new, &format!("--backup {}", id(&of_one))).await.ok();
    folder.restore(&other, "--topic default/t --as copy").await.ok();
    assert_eq!([read(&new, "t").await, read(&other, "copy").await], [["a1"], ["b1"]]);
}
