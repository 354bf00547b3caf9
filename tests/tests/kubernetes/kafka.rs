//! Kafka's protocol, at a pod's sidecar and at the brokers' Service.

use millrace_tests::{
    Kubernetes, Process, eventually,
    manifest::{group, subscription, topic},
    run,
    storefront::RESTRICTED_APP,
};

use crate::{scaling::await_replicas, workers::millrace};

/// Needs IPv4, without which librdkafka does not connect to 127.0.0.1.
pub async fn a_classic_group_is_scaled_from_zero_by_its_commits_and_back(kube: &Kubernetes) {
    if !kube.is_sandbox() {
        return eprintln!("leaving out a classic Kafka group, whose image only the sandbox has");
    }
    // A line is as long as a page of the pipe, so kcat reads about ten messages a second.
    let consume = "kcat -u -b 127.0.0.1:9092 -G legacy legacy | while read -r line; do sleep 0.1; done";
    let image = kube.kcat_image().await;
    let app = format!("name: app, image: '{image}', command: [sh, -c, '{consume}']{RESTRICTED_APP}");
    let workers = format!(
        "scaling: {{minReplicas: 0, maxReplicas: 9, drainWithin: 5s, scaleDownAfter: 2s}}, \
         template: {{metadata: {{annotations: {{millrace.dev/kafka: 'true'}}}}, \
         spec: {{terminationGracePeriodSeconds: 1, containers: [{{{app}}}]}}}}"
    );
    let manifests = topic("legacy", "partitions: 2, deletionPolicy: Delete")
        + &subscription("legacy", "legacy", "delivery: Partitioned")
        + &group("legacy", "legacy", &workers);
    kube.apply(&manifests).await.ok();
    kube.await_condition("-n shop mgroup/legacy", "Ready", "InForce").await;
    await_replicas(kube, "legacy", 0).await;

    millrace(kube, "publish legacy --lines - --type t", &("x".repeat(4095) + "\n").repeat(4000)).await;
    await_replicas(kube, "legacy", 2).await;
    let is_by_commits = |group: &serde_json::Value| {
        let step = group["status"]["lastScaling"].as_str().unwrap_or_default();
        step.starts_with("from 1 to 2") && step.contains("committed a second")
    };
    kube.await_object("-n shop mgroup/legacy", "says why it grew", is_by_commits).await;

    millrace(kube, "seek legacy latest", "").await;
    await_replicas(kube, "legacy", 0).await;
    kube.kubectl("delete -n shop mgroup/legacy msub/legacy mtopic/legacy", "").await.ok();
}

pub async fn an_annotated_pods_sidecar_answers_on_loopback(kube: &Kubernetes) {
    let image = kube.image("millrace").await;
    let pod = |value: &str| {
        let metadata = format!(
            "name: kafka, labels: {{millrace.dev/inject: 'true'}}, annotations: {{millrace.dev/kafka: '{value}'}}"
        );
        let app = format!("name: app, image: '{image}', command: [sleep, '600']{RESTRICTED_APP}");
        let spec = format!("terminationGracePeriodSeconds: 1, containers: [{{{app}}}]");
        format!("{{apiVersion: v1, kind: Pod, metadata: {{{metadata}}}, spec: {{{spec}}}}}")
    };
    kube.apply(&pod("yes")).await.fails_with("millrace.dev/kafka: write");
    kube.apply(&pod("true")).await.ok();
    kube.kubectl("wait -n shop pod/kafka --for condition=Ready --timeout 2m", "").await.ok();
    let cluster = metadata(kube, "-n shop pod/kafka :9092", &[]).await;
    assert!(cluster.contains("at 127.0.0.1:9092") && cluster.contains("topic \"shipped\""), "{cluster}");
    kube.kubectl("delete -n shop pod/kafka --wait=false", "").await.ok();
}

/// Needs the chart's `kafka.enabled`.
pub async fn the_brokers_answer_over_tls_at_their_service(kube: &Kubernetes) {
    // A port-forward looks the port up in the Service, but does not use its endpoints.
    let slices = "-n millrace-system endpointslices -l kubernetes.io/service-name=millrace";
    kube.await_object(slices, "have a ready broker on port 9093", |found| {
        found["items"].as_array().into_iter().flatten().any(|slice| {
            slice["endpoints"][0]["conditions"]["ready"] == true
                && slice["ports"].as_array().into_iter().flatten().any(|port| port["port"] == 9093)
        })
    })
    .await;

    let (folder, authority) =
        (tempfile::tempdir().unwrap(), kube.get("-n millrace-system configmap/millrace-ca").await);
    let file = folder.path().join("ca.crt");
    std::fs::write(&file, authority["data"]["ca.crt"].as_str().unwrap()).unwrap();
    let token = kube.kubectl("create token -n shop default --audience millrace", "").await.ok();
    let (authority, password) =
        (format!("ssl.ca.location={}", file.display()), format!("sasl.password={}", token.trim()));
    // The certificate does not name the forward's address.
    let settings = [
        "security.protocol=SASL_SSL",
        "sasl.mechanism=PLAIN",
        "sasl.username=app",
        "ssl.endpoint.identification.algorithm=none",
        &password,
        &authority,
    ];
    let cluster = metadata(kube, "-n millrace-system service/millrace :9093", &settings).await;
    assert!(
        cluster.contains("at millrace.millrace-system.svc:9093") && cluster.contains("topic \"shipped\""),
        "{cluster}"
    );
}

/// What kcat lists through a port-forward. Both run where the cluster's other commands do.
async fn metadata(kube: &Kubernetes, target: &str, settings: &[&str]) -> String {
    let forward =
        Process::spawn_logging_anywhere(&mut kube.command(&format!("kubectl port-forward {target}")));
    let port = async || Some(forward.log().split_once("127.0.0.1:")?.1.split_once(' ')?.0.to_owned());
    let port = eventually("the port is forwarded", port, Option::is_some).await.unwrap();
    // kcat uses only a family of addresses that the machine has beyond loopback.
    let mut kcat = kube.command(&format!("kcat -L -m 20 -b 127.0.0.1:{port},[::1]:{port}"));
    run(kcat.args(settings.iter().flat_map(|setting| ["-X", setting])), "").await.ok()
}
