//! Tenants that publish faster than their quota.

use std::collections::BTreeSet;

use futures::future::join_all;
use millrace_api::proto::admin::{TenantQuota, TopicConfig, TopicType, resource::Config};
use millrace_client::ErrorKind;
use millrace_workload::{Fate, Wrong};

use super::{Context, Report, TENANTS, apply, message, number, persist, read_all, topic};

const PER_SECOND: u64 = 2;
const PER_CALL: u64 = 3;

/// One tenant sends calls that span partitions, far too many. Another, whose messages share its batches, must never be
/// refused for that. What was refused must not be stored.
pub async fn run(mut context: Context) -> Report {
    let client = context.client().await;
    let tenant_quota = Some(TenantQuota { per_second: Some(PER_SECOND), bytes_per_second: None });
    let plain = topic(TopicType::Stream, 3);
    apply(&client, "metered", Config::Topic(TopicConfig { tenant_quota, ..plain.clone() })).await;
    let (topic, mut next) = (client.topic("metered"), 0);
    let (mut confirmed, mut refused, mut findings) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    while context.pause(1000 * u64::from(context.slowness)).await {
        // Each round has a modest tenant's one message, and then the greedy tenant's two calls.
        let calls =
            [next..next + 1, next + 1..next + 1 + PER_CALL, next + 1 + PER_CALL..next + 1 + 2 * PER_CALL];
        let modest = std::mem::replace(&mut next, calls[2].end);
        let send = async |numbers: std::ops::Range<u64>| {
            let key = |number| if number == modest { 1 } else { (number % 16) as u32 * TENANTS };
            match topic.send(numbers.clone().map(|number| message(key(number), number)).collect()).await {
                Ok(confirmations) => confirmations.await,
                Err(error) => numbers.map(|_| Err(error.clone())).collect(),
            }
        };
        for (number, result) in (modest..).zip(join_all(calls.map(send)).await.concat()) {
            match Fate::of(&result) {
                Fate::Confirmed => _ = confirmed.insert(number),
                Fate::Unknown => {}
                _ => _ = refused.insert(number),
            }
            if let Err(error) = result
                && error.kind == ErrorKind::OverQuota
                && number == modest
                && !error.message.contains("\"tenant-1\"")
            {
                findings
                    .push((Wrong::Lost, format!("metered: {number} was refused for another tenant's quota")));
            }
        }
    }
    let held =
        BTreeSet::from_iter(persist(async || read_all(&client, "metered").await).await.iter().map(number));
    findings.extend(
        confirmed.difference(&held).map(|number| (Wrong::Lost, format!("metered: {number} is not stored"))),
    );
    findings.extend(
        refused.intersection(&held).map(|number| (Wrong::Invented, format!("metered: {number} is stored"))),
    );
    // The check that every topic still takes messages does not wait for a quota.
    apply(&client, "metered", Config::Topic(plain)).await;
    Report { messages: confirmed.len(), seen: format!("{held:?}"), findings }
}
