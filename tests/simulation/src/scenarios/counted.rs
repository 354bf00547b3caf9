//! Subscriptions that lose messages to a rule or to a mistake. Every one of those must be counted.

use millrace_api::proto::admin::{TopicConfig, TopicType, resource::Config};
use millrace_workload::accounting::{Accounts, WANTED};
use tokio::task::JoinSet;

use super::{Context, Report, apply, persist, topic};

pub async fn filter_edits(context: Context) -> Report {
    run(context, "filtered", topic(TopicType::Queue, 2), true).await
}

pub async fn retention(mut context: Context) -> Report {
    let mut config = topic(context.random.choice([TopicType::Stream, TopicType::Queue]).unwrap(), 2);
    if context.random.bool() {
        config.max_age_ms = Some(3000)
    } else {
        config.max_bytes = Some(2000)
    }
    run(context, "retained", config, false).await
}

async fn run(mut context: Context, name: &'static str, config: TopicConfig, meddles: bool) -> Report {
    let (client, mut accounts, calm) = (context.client().await, Accounts::new(name), context.calm.clone());
    let reroutes = meddles && context.random.bool();
    accounts.may_overcount = reroutes || config.max_age_ms.or(config.max_bytes).is_some();
    apply(&client, name, Config::Topic(config)).await;
    persist(async || accounts.declare(&client, WANTED).await).await;
    let (mut worker, mut others) = (JoinSet::new(), JoinSet::new());
    worker.spawn(accounts.clone().work(client.clone(), context.random.fork(), calm.clone()));
    others.spawn(accounts.clone().publish(client.clone(), context.random.fork(), calm.clone()));
    if meddles {
        others.spawn(accounts.clone().meddle(client.clone(), context.random.fork(), calm));
    }
    if reroutes {
        context.keep_rerouting(client.clone(), name, 3000).await;
    }
    others.join_all().await;
    let (findings, messages) = (accounts.check(&client).await, accounts.confirmed());
    Report { messages, seen: format!("{:?}", client.subscription(name).status().await), findings }
}
