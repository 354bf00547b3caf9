//! `millrace restore`.

use std::path::PathBuf;

use anyhow::Context;
use clap::{ArgMatches, Command, FromArgMatches, error::ErrorKind};
use millrace_api::Name;
use millrace_backup::{Progress, Restore, Restored, Wanted};
use serde_json::{Value, json};

use super::{places::Encryption, report, topic_name};
use crate::{
    global::{Format, Global},
    output, progress,
};

#[derive(clap::Args)]
pub struct Args {
    /// The URL that the backups were written to
    #[arg(long, value_name = "URL", required_unless_present = "cancel")]
    from: Option<String>,
    /// Where the keys of topics with erasure were written to
    #[arg(long, value_name = "URL")]
    keys_from: Option<String>,
    /// Restore the messages of such topics as erased
    #[arg(long, conflicts_with = "keys_from")]
    without_keys: bool,
    /// From `millrace backup list`
    #[arg(long, value_name = "ID", default_value = LATEST)]
    backup: String,
    #[command(flatten)]
    topics: Topics,
    /// Do nothing if a restore with this id has completed, and go on with its backup if one has begun
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    once: Option<String>,
    /// Give up every restore that has begun, and let its topics take publishes again
    #[arg(long, conflicts_with_all = ["from", "keys_from", "without_keys", "backup", "topics", "once"])]
    cancel: bool,
    #[command(flatten)]
    encryption: Encryption,
    /// For the operator: write the outcome to this file, as JSON
    #[arg(long, hide = true)]
    report_to: Option<PathBuf>,
}

const LATEST: &str = "latest";

/// Each `--topic`, with the `--as` that follows it.
struct Topics(Vec<(String, Option<String>)>);

#[derive(clap::Args)]
struct TopicFlags {
    /// Only this topic; may be repeated [default: all that the backup has]
    #[arg(long = "topic", value_name = "NS/NAME")]
    topics: Vec<String>,
    /// Restore the --topic before it under this name. Its subscriptions and schemas get NAME- in front of theirs
    #[arg(long = "as", value_name = "NAME", requires = "topics")]
    new_names: Vec<String>,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    match &args.from {
        Some(from) => report::to(args.report_to.as_deref(), restore(from, &args, global).await),
        None => cancel(global).await,
    }
}

async fn restore(from: &str, args: &Args, global: &Global) -> anyhow::Result<Value> {
    let wanted = |(topic, new_name): &(String, Option<String>)| {
        new_name
            .as_deref()
            .map(Name::check)
            .transpose()
            .context("--as names a topic of the same namespace")?;
        anyhow::Ok(Wanted { name: topic_name(topic, global)?, new_name: new_name.clone() })
    };
    let places = args.encryption.places()?;
    let restore = Restore {
        from: places.backups(from)?,
        keys: places.key_place(args.keys_from.as_deref(), args.without_keys)?,
        backup: Some(args.backup.trim().to_owned()).filter(|id| id != LATEST),
        topics: args.topics.0.iter().map(wanted).collect::<Result<_, _>>()?,
        once: args.once.clone(),
    };
    let (client, imported) = (global.client()?, Progress::default());
    let (report, names, text) =
        match progress::bar(millrace_backup::restore(&client, &restore, &imported), || imported.get()).await?
        {
            Restored::Earlier(id) => (
                json!({"backup": id}),
                Vec::new(),
                format!("this restore has already completed, from the backup {id}"),
            ),
            Restored::Now { backup, notes } => {
                notes.iter().for_each(|note| output::note(format!("note: {note}")));
                let names = Vec::from_iter(backup.topics.iter().map(|topic| topic.name.clone()));
                let text = format!(
                    "restored {} from the backup {}",
                    output::count(names.len() as u64, "topic"),
                    backup.id
                );
                (report::of(&backup), names, text)
            }
        };
    match global.output {
        Format::Json => output::json(&json!({"backup": report["backup"], "topics": names})),
        Format::Text => {
            names.iter().map(|name| format!("topic {name} restored")).chain([text]).try_for_each(output::line)
        }
    }?;
    Ok(report)
}

async fn cancel(global: &Global) -> anyhow::Result<()> {
    let names = millrace_backup::cancel_restores(&global.client()?).await?;
    Ok(match global.output {
        Format::Json => output::json(&json!({"topics": names})),
        Format::Text if names.is_empty() => output::line("no restore is under way"),
        Format::Text => {
            names.iter().try_for_each(|name| output::line(format!("cancelled the restore of topic {name}")))
        }
    }?)
}

impl FromArgMatches for Topics {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let TopicFlags { topics, new_names } = TopicFlags::from_arg_matches(matches)?;
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let mut pairs = Vec::from_iter(topics.into_iter().map(|topic| (topic, None)));
        for (place, name) in places("new_names").zip(new_names) {
            let before = places("topics").filter(|topic| *topic < place).count();
            // With one topic the order leaves no doubt.
            let index = if pairs.len() == 1 { Some(0) } else { before.checked_sub(1) };
            if index.is_none_or(|index| pairs[index].1.replace(name).is_some()) {
                return Err(clap::Error::raw(
                    ErrorKind::ArgumentConflict,
                    "each --as must follow a --topic of its own",
                ));
            }
        }
        Ok(Self(pairs))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|topics| *self = topics)
    }
}

impl clap::Args for Topics {
    fn augment_args(command: Command) -> Command {
        TopicFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        TopicFlags::augment_args_for_update(command)
    }
}
