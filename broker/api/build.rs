use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PUBLIC: &str = "millrace/v1/millrace.proto";
const INTERNAL: [&str; 4] = [
    "millrace/admin/v1/admin.proto",
    "millrace/broker/v1/backups.proto",
    "millrace/broker/v1/broker.proto",
    "millrace/kafka/v1/kafka.proto",
];
/// The client crate gives these out, so they must be able to gain fields. They are also the bodies of HTTP answers.
const ANSWERS: [&str; 18] = [
    "Explanation",
    "FailureGroup",
    "FailureSummary",
    "GroupSummary",
    "Holder",
    "MessagePlace",
    "PartitionStatus",
    "RemovedBy",
    "SeekPreview",
    "SubscriptionStatus",
    "SubscriptionSummary",
    "TenantBacklog",
    "TenantPage",
    "TenantStatus",
    "TierStatus",
    "TopicStatus",
    "TopicSummary",
    "WorkerStatus",
];

/// The others that are written as JSON.
const JSON: [&str; 9] = [
    ".millrace.v1.Schema",
    ".millrace.v1.SchemaVersion",
    "Violation",
    "FinalizeResponse",
    "PoolUse",
    "ClusterStatus",
    "NodeStatus",
    "RecoverResponse",
    "Rebuilt",
];

/// The others that must be able to gain fields.
const GROWING: [&str; 5] = ["FailureFilter", "MessageState", "Schema", "SchemaVersion", "Violation"];

/// The fields that JSON leaves out while they are not set.
const OPTIONAL: [&str; 23] = [
    "Explanation.behind",
    "Explanation.cursor",
    "Explanation.failure_id",
    "Explanation.id",
    "Explanation.offset",
    "Explanation.partition",
    "FailureGroup.first_failed_at",
    "FailureGroup.last_failed_at",
    "GroupSummary.handler",
    "GroupSummary.tier",
    "GroupSummary.workers",
    "NodeStatus.spare_bytes",
    "PartitionStatus.tenant",
    "PartitionStatus.tier",
    "SubscriptionStatus.starts_at",
    "SubscriptionSummary.problem",
    "TenantPage.unlisted",
    "TenantStatus.tier",
    "TierStatus.pool",
    "TopicStatus.change",
    "TopicStatus.full",
    "TopicSummary.problem",
    "WorkerStatus.last_asked_seconds",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("public.bin"), protox::compile([PUBLIC], ["proto"])?.encode_to_vec())?;
    let all = protox::compile(INTERNAL.into_iter().chain([PUBLIC]), ["proto"])?;
    fs::write(out.join("all.bin"), all.encode_to_vec())?;
    let mut methods = Vec::new();
    for (file, service) in all.file.iter().flat_map(|file| file.service.iter().map(move |one| (file, one))) {
        let path = |name| format!("/{}.{}/{name}", file.package(), service.name());
        methods.extend(service.method.iter().map(|method| path(method.name())));
    }
    fs::write(out.join("methods.rs"), format!("&{methods:?}"))?;

    let json = r#"#[derive(serde::Serialize)] #[serde(rename_all = "camelCase")]"#;
    let builder = JSON
        .iter()
        .chain(&ANSWERS)
        .fold(tonic_prost_build::configure(), |builder, name| builder.type_attribute(name, json));
    let builder = GROWING.iter().chain(&ANSWERS).fold(builder, |builder, name| {
        builder.type_attribute(format!(".millrace.v1.{name}"), "#[non_exhaustive]")
    });
    let omitted = r#"#[serde(skip_serializing_if = "Option::is_none")]"#;
    OPTIONAL
        .iter()
        .fold(builder, |builder, name| builder.field_attribute(name, omitted))
        .boxed(".millrace.kafka.v1.ChangeTopicRequest.change.create")
        .field_attribute("TopicSummary.status", "#[serde(flatten)]")
        .field_attribute("SubscriptionSummary.status", "#[serde(flatten)]")
        .field_attribute("Explanation.state", r#"#[serde(serialize_with = "crate::proto::state_by_name")]"#)
        .field_attribute(
            ".millrace.v1.SchemaVersion.json_schema",
            r#"#[serde(serialize_with = "crate::proto::as_json")]"#,
        )
        .bytes(".")
        .btree_map(".")
        .compile_fds(all)?;
    Ok(())
}
