//! A lone broker whose write-ahead log is not as it left it.

use std::fs;

use millrace_tests::{Broker, manifest::topic, millrace, run, wal};

async fn killed_with_100_messages() -> Broker {
    let mut broker = Broker::start(&topic("t", "")).await;
    for _ in 0..10 {
        broker.fill("t", 10, 1024).await;
    }
    broker.process.kill().await;
    broker
}

#[tokio::test]
async fn a_lone_broker_says_what_its_log_has_lost_and_goes_on_only_when_told_to() {
    for deletes in [true, false] {
        let mut broker = killed_with_100_messages().await;
        let dir = broker.data_dir();
        if deletes {
            fs::remove_file(wal::newest(&dir)).unwrap()
        } else {
            wal::cut(&dir, 50_000)
        }
        for _ in 0..2 {
            let mut serve = millrace();
            serve.args(["serve", "--listen=127.0.0.1:0", "--data-dir"]).arg(&dir);
            run(&mut serve, "").await.fails_with("the write-ahead log lacks its last");
        }
        fs::remove_file(dir.join("SYNCED")).unwrap();
        broker.restart().await;
        assert!(broker.stored("t").await.0 < 100);
    }
}

#[tokio::test]
async fn a_torn_record_that_was_never_confirmed_keeps_no_broker_from_starting() {
    let mut broker = killed_with_100_messages().await;
    wal::tear(&broker.data_dir());
    broker.restart().await;
    assert_eq!(broker.stored("t").await.0, 100);
    assert!(broker.process.log().contains("a damaged record that was never confirmed"));
}
