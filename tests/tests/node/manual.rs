//! What the manual shows works.

use std::fs;

use millrace_tests::{Broker, manual, repository, run, shop, skip};
use tokio::process::Command;

#[tokio::test]
async fn each_pages_manifests_apply_on_top_of_the_shop() {
    let mut blocks = manual::blocks();
    blocks.retain(|block| {
        ["Topic", "Subscription", "ConsumerGroup", "Schema"]
            .iter()
            .any(|kind| block.yaml.contains(&format!("kind: {kind}")))
    });
    for page in blocks.chunk_by(|a, b| a.page == b.page) {
        let broker =
            Broker::start_with(&fs::read_to_string(shop("topology.yaml")).unwrap(), &["-n", "shop"]).await;
        for block in page {
            let applied = broker.cli("apply -n shop -f -", &block.yaml).await;
            assert!(applied.success, "{}: {}", block.page, applied.stderr);
        }
    }
}

#[tokio::test]
async fn the_chart_takes_the_values() {
    if Command::new("helm").arg("version").output().await.is_err() {
        return skip("helm is not installed: run `make test`");
    }
    for block in manual::blocks().iter().filter(|block| block.is_values()) {
        let mut helm = Command::new("helm");
        helm.args(["template", "millrace", "charts/millrace", "-f", "-"]).current_dir(repository());
        let rendered = run(&mut helm, &block.yaml).await;
        assert!(rendered.success, "{}: {}", block.page, rendered.stderr);
    }
}
