//! `millrace backup` and `millrace restore`.

mod places;
mod report;
pub mod restore;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use millrace_api::{Name, Time, duration};
use millrace_backup::{Backup, History, Manifest, Place, Progress, Prune, Pruned};
use places::Encryption;
use serde_json::json;

use crate::{
    global::{Format, Global},
    output::{self, count},
    progress,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back topics up while they are in use. After the first backup, only what is new is copied
    Create(CreateArgs),
    /// Show the backups in a place
    List(Source),
    /// Read every backup whole, and name what is damaged or missing
    Verify {
        #[command(flatten)]
        source: Source,
        /// Check the erasure keys in this place too
        #[arg(long, value_name = "URL")]
        keys_from: Option<String>,
        /// Only this backup
        #[arg(long, value_name = "ID")]
        backup: Option<String>,
    },
    /// Remove old backups, but never a cluster's newest
    Prune {
        #[command(flatten)]
        source: Source,
        /// Keep the backups that are younger than this
        #[arg(long, value_name = "DURATION", default_value = "14d", value_parser = duration::parse)]
        keep: Duration,
        /// Where the erasure keys are now [default: where each backup put them]
        #[arg(long, value_name = "URL")]
        keys_from: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    /// file:///PATH, s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH
    #[arg(long, value_name = "URL")]
    to: String,
    /// Another place, for the keys of topics with erasure
    #[arg(long, value_name = "URL")]
    keys_to: Option<String>,
    /// Leave those keys out. The messages of such topics are then restored as erased
    #[arg(long, conflicts_with = "keys_to")]
    without_keys: bool,
    /// Only this topic; may be repeated [default: the topics of all namespaces]
    #[arg(long = "topic", value_name = "NS/NAME")]
    topics: Vec<String>,
    /// Afterwards, remove this cluster's backups that are older than this
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    keep: Option<Duration>,
    #[command(flatten)]
    encryption: Encryption,
    /// For the operator: write the outcome to this file, as JSON
    #[arg(long, hide = true)]
    report_to: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Source {
    /// The URL that the backups were written to
    #[arg(long, value_name = "URL")]
    from: String,
    #[command(flatten)]
    encryption: Encryption,
}

pub async fn run(command: Command, global: &Global) -> anyhow::Result<()> {
    match command {
        Command::Create(args) => report::to(args.report_to.as_deref(), create(&args, global).await),
        Command::List(source) => list(&source.encryption.places()?.backups(&source.from)?, global).await,
        Command::Verify { source, keys_from, backup } => {
            let places = source.encryption.places()?;
            let keys = keys_from.map(|url| places.keys(&url)).transpose()?;
            verify(&places.backups(&source.from)?, keys.as_ref(), backup.as_deref(), global).await
        }
        Command::Prune { source, keep, keys_from } => {
            let places = source.encryption.places()?;
            let open_keys = &|url: &str| places.keys(keys_from.as_deref().unwrap_or(url));
            let prune = Prune {
                place: &places.backups(&source.from)?,
                cutoff: Time::now() - keep,
                cluster: None,
                open_keys,
            };
            let pruned = millrace_backup::prune(&prune).await?;
            ensure!(pruned.kept + pruned.removed.len() > 0, "{} has no backups", prune.place.url());
            pruned.notes.iter().for_each(|note| output::note(format!("note: {note}")));
            Ok(match global.output {
                Format::Json => output::json(
                    &json!({"removed": pruned.removed, "kept": pruned.kept, "freedBytes": pruned.freed_bytes}),
                ),
                Format::Text => output::line(describe_pruned(&pruned)),
            }?)
        }
    }
}

async fn create(args: &CreateArgs, global: &Global) -> anyhow::Result<serde_json::Value> {
    let places = args.encryption.places()?;
    let backup = Backup {
        to: places.backups(&args.to)?,
        keys: places.key_place(args.keys_to.as_deref(), args.without_keys)?,
        topics: args.topics.iter().map(|topic| topic_name(topic, global)).collect::<Result<_, _>>()?,
    };
    let (client, copied) = (global.client()?, Progress::default());
    let manifest = progress::bar(millrace_backup::create(&client, &backup, &copied), || copied.get()).await?;
    let Manifest { id, bytes, new_bytes, topics, .. } = &manifest;
    match global.output {
        Format::Json => output::json(&manifest),
        Format::Text => {
            let topics = count(topics.len() as u64, "topic");
            output::line(format!(
                "backup {id}: {topics} in {}, {} written",
                HumanBytes(*bytes),
                HumanBytes(*new_bytes)
            ))
        }
    }?;
    let history = History::read(&backup.to).await;
    let history =
        history.with_context(|| format!("the backup {id} is complete, but listing the others failed"))?;
    for url in history.other_places_of_keys(&manifest) {
        output::note(format!(
            "warning: earlier backups have erasure keys in {url}, which only a backup with that --keys-to clears of \
             forgotten ones"
        ));
    }
    if let Some(keep) = args.keep {
        // By the brokers' clock, as the backups' times are.
        let cutoff = Time(manifest.time.as_millisecond().try_into()?) - keep;
        let prune = Prune {
            place: &backup.to,
            cutoff,
            cluster: Some(&manifest.cluster),
            open_keys: &|url| places.keys(url),
        };
        let pruned = millrace_backup::prune(&prune)
            .await
            .with_context(|| format!("the backup {id} is complete, but pruning failed"))?;
        pruned.notes.iter().for_each(|note| output::note(format!("note: {note}")));
        output::note(describe_pruned(&pruned));
    }
    Ok(report::of(&manifest))
}

async fn list(place: &Place, global: &Global) -> anyhow::Result<()> {
    let history = read_history(place).await?;
    history
        .unread
        .iter()
        .filter(|unread| unread.error.is_damage())
        .for_each(|unread| output::note(format!("warning: {}", unread.error)));
    let cells = |backup: &Manifest| {
        [
            backup.id.clone(),
            backup.time.strftime("%FT%TZ").to_string(),
            backup.cluster.clone(),
            format!("{}{}", backup.topics.len(), if backup.partial { " (chosen)" } else { "" }),
            HumanBytes(backup.bytes).to_string(),
            HumanBytes(backup.new_bytes).to_string(),
        ]
    };
    Ok(match global.output {
        Format::Json => output::json(&json!({"backups": history.backups})),
        Format::Text if history.backups.is_empty() => output::line(format!("{} has no backups", place.url())),
        Format::Text => output::line(output::table(
            ["BACKUP", "TIME", "CLUSTER", "TOPICS", "SIZE", "WRITTEN"],
            history.backups.iter().map(cells).collect(),
        )),
    }?)
}

async fn verify(
    place: &Place,
    keys: Option<&Place>,
    only: Option<&str>,
    global: &Global,
) -> anyhow::Result<()> {
    let (history, read) = (read_history(place).await?, Progress::default());
    let verified =
        progress::bar(millrace_backup::verify(place, keys, &history, only, &read), || read.get()).await?;
    ensure!(!verified.backups.is_empty(), "{} has no backups", place.url());
    for url in &verified.unchecked_keys {
        output::note(format!(
            "note: the erasure keys were not checked: add --keys-from {}",
            output::printable(url)
        ));
    }
    let is_whole = |id: &&String| verified.faults.iter().all(|fault| !fault.backups.contains(id));
    let whole = Vec::from_iter(verified.backups.iter().filter(is_whole));
    if global.output == Format::Json {
        let faults = verified.faults.iter().map(
            |fault| json!({"error": fault.error.to_string(), "topic": fault.topic, "backups": fault.backups}),
        );
        output::json(&json!({"whole": whole, "faults": Vec::from_iter(faults)}))?;
    } else {
        for fault in &verified.faults {
            let topic = fault.topic.as_ref().map(|topic| format!("topic {topic} in ")).unwrap_or_default();
            let backups = match &fault.backups[..] {
                [first, _, .., last] => {
                    format!("{} from {first} to {last}", count(fault.backups.len() as u64, "backup"))
                }
                few => format!("backup {}", few.join(" and ")),
            };
            output::line(format!("{topic}{backups}: {}", fault.error))?;
        }
        if let Some(newest) = whole.last() {
            output::line(format!(
                "{} whole, of which the newest is {newest}",
                count(whole.len() as u64, "backup")
            ))?;
        }
    }
    let broken = verified.backups.len() - whole.len();
    ensure!(broken == 0, "{} cannot be restored whole", count(broken as u64, "backup"));
    Ok(())
}

/// Says so if some backups need another key.
async fn read_history(place: &Place) -> anyhow::Result<History> {
    let history = History::read(place).await?;
    let unreadable = Vec::from_iter(history.unread.iter().filter(|unread| !unread.error.is_damage()));
    if let Some(last) = unreadable.last() {
        output::note(format!(
            "note: leaving out {}: {}",
            count(unreadable.len() as u64, "backup"),
            last.error
        ));
    }
    Ok(history)
}

fn describe_pruned(Pruned { removed, kept, freed_bytes, key_sets, .. }: &Pruned) -> String {
    let keys = if *key_sets > 0 {
        format!(" and the erasure keys of {}", count(*key_sets as u64, "topic"))
    } else {
        String::new()
    };
    format!(
        "removed {}{keys}, kept {kept}, freed {}",
        count(removed.len() as u64, "backup"),
        HumanBytes(*freed_bytes)
    )
}

/// A name without a namespace is in that of `--namespace`.
fn topic_name(text: &str, global: &Global) -> anyhow::Result<Name> {
    match global.namespace().filter(|_| !text.contains('/')) {
        Some(namespace) => Name::new(namespace, text),
        None => text.parse(),
    }
    .context("--topic")
}
