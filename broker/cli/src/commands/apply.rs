//! `millrace apply`.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use millrace_api::{
    ErrorKind,
    proto::admin::{Change, Kind, Resource, resource::Config},
};
use millrace_client::Client;
use millrace_crds::{
    export::{Difference, Manifest},
    manifest::Manifests,
};
use serde::Serialize;

use crate::{
    global::{Format, Global},
    output,
};

pub const NOTHING_DECLARED: &str =
    "the manifests declare no Topic, Subscription, ConsumerGroup or Schema of millrace.dev/v1";

#[derive(clap::Args)]
pub struct Args {
    /// A file, a directory, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Have the broker check the manifests and say which fields would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// What became of one resource.
#[derive(Serialize)]
pub struct Report {
    kind: &'static str,
    name: String,
    change: &'static str,
    /// In a dry run: the messages that an edited filter takes out of the backlog.
    #[serde(rename = "takenOut", skip_serializing_if = "Option::is_none")]
    taken_out: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    /// In a dry run: the fields that would change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Difference>,
}

impl Report {
    pub fn new(kind: Kind, name: String, change: Change) -> Self {
        let change = match change {
            Change::Unchanged => "unchanged",
            Change::Created => "created",
            Change::Configured => "configured",
            Change::Resumed => "resumed",
            Change::Retained => "retained",
            Change::Deleted => "deleted",
        };
        Self { kind: kind.noun(), name, change, taken_out: None, warnings: Vec::new(), fields: Vec::new() }
    }
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let manifests = read(&args.files)?;
    let resources = manifests.resources();
    ensure!(!resources.is_empty(), NOTHING_DECLARED);
    if let Some(asked) = &global.namespace
        && let Some(other) =
            resources.iter().find(|resource| !resource.namespace.is_empty() && resource.namespace != *asked)
    {
        bail!("{} is in the namespace {}, not in {asked}: leave -n out", other.name, other.namespace);
    }
    let client = global.client()?;
    let answer = client
        .apply_with_remarks(resources.clone(), args.dry_run)
        .await
        .map_err(|error| locate(&manifests, error))?;
    let mut reports = Vec::new();
    for (resource, change) in resources.into_iter().zip(answer.changes()) {
        let Some(kind) = resource.config.as_ref().map(Config::kind) else { continue };
        let mut report = Report::new(kind, resource.name.clone(), change);
        if args.dry_run && matches!(change, Change::Configured | Change::Resumed) {
            report.fields = differences(&client, kind, resource).await?;
        }
        reports.push(report);
    }
    for remark in answer.remarks {
        if let Some(report) = reports.get_mut(remark.resource as usize) {
            (report.taken_out, report.warnings) = (remark.taken_out, remark.warnings);
        }
    }
    if global.output == Format::Json {
        return Ok(output::json(&reports)?);
    }
    let suffix = if args.dry_run { " (dry run)" } else { "" };
    Ok(reports.iter().try_for_each(|report| {
        let Report { kind, name, change, taken_out, warnings, fields } = report;
        for warning in warnings {
            output::note(format!("warning: {kind}/{name}: {}", output::printable(warning)));
        }
        let effect = taken_out.map(|count| {
            format!(": the filter takes {} out of the backlog", output::count(count, "message"))
        });
        output::line(format!("{kind}/{name} {change}{suffix}{}", effect.unwrap_or_default()))?;
        fields
            .iter()
            .try_for_each(|field| output::line(format!("  {}", output::printable(&field.to_string()))))
    })?)
}

/// The fields in which `wanted` differs from what the brokers have. Brokers of 0.1 do not tell.
pub async fn differences(
    client: &Client,
    kind: Kind,
    wanted: Resource,
) -> millrace_api::Result<Vec<Difference>> {
    let client =
        if wanted.namespace.is_empty() { client.clone() } else { client.in_namespace(&wanted.namespace) };
    let present = match client.resource(kind, &wanted.name).await {
        Err(error) if error.kind == ErrorKind::NotFinalized => return Ok(Vec::new()),
        present => present?,
    };
    let wanted = Manifest::of(Resource { namespace: present.namespace.clone(), ..wanted })?;
    Ok(wanted.differences_from(&Manifest::of(present)?))
}

/// Reads manifests, and says what it passes over.
pub fn read(files: &[PathBuf]) -> anyhow::Result<Manifests> {
    let manifests = Manifests::read(files)?;
    manifests.notes.iter().for_each(|note| output::note(format!("note: {note}")));
    Ok(manifests)
}

/// A broker's refusal, with the file and line that it is about.
pub fn locate(manifests: &Manifests, error: millrace_api::Error) -> anyhow::Error {
    manifests.locate(&error.message).map_or_else(|| error.into(), Into::into)
}
