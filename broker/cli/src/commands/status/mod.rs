//! `millrace status`.

mod trouble;

use std::{io::IsTerminal, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::BinaryBytes;
use millrace_api::{
    ErrorKind, Result,
    proto::{
        admin::{Delivery, Kind, Resource, TopicType, resource::Config},
        broker::Listed,
    },
};
use millrace_client::{Client, Listing, SubscriptionStatus, TopicStatus};
use serde::Serialize;

use crate::{
    global::{Format, Global},
    output,
};

const WATCH_EVERY: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const CALLS_AT_ONCE: usize = 16;
const NAMES_SHOWN: usize = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Only the resources of this name, with the busiest tenants and the stuck keys
    name: Option<String>,
    /// Show it again every second, with the busiest tenants and the stuck keys
    #[arg(short, long)]
    watch: bool,
    /// In every namespace that you may see. Names are then written as namespace/name
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Default, Serialize)]
struct Overview {
    topics: Vec<Topic>,
    subscriptions: Vec<Subscription>,
    groups: Vec<Group>,
    schemas: Vec<Schema>,
    #[serde(skip)]
    in_detail: bool,
}

#[derive(Serialize)]
struct Topic {
    #[serde(skip)]
    namespace: String,
    name: String,
    r#type: String,
    state: &'static str,
    #[serde(flatten)]
    status: Option<TopicStatus>,
    /// Of a retained topic, which has no other figures.
    #[serde(rename = "bytes", skip_serializing_if = "Option::is_none")]
    retained_bytes: Option<u64>,
}

#[derive(Serialize)]
struct Subscription {
    name: String,
    topic: String,
    delivery: String,
    state: &'static str,
    #[serde(flatten)]
    status: Option<SubscriptionStatus>,
    #[serde(rename = "stuckKeys", skip_serializing_if = "Option::is_none")]
    stuck_keys: Option<Vec<trouble::StuckKey>>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    subscription: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tier: Option<String>,
    /// The topic has no such tier.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    idle: bool,
    /// `None`: the workers pull.
    handler: Option<String>,
}

#[derive(Serialize)]
struct Schema {
    name: String,
    topic: String,
    r#type: String,
    /// Those that publishers may use.
    versions: Vec<String>,
    enforcement: String,
}

enum Row {
    Topic(Topic),
    Subscription(Subscription),
    Group(Group),
    Schema(Schema),
}

pub async fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    tokio::select! {
        outcome = show(&args, global) => outcome,
        () = output::closed(), if args.watch => Ok(()),
    }
}

async fn show(args: &Args, global: &Global) -> anyhow::Result<()> {
    let (client, mut shown) = (global.client()?, false);
    loop {
        let overview = match Overview::fetch(&client, args).await {
            // Whoever watches is waiting for an outage to end.
            Err(error)
                if shown
                    && error.downcast_ref::<millrace_api::Error>().is_some_and(|e| e.kind.is_transient()) =>
            {
                output::note(format!("{error}; trying again"));
                tokio::time::sleep(WATCH_EVERY).await;
                continue;
            }
            overview => overview?,
        };
        shown = true;
        match global.output {
            Format::Json if args.watch => output::line(serde_json::to_string(&overview)?),
            Format::Json => output::json(&overview),
            Format::Text if !args.watch => output::line(overview.tables()),
            Format::Text if std::io::stdout().is_terminal() => {
                output::line(format!("{CLEAR_SCREEN}{}", overview.tables()))
            }
            Format::Text => output::line(overview.tables() + "\n"),
        }?;
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

/// Shows resources that are all of one `kind`.
pub async fn show_kind(
    client: &Client,
    kind: Kind,
    listed: Vec<Listed>,
    qualified: bool,
    format: Format,
) -> anyhow::Result<()> {
    let (is_empty, plural) = (listed.is_empty(), format!("{}s", kind.noun()));
    let overview = Overview::of(client, listed, false, qualified).await?;
    match format {
        Format::Json => {
            output::json(&serde_json::json!({&plural: serde_json::to_value(&overview)?[&plural].take()}))?
        }
        Format::Text if is_empty => output::note(format!("There are no {plural}.")),
        Format::Text => output::line(overview.tables())?,
    }
    Ok(())
}

impl Overview {
    async fn fetch(client: &Client, args: &Args) -> anyhow::Result<Self> {
        let mut listing = Listing::default();
        listing.all_namespaces = args.all_namespaces;
        let mut listed = client.declared(&listing).await?;
        if let Some(name) = args.name.as_deref() {
            listed.retain(|listed| listed.resource.as_ref().is_some_and(|resource| resource.name == name));
            ensure!(
                !listed.is_empty(),
                "this namespace has no topic, subscription, group or schema named {name:?}"
            );
        }
        Self::of(client, listed, args.watch || args.name.is_some(), args.all_namespaces).await
    }

    /// With `qualified`, each name has its namespace in front.
    async fn of(
        client: &Client,
        listed: Vec<Listed>,
        in_detail: bool,
        qualified: bool,
    ) -> anyhow::Result<Self> {
        let mut rows = stream::iter(listed)
            .map(|listed| row(client, listed, in_detail, qualified))
            .buffered(CALLS_AT_ONCE);
        let mut overview = Self { in_detail, ..Self::default() };
        while let Some(row) = rows.try_next().await? {
            match row {
                Some(Row::Topic(topic)) => overview.topics.push(topic),
                Some(Row::Subscription(subscription)) => overview.subscriptions.push(subscription),
                Some(Row::Group(group)) => overview.groups.push(group),
                Some(Row::Schema(schema)) => overview.schemas.push(schema),
                None => {}
            }
        }
        Ok(overview)
    }

    fn tables(self) -> String {
        let (mut tables, trouble) = (Vec::new(), trouble::tables(&self.subscriptions, self.in_detail));
        let tiers: Vec<_> = self.topics.iter().flat_map(Topic::tier_cells).collect();
        let changes: Vec<_> = self.topics.iter().flat_map(Topic::remarks).collect();
        let remarks: Vec<_> = self.subscriptions.iter().flat_map(Subscription::remarks).collect();
        if !self.topics.is_empty() {
            let heading = ["TOPIC", "TYPE", "STATE", "PARTITIONS", "MESSAGES", "SIZE"];
            tables.push(output::table(heading, self.topics.into_iter().map(Topic::cells).collect()));
        }
        if !tiers.is_empty() {
            tables.push(output::table(["TOPIC", "TIER", "TENANTS", "WEIGHT", "PARTITIONS", "POOL"], tiers));
        }
        if !changes.is_empty() {
            tables.push(changes.join("\n"));
        }
        if !self.subscriptions.is_empty() {
            let heading = [
                "SUBSCRIPTION",
                "TOPIC",
                "DELIVERY",
                "STATE",
                "BACKLOG",
                "IN FLIGHT",
                "DEAD LETTERS",
                "OLDEST",
            ];
            tables.push(output::table(
                heading,
                self.subscriptions.into_iter().map(Subscription::cells).collect(),
            ));
        }
        if !remarks.is_empty() {
            tables.push(remarks.join("\n"));
        }
        if !self.groups.is_empty() {
            let cells = |group: Group| {
                [
                    group.name,
                    group.subscription,
                    group
                        .tier
                        .map_or("-".into(), |tier| if group.idle { tier + " (no such tier)" } else { tier }),
                    group.handler.unwrap_or("none: the workers pull".into()),
                ]
            };
            tables.push(output::table(
                ["GROUP", "SUBSCRIPTION", "TIER", "HANDLER"],
                self.groups.into_iter().map(cells).collect(),
            ));
        }
        if !self.schemas.is_empty() {
            let cells = |Schema { name, topic, r#type, versions, enforcement }| {
                [name, topic, output::cell(&r#type), versions.join(", "), enforcement]
            };
            let heading = ["SCHEMA", "TOPIC", "TYPE", "VERSIONS", "ENFORCEMENT"];
            tables.push(output::table(heading, self.schemas.into_iter().map(cells).collect()));
        }
        tables.extend(trouble);
        if tables.is_empty() {
            "This namespace has no topics. Declare one with `millrace apply -f FILE`.".into()
        } else {
            tables.join("\n\n")
        }
    }
}

impl Topic {
    fn tier_cells(&self) -> impl Iterator<Item = [String; 6]> {
        self.status.iter().flat_map(|status| &status.tiers).map(|tier| {
            let [tenants, weight, partitions] =
                [tier.tenants, tier.weight, tier.partitions].map(|n| n.to_string());
            let (partitions, pool) =
                tier.pool.clone().map_or(("shared".into(), "-".into()), |pool| (partitions, pool));
            [self.name.clone(), tier.name.clone(), tenants, weight, partitions, pool]
        })
    }

    fn remarks(&self) -> Vec<String> {
        let (name, Some(status)) = (&self.name, &self.status) else { return Vec::new() };
        let change =
            status.change.iter().map(|change| format!("The routes of {name} are changing: {change}."));
        let held = status.held_by.iter().map(|holder| {
            let messages = output::count(holder.messages, "message");
            format!(
                "The subscription {} holds {messages} in {name}, and is {}.",
                holder.subscription, holder.state
            )
        });
        let unmatched = (status.unmatched + status.unmatched_dropped > 0).then(|| {
            let kept = output::count(status.unmatched, "message");
            format!(
                "{name} keeps {kept} that no subscription matches, and has dropped {}.",
                status.unmatched_dropped
            )
        });
        let delayed = (status.delayed > 0).then(|| {
            format!(
                "{name} holds {} ({}).",
                output::count(status.delayed, "delayed message"),
                BinaryBytes(status.delayed_bytes)
            )
        });
        let full = status.full.iter().map(|cause| format!("{name} refuses publishes: {cause}."));
        // Those of its own namespace have rows of their own.
        let foreign = Vec::from_iter(
            status
                .subscribers
                .iter()
                .filter(|other| other.split('/').next() != Some(&self.namespace))
                .cloned(),
        );
        let foreign = (!foreign.is_empty()).then(|| {
            let named = some_of(foreign.iter().take(NAMES_SHOWN).cloned(), foreign.len());
            format!("{name} has subscribers in other namespaces: {named}.")
        });
        change.chain(foreign).chain(full).chain(held).chain(unmatched).chain(delayed).collect()
    }

    fn cells(self) -> [String; 6] {
        let figures = |s: TopicStatus| {
            let sealed = s.partitions.iter().filter(|partition| partition.sealed).count();
            let open = s.partitions.len() - sealed;
            [
                if sealed == 0 { open.to_string() } else { format!("{open} + {sealed} sealed") },
                s.messages.to_string(),
                BinaryBytes(s.bytes).to_string(),
            ]
        };
        let [partitions, messages, size] = self.status.map_or_else(dashes, figures);
        let size = self.retained_bytes.map_or(size, |bytes| BinaryBytes(bytes).to_string());
        [self.name, self.r#type, self.state.into(), partitions, messages, size]
    }
}

impl Subscription {
    fn remarks(&self) -> Vec<String> {
        let (name, Some(status)) = (&self.name, &self.status) else { return Vec::new() };
        let future = status
            .starts_at
            .iter()
            .map(|time| format!("{name} passes over all that is published until {time}."));
        let withheld = (status.withheld > 0).then(|| {
            let messages = output::count(status.withheld, "message");
            format!("{name} gets {messages} back if the edit of its filter is reverted.")
        });
        let paused = (!status.paused_tenants.is_empty()).then(|| {
            let named = status.paused_tenants.iter().take(NAMES_SHOWN).map(|tenant| output::cell(tenant));
            format!(
                "{name} has {}: {}.",
                output::count(status.paused_tenants.len() as u64, "paused tenant"),
                some_of(named, status.paused_tenants.len())
            )
        });
        future.chain(withheld).chain(paused).collect()
    }

    fn cells(self) -> [String; 8] {
        let figures = |s: SubscriptionStatus| {
            let oldest = output::age(s.oldest_age_seconds, s.backlog);
            [s.backlog.to_string(), s.in_flight.to_string(), s.dead_letters.to_string(), oldest]
        };
        let [backlog, in_flight, dead_letters, oldest] = self.status.map_or_else(dashes, figures);
        [self.name, self.topic, self.delivery, self.state.into(), backlog, in_flight, dead_letters, oldest]
    }
}

async fn row(client: &Client, listed: Listed, in_detail: bool, qualified: bool) -> Result<Option<Row>> {
    let Some(Resource { namespace, name: own, config: Some(config) }) = listed.resource else {
        return Ok(None);
    };
    let client = client.in_namespace(&namespace);
    let name = if qualified { format!("{namespace}/{own}") } else { own.clone() };
    Ok(Some(match config {
        Config::Topic(config) => {
            let status = figures(client.topic(&own).status()).await?;
            let r#type = format!("{:?}", TopicType::try_from(config.r#type).unwrap_or_default());
            let state = match &status {
                _ if listed.retained => "retained",
                Err(state) => state,
                Ok(status) if status.change.is_some() => "changing",
                Ok(status) if status.full.is_some() => "full",
                Ok(_) => "active",
            };
            let (status, retained_bytes) = (status.ok().filter(|_| !listed.retained), listed.retained_bytes);
            Row::Topic(Topic { namespace, name, r#type, state, status, retained_bytes })
        }
        Config::Subscription(config) => {
            let subscription = client.subscription(&own);
            let status = figures(subscription.status()).await?;
            let stuck_keys = match &status {
                Ok(_) if in_detail => figures(trouble::stuck_keys(&subscription)).await?.ok(),
                _ => None,
            };
            let state = match status {
                _ if listed.retained => "retained",
                Err(state) => state,
                Ok(_) if config.paused => "paused",
                Ok(_) => "active",
            };
            let delivery = format!("{:?}", Delivery::try_from(config.delivery).unwrap_or_default());
            Row::Subscription(Subscription {
                name,
                topic: config.topic,
                delivery,
                state,
                status: status.ok(),
                stuck_keys,
            })
        }
        Config::Schema(config) => {
            let (enforcement, versions) =
                (format!("{:?}", config.enforcement()), config.versions.into_iter());
            let versions = versions.filter(|version| !version.retired).map(|version| version.name).collect();
            Row::Schema(Schema { name, topic: config.topic, r#type: config.r#type, versions, enforcement })
        }
        Config::Group(config) => {
            let handler =
                config.handler.map(|handler| format!("http://127.0.0.1:{}{}", handler.port, handler.path));
            let idle = !config.tier.is_empty()
                && (client.subscription(&config.subscription).tiers().await)
                    .is_ok_and(|tiers| tiers.iter().all(|tier| tier.name != config.tier));
            Row::Group(Group {
                name,
                subscription: config.subscription,
                tier: Some(config.tier).filter(|tier| !tier.is_empty()),
                idle,
                handler,
            })
        }
    }))
}

/// The answer to `call`, or the state to show in its place. A partition without a leader must not hide the other rows.
async fn figures<T>(call: impl Future<Output = Result<T>>) -> Result<Result<T, &'static str>> {
    match tokio::time::timeout(ANSWER_WITHIN, call).await {
        Err(_) => Ok(Err("unavailable")),
        Ok(Err(error)) if error.kind == ErrorKind::NotFound => Ok(Err("no topic")),
        Ok(Err(error)) if error.kind == ErrorKind::Forbidden => Ok(Err("no access")),
        Ok(answer) => answer.map(Ok),
    }
}

/// Joins the names that are shown, and says how many of `all` are left out.
fn some_of(named: impl Iterator<Item = String>, all: usize) -> String {
    named
        .chain((all > NAMES_SHOWN).then(|| format!("and {} more", all - NAMES_SHOWN)))
        .collect::<Vec<_>>()
        .join(", ")
}

fn dashes<const N: usize>() -> [String; N] {
    std::array::from_fn(|_| "-".into())
}
