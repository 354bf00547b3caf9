//! What a pod's status says of it.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;
use millrace_api::excerpt;

use crate::{names, state::State};

/// A node or a volume is often on its way.
const SCHEDULED_WITHIN: SignedDuration = SignedDuration::from_secs(20);
/// The kubelet forgets a container's crashes once it has run for this long.
const FORGIVEN_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// The reasons for which a container waits that pass without anyone's help.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];
const FAILING: &str = "PodsFailing";

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether it is neither being deleted nor finished.
pub fn is_live(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
}

/// Whether it asks its sidecar for Kafka's protocol.
pub fn speaks_kafka(pod: &Pod) -> bool {
    pod.annotations().get(names::KAFKA_ANNOTATION).is_some_and(|value| value == "true")
}

/// Why the pod does not come up, if it is more than slow.
pub fn failure(pod: &Pod, now: Timestamp) -> Option<State> {
    let (status, name) = (pod.status.as_ref().filter(|_| is_live(pod) && !is_ready(pod))?, pod.name_any());
    let namespace = pod.namespace().unwrap_or_default();
    let mut containers =
        [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
    let of_container = |container: &ContainerStatus| {
        let waiting = container.state.as_ref().and_then(|state| state.waiting.as_ref());
        let reason =
            waiting.and_then(|waiting| waiting.reason.as_deref()).filter(|reason| !STARTING.contains(reason));
        let ended = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        let ended = ended.filter(|ended| {
            ended.finished_at.as_ref().is_none_or(|at| now.duration_since(at.0) < FORGIVEN_AFTER)
        });
        let cause = match (reason, ended) {
            (Some("CrashLoopBackOff") | None, Some(ended))
                if container.restart_count > 1 && !container.ready =>
            {
                format!(
                    "keeps ending ({}, status {}): see `kubectl logs -n {namespace} {name} -c {} --previous`",
                    ended.reason.as_deref().unwrap_or("Error"),
                    ended.exit_code,
                    container.name
                )
            }
            (Some("CrashLoopBackOff") | None, _) => return None,
            (Some(reason), _) if reason.contains("Image") => format!(
                "cannot get its image {:?} ({reason}): correct the image, or its pull secret",
                excerpt(&container.image)
            ),
            (Some(reason), _) => {
                format!("cannot start ({reason}): {}", waiting?.message.as_deref().unwrap_or_default())
            }
        };
        Some(State::stalled(FAILING, format!("the container {} of the pod {name} {cause}", container.name)))
    };
    containers.find_map(of_container).or_else(|| {
        let scheduled =
            status.conditions.iter().flatten().find(|condition| condition.type_ == "PodScheduled")?;
        let waited = now.duration_since(pod.metadata.creation_timestamp.as_ref()?.0);
        let why = scheduled
            .message
            .as_deref()
            .filter(|_| scheduled.status == "False" && waited > SCHEDULED_WITHIN)?;
        Some(State::waiting("Unschedulable", format!("no node takes the pod {name}: {why}")))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn failure_of(status: Value) -> Option<String> {
        let metadata = json!({"name": "p", "namespace": "shop", "creationTimestamp": "2026-01-01T00:00:00Z"});
        let pod = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        failure(&pod, "2026-01-01T00:01:00Z".parse().unwrap()).map(|state| state.message)
    }

    fn waiting(reason: &str, restarts: u32) -> Value {
        let mut container = json!({"name": "app", "image": "shop:9", "imageID": "", "ready": false, "restartCount": restarts});
        container["state"] = json!({"waiting": {"reason": reason, "message": "the kubelet's words"}});
        if restarts > 0 {
            container["lastState"] = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        }
        json!({"containerStatuses": [container]})
    }

    #[test]
    fn a_pod_that_cannot_come_up_says_why_and_a_slow_one_does_not() {
        let unscheduled =
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no memory"}]});
        for (status, cause) in [
            (waiting("ImagePullBackOff", 0), "\"shop:9\" (ImagePullBackOff)"),
            (waiting("CreateContainerConfigError", 0), "the kubelet's words"),
            (waiting("CrashLoopBackOff", 2), "OOMKilled, status 137"),
            (unscheduled, "no memory"),
        ] {
            let found = failure_of(status);
            assert!(found.as_ref().is_some_and(|text| text.contains(cause)), "{found:?}");
        }
        let mut unready = waiting("", 2);
        unready["containerStatuses"][0]["state"] = json!({"running": {}});
        unready["containerStatuses"][0]["lastState"]["terminated"]["finishedAt"] =
            json!("2025-12-01T00:00:00Z");
        assert_eq!(
            [waiting("ContainerCreating", 0), waiting("CrashLoopBackOff", 1), unready].map(failure_of),
            [None, None, None]
        );
    }
}
