//! Sidecars and commands of one release, with brokers of the other.

use millrace_tests::{
    Api, Handler,
    Release::{self, Previous, This},
    Request, eventually,
    manifest::{pair, subscription},
};

use crate::{previous_cluster, restart_as};

/// Declares, publishes, consumes and looks with the command line, and publishes and pulls through `sidecar`.
async fn use_everything(release: Release, broker: &Api, sidecar: &Api, round: &str) {
    let cli = async |arguments: &str, input: &str| broker.cli_of(release, arguments, input).await.ok();
    cli("apply -f -", &subscription(round, "t", "start: Latest")).await;
    cli("publish t --key k --lines -", &format!("{round}-1\n")).await;
    sidecar.publish("t", [(format!("{round}-2"), serde_json::json!({"partitionkey": "k"}))]).await;
    assert!(cli(&format!("consume {round} --count 1"), "").await.contains(&format!("{round}-1")));
    assert_eq!(sidecar.drain(round, 1).await, [format!("{round}-2")]);
    assert!(cli("read t", "").await.contains(&format!("{round}-2")));
    assert!(cli("status", "").await.contains(round));
    assert!(cli("nodes", "").await.contains(&broker.address.to_string()));
    cli(&format!("delete subscription {round} --purge"), "").await;
}

#[tokio::test]
async fn sidecars_and_commands_of_both_releases_work_before_and_after_finalizing() {
    let handler = Handler::acking().await;
    let mut cluster = previous_cluster(&(pair("", "") + &handler.group(""))).await;
    let (_old, old_sidecar) = cluster[0].sidecar_of(Previous, &["--group", "g"]).await;
    let (_new, new_sidecar) = cluster[0].sidecar_of(This, &[]).await;

    use_everything(This, &cluster[0], &new_sidecar, "ahead").await;
    restart_as(&mut cluster, 0, This).await;
    use_everything(Previous, &cluster[0], &old_sidecar, "mixed").await;
    for node in [1, 2] {
        restart_as(&mut cluster, node, This).await;
    }
    use_everything(Previous, &cluster[1], &old_sidecar, "upgraded").await;
    cluster[0].cli("finalize", "").await.ok();
    use_everything(Previous, &cluster[2], &old_sidecar, "finalized").await;

    let text = |request: &Request| String::from_utf8_lossy(&request.body).into_owned();
    let pushed = async || handler.requests().iter().map(text).collect::<Vec<_>>();
    let mut pushed =
        eventually("the old sidecar has pushed all", pushed, |all| all.concat().contains("finalized-2"))
            .await;
    pushed.dedup();
    let expected =
        ["ahead", "mixed", "upgraded", "finalized"].map(|round| [1, 2].map(|n| format!("{round}-{n}")));
    assert_eq!(pushed.iter().map(|body| body.trim_matches('"')).collect::<Vec<_>>(), expected.concat());
}
