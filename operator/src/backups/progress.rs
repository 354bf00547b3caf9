//! How far a plan's Job has come, from what Kubernetes says of it and from its command's report.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    batch::v1::{Job, JobCondition},
    core::v1::{ContainerStateTerminated, Event, Pod},
};
use kube::ResourceExt;
use serde::Deserialize;

use super::Run;
use crate::{names, pods};

/// A pod that starts normally often has a warning or two in its first seconds.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Debug, PartialEq)]
pub struct PlanJob {
    pub name: String,
    pub run: Run,
    pub created: Timestamp,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// Its command has not begun. Holds the obstacle, if one is known.
    Starting(Option<String>),
    Running,
    /// When it ended, and its report or the cause of its failure.
    Ended(Timestamp, Result<Report, String>),
}

/// What `--report-to` writes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub backup: Option<String>,
    pub time: Option<Timestamp>,
    pub topics: Option<u64>,
    pub bytes: Option<u64>,
    pub new_bytes: Option<u64>,
    pub error: Option<String>,
}

impl PlanJob {
    /// `pods` and `warnings` may include those of other Jobs. `None` if the operator did not make this Job.
    pub fn read(job: &Job, pods: &[Pod], warnings: &[Event], now: Timestamp) -> Option<Self> {
        let run = serde_json::from_str(job.annotations().get(names::RUN_ANNOTATION)?).ok()?;
        let (uid, created) = (job.uid()?, job.metadata.creation_timestamp.as_ref()?.0);
        let pod = pods.iter().find(|pod| pod.owner_references().iter().any(|owner| owner.uid == uid));
        let status = job.status.clone().unwrap_or_default();
        let end = status.conditions.iter().flatten().find(|condition| {
            condition.status == "True" && matches!(condition.type_.as_str(), "Complete" | "Failed")
        });
        let has_begun = status.succeeded.unwrap_or(0) + status.failed.unwrap_or(0) > 0
            || pod
                .and_then(|pod| pod.status.as_ref()?.phase.as_deref())
                .is_some_and(|phase| phase != "Pending");
        let progress = match end {
            Some(end) => {
                Progress::Ended(end.last_transition_time.as_ref().map_or(now, |at| at.0), outcome(end, pod))
            }
            None if has_begun => Progress::Running,
            None => {
                let subject = pod.and_then(|pod| pod.uid()).unwrap_or(uid);
                let failure = pod.and_then(|pod| pods::failure(pod, now)).map(|state| state.message);
                Progress::Starting(failure.or_else(|| last_warning(&subject, warnings)))
            }
        };
        Some(Self { name: job.name_any(), run, created, progress })
    }

    /// Whether only an Event can tell why it is slow to start, as with a missing ServiceAccount.
    pub fn needs_warnings(&self, now: Timestamp) -> bool {
        self.progress == Progress::Starting(None) && now.duration_since(self.created) > STARTS_WITHIN
    }
}

fn outcome(end: &JobCondition, pod: Option<&Pod>) -> Result<Report, String> {
    let exit = pod.and_then(exit_of);
    let report: Report =
        exit.and_then(|exit| serde_json::from_str(exit.message.as_deref()?).ok()).unwrap_or_default();
    if end.type_ == "Complete" {
        return Ok(report);
    }
    if end.reason.as_deref() == Some("DeadlineExceeded") {
        return Err("it ran for too long, and was stopped".into());
    }
    // An evicted pod has its cause here.
    let eviction = pod.and_then(|pod| pod.status.as_ref()?.message.clone());
    Err(report.error.or(eviction).unwrap_or_else(|| match exit {
        Some(exit) if exit.reason.as_deref() == Some("OOMKilled") => {
            "it ran out of memory (OOMKilled): raise the plan's resources.limits.memory".into()
        }
        Some(exit) => format!(
            "it ended without a report ({}, status {}): see its pod's log",
            exit.reason.as_deref().unwrap_or("Error"),
            exit.exit_code
        ),
        None => "its pod was deleted".into(),
    }))
}

fn exit_of(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    let own = containers.iter().find(|container| container.name == names::BACKUP_CONTAINER)?;
    own.state.as_ref()?.terminated.as_ref()
}

fn last_warning(uid: &str, warnings: &[Event]) -> Option<String> {
    let own = warnings.iter().filter(|event| event.involved_object.uid.as_deref() == Some(uid));
    own.max_by_key(|event| event.last_timestamp.as_ref().map(|at| at.0))?.message.clone()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn now() -> Timestamp {
        "2026-01-01T00:01:00Z".parse().unwrap()
    }

    /// A Job of a minute ago, whose true condition is `end`, and whose pod has this status.
    fn read(end: Option<&str>, pod: Option<Value>, warnings: &[Event]) -> PlanJob {
        let job = json!({
            "metadata": {
                "name": "j",
                "uid": "job",
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "annotations": {names::RUN_ANNOTATION: r#"{"number": 1, "generation": 1}"#},
            },
            "status": {"conditions": Vec::from_iter(end.map(|end| json!({"type": end, "status": "True"})))},
        });
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "job"});
        let metadata = json!({"name": "p", "uid": "pod", "ownerReferences": [owner]});
        let pod = pod.map(|status| json!({"metadata": metadata, "status": status}));
        let pods: Vec<Pod> = pod.into_iter().map(|pod| serde_json::from_value(pod).unwrap()).collect();
        PlanJob::read(&serde_json::from_value(job).unwrap(), &pods, warnings, now()).unwrap()
    }

    fn pod(phase: &str, state: Value) -> Option<Value> {
        let container = json!({
            "name": names::BACKUP_CONTAINER, "image": "m", "imageID": "", "ready": false, "restartCount": 0,
            "state": state,
        });
        Some(json!({"phase": phase, "containerStatuses": [container]}))
    }

    fn ended(reason: &str, code: i32, message: &str) -> Option<Value> {
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        pod(phase, json!({"terminated": {"reason": reason, "exitCode": code, "message": message}}))
    }

    #[test]
    fn a_complete_job_gives_its_report() {
        let text = r#"{"backup":"b1","time":"2026-01-01T00:00:05Z","topics":3,"bytes":123,"newBytes":12}"#;
        let Progress::Ended(_, Ok(report)) =
            read(Some("Complete"), ended("Completed", 0, text), &[]).progress
        else {
            panic!("it did not succeed")
        };
        assert_eq!(
            (report.backup.as_deref(), report.bytes, report.new_bytes),
            (Some("b1"), Some(123), Some(12))
        );
        assert_eq!(read(Some("Complete"), None, &[]).progress, Progress::Ended(now(), Ok(Report::default())));
    }

    #[test]
    fn a_failed_job_names_its_cause_with_or_without_a_report() {
        for (pod, cause) in [
            (ended("Error", 1, r#"{"error":"the store refuses"}"#), "the store refuses"),
            (ended("OOMKilled", 137, ""), "resources.limits.memory"),
            (ended("Error", 2, "not a report"), "(Error, status 2)"),
            (Some(json!({"phase": "Failed", "message": "the node was low on memory"})), "the node was low"),
            (None, "its pod was deleted"),
        ] {
            let progress = read(Some("Failed"), pod, &[]).progress;
            assert!(
                matches!(&progress, Progress::Ended(_, Err(text)) if text.contains(cause)),
                "{progress:?}"
            );
        }
    }

    #[test]
    fn a_job_that_cannot_start_names_the_obstacle() {
        let warning = |uid: &str, message: &str| -> Event {
            serde_json::from_value(
                json!({"metadata": {}, "involvedObject": {"uid": uid}, "message": message}),
            )
            .unwrap()
        };
        let warnings =
            [warning("job", "no such account"), warning("pod", "no such key"), warning("x", "other")];
        let waiting =
            |reason: &str| pod("Pending", json!({"waiting": {"reason": reason, "message": "no secret"}}));
        for (pod, cause, is_in_events) in [
            (None, "no such account", true),
            (waiting("ContainerCreating"), "no such key", true),
            (waiting("CreateContainerConfigError"), "no secret", false),
            (waiting("ImagePullBackOff"), "cannot get its image", false),
        ] {
            assert_eq!(read(None, pod.clone(), &[]).needs_warnings(now()), is_in_events);
            let progress = read(None, pod, &warnings).progress;
            assert!(
                matches!(&progress, Progress::Starting(Some(text)) if text.contains(cause)),
                "{progress:?}"
            );
        }
        assert_eq!(read(None, pod("Running", json!({"running": {}})), &warnings).progress, Progress::Running);
    }
}
