//! A pipeline that is backed up again and again while its routes change, and restored beside itself.

use std::time::Duration;

use futures::future::join_all;
use millrace_api::{
    Name,
    proto::admin::{TopicType, resource::Config},
};
use millrace_backup::{Backup, Error, KeyPlace, Place, Progress, Restore, Wanted};
use millrace_client::{Client, ErrorKind};
use millrace_workload::pipeline::{Pipeline, STAGES};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Context, Report, apply, persist, subscription, topic};

/// One is restored while faults strike, and the others afterwards.
const RESTORED: usize = 3;

pub async fn run(mut context: Context) -> Report {
    let (client, pipeline, stop) = (context.client().await, Pipeline::default(), CancellationToken::new());
    for (name, kind) in STAGES.into_iter().zip([TopicType::Stream, TopicType::Queue, TopicType::Stream]) {
        apply(&client, name, Config::Topic(topic(kind, 2))).await;
    }
    for name in &STAGES[..2] {
        apply(&client, name, Config::Subscription(subscription(name))).await;
    }
    let pause = Duration::from_millis(200) * context.slowness;
    let working = tokio::spawn(pipeline.clone().run(context.client().await, pause, stop.clone()));
    let rerouting = tokio::spawn(join_all(
        [0, 1].map(|stage| context.fork().keep_rerouting(client.clone(), STAGES[stage], 8000)),
    ));

    let backup =
        Backup { to: Place::in_memory("backups"), keys: KeyPlace::Unnamed, topics: STAGES.map(name).into() };
    let (mut taken, mut restores) = (Vec::new(), Vec::new());
    while context.pause(4000).await || taken.is_empty() {
        let confirmed = pipeline.confirmed();
        match millrace_backup::create(&client, &backup, &Progress::default()).await {
            Ok(manifest) => taken.push((manifest.id, confirmed)),
            Err(error) => outlast(error).await,
        }
        if let ([_, (id, _)], []) = (&taken[..], &restores[..]) {
            restores.push(tokio::spawn(restore(client.clone(), backup.to.clone(), id.clone(), 1)));
        }
    }
    stop.cancel();
    tokio::try_join!(working, rerouting).unwrap();

    let mut report = Report { messages: pipeline.confirmed().count() as usize, ..Report::default() };
    let mut chosen =
        context.random.choose_multiple((0..taken.len()).filter(|index| *index != 1), RESTORED - 1);
    restores.extend(chosen.iter().map(|&index| {
        tokio::spawn(restore(client.clone(), backup.to.clone(), taken[index].0.clone(), index))
    }));
    chosen.extend((taken.len() > 1).then_some(1));
    join_all(restores).await.into_iter().for_each(Result::unwrap);
    for index in chosen {
        let names = |stage: &str| (format!("{stage}-{index}"), format!("{stage}-{index}-{stage}"));
        report.findings.extend(taken[index].1.check(&client, names).await.unwrap());
        report.seen += &format!(
            "{:?}",
            persist(async || client.topic(&names(STAGES[2]).0).status().await).await.messages
        );
    }
    report
}

/// Restores the stages with `number` behind their names, however often that is cut off.
async fn restore(client: Client, from: Place, backup: String, number: usize) {
    let wanted = |stage| Wanted { name: name(stage), new_name: Some(format!("{stage}-{number}")) };
    let (backup, once) = (Some(backup), Some(number.to_string()));
    let restore = Restore { from, keys: KeyPlace::Unnamed, backup, topics: STAGES.map(wanted).into(), once };
    while let Err(error) = millrace_backup::restore(&client, &restore, &Progress::default()).await {
        outlast(error).await;
    }
}

/// Panics on an error that no fault explains.
async fn outlast(error: Error) {
    let is_explained =
        |kind: ErrorKind| kind.is_transient() || matches!(kind, ErrorKind::Gone | ErrorKind::Full);
    assert!(matches!(&error, Error::Brokers(error) if is_explained(error.kind)), "{error}");
    sleep(Duration::from_millis(200)).await;
}

fn name(stage: &str) -> Name {
    Name::new("default", stage).unwrap()
}
