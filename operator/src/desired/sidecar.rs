//! The sidecar, and what else a pod needs in order to have one.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::PodSpec;
use millrace_crds::{Quantity, Resources};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{kafka, restricted};
use crate::{
    names::{self, CREDENTIALS_MOUNT},
    settings::Settings,
};

const SERVER_VARIABLE: &str = "MILLRACE_SERVER";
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

/// The groups that a pod's sidecar pushes for, also one that was written by hand. `None` if it has none.
pub fn groups_in(pod: &PodSpec) -> Option<Vec<&str>> {
    let containers = pod.init_containers.iter().flatten().chain(&pod.containers);
    let words = containers.map(|container| {
        let line = [&container.command, &container.args].into_iter().flatten().flatten();
        line.flat_map(|part| part.split([' ', '=', '\n'])).collect::<Vec<_>>()
    });
    let sidecars: Vec<_> = words
        .filter(|words| {
            words.contains(&"sidecar")
                && words.iter().any(|word| word.starts_with("--server") || *word == "--group")
        })
        .collect();
    let groups = sidecars
        .iter()
        .flat_map(|words| words.windows(2).filter(|pair| pair[0] == "--group").map(|pair| pair[1]));
    (!sidecars.is_empty()).then(|| groups.collect())
}

/// The grace period that a pod needs for a handler with this `timeout`.
pub fn grace_seconds(timeout: Duration) -> u64 {
    timeout.as_secs_f64().ceil() as u64 + SETTLING_SECONDS
}

/// What one pod needs of its sidecar.
pub struct Needs<'a> {
    pub namespace: &'a str,
    pub groups: &'a [&'a str],
    /// The group that the pod names first. The pod's members of Kafka's share groups serve that group's tier.
    pub first_group: Option<&'a str>,
    /// The ports of the groups' handlers, as far as the groups exist.
    pub handler_ports: &'a [u32],
    /// The longest timeout of the groups' handlers.
    pub timeout: Option<Duration>,
    /// The pod's annotation for the sidecar's resources.
    pub resources: Option<&'a str>,
    /// The pod's annotation for Kafka's protocol.
    pub kafka: Option<&'a str>,
    /// The pull secrets of the pod's ServiceAccount, unless Kubernetes has added them already.
    pub inherited_pull_secrets: &'a [Value],
}

/// Edits a pod's spec, or fails with what is wrong with it.
pub fn add(pod: &mut Value, needs: &Needs<'_>, settings: &Settings) -> Result<(), String> {
    let kafka_args = kafka::sidecar_args(&check(pod)?, needs, settings)?;
    for list in ["initContainers", "containers"] {
        pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(point_at_sidecar);
    }
    prepend(
        &mut pod["initContainers"],
        container(needs, resources(needs.resources, settings)?, kafka_args, settings),
    );
    let token =
        json!({"audience": millrace_trust::AUDIENCE, "expirationSeconds": TOKEN_SECONDS, "path": "token"});
    let sources = json!([{"serviceAccountToken": token}, {"configMap": {"name": names::AUTHORITY}}]);
    prepend(&mut pod["volumes"], json!({"name": VOLUME, "projected": {"sources": sources}}));
    super::add_pull_secrets(pod, needs.inherited_pull_secrets, settings);
    if let Some(timeout) = needs.timeout {
        let asked = pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(DEFAULT_GRACE_SECONDS);
        pod["terminationGracePeriodSeconds"] = asked.max(grace_seconds(timeout)).into();
    }
    Ok(())
}

/// Once this has passed, every part that is edited has the shape that is expected of it.
fn check(pod: &Value) -> Result<PodSpec, String> {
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
    Ok(pod)
}

/// The chart's resources, with those of the pod's `annotation` in their place.
fn resources(annotation: Option<&str>, settings: &Settings) -> Result<Resources, String> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Given {
        requests: BTreeMap<String, Quantity>,
        limits: BTreeMap<String, Quantity>,
    }

    let given: Given = serde_json::from_str(annotation.unwrap_or("{}")).map_err(|error| {
        format!(
            r#"{}: {error}; write JSON such as {{"limits": {{"memory": "512Mi"}}}}"#,
            names::RESOURCES_ANNOTATION
        )
    })?;
    let mut resources = settings.sidecar_resources.clone();
    resources.requests.extend(given.requests);
    resources.limits.extend(given.limits);
    Ok(resources)
}

/// A native sidecar: it is up before the app starts, outlives it, and does not keep a Job from finishing.
fn container(
    Needs { namespace, groups, .. }: &Needs<'_>,
    resources: Resources,
    kafka_args: Vec<String>,
    settings: &Settings,
) -> Value {
    let hook = |name| json!({"command": ["millrace", "hook", name]});
    let args = [
        "sidecar".into(),
        format!("--server={}", names::broker_url(&settings.namespace)),
        format!("--namespace={namespace}"),
        format!("--token-file={CREDENTIALS_MOUNT}/token"),
        format!("--ca-file={CREDENTIALS_MOUNT}/{}", crate::secret::AUTHORITIES),
    ];
    let port = settings.sidecar_metrics_port;
    let args = args
        .into_iter()
        .chain(port.map(|port| format!("--metrics-listen={}:{port}", settings.any_address())))
        .chain(kafka_args);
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
        "volumeMounts": [{"name": VOLUME, "mountPath": CREDENTIALS_MOUNT, "readOnly": true}],
        "resources": resources,
        "startupProbe": {"exec": hook("probe"), "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 60},
        // Its SIGTERM comes only after the app has exited, too late to stop taking messages.
        "lifecycle": {"preStop": {"exec": hook("drain")}},
        "securityContext": restricted(!settings.assigned_user_ids),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// Sets `MILLRACE_SERVER` unless the container does. It comes first, so that the container's variables can refer to it.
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
