//! Every delivery mode while routes change, with every delivery recorded and checked.

use millrace_api::proto::admin::{
    Delivery, GroupConfig, SubscriptionConfig, TopicConfig, TopicType, resource::Config,
};
use millrace_workload::{Consumption, Recorder, Wrong, check, drain};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Context, Report, apply, subscription, topic};

const WEEK_MS: u64 = 7 * 86_400_000;

#[derive(PartialEq)]
enum Routes {
    Changing,
    Fixed,
}

/// A Stream with two subscriptions, and a reader that follows it too.
pub async fn stream(mut context: Context) -> Report {
    let by_log = context.random.choice([Delivery::Partitioned, Delivery::Exclusive]).unwrap();
    let subscriptions = [("keyed", subscription("stream")), ("by-log", delivering("stream", by_log))];
    let config = TopicConfig { max_age_ms: Some(WEEK_MS), ..topic(TopicType::Stream, 3) };
    run(context, "stream", config, &subscriptions, Routes::Changing).await
}

pub async fn queue(mut context: Context) -> Report {
    let mut config = TopicConfig { max_age_ms: Some(WEEK_MS), ..topic(TopicType::Queue, 2) };
    if context.random.bool() {
        (config.deduplication_window_ms, config.subject_attribute) = (20_000, "partitionkey".into());
    }
    let subscriptions =
        [("jobs", subscription("queue")), ("competing", delivering("queue", Delivery::Competing))];
    run(context, "queue", config, &subscriptions, Routes::Changing).await
}

pub async fn limits(context: Context) -> Report {
    let limited = SubscriptionConfig { in_flight_per_tenant: 4, per_second: 200, ..subscription("limits") };
    run(context, "limits", topic(TopicType::Queue, 3), &[("limited", limited)], Routes::Changing).await
}

/// One partition that stays as it is, so that workers wait there, and get most messages with the entry that appends them.
pub async fn trickle(mut context: Context) -> Report {
    let kind = context.random.choice([TopicType::Stream, TopicType::Queue]).unwrap();
    let subscriptions =
        [("in-order", subscription("trickle")), ("any-order", delivering("trickle", Delivery::Competing))];
    run(context, "trickle", topic(kind, 1), &subscriptions, Routes::Fixed).await
}

fn delivering(topic: &str, delivery: Delivery) -> SubscriptionConfig {
    SubscriptionConfig { delivery: delivery.into(), ..subscription(topic) }
}

async fn run(
    mut context: Context,
    name: &'static str,
    config: TopicConfig,
    subscriptions: &[(&'static str, SubscriptionConfig)],
    routes: Routes,
) -> Report {
    let (client, is_stream, mut recorder) = (context.client().await, !config.is_queue(), Recorder::new(name));
    recorder.slowness = context.slowness;
    apply(&client, name, Config::Topic(config)).await;
    let (mut workers, mut publishers) = (JoinSet::new(), JoinSet::new());
    for (name, config) in subscriptions {
        apply(&client, name, Config::Subscription(config.clone())).await;
        let consumption = Consumption {
            ordered: config.delivery() != Delivery::Competing,
            in_flight_per_tenant: Some(config.in_flight_per_tenant).filter(|limit| *limit > 0),
            deliveries: Vec::new(),
        };
        recorder.history.lock().subscriptions.insert((*name).into(), consumption);
        let follows_log = matches!(config.delivery(), Delivery::Partitioned | Delivery::Exclusive);
        let mut groups = [""; 2];
        if !follows_log && routes == Routes::Changing && context.random.bool() {
            let group =
                GroupConfig { subscription: (*name).into(), tier: "gold".into(), ..Default::default() };
            apply(&client, name, Config::Group(group)).await;
            groups[0] = name;
        }
        for group in groups {
            let (client, random, calm) =
                (context.client().await, context.random.fork(), context.calm.clone());
            workers.spawn(recorder.clone().work(client, name, group.into(), follows_log, random, calm));
        }
    }
    for number in 0..2 {
        let client = context.client().await;
        publishers.spawn(recorder.clone().publish(
            client,
            number,
            context.random.fork(),
            context.calm.clone(),
        ));
    }

    let complete = CancellationToken::new();
    let write = async {
        if routes == Routes::Changing {
            context.keep_rerouting(client.clone(), name, 3000).await;
        }
        publishers.join_all().await;
        complete.cancel();
    };
    if is_stream {
        tokio::join!(write, recorder.read(&client, &complete));
    } else {
        write.await;
    }
    let mut findings = Vec::new();
    for (name, _) in subscriptions {
        findings.extend(drain(&client, name).await);
        if let Some(status) =
            client.subscription(name).status().await.ok().filter(|status| status.removed > 0)
        {
            findings.push((Wrong::Lost, format!("{name}: no rule was due, yet {:?}", status.removed_by)));
        }
    }
    let history = recorder.history.lock();
    findings.extend(check(&history));
    Report { messages: history.confirmed().count(), seen: format!("{history:?}"), findings }
}
