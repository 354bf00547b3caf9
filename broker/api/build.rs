use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const PUBLIC: &str = "millrace/v1/millrace.proto";
const INTERNAL: [&str; 2] = ["millrace/admin/v1/admin.proto", "millrace/broker/v1/broker.proto"];
/// These are also the bodies of HTTP answers, or the output of commands.
const JSON: [&str; 14] = [
    "Violation",
    "Holder",
    "RemovedBy",
    "FinalizeResponse",
    "PoolUse",
    "TierStatus",
    "TopicStatus",
    "PartitionStatus",
    "SubscriptionStatus",
    "TenantBacklog",
    "ClusterStatus",
    "NodeStatus",
    "RecoverResponse",
    "Rebuilt",
];

/// The client crate gives these out, and they must be able to gain fields.
const GROWING: [&str; 9] = [
    "Schema",
    "SchemaVersion",
    "TopicStatus",
    "PartitionStatus",
    "TierStatus",
    "SubscriptionStatus",
    "TenantBacklog",
    "Holder",
    "RemovedBy",
];

/// The fields that JSON leaves out while they are not set.
const OPTIONAL: [&str; 6] = [
    "TopicStatus.full",
    "TopicStatus.change",
    "SubscriptionStatus.starts_at",
    "TierStatus.pool",
    "PartitionStatus.tier",
    "PartitionStatus.tenant",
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
    let builder =
        JSON.iter().fold(tonic_prost_build::configure(), |builder, name| builder.type_attribute(name, json));
    let builder = GROWING.iter().fold(builder, |builder, name| {
        builder.type_attribute(format!(".millrace.v1.{name}"), "#[non_exhaustive]")
    });
    let omitted = r#"#[serde(skip_serializing_if = "Option::is_none")]"#;
    OPTIONAL
        .iter()
        .fold(builder, |builder, name| builder.field_attribute(name, omitted))
        .bytes(".")
        .btree_map(".")
        .compile_fds(all)?;
    Ok(())
}
