//! People with rights in one namespace, and `kubectl millrace`.

use millrace_tests::{
    Kubernetes, Process, eventually,
    manifest::{subscription, topic},
    run,
};

use crate::workers::{STEP, template};

/// The chart's `rbac.connectGroups` has this group.
const STAFF: &str = "--as-group staff -n shop";

pub async fn each_missing_right_is_named(kube: &Kubernetes) {
    kube.plugin("status --as nobody -n shop", "").await.fails_with("rbac.connectGroups");
    kube.plugin(&format!("status --as nobody {STAFF}"), "")
        .await
        .fails_with("--clusterrole millrace-on-call");
}

/// Leaves the subscription `incident` with a dead letter and no pod.
pub async fn an_editor_of_a_namespace_declares_a_topic_and_its_workers(kube: &Kubernetes) {
    kube.kubectl("create rolebinding eve -n shop --clusterrole edit --user eve", "").await.ok();
    let workers = template(kube, "").await.replace("path: /events", "path: /wrong");
    let workers = format!("scaling: {{minReplicas: 0, maxReplicas: 1, scaleDownAfter: 1s}}, {workers}");
    let manifests = topic("incident", "")
        + &subscription("incident", "incident", "retry: {maxAttempts: 1}")
        + &millrace_tests::manifest::group("incident", "incident", &workers);
    kube.kubectl("apply --as eve -n shop -f -", &manifests).await.ok();
    kube.kubectl("wait --as eve -n shop mgroup/incident --for condition=Ready --timeout 3m", "").await.ok();
    kube.plugin("publish incident - -n shop", STEP).await.ok();

    let note = kube.await_event("Subscription", "incident", "DeadLetters").await;
    assert!(note.contains("kubectl millrace dead-letters list incident -n shop"), "{note}");
    kube.await_object("-n shop deployment/incident", "has no pods", |found| found["spec"]["replicas"] == 0)
        .await;
}

/// Needs the subscription `incident`.
pub async fn a_viewer_sees_counts_and_someone_on_call_handles_the_incident(kube: &Kubernetes) {
    for (user, role) in [("vic", "viewer"), ("ona", "on-call")] {
        kube.kubectl(
            &format!("create rolebinding {user} -n shop --clusterrole millrace-{role} --user {user}"),
            "",
        )
        .await
        .ok();
    }
    let act = async |user: &str, line: &str| kube.plugin(&format!("{line} --as {user} {STAFF}"), "").await;
    assert_eq!(act("vic", "status incident -o json").await.json()["subscriptions"][0]["deadLetters"], 1);
    act("vic", "dead-letters list incident").await.fails_with("takes the role millrace-on-call");
    kube.plugin("status --as ona --as-group staff -n millrace-system", "")
        .await
        .fails_with("no role of Millrace");
    act("ona", "nodes").await.fails_with("millrace-admin");

    assert!(act("ona", "dead-letters list incident").await.ok().contains("404"));
    kube.kubectl("delete --as eve -n shop mgroup/incident", "").await.ok();
    act("ona", "dead-letters redrive incident --all").await.ok();
    assert_eq!(act("vic", "status incident -o json").await.json()["subscriptions"][0]["backlog"], 1);

    act("vic", "tenants pause incident acme").await.fails_with("takes the role millrace-on-call");
    act("ona", "tenants pause incident acme").await.ok();
    let mut console =
        Process::spawn_logging_anywhere(&mut kube.plugin_command(&format!("console --as vic {STAFF}")));
    let url = async || Some(console.log().split_once("console at ")?.1.split_once('\n')?.0.to_owned());
    let url = eventually("the console is there", url, Option::is_some).await.unwrap();
    let get = async |path: &str| {
        let line = format!("curl -sS --noproxy * {url}v1/subscriptions/{path}");
        run(&mut kube.command(&line), "").await.json()
    };
    assert_eq!(get("incident").await["pausedTenants"][0], "acme");
    assert_eq!(get("incident/failing").await["status"], 403);
    assert!(console.terminate().await.success());

    kube.kubectl("delete --as eve -n shop msub/incident mtopic/incident", "").await.ok();
    assert_eq!(act("vic", "status incident -o json").await.json()["topics"][0]["state"], "retained");
    act("ona", "delete topic incident --purge").await.ok();
    act("vic", "status incident").await.fails_with("has no topic");
}
