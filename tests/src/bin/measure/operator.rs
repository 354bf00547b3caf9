//! The autoscaler, and the operator under many resources.

use std::{
    fs,
    time::{Duration, Instant},
};

use millrace_tests::{
    Kubernetes, Process, eventually,
    manifest::{group, subscription, topic},
    repository,
};
use serde_json::Value;
use tokio::time::sleep;

const BROKER: &str = "exec -i -n millrace-system millrace-default-0 -- millrace -n shop";
/// Orders a second.
const USUAL: u32 = 5;

async fn install() -> Kubernetes {
    let kube = Kubernetes::start().await.expect("there can be a cluster");
    kube.install(&[]).await;
    kube.kubectl("create namespace shop", "").await.ok();
    kube.apply(&topic("orders", "partitions: 3")).await.ok();
    kube.await_condition("-n shop mtopic/orders", "Ready", "InForce").await;
    kube.await_condition("-n millrace-system mpool/default", "Ready", "InForce").await;
    kube
}

pub async fn autoscaling() {
    let kube = install().await;
    let app = format!(
        "{{name: app, image: '{}', command: [shop, worker, --packing-ms=500]}}",
        kube.image("shop").await
    );
    let workers = |period| {
        let scaling = format!(
            "scaling: {{minReplicas: 0, maxReplicas: 12, drainWithin: 10s, scaleDownAfter: {period}}}"
        );
        group(
            "g",
            "s",
            &format!(
                "handler: {{port: 8080, path: /events}}, {scaling}, template: {{spec: {{containers: [{app}]}}}}"
            ),
        )
    };
    kube.apply(&(subscription("s", "orders", "filter: {types: [order.placed]}") + &workers("1s"))).await.ok();
    kube.await_condition("-n shop mgroup/g", "Ready", "InForce").await;

    let mut watch = kube
        .command("kubectl get -n shop deployment/g --watch --no-headers -o custom-columns=R:.spec.replicas");
    let watch = Process::spawn_logging_anywhere(&mut watch);
    let replicas = || watch.log().lines().last().and_then(|line| line.trim().parse::<u64>().ok());
    let mut waits = Vec::new();
    for _ in 0..5 {
        kube.await_object("-n shop pods", "are gone", |pods| pods["items"] == Value::Array(Vec::new())).await;
        let step = r#"{"customer":"acme","order":"1","step":0}"#;
        let mut publish = kube.command(&format!("kubectl {BROKER} publish orders - --type order.placed"));
        millrace_tests::run(&mut publish, step).await.ok();
        let published = Instant::now();
        while replicas() != Some(1) {
            sleep(Duration::from_millis(10)).await;
        }
        waits.push(published.elapsed());
        eventually("it is back at zero", async || replicas(), |count| *count == Some(0)).await;
    }
    println!("from a publish's confirmation until the replicas are 1: {waits:.2?}");

    kube.apply(&workers("20s")).await.ok();

    let (image, start, mut samples) = (kube.image("shop").await, Instant::now(), Vec::new());
    let customer = |name: &str, rate: u32, seconds: u32| {
        let command = format!("[shop, orders, --orders={}, --per-second={}]", rate * seconds, 2 * rate);
        let spec = format!(
            "restartPolicy: Never, containers: [{{name: app, image: '{image}', command: {command}}}]"
        );
        format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{millrace.dev/inject: 'true'}}}}, spec: {{{spec}}}}}"
        )
    };
    let mut burst = Some(customer("burst", 19 * USUAL, 20));
    kube.apply(&customer("usual", USUAL, 90)).await.ok();
    while start.elapsed() < Duration::from_secs(125) {
        if let Some(burst) = burst.take_if(|_| start.elapsed() > Duration::from_secs(15)) {
            kube.apply(&burst).await.ok();
        }
        let backlog = kube.kubectl(&format!("{BROKER} status s -o json"), "").await.json()["subscriptions"]
            [0]["backlog"]
            .as_u64()
            .unwrap();
        samples.push((start.elapsed().as_secs_f64(), [backlog, replicas().unwrap()]));
        sleep(Duration::from_millis(700)).await;
    }
    samples.iter().step_by(3).for_each(|(time, [backlog, replicas])| {
        println!("{time:5.0} s: backlog {backlog:4}, replicas {replicas}")
    });
    fs::write(repository().join("docs/operations/autoscaling.svg"), plot(&samples)).unwrap();
}

/// Two panels over the same time.
fn plot(samples: &[(f64, [u64; 2])]) -> String {
    let end = samples.last().unwrap().0;
    let x = |time: f64| 50.0 + 570.0 * time / end;
    let panel = |(index, title): (usize, &str)| {
        let (most, base) = (
            samples.iter().map(|(_, values)| values[index]).max().unwrap().max(1),
            140.0 + 150.0 * index as f64,
        );
        let point = |(time, values): &(f64, [u64; 2])| {
            format!("{:.0},{:.0} ", x(*time), base - 110.0 * values[index] as f64 / most as f64)
        };
        format!(
            "<text x='50' y='{}' font-weight='bold'>{title}</text><text x='44' y='{}' text-anchor='end'>{most}</text>\
             <text x='44' y='{base}' text-anchor='end'>0</text><path d='M50 {base}H620' stroke='#999'/>\n\
             <polyline points='{}' fill='none' stroke='#0969da' stroke-width='2'/>\n",
            base - 120.0,
            base - 105.0,
            samples.iter().map(point).collect::<String>(),
        )
    };
    let tick = |second: u32| {
        format!("<text x='{:.0}' y='310' text-anchor='middle'>{second} s</text>", x(second.into()))
    };
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 320' font-family='sans-serif' font-size='12'>\n\
         <rect width='640' height='320' fill='white'/>\n{}{}\n</svg>\n",
        ["Backlog", "Replicas"].into_iter().enumerate().map(panel).collect::<String>(),
        (0..end as u32).step_by(20).map(tick).collect::<String>(),
    )
}

pub async fn resources() {
    let kube = install().await;
    let topics = (0..200).map(|number| topic(&format!("t{number}"), ""));
    let subscriptions =
        (0..500).map(|number| subscription(&format!("s{number}"), &format!("t{}", number % 200), ""));
    let start = Instant::now();
    kube.kubectl("create -n shop -f -", &topics.chain(subscriptions).collect::<String>()).await.ok();
    println!("created after {:.1?}", start.elapsed());
    let ready = async || {
        sleep(Duration::from_secs(1)).await;
        kube.kubectl("get -n shop mtopic,msub --no-headers", "").await.ok().matches(" True ").count()
    };
    millrace_tests::within(Duration::from_secs(300), "all are Ready", ready, |count| *count == 701).await;
    println!("all Ready after {:.1?}", start.elapsed());
    sleep(Duration::from_secs(20)).await;
    for pod in kube.pods("-n millrace-system -l app.kubernetes.io/component=operator").await {
        print!(
            "{pod}: {}",
            kube.kubectl(&format!("exec -n millrace-system {pod} -- grep VmHWM /proc/1/status"), "")
                .await
                .ok()
        );
    }
}
