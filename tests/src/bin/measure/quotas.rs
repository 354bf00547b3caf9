//! A namespace that sends ten times its quota and opens all the connections it can, beside one that does not.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use millrace_api::proto::admin::{NamespaceQuota, PoolConfig};
use millrace_client::{Client, ConnectOptions};
use millrace_tests::{Cluster, Trust, manifest::topic, millrace, run};
use tokio::{io::AsyncWriteExt, net::TcpStream, task::JoinSet};

const QUOTA: u64 = 1 << 20;
const EVENT_BYTES: usize = 4096;
const EVENTS: usize = 8;
const SECONDS: u64 = 20;
/// More than a broker with 256 MiB takes.
const CONNECTIONS: usize = 1100;

pub async fn quotas() {
    let trust = Trust::default();
    let arguments = trust.broker() + " --memory=256Mi";
    let cluster = Cluster::plain(&[arguments.as_str(); 3], "").await;
    let (server, administrator) = (format!("https://{}", cluster[0].address), trust.administrator());
    for namespace in ["noisy", "quiet"] {
        let line = format!("apply -f - -n {namespace} --server={server} {administrator}");
        run(millrace().args(line.split(' ')), topic("t", "partitions: 3")).await.ok();
    }
    let mut options = ConnectOptions::default();
    (options.ca_file, options.certificate_files) =
        (Some(trust.file("ca.crt")), Some(["tls.crt", "tls.key"].map(|name| trust.file(name))));
    let quota =
        NamespaceQuota { namespace: "noisy".into(), bytes_per_second: Some(QUOTA), ..Default::default() };
    let config = PoolConfig { size: 3, namespace_quotas: vec![quota], ..Default::default() };
    Client::connect_with(&server, &options).unwrap().declare_pool("default", Some(config)).await.unwrap();

    let urls: Vec<_> =
        cluster.nodes.iter().map(|node| format!("{}/v1/topics/t/messages", node.url)).collect();
    let [noisy, quiet] = ["noisy:app", "quiet:app"].map(|account| trust.token(account));
    let alone = send(&urls, &quiet, ("text/plain", "x".into()), 100).await;
    alone.print("the quiet namespace, alone");

    let event = format!(
        r#"{{"specversion":"1.0","id":"1","source":"s","type":"t","data":"{}"}}"#,
        "x".repeat(EVENT_BYTES)
    );
    let batch = ("application/cloudevents-batch+json", format!("[{}]", vec![event; EVENTS].join(",")));
    let per_second = 10 * QUOTA / (EVENTS * EVENT_BYTES) as u64;
    let hoard = async {
        // Its senders get their connections first.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let mut open = Vec::new();
        for node in cluster.nodes.iter().cycle().take(3 * CONNECTIONS) {
            let mut stream = TcpStream::connect(node.address).await.unwrap();
            let request = format!(
                "GET /v1/topics/t/schemas HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {noisy}\r\n\r\n"
            );
            stream.write_all(request.as_bytes()).await.unwrap();
            open.push(stream);
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        open
    };
    let (flood, beside, _open) = tokio::join!(
        send(&urls, &noisy, batch, per_second),
        send(&urls, &quiet, ("text/plain", "x".into()), 100),
        hoard
    );
    beside.print("the quiet namespace, beside the flood");
    flood.print("the flood");
    let admitted = flood.statuses.get(&201).unwrap_or(&0) * (EVENTS * EVENT_BYTES) as u64;
    println!(
        "admitted: {:.3} times the quota, with its first second's worth",
        admitted as f64 / (QUOTA * SECONDS) as f64
    );
}

struct Answers {
    /// 0 stands for none.
    statuses: BTreeMap<u16, u64>,
    times: Vec<Duration>,
}

/// Sends to the brokers in turn, at a fixed rate, whatever they answer.
async fn send(
    urls: &[String],
    token: &str,
    (content_type, body): (&str, String),
    per_second: u64,
) -> Answers {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let (mut pace, mut requests) =
        (tokio::time::interval(Duration::from_secs(1) / per_second as u32), JoinSet::new());
    for url in urls.iter().cycle().take((per_second * SECONDS) as usize) {
        pace.tick().await;
        let request =
            http.post(url).bearer_auth(token).header("content-type", content_type).body(body.clone());
        requests.spawn(async move {
            let start = Instant::now();
            let Ok(response) = request.send().await else { return (0, start.elapsed()) };
            let status = response.status().as_u16();
            (response.bytes().await.map_or(0, |_| status), start.elapsed())
        });
    }
    let mut answers = Answers { statuses: BTreeMap::new(), times: Vec::new() };
    for (status, time) in requests.join_all().await {
        *answers.statuses.entry(status).or_default() += 1;
        answers.times.push(time);
    }
    answers.times.sort();
    answers
}

impl Answers {
    fn print(&self, who: &str) {
        let [median, p99] = [50, 99].map(|percent| self.times[self.times.len() * percent / 100]);
        println!("{who}: p50 {median:.1?}, p99 {p99:.1?}, by status {:?}", self.statuses);
    }
}
