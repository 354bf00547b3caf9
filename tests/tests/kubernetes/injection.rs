//! Pods that ask for the sidecar by a label.

use millrace_tests::{Kubernetes, manifest::topic, storefront::RESTRICTED_APP};

use crate::workers::millrace;

const LABEL: &str = "labels: {millrace.dev/inject: 'true'}";

async fn pod_spec(kube: &Kubernetes) -> String {
    let command = "[millrace, publish, injected, hello]";
    format!(
        "{{restartPolicy: Never, containers: [{{name: app, image: '{}', command: {command}{RESTRICTED_APP}}}]}}",
        kube.image("millrace").await
    )
}

async fn pod(kube: &Kubernetes, name: &str, metadata: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, {metadata}}}, spec: {}}}",
        pod_spec(kube).await
    )
}

pub async fn a_job_and_a_bare_pod_publish_through_their_sidecars_and_finish(kube: &Kubernetes) {
    kube.apply(&topic("injected", "")).await.ok();
    kube.await_condition("-n shop mtopic/injected", "Ready", "InForce").await;
    assert_eq!(millrace(kube, "apply -f -", &topic("injected", "")).await, "topic/injected unchanged\n");
    let template = format!("{{metadata: {{{LABEL}}}, spec: {}}}", pod_spec(kube).await);
    kube.apply(&format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: once}}, spec: {{template: {template}}}}}"
    ))
    .await
    .ok();
    kube.apply(&pod(kube, "bare", LABEL).await).await.ok();
    kube.await_object("-n shop job/once", "is complete", |job| job["status"]["succeeded"] == 1).await;
    kube.await_object("-n shop pod/bare", "has succeeded", |pod| pod["status"]["phase"] == "Succeeded").await;
    let sidecar = kube.get("-n shop pod/bare").await["spec"]["initContainers"][0].take();
    assert_eq!(sidecar["resources"]["limits"]["memory"], "300Mi");
    assert_eq!(millrace(kube, "read injected", "").await, "hello\nhello\n");
}

pub async fn a_pod_that_names_an_invalid_group_is_refused(kube: &Kubernetes) {
    let misspelt = format!("{LABEL}, annotations: {{millrace.dev/consumer-groups: 'a b'}}");
    kube.apply(&pod(kube, "misspelt", &misspelt).await).await.fails_with("not a valid name");
}

/// With the operator down.
pub async fn a_labelled_pod_is_refused_and_others_start(kube: &Kubernetes) {
    kube.apply(&pod(kube, "labelled", LABEL).await).await.fails_with("sidecar.millrace.dev");
    kube.apply(&pod(kube, "plain", "").await).await.ok();
    assert!(kube.get("-n shop pod/plain").await["spec"]["initContainers"].is_null());
}
