//! `millrace forget`.

use anyhow::{Context, bail, ensure};
use millrace_api::proto::admin::resource::Config;
use millrace_client::Client;
use serde_json::json;

use crate::{
    global::{Format, Global},
    output,
};

#[derive(clap::Args)]
#[command(override_usage = "millrace forget [OPTIONS] <TOPIC|--all-topics> <SUBJECT|--all-subjects>")]
pub struct Args {
    /// The topic, and the value of its erasure.subjectAttribute
    #[arg(value_names = ["TOPIC", "SUBJECT"], num_args = 0..=2)]
    names: Vec<String>,
    /// The customer that the subject belongs to [default: the unnamed one]
    #[arg(long)]
    tenant: Option<String>,
    /// Every subject of the tenant, in place of SUBJECT
    #[arg(long, requires = "tenant")]
    all_subjects: bool,
    /// Every topic of the namespace that has erasure, in place of TOPIC
    #[arg(long)]
    all_topics: bool,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let (topic, subject) = match (&args.names[..], args.all_topics, args.all_subjects) {
        ([topic, subject], false, false) => (Some(topic), Some(subject)),
        ([topic], false, true) => (Some(topic), None),
        ([subject], true, false) => (None, Some(subject)),
        ([], true, true) => (None, None),
        _ => bail!("give a topic or --all-topics, and a subject or --all-subjects"),
    };
    let (client, tenant) = (global.client()?, args.tenant.unwrap_or_default());
    let forget = async |topic: &str| {
        let count = match subject {
            Some(subject) => client.topic(topic).forget(&tenant, subject).await?.into(),
            None => client.topic(topic).forget_tenant(&tenant).await?,
        };
        report(args.all_topics.then_some(topic), &tenant, subject, count, global.output)
    };
    if let Some(topic) = topic {
        return forget(topic).await;
    }
    // A failure in one topic must not leave the data in the others.
    let mut failed = 0;
    for topic in topics_with_erasure(&client).await? {
        if let Err(error) = forget(&topic).await.with_context(|| format!("topic/{topic}")) {
            output::note(format!("error: {}", output::with_causes(&error)));
            failed += 1;
        }
    }
    ensure!(failed == 0, "the data may remain in {}", output::count(failed, "topic"));
    Ok(())
}

/// Includes retained topics, so that the command reports that it cannot erase their data.
async fn topics_with_erasure(client: &Client) -> anyhow::Result<Vec<String>> {
    let mut topics = Vec::new();
    for resource in client.list().await?.into_iter().filter_map(|listed| listed.resource) {
        match resource.config {
            Some(Config::Topic(config)) if config.has_erasure() => topics.push(resource.name),
            Some(Config::Topic(_)) => {
                output::note(format!("note: topic/{} has no erasure, and keeps its data", resource.name))
            }
            _ => {}
        }
    }
    ensure!(!topics.is_empty(), "no topic of this namespace has erasure, so nothing can be forgotten");
    Ok(topics)
}

fn report(
    topic: Option<&str>,
    tenant: &str,
    subject: Option<&String>,
    count: u64,
    format: Format,
) -> anyhow::Result<()> {
    let of = if tenant.is_empty() { "without a tenant".into() } else { format!("of the tenant {tenant:?}") };
    let (mut answer, text) = match subject {
        Some(subject) if count == 0 => (
            json!({"subject": subject}),
            format!("there is nothing to forget of the subject {subject:?} {of}"),
        ),
        Some(subject) => (json!({"subject": subject}), format!("forgot the subject {subject:?} {of}")),
        None => (json!({"subjects": count}), format!("forgot {} {of}", output::count(count, "subject"))),
    };
    (answer["tenant"], answer["hadKey"]) = (tenant.into(), (count > 0).into());
    Ok(match (format, topic) {
        (Format::Json, None) => output::json(&answer),
        (Format::Json, Some(topic)) => {
            answer["topic"] = topic.into();
            output::line(answer)
        }
        (Format::Text, None) => output::line(text),
        (Format::Text, Some(topic)) => output::line(format!("topic/{topic}: {text}")),
    }?)
}
