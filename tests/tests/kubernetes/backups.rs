//! BackupPlans, and getting the shop back after its installation is lost.

use std::fs;

use millrace_tests::{Kubernetes, eventually, manifest::resource, s3::S3, shop, storefront};
use serde_json::{Value, json};

use crate::{
    platform::node_address,
    workers::{STEP, await_figure, millrace},
};

const SYSTEM: &str = "-n millrace-system";
const PLAN: &str = "-n millrace-system mbackup/hourly";
const PLACE: &str = "to: {url: 's3://backups/shop', secretRef: {name: s3}}";
const WRONG_KEY: &str = "a-key-that-the-store-does-not-know";
/// How many events `billing` has settled at the time of the backup.
const BILLED: u64 = 100;

/// An S3 server outside the cluster's namespaces, at the node's address. `None` on a cluster that is not the
/// sandbox, whose pods may have no route to this machine.
pub async fn start_store(kube: &Kubernetes) -> Option<S3> {
    if !kube.is_sandbox() {
        eprintln!("leaving out disaster recovery, which needs the sandbox");
        return None;
    }
    let address = node_address(kube).await;
    let inside = |weed: &std::path::Path| kube.command(&weed.display().to_string()).into_std();
    Some(S3::start_with(inside, &address))
}

async fn apply_plan(kube: &Kubernetes, name: &str, spec: &str) {
    kube.kubectl(&format!("apply {SYSTEM} -f -"), &resource("BackupPlan", name, spec)).await.ok();
}

async fn apply_secret(kube: &Kubernetes, name: &str, entries: Vec<(&'static str, String)>) {
    let entries = Value::from_iter(entries);
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries});
    kube.kubectl(&format!("apply {SYSTEM} -f -"), &secret.to_string()).await.ok();
}

async fn await_event(kube: &Kubernetes, reason: &str) -> Value {
    let events = format!("{SYSTEM} events --field-selector reason={reason},involvedObject.kind=BackupPlan");
    kube.await_object(&events, "has an entry", |events| events["items"][0].is_object()).await
}

pub async fn a_plan_outside_the_operators_namespace_is_stalled(kube: &Kubernetes) {
    kube.apply(&resource("BackupPlan", "astray", PLACE)).await.ok();
    kube.await_condition("-n shop mbackup/astray", "Stalled", "WrongNamespace").await;
}

/// Leaves the plan `hourly`, whose Job never starts.
pub async fn a_plan_names_the_secret_that_its_job_lacks(kube: &Kubernetes) {
    apply_plan(kube, "hourly", PLACE).await;
    let names_it = |plan: &Value| {
        let ready = &plan["status"]["conditions"][0];
        ready["reason"] == "JobNotStarting"
            && ready["message"].as_str().is_some_and(|text| text.contains("secret \"s3\" not found"))
    };
    kube.await_object(PLAN, "names the Secret", names_it).await;
}

/// Needs the plan `hourly`, with a Job.
pub async fn a_deleted_plan_takes_its_jobs_with_it(kube: &Kubernetes) {
    let children = format!("{SYSTEM} jobs,pods -l millrace.dev/backup-plan=hourly");
    assert!(kube.get(&children).await["items"][0].is_object());
    kube.kubectl(&format!("delete {PLAN}"), "").await.ok();
    kube.await_object(&children, "are gone", |found| found["items"] == json!([])).await;
}

/// Needs the shop, with `events` that `billing` has not read. Gives the backup's id.
pub async fn a_plan_backs_up_the_shop(kube: &Kubernetes, store: &S3, events: u64) -> String {
    millrace(kube, &format!("consume billing --count {BILLED}"), "").await;
    await_figure(kube, "billing", "backlog", |backlog| backlog == events - BILLED).await;
    apply_secret(kube, "s3", store.environment()).await;
    apply_plan(kube, "hourly", PLACE).await;
    kube.await_condition(PLAN, "Ready", "InForce").await;

    let status = kube.get(PLAN).await["status"].take();
    let backup = &status["lastBackup"];
    assert!(backup["bytes"].as_u64() > Some(0) && backup["time"].is_string(), "{status}");
    assert_eq!(status["lastRun"]["outcome"], "Succeeded");
    let id = backup["id"].as_str().unwrap().to_owned();
    assert!(await_event(kube, "BackedUp").await.to_string().contains(&id));
    id
}

pub async fn a_wrong_secret_fails_a_plan_and_is_shown_nowhere(kube: &Kubernetes, store: &S3) {
    let mut entries = store.environment();
    entries.iter_mut().find(|(name, _)| *name == "AWS_SECRET_ACCESS_KEY").unwrap().1 = WRONG_KEY.into();
    apply_secret(kube, "wrong", entries).await;
    apply_plan(kube, "refused", "to: {url: 's3://backups/refused', secretRef: {name: wrong}}").await;
    let plan = format!("{SYSTEM} mbackup/refused");
    let cause = kube.await_condition(&plan, "Stalled", "BackupFailed").await;
    assert!(!cause.contains("without a report"), "{cause}");

    let events = await_event(kube, "BackupFailed").await;
    let objects = kube.get(&format!("{SYSTEM} mbackup,jobs,pods")).await;
    assert!(objects["items"][0].is_object());
    let job = kube.get(&plan).await["status"]["lastRun"]["job"].take();
    let log = kube.kubectl(&format!("logs {SYSTEM} job/{}", job.as_str().unwrap()), "").await.ok();
    for shown in [events.to_string(), objects.to_string(), log] {
        assert!(!shown.contains(WRONG_KEY), "{shown}");
    }
    kube.kubectl(&format!("delete {plan}"), "").await.ok();
}

/// Needs the namespaces `shop` and `millrace-system` to have been deleted. The plan comes last, as Git may apply it.
pub async fn a_held_installation_takes_no_publish_and_no_backup(kube: &Kubernetes, store: &S3) {
    assert_eq!(kube.get("pvc --all-namespaces").await["items"], json!([]));
    kube.restricted_namespace("shop").await;
    kube.install(&[
        "restore.hold=true",
        "defaultPool.replicas=1",
        "operator.replicas=1",
        "watchNamespaces={shop}",
    ])
    .await;
    kube.apply(&fs::read_to_string(shop("topology.yaml")).unwrap()).await.ok();
    kube.apply(&storefront::workers(kube).await).await.ok();
    apply_secret(kube, "s3", store.environment()).await;
    apply_plan(kube, "hourly", PLACE).await;
    kube.await_condition("-n shop mtopic/orders", "Ready", "InForce").await;

    // A publisher may keep trying for longer than the test can wait.
    let publish =
        format!("exec {SYSTEM} millrace-default-0 -- timeout 2 millrace -n shop publish orders early");
    let refused = kube.kubectl(&publish, "").await;
    assert!(!refused.success, "{refused:?}");
    let why = kube.await_condition(PLAN, "Reconciling", "WaitingForRestore").await;
    assert!(why.contains("restore.hold"), "{why}");
    assert_eq!(kube.get(&format!("{SYSTEM} jobs")).await["items"], json!([]));
}

/// Needs the held installation, and the `backup` of a shop with this many `events`.
pub async fn a_restore_brings_back_the_orders_and_the_positions(
    kube: &Kubernetes,
    backup: &str,
    events: u64,
) {
    apply_plan(kube, "hourly", &format!("{PLACE}, restore: {{id: new-cluster}}")).await;
    kube.await_condition(PLAN, "Ready", "InForce").await;
    let status = kube.get(PLAN).await["status"].take();
    assert_eq!(status["restore"], json!({"id": "new-cluster", "state": "Complete", "backup": backup}));
    assert!(status["lastBackup"]["id"].as_str().is_some_and(|id| id != backup), "{status}");
    await_figure(kube, "analytics", "backlog", |backlog| backlog == events).await;
    await_figure(kube, "billing", "backlog", |backlog| backlog == events - BILLED).await;

    // The new workers get a new order, and none of those that were shipped before the backup.
    millrace(kube, "publish orders - --type order.placed", STEP).await;
    await_figure(kube, "shipping", "backlog", |backlog| backlog == 0).await;
    let logs = "logs -n shop -l millrace.dev/subscription=shipping -c app --tail=-1";
    let handled = async || kube.kubectl(logs, "").await.stdout.matches("\"step\"").count();
    assert_eq!(eventually("the new order is shipped", handled, |count| *count > 0).await, 1);
}
