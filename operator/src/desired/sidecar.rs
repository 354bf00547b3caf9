//! The sidecar, and what else a pod needs in order to have one.

use std::time::Duration;

use k8s_openapi::api::core::v1::PodSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::restricted;
use crate::{names, settings::Settings};

const SERVER_VARIABLE: &str = "MILLRACE_SERVER";
const MOUNT: &str = "/var/run/secrets/millrace";
const VOLUME: &str = "millrace-credentials";
/// The kubelet replaces a token well before it ends.
const TOKEN_SECONDS: u64 = 3600;
const DEFAULT_GRACE_SECONDS: u64 = 30;
/// For the sidecar to store its last verdicts, once the handlers have answered.
const SETTLING_SECONDS: u64 = 10;

pub fn is_in(pod: &Value) -> bool {
    let mut containers = pod["initContainers"].as_array().into_iter().flatten();
    containers.any(|container| container["name"] == names::SIDECAR && container["args"][0] == "sidecar")
}

/// Edits a pod's spec, or fails with what is wrong with it. `timeout` is the longest of the groups' handlers.
pub fn add(
    pod: &mut Value,
    namespace: &str,
    groups: &[&str],
    timeout: Option<Duration>,
    settings: &Settings,
) -> Result<(), String> {
    check(pod)?;
    for list in ["initContainers", "containers"] {
        pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(point_at_sidecar);
    }
    prepend(&mut pod["initContainers"], container(namespace, groups, settings));
    let token =
        json!({"audience": millrace_trust::AUDIENCE, "expirationSeconds": TOKEN_SECONDS, "path": "token"});
    let sources = json!([{"serviceAccountToken": token}, {"configMap": {"name": names::AUTHORITY}}]);
    prepend(&mut pod["volumes"], json!({"name": VOLUME, "projected": {"sources": sources}}));
    for secret in super::pull_secrets(settings) {
        if !pod["imagePullSecrets"].as_array().is_some_and(|own| own.contains(&secret)) {
            prepend(&mut pod["imagePullSecrets"], secret);
        }
    }
    if let Some(timeout) = timeout {
        let asked = pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(DEFAULT_GRACE_SECONDS);
        pod["terminationGracePeriodSeconds"] =
            asked.max(timeout.as_secs_f64().ceil() as u64 + SETTLING_SECONDS).into();
    }
    Ok(())
}

/// Once this has passed, every part that is edited has the shape that is expected of it.
fn check(pod: &Value) -> Result<(), String> {
    let pod = Option::<PodSpec>::deserialize(pod).map_err(|error| error.to_string())?.unwrap_or_default();
    if pod.containers.is_empty() {
        return Err("it needs spec.containers".into());
    }
    if pod
        .containers
        .iter()
        .chain(pod.init_containers.iter().flatten())
        .any(|container| container.name == names::SIDECAR)
    {
        return Err(format!("the container name {:?} is the sidecar's", names::SIDECAR));
    }
    Ok(())
}

/// A native sidecar: it is up before the app starts, outlives it, and does not keep a Job from finishing.
fn container(namespace: &str, groups: &[&str], settings: &Settings) -> Value {
    let hook = |name| json!({"command": ["millrace", "hook", name]});
    let args = [
        "sidecar".into(),
        format!("--server={}", names::broker_url(&settings.namespace)),
        format!("--namespace={namespace}"),
        format!("--token-file={MOUNT}/token"),
        format!("--ca-file={MOUNT}/{}", crate::secret::AUTHORITIES),
    ];
    let port = settings.sidecar_metrics_port;
    let args = args.into_iter().chain(port.map(|port| format!("--metrics-listen=0.0.0.0:{port}")));
    let pod = json!({"name": "MILLRACE_POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    json!({
        "name": names::SIDECAR,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "restartPolicy": "Always",
        "command": ["millrace"],
        "args": args.chain(groups.iter().map(|group| format!("--group={group}"))).collect::<Vec<_>>(),
        "env": Vec::from_iter(std::iter::once(pod).chain(settings.telemetry_variables())),
        "ports": Vec::from_iter(port.map(|port| json!({"name": "millrace-stats", "containerPort": port}))),
        "volumeMounts": [{"name": VOLUME, "mountPath": MOUNT, "readOnly": true}],
        "resources": settings.sidecar_resources,
        "startupProbe": {"exec": hook("probe"), "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 60},
        // Its SIGTERM comes only after the app has exited, too late to stop taking messages.
        "lifecycle": {"preStop": {"exec": hook("drain")}},
        "securityContext": restricted(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// First in the list, so that the container's own variables can refer to it.
fn point_at_sidecar(container: &mut Value) {
    if !container["env"].as_array().into_iter().flatten().any(|variable| variable["name"] == SERVER_VARIABLE)
    {
        prepend(
            &mut container["env"],
            json!({"name": SERVER_VARIABLE, "value": format!("http://127.0.0.1:{}", names::PORT)}),
        );
    }
}

fn prepend(list: &mut Value, item: Value) {
    *list = std::iter::once(item).chain(list.as_array().into_iter().flatten().cloned()).collect();
}
