//! Teams that share the installation.

use millrace_tests::{
    Kubernetes, assert_monitoring_names_only_these, binaries, eventually,
    manifest::{group, resource, topic},
    run,
};

use crate::workers::{STEP, millrace, template};

pub async fn a_subscription_across_namespaces_needs_a_grant(kube: &Kubernetes) {
    let grant =
        async |list| kube.apply(&topic("ledger", &format!("access: {{subscribers: [{list}]}}"))).await.ok();
    grant("").await;
    kube.restricted_namespace("finance").await;
    let manifests = resource("Subscription", "books", "topicRef: {name: ledger, namespace: shop}")
        + &group("books", "books", &template(kube, "--packing-ms=1").await);
    kube.kubectl("apply -n finance -f -", &manifests).await.ok();
    let why = kube.await_condition("-n finance msub/books", "Stalled", "NotGranted").await;
    assert!(why.contains("access.subscribers"), "{why}");

    grant("{namespace: finance, serviceAccount: default}").await;
    kube.await_condition("-n finance mgroup/books", "Ready", "InForce").await;
    millrace(kube, "publish ledger - --type order.placed", STEP).await;
    let handled = async || kube.kubectl("logs -n finance deployment/books -c app", "").await.stdout;
    eventually("its worker has had the message", handled, |log| log.contains("acme")).await;
    let publish = "exec -n finance deployment/books -c millrace -- millrace -n shop publish ledger x";
    kube.kubectl(publish, "").await.fails_with("finance/default is not in the access.publishers");

    grant("").await;
    kube.await_condition("-n finance msub/books", "Stalled", "NotGranted").await;
    assert!(
        kube.await_condition("-n finance mgroup/books", "Stalled", "NotGranted")
            .await
            .contains("have its owner add it")
    );
    kube.kubectl("delete namespace finance --wait=false", "").await.ok();
}

/// From outside, through the Service, as the manual shows it.
pub async fn brokers_answer_only_over_tls_and_to_a_token(kube: &Kubernetes) {
    let dir = tempfile::TempDir::new().unwrap();
    let write = |name: &str, text: &str| std::fs::write(dir.path().join(name), text).unwrap();
    write(
        "ca.crt",
        kube.get("-n millrace-system configmap/millrace-ca").await["data"]["ca.crt"].as_str().unwrap(),
    );
    write("token", &kube.kubectl("create token -n shop default --audience millrace", "").await.ok());
    write("for-kubernetes", &kube.kubectl("create token -n shop default", "").await.ok());
    let mut forward = kube.command("kubectl port-forward -n millrace-system service/millrace :7070");
    let forward = millrace_tests::Process::spawn_logging_anywhere(&mut forward);
    let port = async || Some(forward.log().split_once("127.0.0.1:")?.1.split_once(' ')?.0.to_owned());
    let port = eventually("the port is forwarded", port, Option::is_some).await.unwrap();
    let status = async |flags: &str| {
        let line = format!(
            "{}/millrace status ledger --server=https://localhost:{port} {flags}",
            binaries().display()
        );
        run(&mut kube.command(&line.replace("-file=", &format!("-file={}/", dir.path().display()))), "").await
    };
    assert!(status("--ca-file=ca.crt --token-file=token").await.ok().contains("ledger"));
    status("--ca-file=ca.crt --token-file=for-kubernetes").await.fails_with("audience");
    status("--ca-file=ca.crt").await.fails_with("ServiceAccount token");

    let plain = "exec -n millrace-system deployment/millrace-operator -- millrace status --server=http://millrace.millrace-system.svc:7070";
    kube.kubectl(plain, "").await.fails_with("speaks TLS");
}

pub async fn the_operator_has_the_metrics_that_the_chart_names(kube: &Kubernetes) {
    let lease = kube.get("-n millrace-system lease/millrace-operator").await;
    let pod = lease["spec"]["holderIdentity"].as_str().unwrap();
    let page = kube
        .kubectl(&format!("get --raw /api/v1/namespaces/millrace-system/pods/{pod}:8080/proxy/metrics"), "")
        .await;
    assert_monitoring_names_only_these(&page.ok(), |name| name.starts_with("millrace_operator_"));
}
