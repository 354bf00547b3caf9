//! The running example.

use std::{fs, net::TcpListener};

use millrace_tests::{Broker, Process, binaries, eventually, run, shop};
use tokio::process::Command;

#[tokio::test]
async fn the_demo_upgrades_a_customer_and_loses_nothing() {
    let report = run(Command::new(shop("demo")).arg(binaries()), "").await.ok();
    let figure =
        |label| report.lines().rev().find_map(|line| line.strip_prefix(label)).unwrap().trim().to_owned();
    assert_eq!(["events confirmed", "lost", "out of order"].map(figure), ["3760", "0", "0"]);
    assert!(
        figure("shipping-gold").parse::<u32>().unwrap() > 0 && figure("globex").contains(" ms"),
        "{report}"
    );
}

#[tokio::test]
async fn only_the_customers_who_did_not_pay_are_reminded() {
    let (address, read) = (TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(), |file| {
        fs::read_to_string(shop(file)).unwrap()
    });
    let manifests =
        read("topology.yaml") + "---\n" + &read("mail.yaml").replace("8080", &address.port().to_string());
    let broker = Broker::start_with(&manifests, &["--group=mail"]).await;
    let app = |arguments: &[&str]| {
        let mut command = Command::new(binaries().join("shop"));
        command.args(arguments).args(["--server", &broker.url]);
        command
    };
    let worker = Process::spawn_logging_anywhere(&mut app(&["worker", "--listen", &address.to_string()]));
    run(&mut app(&["orders", "--orders", "9", "--remind-after", "1h"]), "").await.ok();
    assert_eq!(broker.topic("reminders").await["delayed"], 3);
    run(&mut app(&["orders", "--orders", "2", "--remind-after", "100ms"]), "").await.ok();
    eventually("the reminder is sent", async || worker.log(), |log| log.contains("order.unpaid")).await;
}
