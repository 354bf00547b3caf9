//! Topics that are made, deleted with their data retained, resumed, and at last purged. That a purged topic leaves no
//! rows behind is for [`replicas`](crate::replicas) to check.

use millrace_api::proto::admin::{DeletionPolicy, Kind, TopicType, resource::Config};
use millrace_client::{Client, ErrorKind};
use millrace_workload::Wrong;

use super::{Context, Report, apply, message, number, persist, read_all, topic};

pub async fn run(mut context: Context) -> Report {
    let (client, mut report) = (context.client().await, Report::default());
    // A call that has timed out may still arrive, so each round has a name of its own.
    for name in (0..).map(|round| format!("deleted-{round}")) {
        let declare = async || apply(&client, &name, Config::Topic(topic(TopicType::Stream, 2))).await;
        declare().await;
        let mut confirmed = Vec::new();
        for number in 0..5 {
            let published = client.topic(&name).publish(message(number as u32, number)).await;
            confirmed.extend(published.is_ok().then_some(number));
        }
        delete(&client, &name, DeletionPolicy::Retain).await;
        let held = loop {
            declare().await;
            if let Ok(held) = read_all(&client, &name).await {
                break Vec::from_iter(held.iter().map(number));
            }
        };
        let lost = confirmed.iter().filter(|number| !held.contains(number));
        report
            .findings
            .extend(lost.map(|number| (Wrong::Lost, format!("{name} was resumed without {number}"))));
        report.messages += confirmed.len();
        report.seen += &format!("{held:?}");
        delete(&client, &name, DeletionPolicy::Delete).await;
        if !context.pause(3000).await {
            break;
        }
    }
    report
}

async fn delete(client: &Client, name: &str, policy: DeletionPolicy) {
    persist(async || match client.delete(Kind::Topic, name, Some(policy)).await {
        // An earlier try has already deleted the topic.
        Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
        outcome => outcome.map(drop),
    })
    .await;
}
