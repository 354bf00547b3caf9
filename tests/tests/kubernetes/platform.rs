//! What a platform team sets, and what its Kubernetes may differ in.

use millrace_tests::{
    Kubernetes, Trust, binaries, eventually,
    manifest::{resource, subscription, topic},
    run,
};

/// As OpenShift would assign it.
const USER: &str = "1000680000";
const SYSTEM: &str = "-n millrace-system";
const DEFAULT_POOL: &str = "-n millrace-system mpool/default";

/// For a cluster that assigns user ids, lets only one port through to webhooks, and is shared by teams.
pub const VALUES: [&str; 10] = [
    "assignedUserIds=true",
    "operator.securityContext.runAsUser=1000680000",
    "defaultPool.securityContext.runAsUser=1000680000",
    "defaultPool.securityContext.fsGroup=1000680000",
    "operator.webhookPort=10250",
    "operator.podAnnotations.team=platform",
    "rbac.connectGroups={staff}",
    "rbac.tenantLists={customers}",
    "defaultPool.namespaceQuotas[0].namespace=small",
    "defaultPool.namespaceQuotas[0].partitions=3",
];

/// A pool of one broker, under [`VALUES`].
pub fn pool(name: &str, spec: &str) -> String {
    resource(
        "BrokerPool",
        name,
        &format!("replicas: 1, securityContext: {{runAsUser: {USER}, fsGroup: {USER}}}, {spec}"),
    )
}

pub async fn everything_runs_as_the_assigned_user_and_in_its_nodes_zone(kube: &Kubernetes) {
    for pod in ["deployment/millrace-operator", "millrace-default-0"] {
        assert_eq!(kube.kubectl(&format!("exec {SYSTEM} {pod} -- id -u"), "").await.ok().trim(), USER);
    }
    let node = kube.get(&format!("{SYSTEM} pod/millrace-default-0")).await["spec"]["nodeName"].take();
    let zone = kube.get(&format!("node/{}", node.as_str().unwrap())).await["metadata"]["labels"]["topology.kubernetes.io/zone"].take();
    let known = async || kube.plugin("nodes -o json", "").await.json()["nodes"][0]["zone"].take();
    eventually("the broker knows its zone", known, |known| known == zone.as_str().unwrap_or_default()).await;
}

pub async fn the_operator_reads_only_the_config_maps_that_it_needs(kube: &Kubernetes) {
    for (call, answer) in [
        ("get configmap/customers", "yes"),
        ("get configmap/other", "no"),
        ("list configmaps", "no"),
        ("watch configmaps", "no"),
    ] {
        let line =
            format!("auth can-i {call} -n shop --as system:serviceaccount:millrace-system:millrace-operator");
        assert_eq!(kube.kubectl(&line, "").await.stdout.trim(), answer, "{call}");
    }
}

pub async fn an_upgrade_halts_at_the_first_pool_that_fails(kube: &Kubernetes) {
    kube.kubectl(&format!("apply {SYSTEM} -f -"), &pool("bronze", "")).await.ok();
    kube.await_condition(&format!("{SYSTEM} mpool/bronze"), "Ready", "InForce").await;
    let broker = async |pool: &str| kube.get(&format!("{SYSTEM} pod/millrace-{pool}-0")).await;
    assert_eq!(broker("bronze").await["spec"]["containers"][0]["resources"]["limits"]["memory"], "1Gi");
    let before = broker("default").await["metadata"]["uid"].take();
    // The operator's own image stays, so that it runs.
    let give = async |image: &str, policy: &str| {
        let line = format!(
            "set env {SYSTEM} deployment/millrace-operator MILLRACE_IMAGE={image} MILLRACE_IMAGE_PULL_POLICY={policy}"
        );
        kube.kubectl(&line, "").await.ok();
    };

    give("localhost/absent:1", "Never").await;
    kube.await_condition(&format!("{SYSTEM} mpool/bronze"), "Stalled", "PodsFailing").await;
    let waits = |pool: &serde_json::Value| pool["status"].to_string().contains("waiting for the pool bronze");
    assert!(kube.await_object(DEFAULT_POOL, "waits for its turn", waits).await["status"]["image"].is_null());

    let image = kube.image("millrace").await;
    give(&image, "IfNotPresent").await;
    kube.kubectl(
        &format!("wait {SYSTEM} mpool --all --timeout 3m --for=jsonpath={{.status.image}}={image}"),
        "",
    )
    .await
    .ok();
    assert_eq!(broker("default").await["metadata"]["uid"], before);
}

pub async fn a_chart_upgrade_changes_the_default_pool_and_wrong_keys_are_kept_from_the_brokers(
    kube: &Kubernetes,
) {
    let edit = r#"{"spec":{"storage":{"size":"20Mi"}}}"#;
    kube.kubectl(&format!("patch {DEFAULT_POOL} --type merge -p {edit}"), "").await.ok();
    let stranger = Trust::default();
    let line = format!(
        "helm upgrade millrace charts/millrace {SYSTEM} --reuse-values --wait --set defaultPool.allowedNamespaces={{shop}} --set-file tokens.keys={}",
        stranger.file("keys.json").display()
    );
    run(&mut kube.command(&line), "").await.ok();
    let spec = kube
        .await_object(DEFAULT_POOL, "follows the chart", |pool| {
            pool["spec"]["allowedNamespaces"][0] == "shop"
        })
        .await["spec"]
        .take();
    assert_eq!(spec["storage"]["size"], "20Mi");
    assert!(kube.await_condition(DEFAULT_POOL, "Stalled", "TokensRefused").await.contains("tokens.keys"));
    kube.plugin("nodes", "").await.ok();
}

/// The address by which programs outside the cluster reach a NodePort.
pub async fn node_address(kube: &Kubernetes) -> String {
    kube.get("nodes").await["items"][0]["status"]["addresses"][0]["address"].as_str().unwrap().to_owned()
}

/// Needs `expose` as a NodePort, at [`node_address`].
pub async fn a_program_outside_publishes_and_consumes_through_one_address(kube: &Kubernetes) {
    kube.apply(&(topic("outside", "partitions: 6") + &subscription("outside", "outside", ""))).await.ok();
    kube.await_condition("-n shop msub/outside", "Ready", "InForce").await;
    let (dir, port) = (
        tempfile::tempdir().unwrap(),
        kube.get(&format!("{SYSTEM} service/millrace-external")).await["spec"]["ports"][0]["nodePort"].take(),
    );
    let authorities = kube.get(&format!("{SYSTEM} configmap/millrace-ca")).await["data"]["ca.crt"].take();
    std::fs::write(dir.path().join("ca.crt"), authorities.as_str().unwrap()).unwrap();
    std::fs::write(
        dir.path().join("token"),
        kube.kubectl("create token -n shop default --audience millrace", "").await.ok(),
    )
    .unwrap();
    let flags = format!(
        "--server=https://{}:{port} --ca-file={1}/ca.crt --token-file={1}/token",
        node_address(kube).await,
        dir.path().display()
    );
    let call = async |line: &str, input: &str| {
        run(&mut kube.command(&format!("{}/millrace {line} {flags}", binaries().display())), input).await.ok()
    };
    call("publish outside --lines -", &"x\n".repeat(60)).await;
    assert_eq!(call("consume outside --count 60", "").await.lines().count(), 60);
}
