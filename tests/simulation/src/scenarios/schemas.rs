//! A topic whose Schema keeps changing.

use std::collections::BTreeSet;

use futures::future::join_all;
use millrace_api::proto::admin::{
    Compatibility, Enforcement, SchemaConfig, SchemaVersion, TopicType, resource::Config,
};
use millrace_client::ErrorKind;
use millrace_workload::{Fate, Wrong};

use super::{Context, Report, apply, message, number, persist, read_all, topic};

const VERSIONS: u64 = 32;
const AT_ONCE: u64 = 4;

/// Each version allows only even numbers or only odd ones, and retires the one before. Messages of both kinds share
/// batches. From the moment that `apply` returns, those that it allows must be stored and the others refused.
pub async fn run(mut context: Context) -> Report {
    let client = context.client().await;
    apply(&client, "shaped", Config::Topic(topic(TopicType::Stream, 2))).await;
    let (topic, mut versions, mut next) = (client.topic("shaped"), 0, 0);
    let (mut confirmed, mut forbidden, mut findings) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    while context.pause(400 * u64::from(context.slowness)).await {
        if versions == 0 || (versions < VERSIONS && context.random.u8(..8) == 0) {
            versions += 1;
            apply(&client, "shaped", Config::Schema(schema(versions))).await;
        }
        let numbers = next..next + AT_ONCE;
        next = numbers.end;
        let results =
            join_all(numbers.clone().map(|number| topic.publish(message(number as u32 % 64, number)))).await;
        for (number, result) in numbers.zip(results) {
            let is_allowed = number % 2 == versions % 2;
            match Fate::of(&result) {
                Fate::Confirmed if is_allowed => _ = confirmed.insert(number),
                // It may yet arrive, under a later version.
                Fate::Unknown => {}
                _ => _ = forbidden.insert(number),
            }
            if is_allowed && result.is_err_and(|error| error.kind == ErrorKind::SchemaViolation) {
                findings.push((Wrong::Lost, format!("shaped: {number} fits, and was refused")));
            }
        }
    }
    let held =
        BTreeSet::from_iter(persist(async || read_all(&client, "shaped").await).await.iter().map(number));
    findings.extend(
        confirmed.difference(&held).map(|number| (Wrong::Lost, format!("shaped: {number} is not stored"))),
    );
    findings.extend(
        forbidden.intersection(&held).map(|number| (Wrong::Invented, format!("shaped: {number} is stored"))),
    );
    // The check that every topic still takes messages sends any numbers.
    let open = SchemaConfig { enforcement: Enforcement::Report.into(), ..schema(versions.max(1)) };
    apply(&client, "shaped", Config::Schema(open)).await;
    Report { messages: confirmed.len(), seen: format!("{held:?}"), findings }
}

fn schema(count: u64) -> SchemaConfig {
    let version = |number: u64| SchemaVersion {
        name: format!("v{number}"),
        json_schema: [r#"{"multipleOf":2}"#, r#"{"not":{"multipleOf":2}}"#][number as usize % 2].into(),
        retired: number < count,
    };
    SchemaConfig {
        topic: "shaped".into(),
        r#type: "message".into(),
        versions: (1..=count).map(version).collect(),
        compatibility: Compatibility::None.into(),
        ..Default::default()
    }
}
