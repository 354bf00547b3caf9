//! The Job that takes one backup for a BackupPlan, or does its restore.

use millrace_crds::{BackupPlace, BackupPlanSpec, RunTask};
use serde_json::{Value, json};

use super::{Owner, restricted, without_nulls};
use crate::{
    backups::Run,
    names::{self, CREDENTIALS_MOUNT},
    secret,
    settings::Settings,
};

const KEY_MOUNT: &str = "/var/run/secrets/millrace-backup";
/// A command that hangs must not keep the plan's later Jobs from running for ever.
const DEADLINE_SECONDS: u32 = 24 * 3600;

/// `inherited` are the pull secrets of the pod's ServiceAccount.
pub fn job(
    owner: &Owner,
    spec: &BackupPlanSpec,
    run: &Run,
    inherited: &[Value],
    settings: &Settings,
) -> Value {
    // The chart's NetworkPolicy admits this component. The brokers' Services select another.
    let own = [
        (names::NAME_LABEL, "millrace".to_owned()),
        (names::COMPONENT_LABEL, "backup".to_owned()),
        (names::BACKUP_PLAN_LABEL, names::short(owner.name())),
    ]
    .map(|(name, value)| (name.to_owned(), value));
    let mut pod_labels = spec.pod_labels.clone().unwrap_or_default();
    pod_labels.extend(own.clone());

    let task = match run.task() {
        RunTask::Backup => "backup",
        RunTask::Restore => "restore",
    };
    let name = names::of_job(owner.name(), &owner.reference.uid, task, run.number);
    let mut metadata = owner.child(&name, Value::from_iter(own));
    metadata["annotations"] = json!({names::RUN_ANNOTATION: json!(run).to_string()});

    let mut volumes = vec![json!({"name": "tls", "secret": {"secretName": settings.tls_secret()}})];
    volumes.extend(spec.encryption_key_ref.iter().map(|key| {
        json!({"name": "key", "secret": {"secretName": key.name, "items": [{"key": key.key, "path": "key"}]}})
    }));
    let mut job = without_nulls(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            // The operator tries again itself, so that each failure reaches the status.
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "template": {
                "metadata": {"labels": pod_labels, "annotations": spec.pod_annotations},
                "spec": {
                    "restartPolicy": "Never",
                    "serviceAccountName": spec.service_account_name,
                    // Workload identity brings a token of its own.
                    "automountServiceAccountToken": false,
                    // The Service `millrace` would otherwise add MILLRACE_* variables of its own.
                    "enableServiceLinks": false,
                    "containers": [container(spec, run, settings)],
                    "volumes": volumes,
                },
            },
        },
    }));
    super::add_pull_secrets(&mut job["spec"]["template"]["spec"], inherited, settings);
    job
}

fn container(spec: &BackupPlanSpec, run: &Run, settings: &Settings) -> Value {
    let file = |name: &str, key: &str| json!({"name": name, "value": format!("{CREDENTIALS_MOUNT}/{key}")});
    let variables = [
        json!({"name": "MILLRACE_SERVER", "value": names::broker_url(&settings.namespace)}),
        json!({"name": "MILLRACE_LOG_FORMAT", "value": settings.log_format}),
        file("MILLRACE_CA_FILE", secret::AUTHORITIES),
        file("MILLRACE_CERT_FILE", secret::CERTIFICATE),
        file("MILLRACE_KEY_FILE", secret::KEY),
    ];
    let secrets = [
        environment(&spec.to, None),
        spec.keys_to.as_ref().and_then(|keys| environment(keys, Some("MILLRACE_KEYS_"))),
    ];
    let mut mounts = vec![json!({"name": "tls", "mountPath": CREDENTIALS_MOUNT, "readOnly": true})];
    if spec.encryption_key_ref.is_some() {
        mounts.push(json!({"name": "key", "mountPath": KEY_MOUNT, "readOnly": true}));
    }
    let resources = spec.resources.as_ref().map_or_else(
        || json!({"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}}),
        |given| json!(given),
    );
    json!({
        "name": names::BACKUP_CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": ["millrace"],
        "args": arguments(spec, run),
        "env": variables,
        "envFrom": Vec::from_iter(secrets.into_iter().flatten()),
        "volumeMounts": mounts,
        "resources": resources,
        "securityContext": restricted(!settings.assigned_user_ids),
        // Only the report goes into the status, never the end of the log.
        "terminationMessagePolicy": "File",
    })
}

/// The kubelet reads the Secret, so the operator needs no right to.
fn environment(place: &BackupPlace, prefix: Option<&str>) -> Option<Value> {
    place.secret_ref.as_ref().map(|secret| json!({"prefix": prefix, "secretRef": {"name": secret.name}}))
}

fn arguments(spec: &BackupPlanSpec, run: &Run) -> Vec<String> {
    let (mut arguments, direction) = match &run.restore {
        Some(id) => {
            let backup = spec.restore.as_ref().and_then(|restore| restore.backup.as_deref());
            let backup = format!("--backup={}", backup.unwrap_or("latest"));
            (vec!["restore".to_owned(), format!("--once={id}"), backup], "from")
        }
        None => {
            (vec!["backup".to_owned(), "create".to_owned(), format!("--keep={}", spec.retention())], "to")
        }
    };
    arguments.push(format!("--{direction}={}", spec.to.url));
    arguments.extend(spec.keys_to.iter().map(|keys| format!("--keys-{direction}={}", keys.url)));
    if spec.without_keys == Some(true) {
        arguments.push("--without-keys".into());
    }
    if spec.encryption_key_ref.is_some() {
        arguments.push(format!("--encryption-key-file={KEY_MOUNT}/key"));
    }
    arguments.push("--report-to=/dev/termination-log".into());
    arguments
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::batch::v1::Job;

    use super::*;

    fn build(mut spec: Value, restore: Option<&str>, settings: &Settings) -> Value {
        spec["to"] = json!({"url": "s3://backups", "secretRef": {"name": "s3"}});
        let run = Run { number: 7, generation: 2, restore: restore.map(str::to_owned) };
        let built =
            job(&Owner::example("hourly"), &serde_json::from_value(spec).unwrap(), &run, &[], settings);
        let typed: Job = serde_json::from_value(built.clone()).unwrap();
        let annotation = &typed.metadata.annotations.unwrap()[names::RUN_ANNOTATION];
        assert_eq!(serde_json::from_str::<Run>(annotation).unwrap(), run);
        built["spec"]["template"].clone()
    }

    fn line(spec: Value, restore: Option<&str>) -> String {
        let pod = build(spec, restore, &Settings::example());
        let words: Vec<String> =
            serde_json::from_value(pod["spec"]["containers"][0]["args"].clone()).unwrap();
        words.join(" ").replace(" --report-to=/dev/termination-log", "")
    }

    #[test]
    fn the_spec_becomes_the_commands_flags() {
        assert_eq!(line(json!({}), None), "backup create --keep=14d --to=s3://backups");
        assert_eq!(
            line(json!({"keep": "36h", "keysTo": {"url": "gs://keys"}}), None),
            "backup create --keep=36h --to=s3://backups --keys-to=gs://keys"
        );
        assert_eq!(
            line(json!({"restore": {"id": "a"}, "keysTo": {"url": "gs://keys"}}), Some("a")),
            "restore --once=a --backup=latest --from=s3://backups --keys-from=gs://keys"
        );
        assert_eq!(
            line(json!({"restore": {"id": "a", "backup": "b1"}, "withoutKeys": true}), Some("a")),
            "restore --once=a --backup=b1 --from=s3://backups --without-keys"
        );
    }

    #[test]
    fn secrets_reach_the_command_by_reference() {
        let spec = json!({
            "keysTo": {"url": "gs://keys", "secretRef": {"name": "gcs"}},
            "encryptionKeyRef": {"name": "backup-key", "key": "current"},
        });
        let pod = build(spec.clone(), None, &Settings::example());
        let container = &pod["spec"]["containers"][0];
        assert_eq!(
            container["envFrom"],
            json!([{"secretRef": {"name": "s3"}}, {"prefix": "MILLRACE_KEYS_", "secretRef": {"name": "gcs"}}])
        );
        assert_eq!(
            pod["spec"]["volumes"][1]["secret"],
            json!({"secretName": "backup-key", "items": [{"key": "current", "path": "key"}]})
        );
        let folder = container["volumeMounts"][1]["mountPath"].as_str().unwrap();
        assert!(line(spec, None).ends_with(&format!("--encryption-key-file={folder}/key")));
    }

    #[test]
    fn the_plans_and_the_charts_settings_reach_the_pod_which_cannot_pass_for_a_broker() {
        let spec = json!({
            "serviceAccountName": "backups",
            "resources": {"limits": {"memory": "2Gi"}},
            "podLabels": {"team": "shop", names::COMPONENT_LABEL: "broker"},
            "podAnnotations": {"role": "backups"},
        });
        let mut settings = Settings::example();
        (settings.assigned_user_ids, settings.image_pull_secrets) = (true, vec!["registry".into()]);
        let pod = build(spec.clone(), None, &settings);
        let (labels, container) = (&pod["metadata"]["labels"], &pod["spec"]["containers"][0]);
        assert_eq!(
            (labels["team"].as_str(), labels[names::COMPONENT_LABEL].as_str()),
            (Some("shop"), Some("backup"))
        );
        assert_eq!(pod["metadata"]["annotations"], spec["podAnnotations"]);
        assert_eq!(pod["spec"]["serviceAccountName"], "backups");
        assert_eq!(pod["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
        assert_eq!(container["resources"], spec["resources"]);
        assert!(container["securityContext"]["runAsUser"].is_null());
    }
}
