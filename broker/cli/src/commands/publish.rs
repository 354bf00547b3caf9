//! `millrace publish`.

use std::{
    cell::{Cell, OnceCell},
    ffi::OsString,
    io::IsTerminal,
    os::unix::ffi::OsStringExt,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use millrace_api::{
    AttributesBuilder, ErrorKind, Message, Timing, duration, limits, proto::admin::TopicConfig,
};
use millrace_client::{Confirmations, Published, Topic};
use serde::de::IgnoredAny;
use tokio::{io::AsyncReadExt, sync::mpsc};
use tokio_util::sync::CancellationToken;

use crate::{
    global::{Format, Global},
    lines::{Lines, READ_BYTES},
    output,
};

const LINES_IN_FLIGHT: usize = 4096;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// The message's data, or - for standard input [default: none]
    #[arg(allow_negative_numbers = true)]
    data: Option<OsString>,
    /// Publish each line of this file that is not empty; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    lines: Option<PathBuf>,
    /// The ordering key
    #[arg(long)]
    key: Option<String>,
    /// The customer
    #[arg(long)]
    tenant: Option<String>,
    /// The CloudEvent's type [default: message]
    #[arg(long)]
    r#type: Option<String>,
    /// The CloudEvent's id; with --lines, each line's number is added [default: a random one]
    #[arg(long)]
    id: Option<String>,
    /// The CloudEvent's source [default: millrace]
    #[arg(long)]
    source: Option<String>,
    /// Any other attribute. Unless datacontenttype is one, it is told from the data
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = attribute)]
    attributes: Vec<(String, String)>,
    /// In entity streams, store it only if its key is at this version; 0 for a new key. Lines are then
    /// stored together or not at all
    #[arg(long, value_name = "N")]
    expected_version: Option<u64>,
    /// Deliver it no sooner than this long from now, such as 10m; at most 366d
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with_all = ["deliver_at", "expected_version"])]
    delay: Option<Duration>,
    /// Deliver it no sooner than at this time: RFC 3339, or relative like +15m
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "expected_version")]
    deliver_at: Option<String>,
    /// Hand it out only within this long of when it is due
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    ttl: Option<Duration>,
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let timing = Timing::parse(args.deliver_at.as_deref(), args.delay, args.ttl)?;
    let topic = global.client()?.topic(&args.topic);
    let config = topic.config().await?;
    let messages = match &args.lines {
        Some(path) if args.expected_version.is_none() => {
            return stream(Lines::open(path).await?, (&args, timing), &topic, &config, global.output).await;
        }
        Some(path) => gather(Lines::open(path).await?, &args, &config).await?,
        None => vec![args.message(&config, args.id.clone(), data(&args).await?)?],
    };
    let messages = topic.timed(messages, timing).await?;
    let ids: Vec<_> = messages.iter().map(|message| message.id().to_owned()).collect();
    for (id, at) in ids.iter().zip(topic.send_expecting(messages, args.expected_version).await?.await) {
        report(id, at?, global.output)?;
    }
    Ok(())
}

async fn data(args: &Args) -> anyhow::Result<Vec<u8>> {
    let mut data = args.data.clone().unwrap_or_default().into_vec();
    if data == b"-" {
        data.clear();
        tokio::io::stdin().take(READ_BYTES).read_to_end(&mut data).await?;
        ensure!(
            data.len() <= limits::DATA_BYTES,
            "standard input is over the limit of 16 MiB for one message"
        );
    } else if args.data.is_none() && !std::io::stdin().is_terminal() {
        output::note("note: the message has no data; give - as DATA to read it from standard input");
    }
    Ok(data)
}

fn report(id: &str, at: Published, format: Format) -> anyhow::Result<()> {
    let version = at.version.map(|version| format!(", version {version}")).unwrap_or_default();
    let place = at.deliver_at.map_or_else(
        || format!("offset {}{version}", at.offset),
        |time| format!("due at {}", time.rfc3339()),
    );
    let verb = if at.duplicate { "already had" } else { "published" };
    Ok(match format {
        Format::Json => output::line(answer(id, at)),
        Format::Text => {
            output::line(format!("{verb} {} at partition {}, {place}", id.escape_debug(), at.partition,))
        }
    }?)
}

/// All the lines, for one request.
async fn gather(mut lines: Lines, args: &Args, config: &TopicConfig) -> anyhow::Result<Vec<Message>> {
    let (mut messages, mut bytes, types) = (Vec::new(), 0, ContentTypes::default());
    while let Some(data) = lines.next().await.transpose() {
        let message = data.and_then(|data| Ok(args.of_line(config, lines.number, data)?));
        let message = message.with_context(|| format!("{}:{}", lines.name, lines.number))?;
        types.note(&lines.name, lines.number, &message);
        bytes += message.size();
        messages.push(message);
        ensure!(
            messages.len() <= limits::REQUEST_MESSAGES && bytes <= limits::REQUEST_BYTES,
            "with --expected-version the lines are one request, of at most 10000 messages and 32 MiB"
        );
    }
    ensure!(!messages.is_empty(), "{} has no lines", lines.name);
    Ok(messages)
}

/// Stops reading at the first line that fails, and then learns what became of every line that was sent.
async fn stream(
    mut lines: Lines,
    (args, timing): (&Args, Timing),
    topic: &Topic,
    config: &TopicConfig,
    format: Format,
) -> anyhow::Result<()> {
    let (name, failed) = (lines.name.clone(), &CancellationToken::new());
    let (queue, mut queued) =
        mpsc::channel::<(u64, anyhow::Result<(String, Confirmations)>)>(LINES_IN_FLIGHT);
    let types = ContentTypes::default();
    let send_line = async |number, data| {
        let message = args.of_line(config, number, data)?;
        types.note(&name, number, &message);
        Ok((message.id().to_owned(), topic.send(topic.timed(vec![message], timing).await?).await?))
    };
    let send = async move {
        // The place comes first, so that no line is sent and then left out of the count.
        while let Ok(place) = queue.reserve().await {
            let Some(data) = lines.next().await.transpose() else { break };
            let sent = async { send_line(lines.number, data?).await }.await;
            let refused = sent.is_err();
            place.send((lines.number, sent));
            if refused {
                break;
            }
        }
    };
    // Biased, since the client takes a key's messages again as soon as their failure has been seen.
    let send_until_failure = async move {
        tokio::select! {
            biased;
            () = failed.cancelled() => {}
            () = send => {}
        }
    };
    let confirm = async {
        let mut tally = Tally::default();
        while let Some((number, sent)) = queued.recv().await {
            match sent {
                Ok((id, confirmations)) => {
                    for result in confirmations.await {
                        tally.count(number, &id, result, format);
                    }
                }
                Err(error) => _ = tally.failure.get_or_insert((number, error)),
            }
            if tally.failure.is_some() {
                failed.cancel();
            }
        }
        tally
    };
    let ((), tally) = tokio::join!(send_until_failure, confirm);
    tally.report(&name, format)
}

/// Warns once if some lines are JSON and others are not, which a typo or a pretty-printed document brings about.
#[derive(Default)]
struct ContentTypes {
    first_is_json: OnceCell<bool>,
    has_warned: Cell<bool>,
}

impl ContentTypes {
    fn note(&self, file: &str, number: u64, message: &Message) {
        let is_json = message.attributes().get("datacontenttype") == Some("application/json");
        if is_json != *self.first_is_json.get_or_init(|| is_json) && !self.has_warned.replace(true) {
            let this = if is_json { "JSON" } else { "not JSON" };
            output::note(format!(
                "warning: {file}:{number} is {this}, unlike the lines before it. Each line is one message"
            ));
        }
    }
}

/// What became of the lines.
#[derive(Default)]
struct Tally {
    /// Includes the duplicates.
    stored: u64,
    duplicates: u64,
    /// Of the stored lines, those behind the first that failed. They were sent before it was known.
    stored_later: u64,
    in_doubt: u64,
    /// The first failure, with its line's number.
    failure: Option<(u64, anyhow::Error)>,
}

impl Tally {
    fn count(&mut self, number: u64, id: &str, result: millrace_api::Result<Published>, format: Format) {
        match result {
            Ok(at) => {
                self.stored += 1;
                self.duplicates += u64::from(at.duplicate);
                self.stored_later += u64::from(self.failure.is_some());
                if format == Format::Json
                    && let Err(error) = output::line(answer(id, at))
                {
                    // As text, since a closed pipe is no success while lines are left to publish.
                    self.failure.get_or_insert_with(|| (number, anyhow!("cannot write the answer: {error}")));
                }
            }
            Err(error) => {
                self.in_doubt += u64::from(error.kind == ErrorKind::UnknownOutcome);
                self.failure.get_or_insert_with(|| (number, error.into()));
            }
        }
    }

    fn report(self, file: &str, format: Format) -> anyhow::Result<()> {
        if let Some((number, error)) = self.failure {
            let mut counts = format!("{} stored", output::count(self.stored, "message"));
            if self.stored_later > 0 {
                counts = format!("{counts}, {} of them from later lines", self.stored_later);
            }
            if self.in_doubt > 0 {
                counts = format!("{counts}; {} more may be stored", self.in_doubt);
            }
            return Err(error.context(format!("{file}:{number} (after {counts})")));
        }
        if format == Format::Text {
            let had = if self.duplicates > 0 {
                format!("; already had {}", self.duplicates)
            } else {
                String::new()
            };
            output::line(format!(
                "published {}{had}",
                output::count(self.stored - self.duplicates, "message")
            ))?;
        }
        Ok(())
    }
}

impl Args {
    fn of_line(&self, topic: &TopicConfig, number: u64, data: Vec<u8>) -> millrace_api::Result<Message> {
        self.message(topic, self.id.as_ref().map(|id| format!("{id}-{number}")), data)
    }

    fn message(
        &self,
        topic: &TopicConfig,
        id: Option<String>,
        data: Vec<u8>,
    ) -> millrace_api::Result<Message> {
        let mut named = vec![
            ("id", &id),
            ("source", &self.source),
            ("type", &self.r#type),
            (&topic.tenant_attribute, &self.tenant),
        ];
        // One attribute may be both the tenant and the key.
        if (&topic.key_attribute, &self.key) != (&topic.tenant_attribute, &self.tenant) {
            named.push((&topic.key_attribute, &self.key));
        }
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let all = named.chain(self.attributes.iter().map(|(name, value)| (name.as_str(), value)));
        let mut attributes =
            all.fold(AttributesBuilder::default(), |attributes, (name, value)| attributes.with(name, value));
        if !data.is_empty() && !attributes.has("datacontenttype") {
            attributes = attributes.with("datacontenttype", content_type(&data));
        }
        Message::new(attributes.fill_in(), data)
    }
}

fn content_type(data: &[u8]) -> &'static str {
    match str::from_utf8(data) {
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => "application/json",
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    }
}

fn answer(id: &str, at: Published) -> serde_json::Value {
    let mut answer = serde_json::json!({"id": id, "partition": at.partition, "duplicate": at.duplicate});
    match at.deliver_at {
        Some(time) => answer["deliverAt"] = time.rfc3339().into(),
        None => answer["offset"] = at.offset.0.into(),
    }
    at.version.inspect(|version| answer["version"] = (*version).into());
    answer
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE")
}
