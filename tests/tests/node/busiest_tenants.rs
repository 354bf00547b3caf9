//! The tenants that a subscription's status names.

use millrace_tests::{Broker, eventually, manifest::pair};
use serde_json::{Value, json};

const PARTITIONS: u64 = 16;

#[tokio::test]
async fn the_largest_tenant_is_first_though_it_is_in_no_partitions_top_ten() {
    let broker = Broker::start(&pair(&format!("partitions: {PARTITIONS}"), "")).await;
    // Three messages for each of many tenants, all three in one partition.
    let narrow =
        |number: u64| (number, json!({"tenant": format!("narrow-{}", number / 3), "partitionkey": "k"}));
    let narrow = broker.publish("t", (0..3 * 1200).map(narrow)).await;
    // Without a key, messages go to the partitions in turn.
    let wide =
        broker.publish("t", (0..2 * PARTITIONS).map(|number| (number, json!({"tenant": "wide"})))).await;
    for partition in 0..PARTITIONS {
        let count =
            |all: &Value| all.as_array().unwrap().iter().filter(|at| at["partition"] == partition).count();
        assert!(count(&narrow) >= 3 * 10 && count(&wide) == 2, "partition {partition}");
    }

    let tenants = async || broker.subscription("s").await["tenants"].take();
    let first = json!({"tenant": "wide", "backlog": 2 * PARTITIONS});
    let tenants = eventually("the wide tenant is first", tenants, |tenants| tenants[0] == first).await;
    assert_eq!(tenants.as_array().unwrap().len(), 10);
    assert_eq!(tenants[9]["backlog"], 3);
}
