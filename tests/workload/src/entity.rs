//! Writers that race on one key of an entity stream. Each event holds the version that its writer expected.

use std::{collections::HashMap, sync::Arc, time::Duration};

use fastrand::Rng;
use millrace_client::{AttributesBuilder, Client, ErrorKind, Message, ReadFrom, ReadOptions};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Finding, Wrong};

pub const MANIFEST_SPEC: &str = "entityStreams: true, partitions: 2";
pub const WRITERS: usize = 50;
const KEY: &str = "account";

/// By id: the version that a confirmed event was given, or `None` for one that was refused. A cheap handle.
#[derive(Clone, Default)]
pub struct Race(Arc<Mutex<HashMap<String, Option<u64>>>>);

/// A stored event's version and id, and the version that it expected.
type Event = (u64, String, u64);

impl Race {
    /// Writes to the topic `ledger`, with pauses of up to `pause`.
    pub async fn write(self, client: Client, mut random: Rng, pause: Duration, stop: CancellationToken) {
        let (topic, mut expected) = (client.topic("ledger"), 0);
        while !stop.is_cancelled() {
            let ids: Vec<_> = (0..random.u64(1..4)).map(|_| format!("{:032x}", random.u128(..))).collect();
            let event = |(id, before): (&String, u64)| {
                let attributes = AttributesBuilder::default().with("id", id).with("partitionkey", KEY);
                Message::new(attributes.fill_in(), before.to_string()).unwrap()
            };
            let Ok(sent) =
                topic.send_expecting(ids.iter().zip(expected..).map(event).collect(), Some(expected)).await
            else {
                continue;
            };
            let mut overtaken = false;
            for (id, result) in ids.into_iter().zip(sent.await) {
                let version = match result {
                    Ok(published) => published.version.inspect(|version| expected = *version),
                    Err(error) if error.kind == ErrorKind::UnknownOutcome => continue,
                    Err(error) => {
                        error.current_version.inspect(|current| (expected, overtaken) = (*current, true));
                        None
                    }
                };
                self.0.lock().insert(id, version);
            }
            if !overtaken {
                stop.run_until_cancelled(tokio::time::sleep(pause.mul_f64(random.f64()))).await;
            }
        }
    }

    pub fn confirmed(&self) -> usize {
        self.0.lock().values().flatten().count()
    }

    /// Once the writers have stopped.
    pub async fn check(&self, client: &Client) -> Vec<Finding> {
        let (mut options, mut events) = (ReadOptions::default(), Vec::new());
        (options.key, options.limit) = (Some(KEY.into()), 1000);
        loop {
            let page = client.topic("ledger").read(&options).await.unwrap();
            for stored in page.messages {
                let expected = str::from_utf8(stored.message.data()).unwrap().parse().unwrap();
                events.push((stored.version.unwrap(), stored.message.id().to_owned(), expected));
            }
            if page.caught_up {
                return findings(&self.0.lock(), &events);
            }
            options.from = ReadFrom::Cursor(page.cursor);
        }
    }
}

fn findings(answers: &HashMap<String, Option<u64>>, events: &[Event]) -> Vec<Finding> {
    let (mut findings, mut stored) = (Vec::new(), HashMap::new());
    for (place, (version, id, expected)) in (1..).zip(events) {
        let mut find = |wrong| {
            findings
                .push((wrong, format!("event {place} of the entity has version {version}, after {expected}")))
        };
        if [*version, expected + 1] != [place; 2] {
            find(Wrong::OutOfOrder);
        }
        if stored.insert(id, *version).is_some() {
            find(Wrong::Duplicated);
        }
        if answers.get(id) == Some(&None) {
            find(Wrong::Invented);
        }
    }
    let lost = answers.iter().filter(|(id, version)| version.is_some() && stored.get(id) != version.as_ref());
    findings.extend(
        lost.map(|(id, version)| (Wrong::Lost, format!("{id} is not the entity's version {version:?}"))),
    );
    findings
}

#[test]
fn a_gap_a_repeat_an_overtaken_writer_and_a_lost_event_are_found() {
    let answers = [("a".to_owned(), Some(1)), ("b".to_owned(), Some(2)), ("refused".to_owned(), None)].into();
    let wrongs = |events: &[(u64, &str, u64)]| {
        let events: Vec<_> =
            events.iter().map(|&(version, id, expected)| (version, id.into(), expected)).collect();
        Vec::from_iter(findings(&answers, &events).into_iter().map(|(wrong, _)| wrong))
    };
    assert_eq!(wrongs(&[(1, "a", 0), (2, "b", 1), (3, "unknown", 2)]), []);
    assert_eq!(wrongs(&[(1, "a", 0), (2, "b", 1), (4, "c", 3)]), [Wrong::OutOfOrder]);
    assert_eq!(wrongs(&[(1, "a", 0), (2, "b", 0)]), [Wrong::OutOfOrder]);
    assert_eq!(wrongs(&[(1, "a", 0), (2, "b", 1), (3, "c", 2), (4, "c", 3)]), [Wrong::Duplicated]);
    assert_eq!(wrongs(&[(1, "a", 0), (2, "refused", 1)]), [Wrong::Invented, Wrong::Lost]);
}
