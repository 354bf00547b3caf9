//! What the chart renders. These tests need Helm, and no cluster.

use millrace_tests::{Output, repository, run, skip};
use serde_json::{Value, json};
use tokio::process::Command;

/// `values` are as for `--set`. `None`, with the reason on standard error, where there is no Helm.
async fn template(values: &str) -> Option<Output> {
    if Command::new("helm").arg("version").output().await.is_err() {
        skip("helm is not installed: run `make test-kubernetes`");
        return None;
    }
    let mut helm = Command::new("helm");
    helm.args(["template", "millrace", "charts/millrace", "-n", "millrace-system", "--set", values]);
    Some(run(helm.current_dir(repository()), "").await)
}

/// The objects that the chart renders, without the definitions.
async fn render(values: &str) -> Option<Vec<Value>> {
    let text = template(&format!("crds.install=false,{values}")).await?.ok();
    Some(serde_saphyr::from_multiple::<Value>(&text).unwrap())
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("the chart has no {kind} {name}"))
}

fn operators_pod(objects: &[Value]) -> &Value {
    &find(objects, "Deployment", "millrace-operator")["spec"]["template"]["spec"]
}

#[track_caller]
fn assert_contains(list: &Value, item: Value) {
    assert!(list.as_array().unwrap().contains(&item), "{item} is not in {list}");
}

#[tokio::test]
async fn the_chart_renders_the_same_each_time() {
    let values = "defaultPool.storage.size=10485760";
    let (Some(first), Some(second)) = (template(values).await, template(values).await) else { return };
    assert_eq!(first.ok(), second.ok());
}

#[tokio::test]
async fn the_chart_refuses_an_unknown_value() {
    let Some(output) = template("defaultPool.replica=1").await else { return };
    output.fails_with("replica");
}

#[tokio::test]
async fn the_webhook_tells_aks_to_leave_its_selector_alone() {
    let Some(objects) = render("watchNamespaces={shop}").await else { return };
    let configuration = find(&objects, "MutatingWebhookConfiguration", "millrace-sidecar");
    assert!(configuration["webhooks"][0]["namespaceSelector"].is_object());
    assert_eq!(configuration["metadata"]["annotations"]["admissions.enforcer/disabled"], "true");
}

#[tokio::test]
async fn the_webhooks_port_reaches_the_operator_its_service_and_its_network_policy() {
    let Some(objects) = render("operator.webhookPort=10250,networkPolicy.enabled=true").await else { return };
    let container = &operators_pod(&objects)["containers"][0];
    assert_contains(&container["command"], json!("--webhook-listen=0.0.0.0:10250"));
    assert_contains(&container["ports"], json!({"name": "webhook", "containerPort": 10250}));
    assert_eq!(find(&objects, "Service", "millrace-operator")["spec"]["ports"][0]["targetPort"], "webhook");
    let policy = find(&objects, "NetworkPolicy", "millrace-operator");
    assert_contains(&policy["spec"]["ingress"][0]["ports"], json!({"protocol": "TCP", "port": 10250}));
}

#[tokio::test]
async fn an_operator_with_pull_secrets_may_read_those_of_service_accounts() {
    let Some(objects) = render("image.pullSecrets={one,two}").await else { return };
    let pod = operators_pod(&objects);
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "one"}, {"name": "two"}]));
    let variable = json!({"name": "MILLRACE_IMAGE_PULL_SECRETS", "value": "one,two"});
    assert_contains(&pod["containers"][0]["env"], variable);
    let rule = json!({"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get"]});
    assert_contains(&find(&objects, "ClusterRole", "millrace-operator")["rules"], rule);
}
