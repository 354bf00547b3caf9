//! What `apply` says about resources that it takes: warnings, and what an edited filter would do.

use std::time::Duration;

use futures::{StreamExt, stream};
use millrace_api::{
    Error, Format, Name, Start, excerpt,
    proto::admin::{Remark, SubscriptionConfig},
};
use millrace_core::catalog::{Catalog, Declared, DeclaredSchema, Subscription};

use super::schemas;
use crate::{
    catalog::CatalogReplica,
    protocol::{KeptAnswer, KeptRequest, Request},
};

pub const STAYS_IN_FORCE: &str = "The expression has not changed, so it stays in force";
const PARTITIONS_AT_ONCE: usize = 8;
/// The time limit for counting all of one request's backlogs. Shorter than a client's timeout.
const COUNT_WITHIN: Duration = Duration::from_secs(6);

/// Gathers the remarks on `resources`. `before` is the catalog before they are applied, and
/// `faults` are the errors in their filters, by resource index. Only a `dry_run` counts backlogs, and tries schemas on stored events.
pub async fn gather(
    replica: &CatalogReplica,
    before: &Catalog,
    resources: &[Declared],
    faults: &[(usize, Error)],
    dry_run: bool,
) -> Vec<Remark> {
    let (mut remarks, deadline) = (Vec::new(), tokio::time::Instant::now() + COUNT_WITHIN);
    for (resource, declared) in (0..).zip(resources) {
        if let Declared::Topic(name, config) = declared {
            let warnings =
                Vec::from_iter(pasted("tiers.tenants", config.tiers.iter().flat_map(|tier| &tier.tenants)));
            let changed = before.topics.get(name).filter(|known| known.config.tiers != config.tiers);
            let tier_changes =
                changed.map(|known| config.tier_changes_since(&known.config)).unwrap_or_default();
            if !warnings.is_empty() || !tier_changes.is_empty() {
                remarks.push(Remark { resource, warnings, tier_changes, taken_out: None });
            }
        }
        if let Declared::Schema(DeclaredSchema(name, config)) = declared {
            let mut warnings = millrace_schema::warnings(config);
            warnings.extend(pasted("type", [&config.r#type]));
            if dry_run {
                warnings.extend(schemas::try_on_stored(replica, before, name, config, deadline).await);
            }
            remarks.extend((!warnings.is_empty()).then_some(Remark {
                resource,
                warnings,
                ..Remark::default()
            }));
        }
        let Declared::Subscription(name, config) = declared else { continue };
        let mut remark =
            Remark { resource, warnings: warnings(replica, before, name, config), ..Remark::default() };
        let own = faults.iter().filter(|(index, _)| *index == resource as usize);
        remark.warnings.extend(own.map(|(_, fault)| format!("{fault}. {STAYS_IN_FORCE}")));
        if let Some(known) =
            before.subscriptions.get(name).filter(|known| dry_run && !known.config.has_filter_of(config))
        {
            let (count, is_whole) = count_taken_out(replica, known, config, deadline).await;
            remark.taken_out = Some(count);
            if !is_whole {
                remark
                    .warnings
                    .push("not all of the backlog could be looked at, so the edit may take out more".into());
            }
        }
        if remark.taken_out.is_some() || !remark.warnings.is_empty() {
            remarks.push(remark);
        }
    }
    remarks
}

fn warnings(
    replica: &CatalogReplica,
    before: &Catalog,
    name: &Name,
    config: &SubscriptionConfig,
) -> Vec<String> {
    let known = before.subscriptions.get(name).map(|known| &known.config);
    // `start` takes effect only when the subscription is created, and `replay.from` only on an existing one.
    let start = known.is_none_or(|known| known.start == config.start).then_some(("start", &config.start));
    let replay = known.map(|_| ("replay.from", &config.replay_from));
    let future = [start, replay].into_iter().flatten().filter_map(|(field, text)| match text.parse() {
        Ok(Start::At(time)) if time > replica.clock.time() => {
            Some(Start::future_warning(field, &time.rfc3339()))
        }
        _ => None,
    });
    let has_prefix = config.filter_types.iter().any(|listed| listed.ends_with('*'));
    let early = (has_prefix && replica.raft.format() < Format::V2).then(|| {
        "under a broker of 0.1, a prefix in filter.types matches nothing: run `millrace finalize` to rule that out"
            .into()
    });
    let is_on_queue = before
        .subscriptions
        .get(name)
        .and_then(|known| before.topic_by_id(known.topic))
        .is_some_and(|topic| topic.config.is_queue());
    let is_edited = known.is_some_and(|known| !known.has_filter_of(config));
    let for_good = (is_on_queue && is_edited && replica.raft.format() < Format::V2).then(|| {
        "until you run `millrace finalize`, what the edited filter excludes from a Queue may be lost for good".into()
    });
    future.chain(early).chain(for_good).chain(pasted("filter.types", &config.filter_types)).collect()
}

/// A warning for the first of `values` with a character that looks like YAML's syntax, and so has become part of it.
fn pasted<'a>(field: &str, values: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let is_lookalike = |c: char| (c.is_whitespace() && !c.is_ascii()) || "\u{200b}\u{feff}“”，".contains(c);
    let value = values.into_iter().find(|value| value.contains(is_lookalike) || value.starts_with('‘'))?;
    Some(format!(
        "{field}: \"{}\" has an unusual space, quote or comma, and matches only a value that has it too",
        excerpt(value).escape_default()
    ))
}

/// Counts the backlog's messages that the `edited` filter would not match. Also returns whether the count is complete.
async fn count_taken_out(
    replica: &CatalogReplica,
    subscription: &Subscription,
    edited: &SubscriptionConfig,
    deadline: tokio::time::Instant,
) -> (u64, bool) {
    let ask = |group| {
        let request = KeptRequest::TakenOutBy(subscription.id, edited.clone());
        tokio::time::timeout_at(deadline, replica.peers.ask_leader(group, Request::Kept((group, request))))
    };
    let answers =
        stream::iter(replica.groups_of(subscription.topic)).map(ask).buffer_unordered(PARTITIONS_AT_ONCE);
    let add = async |(sum, is_whole), answer| match answer {
        Ok(Ok(KeptAnswer::TakenOut(count, is_all))) => (sum + count, is_whole && is_all),
        _ => (sum, false),
    };
    answers.fold((0, true), add).await
}
